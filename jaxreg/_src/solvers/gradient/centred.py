"""Products with `X − shift`, which is never stored.

Centring after the product would lose the digits of a column with a large offset. So X is centred a
block at a time, which the lanes of a sweep share. These products have no reverse-mode derivatives.
"""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.blocks import Rows, map_blocks, rows_per_block, sum_blocks
from jaxreg._src.linalg.columns import column_sums
from jaxreg._src.linalg.design import row_major
from jaxreg._src.solvers.batching import one_lane, sweepable


def times(X: Array, shift: Array, coef: Array) -> Array:
    """`(X − shift) @ coef`."""
    return one_lane(_swept_times, (X, shift), coef)


def correlate(X: Array, shift: Array, rows: Array) -> Array:
    """`rows @ (X − shift)`. Where `rows` is zero in every lane, X may hold anything."""
    return one_lane(_swept_correlate, (X, shift), rows)


def _times(data: tuple[Array, Array], coef: Array) -> Array:
    X, shift = data
    rows = Rows(X, X[:, 0], None)
    return map_blocks(lambda rows: ((rows.X - shift) @ coef.T).T, rows, rows_per_block(*X.shape))


def _correlate(data: tuple[Array, Array], lanes: Array) -> Array:
    X, shift = data
    rows = Rows(X, lanes.T, (lanes != 0).any(axis=0))

    def used(rows: Rows) -> Array:
        return jnp.where(rows.weights_or_ones[:, None] > 0, rows.X - shift, 0)

    if len(lanes) <= 2:  # For so few, sums are faster than a product.
        return jnp.stack(
            column_sums(lambda rows: [used(rows) * y[:, None] for y in rows.y.T], rows)
        )
    return sum_blocks(lambda rows: row_major(rows.y.T) @ used(rows), rows)


_swept_times, _swept_correlate = sweepable(_times), sweepable(_correlate)
