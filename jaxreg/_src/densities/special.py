"""Special functions whose values and derivatives stay accurate in the tails.

A branch that is not taken is fed a harmless argument: otherwise its infinite
derivative, times a zero cotangent, would make the whole gradient NaN.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, erfc, gammaincc, gammaln

LOG_2PI = math.log(2 * math.pi)


def promote(*values: Any) -> list[Array]:
    """Convert to arrays of one float dtype, at least float32."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    return [array.astype(dtype) for array in arrays]


def magnitude(x: Array) -> Array:
    """|x|, with slope 0 at 0."""
    return x * jnp.sign(x)


def times(factor: Array, x: Array) -> Array:
    """The product, with 0 · ∞ = 0."""
    return factor * jnp.where((factor == 0) & jnp.isinf(x), 0, x)


def _decay(x: Array) -> Array:
    """exp(-|x|), differentiated at 0 as exp(x)."""
    return jnp.exp(jnp.where(x > 0, -x, x))


def softplus_excess(x: Array) -> Array:
    """log(1 + exp(x)) - max(x, 0), which is even."""
    return jnp.log1p(_decay(x))


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)). JAX's own has a slope of exactly 0 beyond x = 37."""
    return jnp.where(x > 0, 1, _decay(x)) / (1 + _decay(x))


def log1p_square(x: Array) -> Array:
    """log(1 + x²), even where x² overflows."""
    large = jnp.abs(x) > 1
    outer = jnp.where(large, jnp.abs(x), 1)
    return 2 * jnp.log(outer) + jnp.log1p(jnp.where(large, 1 / outer, x) ** 2)


def asymptotic_from(x: Array) -> int:
    """The argument from which five terms of Stirling's series are exact."""
    return 16 if x.dtype == jnp.float64 else 4


def odd_series(coefficients: tuple[float, ...], x: Array) -> Array:
    """c₀x + c₁x³ + c₂x⁵ + ..., by Horner's rule."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x**2 + coefficient
    return total * x


@jax.custom_jvp
def poisson_log_mass(count: Array, log_rate: Array) -> Array:
    """count · log_rate - exp(log_rate) - log(count!).

    For large counts these terms nearly cancel, so there it is written as the deviance
    from a rate equal to the count, and Stirling's series.
    """
    # gammaln(1) misses 0 by a rounding error, which would swamp a tiny rate.
    log_factorial = jnp.where(count == 0, 0, gammaln(count + 1))
    direct = times(count, log_rate) - jnp.exp(log_rate) - log_factorial
    excess = log_rate - jnp.log(count)
    series = odd_series((1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188), 1 / count)
    peak = -(LOG_2PI + jnp.log(count)) / 2 - series
    centred = peak - count * (jnp.expm1(excess) - excess)
    return jnp.where(count < asymptotic_from(count), direct, centred)


@poisson_log_mass.defjvp
def _poisson_log_mass_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (count, log_rate), (d_count, d_log_rate) = primals, tangents
    by_count = jnp.where(jnp.isinf(log_rate), 0, log_rate) - digamma(count + 1)
    by_log_rate = count - jnp.exp(log_rate)
    return poisson_log_mass(*primals), by_count * d_count + by_log_rate * d_log_rate


def poisson_cdf(count: Array, log_rate: Array) -> Array:
    """P(y ≤ count). JAX's incomplete gamma is slow and inexact for large counts."""
    shape = count + 1
    large = shape > 200
    rate = jnp.minimum(jnp.exp(log_rate), 1e3)
    exact = gammaincc(jnp.where(large, 1, shape), rate)

    # Temme's uniform expansion (DLMF 8.12), with its coefficients as power series.
    excess = log_rate - jnp.log(shape)
    deviance = jnp.maximum(jnp.expm1(excess) - excess, 0)
    eta = jnp.clip(jnp.sign(excess) * jnp.sqrt(2 * deviance), -2, 2)
    first = -1 / 3 + eta * (1 / 12 + eta * (-2 / 135 + eta * (1 / 864 + eta / 2835)))
    second = -1 / 540 + eta * (-1 / 288 + eta / 378)
    height = jnp.exp(-shape * deviance) / jnp.sqrt(2 * math.pi * shape)
    uniform = erfc(eta * jnp.sqrt(shape / 2)) / 2 + height * (first + second / shape)
    return jnp.where(large, uniform, exact)


def elastic_log_normaliser(l1: Array, l2: Array) -> Array:
    """log ∫ exp(-l1 |t| - l2 t²/2) dt, where l1 and l2 are not both 0."""
    near_laplace = l1 > 5 * jnp.sqrt(l2)

    # Laplace's continued fraction for Mills' ratio, which is exact at l2 = 0.
    rate = jnp.where(near_laplace, l1, 1)
    ratio = jnp.where(near_laplace, l2, 0) / rate / rate
    fraction = jnp.ones_like(ratio)
    for depth in range(24, 0, -1):
        fraction = 1 + depth * ratio / fraction
    laplace = jnp.log(2 / rate) - jnp.log(fraction)

    precision = jnp.where(near_laplace, 1, l2)
    shift = jnp.where(near_laplace, 0, l1) / jnp.sqrt(2 * precision)
    normal = (LOG_2PI - jnp.log(precision)) / 2 + shift**2 + jnp.log(erfc(shift))
    return jnp.where(near_laplace, laplace, normal)
