"""Proximal gradient for every penalty of an elastic-net sweep at once.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Here a
step for all lanes is one product with the Gram matrix. Its length is Barzilai and Borwein's: the
inverse of the curvature along the last move, which needs half the steps of FISTA's momentum. The
objective may rise on the way, so only the certificate says whether a lane is solved.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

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
    iterate: _Iterate
    steps: Array
    pending: Array


def soft_threshold(value: Array, threshold: Array) -> Array:
    """The proximal map of the L1 norm."""
    return value - jnp.clip(value, -threshold, threshold)


def descend(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    gram, norms, cross, _ = problem.moments
    assert gram is not None
    metric = jnp.square(inverse_root(norms + l2))
    limit = jnp.minimum(problem.max_steps // 2, start.steps.max() + _MAX_STEPS)

    def step(_: Array, old: _Iterate) -> _Iterate:
        rate = old.length * metric
        coef = soft_threshold(old.coef + rate * (old.correlation - l2 * old.coef), rate * l1)
        correlation = cross - coef @ gram
        move = coef - old.coef
        bend = jnp.where(move == 0, 0, old.correlation - correlation + l2 * move)
        length = jnp.vecdot(move, bend) / jnp.vecdot(bend, bend * metric)
        return _Iterate(coef, correlation, jnp.where(length > 0, length, 1)[:, None])

    def point_at(state: _State) -> Point:
        return problem.with_rss(state.iterate.coef, state.iterate.correlation, state.steps)

    def run(state: _State) -> _State:
        count = jnp.minimum(_STEPS_PER_CHECK, limit - state.steps.max())
        # A solved lane stands still: its next moves would be rounding, and so would their lengths.
        moved = lax.fori_loop(jnp.int32(0), count, step, state.iterate)
        iterate = select(state.pending, moved, state.iterate)
        state = _State(iterate, state.steps + count * state.pending, state.pending)
        return state._replace(pending=state.pending & ~problem.certify(point_at(state), l1, l2)[1])

    first = _Iterate(start.coef, start.correlation, jnp.full_like(l1[:, :1], 0.5))
    end = lax.while_loop(
        lambda state: state.pending.any() & (state.steps.max() < limit),
        run,
        _State(first, start.steps, live),
    )
    return point_at(end)
