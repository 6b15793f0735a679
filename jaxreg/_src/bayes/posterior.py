"""The posterior of a model."""

from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.bayes.posterior_checks import (
    ADVICE,
    as_variance_prior,
    check_route,
    variance_requirements,
)
from jaxreg._src.bayes.posterior_exact import exact, is_conjugate, solve_rows
from jaxreg._src.bayes.posterior_laplace import laplace
from jaxreg._src.bayes.posterior_result import Posterior, checked
from jaxreg._src.checks import Requirement
from jaxreg._src.densities.model import Model
from jaxreg._src.densities.model_checks import as_model, model_requirements
from jaxreg._src.densities.priors import InverseGamma
from jaxreg._src.inputs import Data, as_data
from jaxreg._src.placement import verb


def posterior(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    variance_prior: InverseGamma | None = None,
    approximate: bool = False,
) -> Posterior:
    """The distribution of the parameters given the data, with the evidence.

    It is exact for a Normal likelihood under a `Flat`, `Normal` or `MultivariateNormal` prior:
    the covariance is `(XᵀWX/σ² + prior precision)⁻¹`, where X has a column for the intercept.
    Everything in the result is differentiable in the data, the weights and the model's leaves.

    Args:
        model: The likelihood and the prior.
        X: The features, (n, p).
        y: The targets, (n,).
        weights: Multipliers of each row's log-likelihood, (n,). A row of weight 0 is absent.
        variance_prior: The prior of one unknown factor that multiplies the variances of both the
            likelihood and the prior. It is integrated out, which gives a Student-t.
            `InverseGamma()` with a `Flat` prior gives the classical intervals.
        approximate: Whether a smooth model that is not conjugate may have the Laplace
            approximation. It is static under `jax.jit`.

    Raises:
        ValueError: For a bad shape, a model without such a posterior, or a bad value that is
            concrete. A bad value that is traced gives NaN and `Status.INVALID_INPUT`.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import likelihoods, priors
        >>> model = jaxreg.Model(likelihoods.Normal(scale=1.0))
        >>> X, y = [[-1.0], [0.0], [1.0]], [-1.0, 2.0, 2.0]
        >>> post = jaxreg.posterior(model, X, y, variance_prior=priors.InverseGamma())
        >>> print(f"{post.mean.coef[0]:.2f} ± {post.scale.coef[0]:.2f}, df = {post.df:.0f}")
        1.50 ± 0.87, df = 1
    """
    data = as_data(X, y, weights)
    model = as_model(model, data)
    variance_prior = as_variance_prior(variance_prior, data.X.dtype)
    check_route(model, data.X.shape[1], variance_prior, approximate)
    result = _posterior(model, data, variance_prior)
    checks.report(
        result.status,
        lambda: [*checks.feature_requirements(data), *_requirements(model, data, variance_prior)],
        ADVICE,
    )
    return result


def infer(model: Model, data: Data, variance_prior: InverseGamma | None = None) -> Posterior:
    """The posterior of a checked model, exact if it can be. Only X is checked for NaN."""
    if is_conjugate(model):
        return exact(model, solve_rows(model, data), variance_prior)
    return laplace(model, data)


@verb()
def _posterior(model: Model, data: Data, variance_prior: InverseGamma | None) -> Posterior:
    valid = checks.all_hold(_requirements(model, data, variance_prior))
    return checked(infer(model, data, variance_prior), valid)


def _requirements(
    model: Model, data: Data, variance_prior: InverseGamma | None
) -> list[Requirement]:
    return [
        *checks.target_requirements(data),
        *model_requirements(model, data),
        *variance_requirements(variance_prior),
    ]
