"""Likelihoods: densities of a target `y` given its predictor `eta`.

They never see `X`, so they also serve under a neural network. Your own likelihood is
any pytree with the methods `log_prob(y, eta)` and `mean(eta)`.
"""

from jaxreg._src.densities.likelihoods import Bernoulli, Normal, Poisson, StudentT

__all__ = ["Bernoulli", "Normal", "Poisson", "StudentT"]
