"""Accelerated proximal gradient (FISTA) for every penalty of an elastic-net sweep at once.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Here a
step for all lanes is one product with the Gram matrix.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.eigenvalue import largest_eigenvalue
from jaxreg._src.solvers.sparse.problem import Point, Problem

_STEPS_PER_CHECK = 10
# Past this the problem is ill-conditioned, and Newton steps on the support are the cheaper way.
_MAX_STEPS = 1000


class _Iterate(NamedTuple):
    coef: Array
    ahead: Array  # where momentum has carried it
    age: Array  # steps since momentum was last dropped


def soft_threshold(value: Array, threshold: Array) -> Array:
    """The proximal map of the L1 norm."""
    return value - jnp.clip(value, -threshold, threshold)


def descend(problem: Problem, l1: Array, l2: Array, live: Array) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    gram, norms, cross, _ = problem.moments
    assert gram is not None
    correlations = symmetric.equilibrate(gram)[0]
    bound = largest_eigenvalue(lambda vector: vector @ correlations, cross) * norms + l2
    rate = jnp.where(bound > 0, 1 / bound, 0)

    def step(_: Array, iterate: _Iterate) -> _Iterate:
        ahead = iterate.ahead
        coef = soft_threshold(ahead + rate * (cross - ahead @ gram - l2 * ahead), rate * l1)
        move = coef - iterate.coef
        # Momentum is dropped as soon as it points uphill (O'Donoghue and Candès).
        age = jnp.where(jnp.sum(bound * (ahead - coef) * move, axis=1) > 0, 0, iterate.age + 1)
        return _Iterate(coef, coef + (age / (age + 3))[:, None] * move, age)

    def run(state: tuple[_Iterate, Point, Array]) -> tuple[_Iterate, Point, Array]:
        iterate, point, pending = state
        count = jnp.minimum(_STEPS_PER_CHECK, limit - point.steps.max())
        iterate = lax.fori_loop(jnp.int32(0), count, step, iterate)
        point = problem.from_gram(iterate.coef, point.steps + count * pending)
        return iterate, point, pending & ~problem.certify(point, l1, l2)[1]

    limit = jnp.minimum(problem.max_steps // 2, _MAX_STEPS)
    zero, scalars = jnp.zeros_like(l1), jnp.zeros_like(l1[:, 0])
    origin = Point(zero, zero + cross, scalars + problem.moments.target, scalars.astype(jnp.int32))
    return lax.while_loop(
        lambda state: state[2].any() & (state[1].steps.max() < limit),
        run,
        (_Iterate(zero, zero, scalars), origin, live),
    )[1]
