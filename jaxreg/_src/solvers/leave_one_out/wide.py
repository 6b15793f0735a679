"""Leave-one-out through the n × n kernel: the residual `(My)ᵢ / Mᵢᵢ`, with `M = (ZZᵀ + λI)⁻¹`.

When the fit interpolates, a row's residual and its `1 − h` both vanish with λ. This is their ratio
with λ cancelled. The intercept and any free columns are projected out of `M`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers import dual
from jaxreg._src.solvers.leave_one_out.accuracy import (
    Residuals,
    decomposition_tolerance,
    row_tolerance,
)


class _Kernel(NamedTuple):
    """`M = vectors diag(1 / (values + λ)) vectorsᵀ`."""

    vectors: Array
    values: Array
    free: dual.Thin  # the free columns

    def filters(self, strengths: Array) -> Array:
        """`1 / (values + λ)` for each strength, kept finite."""
        least = epsilon(self.values) ** 2 * self.values.max()
        return 1 / jnp.maximum(self.values + strengths[:, None], least)


def solve(design: Design, shape: Array, strengths: Array) -> Residuals:
    """The residuals for each precision `strength · shape`, with `shape` `(p,)`."""
    problem = dual.scale_by_prior(design, shape, strengths)
    kernel, weights = _decompose(design, problem), _weights(design)
    filters, squares = kernel.filters(problem.strengths), jnp.square(kernel.vectors).T
    coef, diagonal = filters * (problem.y @ kernel.vectors), filters @ squares
    weighted = coef @ kernel.vectors.T / diagonal

    # To first order, how far rounding Z and y can move each residual.
    size, largest = jnp.linalg.norm(problem.y), kernel.values.max()
    signal = jnp.sqrt(largest * kernel.values)
    on_y = jnp.sqrt(jnp.square(filters / diagonal.max(axis=1)[:, None]) @ squares)
    on_Z = jnp.sqrt(jnp.square(filters / diagonal.max(axis=1)[:, None] * signal) @ squares)
    error = on_y * (size + _norms(coef * signal)) + on_Z * _norms(coef)
    error *= epsilon(size) * diagonal.max(axis=1)[:, None] / diagonal
    resolved = error <= row_tolerance(size) * size * jnp.sqrt(weights / weights.max())

    values = jnp.where(resolved, weighted * inverse_root(weights) * design.y_units.unit, jnp.nan)
    live = jnp.isfinite(strengths) & design.finite
    dependent = jnp.count_nonzero(kernel.free.values) < jnp.count_nonzero(problem.free_scale)
    return Residuals(
        jnp.where(weights > 0, values, 0),
        live & ~jnp.all(resolved | (weights == 0), axis=1),
        (strengths == 0) | dependent,
    )


def formula(rows: Rows, l2: Array, design: Design) -> Array:
    """The residuals of finite `rows`, differentiably. `design` holds them as constants."""
    assert rows.weights is not None
    strength = l2 if l2.ndim == 0 else lax.stop_gradient(l2.max())
    shape = jnp.where(strength > 0, l2 / jnp.where(strength > 0, strength, 1), 1)
    shape = jnp.ones_like(rows.X[0]) * (shape if l2.ndim else 1)
    present = rows.weights > 0
    weights = jnp.where(present, rows.weights, 1)  # A root has no derivative at zero.
    moving = dataclasses.replace(design, rows=rows._replace(weights=weights))
    problem = dual.scale_by_prior(moving, shape, strength[None])
    problem = problem._replace(X=problem.X * present[:, None], y=problem.y * present)
    kernel = _decompose(design, lax.stop_gradient(problem))

    # In this basis the kernel is near the identity, however ill-conditioned X is.
    basis = kernel.vectors * jnp.sqrt(kernel.filters(lax.stop_gradient(problem.strengths)))
    basis = _off_free_columns(basis, design, kernel.free, problem.X, jnp.sqrt(weights) * present)
    image, identity = basis.T @ problem.Z, jnp.eye(len(basis), dtype=basis.dtype)
    matrix = image @ image.T + problem.strengths[0] * (basis.T @ basis)
    emptied = (1 + 16 * epsilon(basis)) * identity - kernel.vectors.T @ kernel.vectors
    root = basis @ symmetric.inverse_factor(matrix + emptied)
    diagonal = jnp.square(root).sum(axis=1)
    weighted = root @ (problem.y @ root) / jnp.where(diagonal > 0, diagonal, 1)
    return weighted / jnp.sqrt(weights) * design.y_units.unit


def _weights(design: Design) -> Array:
    return jnp.ones_like(design.rows.y) if design.rows.weights is None else design.rows.weights


def _level(design: Design) -> Array:
    """The intercept's column at unit length, or zeros."""
    return jnp.sqrt(_weights(design) / design.total) * design.intercept


def _norms(rows: Array) -> Array:
    return jnp.linalg.norm(rows, axis=1, keepdims=True)


def _decompose(design: Design, problem: dual.Scaled) -> _Kernel:
    """From the kernel where it resolves every lane, and otherwise by the SVD of the rows."""
    level, absent = _level(design), _weights(design) == 0
    vectors, values = lax.linalg.eigh(dual.kernel(design, problem.Z), symmetrize_input=False)
    vectors = jnp.where(absent[:, None], 0, vectors - jnp.outer(level, level @ vectors))
    shapes = jax.eval_shape(dual.thin_svd, problem.X)
    no_free = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)

    def from_rows() -> _Kernel:
        is_free = problem.free_scale > 0
        free = when(is_free.any(), lambda: dual.thin_svd(problem.X * is_free), no_free)
        projector = free.left @ free.left.T + jnp.outer(level, level) + jnp.diag(absent)
        Z = problem.Z - projector @ problem.Z
        size = jnp.sqrt(jnp.square(problem.Z).sum(axis=1).mean())
        triangle = jnp.linalg.qr(jnp.vstack([Z.T, size * projector]), mode="r")
        left, singular, _ = jnp.linalg.svd(triangle.T)
        return _Kernel(left - projector @ left, jnp.square(singular), free)

    error = epsilon(values) * values[-1] / (jnp.maximum(values[0], 0) + problem.strengths)
    doubtful = jnp.any(error > decomposition_tolerance(values)) | problem.free_scale.any()
    fast = _Kernel(vectors, jnp.maximum(values, 0), no_free)
    return when(doubtful & jnp.isfinite(values).all(), from_rows, fast)


def _off_free_columns(
    basis: Array, design: Design, free: dual.Thin, X: Array, root_weights: Array
) -> Array:
    """Keep the basis orthogonal to the intercept and the free columns as X and the weights move."""
    level = _level(design)
    projector = free.left @ free.left.T + jnp.outer(level, level)
    moved = X @ (free.right.T * free.reciprocals) @ free.left.T
    moved += jnp.outer(root_weights, level) / jnp.sqrt(design.total)
    overlap = moved.T @ projector + jnp.eye(len(basis), dtype=basis.dtype) - projector
    return basis - projector @ jnp.linalg.solve(overlap, moved.T @ basis)
