"""The leave-one-out residuals of tall data, as an expression to differentiate.

It is written in a constant basis that makes the Hessian the identity, so no factorisation is
differentiated. Products that only carry a derivative cost nothing unless their inputs move.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows, map_blocks, rows_per_block, sum_blocks
from jaxreg._src.linalg.design import Design, Moments
from jaxreg._src.linalg.factor import factorise
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.linalg.pencil import trusted_amplification
from jaxreg._src.linalg.roots import centre, inverse_near_identity, valued
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.leave_one_out.whitening import factorise_rows, whiten


def formula(
    rows: Rows, l2: Array, loc: Array, design: Design, moments: Moments, refitted: Array
) -> Array:
    """The residuals of `rows` under a prior about `loc`, given what the solver found."""
    gram, _, cross, _ = moments
    assert gram is not None
    l2 = l2 if l2.ndim else jnp.broadcast_to(l2, design.shape[1])
    precision = standard_precision(design, lax.stop_gradient(l2))
    factor = factorise(design, gram, precision)
    basis, projection = when(
        ~(factor.inflation < trusted_amplification(gram, 1)),
        lambda: whiten(design, precision, factor.root),
        (factor.root, cross @ factor.root * design.y_units.unit),
    )
    whole = _fit(rows, l2, loc, design, basis, projection)
    residuals = map_blocks(whole.left_out, rows, rows_per_block(*design.shape), again=True)[0]

    @partial(jax.checkpoint, prevent_cse=False)
    def mend(row: Array) -> Array:
        def refit() -> Array:
            without = rows._replace(weights=rows.weights_or_ones.at[row].set(0))
            own = squares.reduce(without, loc, design.intercept).design
            own, precision, factor = factorise_rows(own, lax.stop_gradient(l2))
            fit = _fit(without, l2, loc, own, *whiten(own, precision, factor.root))
            return fit.residuals(Rows(rows.X[row], rows.y[row], None))[0]

        return when(refitted[row], refit, residuals[row])

    def mended() -> Array:
        # Such a row has a leverage above 0.9, and the leverages sum to at most p + 1.
        ids = jnp.argsort(~refitted)[: len(gram) * 5 // 4 + 2]
        return residuals.at[ids].set(lax.map(mend, ids))

    return when(refitted.any(), mended, residuals)


class _Fit(NamedTuple):
    """A ridge fit, as a step from the known one. The step and both means are zero, but move."""

    about_known: Callable[[Rows], tuple[Array, Array]]  # standardised rows, and their residuals
    basis: Array
    mean: Array
    level: Array
    step: Array
    inverse: Array  # of the Hessian
    level_variance: Array

    def residuals(self, rows: Rows) -> tuple[Array, Array]:
        """Those of some rows, and the rows in the basis."""
        X, misses = self.about_known(rows)
        U = X @ self.basis - self.mean
        return misses - self.level - U @ self.step, U

    def left_out(self, rows: Rows) -> Array:
        """`rᵢ / (1 − hᵢ)`, as `(1, rows)`."""
        residuals, U = self.residuals(rows)
        leverage = valued(jnp.square(U).sum(axis=1), jnp.sum((U @ self.inverse) * U, axis=1))
        slack = 1 - rows.weights_or_ones * (leverage + self.level_variance)
        return (residuals / jnp.maximum(slack, epsilon(slack)))[None]


def _fit(rows: Rows, l2: Array, loc: Array, design: Design, basis: Array, known: Array) -> _Fit:
    """The fit whose coefficients, less `loc`, are `known` in the basis."""
    x_units, y_units = design.x_units, design.y_units
    offset, loc = basis @ known, loc * x_units.unit
    coef = offset + lax.stop_gradient(loc)

    def about_known(block: Rows) -> tuple[Array, Array]:
        X = centre(block.X, block.weights, x_units.shift, x_units.low) * (1 / x_units.unit)
        return X, centre(block.y, block.weights, y_units.shift, y_units.low) - X @ coef

    def moments(block: Rows) -> tuple[Array, ...]:
        (X, misses), weights = about_known(block), block.weights_or_ones
        U = X @ basis
        return (
            weights @ X @ basis,
            weights @ misses,
            (weights * misses) @ X @ basis,
            (U.T * weights) @ U,
        )

    sums, missed, pull, product = sum_blocks(moments, rows, again=True)
    level_variance = design.intercept / rows.weights_or_ones.sum()
    prior = symmetric.times(basis.T, standard_precision(design, l2))
    slope = pull - prior @ (offset - (loc - lax.stop_gradient(loc)))
    sums, missed, slope = (valued(jnp.zeros_like(part), part) for part in (sums, missed, slope))
    mean, level = sums * level_variance, missed * level_variance
    inverse = inverse_near_identity(product - jnp.outer(sums, mean) + prior @ basis)
    step = (slope - missed * mean) @ inverse
    return _Fit(about_known, basis, mean, level, step, inverse, level_variance)
