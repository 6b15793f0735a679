"""Solve `(A + s·P) x = b` for many strengths `s` from one decomposition."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.floats import epsilon, worst


class Spectrum(NamedTuple):
    """`(A + sᵢP)⁻¹ = basis diag(filtersᵢ) basisᵀ`."""

    basis: Array  # (p, p)
    filters: Array  # (k, p)
    norms: Array | float = 1.0  # (p,): the diagonal of `basisᵀ A basis`

    def solve(self, vectors: Array) -> Array:
        """Row `i` of the vectors, or the only one, times `(A + sᵢP)⁻¹`."""
        return ((vectors @ self.basis) * self.filters) @ self.basis.T


class Pencil(NamedTuple):
    """The systems `A + sᵢP`, decomposed.

    How much each amplifies rounding is measured on a fixed irregular vector, and is infinite where
    the decomposition cannot solve for that vector. `inflation` is surer, and costs more.
    """

    solve: Callable[[Array], Array]
    penalty: Callable[[Array], Array]  # times sᵢP
    size: Array  # (k, p): the root of the diagonal
    amplification: Array  # (k,)
    inflation: Callable[[], Array]  # (k,): the largest variance inflation factors


class Diagonalised(NamedTuple):
    """A basis in which `A + middle·P` is the identity, and `middle·P` is `diag(shares)`."""

    basis: Array
    shares: Array
    middle: Array

    def at(self, strengths: Array) -> Spectrum:
        """The inverses for these strengths."""
        filters = 1 / (1 + (strengths[:, None] / self.middle - 1) * self.shares)
        return Spectrum(self.basis, filters, 1 - self.shares)


def diagonalise(A: Array, P: Array, strengths: Array) -> Diagonalised:
    """Diagonalise `A` and `P` together.

    Whitening by the middle strength first keeps this accurate on columns of very different
    scales, where the eigenvalues of `A` itself are mostly rounding, and allows a singular `P`.
    """
    usable = (strengths > 0) & jnp.isfinite(strengths)
    middle = jnp.exp(jnp.where(usable, jnp.log(strengths), 0).sum() / jnp.maximum(usable.sum(), 1))
    middle = middle.astype(A.dtype)
    scaled, scale = symmetric.equilibrate(A + middle * symmetric.dense(P))
    whitener = scale[:, None] * symmetric.inverse_factor(scaled)
    shares, rotation = lapack.eigh(symmetric.times(whitener.T, middle * P) @ whitener)
    return Diagonalised(whitener @ rotation, jnp.clip(shares, 0, 1), middle)


def trusted_amplification(like: Array, lanes: int) -> float:
    """How much a system may amplify rounding before its Gram matrix is not enough.

    A sweep keeps nine digits in float64, where a single fit keeps twelve; float32 keeps four.
    """
    if epsilon(like) > 1e-10:
        return 200.0
    return 1e7 if lanes > 1 else 1e4


def solve_pencil(
    A: Array, P: Array, strengths: Array, rhs: Array, known: Diagonalised | None = None
) -> tuple[Array, Pencil]:
    """The solutions `(k, p)` for `rhs`, which is `(k, p)` or `(1, p)`, and the systems.

    The decomposition is `known` if these strengths are a piece of a longer sweep.
    """
    strength = strengths[:, None]
    if len(strengths) > 1:
        spectrum = (known or diagonalise(A, P, strengths)).at(strengths)
        solve = spectrum.solve
    else:
        scaled, scale = symmetric.equilibrate(A + strengths[0] * symmetric.dense(P))
        lower = symmetric.cholesky(scaled)

        def solve(vectors: Array) -> Array:  # type: ignore[misc]
            return scale * symmetric.cholesky_solve(lower, scale * vectors)

    def penalty(vectors: Array) -> Array:
        return strength * symmetric.times(vectors, P)

    def apply(vectors: Array) -> Array:
        return vectors @ A + penalty(vectors)

    size = jnp.sqrt(jnp.diagonal(A) + strength * symmetric.diagonal(P))

    def inflation() -> Array:
        if len(strengths) > 1:
            return worst(spectrum.filters @ jnp.square(spectrum.basis).T * size * size, axis=1)
        return symmetric.inflation(symmetric.inverse_factor(scaled))[None]

    probe = irregular(A)
    image = solve(size * probe)
    missed = worst(apply(image) / size - probe, axis=1)
    amplification = worst(size * image, axis=1)
    amplification = jnp.where(missed < epsilon(A) ** (1 / 3), amplification, jnp.inf)

    solution = solve(rhs)
    # Each pass multiplies the error by `missed`, which far out on a float32 grid is not small.
    for _ in range(2 if epsilon(A) > 1e-10 and len(strengths) > 1 else 1):
        solution += solve(rhs - apply(solution))
    return solution, Pencil(solve, penalty, size, amplification, inflation)
