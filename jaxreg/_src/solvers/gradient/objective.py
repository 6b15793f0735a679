"""A negative log-posterior, split into the parts that a solver treats differently."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.device import own_kernel
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.columns import column_sums
from jaxreg._src.linalg.design import Units
from jaxreg._src.pytree import pytree, static
from jaxreg._src.solvers.gradient import centred
from jaxreg._src.solvers.solution import Penalty


@pytree()
class Objective:
    """`−Σ weights·log p(y | X θ + level) + penalty(θ) − log prior(θ)`.

    A point is `θ − loc` followed by the level, which is the predictor at the mean of X. Rows of
    weight zero must hold harmless values. Only an objective with no `shift` has derivatives.
    """

    X: Array
    shift: Array | None  # what has yet to be subtracted to centre X, and then X may hold anything
    y: Array
    weights: Array
    unit: Array  # (p,), the sizes of the columns
    likelihood: Any
    l1: Array | None  # (p,)
    l2: Array | None  # (p,) or (p, p)
    loc: Array  # (p,)
    prior: Any  # a smooth density that is no such penalty, or None
    intercept: bool = static()

    @property
    def flat(self) -> bool:
        """Whether the likelihood is all there is."""
        return self.l1 is None and self.l2 is None and self.prior is None

    @property
    def units(self) -> Units:
        """What centres X, and divides it by the sizes of its columns."""
        zero = jnp.zeros_like(self.unit)
        return Units(zero if self.shift is None else self.shift, zero, self.unit)

    def coef(self, point: Array) -> Array:
        """The coefficients at a point."""
        return self.loc + point[:-1]

    def predictor(self, point: Array) -> Array:
        """The linear predictor at a point."""
        return self.effect(point.at[:-1].add(self.loc))

    def effect(self, move: Array) -> Array:
        """How a move of the point changes the linear predictor."""
        X, shift, coef = self.X, self.shift, move[:-1]
        product = X @ coef if shift is None else centred.times(X, shift, coef)
        return self._present(product + move[-1])

    def pull_back(self, rows: Array) -> Array:
        """The transpose of `effect`."""
        X, shift, rows = self.X, self.shift, self._present(rows)
        product = rows @ X if shift is None else centred.correlate(X, shift, rows)
        return jnp.append(product, own_kernel(rows.sum()))

    def mean_squares(self) -> Array:
        """Of the columns in those units, weighted."""

        def terms(rows: Rows) -> list[Array]:
            X, shares = self.units.standardise(rows.X), rows.y[:, None]
            return [jnp.where(shares > 0, shares * X * X, 0)]

        return column_sums(terms, Rows(self.X, self.weights / self.weights.sum(), None))[0]

    def losses(self, eta: Array) -> Array:
        """The negative log-likelihood of each row, unweighted."""
        return self._present(-self.likelihood.log_prob(self.y, eta)).astype(eta.dtype)

    def prior_part(self, point: Array) -> Array:
        """The smooth part of the negative log-prior."""
        if self.prior is None:
            return Penalty(l2=self.l2).on_orthant(point[:-1], point[:-1])
        return -jnp.sum(self.prior.log_prob(self.coef(point))).astype(point.dtype)

    def smooth_part(self, point: Array, eta: Array | None = None) -> Array:
        """Everything but the L1 term. `eta` is the predictor at the point, if it is known."""
        eta = self.predictor(point) if eta is None else eta
        return self.weights @ self.losses(eta) + self.prior_part(point)

    def l1_part(self, point: Array) -> Array:
        """The L1 term."""
        return jnp.zeros_like(point[0]) if self.l1 is None else self.l1 @ jnp.abs(point[:-1])

    def row_derivatives(self, eta: Array) -> tuple[Array, Array]:
        """The first and second derivative of each row's loss."""
        slope = jax.grad(lambda eta: self.losses(eta).sum())
        first, second = jax.jvp(slope, (eta,), (jnp.ones_like(eta),))
        return self._present(first), self._present(second)

    def _present(self, rows: Array) -> Array:
        return jnp.where(self.weights > 0, rows, 0)
