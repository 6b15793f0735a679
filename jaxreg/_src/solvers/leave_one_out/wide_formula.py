"""Leave-one-out through the kernel as an expression to differentiate."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import roots
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, make_design
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.pencil import trusted_amplification
from jaxreg._src.linalg.squeeze import squares_of
from jaxreg._src.linalg.thin import Thin, of_rank_zero, thin_svd_unless_zero
from jaxreg._src.solvers import dual
from jaxreg._src.solvers.batching import shape_and_strength
from jaxreg._src.solvers.leave_one_out.wide_kernel import (
    decide_alone,
    from_products,
    from_square,
    of_lone_rows,
    unrestrained,
)


def formula(rows: Rows, l2: Array, intercept: bool) -> Array:
    """The residuals of finite, weighted `rows`, differentiably."""
    assert rows.weights is not None
    design, present = make_design(lax.stop_gradient(rows), intercept), rows.weights > 0
    weights = jnp.where(present, rows.weights, 1)  # A root has no derivative at zero.
    moving = dataclasses.replace(design, rows=rows._replace(weights=weights))
    problem = dual.scale_by_prior(moving, *shape_and_strength(l2, design.shape[1]))
    problem = problem._replace(X=problem.X * present[:, None], y=problem.y * present)
    fixed: dual.Scaled = lax.stop_gradient(problem)
    free = thin_svd_unless_zero(fixed.X * fixed.free_scale) if l2.ndim else of_rank_zero(fixed.X)
    kernel = from_products(design, row_products(design, fixed.scale))
    # A derivative is a difference, and needs more digits than the residuals do.
    trusted = kernel.condition(fixed.strengths)[0] < trusted_amplification(l2, 1)
    doubtful = ~trusted | fixed.free_scale.any()
    kernel = when(
        doubtful,
        lambda: from_square(design, squares_of(design, fixed.scale[None])[0], free),
        kernel,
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

    alone = decide_alone(design, free)
    values = coef / jnp.where(present & ~alone, diagonal, 1)
    values = jnp.where(alone, of_lone_rows(problem.Z, problem.y, free, coef[None])[0], values)
    return values / jnp.sqrt(weights) * design.y_units.unit


def _off_free_columns(
    basis: Array, design: Design, free: Thin, problem: dual.Scaled, root_weights: Array
) -> Array:
    """Keep the basis orthogonal to the intercept and the free columns as X and the weights move."""
    projector, weights = unrestrained(design, free), design.rows.weights_or_ones
    columns = problem.X * lax.stop_gradient(problem.free_scale)
    moved = columns @ (free.right.T * free.reciprocals) @ free.left.T + jnp.diag(weights == 0)
    moved += jnp.outer(root_weights, design.level) / jnp.sqrt(design.total)
    overlap = moved.T @ projector + jnp.eye(len(basis), dtype=basis.dtype) - projector
    return basis - projector @ jnp.linalg.solve(overlap, moved.T @ basis)
