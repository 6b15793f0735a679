"""Definiteness, rank and determinant of symmetric matrices, whatever their units."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import lapack


def _equilibrate(matrix: Array) -> tuple[Array, Array]:
    """The matrix with a unit diagonal, and the constant scales that give it one."""
    diagonal = jnp.abs(jnp.diagonal(jax.lax.stop_gradient(matrix)))
    scales = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    return matrix / scales[:, None] / scales[None, :], scales


def _rounding(eigenvalues: Array) -> Array:
    """The size below which an eigenvalue cannot be told from zero."""
    spacings = 4 + math.sqrt(eigenvalues.size)
    return spacings * jnp.finfo(eigenvalues.dtype).eps * jnp.max(eigenvalues, initial=0)


@jax.jit
def is_symmetric(matrix: Array) -> Array:
    """Whether the matrix is finite and symmetric, up to the rounding of an inverse."""
    unit, _ = _equilibrate(matrix)
    return jnp.all(jnp.abs(unit - unit.T) <= jnp.finfo(unit.dtype).eps ** (1 / 3))


@jax.jit
def is_definite(matrix: Array) -> Array:
    """Whether a symmetric matrix is positive definite."""
    factor = lapack.cholesky(jax.lax.stop_gradient(matrix))
    return jnp.all(jnp.diagonal(factor) > 0)


@jax.jit
def is_semidefinite(matrix: Array) -> Array:
    """Whether a symmetric matrix is positive semidefinite, up to rounding."""
    unit, _ = _equilibrate(jax.lax.stop_gradient(matrix))
    eigenvalues = lapack.eigh(unit)[0]
    return jnp.all(eigenvalues >= -8 * _rounding(eigenvalues))


def rank_and_log_pdet(matrix: Array) -> tuple[Array, Array]:
    """The number and the log-product of a semidefinite matrix's positive eigenvalues.

    The eigenvectors, whose derivatives are NaN where eigenvalues tie, only supply a
    constant M that makes P + MMᵀ definite. Then N = (P + MMᵀ)⁻¹M spans the null space
    of P, and pdet(P) = det(P + MMᵀ) det(NᵀN), which is safe to differentiate.
    """
    unit, scales = _equilibrate(matrix)
    eigenvalues, vectors = lapack.eigh(jax.lax.stop_gradient(unit))
    null = jnp.abs(eigenvalues) <= _rounding(eigenvalues) * jnp.where(eigenvalues < 0, 8, 1)
    filler = jnp.where(null[None, :], vectors, 0)
    factor = lapack.cholesky(unit + filler @ filler.T)
    basis = jax.scipy.linalg.cho_solve((factor, True), filler) / scales[:, None]
    overlap = lapack.cholesky(basis.T @ basis + jnp.diag(~null).astype(unit.dtype))
    pivots = jnp.concatenate([scales, jnp.diagonal(factor), jnp.diagonal(overlap)])
    return jnp.sum(~null, dtype=unit.dtype), 2 * jnp.sum(jnp.log(pivots))
