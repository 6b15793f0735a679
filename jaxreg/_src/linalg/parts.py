"""The moments of many unions of the same parts, from one Gram matrix for each part.

Each part is centred on its own mean, and a union only adds. Subtracting one part from the whole
would be cheaper, but would leave that part's rounding in a set that must know nothing of it.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Moments, Units, gram_moments, make_design
from jaxreg._src.linalg.floats import two_sum
from jaxreg._src.linalg.lanes import select


class Part(NamedTuple):
    """Some rows' weight, means and moments about those means, in the units of the whole."""

    total: Array
    x_units: Units
    y_units: Units
    moments: Moments

    def design(self, rows: Rows, intercept: bool) -> Design:
        """The design of `rows`, where those outside this part have weight zero."""
        return Design(rows, self.x_units, self.y_units, self.total, intercept)


def reduce_parts(whole: Design, members: Array) -> Part:
    """The stacked parts with these rows, `(parts, size)`. An index past the end is padding."""
    rows = whole.rows
    if rows.weights is None:
        rows = rows._replace(weights=jnp.ones_like(rows.y))

    def reduce(ids: Array) -> Part:
        own = jax.tree.map(lambda leaf: leaf.at[ids].get(mode="fill", fill_value=0), rows)
        return _reduce_part(whole, own)

    stacked: Part = lax.map(reduce, members)
    return stacked


def _reduce_part(whole: Design, rows: Rows) -> Part:
    """Reduce some of the rows of `whole`. A part of no weight is all zeros."""
    own = make_design(rows, whole.intercept)
    x_units = own.x_units._replace(unit=whole.x_units.unit)
    y_units = own.y_units._replace(unit=whole.y_units.unit)
    moments = gram_moments(dataclasses.replace(own, x_units=x_units, y_units=y_units))
    units = x_units, y_units
    x_units, y_units = select(own.total > 0, units, jax.tree.map(jnp.zeros_like, units))
    return Part(own.total, x_units, y_units, moments)


def unite(parts: Part, chosen: Array) -> Part:
    """The union of the chosen ones of the stacked parts."""
    totals = jnp.where(chosen, parts.total, 0)
    x_units, x_spread = _pool(parts.x_units, totals)
    y_units, y_spread = _pool(parts.y_units, totals)
    counted = chosen.astype(totals.dtype)
    gram, _, cross, target = jax.tree.map(lambda a: jnp.tensordot(counted, a, 1), parts.moments)
    gram += x_spread.T @ x_spread
    moments = Moments(
        gram, jnp.diagonal(gram), cross + y_spread @ x_spread, target + y_spread @ y_spread
    )
    return Part(totals.sum(), x_units, y_units, moments)


def _pool(means: Units, totals: Array) -> tuple[Units, Array]:
    """The common mean, and each part's standardised distance from it times its root weight."""
    # About one part's mean, a column that is constant in the union is centred to exactly zero.
    heaviest = jnp.argmax(totals)
    anchor, unit = means.shift[heaviest], means.unit[heaviest]
    offsets = (means.shift - anchor) + means.low
    offset = totals @ offsets / totals.sum()
    spread = (jnp.sqrt(totals) * ((offsets - offset) / unit).T).T
    return Units(*two_sum(anchor, offset), unit), spread
