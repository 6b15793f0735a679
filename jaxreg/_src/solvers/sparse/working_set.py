"""The LASSO path without the full Gram matrix.

The homotopy runs on a working set of columns. Each round swaps in the columns that are closest to
entering, walks a stretch of the path, and checks it against every column with one product. A
stretch that missed a column is walked again, with that column and a shorter stride.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows, sum_blocks
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.sparse import homotopy
from jaxreg._src.solvers.sparse.homotopy import Segment, Tableau
from jaxreg._src.solvers.sparse.problem import Point, Problem

_FIRST_CAPACITY = 192
_GROWTH = 4


class _Columns(NamedTuple):
    """The columns of X, scaled to unit norm."""

    take: Callable[[Array], Array]  # indices (q,) to those columns as rows (q, n)
    correlate: Callable[[Array], Array]  # vectors (k, n) to their correlations (k, p)
    y: Array
    cross: Array
    weight: Array  # of each column's penalty


class _Set(NamedTuple):
    ids: Array  # (m,), p for an empty slot
    rows: Array  # (m, n)
    tableau: Tableau


class _State(NamedTuple):
    working: _Set
    urgency: Array  # (p,): correlation over penalty, here or a stride ahead
    stride: Array  # pivots allowed in a round
    done: Array  # grid points solved, from the top
    pivots: Array
    rounds: Array
    points: Point


def follow(problem: Problem, weight: Array, grid: Array) -> Point:
    """The solutions for the penalties `grid · weight`. Lanes where the grid is NaN are skipped."""
    (n, p), k = problem.design.shape, len(grid)
    scale = inverse_root(problem.moments.norms)
    columns = _columns(problem, scale, weight)
    order = jnp.argsort(jnp.where(grid >= 0, -grid, jnp.inf))
    falling, count = grid[order], jnp.sum(grid >= 0, dtype=jnp.int32)

    zero, blank = jnp.int32(0), jnp.zeros((k, p), grid.dtype)
    nothing = jnp.zeros(0, grid.dtype)
    empty = homotopy.begin(jnp.diag(nothing), nothing)
    state = _State(
        _Set(jnp.zeros(0, jnp.int32), jnp.zeros((0, n), grid.dtype), empty),
        jnp.where(weight > 0, jnp.abs(columns.cross) / columns.weight, jnp.inf) * (scale > 0),
        zero, zero, zero, zero,
        Point(blank, blank, jnp.zeros_like(grid), jnp.zeros(k, jnp.int32)),
    )  # fmt: skip
    first = jnp.where(weight > 0, state.urgency, 0).max()
    state = state._replace(urgency=jnp.where(scale > 0, state.urgency / first, 0))

    for capacity, intake in _capacities(min(n, p), p):

        def has_work(state: _State, room: int = capacity - intake) -> Array:
            fits = state.working.tableau.segment.active.sum() <= room
            # Rounds are bounded too, since one that fails may make no pivot.
            spent = jnp.maximum(state.pivots, state.rounds) >= problem.max_steps // 2
            return (state.done < count) & fits & ~spent

        def run_round(state: _State, intake: int = intake) -> _State:
            return _round(problem, columns, falling, intake, state)

        state = state._replace(
            working=_grow(state.working, capacity, p), stride=jnp.int32(intake // 2)
        )
        state = lax.while_loop(has_work, run_round, state)

    coef, correlation, rss, steps = (leaf[jnp.argsort(order)] for leaf in state.points)
    # A lane that was never solved has no correlations, and so cannot pass for optimal.
    solved = jnp.argsort(order) < state.done
    correlation = jnp.where(solved[:, None], correlation * jnp.sqrt(problem.moments.norms), jnp.nan)
    return Point(coef * scale, correlation, rss, steps)


def _capacities(rank: int, p: int) -> list[tuple[int, int]]:
    """Growing pairs of capacity and intake per round. The last holds any LASSO solution."""
    intake = min(max(rank // 4, 96), p)
    sizes, capacity = [], _FIRST_CAPACITY
    while 2 * capacity <= rank + intake:
        sizes.append((capacity, capacity // 2))
        capacity *= _GROWTH
    return [*sizes, (rank + intake, intake)]


def _columns(problem: Problem, scale: Array, weight: Array) -> _Columns:
    design = problem.design
    n, p = design.shape
    X, y = design.block(design.rows)
    cross, weight = problem.moments.cross * scale, weight * scale
    if n < p:
        X = X * scale
        return _Columns(
            lambda ids: X.at[:, ids].get(mode="clip").T, lambda v: v @ X, y, cross, weight
        )

    # Tall data are read a few times at most, which is cheaper than a standardised copy.
    def take(ids: Array) -> Array:
        part = design.columns(ids)
        return (part.block(part.rows)[0] * scale.at[ids].get(mode="clip")).T

    def correlate(vectors: Array) -> Array:
        def product(rows: Rows) -> Array:
            return rows.y.T @ design.block(rows._replace(y=rows.y[:, 0]))[0]

        return scale * sum_blocks(product, design.rows._replace(y=vectors.T))

    return _Columns(take, correlate, y, cross, weight)


def _grow(working: _Set, capacity: int, p: int) -> _Set:
    extra = (0, capacity - len(working.ids))
    matrix, segment = working.tableau
    segment = Segment(*(jnp.pad(leaf, extra) for leaf in segment[:-1]), segment.top)  # type: ignore[call-arg]
    return _Set(
        jnp.pad(working.ids, extra, constant_values=p),
        jnp.pad(working.rows, (extra, (0, 0))),
        Tableau(jnp.pad(matrix, extra), segment),
    )


def _round(problem: Problem, columns: _Columns, grid: Array, intake: int, state: _State) -> _State:
    p, k = len(columns.cross), len(grid)
    working = _swap(columns, state.working, state.urgency, intake)
    inside = jnp.zeros(p, bool).at[working.ids].set(True, mode="drop")
    urgency = jnp.where(inside & (columns.weight == 0), 0, state.urgency)
    free_waits = jnp.any(jnp.isinf(urgency) & (columns.weight == 0))

    span = min(k, max(24, k // 8))
    first = jnp.minimum(state.done, k - span)
    lanes = first + jnp.arange(span, dtype=jnp.int32)
    window = jnp.where(lanes >= state.done, lax.dynamic_slice_in_dim(grid, first, span), jnp.nan)
    path = homotopy.follow(
        working.tableau,
        columns.weight.at[working.ids].get(mode="fill", fill_value=1),
        window,
        problem.resolution,
        state.stride,
        jnp.where(free_waits, homotopy.unbounded(grid), 0),
    )

    end = path.end.segment
    fitted = jnp.concatenate([path.coef, end.line]) @ working.rows
    residuals = jnp.where(jnp.arange(span + 2)[:, None] <= span, columns.y, 0) - fitted
    correlations = columns.correlate(residuals)
    value, slope = correlations[span], correlations[span + 1]

    def pressure(correlation: Array, penalty: Array) -> Array:
        """Above one where a column should be active."""
        excess = jnp.maximum(jnp.abs(correlation) - problem.resolution, 0)
        return jnp.where(excess * columns.weight > 0, excess / penalty / columns.weight, 0)

    reached = path.reached & (window >= 0)
    at_lanes = jnp.where(reached[:, None], pressure(correlations[:span], window[:, None]), 0)
    at_end = pressure(value + end.top * slope, end.top)
    missed = ~inside & (jnp.maximum(at_lanes.max(axis=0), at_end) > 1 + problem.tol / 2)
    passed = ~missed.any()

    # The next round is expected to lower the penalty by about as much as this one did.
    lowest = jnp.minimum(end.top, jnp.where(reached, window, jnp.inf).min())
    ahead = lowest * jnp.clip(lowest / working.tableau.segment.top, 0.6, 0.9)
    expected = jnp.maximum(at_end, pressure(value + ahead * slope, ahead))
    expected = jnp.where(columns.weight > 0, expected, urgency)
    urgency = jnp.where(passed, expected, urgency + missed * (1 + expected))

    coef = jnp.zeros((span, p), grid.dtype).at[:, working.ids].set(path.coef, mode="drop")
    rss = jnp.square(residuals[:span]).sum(axis=1)
    found = Point(coef, correlations[:span], rss, state.pivots + path.steps)

    def store(rows: Array, new: Array) -> Array:
        kept = select(reached, new, lax.dynamic_slice_in_dim(rows, first, span))
        return lax.dynamic_update_slice_in_dim(rows, kept, first, 0)

    return _State(
        working._replace(tableau=select(passed, path.end, working.tableau)),
        urgency,
        jnp.clip(jnp.where(passed, state.stride * 5 // 4 + 1, path.pivots * 3 // 4), 1, intake),
        state.done + passed * reached.sum(dtype=jnp.int32),
        state.pivots + passed * path.pivots,
        state.rounds + jnp.where(passed, 1, 8).astype(jnp.int32),
        Point(*map(store, state.points, found)),
    )


def _swap(columns: _Columns, working: _Set, urgency: Array, intake: int) -> _Set:
    """Give the least urgent slots to the most urgent columns, and extend the tableau to them."""
    (matrix, segment), p = working.tableau, len(urgency)
    # Only the order matters, and XLA's `top_k` is much faster in float32.
    urgency = urgency.astype(jnp.float32)
    held = urgency.at[working.ids].get(mode="fill", fill_value=-1)
    slots = lax.top_k(jnp.where(segment.active, -jnp.inf, -jnp.minimum(held, 1e30)), intake)[1]
    staying = working.ids.at[slots].set(p)
    rank, ids = lax.top_k(urgency.at[staying].set(-1, mode="drop"), intake)
    ids = jnp.where(rank >= 0, ids, p)
    incoming = columns.take(ids) * (rank >= 0)[:, None]

    source = jnp.full_like(working.ids, -1).at[slots].set(jnp.arange(intake, dtype=jnp.int32))
    new = source >= 0

    def placed(values: Array, old: Array) -> Array:
        return select(new, values.at[source].get(mode="clip"), old)

    rows = placed(incoming, working.rows)
    gram = incoming @ rows.T
    against_active = jnp.where(segment.active, gram, 0)
    swept = against_active @ matrix
    among_new = gram[:, slots] + swept @ against_active.T
    edge = jnp.where(segment.active, 0, gram) - swept
    edge = jnp.where(new, among_new.at[:, source].get(mode="clip"), edge)
    matrix = placed(edge, placed(edge, matrix).T)

    value, slope = segment.line @ against_active.T
    cross = columns.cross.at[ids].get(mode="fill", fill_value=0)
    segment = segment._replace(
        value=placed(cross - value, segment.value),
        slope=placed(-slope, segment.slope),
        pivots=placed(jnp.diagonal(among_new), segment.pivots),
    )
    return _Set(staying.at[slots].set(ids), rows, Tableau(matrix, segment))
