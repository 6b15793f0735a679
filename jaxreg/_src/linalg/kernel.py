"""Products of the rows of wide data. Z is the standardised X times `scale`, and is never stored."""

from jax import Array

from jaxreg._src.linalg.column_blocks import column_blocks
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.tiles import lower_tiles, mirror, strips_of


def row_products(design: Design, scale: Array) -> Array:
    """`ZZᵀ`."""
    blocks = column_blocks(design)
    return mirror(blocks.sum(lambda index: lower_tiles(strips_of(blocks.scaled(index, scale)))))


def row_mixtures(design: Design, scale: Array, vectors: Array) -> Array:
    """`vectors @ Z`, for vectors `(k, n)`."""
    if len(vectors) == 1:
        return scale * design.correlate(vectors[0])[None]
    blocks = column_blocks(design)
    return blocks.join(lambda index: vectors @ blocks.scaled(index, scale))


def column_mixtures(design: Design, scale: Array, vectors: Array) -> Array:
    """`vectors @ Zᵀ`, for vectors `(k, p)`."""
    blocks = column_blocks(design)
    return blocks.sum(lambda index: blocks.scaled(index, scale) @ blocks.take(index, vectors).T).T
