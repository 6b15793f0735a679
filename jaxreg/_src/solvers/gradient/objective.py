"""A negative log-posterior, split into the parts that a solver treats differently."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial


class Objective(NamedTuple):
    """`Σ weights·loss(X θ + level) + smooth(θ) + Σ l1·|θ − loc|`.

    A point is `θ − loc` followed by the level, which is the predictor at the mean of X. Rows of
    weight zero must hold harmless values.
    """

    X: Array
    weights: Array
    loss: Partial  # of the predictor, row by row
    smooth: Partial  # of the coefficients
    l1: Array | None  # (p,)
    loc: Array  # (p,)

    def coef(self, point: Array) -> Array:
        """The coefficients at a point."""
        return self.loc + point[:-1]

    def predictor(self, point: Array) -> Array:
        """The linear predictor at a point."""
        return jnp.where(self.weights > 0, self.X @ self.coef(point) + point[-1], 0)

    def smooth_part(self, point: Array) -> Array:
        """Everything but the L1 term."""
        losses = jnp.where(self.weights > 0, self.loss(self.predictor(point)), 0)
        value: Array = self.weights @ losses + self.smooth(self.coef(point))
        return value

    def l1_part(self, point: Array) -> Array:
        """The L1 term."""
        return jnp.zeros_like(point[0]) if self.l1 is None else self.l1 @ jnp.abs(point[:-1])

    def row_derivatives(self, eta: Array) -> tuple[Array, Array]:
        """The first and second derivative of each row's loss."""
        slope = jax.grad(lambda eta: self.loss(eta).sum())
        first, second = jax.jvp(slope, (eta,), (jnp.ones_like(eta),))
        return jnp.where(self.weights > 0, first, 0), jnp.where(self.weights > 0, second, 0)

    def prior_curvature(self, point: Array) -> Array:
        """The diagonal of the smooth term's Hessian, exact if that term is a sum over features."""
        coef = self.coef(point)
        curvature: Array = jax.jvp(jax.grad(self.smooth), (coef,), (jnp.ones_like(coef),))[1]
        return jnp.abs(curvature)
