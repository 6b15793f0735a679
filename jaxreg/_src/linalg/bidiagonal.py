"""A small Gram matrix as `BᵀB`, with B lower bidiagonal, in a basis that begins along a vector.

B gives `det(I + t BBᵀ)` in O(p) for any t, as the eigenvalues would. But LAPACK finds those for one
matrix at a time, and under `vmap` these few steps run on the whole batch at once.

B is held as the squares of its entries: by row, the `diagonal` one and the one to its `left`.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon, ratio

Pair = tuple[Array, Array]


def reduce(gram: Array, start: Array, margin: float) -> tuple[Array, Array, Array]:
    """`diagonal`, `left`, and whether each eigenvalue exceeds `margin` times the greatest."""
    size = jnp.diagonal(gram).max()
    diagonal, beside = _tridiagonalise(gram / size, ratio(start, jnp.abs(start).max()))
    greatest = jnp.max(diagonal + beside + jnp.roll(beside, -1))  # Gershgorin's bound
    shifts = jnp.stack([0 * greatest, margin * greatest])

    def factorise(taken: Array, row: Array) -> tuple[Array, Pair]:
        pivots = row[0] - shifts - taken
        taken = jnp.square(row[1]) / pivots
        return taken, (pivots, taken[0])

    rows = jnp.column_stack([diagonal, beside])
    pivots, left = lax.scan(factorise, 0 * shifts, rows, reverse=True)[1]
    return size * pivots[:, 0], size * left, jnp.all(pivots > 0)


def pivot_slopes(diagonal: Array, left: Array, log_t: Array) -> Array:
    """The `v` for which `I + t BBᵀ` has the pivots `1 + t·v`, from the last row up.

    Nothing is subtracted, as in Fernando and Parlett's differential qd recurrence.
    """
    one, t = jax.nn.sigmoid(-log_t), jax.nn.sigmoid(log_t)  # Both over 1 + t, lest they overflow.

    def eliminate(kept: Array, row: Pair) -> Pair:
        own, shared = row[0] * kept, row[1]
        rest = jnp.where(shared > 0, one + t * own, 1)  # A row on its own may be zero.
        return rest / (rest + t * shared), own + shared

    return lax.scan(eliminate, jnp.ones_like(t), (diagonal, left), reverse=True)[1]


def _tridiagonalise(matrix: Array, start: Array) -> Pair:
    """The diagonal and the sizes to its left, by Householder's reflections of entries up to 1."""
    position = jnp.arange(len(start))

    def reflect(state: Pair, k: Array) -> tuple[Pair, Pair]:
        matrix, column = state
        # A square that underflowed would leave the reflection short of orthogonal.
        column = jnp.where((position >= k) & (jnp.abs(column) > epsilon(column) ** 2), column, 0)
        length = jnp.linalg.norm(column)
        normal = column + jnp.where(position == k, jnp.copysign(length, column), 0)
        normal = ratio(normal, jnp.sqrt(length * jnp.abs(normal[k])))
        image = matrix @ normal
        image -= jnp.sum(image * normal) / 2 * normal
        matrix -= jnp.outer(normal, image) + jnp.outer(image, normal)
        return (matrix, matrix[k]), (matrix[k, k], length)

    diagonal, beside = lax.scan(reflect, (matrix, start), position)[1]
    return diagonal, beside.at[0].set(0)
