"""From weighted rows and a prior's precision to their `Spread`."""

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.blocks import Rows, sum_blocks
from jaxreg._src.linalg.design import Design, Moments
from jaxreg._src.linalg.roots import (
    centre,
    data_triangle,
    hessian_root,
    mean_about,
    plain_gram,
    valued,
)
from jaxreg._src.linalg.spread import Spread, dense_spread
from jaxreg._src.linalg.wide_spread import wide_spread


def spread_of(rows: Rows, precision: Array, design: Design, moments: Moments | None) -> Spread:
    """The inverse of `[X 1]ᵀ W [X 1] + precision`, differentiable in X, W and the precision.

    Args:
        rows: X and the weights; y plays no part.
        precision: Of the coefficients: (), (p,) or (p, p).
        design: The same rows, as constants.
        moments: Their Gram matrix, or None for wide data.
    """
    (X, _, weights), (shift, low, unit) = rows, design.x_units
    if design.intercept:
        low = valued(low, mean_about(X, weights, shift))
    if moments is None:
        return wide_spread(design, X, rows.weights_or_ones, (shift, low), precision)

    if precision.ndim == 0:
        precision = jnp.broadcast_to(precision, unit.shape)

    def product(block: Rows) -> Array:
        return plain_gram(centre(block.X, block.weights, shift, low) / unit, block.weights)

    gram = valued(moments.gram, sum_blocks(product, rows, again=True))
    assert gram is not None
    features = design.without_target()
    root = hessian_root(gram, unit, precision, lambda: data_triangle(features)[:-1, :-1])
    total = design.total if weights is None else jnp.where(weights > 0, weights, 0).sum()
    return dense_spread((shift, low), total * design.intercept, root, precision)
