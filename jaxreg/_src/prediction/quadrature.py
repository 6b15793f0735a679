"""Expectations of a likelihood over a Gaussian linear predictor.

Gauss-Hermite nodes step over a likelihood that is much narrower than the Gaussian, as
a large count's is. So the rule here is Gauss-Legendre on panels, some laid over the
Gaussian and some over the place where the integrand changes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from jaxreg._src.densities.special import LOG_2PI

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_GAUSSIAN_EDGES = np.linspace(-9, 9, 13)
_RUNGS = np.array([1, 2, 4, 6, 9, 16, 32, 128, 512])
_FEATURE_EDGES = np.concatenate([-_RUNGS, [0], _RUNGS])
_FARTHEST = 40


class Rule(NamedTuple):
    """Predictors and their log-weights, of shape (nodes, ..., n)."""

    eta: Array
    log_weights: Array

    def mean(self, fn: Callable[[Array], Array]) -> Array:
        """E[fn(eta)]."""
        return jnp.sum(jnp.exp(self.log_weights) * jax.vmap(fn)(self.eta), axis=0)

    def log_mean_exp(self, fn: Callable[[Array], Array]) -> Array:
        """log E[exp(fn(eta))]."""
        return logsumexp(self.log_weights + jax.vmap(fn)(self.eta), axis=0)


def gaussian_rule(mean: Array, stddev: Array, centre: Array, width: Array) -> Rule:
    """A rule for eta ~ N(mean, stddev²), refined within some widths of `centre`."""
    mean, stddev, centre, width = jnp.broadcast_arrays(mean, stddev, centre, width)

    def leading(values: np.ndarray) -> Array:
        return jnp.asarray(values, mean.dtype).reshape(-1, *[1] * mean.ndim)

    refined = (centre - mean + width * leading(_FEATURE_EDGES)) / stddev
    refined = jnp.nan_to_num(jax.lax.stop_gradient(refined))
    regular = leading(_GAUSSIAN_EDGES) + jnp.zeros_like(mean)
    edges = jnp.concatenate([regular, jnp.clip(refined, -_FARTHEST, _FARTHEST)])
    edges = jnp.sort(edges, axis=0)[:, None]

    half = (edges[1:] - edges[:-1]) / 2
    z = edges[:-1] + half * (1 + leading(_NODES))
    weights = jnp.maximum(half * leading(_WEIGHTS), jnp.finfo(mean.dtype).tiny)
    log_weights = jnp.log(weights) - (z**2 + LOG_2PI) / 2
    shape = (len(z) * len(_NODES), *mean.shape)
    return Rule((mean + stddev * z).reshape(shape), log_weights.reshape(shape))
