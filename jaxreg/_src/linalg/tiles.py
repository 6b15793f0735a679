"""The symmetric product `ZZᵀ`, which XLA would compute twice over, as tiles of its lower half."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._src.device import on_cpu

Tiles = list[list[Array]]


def strips_of(Z: Array) -> list[Array]:
    """The rows of Z in a few strips, each stored once to serve as either factor of a tile."""
    p = len(Z)
    # Even small tiles pay, since they run side by side where one small product takes one thread.
    # On a GPU one product takes no longer than its tiles, and compiles sooner.
    count = 1 if p < 32 or not on_cpu() else 2 if p <= 64 else 3 if p < 256 else 4
    width = 8 * math.ceil(max(p, 1) / count / 8)  # Whole vector registers.
    # Left to itself, XLA would fold a transposed Z into a much slower form of the product.
    return [lax.optimization_barrier(Z[i * width : (i + 1) * width]) for i in range(count)]


def lower_tiles(strips: list[Array]) -> Tiles:
    """Each block row of `ZZᵀ`, up to the diagonal."""
    return [[strip @ other.T for other in strips[: i + 1]] for i, strip in enumerate(strips)]


def mirror(tiles: Tiles) -> Array:
    """The symmetric matrix with these `lower_tiles`."""
    return jnp.block([[*row, *(low[i].T for low in tiles[i + 1 :])] for i, row in enumerate(tiles)])


def rescale(tiles: Tiles, scale: Array) -> Tiles:
    """Those of `diag(scale) @ matrix @ diag(scale)`."""
    scales = jnp.split(scale, np.cumsum([len(row[0]) for row in tiles[:-1]], dtype=int))
    return [
        [tile * scales[j] * scales[i][:, None] for j, tile in enumerate(row)]
        for i, row in enumerate(tiles)
    ]


def times_transpose(Z: Array) -> Array:
    """`ZZᵀ`."""
    return mirror(lower_tiles(strips_of(Z)))
