"""A rank-revealing inverse of `XᵀX + P`, as accurate as a QR factorisation of the rows.

Cholesky serves well-conditioned columns. Otherwise the rows are whitened by what their Gram
matrix does resolve and multiplied out again, which resolves the rest. Unlike Householder QR this
is all matrix products, so sharded rows stay where they are. Least squares first looks for the usual
cause, a few redundant columns, which is up to three times as fast.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, row_units
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.redundant import find_redundant

# Up to here, a search for redundant columns gains too little to repay compiling.
_FEW_COLUMNS = 64


class Factor(NamedTuple):
    """The pseudo-inverse of a Hessian `H`, of least norm in the user's units."""

    root: Array  # (p, p), in standard units: H⁺ = root rootᵀ
    null: Array  # (p, p), in the user's units: orthonormal columns that span H's null space, or 0
    nullity: Array
    inflation: Array  # the largest variance inflation factor: how much rounding is amplified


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


def factorise(design: Design, gram: Array, precision: Array | None) -> Factor:
    """Factorise `gram + precision`. The precision is `(p,)` or `(p, p)`, in standard units."""
    unpenalised = precision is None
    precision = jnp.zeros_like(gram[0]) if precision is None else precision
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
    if unpenalised and len(gram) > _FEW_COLUMNS:
        attempt = partial(_drop_redundant, design, hessian, scale)
        factor, unresolved = when(unresolved, attempt, (factor, unresolved))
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
    projector = product(directions * ~kept[:, None])
    projector = _without_leaks(projector, singular[0] * jnp.sqrt(inflation))
    nullity = (~kept).sum(dtype=jnp.int32)
    return _of_least_norm(design, scale, root, _spanning(projector, nullity), nullity)


def _drop_redundant(design: Design, hessian: Array, scale: Array) -> tuple[Factor, Array]:
    """The factor if a few exact dependences are the only trouble, and whether they are not."""
    root, relations, count, remainder = find_redundant(design, hessian, scale)
    inflation, largest = symmetric.inflation(root), jnp.sqrt(symmetric.crowding(hessian))
    serves = inflation < epsilon(root) ** -0.4
    serves &= jnp.abs(remainder) < jnp.square(rank_cutoff(root) * largest)
    relations = _without_leaks(relations / row_units(relations), largest * jnp.sqrt(inflation))
    return _of_least_norm(design, scale, root, relations, count * serves), ~serves


def _without_leaks(null: Array, condition: Array) -> Array:
    """Rounding leaks every column into a null space, and in uneven units would decide the norm."""
    leak = jnp.minimum(16 * epsilon(null) * condition, 1e-2 / null.shape[1])
    return jnp.where(jnp.abs(null) > leak, null, 0)


def _of_least_norm(design: Design, scale: Array, root: Array, null: Array, count: Array) -> Factor:
    """From any inverse's root, and `count` rows that span the null space, for unit columns."""
    unit, empty, inflation = design.x_units.unit, scale == 0, symmetric.inflation(root)
    null = _orthonormal(null * (scale / unit), count).T
    root = (scale / unit)[:, None] * root
    root = unit[:, None] * (root - null @ (null.T @ root))
    # Empty columns are null directions too; they take the places that the basis left free.
    place = count + jnp.cumsum(empty) - 1
    null = jnp.pad(null, ((0, 0), (0, len(scale) - null.shape[1])))
    null += empty[:, None] & (place[:, None] == jnp.arange(len(scale)))
    return Factor(root, null, count + empty.sum(dtype=jnp.int32), inflation)


def _spanning(projector: Array, rank: Array) -> Array:
    """Rows that span the projector's range, by pivoted Cholesky. It keeps exact zeros exact."""

    def add_row(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        remaining, taken = state
        pivot = jnp.argmax(remaining)
        row = projector[pivot] - taken[:, pivot] @ taken
        row /= jnp.sqrt(row[pivot])
        return remaining - row * row, taken.at[index].set(row)

    start = jnp.diagonal(projector), jnp.zeros_like(projector)
    rows: Array = lax.fori_loop(jnp.int32(0), rank, add_row, start)[1]
    return rows


def _orthonormal(rows: Array, count: Array) -> Array:
    """Gram-Schmidt on the first rows, which also keeps exact zeros. The rest become zero."""

    def add_row(index: Array, basis: Array) -> Array:
        row = rows[index]
        for _ in range(2):
            row /= jnp.abs(row).max()
            row -= (basis @ row) @ basis
        return basis.at[index].set(row / jnp.linalg.norm(row))

    basis: Array = lax.fori_loop(jnp.int32(0), count, add_row, jnp.zeros_like(rows))
    return basis
