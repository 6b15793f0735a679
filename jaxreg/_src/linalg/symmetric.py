"""Symmetric matrices that may be held as their diagonal `(p,)` or in full `(p, p)`."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.floats import epsilon, inverse_root, worst


def dense(matrix: Array) -> Array:
    """The matrix in full."""
    return matrix if matrix.ndim == 2 else jnp.diag(matrix)


def diagonal(matrix: Array) -> Array:
    """The diagonal."""
    return jnp.diagonal(matrix) if matrix.ndim == 2 else matrix


def times(vectors: Array, matrix: Array) -> Array:
    """`vectors @ matrix`. A scalar stands for that multiple of the identity."""
    return vectors @ matrix if matrix.ndim == 2 else vectors * matrix


def product(vectors: Array, matrix: Array) -> Array:
    """`vectors @ matrix`, for a full matrix that is known to be symmetric."""
    if matrix.size <= 2**20:
        return vectors @ matrix
    # XLA reads a matrix that outgrows the cache up to twice as fast along its rows.
    if vectors.size == len(matrix):
        return (matrix @ vectors.ravel()).reshape(vectors.shape)
    return vectors @ matrix.T


def rescale(matrix: Array, scale: Array) -> Array:
    """`diag(scale) @ matrix @ diag(scale)`."""
    return matrix * scale * (scale[:, None] if matrix.ndim == 2 else scale)


def equilibrate(matrix: Array) -> tuple[Array, Array]:
    """The matrix scaled to a unit diagonal, and the scale. A zero row has scale zero."""
    scale = inverse_root(jnp.diagonal(matrix))
    return jnp.where(jnp.eye(len(scale), dtype=bool), 1, rescale(matrix, scale)), scale


def inflation(root: Array) -> Array:
    """The largest variance inflation factor, where `root rootᵀ` inverts the correlations."""
    return worst(jnp.square(root).sum(axis=1))


def crowding(matrix: Array) -> Array:
    """The length of the longest row of the correlations: from one up to √p.

    The rounding of a row's entries adds up to this many times that of one. So a solve loses this
    factor on top of what the inverse alone would amplify.
    """
    return jnp.sqrt(jnp.square(equilibrate(matrix)[0]).sum(axis=1).max(initial=1))


def square_root(matrix: Array) -> Array:
    """A matrix `R`, held the same way, with `RᵀR` equal to this positive semidefinite one."""
    if matrix.ndim == 1:
        return jnp.sqrt(matrix)
    values, vectors = lapack.eigh(equilibrate(matrix)[0])
    # An eigenvalue at the level of rounding stands for zero; its root would not look like one.
    values = jnp.where(values > 8 * epsilon(values) * values[-1], values, 0)
    return jnp.sqrt(values)[:, None] * vectors.T * jnp.sqrt(jnp.diagonal(matrix))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a matrix known to be symmetric; NaN unless it is positive definite."""
    # LAPACK reads by columns, so the transpose spares XLA a reordering copy.
    return lapack.cholesky(matrix.T, symmetrize_input=False)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and vectors of a matrix known to be symmetric, passed as in `cholesky`."""
    values, vectors = lapack.eigh(matrix.T, symmetrize_input=False)
    return values, vectors


def cholesky_solve(lower: Array, vectors: Array) -> Array:
    """`vectors @ (L Lᵀ)⁻¹`, for `vectors` `(k, p)`."""
    half = lapack.triangular_solve(lower, vectors, lower=True, transpose_a=True)
    return lapack.triangular_solve(lower, half, lower=True)


def inverse_factor(matrix: Array) -> Array:
    """The upper triangular `M` with `M Mᵀ = matrix⁻¹`, so that `Mᵀ matrix M = I`."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lapack.triangular_solve(cholesky(matrix), identity, lower=True, transpose_a=True)
