"""Linear regression in JAX: a model is a likelihood and a prior."""

from jaxreg import bases, likelihoods, priors
from jaxreg._src.cross_validate import CrossValidation, cross_validate
from jaxreg._src.fit import fit
from jaxreg._src.model import Model, Params
from jaxreg._src.posterior import posterior
from jaxreg._src.posterior_result import Posterior
from jaxreg._src.predictive import Predictive
from jaxreg._src.results import Fit
from jaxreg._src.shortcuts import elastic_net, l1_grid, lasso, least_squares, ridge
from jaxreg._src.status import Status
from jaxreg._src.summary import Summary, summarize
from jaxreg._src.sweep import sweep
from jaxreg._src.tune import Tuned, tune

__all__ = [
    "CrossValidation",
    "Fit",
    "Model",
    "Params",
    "Posterior",
    "Predictive",
    "Status",
    "Summary",
    "Tuned",
    "bases",
    "cross_validate",
    "elastic_net",
    "fit",
    "l1_grid",
    "lasso",
    "least_squares",
    "likelihoods",
    "posterior",
    "priors",
    "ridge",
    "summarize",
    "sweep",
    "tune",
]
