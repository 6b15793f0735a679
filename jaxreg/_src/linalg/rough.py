"""X in float32, for steps that wait on memory: half the bytes take half the time."""

import math

import jax.numpy as jnp
from jax import Array, lax

_BLOCK_ELEMENTS = 80_000


def blocks_of(X: Array) -> Array:
    """The copy, `(count, rows, p)`, padded with rows of zeros."""
    n, p = X.shape
    count = math.ceil(n / max(_BLOCK_ELEMENTS // p, 64))
    blocks = jnp.pad(X.astype(jnp.float32), [(0, -n % count), (0, 0)]).reshape(count, -1, p)
    # Without the barrier, XLA makes a second copy for the product that takes it as one matrix.
    return lax.optimization_barrier(blocks)


def times(blocks: Array, coef: Array) -> Array:
    """`coef @ Xᵀ` for `coef` `(k, p)`, with the padding."""
    # Left to itself, XLA would fold the transposes into a product that is half as fast.
    return lax.optimization_barrier(blocks.reshape(-1, blocks.shape[-1]) @ coef.T).T


def correlate(blocks: Array, rows: Array) -> Array:
    """The transpose of `times`."""
    if len(rows) > 1:
        return rows @ blocks.reshape(-1, blocks.shape[-1])
    # With one vector, XLA reads a matrix twice as fast in blocks that fit the cache.
    return jnp.einsum("br,brp->bp", rows.reshape(len(blocks), -1), blocks).sum(axis=0)[None]
