"""Triangular roots of a Hessian `XᵀX + P`, with derivatives of every order.

A root's value comes from Cholesky where that keeps enough digits, and from a QR factorisation of
the rows where it does not. Its derivative always comes from the Hessian, so no decomposition is
differentiated and tied singular values do no harm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.blocks import Rows, sum_blocks
from jaxreg._src.linalg.design import Design, Moments, row_major
from jaxreg._src.linalg.factor import rank_cutoff
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.linalg.opaque import opaque
from jaxreg._src.linalg.pencil import trusted_amplification

T = TypeVar("T")


class Root(NamedTuple):
    """`H = upperᵀ upper` and `H⁻¹ = inverse inverseᵀ`.

    A singular H is made regular along its null space. That changes no identified variance.
    """

    upper: Array  # (p, p)
    inverse: Array  # (p, p)
    null: Array  # (p, p): the projector on the null space, for coefficients times `size`
    size: Array  # (p,): the root of H's diagonal

    @property
    def nullity(self) -> Array:
        """The dimension of the null space."""
        return jnp.rint(jnp.trace(self.null)).astype(jnp.int32)

    @property
    def log_pivots(self) -> Array:
        """Each coordinate's term of `log det H`."""
        return 2 * jnp.log(jnp.diagonal(self.upper))


@jax.custom_jvp
def valued(value: T, expression: T) -> T:
    """`value`, with the derivatives of an `expression` that equals it but for rounding."""
    return value


@valued.defjvp
def _valued_jvp(primals: Any, tangents: Any) -> Any:
    return opaque(valued, *primals), tangents[1]


def triangle(*blocks: Array) -> Array:
    """The square upper triangular R, of non-negative diagonal, whose RᵀR is that of these rows."""
    rows = jnp.concatenate(blocks)
    rows = jnp.pad(rows, ((0, max(rows.shape[1] - len(rows), 0)), (0, 0)))
    upper = lapack.qr(rows, mode="r")
    return jnp.where(jnp.diagonal(upper)[:, None] < 0, -upper, upper)


def data_triangle(design: Design) -> Array:
    """The `triangle` of `[X y]` in standard units. Only triangles cross devices."""

    def of_block(rows: Rows) -> Array:
        # QR wants column order, and XLA would otherwise copy all of X into it beforehand.
        return triangle(row_major(jnp.column_stack(design.block(rows))))

    block_rows = max(4096, 8 * design.shape[1])
    return sum_blocks(of_block, design.rows, add=triangle, block_rows=block_rows)


def triangle_from_gram(design: Design, moments: Moments, limit: float) -> Array:
    """`data_triangle`, by Cholesky if that amplifies rounding by less than the limit."""
    gram, _, cross, target = moments
    assert gram is not None
    gram = jnp.block([[gram, cross[:, None]], [cross, target]])
    upper, _, doubtful = _cholesky_pair(symmetric.equilibrate(gram)[0], limit)
    return when(doubtful, lambda: data_triangle(design), upper * jnp.sqrt(jnp.diagonal(gram)))


def _cholesky_pair(matrix: Array, limit: float) -> tuple[Array, Array, Array]:
    """The upper factor of a matrix of unit diagonal, its inverse, and whether they are inexact."""
    upper = symmetric.cholesky(matrix).T
    inverse = _invert(upper)
    amplification = symmetric.inflation(inverse) * symmetric.crowding(matrix)
    doubtful = ~(amplification < limit)
    return upper, inverse, doubtful & jnp.isfinite(matrix).all()


def inverse_near_identity(matrix: Array) -> Array:
    """The identity, with the derivatives of the inverse of a matrix that is taken to equal it."""
    return _tracked_inverse(jnp.eye(len(matrix), dtype=matrix.dtype), matrix)


def hessian_root(gram: Array, unit: Array, precision: Array, rows: Callable[[], Array]) -> Root:
    """The root of `XᵀX + precision`, differentiable in `gram` and `precision`.

    Args:
        gram: The Gram matrix of `X / unit`.
        unit: Constants, (p,).
        precision: Positive semidefinite, (p,) or (p, p).
        rows: Makes constant rows that have this Gram matrix, should they be needed.
    """
    fixed = lax.stop_gradient(precision)
    norms = jnp.sqrt(jnp.diagonal(lax.stop_gradient(gram))) * unit
    size = jnp.hypot(norms, jnp.sqrt(symmetric.diagonal(fixed)))
    size = jnp.where(size > 0, size, 1)
    hessian = symmetric.rescale(gram, unit / size)
    hessian += symmetric.dense(symmetric.rescale(precision, 1 / size))

    def from_rows() -> tuple[Array, Array, Array]:
        data, prior = rows() * (unit / size), symmetric.dense(symmetric.square_root(fixed)) / size
        any_free = ~prior.any(axis=1).all()
        null = when(any_free, lambda: _null_projector(data, prior), jnp.zeros_like(prior))
        upper = triangle(data, prior, null)
        return upper, _invert(upper), null

    limit = trusted_amplification(hessian, 1)
    upper, inverse, doubtful = _cholesky_pair(lax.stop_gradient(hessian), limit)
    upper, inverse, null = when(doubtful, from_rows, (upper, inverse, jnp.zeros_like(upper)))
    upper, inverse = _tracked((upper, inverse), hessian)
    return Root(upper * size, inverse / size[:, None], null, size)


def centre(values: Array, weights: Array | None, shift: Array, low: Array) -> Array:
    """`values − shift − low`, and zero in the rows of weight zero, whatever they hold."""
    if weights is not None:
        values = select(weights != 0, values, shift)
    return (values - shift) - low


def mean_about(values: Array, weights: Array | None, shift: Array) -> Array:
    """The weighted mean less `shift`, as a plain expression to differentiate."""
    offsets = centre(values, weights, shift, jnp.zeros_like(shift))
    if weights is None:
        return offsets.mean(axis=0)
    total = weights.sum()
    return jnp.where(weights != 0, weights, 0) @ offsets / jnp.where(total > 0, total, 1)


def plain_gram(centred: Array, weights: Array | None) -> Array:
    """`XᵀWX`, as a plain expression to differentiate."""
    if weights is None:
        return centred.T @ centred
    return (centred.T * jnp.where(weights != 0, weights, 0)) @ centred


def _invert(upper: Array) -> Array:
    identity = jnp.eye(len(upper), dtype=upper.dtype)
    return lapack.triangular_solve(upper, identity, left_side=True)


def _null_projector(data: Array, prior: Array) -> Array:
    """The projector on the directions that neither the data nor the prior constrain."""
    # However vague a prior is, it is proper: its rows count as much as the data's.
    prior *= inverse_root(jnp.square(prior).sum(axis=1, keepdims=True))
    _, values, directions = lapack.svd(jnp.concatenate([data, prior]), full_matrices=False)
    largest = values.max(initial=1)
    kept = values > rank_cutoff(values) * largest
    null = jnp.where(kept[:, None], 0, directions)
    projector = null.T @ null
    # Rounding leaks every column into the null space, and would leave none identified.
    leak = 16 * epsilon(values) * largest / jnp.where(kept, values, 1).min(initial=1)
    return jnp.where(
        jnp.abs(projector) > jnp.minimum(leak, 1e-2 / max(len(prior), 1)), projector, 0
    )


@jax.custom_jvp
def _tracked(known: tuple[Array, Array], hessian: Array) -> tuple[Array, Array]:
    """The Cholesky factor of the Hessian and its inverse, both known, as functions of it."""
    return known


@_tracked.defjvp
def _tracked_jvp(primals: Any, tangents: Any) -> Any:
    upper, inverse = opaque(_tracked, *primals)
    # A derivative may be traced long after the verb, outside its choice of precision.
    with jax.default_matmul_precision("highest"):
        whitened = inverse.T @ tangents[1] @ inverse
        half = jnp.triu(whitened + whitened.T) / (2 + 2 * jnp.eye(len(upper), dtype=upper.dtype))
        return (upper, inverse), (half @ upper, -inverse @ half)


@jax.custom_jvp
def _tracked_inverse(known: Array, matrix: Array) -> Array:
    """The inverse of the matrix, which is known, as a function of it."""
    return known


@_tracked_inverse.defjvp
def _tracked_inverse_jvp(primals: Any, tangents: Any) -> Any:
    inverse = opaque(_tracked_inverse, *primals)
    with jax.default_matmul_precision("highest"):
        return inverse, -inverse @ tangents[1] @ inverse
