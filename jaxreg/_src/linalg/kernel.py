"""Products of the rows of wide data with each other."""

import itertools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design, mirror
from jaxreg._src.linalg.lanes import select

_BLOCK_COLUMNS = 500


def row_products(design: Design, scale: Array) -> Array:
    """`ZZᵀ`, where Z is the standardised X times `scale`, a block of columns at a time."""
    (X, _, weights), p = design.rows, design.shape[1]
    count = math.ceil(p / _BLOCK_COLUMNS)
    size = math.ceil(p / count)

    def block(index: Array) -> list[Array]:
        start = jnp.minimum(index * size, p - size)
        columns, units, own = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, size, axis=-1), (X, design.x_units, scale)
        )
        # The last block overlaps its neighbour.
        Z = units.standardise(columns) * jnp.where(start + jnp.arange(size) >= index * size, own, 0)
        if weights is not None:
            Z = select(weights > 0, Z * jnp.sqrt(weights)[:, None], jnp.zeros((), Z.dtype))
        return _lower_panels(lax.optimization_barrier(Z))

    def add(index: Array, total: list[Array]) -> list[Array]:
        return list(map(jnp.add, total, block(index)))

    zero = [jnp.zeros(s.shape, s.dtype) for s in jax.eval_shape(block, jnp.int32(0))]
    return mirror(lax.fori_loop(0, count, add, zero))


def _lower_panels(Z: Array) -> list[Array]:
    """The block rows of `ZZᵀ` up to the diagonal. Rows of Z are contiguous, so none is copied."""
    n = len(Z)
    edges = [*range(0, n, max(16 * math.ceil(n / 64), 128)), n]
    return [Z[start:stop] @ Z[:stop].T for start, stop in itertools.pairwise(edges)]
