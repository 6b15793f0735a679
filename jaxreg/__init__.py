"""Linear regression in JAX: a model is a likelihood and a prior."""

from jaxreg import bases, likelihoods, priors
from jaxreg._src.bayes.posterior import posterior
from jaxreg._src.bayes.posterior_result import Posterior
from jaxreg._src.bayes.summary import Summary, summarize
from jaxreg._src.densities.model import Model, Params
from jaxreg._src.fits.fit import fit
from jaxreg._src.fits.results import Fit
from jaxreg._src.fits.shortcuts import elastic_net, l1_grid, lasso, least_squares, ridge
from jaxreg._src.prediction.predictive import Predictive
from jaxreg._src.selection.cross_validate import CrossValidation, cross_validate
from jaxreg._src.selection.sweep import sweep
from jaxreg._src.selection.tune import Tuned, tune
from jaxreg._src.status import Status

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
