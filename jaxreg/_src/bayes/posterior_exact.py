"""The exact posterior and evidence of a Normal likelihood under a Gaussian or flat prior."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxreg._src.bayes.posterior_result import Posterior
from jaxreg._src.bayes.posterior_sweep import share_spectrum
from jaxreg._src.densities import definite, likelihoods, priors
from jaxreg._src.densities.model import Model, Params
from jaxreg._src.densities.special import LOG_2PI
from jaxreg._src.fits import terms
from jaxreg._src.inputs import Data
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.curvature import spread_of
from jaxreg._src.linalg.design import gram_moments
from jaxreg._src.linalg.floats import inverse_root, power_of_two, quotient
from jaxreg._src.linalg.spread import Spread
from jaxreg._src.solvers import direct, squares, turns
from jaxreg._src.solvers.solution import Penalty, Solution
from jaxreg._src.status import Status


class Solved(NamedTuple):
    """A penalised least-squares problem whose objective is `−noise² log p(y, coef)`, solved."""

    solution: Solution
    spread: Spread
    penalty: Penalty
    noise: Array
    residual: Array  # √RSS
    total: Array  # Σw
    log_scales: Array  # Σ w log σ


def is_conjugate(model: Model) -> bool:
    """Whether the posterior is exactly Gaussian."""
    return (
        type(model.likelihood) is likelihoods.Normal and type(model.prior) in terms.GAUSSIAN_PRIORS
    )


def precision_of(penalty: Penalty, like: Array) -> Array:
    """The penalty's curvature, which is zero under a flat prior."""
    return jnp.zeros((), like.dtype) if penalty.l2 is None else penalty.l2


def solve_rows(model: Model, data: Data) -> Solved:
    """The mean and the spread, from one Gram matrix."""
    rows, penalty = terms.as_least_squares(model, data)
    reduced = squares.reduce(rows, penalty.loc, model.intercept)
    design = reduced.design
    if not direct.is_wide(design.shape, penalty.l2):
        reduced = reduced._replace(
            moments=turns.in_cache(lambda: gram_moments(design), design.rows)
        )
    solution = squares.solve(rows, penalty, model.intercept, reduced=reduced)
    spread = spread_of(rows, precision_of(penalty, data.y), design, reduced.moments)
    spread = share_spectrum(spread, design, penalty.l2, design.total * model.intercept)

    scale = model.likelihood.scale  # type: ignore[attr-defined]
    weights = Rows(*data).weights_or_ones
    weights = jnp.where(weights != 0, weights, 0)
    total = weights.sum()
    if scale.ndim == 0:
        noise, log_scales = scale, total * jnp.log(scale)
    else:
        noise, log_scales = jnp.ones_like(total), weights @ jnp.log(jnp.where(weights, scale, 1))
    residual = solution.noise * jnp.sqrt(total if rows.weights is None else rows.weights.sum())
    return Solved(solution, spread, penalty, noise, residual, total, log_scales)


def exact(model: Model, solved: Solved, variance_prior: priors.InverseGamma | None) -> Posterior:
    """The posterior, with the variances' common factor integrated out if it has a prior."""
    solution, spread, penalty, noise, residual, total, log_scales = solved
    peak = log_occam_factor(model, spread, noise) - total * LOG_2PI / 2 - log_scales
    offset = solution.coef - (0 if penalty.loc is None else penalty.loc)
    unit, misfit = _misfit(residual, offset, precision_of(penalty, offset))
    unit = quotient(unit, noise)

    if variance_prior is None:
        df, factor = jnp.full_like(total, jnp.inf), None
        log_evidence = peak - misfit * unit * unit / 2
    else:
        identified = _free_count(model, offset) - spread.nullity
        df, factor, log_mean = _integrate_factor(variance_prior, total - identified, unit, misfit)
        log_evidence = peak + log_mean

    improper = (spread.nullity > 0) | (df == 0)
    return Posterior(
        Params(solution.coef, solution.intercept if model.intercept else None),
        df,
        reported_evidence(model, log_evidence, improper),
        jnp.maximum(solution.status, jnp.int32(Status.RANK_DEFICIENT) * improper),
        model.likelihood,
        spread,
        noise,
        factor,
    )


def log_occam_factor(model: Model, spread: Spread, noise: Array) -> Array:
    """The log of a Gaussian prior's greatest density, times the posterior's volume."""
    prior: Any = model.prior
    log_width = LOG_2PI / 2 + jnp.log(noise)
    if type(prior) is priors.MultivariateNormal:
        peak = prior.log_prob(prior.loc + jnp.zeros_like(spread.shift))
        return peak + (len(spread.shift) + model.intercept) * log_width - spread.log_det / 2
    # The prior's p terms have been cancelled one by one: their sum would swamp the rest.
    return _free_count(model, spread.shift) * log_width - spread.log_gain / 2


def reported_evidence(model: Model, log_evidence: Array, improper: Array) -> Array:
    """NaN under a flat prior, and infinite where the integral diverges."""
    if type(model.prior) is priors.Flat:
        return jnp.full_like(log_evidence, jnp.nan)
    return jnp.where(improper, jnp.inf, log_evidence)


def _free_count(model: Model, coef: Array) -> Array:
    """In how many directions the prior is flat, the intercept included."""
    prior: Any = model.prior
    if type(prior) is priors.Normal:
        held = jnp.broadcast_to(jnp.isfinite(prior.scale), coef.shape).sum(dtype=coef.dtype)
    elif type(prior) is priors.MultivariateNormal and prior.cov is None:
        held = definite.rank_and_log_pdet(jnp.asarray(prior.precision))[0]
    else:
        held = jnp.asarray(0 if type(prior) is priors.Flat else len(coef), coef.dtype)
    return len(coef) + model.intercept - held


def _misfit(residual: Array, offset: Array, precision: Array) -> tuple[Array, Array]:
    """`residual² + offsetᵀ precision offset` as `unit² · value`, since it might overflow."""
    sizes = jnp.abs(offset) * jnp.sqrt(symmetric.diagonal(precision))
    unit = power_of_two(lax.stop_gradient(jnp.maximum(residual, sizes.max(initial=0))))
    offset /= unit
    value = jnp.square(residual / unit) + symmetric.times(offset, precision) @ offset
    return unit, jnp.where(value < 0, 0, value)


def _integrate_factor(
    prior: priors.InverseGamma, count: Array, unit: Array, misfit: Array
) -> tuple[Array, Array, Array]:
    """Integrate `v^(−count/2) exp(−unit² misfit / 2v)` against the prior of the factor v.

    Returns:
        The degrees of freedom, the root of the factor's estimate, and the integral's log.
    """
    concentration, scale = jnp.asarray(prior.concentration), jnp.asarray(prior.scale)
    common = lax.stop_gradient(jnp.maximum(unit, jnp.sqrt(scale)))
    shape = concentration + count / 2
    # XLA would turn two divisions into one, by a square that may underflow.
    rate = scale * (1 / common) * (1 / common) + misfit * jnp.square(unit / common) / 2
    df, shape = 2 * jnp.maximum(shape, 0), jnp.where(shape > 0, shape, 1)
    factor = jnp.where(df > 0, common * rate * inverse_root(rate * shape), jnp.inf)

    log_constant = _log_constant(concentration, scale)
    log_rate = jnp.where(rate > 0, jnp.log(jnp.where(rate > 0, rate, 1)), -jnp.inf)
    return df, factor, log_constant + gammaln(shape) - shape * (log_rate + 2 * jnp.log(common))


def _log_constant(concentration: Array, scale: Array) -> Array:
    """The log of the constant in front of an inverse-gamma density, or 0 if it is improper."""
    proper = (concentration > 0) & (scale > 0)
    concentration, scale = jnp.where(proper, concentration, 1), jnp.where(proper, scale, 1)
    return concentration * jnp.log(scale) - gammaln(concentration)
