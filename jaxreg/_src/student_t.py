"""The standard Student-t distribution, for any df > 0; df = ∞ is the normal."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxreg._src.special import LOG_2PI, asymptotic_from, log1p_square, odd_series

# log Γ(a + ½) - log Γ(a) - ½ log a, in odd powers of 1/a.
_GAMMA_RATIO_SERIES = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432)


def _log_peak(df: Array) -> Array:
    """The log-density at 0. For large df its two log-gammas would cancel."""
    large = df / 2 >= asymptotic_from(df)
    half = jnp.where(large, 1, df / 2)
    direct = gammaln(half + 0.5) - gammaln(half) - jnp.log(half) / 2
    series = odd_series(_GAMMA_RATIO_SERIES, 2 / jnp.where(large, df, 1))
    return jnp.where(large, series, direct) - LOG_2PI / 2


def log_density(z: Array, df: Array) -> Array:
    """log p(z)."""
    normal = df == jnp.inf
    finite = jnp.where(normal, 1, df)
    heavy = (finite + 1) * log1p_square(z / jnp.sqrt(finite))
    return _log_peak(df) - jnp.where(normal, jnp.where(normal, z, 0) ** 2, heavy) / 2


def variance(scale: Array, df: Array) -> Array:
    """The variance of `scale` times the variable, which is infinite when df ≤ 2."""
    heavy = df <= 2
    inflation = 1 + 2 / (jnp.where(heavy, 3, df) - 2)
    return scale**2 * inflation + jnp.where(heavy & (scale != 0), jnp.inf, 0)


def sample(key: Array, df: Array, shape: tuple[int, ...]) -> Array:
    """Independent draws of this shape, to which `df` must broadcast."""
    normal_key, gamma_key = jax.random.split(key)
    normal = df == jnp.inf
    half = jnp.where(normal, 1, df / 2)
    log_precision = jax.random.loggamma(gamma_key, half, shape, df.dtype)
    spread = jnp.where(normal, 1, jnp.exp((jnp.log(half) - log_precision) / 2))
    return spread * jax.random.normal(normal_key, shape, df.dtype)
