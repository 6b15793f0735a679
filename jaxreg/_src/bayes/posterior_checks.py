"""Which models have a posterior, and what to say when one is not sound."""

from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxreg._src import checks
from jaxreg._src.bayes.posterior_exact import is_conjugate
from jaxreg._src.checks import Requirement
from jaxreg._src.densities import priors
from jaxreg._src.densities.model import Model
from jaxreg._src.fits import fit, terms
from jaxreg._src.inputs import as_scalar
from jaxreg._src.status import Status

ADVICE = {
    **fit.ADVICE,
    Status.RANK_DEFICIENT: (
        "The columns of X are linearly dependent at this precision, or the rows leave no degrees "
        "of freedom for the noise. The mean has the least norm, and whatever the data and the "
        "prior leave open has infinite scale. Drop redundant columns, or use a stronger prior."
    ),
    Status.MAX_STEPS: "The search for the mode stopped short. Use float64, or a stronger prior.",
    Status.DIVERGED: (
        "No mode of definite curvature was found, as happens when the classes are separable or "
        "some counts are all zero. Add a prior, such as priors.Normal(scale=2.5)."
    ),
}

# A user's prior may couple any two coefficients, so its Hessian is formed whole.
_MAX_HESSIAN = 10**9


def check_smooth(model: Model) -> None:
    """Refuse a prior whose kinks no Gaussian can describe."""
    if isinstance(model.prior, terms.L1_PRIORS):
        raise ValueError(
            f"The prior is {type(model.prior).__name__}, whose L1 term has a kink, so the "
            "posterior has no closed form and no Laplace approximation. Give "
            "model.neg_log_posterior to a sampler such as BlackJAX's NUTS, or use priors.Normal."
        )


def check_route(model: Model, p: int, variance_prior: Any, approximate: Any) -> None:
    """Refuse a model that is not conjugate, unless its approximation was asked for."""
    if not isinstance(approximate, bool | np.bool_):
        raise ValueError(
            f"approximate is {approximate!r}, but must be True or False, and static under jax.jit."
        )
    check_smooth(model)
    if is_conjugate(model):
        return
    pair = (
        f"A {type(model.likelihood).__name__} likelihood with a {type(model.prior).__name__} prior"
    )
    if variance_prior is not None:
        raise ValueError(
            f"{pair} is not conjugate, so variance_prior cannot be integrated out. Leave it out, "
            "or use likelihoods.Normal with a Flat, Normal or MultivariateNormal prior."
        )
    if not approximate:
        raise ValueError(
            f"{pair} is not conjugate, so there is no exact posterior. Pass approximate=True for "
            "the Laplace approximation, or give model.neg_log_posterior to a sampler."
        )
    if type(model.prior) not in terms.GAUSSIAN_PRIORS:
        cure = "Use priors.Normal, whose Hessian is known to be diagonal."
        checks.check_size("entries in the prior's Hessian", p * p, cure, limit=_MAX_HESSIAN)


def as_variance_prior(prior: Any, dtype: DTypeLike) -> priors.InverseGamma | None:
    """Check the type and shapes of a `variance_prior`, and cast its leaves."""
    if prior is None:
        return None
    if type(prior) is not priors.InverseGamma:
        raise ValueError(
            f"variance_prior is {prior!r}, but must be a priors.InverseGamma or None. Pass "
            "priors.InverseGamma() for Jeffreys' prior."
        )
    fields = {k: as_scalar(f"variance_prior.{k}", v, dtype) for k, v in vars(prior).items()}
    return priors.InverseGamma(**fields)


def variance_requirements(prior: priors.InverseGamma | None) -> list[Requirement]:
    """Neither field of a `variance_prior` is negative."""
    cure = "The default of 0 gives Jeffreys' prior."
    return [
        checks.require(f"variance_prior.{name}", value, checks.NON_NEGATIVE, cure)
        for name, value in ({} if prior is None else vars(prior)).items()
    ]
