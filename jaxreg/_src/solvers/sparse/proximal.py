"""Proximal gradient for every penalty of an elastic-net sweep at once.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Here a
step for all lanes is one product with the Gram matrix. Its length is Barzilai and Borwein's: the
inverse of the curvature along the last move, which needs half the steps of FISTA's momentum. The
objective may rise on the way, so only the certificate says whether a lane is solved.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.sparse.problem import Point, Problem

_STEPS_PER_CHECK = 8
# Past this the problem is ill-conditioned, and Newton steps on the support are the cheaper way.
_MAX_STEPS = 1000


class _Iterate(NamedTuple):
    coef: Array
    correlation: Array
    length: Array  # of the next step, (k, 1)


class _State(NamedTuple):
    point: Point
    length: Array
    pending: Array


def soft_threshold(value: Array, threshold: Array) -> Array:
    """The proximal map of the L1 norm."""
    return value - jnp.clip(value, -threshold, threshold)


def step_limit(problem: Problem) -> Array:
    """The most proximal steps for one problem. The rest of its budget is for Newton steps."""
    return jnp.minimum(problem.max_steps // 2, _MAX_STEPS)


def descend(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    gram, norms, _, target = problem.moments
    assert gram is not None
    # Between checks the correlations are only updated, for which float32 is enough and is twice
    # as fast. Its range is kept by scaling the columns and y to unit norm.
    rough = symmetric.equilibrate(gram)[0].astype(jnp.float32)
    shrink, grow = jnp.sqrt(norms) * inverse_root(target), jnp.sqrt(norms) * jnp.sqrt(target)
    metric = jnp.square(inverse_root(norms + l2))
    limit = step_limit(problem)

    def step(_: Array, old: _Iterate) -> _Iterate:
        rate = old.length * metric
        coef = soft_threshold(old.coef + rate * (old.correlation - l2 * old.coef), rate * l1)
        move = coef - old.coef
        change = ((move * shrink).astype(rough.dtype) @ rough).astype(gram.dtype) * grow
        bend = jnp.where(move == 0, 0, change + l2 * move)
        length = jnp.vecdot(move, bend) / jnp.vecdot(bend, bend * metric)
        return _Iterate(coef, old.correlation - change, jnp.where(length > 0, length, 1)[:, None])

    def run(state: _State) -> _State:
        point, length, pending = state
        count = jnp.minimum(_STEPS_PER_CHECK, limit - point.steps.max())
        moved = lax.fori_loop(
            jnp.int32(0), count, step, _Iterate(point.coef, point.correlation, length)
        )
        # A solved lane stands still: its next moves would be rounding, and so would their lengths.
        coef = select(pending, moved.coef, point.coef)
        point = problem.from_gram(coef, point.steps + count * pending)
        return _State(point, moved.length, pending & ~problem.certify(point, l1, l2)[1])

    def worthwhile(state: _State) -> Array:
        """Whether less has been spent than Newton steps would cost for the lanes that remain."""
        k, p = l1.shape
        allowance = state.pending.sum() * (16 + 4 * p // k)
        steps = state.point.steps
        return (jnp.max(steps - start.steps) < allowance) & (steps.max() < limit)

    first = _State(start, jnp.full_like(l1[:, :1], 0.5), live)
    return lax.while_loop(worthwhile, run, first).point
