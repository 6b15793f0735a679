"""Derivatives of solutions, from the conditions that they satisfy.

Solvers run on inputs whose derivatives are stopped, so nothing here depends on how many steps
they took. Every rule is itself differentiable, in both modes, to any order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxreg._src.linalg.opaque import opaque

T = TypeVar("T")


def _push_forward(fn: Callable[[Any], T], inputs: Any, tangents: Any) -> T:
    """The derivative of `fn` along the tangents, spending nothing on those known to be zero."""
    leaves, tree = jax.tree.flatten(inputs)
    moving = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(moved: dict[int, Array]) -> T:
        return fn(jax.tree.unflatten(tree, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))

    tangent: T = jax.jvp(of_moving, ({index: leaves[index] for index in moving},), (moving,))[1]
    return tangent


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_derivative(formula: Callable[[Any, Any], T], value: T, inputs: Any, known: Any) -> T:
    """`value`, which equals `formula(inputs, known)` but came faster or more exactly.

    The formula runs only for derivatives, which flow to `inputs` alone. It must not close over
    traced arrays: pass those that it treats as constants in `known`.
    """
    return value


@partial(with_derivative.defjvp, symbolic_zeros=True)
def _with_derivative_jvp(formula: Callable[[Any, Any], T], primals: Any, tangents: Any) -> Any:
    _, inputs, known = primals
    known = lax.stop_gradient(known)
    with jax.default_matmul_precision("highest"):
        tangent = _push_forward(lambda moved: formula(moved, known), inputs, tangents[1])
    return opaque(partial(with_derivative, formula), *primals), tangent


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def stationary_point(
    objective: Callable[[T, Any, Any], Array],
    inverse: Callable[[T, Any], T],
    point: T,
    inputs: Any,
    known: Any,
) -> T:
    """`point`, where `objective(point, inputs, known)` is stationary, as a function of `inputs`.

    `inverse(vector, known)` applies the inverse of the Hessian at the point, or a symmetric
    generalised inverse. It is never differentiated, so it may decompose and branch freely.
    """
    return point


@partial(stationary_point.defjvp, symbolic_zeros=True)
def _stationary_point_jvp(
    objective: Callable[..., Array], inverse: Callable[..., Any], primals: Any, tangents: Any
) -> Any:
    point = opaque(partial(stationary_point, objective, inverse), *primals)
    _, inputs, known = primals
    known = lax.stop_gradient(known)
    gradient = jax.grad(objective)

    # The system is solved on one flat vector: JAX cannot transpose a solve with a constant leaf.
    unravel = ravel_pytree(point)[1]

    def hessian_times(vector: Array) -> Array:
        image = jax.jvp(lambda at: gradient(at, inputs, known), (point,), (unravel(vector),))[1]
        return ravel_pytree(image)[0]

    def solve(_: Any, vector: Array) -> Array:
        return ravel_pytree(inverse(unravel(vector), known))[0]

    # A derivative may be traced long after the verb, outside its choice of precision.
    with jax.default_matmul_precision("highest"):
        force = _push_forward(lambda moved: gradient(point, moved, known), inputs, tangents[1])
        rhs = -ravel_pytree(force)[0]
        return point, unravel(lax.custom_linear_solve(hessian_times, rhs, solve, symmetric=True))
