"""Linear regression in JAX: a model is a likelihood and a prior."""

from jaxreg import bases, likelihoods, priors
from jaxreg._src.model import Model, Params
from jaxreg._src.predictive import Predictive
from jaxreg._src.status import Status
from jaxreg._src.sweep import sweep

__all__ = [
    "Model",
    "Params",
    "Predictive",
    "Status",
    "bases",
    "likelihoods",
    "priors",
    "sweep",
]
