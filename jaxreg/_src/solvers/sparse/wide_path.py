"""The LASSO path on wide data, without the full Gram matrix.

The homotopy runs on a working set of columns. Each round swaps in the columns that are closest to
entering, walks a stretch of the path, and checks it against every column with one product. A
stretch that missed a column is walked again, with that column and a shorter stride.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.columns import column_maxima
from jaxreg._src.linalg.design import row_major
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.solvers.sparse import homotopy, working_set
from jaxreg._src.solvers.sparse.homotopy import Segment, Tableau
from jaxreg._src.solvers.sparse.problem import Point, Problem
from jaxreg._src.solvers.sparse.working_set import WorkingSet

_FIRST_STRIDE = 16
# A column this urgent may enter within the next round.
_CLOSE = 0.85


class _Task(NamedTuple):
    """The columns of X, and the penalties. All but `features` are for columns of unit norm."""

    features: Array  # Xᵀ, (p, n)
    scale: Array  # (p,), to unit norm
    y: Array
    weight: Array  # of each column's penalty
    grid: Array  # falling, then NaN
    lanes: Array  # where each point of the grid came from


class _State(NamedTuple):
    working: WorkingSet
    segment: Segment
    urgency: Array  # (p,): correlation over penalty, here or a stride ahead
    stride: Array  # pivots allowed in a round
    done: Array  # grid points solved, from the top
    pivots: Array
    rounds: Array
    points: Point


def follow(problem: Problem, weight: Array, grid: Array) -> Point:
    """The solutions for the penalties `grid · weight`. Lanes where the grid is NaN are skipped."""
    n, p = problem.design.shape
    X, y = problem.design.block(problem.design.rows)
    scale = inverse_root(problem.moments.norms)
    order = jnp.argsort(jnp.where(grid >= 0, -grid, jnp.inf))
    task = _Task(row_major(X.T), scale, y, weight * scale, grid[order], order)
    state, count = _begin(task, problem.moments.cross * scale), jnp.sum(grid >= 0, dtype=jnp.int32)

    for capacity, intake in working_set.capacities(min(n, p), p):

        def has_work(state: _State, room: int = capacity - intake) -> Array:
            fits = state.segment.active.sum() <= room
            # Rounds are bounded too, since one that fails may make no pivot.
            spent = jnp.maximum(state.pivots, state.rounds) >= problem.step_limit
            return (state.done < count) & fits & ~spent

        def run_round(state: _State, intake: int = intake) -> _State:
            return _round(problem, task, intake, state)

        # Until the first columns are fitted, correlations say little about which enter next.
        stride = intake // 2 if len(state.working.ids) else min(intake, _FIRST_STRIDE)
        state = _grow(state, capacity)._replace(stride=jnp.int32(stride))
        state = lax.while_loop(has_work, run_round, state)

    return state.points


def _begin(task: _Task, cross: Array) -> _State:
    """An empty working set, above the first event."""
    p, k, dtype = len(cross), len(task.grid), task.y.dtype
    nothing, zero = jnp.zeros(0, dtype), jnp.int32(0)
    empty = working_set.empty(task.y), homotopy.begin(jnp.diag(nothing), nothing).segment
    entries = jnp.where(task.weight > 0, jnp.abs(cross) / task.weight, 0)
    urgency = jnp.where(task.weight > 0, ratio(entries, entries.max()), jnp.inf)
    # A lane that is never solved has no correlations, and so cannot pass for optimal.
    unknown = jnp.full((k, p), jnp.nan, dtype)
    points = Point(jnp.zeros_like(unknown), unknown, unknown[:, 0], jnp.zeros(k, jnp.int32))
    return _State(*empty, jnp.where(task.scale > 0, urgency, 0), zero, zero, zero, zero, points)


def _grow(state: _State, capacity: int) -> _State:
    *vectors, top = state.segment
    vectors = [jnp.pad(vector, (0, capacity - len(vector))) for vector in vectors]
    working = working_set.grow(state.working, capacity, len(state.urgency))
    return state._replace(working=working, segment=Segment(*vectors, top))  # type: ignore[call-arg]


def _round(problem: Problem, task: _Task, intake: int, state: _State) -> _State:
    grid = task.grid
    p, k = len(task.scale), len(grid)
    # On a flat stretch of the path, a swap would be most of the round.
    is_due = state.urgency.at[state.working.ids].set(0, mode="drop").max() > _CLOSE
    kept = state.working, Tableau(state.working.matrix, state.segment)
    working, start = when(is_due, lambda: _swap(task, state, intake), kept)
    inside = jnp.zeros(p, bool).at[working.ids].set(True, mode="drop")
    urgency = jnp.where(inside & (task.weight == 0), 0, state.urgency)
    free_waits = jnp.any(jnp.isinf(urgency) & (task.weight == 0))

    span = min(k, max(14, k // 8))
    first = jnp.minimum(state.done, k - span)
    lanes = first + jnp.arange(span, dtype=jnp.int32)
    window = jnp.where(lanes >= state.done, lax.dynamic_slice_in_dim(grid, first, span), jnp.nan)
    path = homotopy.follow(
        start,
        working.taken(task.weight, 1),
        window,
        problem.resolution,
        state.stride,
        jnp.where(free_waits, homotopy.unbounded(grid), 0),
    )

    end = path.end.segment
    fitted = jnp.concatenate([path.coef, end.line]) @ working.rows
    residuals = jnp.where(jnp.arange(span + 2)[:, None] <= span, task.y, 0) - fitted
    correlations = task.scale * working_set.correlations(task.features, residuals)
    value, slope = correlations[span], correlations[span + 1]

    def pressure(correlation: Array, penalty: Array) -> Array:
        """Above one where a column should be active."""
        excess = jnp.maximum(jnp.abs(correlation) - problem.resolution, 0)
        return jnp.where(excess * task.weight > 0, excess / penalty / task.weight, 0)

    reached = path.reached & (window >= 0)
    at_lanes = jnp.where(reached[:, None], pressure(correlations[:span], window[:, None]), 0)
    at_end = pressure(value + end.top * slope, end.top)
    missed = ~inside & (jnp.maximum(column_maxima(at_lanes), at_end) > 1 + problem.tol / 2)
    passed = ~missed.any()

    # The next round is expected to lower the penalty by about as much as this one did.
    lowest = jnp.minimum(end.top, jnp.where(reached, window, jnp.inf).min())
    ahead = lowest * jnp.clip(lowest / start.segment.top, 0.6, 0.9)
    expected = jnp.maximum(at_end, pressure(value + ahead * slope, ahead))
    # A copy of an active column stays on the verge of entering, and would crowd the others out.
    spanned = jnp.abs(value) < epsilon(value) ** 0.5 * jnp.abs(end.top * slope)
    expected = jnp.where(task.weight > 0, jnp.where(spanned, 0, expected), urgency)
    urgency = jnp.where(passed, expected, urgency + missed * (1 + expected))

    # Taking in a few missed columns mends the stretch. Many mean that it went much too far.
    shorter = jnp.where(missed.sum() <= 4, path.pivots * 9 // 10, path.pivots // 2)

    solved = jnp.where(reached & passed, task.lanes[lanes], k)
    found = Point(
        task.scale
        * jnp.zeros((span, p), grid.dtype).at[:, working.ids].set(path.coef, mode="drop"),
        correlations[:span] * jnp.sqrt(problem.moments.norms),
        jnp.square(residuals[:span]).sum(axis=1),
        state.pivots + path.steps,
    )
    matrix, segment = select(passed, path.end, start)
    return _State(
        working._replace(matrix=matrix),
        segment,
        urgency,
        jnp.clip(jnp.where(passed, state.stride * 5 // 4 + 1, shorter), 1, intake),
        state.done + passed * reached.sum(dtype=jnp.int32),
        state.pivots + passed * path.pivots,
        state.rounds + jnp.where(passed, 1, 8).astype(jnp.int32),
        jax.tree.map(lambda rows, new: rows.at[solved].set(new, mode="drop"), state.points, found),
    )


def _swap(task: _Task, state: _State, intake: int) -> tuple[WorkingSet, Tableau]:
    """Take in the most urgent columns, and extend the path's segment to them."""
    fetch = partial(working_set.fetch, task.features, task.scale)
    working = working_set.refreshed(working_set.swap(state.working, state.urgency, intake, fetch))
    old, (_, rows, matrix) = state.segment, working
    # A Newton step from the correlations mends the rounding in the line.
    correlations = (jnp.stack([task.y, jnp.zeros_like(task.y)]) - old.line @ rows) @ rows.T
    change = jnp.where(old.active, correlations.at[1].add(-old.pull), 0) @ matrix
    value, slope = jnp.where(old.active, old.line, correlations) - change
    segment = old._replace(value=value, slope=slope, pivots=jnp.diagonal(matrix))
    return working, Tableau(matrix, segment)
