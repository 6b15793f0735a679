"""The elastic net without the full Gram matrix.

Each round solves the problem on the columns that are in use or closest to entering, and checks
the result against all the others in one pass over X. Where even their Gram matrix is dear, one
tall fit first tries steps on X itself.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.columns import column_maxima
from jaxreg._src.linalg.design import Moments, gram_of_first
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.linalg.lanes import lane_max, when
from jaxreg._src.linalg.padding import first_to_hold
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.sparse import greedy, moves, proximal, residual, stages
from jaxreg._src.solvers.sparse.problem import Point, Problem, most_gathered

_MAX_ROUNDS = 12
# Without the Gram matrix, each Newton step makes several passes over X.
_NEWTON_OVERHEAD = 48
# About as many proximal steps finish a fit on columns that are not collinear.
_USUAL_STEPS = 90
# With about as many columns in use as rows, steps on the residual stall under a weaker ridge.
_SPARSE_RIDGE = 5e-3


class _State(NamedTuple):
    point: Point
    pending: Array
    rounds: Array
    full: Array  # whether the last round put all but a few of its columns to use
    gap: Array  # each lane's, after the last round


def descend(
    problem: Problem,
    l1: Array,
    l2: Array,
    live: Array,
    start: Point,
    *,
    has_ridge: bool,
    is_dense: bool = False,
) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`.

    `is_dense` says that more columns than rows will be in use, so no stage is compiled for few.
    """
    n, p = problem.design.shape
    may_spare = len(l1) == 1 and p <= n and _gram_cost(p, p) > _USUAL_STEPS

    def has_work(room: int, state: _State) -> Array:
        fits = _columns_in_use(state.point) <= room
        if may_spare and room < p:  # A fit that is plainly dense has no use for a small stage.
            fits &= ~state.full | (_columns_wanted(state.point, l1) <= p // 2)
        spent = state.point.steps.max() >= problem.step_limit
        spent |= state.rounds >= _MAX_ROUNDS
        return state.pending.any() & fits & ~spent

    unknown = jnp.full_like(start.rss, jnp.inf)
    state, outgrown = _State(start, live, jnp.int32(0), jnp.array(False), unknown), 0
    for capacity, room in stages.plan(problem.design, has_ridge, is_dense):
        if capacity == p > most_gathered(problem.design):
            return _on_all_columns(problem, l1, l2, has_work(room, state), state)
        # A Gram matrix of √(6p) columns costs as little as the pass that gathers them.
        smaller = [capacity >> shift for shift in (3, 2, 1)]
        sizes = [size for size in smaller if size > 2 * outgrown and size * size >= 6 * p]
        if may_spare and capacity == p:
            state = _spare_gram(problem, l1, l2, [*sizes, capacity], state)
        run_round = partial(_round, problem, l1, l2, [*sizes, capacity])
        rounds = partial(lax.while_loop, partial(has_work, room), run_round)
        # A later stage is often idle, and XLA would hoist its set-up out of the bare loop.
        is_idle = ~lane_max(has_work(room, state)) if outgrown or is_dense else False
        state, outgrown = lax.cond(is_idle, lambda now: now, rounds, state), room
    return state.point


def _on_all_columns(problem: Problem, l1: Array, l2: Array, going: Array, state: _State) -> Point:
    """The last stage of a wide elastic net, which has nothing left to screen."""
    newton, live = _newton_cost(problem, l1), going & state.pending
    descend = partial(moves.descend, residual.method, newton, problem, l1, l2, live, state.point)
    return when(going, lambda: descend()[0], state.point)


def _gram_cost(size: int, p: int) -> float:
    """Of this many columns, in proximal steps on all of X."""
    return size * size / (16 * p)


def _spare_gram(problem: Problem, l1: Array, l2: Array, sizes: list[int], state: _State) -> _State:
    """For one lane, try proximal steps on X itself if they should cost less than the next round."""
    point = state.point
    costs = jnp.array([_gram_cost(size, sizes[-1]) for size in sizes], l1.dtype)
    cost = costs[first_to_hold(sizes, _columns_wanted(point, l1) + _columns_in_use(point) // 2)]
    worth = state.pending & (cost > _USUAL_STEPS)
    descend = partial(moves.descend, proximal.method, cost / 4, problem, l1, l2, worth, point)
    point, pending = when(worth, descend, (point, state.pending))
    return state._replace(point=point, pending=pending)


def _columns_in_use(point: Point) -> Array:
    return jnp.any(point.coef != 0, axis=0).sum()


def _columns_wanted(point: Point, l1: Array) -> Array:
    return jnp.sum((point.coef != 0) | (jnp.abs(point.correlation) > l1))


def _round(problem: Problem, l1: Array, l2: Array, sizes: list[int], state: _State) -> _State:
    """Take the least of `sizes` with room to spare, and pad it to the last."""
    point, (_, norms, cross, target) = state.point, problem.moments
    pressure = ratio(jnp.abs(point.correlation), l1) * state.pending[:, None]
    pressure = jnp.minimum(jnp.nan_to_num(pressure), 1e30)  # Below a column in use, even if free.
    urgency = column_maxima(jnp.where(point.coef != 0, jnp.inf, pressure))
    is_large = sizes[-1] > most_gathered(problem.design)
    few_rows = stages.shares_inverse(problem.design, len(l1)) and not is_large
    in_rows = is_large or few_rows  # Then the unknowns are the residuals.
    ids = largest(urgency, sizes[-1])

    # Before a fit has explained what they share, far more columns want to enter than ever will.
    used, wanting = _columns_in_use(point), jnp.sum(urgency > 1)
    needed = jnp.minimum(wanting + used // 2, 8 * used)
    if in_rows:
        design, gram, size = problem.design.columns(ids), None, jnp.array(len(ids))
    else:
        choice = first_to_hold(sizes, needed)
        gram = gram_of_first(problem.design, ids, sizes, choice)
        design, size = problem.design, jnp.array(sizes)[choice]

    def chosen(values: Array) -> Array:
        return jnp.where(jnp.arange(len(ids)) < size, values[..., ids], 0)

    # While columns that want to enter are left out, a rough answer is enough to find the next.
    crowded = wanting > size
    part = problem._replace(
        design=design,
        moments=Moments(gram, chosen(norms), chosen(cross), target),
        tol=jnp.where(crowded, jnp.maximum(problem.tol, 0.02), problem.tol / 2),
    )
    start = point._replace(coef=chosen(point.coef), correlation=chosen(point.correlation))
    solve = partial(_solve_on_few_rows, len(norms)) if few_rows else partial(_solve_part, size)
    found, slow = solve(part, l1[:, ids], l2[:, ids], state.pending, start)

    rounds = state.rounds + 1
    if is_large and len(l1) == 1:  # Steps that gave up on these columns would do so on the next.
        rounds = jnp.where(slow[0], _MAX_ROUNDS, rounds)
    if few_rows:  # The same, but Newton steps are slow to admit more columns than rows.
        is_sparse = jnp.count_nonzero(found.coef, axis=1).max() <= design.shape[0]
        rounds = jnp.where(slow.any() & is_sparse, _MAX_ROUNDS, rounds)

    point = problem.evaluate(jnp.zeros_like(l1).at[:, ids].set(found.coef), found.steps)
    gap, solved = problem.certify(point, l1, l2)
    pending = state.pending & ~solved
    # If no other column wants in and the gap stays, as rounding may make it, rounds only repeat.
    waiting = (point.coef == 0) & (jnp.abs(point.correlation) > l1)
    gains = waiting.any(axis=1) | (gap < state.gap / 2)
    rounds = jnp.where(jnp.any(pending & gains), rounds, _MAX_ROUNDS)
    return _State(point, pending, rounds, _columns_in_use(point) >= size - size // 16, gap)


def _solve_part(
    size: Array, part: Problem, l1: Array, l2: Array, live: Array, start: Point
) -> tuple[Point, Array]:
    """Solve on the chosen columns, of which the first `size` are real. Slow lanes are marked."""
    method = residual.method if part.moments.gram is None else partial(proximal.method, size=size)
    if part.moments.gram is None or len(l1) > 1:
        return moves.descend(method, _newton_cost(part, l1), part, l1, l2, live, start)
    # Pivots do not slow down on collinear columns, but no two lanes could share them.
    pivots = 12 + size.astype(l1.dtype) / 6  # What they cost, in proximal steps.
    found, slow = moves.descend(method, pivots, part, l1, l2, live, start)
    return when(slow, lambda: greedy.from_gram(part, l1[0], l2[0], found), found), slow


def _solve_on_few_rows(
    p: int, part: Problem, l1: Array, l2: Array, live: Array, start: Point
) -> tuple[Point, Array]:
    """The same for a sweep. Newton steps are cheap here, but for their passes over p columns."""
    method = partial(residual.method, least_ridge=_SPARSE_RIDGE)
    return moves.descend(method, 16 + p / 128, part, l1, l2, live, start)


def _newton_cost(problem: Problem, l1: Array) -> float:
    # For one lane, a Newton system has about as many unknowns as there are rows.
    unknowns = l1.shape[1] if len(l1) > 1 else problem.design.shape[0]
    return moves.newton_cost(_NEWTON_OVERHEAD, len(l1), unknowns)
