"""Leave-one-out through the n × n kernel: the residual `(My)ᵢ / Mᵢᵢ`, with `M = (ZZᵀ + λI)⁻¹`.

When the fit interpolates, a row's residual and its `1 − h` both vanish with λ. This is their ratio
with λ cancelled. The intercept and any free columns are projected out of `M`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.column_blocks import column_blocks
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root, quotient
from jaxreg._src.linalg.kernel import in_range, row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.squeeze import squares_of
from jaxreg._src.linalg.thin import Thin, thin_svd_unless_zero
from jaxreg._src.solvers import dual
from jaxreg._src.solvers.leave_one_out.accuracy import Residuals, tolerance
from jaxreg._src.solvers.leave_one_out.wide_kernel import (
    Kernel,
    decide_alone,
    from_products,
    from_square,
    of_lone_rows,
)


class _Careful(NamedTuple):
    """The decomposition from the rows, for a kernel that has lost digits."""

    kernel: Kernel
    square: Array  # of the penalised columns
    free: Thin
    alone: Array  # (n,): the rows that the free columns fit exactly
    dropped: Array  # the squares that were taken for rounding, but were real


def solve(design: Design, shape: Array, strengths: Array) -> Residuals:
    """The residuals for each precision `strength · shape`, with `shape` `(p,)`."""
    problem = dual.scale_by_prior(design, shape, strengths)
    matrix = row_products(design, problem.scale)
    kernel = from_products(design, matrix)
    return _from_either(design, problem, matrix, kernel, lambda: _from_rows(design, problem))


def curve(design: Design) -> Callable[[Array], Residuals]:
    """`solve` for any one scalar penalty, in O(n²), with a derivative in that."""
    shape = jnp.ones_like(design.x_units.unit)
    weakest = dual.scale_by_prior(design, shape, jnp.zeros_like(shape[:1]))
    matrix = row_products(design, weakest.scale)
    kernel = from_products(design, matrix)
    unused = _Careful(kernel, matrix, Thin(matrix, matrix[0], matrix), matrix[0] > 0, matrix[0, 0])
    # If the kernel is accurate without a penalty, it is so with any.
    needed = _is_doubtful(weakest, matrix, kernel)
    careful = when(needed, lambda: _from_rows(design, weakest), unused)

    def at(l2: Array) -> Residuals:
        problem = dual.scale_by_prior(design, shape, l2[None])
        return _from_either(design, problem, matrix, kernel, lambda: careful)

    return at


def _from_either(
    design: Design, problem: dual.Scaled, matrix: Array, quick: Kernel, slow: Callable[[], _Careful]
) -> Residuals:
    """From the quick decomposition if that serves every lane, else from the slow one."""
    unpenalised, weights = problem.strengths == 0, design.rows.weights_or_ones
    problem = _capped(problem, matrix)

    def with_care() -> tuple[Array, Array]:
        kernel, Z, free, alone, dropped = slow()
        coef, values = _residuals(kernel, matrix, problem)
        values = jnp.where(alone, of_lone_rows(Z, problem.y, free, coef), values)
        dependent = jnp.count_nonzero(free.values) < jnp.count_nonzero(problem.free_scale)
        # Beside a vast column both sides underflow, so equality counts.
        spoiled = dropped >= tolerance(dropped) * problem.strengths
        spoiled |= _swamps_a_row(kernel, problem, values, alone | (weights == 0))
        return values, unpenalised | dependent | alone.any() | spoiled

    fast = _residuals(quick, matrix, problem)[1], unpenalised
    values, deficient = when(_is_doubtful(problem, matrix, quick), with_care, fast)
    values *= inverse_root(weights)
    return Residuals(values * design.y_units.unit, deficient, jnp.zeros(values.shape, bool))


def _from_rows(design: Design, problem: dual.Scaled) -> _Careful:
    Z, unpenalised = squares_of(design, problem.scales)
    free = thin_svd_unless_zero(unpenalised)
    kernel = from_square(design, Z, free)
    dropped = _real_squares_dropped(design, kernel, problem.scale)
    return _Careful(kernel, Z, free, decide_alone(design, free), dropped)


def _is_doubtful(problem: dual.Scaled, matrix: Array, quick: Kernel) -> Array:
    error = epsilon(matrix) * quick.condition(problem.strengths)
    lost = (error > tolerance(error)) | ~in_range(quick.values[-1] + problem.strengths)
    return (lost.any() | problem.free_scale.any()) & jnp.isfinite(matrix).all()


def _capped(problem: dual.Scaled, matrix: Array) -> dual.Scaled:
    """Past some strength the fit is the same to rounding, and the filters would underflow."""
    strongest = (1 + jnp.trace(matrix)) / epsilon(matrix) ** 2
    return problem._replace(strengths=jnp.minimum(problem.strengths, strongest))


def _residuals(kernel: Kernel, matrix: Array, problem: dual.Scaled) -> tuple[Array, Array]:
    """`My`, and the residuals times the root of their weights, both `(k, n)`."""
    coef = kernel.components(problem.y, problem.strengths) @ kernel.vectors.T
    diagonal = kernel.diagonal(problem.strengths)
    # Rounding in the vectors would swamp a row of tiny weight, but its `1 − h` is nearly one.
    slack = problem.strengths[:, None] * diagonal
    light = (jnp.diagonal(matrix) < tolerance(matrix) * jnp.diagonal(matrix).max()) & (slack > 0.5)
    light &= ~problem.free_scale.any()
    if_light = quotient(problem.y - coef @ matrix, slack)
    return coef, jnp.where(light, if_light, quotient(coef, diagonal))


def _real_squares_dropped(design: Design, kernel: Kernel, scale: Array) -> Array:
    """How much of the other columns a few huge ones made look like rounding."""
    blocks, dropped = column_blocks(design), (kernel.vectors * (kernel.values == 0)).T

    def real_loss(index: Array) -> Array:
        Z = blocks.scaled(index, scale)
        lost = column_squares(dropped @ Z)
        return jnp.where(lost > epsilon(lost) * column_squares(Z), lost, 0).sum()

    return when(dropped.any(), lambda: blocks.sum(real_loss), jnp.zeros((), scale.dtype))


def _swamps_a_row(kernel: Kernel, problem: dual.Scaled, values: Array, exempt: Array) -> Array:
    """For each lane, whether rounding in the vectors spoils the residual of some huge row."""
    eps = epsilon(values)
    terms = jnp.where(kernel.values > 0, kernel.components(problem.y, problem.strengths), 0)
    error = eps * jnp.abs(terms).max(axis=1, keepdims=True) / kernel.diagonal(problem.strengths)
    size = jnp.abs(values) + jnp.abs(problem.y).max()
    return jnp.any((error > eps**0.25 * size) & ~exempt, axis=1)
