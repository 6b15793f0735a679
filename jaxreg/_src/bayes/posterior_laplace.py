"""The Laplace approximation: a Gaussian with the posterior's mode and its curvature there."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.bayes.posterior_exact import log_occam_factor, precision_of, reported_evidence
from jaxreg._src.bayes.posterior_result import Posterior
from jaxreg._src.densities import likelihoods
from jaxreg._src.densities.model import Model, Params, linear_predictor
from jaxreg._src.densities.model_checks import without_unweighted_rows
from jaxreg._src.densities.special import LOG_2PI
from jaxreg._src.fits import terms
from jaxreg._src.fits.fit import estimate
from jaxreg._src.inputs import Data
from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.curvature import spread_of
from jaxreg._src.linalg.design import gram_moments, make_design
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.spread import Spread
from jaxreg._src.solvers import direct
from jaxreg._src.status import Status

_LOG_CONCAVE = (likelihoods.Normal, likelihoods.Bernoulli, likelihoods.Poisson)


def laplace(model: Model, data: Data) -> Posterior:
    """The approximate posterior and evidence of a smooth model."""
    solution = estimate(model, data)
    mode = Params(solution.coef, solution.intercept if model.intercept else None)
    masked, data = without_unweighted_rows(model, data)
    log_likelihood, curvature = _expand_likelihood(masked.likelihood, mode, data)
    one = jnp.ones_like(log_likelihood)

    if type(model.prior) in terms.GAUSSIAN_PRIORS:
        penalty = terms.penalty_of(model.prior, one)
        spread = _spread(model, data, curvature, precision_of(penalty, one))
        offset = mode.coef - (0 if penalty.loc is None else penalty.loc)
        log_volume = log_occam_factor(model, spread, one) - penalty.on_orthant(offset, offset)
    else:
        log_prior, hessian = _expand_prior(model.prior, mode.coef)
        lift = _lift(lax.stop_gradient(hessian))
        spread = _spread(model, data, curvature, hessian + lift.T @ lift)
        spread = spread.downdate(jnp.pad(lift, ((0, 0), (0, 1))), jnp.ones_like(mode.coef))
        log_volume = log_prior + ((len(lift) + model.intercept) * LOG_2PI - spread.log_det) / 2

    improper, saddle = spread.nullity > 0, jnp.isnan(spread.log_det)
    status = jnp.maximum(
        jnp.int32(Status.RANK_DEFICIENT) * improper, jnp.int32(Status.DIVERGED) * saddle
    )
    log_evidence = reported_evidence(model, log_likelihood + log_volume, improper)
    status = jnp.maximum(solution.status, status)
    return Posterior(mode, one + jnp.inf, log_evidence, status, model.likelihood, spread, one, None)


def _expand_likelihood(likelihood: Any, mode: Params, data: Data) -> tuple[Array, Array]:
    """The log-likelihood, and minus each row's second derivative in its predictor."""
    eta = linear_predictor(mode, data.X)
    weights = Rows(*data).weights_or_ones

    def total(eta: Array) -> Array:
        log_probs = likelihood.log_prob(data.y, jnp.where(weights != 0, eta, 0))
        return weights @ jnp.where(weights != 0, log_probs, 0)

    (value, _), (_, second) = jax.jvp(jax.value_and_grad(total), (eta,), (jnp.ones_like(eta),))
    return value, -second


def _expand_prior(prior: Any, coef: Array) -> tuple[Array, Array]:
    """A user's log-prior, and minus its Hessian."""

    def total(coef: Array) -> Array:
        return jnp.sum(prior.log_prob(coef)).astype(coef.dtype)

    return total(coef), -jax.hessian(total)(coef)


def _lift(hessian: Array) -> Array:
    """Rows U for which `hessian + UᵀU` has its negative eigenvalues reflected."""
    scale = inverse_root(jnp.abs(jnp.diagonal(hessian)))
    scale = jnp.where(scale > 0, scale, 1)
    values, vectors = lapack.eigh(symmetric.rescale(hessian, scale))
    return jnp.sqrt(jnp.maximum(-2 * values, 0))[:, None] * vectors.T / scale


def _spread(model: Model, data: Data, curvature: Array, precision: Array) -> Spread:
    """Rows of negative curvature, such as a Student-t's outliers, are taken off afterwards."""
    rows = Rows(data.X, data.y, jnp.where(curvature > 0, curvature, 0))
    design = make_design(lax.stop_gradient(rows), model.intercept)
    moments = None if direct.is_wide(design.shape, precision) else gram_moments(design)
    spread = spread_of(rows, precision, design, moments)
    if type(model.likelihood) in _LOG_CONCAVE:
        return spread
    return spread.downdate(spread.directions(data.X), jnp.where(curvature > 0, 0, -curvature))
