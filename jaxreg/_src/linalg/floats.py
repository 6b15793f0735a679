"""Facts about floating point that the solvers lean on."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def epsilon(like: Array) -> float:
    """The spacing of this array's floats at one."""
    return float(jnp.finfo(like.dtype).eps)


def worst(errors: Array, axis: int | None = None) -> Array:
    """The largest magnitude, or NaN if there is one.

    Any check that a NaN must fail needs this: on the CPU, `max` skips NaN in 4,096 entries or more.
    """
    largest = jnp.abs(errors).max(axis=axis, initial=0)
    return jnp.where(jnp.isnan(errors).any(axis=axis), jnp.nan, largest)


def ranks(values: Array) -> Array:
    """Integers in the order of the values, with every negative one as zero and NaN above all.

    On the CPU, `argmax` and `argmin` take a fifth of the time for these that they take for floats.
    """
    bits = _bits(jnp.where(values < 0, 0, values))
    return bits & jnp.iinfo(bits.dtype).max


def _bits(values: Array) -> Array:
    return lax.bitcast_convert_type(values, jnp.dtype(f"int{jnp.finfo(values.dtype).bits}"))


def power_of_two(size: Array) -> Array:
    """The power of two in `(size/2, size]`, or one for zero. Dividing by it is exact."""
    info, bits = jnp.finfo(size.dtype), _bits(size)
    power = lax.bitcast_convert_type((bits >> info.nmant) << info.nmant, size.dtype)
    # Capped so that the reciprocal is a normal number too.
    return jnp.where(power > 0, jnp.minimum(power, 1 / info.tiny), 1)


def row_units(vectors: Array) -> Array:
    """A power of two near the size of each vector, with its axis kept.

    A cotangent may have any size, and on a tiny one the products within a solve would underflow.
    """
    return power_of_two(jnp.abs(vectors).max(axis=-1, keepdims=True))


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` rounded, and exactly what the rounding lost (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def inverse_root(value: Array) -> Array:
    """`1/√value`, and zero where the value is zero."""
    return jnp.where(value > 0, 1 / jnp.sqrt(jnp.where(value > 0, value, 1)), 0)


def row_norms(matrix: Array) -> Array:
    """The length of each row, without overflow, and with a derivative of zero at zero."""
    unit = power_of_two(jnp.abs(lax.stop_gradient(matrix)).max(axis=-1, initial=0))
    squares = jnp.square(matrix / unit[..., None]).sum(axis=-1)
    return unit * squares * inverse_root(squares)


@jax.custom_jvp
def quotient(numerator: Array | float, denominator: Array) -> Array:
    """`numerator / denominator`, whose first two derivatives hold wherever its square is a float.

    JAX's own second derivative cubes the denominator, and in float32 is silently wrong from 1e10.
    """
    return numerator / denominator


@quotient.defjvp
def _quotient_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    value = quotient(*primals)
    return value, tangents[0] / primals[1] - value * (tangents[1] / primals[1])


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, and zero wherever the numerator is zero."""
    return jnp.where(numerator == 0, 0, numerator / denominator)
