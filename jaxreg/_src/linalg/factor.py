"""A rank-revealing inverse of `XᵀX + P`, as accurate as a QR factorisation of the rows.

Cholesky serves well-conditioned columns. Otherwise the rows are whitened by what their Gram
matrix does resolve and multiplied out again, which resolves the rest. Unlike Householder QR this
is all matrix products, so sharded rows stay where they are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import when


class Factor(NamedTuple):
    """The pseudo-inverse of a Hessian `H`, of least norm in the user's units."""

    root: Array  # (p, p), in standard units: H⁺ = root rootᵀ
    null: Array  # (p, p), in the user's units: orthonormal columns that span H's null space, or 0
    nullity: Array
    inflation: Array  # the largest variance inflation factor: how much rounding is amplified

    def solve(self, vectors: Array) -> Array:
        """`vectors @ H⁺`."""
        return (vectors @ self.root) @ self.root.T


def rank_cutoff(like: Array) -> float:
    """Singular values below this fraction of the largest count as zero.

    It is 2e-12 in float64 and 6e-6 in float32, and does not grow with the number of rows.
    """
    return float(epsilon(like) ** 0.75)


def dependence_cutoff(vector: Array) -> float:
    """About twice what rounding leaves of an exact dependence among so many unit columns."""
    return float((32 + 4 * len(vector) ** 0.5) * epsilon(vector))


def resolved_inflation(like: Array) -> float:
    """Below this variance inflation, a Gram matrix shows that its columns are independent."""
    return float(epsilon(like) ** -0.6)


def factorise(design: Design, gram: Array, precision: Array) -> Factor:
    """Factorise `gram + precision`. The precision is `(p,)` or `(p, p)`, in standard units."""
    hessian, scale = symmetric.equilibrate(gram + symmetric.dense(precision))
    root = symmetric.inverse_factor(hessian)
    inflation = symmetric.inflation(root)
    empty = scale == 0
    factor = Factor(
        scale[:, None] * root,
        jnp.diag(empty).astype(gram.dtype),
        empty.sum(dtype=jnp.int32),
        inflation,
    )
    resolved = inflation < resolved_inflation(gram)
    # Refinement must also converge, which it would not on thousands of similar columns.
    resolved &= inflation * symmetric.crowding(hessian) < epsilon(gram) ** -0.8
    unresolved = ~resolved & jnp.isfinite(hessian).all()
    return when(unresolved, lambda: _reveal_rank(design, precision, hessian, scale), factor)


def _reveal_rank(design: Design, precision: Array, hessian: Array, scale: Array) -> Factor:
    eps, empty = epsilon(hessian), scale == 0
    values, vectors = lapack.eigh(hessian)
    stretch = jnp.sqrt(jnp.maximum(values, 4 * eps * values[-1]))
    whitener = vectors / stretch

    def product(rows: Array) -> Array:
        return rows.T @ rows

    scaled = scale[:, None] * whitener
    whitened = (
        design.sum(lambda X, _: product(X @ scaled))
        + product(symmetric.dense(symmetric.square_root(precision)) @ scaled)
        + product(empty[:, None] * whitener)
    )
    values, rotation = lapack.eigh(whitened)
    rows = (jnp.sqrt(jnp.maximum(values, 0))[:, None] * rotation.T * stretch) @ vectors.T
    _, singular, directions = lapack.svd(rows)

    kept = singular > rank_cutoff(hessian) * singular[0]
    root = directions.T * jnp.where(kept, 1 / singular, 0)
    inflation = symmetric.inflation(root)
    # Rounding leaks every column into the null space. Across very different units that leak
    # would decide the least norm, so it is cut out.
    projector = product(directions * ~kept[:, None])
    leak = jnp.minimum(16 * eps * singular[0] * jnp.sqrt(inflation), 1e-2 / len(scale))
    projector = jnp.where(jnp.abs(projector) > leak, projector, 0)

    unit, nullity = design.x_units.unit, (~kept).sum(dtype=jnp.int32)
    null = _orthonormal_basis(projector, scale / unit, nullity)
    root = (scale / unit)[:, None] * root
    root = unit[:, None] * (root - null @ (null.T @ root))
    # Empty columns are null directions too; they take the places that the basis left free.
    place = nullity + jnp.cumsum(empty) - 1
    null += empty[:, None] & (place[:, None] == jnp.arange(len(scale)))
    return Factor(root, null, nullity + empty.sum(dtype=jnp.int32), inflation)


def _orthonormal_basis(projector: Array, scale: Array, rank: Array) -> Array:
    """Gram-Schmidt on pivoted columns of `scale * projector`. It keeps exact zeros exact."""

    def add_vector(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        remaining, taken, basis = state
        pivot = jnp.argmax(remaining)
        column = projector[pivot] - taken[:, pivot] @ taken
        column /= jnp.sqrt(column[pivot])
        vector = scale * column
        for _ in range(2):
            vector /= jnp.abs(vector).max()
            vector -= (basis @ vector) @ basis
        basis = basis.at[index].set(vector / jnp.linalg.norm(vector))
        return remaining - column * column, taken.at[index].set(column), basis

    start = jnp.diagonal(projector), jnp.zeros_like(projector), jnp.zeros_like(projector)
    basis: Array = lax.fori_loop(jnp.int32(0), rank, add_vector, start)[2]
    return basis.T
