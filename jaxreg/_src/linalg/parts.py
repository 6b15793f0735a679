"""The moments of many unions of the same parts, from one Gram matrix for each part.

Each part has its own mean and units, and a union only adds. Subtracting one part from the whole
would be cheaper, but would leave that part's rounding in a set that must know nothing of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Moments, Units, make_design, tiled_moments
from jaxreg._src.linalg.floats import power_of_two, two_sum
from jaxreg._src.linalg.lanes import select
from jaxreg._src.linalg.tiles import Tiles, mirror, rescale


class Part(NamedTuple):
    """Some rows' weight, units, and moments in those units."""

    total: Array
    x_units: Units
    y_units: Units
    moments: Moments

    def design(self, rows: Rows, intercept: bool) -> Design:
        """The design of `rows`, where those outside this part have weight zero."""
        return Design(rows, self.x_units, self.y_units, self.total, intercept)


class Stack(NamedTuple):
    """Parts along a leading axis. Their Gram matrices are kept apart, as lower halves."""

    parts: Part
    grams: Tiles


def reduce_parts(rows: Rows, intercept: bool, members: Array) -> Stack:
    """The stacked parts with these rows, `(parts, size)`. An index past the end is padding."""

    def reduce(ids: Array) -> Stack:
        X, y = (leaf.at[ids].get(mode="clip") for leaf in (rows.X, rows.y))
        weights = rows.weights_or_ones.at[ids].get(mode="fill", fill_value=0)
        own = make_design(Rows(X, y, weights), intercept)
        units = own.x_units, own.y_units
        # A part of no weight is all zeros.
        x_units, y_units = select(own.total > 0, units, jax.tree.map(jnp.zeros_like, units))
        gram, moments = tiled_moments(own)
        return Stack(Part(own.total, x_units, y_units, moments), gram)

    stacked: Stack = lax.map(reduce, members)
    return stacked


def unite(stack: Stack, chosen: Array) -> Part:
    """The union of the chosen ones of the stacked parts."""
    parts = stack.parts
    totals = jnp.where(chosen, parts.total, 0)
    x_units, x_factors, x_spread = _pool(parts.x_units, parts.moments.norms, totals)
    y_units, y_factors, y_spread = _pool(parts.y_units, parts.moments.target, totals)
    own = jax.vmap(Moments.rescale)(parts.moments, x_factors, y_factors)

    def add(total: Tiles, part: tuple[Tiles, Array]) -> tuple[Tiles, None]:
        return jax.tree.map(jnp.add, total, rescale(*part)), None

    # A loop adds in place, a few parts in each pass. XLA's sum over them is ten times slower.
    zero = jax.tree.map(lambda tile: jnp.zeros_like(tile[0]), stack.grams)
    gram = mirror(lax.scan(add, zero, (stack.grams, x_factors), unroll=5)[0])
    gram += x_spread.T @ x_spread
    cross = own.cross.sum(axis=0) + y_spread @ x_spread
    target = own.target.sum() + y_spread @ y_spread
    return Part(totals.sum(), x_units, y_units, Moments(gram, jnp.diagonal(gram), cross, target))


def _pool(own: Units, squares: Array, totals: Array) -> tuple[Units, Array, Array]:
    """The union's units, and two arrays over the parts, both zero for a part that is left out.

    Returns:
        The units, the factor that brings each part into them, and the standardised distance of
        each part's mean times its root weight.
    """
    zero = jnp.zeros((), totals.dtype)
    # The unit of a column that is empty in one part says nothing of its size.
    sizes = select(totals > 0, jnp.where(squares == 0, 0, own.unit), zero)
    means = select(totals > 0, jnp.abs(own.shift), zero)
    unit = power_of_two(jnp.maximum(sizes, means).max(axis=0))
    # About one part's mean, a column that is constant in the union is centred to exactly zero.
    anchor = own.shift[jnp.argmax(totals)]
    offsets = (own.shift - anchor) + own.low
    offset = totals @ offsets / totals.sum()
    spread = select(totals > 0, (jnp.sqrt(totals) * ((offsets - offset) / unit).T).T, zero)
    return Units(*two_sum(anchor, offset), unit), sizes / unit, spread
