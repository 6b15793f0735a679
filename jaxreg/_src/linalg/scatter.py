"""The weight, mean and scatter of rows `[X y]`, and how two sets of them combine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, gram_moments, make_design
from jaxreg._src.linalg.floats import two_sum
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.linalg.roots import (
    centre,
    cholesky_pair,
    data_triangle,
    mean_about,
    plain_gram,
    triangle,
    valued,
)


class Scatter(NamedTuple):
    """Values are read from `root`, which keeps twice the digits of `scatter`.

    Derivatives flow through `scatter`, because a root has none where its rank is short.
    """

    total: Array  # Σw
    mean: Array  # (p + 1,)
    mean_low: Array  # what rounding took from the mean
    scatter: Array  # (p + 1, p + 1), about the mean
    root: Array  # upper triangular and constant: rootᵀ root = scatter


def scatter_of(rows: Rows) -> Scatter:
    """Reduce rows. If none has weight, every field is zero."""
    (n, p), weights = rows.X.shape, rows.weights
    vector, matrix = jnp.zeros(p + 1, rows.y.dtype), jnp.zeros((p + 1, p + 1), rows.y.dtype)
    if n == 0:
        return Scatter(vector[0], vector, vector, matrix, matrix)
    design = make_design(lax.stop_gradient(rows), True)
    shift, low, unit = jax.tree.map(jnp.append, design.x_units, design.y_units)
    found = shift, low, _standard_root(design) * unit
    shift, low, root = select(design.total == 0, (vector, vector, matrix), found)

    table = jnp.column_stack([rows.X, rows.y])
    moving_low = valued(low, mean_about(table, weights, shift))
    scatter = valued(root.T @ root, plain_gram(centre(table, weights, shift, moving_low), weights))
    total = design.total if weights is None else jnp.where(weights != 0, weights, 0).sum()
    return Scatter(total, valued(shift, moving_low), low, scatter, root)


def _standard_root(design: Design) -> Array:
    n, p = design.shape
    if n <= p + 1:
        return data_triangle(design)
    gram, _, cross, target = gram_moments(design)
    assert gram is not None
    gram = jnp.block([[gram, cross[:, None]], [cross, target]])
    upper, _, doubtful = cholesky_pair(symmetric.equilibrate(gram)[0])
    return when(doubtful, lambda: data_triangle(design), upper * jnp.sqrt(jnp.diagonal(gram)))


def combine(left: Scatter, right: Scatter) -> Scatter:
    """The scatter of both sets of rows (Chan, Golub and LeVeque), about the heavier one's mean."""
    # Constant folding would otherwise simplify the rounding errors away.
    left, right = lax.optimization_barrier((left, right))
    heavy, light = select(left.total >= right.total, (left, right), (right, left))
    total = heavy.total + light.total
    share = light.total / jnp.where(total > 0, total, 1)
    gap = (light.mean - heavy.mean) + (light.mean_low - heavy.mean_low)
    between = heavy.total * share
    return Scatter(
        total,
        *two_sum(heavy.mean, heavy.mean_low + share * gap),
        heavy.scatter + light.scatter + jnp.outer(between * gap, gap),
        triangle(*lax.stop_gradient((heavy.root, light.root, jnp.sqrt(between) * gap[None]))),
    )


def reweight(rows: Scatter, factor: Array) -> Scatter:
    """The scatter with every weight multiplied by `factor`."""
    root = rows.root * jnp.sqrt(lax.stop_gradient(factor))
    return rows._replace(total=rows.total * factor, scatter=rows.scatter * factor, root=root)


def about_origin(rows: Scatter) -> Scatter:
    """The same rows uncentred, as a model without an intercept sees them."""
    mean, zero = rows.mean + rows.mean_low, jnp.zeros_like(rows.mean)
    root = triangle(*lax.stop_gradient((jnp.sqrt(rows.total) * mean[None], rows.root)))
    return Scatter(rows.total, zero, zero, rows.scatter + jnp.outer(rows.total * mean, mean), root)
