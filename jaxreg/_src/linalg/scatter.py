"""The weight, mean and scatter of rows `[X y]`, and how two sets of them combine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, gram_moments, make_design
from jaxreg._src.linalg.factor import dependence_cutoff
from jaxreg._src.linalg.floats import epsilon, power_of_two, ratio, row_norms, two_sum
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.linalg.pencil import trusted_amplification
from jaxreg._src.linalg.roots import (
    centre,
    data_triangle,
    mean_about,
    plain_gram,
    triangle,
    triangle_from_gram,
    valued,
)


class Scatter(NamedTuple):
    """Values are read from `root`, which keeps twice the digits of `scatter`.

    Derivatives flow through `scatter`, because a root has none where its rank is short. Each
    `_low` field holds what rounding took from the one before, so errors do not add up in a stream.
    """

    total: Array  # Σw
    total_low: Array
    mean: Array  # (p + 1,)
    mean_low: Array
    root: Array  # (p + 1, p + 1), upper triangular and constant: rootᵀ root = scatter
    root_low: Array
    scatter: Array  # (p + 1, p + 1), about the mean


def scatter_of(rows: Rows) -> Scatter:
    """Reduce rows. If none has weight, every field is zero."""
    (n, p), weights = rows.X.shape, rows.weights
    vector, matrix = jnp.zeros(p + 1, rows.y.dtype), jnp.zeros((p + 1, p + 1), rows.y.dtype)
    if n == 0:
        return Scatter(vector[0], vector[0], vector, vector, matrix, matrix, matrix)
    design = make_design(lax.stop_gradient(rows), True)
    shift, low, unit = jax.tree.map(jnp.append, design.x_units, design.y_units)
    found = shift, low, _standard_root(design) * unit
    shift, low, root = select(design.total == 0, (vector, vector, matrix), found)

    table = jnp.column_stack([rows.X, rows.y])
    moving_low = valued(low, mean_about(table, weights, shift))
    scatter = valued(root.T @ root, plain_gram(centre(table, weights, shift, moving_low), weights))
    total = design.total if weights is None else jnp.where(weights != 0, weights, 0).sum()
    return Scatter(total, vector[0], valued(shift, moving_low), low, root, matrix, scatter)


def _standard_root(design: Design) -> Array:
    n, p = design.shape
    if n <= p + 1:
        return data_triangle(design)
    return triangle_from_gram(design, gram_moments(design), trusted_amplification(design.total, 1))


def combine(left: Scatter, right: Scatter) -> Scatter:
    """The scatter of both sets of rows (Chan, Golub and LeVeque), about the heavier one's mean."""
    # Constant folding would otherwise simplify the rounding errors away.
    left, right = lax.optimization_barrier((left, right))
    heavy, light = select(left.total >= right.total, (left, right), (right, left))
    total, total_low = two_sum(heavy.total, heavy.total_low + light.total)
    share = light.total / jnp.where(total > 0, total, 1)
    gap = (light.mean - heavy.mean) + (light.mean_low - heavy.mean_low)
    between = heavy.total * share
    rows = jnp.vstack([light.root, jnp.sqrt(between) * gap])
    return Scatter(
        total,
        total_low,
        *two_sum(heavy.mean, heavy.mean_low + share * gap),
        *_absorb(*lax.stop_gradient((heavy.root, heavy.root_low, rows))),
        heavy.scatter + light.scatter + jnp.outer(between * gap, gap),
    )


def _absorb(root: Array, low: Array, rows: Array) -> tuple[Array, Array]:
    """The triangle of `root + low` and more rows, as such a pair.

    A library's QR rounds the whole root anew, which after 10⁴ merges leaves float32 three digits.
    The same Householder reflections, written for the root's increment, round only that.
    """
    if epsilon(root) < 1e-10:
        return triangle(root, rows), low
    unit = power_of_two(jnp.abs(jnp.vstack([root, rows])).max(axis=0))
    columns = jnp.arange(len(root))

    def reflect(rows: Array, pivot: tuple[Array, Array]) -> tuple[Array, Array]:
        index, row = pivot
        column, old = rows[:, index], row[index]
        # A column too short to square is rounding, and is left out.
        column = jnp.where(column @ column > epsilon(root) ** 4, column, 0)
        squares = column @ column
        new = jnp.sqrt(old * old + squares)
        step = ratio(column @ rows - ratio(squares, old + new) * row, new) * (columns >= index)
        return rows - jnp.outer(ratio(column, old + new), 2 * row + step), step

    _, steps = lax.scan(reflect, rows / unit, (columns, root / unit))
    return two_sum(root, low + steps * unit)


def reweight(rows: Scatter, factor: Array) -> Scatter:
    """The scatter with every weight multiplied by `factor`."""
    root_factor = jnp.sqrt(lax.stop_gradient(factor))
    return rows._replace(
        total=rows.total * factor,
        total_low=rows.total_low * factor,
        root=rows.root * root_factor,
        root_low=rows.root_low * root_factor,
        scatter=rows.scatter * factor,
    )


def without_phantoms(rows: Scatter) -> Scatter:
    """The same rows, with y's part along each dependence of the columns moved to the residual.

    There the root of X is rounding where it should be zero. A weak prior would let that rounding
    explain y, with coefficients of any size.
    """
    root = lax.stop_gradient(rows.root)
    X, y = root[:-1, :-1], root[:-1, -1]
    if not len(X):
        return rows
    X = ratio(X, row_norms(X.T))

    def moved() -> Array:
        left, singular, _ = lapack.svd(X)
        phantom = jnp.where(singular < dependence_cutoff(singular), y @ left, 0)
        return jnp.append(y - left @ phantom, row_norms(jnp.append(phantom, root[-1, -1])))

    # Large multipliers in a dependence raise its pivot above its singular value.
    is_dependent = (jnp.abs(jnp.diagonal(X)) < epsilon(X) ** 0.5) & X.any(axis=0)
    column = when(is_dependent.any() & jnp.isfinite(root).all(), moved, root[:, -1])
    return rows._replace(root=root.at[:, -1].set(column))


def about_origin(rows: Scatter) -> Scatter:
    """The same rows uncentred, as a model without an intercept sees them."""
    mean, zero = rows.mean + rows.mean_low, jnp.zeros_like(rows.mean)
    return rows._replace(
        mean=zero,
        mean_low=zero,
        root=triangle(*lax.stop_gradient((jnp.sqrt(rows.total) * mean[None], rows.root))),
        root_low=jnp.zeros_like(rows.root),
        scatter=rows.scatter + jnp.outer(rows.total * mean, mean),
    )
