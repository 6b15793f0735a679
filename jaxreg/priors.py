"""Priors: densities of the coefficients, and `InverseGamma` for a variance.

Your own prior is any pytree with a smooth `log_prob(coef)`, such as a NumPyro
distribution on the whole real line.
"""

from jaxreg._src.densities.priors import (
    ElasticNet,
    Flat,
    InverseGamma,
    Laplace,
    MultivariateNormal,
    Normal,
)

__all__ = [
    "ElasticNet",
    "Flat",
    "InverseGamma",
    "Laplace",
    "MultivariateNormal",
    "Normal",
]
