"""Products of the rows of wide data. Z is the standardised X times `scale`, and is never stored."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.column_blocks import column_blocks
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.lanes import unless_batched
from jaxreg._src.linalg.tiles import lower_tiles, mirror, strips_of


def row_products(design: Design, scale: Array) -> Array:
    """`ZZᵀ`."""
    blocks = column_blocks(design)
    return mirror(blocks.sum(lambda index: lower_tiles(strips_of(blocks.scaled(index, scale)))))


def filled(kernel: Array, level: Array, present: Array) -> Array:
    """The kernel, made regular along the directions that centring and zero weights have emptied.

    `level` is the intercept's column at unit length, or zeros.
    """
    fill = jnp.diagonal(kernel).mean()
    return kernel + fill * jnp.outer(level, level) + jnp.diag(jnp.where(present, 0, fill))


def in_range(size: Array) -> Array:
    """Whether a kernel of this size, with its penalty, has lost nothing that matters to underflow.

    A vague prior on a constant column, or a held-out row, may leave all the rest tiny.
    """
    return size > jnp.finfo(size.dtype).tiny ** 0.6


def row_mixtures(design: Design, scale: Array, vectors: Array) -> Array:
    """`vectors @ Z`, for vectors `(k, n)`."""
    mix = _by_blocks if len(vectors) > 1 else unless_batched(_by_sums, _by_blocks)
    return mix(design, scale, vectors)


def column_mixtures(design: Design, scale: Array, vectors: Array) -> Array:
    """`vectors @ Zᵀ`, for vectors `(k, p)`."""
    blocks = column_blocks(design)
    return blocks.sum(lambda index: blocks.scaled(index, scale) @ blocks.take(index, vectors).T).T


def _by_sums(design: Design, scale: Array, vectors: Array) -> Array:
    """Quicker for one vector. But each of many targets would read X for itself."""
    return scale * design.correlate(vectors[0])[None]


def _by_blocks(design: Design, scale: Array, vectors: Array) -> Array:
    blocks = column_blocks(design)
    return blocks.join(lambda index: vectors @ blocks.scaled(index, scale))
