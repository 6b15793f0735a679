"""The exact LASSO path, one pivot at a time.

Between events the solution is linear in the penalty λ. Each feature holds `value + λ·slope`: its
coefficient while it is active, and its correlation with the residual while it is not. A feature
enters or leaves by one step of the sweep operator on the Gram matrix. Columns have unit norm.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import ranks
from jaxreg._src.solvers.sparse import tableau


class Segment(NamedTuple):
    """A straight piece of the path."""

    value: Array
    slope: Array
    pivots: Array  # the tableau's diagonal
    pull: Array  # weight × sign of each active feature
    top: Array  # the penalty at which the piece begins

    @property
    def active(self) -> Array:
        """Which features have a coefficient."""
        return tableau.is_active(self.pivots)

    @property
    def line(self) -> Array:
        """The coefficients' value and slope, `(2, m)`."""
        return jnp.where(self.active, jnp.stack([self.value, self.slope]), 0)


class Tableau(NamedTuple):
    """The Gram matrix swept on the active features, and the path that it gives."""

    matrix: Array
    segment: Segment


class Path(NamedTuple):
    """The solutions at a grid of penalties."""

    coef: Array  # (k, m)
    steps: Array  # (k,), the pivots that led to each
    reached: Array  # (k,)
    end: Tableau
    pivots: Array


class _Record(NamedTuple):
    lines: Array  # (k, 2, m): the segments that hold a grid point
    owner: Array  # (k,): which of them holds each
    steps: Array
    bottom: Array  # the grid points below this are still to come


class _Walk(NamedTuple):
    segment: Segment
    record: _Record
    steps: Array
    going: Array


def unbounded(like: Array) -> Array:
    """The penalty above every event, at which free features enter."""
    return jnp.asarray(jnp.finfo(like.dtype).max ** 0.75, like.dtype)


def begin(gram: Array, cross: Array) -> Tableau:
    """The tableau with nothing active."""
    zero = jnp.zeros_like(cross)
    return Tableau(gram, Segment(cross, zero, jnp.diagonal(gram), zero, unbounded(cross)))


def follow(
    start: Tableau,
    weight: Array,
    grid: Array,
    resolution: Array,
    max_pivots: Array,
    floor: Array | float = 0.0,
) -> Path:
    """Lower the penalty `λ·weight` through the grid, which may be in any order or hold NaN.

    The walk also ends after `max_pivots`, or where the next event is below `floor`.
    """
    m, k, lowest = len(weight), len(grid), jnp.where(grid >= 0, grid, jnp.inf).min()

    def advance(walk: _Walk, swept: tableau.Swept) -> tuple[_Walk, tableau.Update]:
        segment, record = walk.segment, walk.record
        events = _events(segment, weight, resolution)
        index = lax.argmax(ranks(events), 0, jnp.int32)
        event = jnp.minimum(events[index], segment.top)
        waiting = grid < record.bottom
        # Under `vmap`, a row that is not constant makes a scatter.
        row = 0 if k == 1 else jnp.minimum(k - waiting.sum(dtype=jnp.int32), k - 1)
        record = _Record(
            lax.dynamic_update_index_in_dim(
                record.lines, segment.line, row, 0, allow_negative_indices=False
            ),
            jnp.where(waiting, row, record.owner),
            jnp.where(waiting, walk.steps, record.steps),
            jnp.maximum(event, floor),
        )
        going = (lowest < record.bottom) & (walk.steps < max_pivots) & (event >= floor)

        update, pivots = tableau.pivot(swept.column(index), segment.pivots, index, going)
        here = going & (jnp.arange(m, dtype=jnp.int32) == index)
        segment = _turn(segment, update, here, index, weight[index])
        segment = segment._replace(pivots=pivots, top=jnp.where(going, event, segment.top))
        return _Walk(segment, record, walk.steps + going, going), update

    counts = jnp.zeros(k, jnp.int32)
    record = _Record(
        jnp.zeros((k, 2, m), weight.dtype), counts, counts, jnp.full_like(lowest, jnp.inf)
    )
    walk = _Walk(start.segment, record, jnp.int32(0), lowest < jnp.inf)
    swept = tableau.swept(start.matrix)
    walk, swept = tableau.pivot_while(lambda walk: walk.going, advance, walk, swept)

    record, segment = walk.record, walk.segment
    lines = record.lines.at[record.owner].get(mode="promise_in_bounds")
    # A grid point that was not reached takes the last point that was.
    waiting = grid < record.bottom
    penalty = jnp.where(waiting, segment.top, grid)
    coef = lines[:, 0] + penalty[:, None] * lines[:, 1]
    coef = jnp.where(jnp.abs(coef) > resolution, coef, 0)
    matrix = swept.whole(segment.pivots)
    return Path(coef, record.steps, ~waiting, Tableau(matrix, segment), walk.steps)


def _events(segment: Segment, weight: Array, resolution: Array) -> Array:
    """The penalty at which each feature would enter or leave, or zero if it never would."""
    value, slope, pivots, pull, _ = segment
    active = segment.active
    approach = jnp.where(
        active, jnp.sign(pull) * slope, weight - jnp.sign(value) * slope
    )  # how fast λ closes in on the event
    possible = jnp.where(active, pull * value < 0, tableau.may_enter(pivots))
    possible &= (jnp.abs(value) > resolution) | (weight == 0)
    events = jnp.where((approach > 0) & (weight > 0), jnp.abs(value) / approach, jnp.inf)
    return jnp.where(possible, jnp.minimum(events, unbounded(value)), 0)


def _turn(
    segment: Segment, update: tableau.Update, here: Array, index: Array, weight: Array
) -> Segment:
    """The path's next direction, once the feature at `index` has entered or left."""
    column, rate = update
    entering = rate > 0
    pull = jnp.where(entering, weight * jnp.sign(segment.value[index]), 0)
    value = segment.value[index] * rate
    slope = (segment.slope[index] - pull) * rate
    return segment._replace(
        value=jnp.where(here, jnp.where(entering, value, -value), segment.value - column * value),
        slope=jnp.where(
            here, jnp.where(entering, slope, segment.pull - slope), segment.slope - column * slope
        ),
        pull=jnp.where(here, pull, segment.pull),
    )
