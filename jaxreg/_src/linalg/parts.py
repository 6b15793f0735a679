"""The moments of many unions of the same parts, from one Gram matrix for each part.

Each part has its own mean and units, and a union only adds. Subtracting one part from the whole
would be cheaper, but would leave that part's rounding in a set that must know nothing of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Moments, Units, gram_moments, make_design
from jaxreg._src.linalg.floats import power_of_two, two_sum
from jaxreg._src.linalg.lanes import select


class Part(NamedTuple):
    """Some rows' weight, units, and moments in those units."""

    total: Array
    x_units: Units
    y_units: Units
    moments: Moments

    def design(self, rows: Rows, intercept: bool) -> Design:
        """The design of `rows`, where those outside this part have weight zero."""
        return Design(rows, self.x_units, self.y_units, self.total, intercept)


def reduce_parts(rows: Rows, intercept: bool, members: Array) -> Part:
    """The stacked parts with these rows, `(parts, size)`. An index past the end is padding."""
    if rows.weights is None:
        rows = rows._replace(weights=jnp.ones_like(rows.y))

    def reduce(ids: Array) -> Part:
        taken = jax.tree.map(lambda leaf: leaf.at[ids].get(mode="fill", fill_value=0), rows)
        own = make_design(taken, intercept)
        units = own.x_units, own.y_units
        # A part of no weight is all zeros.
        x_units, y_units = select(own.total > 0, units, jax.tree.map(jnp.zeros_like, units))
        return Part(own.total, x_units, y_units, gram_moments(own))

    stacked: Part = lax.map(reduce, members)
    return stacked


def unite(parts: Part, chosen: Array) -> Part:
    """The union of the chosen ones of the stacked parts."""
    totals = jnp.where(chosen, parts.total, 0)
    x_units, x_factors, x_spread = _pool(parts.x_units, parts.moments.norms, totals)
    y_units, y_factors, y_spread = _pool(parts.y_units, parts.moments.target, totals)
    gram = x_spread.T @ x_spread
    between = Moments(gram, jnp.diagonal(gram), y_spread @ x_spread, y_spread @ y_spread)

    def add(total: Moments, part: tuple[Moments, Array, Array]) -> tuple[Moments, None]:
        return jax.tree.map(jnp.add, total, Moments.rescale(*part)), None

    # A loop adds in place, a few parts in each pass. XLA's sum over them is ten times slower.
    moments = lax.scan(add, between, (parts.moments, x_factors, y_factors), unroll=5)[0]
    return Part(totals.sum(), x_units, y_units, moments)


def _pool(own: Units, squares: Array, totals: Array) -> tuple[Units, Array, Array]:
    """The union's units, and two arrays over the parts, both zero for a part that is left out.

    Returns:
        The units, the factor that brings each part into them, and the standardised distance of
        each part's mean times its root weight.
    """
    zero = jnp.zeros((), totals.dtype)
    # The unit of a column of zeros says nothing of its size in other parts.
    sizes = select(totals > 0, jnp.where((own.shift == 0) & (squares == 0), 0, own.unit), zero)
    unit = power_of_two(sizes.max(axis=0))
    # About one part's mean, a column that is constant in the union is centred to exactly zero.
    anchor = own.shift[jnp.argmax(totals)]
    offsets = (own.shift - anchor) + own.low
    offset = totals @ offsets / totals.sum()
    spread = select(totals > 0, (jnp.sqrt(totals) * ((offsets - offset) / unit).T).T, zero)
    return Units(*two_sum(anchor, offset), unit), sizes / unit, spread
