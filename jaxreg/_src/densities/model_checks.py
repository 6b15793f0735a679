"""Checks on a whole model against its data, as every verb begins."""

from typing import Any

import numpy as np

from jaxreg._src.checks import Requirement
from jaxreg._src.densities import density_checks
from jaxreg._src.densities.masking import mask_unweighted_rows
from jaxreg._src.densities.model import Model
from jaxreg._src.inputs import Data


def as_intercept(intercept: Any) -> bool:
    """Check the `intercept` flag."""
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(
            f"intercept is {intercept!r}, but must be True or False, and static "
            "under jax.jit. For a known offset, subtract it from y."
        )
    return bool(intercept)


def as_model(model: Any, data: Data) -> Model:
    """Check a model's types and shapes, and cast its float leaves to the data's."""
    if not isinstance(model, Model):
        raise ValueError(
            f"model is a {type(model).__name__}, but must be a jaxreg.Model. Pass "
            "jaxreg.Model(likelihood, prior) first, then X and y."
        )
    (n, p), dtype = data.X.shape, data.X.dtype
    return Model(
        density_checks.as_likelihood(model.likelihood, n, dtype),
        density_checks.as_prior(model.prior, p, dtype),
        intercept=as_intercept(model.intercept),
    )


def model_requirements(model: Model, data: Data) -> list[Requirement]:
    """The hyperparameters are valid, and y is in the likelihood's support."""
    return [
        *density_checks.likelihood_requirements(model.likelihood, data),
        *density_checks.prior_requirements(model.prior),
    ]


def without_unweighted_rows(model: Model, data: Data) -> tuple[Model, Data]:
    """The same problem, with harmless values in its rows of weight zero."""
    likelihood, data = mask_unweighted_rows(model.likelihood, data)
    return Model(likelihood, model.prior, intercept=model.intercept), data
