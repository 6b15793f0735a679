"""The eigenvectors of `M = (ZZᵀ + λI)⁻¹`, with the intercept and any free columns projected out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.factor import rank_cutoff
from jaxreg._src.linalg.floats import epsilon, quotient
from jaxreg._src.linalg.thin import Thin


class Kernel(NamedTuple):
    """`M = vectors diag(1 / (values + λ)) vectorsᵀ`."""

    vectors: Array
    values: Array

    def filters(self, strengths: Array) -> Array:
        """`1 / (values + λ)` for each strength, kept finite."""
        least = epsilon(self.values) ** 2 * self.values.max()
        values = jnp.maximum(self.values + strengths[:, None], least)
        return quotient(jnp.ones_like(least), values)

    def condition(self, strengths: Array) -> Array:
        """That of `M`, if the values ascend."""
        return self.values[-1] / (self.values[0] + strengths)

    def components(self, y: Array, strengths: Array) -> Array:
        """`My` along each of the vectors, `(k, n)`."""
        return self.filters(strengths) * (y @ self.vectors)

    def diagonal(self, strengths: Array) -> Array:
        """The diagonal of `M`, `(k, n)`."""
        return self.filters(strengths) @ jnp.square(self.vectors).T


def unrestrained(design: Design, free: Thin | None = None) -> Array:
    """Onto what no penalty restrains: the intercept, the absent rows and the free columns."""
    projector = jnp.outer(design.level, design.level) + jnp.diag(design.rows.weights_or_ones == 0)
    return projector if free is None else projector + free.left @ free.left.T


def from_products(design: Design, matrix: Array) -> Kernel:
    """The decomposition of `matrix = ZZᵀ`, where no column is free."""
    filled = matrix + jnp.diagonal(matrix).mean() * unrestrained(design)
    values, vectors = symmetric.eigh(filled)
    level, absent = design.level, design.rows.weights_or_ones == 0
    vectors = jnp.where(absent[:, None], 0, vectors - jnp.outer(level, level @ vectors))
    return Kernel(vectors, jnp.maximum(values, 0))


def from_square(design: Design, Z: Array, free: Thin) -> Kernel:
    """The decomposition by an SVD, with the free directions projected out of Z."""
    projector = unrestrained(design, free)
    size = jnp.sqrt(jnp.square(Z).sum(axis=1).mean())
    Z -= projector @ Z
    triangle = lapack.qr(jnp.vstack([Z.T, size * projector]), mode="r")
    left, singular, _ = lapack.svd(triangle.T)
    left, kept = left - projector @ left, singular > rank_cutoff(singular) * singular[0]
    # Repeated rows leave a null space, which 1/λ magnifies. Rounding leaks the other rows into it.
    squares = jnp.square(left)
    leak = squares @ jnp.where(kept, jnp.square(16 * epsilon(Z) * singular[0] / singular), 0)
    outside = squares @ (1 - kept).astype(Z.dtype) <= leak
    left = jnp.where(outside[:, None] & ~kept, 0, left)
    return Kernel(left, jnp.square(singular * kept))


def decide_alone(design: Design, free: Thin) -> Array:
    """The rows that the free columns fit exactly, whatever their targets."""
    leverage = jnp.diagonal(unrestrained(design, free))
    return (design.rows.weights_or_ones > 0) & (leverage > 1 - 64 * epsilon(leverage))


def of_lone_rows(Z: Array, y: Array, free: Thin, coef: Array) -> Array:
    """Without such a row its direction is undetermined, and the least norm sets it to zero."""
    directions = free.left * free.reciprocals
    free_coef = (y - (coef @ Z) @ Z.T) @ directions
    lengths = jnp.square(directions).sum(axis=1)
    return free_coef @ directions.T / jnp.where(lengths > 0, lengths, 1)
