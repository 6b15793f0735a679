"""Products of the rows of wide data with each other."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import PASS_ROOM, at_once
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.lanes import select
from jaxreg._src.linalg.tiles import Tiles, lower_tiles, mirror, strips_of

_BLOCK_COLUMNS = 500


def row_products(design: Design, scale: Array) -> Array:
    """`ZZᵀ`, where Z is the standardised X times `scale`, a block of columns at a time."""
    (X, _, weights), (n, p) = design.rows, design.shape
    count = math.ceil(p / (_BLOCK_COLUMNS * at_once(n * _BLOCK_COLUMNS, PASS_ROOM)))
    size = math.ceil(p / count)

    def block(index: Array) -> Tiles:
        start = jnp.minimum(index * size, p - size)
        columns, units, own = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, size, axis=-1), (X, design.x_units, scale)
        )
        # The last block overlaps its neighbour.
        Z = units.standardise(columns) * jnp.where(start + jnp.arange(size) >= index * size, own, 0)
        if weights is not None:
            Z = select(weights > 0, Z * jnp.sqrt(weights)[:, None], jnp.zeros((), Z.dtype))
        return lower_tiles(strips_of(Z))

    def add(index: Array, total: Tiles) -> Tiles:
        return jax.tree.map(jnp.add, total, block(index))  # type: ignore[no-any-return]

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, jnp.int32(0)))
    return mirror(lax.fori_loop(0, count, add, zero))
