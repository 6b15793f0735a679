"""A likelihood and a prior, joined by a linear predictor."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.densities import density_checks
from jaxreg._src.densities.likelihoods import Likelihood
from jaxreg._src.densities.masking import mask_unweighted_rows
from jaxreg._src.densities.priors import Flat, Prior
from jaxreg._src.inputs import (
    Data,
    as_array,
    as_data,
    as_features,
    as_floats,
    cast,
)
from jaxreg._src.precision import compiled
from jaxreg._src.pytree import pytree, static
from jaxreg._src.tracing import is_concrete

_FLAT = Flat()


@pytree("jaxreg")
class Params:
    """The parameters of the linear predictor `eta = X @ coef + intercept`.

    Attributes:
        coef: The coefficients, of shape (p,).
        intercept: A scalar, or None for a model without one.

    Examples:
        >>> import jax, jaxreg
        >>> jax.tree.map(lambda leaf: 2 * leaf, jaxreg.Params(1.0, 3.0))
        Params(coef=2.0, intercept=6.0)
    """

    coef: Array
    intercept: Array | None = None


@pytree("jaxreg")
class Model:
    """A likelihood and a prior: `p(y | X @ coef + intercept) p(coef)`.

    Its leaves are the hyperparameters of both, and its methods are pure functions.

    Attributes:
        likelihood: One of `jaxreg.likelihoods`, or any pytree with the methods
            `log_prob(y, eta)` and `mean(eta)`.
        prior: One of `jaxreg.priors`, or any pytree with a smooth `log_prob(coef)`.
        intercept: Whether there is an intercept. Its prior is flat, with density 1.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import likelihoods, priors
        >>> model = jaxreg.Model(likelihoods.Normal(scale=1), priors.Laplace(scale=0.5))
        >>> X, y = [[1.0], [2.0]], [1.0, -1.0]
        >>> print(f"{model.neg_log_posterior(model.init(1), X, y):.4f}")
        2.8379
    """

    likelihood: Likelihood
    prior: Prior = _FLAT
    intercept: bool = static(default=True, kw_only=True)

    def init(self, n_features: int) -> Params:
        """Parameters that are all zero, for `n_features` columns."""
        if not isinstance(n_features, numbers.Integral) or n_features < 0:
            raise ValueError(
                f"n_features is {n_features!r}, but must be a non-negative integer. "
                "Pass X.shape[1]."
            )
        return Params(jnp.zeros(n_features), jnp.zeros(()) if self.intercept else None)

    def predict(self, params: Params, X: ArrayLike) -> Array:
        """`likelihood.mean(eta)` for each row of `X`.

        Leading axes of `params`, such as a sampler's draws, lead the result (..., n).
        """
        params = as_params(params, self.intercept, batched=True)
        X = as_features(X, params.coef.shape[-1])
        return self.likelihood.mean(linear_predictor(params, X))

    def log_prior(self, params: Params) -> Array:
        """`log p(coef)`, a scalar."""
        coef = as_params(params, self.intercept).coef
        prior = density_checks.as_prior(self.prior, len(coef), coef.dtype)
        return _explained(_log_prior(prior, coef), lambda: density_checks.prior_requirements(prior))

    def log_likelihood(
        self,
        params: Params,
        X: ArrayLike,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        """`Σ weights · log p(y | eta)`, a scalar. Rows of weight 0 may hold NaN."""
        params = as_params(params, self.intercept)
        data = as_data(X, y, weights)
        data = data._replace(X=as_features(data.X, len(params.coef)))
        dtype = jnp.promote_types(data.y.dtype, params.coef.dtype)
        likelihood = density_checks.as_likelihood(self.likelihood, len(data.y), dtype)
        return _explained(
            _log_likelihood(likelihood, params, data),
            lambda: [
                *_row_requirements(likelihood, data),
                *checks.feature_requirements(data),
            ],
        )

    def neg_log_posterior(
        self,
        params: Params,
        X: ArrayLike,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        """`-(log_likelihood + log_prior)`: a loss, or a sampler's potential energy."""
        log_likelihood = self.log_likelihood(params, X, y, weights=weights)
        return -(log_likelihood + self.log_prior(params))


def as_params(params: Any, intercept: bool, *, batched: bool = False) -> Params:
    """Convert parameters to float arrays, and check them against a model's form."""
    if not isinstance(params, Params):
        raise ValueError(
            f"The parameters are a {type(params).__name__}, but must be a "
            "jaxreg.Params. Pass fit.params, model.init(p) or Params(coef, intercept)."
        )
    if intercept == (params.intercept is None):
        raise ValueError(
            f"The model has intercept={intercept}, but the parameters have "
            f"{'no' if intercept else 'an'} intercept. Pass "
            f"{'Params(coef, intercept)' if intercept else 'Params(coef)'}."
        )
    coef = as_floats("coef", params.coef)
    if coef.ndim == 0 or (coef.ndim > 1 and not batched):
        raise ValueError(
            f"coef has shape {coef.shape}, but must be (p,). Use jax.vmap for a batch "
            "of parameters."
        )
    if params.intercept is None:
        return Params(coef)
    offset = as_array("intercept", params.intercept)
    if offset.shape != coef.shape[:-1]:
        raise ValueError(
            f"intercept has shape {offset.shape}, but must be {coef.shape[:-1]}. Pass "
            "one scalar for each vector of coefficients."
        )
    return Params(coef, cast(offset, coef.dtype))


@compiled
def linear_predictor(params: Params, X: Array) -> Array:
    """`X @ coef + intercept`, of shape (..., n) for `coef` of shape (..., p)."""
    eta = X @ params.coef if params.coef.ndim == 1 else jnp.einsum("...p,np->...n", params.coef, X)
    return eta if params.intercept is None else eta + params.intercept[..., None]


def _row_requirements(likelihood: Likelihood, data: Data) -> list[Requirement]:
    return [
        *checks.target_requirements(data, allow_empty=True),
        *density_checks.likelihood_requirements(likelihood, data),
    ]


@compiled
def _log_likelihood(likelihood: Likelihood, params: Params, data: Data) -> Array:
    valid = checks.all_hold(_row_requirements(likelihood, data))
    likelihood, (X, y, weights) = mask_unweighted_rows(likelihood, data)
    eta = linear_predictor(params, X)
    if weights is None:
        return checks.poison(jnp.sum(likelihood.log_prob(y, eta)), valid)
    terms = likelihood.log_prob(y, jnp.where(weights != 0, eta, 0))
    return checks.poison(jnp.sum(weights * jnp.where(weights != 0, terms, 0)), valid)


@compiled
def _log_prior(prior: Prior, coef: Array) -> Array:
    valid = checks.all_hold(density_checks.prior_requirements(prior))
    return checks.poison(jnp.sum(prior.log_prob(coef)), valid)


def _explained(value: Array, requirements: Callable[[], list[Requirement]]) -> Array:
    """Return a log-density, unless concrete bad input may have spoiled it."""
    if not is_concrete(value) or not math.isfinite(value):
        checks.enforce(requirements)
    return value
