"""Derivatives of least squares, whose solution is the one of least norm when it is not unique.

A change in X can turn the null space, and the least-norm solution turns with it. So the conditions
differentiated are those of `min ½‖coef‖²` subject to the normal equations, with multipliers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.design import Design, Moments, gram_moments
from jaxreg._src.linalg.factor import factorise
from jaxreg._src.linalg.thin import thin_svd
from jaxreg._src.solvers import direct, implicit

Unknowns = tuple[Array, Array]  # the coefficients and the level


class _Inverse(NamedTuple):
    """The pseudo-inverse of the Hessian, in the user's units."""

    root: Array  # H⁺ = root rootᵀ
    null: Array | None  # an orthonormal basis of the null space,
    span: Array | None  # or of its complement
    deficient: Array
    total: Array

    def solve(self, vector: Array) -> Array:
        return self.root @ (vector @ self.root)

    def null_part(self, vector: Array) -> Array:
        if self.span is not None:
            return vector - self.span @ (vector @ self.span)
        assert self.null is not None
        return self.null @ (vector @ self.null)

    def multiplier(self, coef: Array) -> Array:
        """At full rank the multiplier has no effect, and might overflow."""
        return self.solve(jnp.where(self.deficient, coef, 0))


def track(
    objective: Callable[[Unknowns, Any, Any], Array],
    point: Unknowns,
    inputs: Any,
    known: Any,
    design: Design,
    moments: Moments | None,
) -> Unknowns:
    """`point`, the least-norm minimiser of the objective, as a function of `inputs`."""
    inverse = _pseudo_inverse(design, moments)
    multipliers = inverse.multiplier(point[0]), jnp.zeros_like(point[1])
    return implicit.stationary_point(
        partial(_lagrangian, objective), _solve, (point, multipliers), inputs, (known, inverse)
    )[0]


def _pseudo_inverse(design: Design, moments: Moments | None) -> _Inverse:
    unit = design.x_units.unit
    if moments is None and direct.is_wide(design.shape, None):
        thin = thin_svd(design.block(design.rows)[0] * unit)
        span = thin.right.T
        return _Inverse(span * thin.reciprocals, None, span, jnp.array(True), design.total)
    gram = (moments or gram_moments(design)).gram
    assert gram is not None
    factor = factorise(design, gram, None)
    root = factor.root / unit[:, None]
    return _Inverse(root, factor.null, None, factor.nullity > 0, design.total)


def _lagrangian(
    objective: Callable[..., Array], both: tuple[Unknowns, Unknowns], inputs: Any, fixed: Any
) -> Array:
    point, multipliers = both
    constraint: Array = jax.jvp(
        lambda at: objective(at, inputs, fixed[0]), (point,), (multipliers,)
    )[1]
    return point[0] @ point[0] / 2 - constraint


def _solve(vector: tuple[Unknowns, Unknowns], fixed: tuple[Any, _Inverse]) -> Any:
    ((on_coef, on_level), (on_normal, on_mean)), inverse = vector, fixed[1]
    within = -inverse.solve(on_normal)
    multiplier = inverse.multiplier(within) - inverse.solve(on_coef)
    coef = within + inverse.null_part(on_coef)
    return (coef, -on_mean / inverse.total), (multiplier, -on_level / inverse.total)
