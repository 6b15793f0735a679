"""Leave-one-out through the n × n kernel: the residual `(My)ᵢ / Mᵢᵢ`, with `M = (ZZᵀ + λI)⁻¹`.

When the fit interpolates, a row's residual and its `1 − h` both vanish with λ. This is their ratio
with λ cancelled. The intercept and any free columns are projected out of `M`.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack, roots, symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.column_blocks import column_blocks
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design, make_design
from jaxreg._src.linalg.factor import rank_cutoff
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.kernel import in_range, row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.pencil import trusted_amplification
from jaxreg._src.linalg.thin import Thin, of_rank_zero, thin_svd
from jaxreg._src.solvers import dual
from jaxreg._src.solvers.batching import shape_and_strength
from jaxreg._src.solvers.leave_one_out.accuracy import Curve, Residuals, tolerance


class _Kernel(NamedTuple):
    """`M = vectors diag(1 / (values + λ)) vectorsᵀ`."""

    vectors: Array
    values: Array

    def filters(self, strengths: Array) -> Array:
        """`1 / (values + λ)` for each strength, kept finite."""
        least = epsilon(self.values) ** 2 * self.values.max()
        return 1 / jnp.maximum(self.values + strengths[:, None], least)

    def condition(self, strengths: Array) -> Array:
        """That of `M`, if the values ascend."""
        return self.values[-1] / (self.values[0] + strengths)

    def components(self, y: Array, strengths: Array) -> Array:
        """`My` along each of the vectors, `(k, n)`."""
        return self.filters(strengths) * (y @ self.vectors)

    def diagonal(self, strengths: Array) -> Array:
        """The diagonal of `M`, `(k, n)`."""
        return self.filters(strengths) @ jnp.square(self.vectors).T


def solve(design: Design, shape: Array, strengths: Array) -> Residuals:
    """The residuals for each precision `strength · shape`, with `shape` `(p,)`."""
    problem = dual.scale_by_prior(design, shape, strengths)
    matrix = row_products(design, problem.scale)
    problem, kernel = _capped(problem, matrix), _from_kernel(design, matrix)

    def from_rows() -> tuple[Array, Array]:
        Z, unpenalised = problem.squeezed(design).squares
        free = thin_svd(unpenalised)
        kernel = _from_rows(design, Z, free)
        coef, values = _residuals(kernel, matrix, problem)
        alone = _decide_alone(design, free)
        values = jnp.where(alone, _of_lone_rows(Z, problem.y, free, coef), values)
        dependent = jnp.count_nonzero(free.values) < jnp.count_nonzero(problem.free_scale)
        exempt = alone | (_weights(design) == 0)
        spoiled = _drops_real_directions(design, kernel, problem)
        spoiled |= _swamps_a_row(kernel, problem, values, exempt)
        return values, (strengths == 0) | dependent | alone.any() | spoiled

    fast = _residuals(kernel, matrix, problem)[1], strengths == 0
    doubtful = ~_resolves(kernel, problem) & jnp.isfinite(matrix).all()
    values, deficient = when(doubtful, from_rows, fast)
    values *= inverse_root(_weights(design))
    return Residuals(values * design.y_units.unit, deficient, jnp.zeros(values.shape, bool))


def curve(design: Design) -> Curve:
    """The kernel is decomposed once, so that each penalty takes O(n²)."""
    shape = jnp.ones_like(design.x_units.unit)
    matrix = row_products(design, dual.scale_by_prior(design, shape, shape[:1]).scale)
    kernel = _from_kernel(design, matrix)

    def at(l2: Array) -> tuple[Array, Array]:
        problem = _capped(dual.scale_by_prior(design, shape, l2[None]), matrix)
        values = _residuals(kernel, matrix, problem)[1][0] * inverse_root(_weights(design))
        return values * design.y_units.unit, _resolves(kernel, problem)

    return at


def formula(rows: Rows, l2: Array, intercept: bool) -> Array:
    """The residuals of finite, weighted `rows`, differentiably."""
    assert rows.weights is not None
    design, present = make_design(lax.stop_gradient(rows), intercept), rows.weights > 0
    weights = jnp.where(present, rows.weights, 1)  # A root has no derivative at zero.
    moving = dataclasses.replace(design, rows=rows._replace(weights=weights))
    problem = dual.scale_by_prior(moving, *shape_and_strength(l2, design.shape[1]))
    problem = problem._replace(X=problem.X * present[:, None], y=problem.y * present)
    fixed: dual.Scaled = lax.stop_gradient(problem)
    free = thin_svd(fixed.X * fixed.free_scale) if l2.ndim else of_rank_zero(fixed.X)
    kernel = _from_kernel(design, row_products(design, fixed.scale))
    # A derivative is a difference, and needs more digits than the residuals do.
    trusted = kernel.condition(fixed.strengths)[0] < trusted_amplification(l2, 1)
    doubtful = ~trusted | fixed.free_scale.any()
    kernel = when(
        doubtful, lambda: _from_rows(design, fixed.squeezed(design).squares[0], free), kernel
    )

    # In this basis the kernel is near the identity, however ill-conditioned X is.
    basis = kernel.vectors * jnp.sqrt(kernel.filters(fixed.strengths))
    basis = _off_free_columns(basis, design, free, problem, jnp.sqrt(weights) * present)
    image = basis.T @ problem.Z
    image -= jnp.where(kernel.values[:, None] == 0, lax.stop_gradient(image), 0)  # Rounding.
    matrix = image @ image.T + problem.strengths[0] * (basis.T @ basis)
    # It is the identity but for rounding, and for the directions that were projected out.
    solved = basis @ roots.inverse_near_identity(matrix)
    coef, diagonal = solved @ (problem.y @ basis), jnp.sum(solved * basis, axis=1)

    alone = _decide_alone(design, free)
    values = coef / jnp.where(present & ~alone, diagonal, 1)
    values = jnp.where(alone, _of_lone_rows(problem.Z, problem.y, free, coef[None])[0], values)
    return values / jnp.sqrt(weights) * design.y_units.unit


def _weights(design: Design) -> Array:
    return design.rows.weights_or_ones


def _projector(design: Design, free: Thin | None = None) -> Array:
    """Onto what no penalty restrains: the intercept, the absent rows and the free columns."""
    projector = jnp.outer(design.level, design.level) + jnp.diag(_weights(design) == 0)
    return projector if free is None else projector + free.left @ free.left.T


def _capped(problem: dual.Scaled, matrix: Array) -> dual.Scaled:
    """Past some strength the fit is the same to rounding, and the filters would underflow."""
    strongest = (1 + jnp.trace(matrix)) / epsilon(matrix) ** 2
    return problem._replace(strengths=jnp.minimum(problem.strengths, strongest))


def _resolves(kernel: _Kernel, problem: dual.Scaled) -> Array:
    """Whether what `_from_kernel` gave serves every lane."""
    error = epsilon(kernel.values) * kernel.condition(problem.strengths)
    lost = (error > tolerance(error)) | ~in_range(kernel.values[-1] + problem.strengths)
    return ~lost.any() & ~problem.free_scale.any()


def _from_kernel(design: Design, matrix: Array) -> _Kernel:
    filled = matrix + jnp.diagonal(matrix).mean() * _projector(design)
    values, vectors = symmetric.eigh(filled)
    level, absent = design.level, _weights(design) == 0
    vectors = jnp.where(absent[:, None], 0, vectors - jnp.outer(level, level @ vectors))
    return _Kernel(vectors, jnp.maximum(values, 0))


def _from_rows(design: Design, Z: Array, free: Thin) -> _Kernel:
    """The decomposition by an SVD, with the free directions projected out of Z."""
    projector = _projector(design, free)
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
    return _Kernel(left, jnp.square(singular * kept))


def _residuals(kernel: _Kernel, matrix: Array, problem: dual.Scaled) -> tuple[Array, Array]:
    """`My`, and the residuals times the root of their weights, both `(k, n)`."""
    coef = kernel.components(problem.y, problem.strengths) @ kernel.vectors.T
    diagonal = kernel.diagonal(problem.strengths)
    # Rounding in the vectors would swamp a row of tiny weight, but its `1 − h` is nearly one.
    slack = problem.strengths[:, None] * diagonal
    light = (jnp.diagonal(matrix) < tolerance(matrix) * jnp.diagonal(matrix).max()) & (slack > 0.5)
    light &= ~problem.free_scale.any()
    return coef, jnp.where(light, (problem.y - coef @ matrix) / slack, coef / diagonal)


def _drops_real_directions(design: Design, kernel: _Kernel, problem: dual.Scaled) -> Array:
    """For each lane, whether a few huge columns made the others look like rounding."""
    blocks, dropped = column_blocks(design), (kernel.vectors * (kernel.values == 0)).T

    def real_loss(index: Array) -> Array:
        Z = blocks.scaled(index, problem.scale)
        lost = column_squares(dropped @ Z)
        return jnp.where(lost > epsilon(lost) * column_squares(Z), lost, 0).sum()

    # Beside a vast column both sides underflow, so equality counts.
    return blocks.sum(real_loss) >= tolerance(dropped) * problem.strengths


def _swamps_a_row(kernel: _Kernel, problem: dual.Scaled, values: Array, exempt: Array) -> Array:
    """For each lane, whether rounding in the vectors spoils the residual of some huge row."""
    eps = epsilon(values)
    terms = jnp.where(kernel.values > 0, kernel.components(problem.y, problem.strengths), 0)
    error = eps * jnp.abs(terms).max(axis=1, keepdims=True) / kernel.diagonal(problem.strengths)
    size = jnp.abs(values) + jnp.abs(problem.y).max()
    return jnp.any((error > eps**0.25 * size) & ~exempt, axis=1)


def _decide_alone(design: Design, free: Thin) -> Array:
    """The rows that the free columns fit exactly, whatever their targets."""
    leverage = jnp.diagonal(_projector(design, free))
    return (_weights(design) > 0) & (leverage > 1 - 64 * epsilon(leverage))


def _of_lone_rows(Z: Array, y: Array, free: Thin, coef: Array) -> Array:
    """Without such a row its direction is undetermined, and the least norm sets it to zero."""
    directions = free.left * free.reciprocals
    free_coef = (y - (coef @ Z) @ Z.T) @ directions
    lengths = jnp.square(directions).sum(axis=1)
    return free_coef @ directions.T / jnp.where(lengths > 0, lengths, 1)


def _off_free_columns(
    basis: Array, design: Design, free: Thin, problem: dual.Scaled, root_weights: Array
) -> Array:
    """Keep the basis orthogonal to the intercept and the free columns as X and the weights move."""
    projector, weights = _projector(design, free), _weights(design)
    columns = problem.X * lax.stop_gradient(problem.free_scale)
    moved = columns @ (free.right.T * free.reciprocals) @ free.left.T + jnp.diag(weights == 0)
    moved += jnp.outer(root_weights, design.level) / jnp.sqrt(design.total)
    overlap = moved.T @ projector + jnp.eye(len(basis), dtype=basis.dtype) - projector
    return basis - projector @ jnp.linalg.solve(overlap, moved.T @ basis)
