"""The data in standard units, and their second moments.

Solvers see columns that are centred and divided by a power of two, with each row multiplied by
the root of its weight. That matrix is never stored: `Design.block` makes it a block at a time.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows, map_shards, rows_per_block, sum_blocks
from jaxreg._src.linalg.columns import column_sums, side_by_side
from jaxreg._src.linalg.floats import power_of_two, two_sum
from jaxreg._src.linalg.tiles import Tiles, lower_tiles, mirror, strips_of
from jaxreg._src.pytree import pytree, static

T = TypeVar("T")


class Units(NamedTuple):
    """A change of units. The mean is `shift + low`, so centring is exact at any offset."""

    shift: Array
    low: Array
    unit: Array

    def standardise(self, values: Array) -> Array:
        """The values, centred and in these units."""
        return ((values - self.shift) - self.low) * (1 / self.unit)


class Moments(NamedTuple):
    """Second moments in standard units."""

    gram: Array | None  # XᵀX (p, p), where it is worth forming
    norms: Array  # its diagonal (p,)
    cross: Array  # Xᵀy (p,)
    target: Array  # yᵀy

    @property
    def finite(self) -> Array:
        """Whether the data hold no NaN or infinity."""
        return jnp.isfinite(self.norms).all() & jnp.isfinite(self.target)

    def rescale(self, x: Array, y: Array | float = 1) -> "Moments":
        """The moments once the columns are multiplied by `x`, (p,), and the target by `y`."""
        gram = None if self.gram is None else symmetric.rescale(self.gram, x)
        return Moments(gram, self.norms * x * x, self.cross * x * y, self.target * y * y)


@pytree()
class Design:
    """Rows as the user gave them, with the units that standardise them."""

    rows: Rows
    x_units: Units
    y_units: Units
    total: Array  # Σw
    intercept: bool = static()

    @property
    def shape(self) -> tuple[int, int]:
        """`(n, p)`."""
        n, p = self.rows.X.shape
        return n, p

    @property
    def most_rank(self) -> Array | int:
        """How many dimensions the rows leave: absent rows have none, and centring takes one."""
        weights = self.rows.weights
        return (self.shape[0] if weights is None else jnp.count_nonzero(weights)) - self.intercept

    @property
    def level(self) -> Array:
        """The intercept's column as `block` would give it, at unit length; or zeros."""
        return jnp.sqrt(self.rows.weights_or_ones / self.total) * self.intercept

    @property
    def finite(self) -> Array:
        """Whether the rows of non-zero weight hold no NaN or infinity."""
        return jnp.isfinite(self.x_units.low).all() & jnp.isfinite(self.y_units.low)

    def block(self, rows: Rows) -> tuple[Array, Array]:
        """Some of the rows as `(X, y)` in standard units, times the root of their weights."""
        X, y = self.x_units.standardise(rows.X), self.y_units.standardise(rows.y)
        return weighted(X, rows.weights), weighted(y, rows.weights)

    def sum(self, fn: Callable[[Array, Array], T]) -> T:
        """The sum of `fn(X, y)` over standardised blocks."""
        return sum_blocks(lambda rows: fn(*self.block(rows)), self.rows)

    def correlate(self, vector: Array) -> Array:
        """`vector @ X`, where X is all the rows as `block` gives them."""
        rows = self.rows._replace(y=vector)
        return column_sums(lambda rows: [self.block(rows)[0] * rows.y[:, None]], rows)[0]

    def columns(self, ids: Array) -> "Design":
        """The design of the chosen columns."""
        rows = self.rows._replace(X=self.rows.X.at[:, ids].get(mode="promise_in_bounds"))
        units = Units(*(leaf[ids] for leaf in self.x_units))
        return Design(rows, units, self.y_units, self.total, self.intercept)

    def without_target(self) -> "Design":
        """The same with y zero, so that a `vmap` over y shares what is made from it."""
        rows, zero = self.rows._replace(y=jnp.zeros_like(self.rows.y)), jnp.zeros_like(self.total)
        return Design(rows, self.x_units, Units(zero, zero, zero + 1), self.total, self.intercept)

    def to_standard(self, coef: Array) -> Array:
        """The user's coefficients in standard units."""
        return coef * self.x_units.unit / self.y_units.unit

    def to_user(self, coef: Array) -> Array:
        """Standard coefficients in the user's units."""
        return coef * self.y_units.unit / self.x_units.unit

    def intercept_of(self, coef: Array) -> Array:
        """The user's intercept that goes with standard coefficients `(..., p)`."""
        x, y, coef = self.x_units, self.y_units, self.to_user(coef)
        return (y.shift - coef @ x.shift) + (y.low - coef @ x.low)


def weighted(values: Array, weights: Array | None) -> Array:
    """Each row times the root of its weight. An absent row is zero, whatever it held."""
    if weights is None:
        return values
    root = jnp.expand_dims(jnp.sqrt(weights), range(1, values.ndim))
    return jnp.where(root > 0, values * root, 0)


def row_major(matrix: Array) -> Array:
    """The matrix, stored row by row, whichever layout XLA would choose for what follows."""
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


def make_design(rows: Rows, intercept: bool) -> Design:
    """Find the units. Without an intercept nothing is centred."""
    total = jnp.asarray(len(rows.y), rows.y.dtype) if rows.weights is None else rows.weights.sum()
    # Means are taken about a real row, so a constant column is centred to exactly zero.
    x_anchor, y_anchor = (leaf.max(axis=0) for leaf in map_shards(_heaviest_row, rows))

    def units(values: Array, anchor: Array) -> Units:
        terms, own = partial(_offset_and_size, anchor), rows._replace(X=values)
        offset, size = (sums.reshape(anchor.shape) / total for sums in column_sums(terms, own))
        # The mean cannot stand in for the size: in a standardised column it is only rounding.
        unit = power_of_two(jnp.maximum(jnp.abs(anchor), size))
        unit = _capped_if_empty(unit, (size == 0) & (intercept | (anchor == 0)))
        if intercept:
            return Units(*two_sum(anchor, offset), unit)
        return Units(jnp.zeros_like(unit), 0 * size, unit)  # zero, but NaN for `finite`

    x_units, y_units = units(rows.X, x_anchor), units(rows.y[:, None], y_anchor)
    return Design(rows, x_units, y_units, total, intercept)


def _capped_if_empty(unit: Array, empty: Array) -> Array:
    """Kernels put all columns in the largest unit. If an empty one set it, they could underflow."""
    largest = jnp.where(empty, 0, unit).max(initial=0)
    return jnp.where(largest > 0, jnp.minimum(unit, largest), unit)


def _heaviest_row(rows: Rows) -> tuple[Array, Array]:
    if rows.weights is None:
        return rows.X[0], rows.y[0]
    index = jnp.argmax(rows.weights)
    present = rows.weights[index] > 0
    return jnp.where(present, rows.X[index], -jnp.inf), jnp.where(present, rows.y[index], -jnp.inf)


def _offset_and_size(anchor: Array, rows: Rows) -> list[Array]:
    """X less the anchor, and the magnitudes of that, both weighted."""
    if rows.weights is None:
        X = side_by_side(rows.X)
        offset = X - jnp.tile(anchor, X.shape[1] // max(anchor.size, 1))
    else:
        weights = rows.weights[:, None]
        offset = jnp.where(weights > 0, weights * (rows.X - anchor), 0)
    return [offset, jnp.abs(offset)]


def gram_moments(design: Design) -> Moments:
    """All second moments, in one pass."""
    tiles, moments = tiled_moments(design)
    return moments._replace(gram=mirror(tiles))


def tiled_moments(design: Design) -> tuple[Tiles, Moments]:
    """The lower half of the Gram matrix, and the other second moments."""

    def sums(X: Array, y: Array) -> tuple[Tiles, list[Array], Array]:
        strips = strips_of(X.T)
        # A wide block is best copied only once. For a narrow one, the plain product gains more.
        tiles = lower_tiles(strips) if len(strips) > 1 else [[strips[0] @ X]]
        return tiles, [strip @ y for strip in strips], y @ y

    tiles, cross, target = design.sum(sums)
    norms = jnp.concatenate([jnp.diagonal(row[-1]) for row in tiles])
    return tiles, Moments(None, norms, jnp.concatenate(cross), target)


def gram_of_columns(design: Design, ids: Array, *, tiled: bool = True) -> Array:
    """The Gram matrix of the chosen columns. Tiles are quicker to run, and slower to compile."""

    def tiles(rows: Rows) -> Tiles:
        chosen = dataclasses.replace(design, rows=rows).columns(ids)
        columns = chosen.block(chosen.rows)[0].T
        return lower_tiles(strips_of(columns) if tiled else [lax.optimization_barrier(columns)])

    return mirror(sum_blocks(tiles, design.rows, block_rows=rows_per_block(len(ids), len(ids))))


def gram_of_first(design: Design, ids: Array, sizes: list[int], choice: Array) -> Array:
    """The Gram matrix of the first `sizes[choice]` of the columns `ids`, padded to them all."""

    def padded(size: int) -> Array:
        return jnp.pad(gram_of_columns(design, ids[:size]), (0, len(ids) - size))

    gram: Array = lax.switch(choice, [partial(padded, size) for size in sizes])
    return gram


def column_moments(design: Design) -> Moments:
    """The second moments without the Gram matrix."""

    def terms(rows: Rows) -> list[Array]:
        X, y = design.block(rows)
        return [X * X, X * y[:, None]]

    norms, cross = column_sums(terms, design.rows)
    return Moments(None, norms, cross, jnp.square(design.block(design.rows)[1]).sum())


def column_norms(design: Design) -> Array:
    """Only their `norms`, which a `vmap` over y can then share."""
    return column_sums(lambda rows: [jnp.square(design.block(rows)[0])], design.rows)[0]


def residual_squares(design: Design, coef: Array) -> Array:
    """`‖y − X coef‖²` from the rows, for each of `coef` `(k, p)`."""
    return design.sum(lambda X, y: jnp.square(y - coef @ X.T).sum(axis=-1))
