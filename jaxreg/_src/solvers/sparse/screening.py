"""The elastic net without the full Gram matrix.

Each round solves the problem on the columns that are in use or closest to entering, and checks
the result against all the others in one pass over X.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Moments, gram_of_columns
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.solvers.sparse import proximal
from jaxreg._src.solvers.sparse.problem import Point, Problem

_MAX_ROUNDS = 12


class _State(NamedTuple):
    point: Point
    pending: Array
    rounds: Array


def descend(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    n, p = problem.design.shape
    largest = min(p, max(2 * n, 256))

    def has_work(room: int, state: _State) -> Array:
        fits = jnp.any(state.point.coef != 0, axis=0).sum() <= room
        spent = state.point.steps.max() >= proximal.step_limit(problem)
        spent |= state.rounds >= _MAX_ROUNDS
        return state.pending.any() & fits & ~spent

    state = _State(start, live, jnp.int32(0))
    for capacity in sorted({min(largest // 4, 256), largest}):
        room = capacity if capacity == largest else capacity // 2
        run_round = partial(_round, problem, l1, l2, capacity)
        state = lax.while_loop(partial(has_work, room), run_round, state)
    return state.point


def _round(problem: Problem, l1: Array, l2: Array, capacity: int, state: _State) -> _State:
    point, (_, norms, cross, target) = state.point, problem.moments
    pressure = ratio(jnp.abs(point.correlation), l1) * state.pending[:, None]
    urgency = jnp.where(point.coef != 0, jnp.inf, jnp.nan_to_num(pressure)).max(axis=0)
    # Only the order matters, and XLA's `top_k` is much faster in float32.
    ids = lax.top_k(urgency.astype(jnp.float32), capacity)[1]

    # While columns that want to enter are left out, a rough answer is enough to find the next.
    crowded = jnp.sum(urgency > 1) > capacity
    part = problem._replace(
        moments=Moments(gram_of_columns(problem.design, ids), norms[ids], cross[ids], target),
        tol=jnp.where(crowded, jnp.maximum(problem.tol, 0.02), problem.tol / 2),
    )
    start = point._replace(coef=point.coef[:, ids], correlation=point.correlation[:, ids])
    found = proximal.descend(part, l1[:, ids], l2[:, ids], state.pending, start)

    point = problem.evaluate(jnp.zeros_like(l1).at[:, ids].set(found.coef), found.steps)
    pending = state.pending & ~problem.certify(point, l1, l2)[1]
    return _State(point, pending, state.rounds + 1)
