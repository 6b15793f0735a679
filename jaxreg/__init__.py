"""Linear regression in JAX: a model is a likelihood and a prior."""

from jaxreg import likelihoods, priors
from jaxreg._src.model import Model, Params
from jaxreg._src.status import Status

__all__ = ["Model", "Params", "Status", "likelihoods", "priors"]
