"""Basis expansions, which turn inputs into the columns of X."""

import functools
import math
import numbers
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.inputs import as_array, cast, float_dtype
from jaxreg._src.narrowing import check_narrowing

MAX_COLUMNS = 10**7
"""The most columns in a basis."""


def polynomial(x: ArrayLike, degree: int, *, constant: bool = False) -> Array:
    """Every monomial `Π xⱼ^kⱼ` with `1 ≤ Σ kⱼ ≤ degree`, in scikit-learn's order.

    Args:
        x: The inputs, (n,) or (n, d).
        degree: The largest total degree, a Python integer.
        constant: Whether to put a column of ones first.

    Returns:
        A matrix of n rows and `C(d + degree, d) - 1` columns, plus the constant.

    Examples:
        >>> from jaxreg import bases
        >>> print(bases.polynomial([[2.0, 3.0]], 2))
        [[2. 3. 4. 6. 9.]]
    """
    inputs, degree = _as_inputs("x", x), _as_count("degree", degree)
    _check_products(inputs.shape, degree)
    return _polynomial(_narrowed("x", inputs), degree, constant)


def chebyshev(
    x: ArrayLike,
    degree: int,
    *,
    domain: tuple[ArrayLike, ArrayLike],
    constant: bool = False,
) -> Array:
    """Every product `Π T_kⱼ(uⱼ)` of Chebyshev polynomials, in `polynomial`'s order.

    Here u is x with `domain` mapped onto [-1, 1]. With the constant, the columns span
    the same functions as `polynomial`'s, and are far better conditioned.

    Args:
        x: The inputs, (n,) or (n, d). Outside the domain, the polynomials continue.
        degree: The largest total degree, a Python integer.
        domain: `(low, high)`, each a scalar or (d,). Use the same for new inputs.
        constant: Whether to put a column of ones first.

    Returns:
        A matrix of n rows and `C(d + degree, d) - 1` columns, plus the constant.

    Examples:
        >>> from jaxreg import bases
        >>> print(bases.chebyshev([7.5], 3, domain=(0, 10)))
        [[ 0.5 -0.5 -1. ]]
    """
    inputs, degree = _as_inputs("x", x), _as_count("degree", degree)
    _check_products(inputs.shape, degree)
    if not hasattr(domain, "__len__") or len(domain) != 2:
        raise ValueError(
            f"domain is {domain}, but must be a pair. Pass (low, high), where each is "
            "a scalar or has one value for each input."
        )
    inputs = _narrowed("x", inputs)
    with jax.ensure_compile_time_eval():
        low, high = (
            _as_setting("domain", end, inputs.shape[1], "input", inputs.dtype) for end in domain
        )
        span = high - low
    valid = _positive("domain's high - low", span, "Pass domain=(low, high).")
    unit = checks.poison(((inputs - low) - (high - inputs)) / jnp.asarray(span), valid)
    return _chebyshev(unit, degree, constant)


def radial(x: ArrayLike, centers: ArrayLike, width: ArrayLike) -> Array:
    """Gaussian bumps, `exp(-|x - c|² / (2 width²))` for each centre c.

    Args:
        x: The inputs, (n,) or (n, d).
        centers: The centres, (m,) or (m, d).
        width: A positive scalar, or (m,) with one for each centre.

    Returns:
        A matrix of shape (n, m).

    Examples:
        >>> from jaxreg import bases
        >>> print(f"{bases.radial([1.0], centers=[0.0, 1.0], width=1.0)[0, 0]:.4f}")
        0.6065
    """
    inputs, points = _as_inputs("x", x), _as_inputs("centers", centers)
    if points.shape[1] != inputs.shape[1]:
        raise ValueError(
            f"centers has {points.shape[1]} coordinates, but x has {inputs.shape[1]}. "
            f"Pass centers of shape (m, {inputs.shape[1]})."
        )
    _check_size(len(inputs), len(points), "Use fewer centres.")
    inputs = _narrowed("x", inputs)
    points = cast(points, inputs.dtype)
    width = _as_setting("width", width, len(points), "centre", inputs.dtype)
    checks.enforce(lambda: [checks.require("centers", points, checks.FINITE, "Drop that centre.")])
    valid = _positive("width", width, "The spacing of the centres is a good choice.")
    return _radial(inputs, points, checks.poison(width, valid))


def fourier(x: ArrayLike, order: int, *, period: ArrayLike) -> Array:
    """`sin(2πkx / period)` and then `cos(2πkx / period)`, for each k = 1, ..., order.

    Args:
        x: The inputs, (n,) or (n, d).
        order: The number of harmonics, a Python integer.
        period: A positive scalar, or (d,) with one for each input.

    Returns:
        A matrix of shape (n, 2 · order · d), whose columns come input by input.

    Examples:
        >>> from jaxreg import bases
        >>> print(bases.fourier([0.0], 2, period=24))
        [[0. 1. 0. 1.]]
    """
    inputs, order = _as_inputs("x", x), _as_count("order", order)
    _check_size(len(inputs), 2 * order * inputs.shape[1], "Lower the order.")
    inputs = _narrowed("x", inputs)
    period = _as_setting("period", period, inputs.shape[1], "input", inputs.dtype)
    valid = _positive("period", period, "It is the length of a cycle, in units of x.")
    return _fourier(inputs, checks.poison(period, valid), order)


@functools.partial(jax.jit, static_argnames=("degree", "constant"))
def _polynomial(x: Array, degree: int, constant: bool) -> Array:
    def multiply(power: Array, _: None) -> tuple[Array, Array]:
        return power * x, power

    _, powers = jax.lax.scan(multiply, jnp.ones_like(x), length=degree + 1)
    return _products(powers, constant)


@functools.partial(jax.jit, static_argnames=("degree", "constant"))
def _chebyshev(u: Array, degree: int, constant: bool) -> Array:
    def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        current, following = pair
        return (following, 2 * u * following - current), current

    _, polynomials = jax.lax.scan(recur, (jnp.ones_like(u), u), length=degree + 1)
    return _products(polynomials, constant)


@jax.jit
def _radial(x: Array, centers: Array, width: Array) -> Array:
    # Expanding the square into a matmul would cancel for inputs far from the origin.
    offsets = (x[:, None] - centers[None]) / width.reshape(1, -1, 1)
    return jnp.exp(-jnp.sum(offsets**2, axis=-1) / 2)


@functools.partial(jax.jit, static_argnames="order")
def _fourier(x: Array, period: Array, order: int) -> Array:
    # The remainder is exact, so the phase keeps its digits after many periods.
    period = period.reshape(1, -1)
    phase = 2 * jnp.pi * jnp.fmod(x, period) / period
    angles = phase[..., None] * jnp.arange(1, order + 1, dtype=x.dtype)
    waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1)
    return waves.reshape(len(x), 2 * order * x.shape[1])


def _products(factors: Array, constant: bool) -> Array:
    """Multiply out `factors[k, :, j]`, input j's function of degree k."""
    degree, n, d = len(factors) - 1, *factors.shape[1:]
    terms = [
        term for total in range(0 if constant else 1, degree + 1) for term in _terms(total, 0, d)
    ]
    # Position 0 holds a function of degree 0, so it pads a term with ones.
    positions = np.zeros((max(1, min(degree, d)), len(terms)), np.int32)
    for column, term in enumerate(terms):
        positions[: len(term), column] = term
    table = factors.transpose(1, 0, 2).reshape(n, (degree + 1) * d)
    return functools.reduce(jnp.multiply, (table[:, row] for row in positions))


def _terms(total: int, first: int, d: int) -> Iterator[tuple[int, ...]]:
    """Each product of this total degree in inputs from `first`, as positions kd + j."""
    if total == 0:
        yield ()
        return
    for j in range(first, d):
        for k in range(total, 0, -1) if j < d - 1 else (total,):
            for rest in _terms(total - k, j + 1, d):
                yield (k * d + j, *rest)


def _as_inputs(name: str, value: Any) -> Any:
    array = as_array(name, value)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be (n,) or (n, d) with d ≥ 1. "
            "Pass one row for each point, and use jax.vmap for a batch."
        )
    return array[:, None] if array.ndim == 1 else array


def _narrowed(name: str, array: Any) -> Array:
    dtype = float_dtype(array)
    check_narrowing(name, array, dtype)
    return cast(array, dtype)


def _as_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or value < 0:
        raise ValueError(
            f"{name} is {value}, but must be a non-negative Python integer. It sets "
            "the number of columns, so try several in a Python loop, not in jax.vmap."
        )
    return int(value)


def _as_setting(name: str, value: Any, count: int, each: str, dtype: np.dtype) -> Array:
    array = as_array(name, value)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be a scalar or ({count},), one "
            f"for each {each}. Use jax.vmap to try several."
        )
    return cast(array, dtype)


def _positive(name: str, value: Array, cure: str) -> Array:
    """Whether a setting is positive and finite; if it is concrete, it must be."""
    with jax.ensure_compile_time_eval():
        requirement = checks.require(name, value, checks.POSITIVE, cure)
    checks.enforce(lambda: [requirement])
    return requirement.holds


def _check_products(shape: tuple[int, int], degree: int) -> None:
    n, d = shape
    # Capping the lower index keeps this instant, and the count far past the limit.
    columns = math.comb(d + degree, min(d, degree, 64))
    _check_size(n, columns, "Lower the degree, or expand fewer inputs together.")


def _check_size(n: int, columns: int, cure: str) -> None:
    checks.check_size("columns in the basis", columns, cure, limit=MAX_COLUMNS)
    checks.check_size("entries in the basis", n * columns, cure)
