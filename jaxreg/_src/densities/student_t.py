"""The standard Student-t distribution, for any df > 0; df = ∞ is the normal."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp, ndtr, ndtri

from jaxreg._src.densities.special import LOG_2PI, asymptotic_from, log1p_square, odd_series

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


def joint_log_density(distance: Array, df: Array, size: int) -> Array:
    """log p(z) of the spherical Student-t in `size` dimensions, where ‖z‖² is `distance`."""
    normal = df == jnp.inf
    finite, steps = jnp.where(normal, 1, df), jnp.arange(size, dtype=df.dtype)
    # Each coordinate given those before it is a Student-t with one more degree of freedom.
    peak = jnp.sum(_log_peak(finite + steps) + jnp.log1p(steps / finite) / 2)
    heavy = peak - (finite + size) / 2 * jnp.log1p(distance / finite)
    return jnp.where(normal, -(distance + size * LOG_2PI) / 2, heavy)


def variance(scale: Array, df: Array) -> Array:
    """The variance of `scale` times the variable, which is infinite when df ≤ 2."""
    heavy = df <= 2
    inflation = 1 + 2 / (jnp.where(heavy, 3, df) - 2)
    return scale**2 * inflation + jnp.where(heavy & (scale != 0), jnp.inf, 0)


def stddev(scale: Array, df: Array) -> Array:
    """The root of `variance`, without squaring a scale that would overflow."""
    heavy = df <= 2
    finite = scale * jnp.sqrt(variance(jnp.ones_like(df), jnp.where(heavy, jnp.inf, df)))
    return jnp.where(heavy & (scale > 0), jnp.inf, finite)


def sample(key: Array, df: Array, shape: tuple[int, ...]) -> Array:
    """Independent draws of this shape, to which `df` must broadcast."""
    normal_key, gamma_key = jax.random.split(key)
    return sample_stretch(gamma_key, df, shape) * jax.random.normal(normal_key, shape, df.dtype)


def sample_stretch(key: Array, df: Array, shape: tuple[int, ...]) -> Array:
    """Draws of √(df / χ²), the factor that turns a normal variable into a Student-t."""
    normal = df == jnp.inf
    half = jnp.where(normal, 1, df / 2)
    log_precision = jax.random.loggamma(key, half, shape, df.dtype)
    return jnp.where(normal, 1, jnp.exp((jnp.log(half) - log_precision) / 2))


def upper_quantile(tail: Array, df: Array) -> Array:
    """The t for which P(T > t) = tail ≤ ½, differentiable in both arguments.

    With t = √df sinh(u), the density of u is proportional to cosh(u)^-df. That is
    log-concave, so Newton's method on the log of its tail converges from any start.
    """
    z = -ndtri(tail)
    normal, improper = df > 1e4 / jnp.finfo(df.dtype).eps, df == 0
    df = jnp.where(normal | improper, 1, df)
    log_peak = _log_peak(df) + jnp.log(df) / 2

    def newton_step(_: int, u: Array) -> Array:
        ratio = _mills_ratio(u, df)
        log_tail = log_peak - df * _log_cosh_ratio(jnp.zeros_like(u), u) + jnp.log(ratio)
        return u + ratio * (log_tail - jnp.log(tail))

    # The start gives u the same fall in log-density as the normal quantile has.
    fall = jax.lax.stop_gradient(z**2 / (2 * df))
    start = fall + jnp.log1p(jnp.sqrt(-jnp.expm1(-2 * fall)))
    u = jax.lax.fori_loop(0, 6, newton_step, start)
    return jnp.where(normal, z, jnp.where(improper, jnp.inf, jnp.sqrt(df) * jnp.sinh(u)))


def _log_cosh_ratio(u: Array, v: Array) -> Array:
    """log(cosh(u + v) / cosh(u)), to full relative accuracy for any u, v ≥ 0."""
    slope, small = jnp.tanh(u), jnp.where(v < 1, v, 1)
    near = jnp.log1p(2 * jnp.sinh(small / 2) ** 2 + slope * jnp.sinh(small))
    far = v + jnp.log((1 + slope + (1 - slope) * jnp.exp(-2 * v)) / 2)
    return jnp.where(v < 1, near, far)


def _mills_ratio(u: Array, df: Array) -> Array:
    """The tail beyond u over the density at u, by double-exponential quadrature."""
    u, df, count = u[..., None], df[..., None], 96
    width = jax.lax.stop_gradient(1 / (1 + df * jnp.tanh(u) + jnp.sqrt(df)))
    step = jax.lax.stop_gradient(7.6 + jnp.log1p(1 / df)) / count
    nodes = step * jnp.arange(count, dtype=u.dtype) - 3.6
    v = width * jnp.exp(nodes - jnp.exp(-nodes))
    weights = step * v * (1 + jnp.exp(-nodes))
    return jnp.sum(weights * jnp.exp(-df * _log_cosh_ratio(u, v)), axis=-1)


def blurred_upper_quantile(tail: Array, df: Array, scale: Array, blur: Array) -> Array:
    """The upper quantile of `scale` · T + `blur` · Z, for a standard normal Z.

    Given its gamma-distributed precision, T is normal, and so is the sum. The
    trapezoidal rule averages over the log of that precision.
    """
    half = jnp.minimum(df / 2, 1 / jnp.finfo(df.dtype).eps)[..., None]
    reach = jax.lax.stop_gradient(36 / half + 8.5 / jnp.sqrt(half))
    reach = jnp.minimum(reach, -jnp.log(jnp.finfo(df.dtype).tiny))
    grid = (reach + jnp.log1p(reach)) * jnp.linspace(0, 1, 256, dtype=df.dtype) - reach
    log_weights = half * (grid - jnp.expm1(grid))
    weights = jnp.exp(log_weights - logsumexp(log_weights, axis=-1, keepdims=True))
    spread = jnp.hypot(blur[..., None], scale[..., None] * jnp.exp(-grid / 2))

    def newton_step(_: int, x: Array) -> Array:
        z = x[..., None] / spread
        beyond = jnp.sum(weights * ndtr(-z), axis=-1)
        density = jnp.sum(weights * jnp.exp(-(z**2 + LOG_2PI) / 2) / spread, axis=-1)
        return x + (beyond - tail) / density

    # The tail is convex, so Newton's method rises monotonically from a lower bound.
    start = jnp.maximum(scale * upper_quantile(tail, df), -blur * ndtri(tail))
    return jax.lax.fori_loop(0, 16, newton_step, jax.lax.stop_gradient(start))
