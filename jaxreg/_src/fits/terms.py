"""The built-in Gaussian and L1 densities, as the weights and penalties that solvers take."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._src.densities import likelihoods, priors
from jaxreg._src.densities.model import Model
from jaxreg._src.inputs import Data
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.floats import quotient
from jaxreg._src.solvers.solution import Penalty

GAUSSIAN_PRIORS = (priors.Flat, priors.Normal, priors.MultivariateNormal)
L1_PRIORS = (priors.Laplace, priors.ElasticNet)


def has_penalty(prior: Any) -> bool:
    """Whether the prior is one of ours. A subclass may have changed the density, so it is not."""
    return type(prior) in GAUSSIAN_PRIORS + L1_PRIORS


def is_least_squares(model: Model) -> bool:
    """Whether the MAP estimate is a penalised least-squares fit."""
    return type(model.likelihood) is likelihoods.Normal and has_penalty(model.prior)


def penalty_of(prior: Any, noise: Array | float = 1.0) -> Penalty:
    """`−noise² log p(coef)`, up to a constant."""
    match prior:
        case priors.Normal():
            return Penalty(
                l2=jnp.square(quotient(noise, jnp.asarray(prior.scale))), loc=jnp.asarray(prior.loc)
            )
        case priors.Laplace():
            return Penalty(
                l1=noise * quotient(noise, jnp.asarray(prior.scale)), loc=jnp.asarray(prior.loc)
            )
        case priors.ElasticNet():
            return Penalty(noise**2 * jnp.asarray(prior.l1), noise**2 * jnp.asarray(prior.l2))
        case priors.MultivariateNormal():
            name, matrix = priors.given_matrix(prior)
            matrix = (matrix + matrix.T) / 2
            if name == "cov":
                root = symmetric.inverse_factor(matrix)
                matrix = root @ root.T
            return Penalty(l2=noise**2 * matrix, loc=jnp.asarray(prior.loc))
    return Penalty()


def as_least_squares(model: Model, data: Data) -> tuple[Rows, Penalty]:
    """The rows and the penalty of a model for which `is_least_squares`.

    One noise scale goes into the penalty, so that a sweep over it shares the data's decomposition.
    """
    scale = model.likelihood.scale  # type: ignore[attr-defined]
    if scale.ndim == 0:
        return Rows(*data), penalty_of(model.prior, scale)
    weights = Rows(*data).weights_or_ones
    weights = weights / jnp.square(jnp.where(weights != 0, scale, 1))
    return Rows(data.X, data.y, weights), penalty_of(model.prior)
