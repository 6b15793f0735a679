"""The distribution of a prediction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxreg._src import checks
from jaxreg._src.densities import likelihoods
from jaxreg._src.densities.density_checks import LIKELIHOODS, as_likelihood
from jaxreg._src.inputs import as_array, as_scalar, cast
from jaxreg._src.precision import compiled
from jaxreg._src.prediction import laws
from jaxreg._src.pytree import pytree

LOCATION_FAMILIES = (likelihoods.Normal, likelihoods.StudentT)
"""The likelihoods whose mean is the predictor itself."""

_LEVEL = checks.Rule(lambda x: (x > 0) & (x < 1), "strictly between 0 and 1")
# A fit may report a scale of 0 (it is exact) or NaN (its input was invalid).
_NOT_NEGATIVE = checks.Rule(lambda x: ~(x < 0), "positive")


@pytree("jaxreg")
class Predictive:
    """The distribution of the prediction at each of n rows, taken one row at a time.

    `Fit.predictive` and `Posterior.predictive` return it. Every array is (..., n),
    led by the axes that `jax.vmap` gave the fit.

    Examples:
        >>> import jaxreg
        >>> fit = jaxreg.least_squares([[0], [0], [1], [1]], [0.0, 2.0, 4.0, 6.0])
        >>> lower, upper = fit.predictive([[1]]).interval(0.95)
        >>> print(f"{lower[0]:.2f} to {upper[0]:.2f}")
        3.04 to 6.96
    """

    _law: laws.Law

    @property
    def mean(self) -> Array:
        """The mean; for a Student-t with `df ≤ 1`, which has none, its centre."""
        return _evaluate(self._law, "mean")

    @property
    def variance(self) -> Array:
        """The variance, which for a Student-t is infinite when `df ≤ 2`."""
        return _evaluate(self._law, "variance")

    @property
    def stddev(self) -> Array:
        """The square root of `variance`."""
        return _evaluate(self._law, "stddev")

    @property
    def scale(self) -> Array:
        """The scale of a Student-t, and `stddev` for any other distribution."""
        return self._law.scale if isinstance(self._law, laws.Student) else self.stddev

    @property
    def df(self) -> Array:
        """The degrees of freedom of a Student-t, and infinity for any other."""
        if isinstance(self._law, laws.Student):
            return self._law.df
        return jnp.full(self._law.loc.shape[:-1], jnp.inf, self._law.loc.dtype)

    def log_prob(self, y: ArrayLike) -> Array:
        """The log-density of each row's `y`, which broadcasts against `mean`."""
        loc = self._law.loc
        targets = cast(as_array("y", y), loc.dtype)
        _check_targets(targets.shape, loc.shape)
        return _log_prob(self._law, targets)

    def interval(self, level: ArrayLike) -> tuple[Array, Array]:
        """`(lower, upper)`: the quantiles at `(1 ∓ level) / 2`.

        For classes and counts both ends are included, so the interval holds at least
        `level` of the probability.
        """
        tail = tail_probability(level, self._law.loc.dtype)
        return _evaluate(self._law, "interval", tail)

    def sample(self, key: Array, shape: Sequence[int] = ()) -> Array:
        """Draws of shape `(*shape, ..., n)`, independent from row to row.

        For whole curves, push draws of `Posterior.sample` through `Model.predict`.
        """
        return _sample(self._law, key, np.broadcast_shapes(shape))

    def __repr__(self) -> str:
        return f"Predictive(shape={getattr(self._law.loc, 'shape', None)})"


def student(loc: Array, scale: ArrayLike, df: ArrayLike) -> Predictive:
    """`loc + scale · T` for a Student-t variable T, which is normal if `df` is ∞.

    `loc` is (..., n), `scale` broadcasts to it, and `df` is (), (...) or (..., n).
    """
    loc = jnp.asarray(loc)
    scale = jnp.broadcast_to(jnp.asarray(scale, loc.dtype), loc.shape)
    return Predictive(laws.Student(loc, scale, _per_lane(df, loc)))


def plug_in(likelihood: Any, eta: Array) -> Predictive:
    """The likelihood at a known predictor.

    `eta` is (..., n), and the likelihood's leaves have the same leading axes.
    """
    return over_lanes(_plug_in, eta.ndim - 1)(_with_lanes(likelihood, eta), eta)


def marginal(likelihood: Any, eta_mean: Array, eta_stddev: Array, noise: bool) -> Predictive:
    """The likelihood, or without `noise` its mean, under a Gaussian predictor.

    Both arrays are (..., n), and the likelihood's leaves have the same leading axes.
    """
    build = over_lanes(functools.partial(_marginal, noise=noise), eta_mean.ndim - 1)
    return build(_with_lanes(likelihood, eta_mean), eta_mean, eta_stddev)


def tail_probability(level: Any, dtype: DTypeLike) -> Array:
    """`(1 - level) / 2`, or NaN if a traced level is invalid."""
    cure = "Pass 0.95 for a 95% interval."
    # A host level is subtracted in float64: float32 cannot tell 1 - 1e-8 from 1.
    wide = dtype if isinstance(level, jax.Array) else np.float64
    level = as_scalar("level", level, wide)
    if not isinstance(level, jax.Array) and 0 < level < 1:
        return cast((1 - level) / 2, dtype)
    checks.enforce(lambda: [checks.require("level", level, _LEVEL, cure)])
    return checks.poison((1 - level) / 2, _LEVEL.test(level))


def over_lanes(fn: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`fn` mapped over `count` leading axes of all its arguments."""
    for _ in range(count):
        fn = jax.vmap(fn)
    return fn


def _plug_in(likelihood: Any, eta: Array) -> Predictive:
    likelihood, eta = _checked(likelihood, eta)
    if isinstance(likelihood, LOCATION_FAMILIES):
        return student(eta, likelihood.scale, getattr(likelihood, "df", jnp.inf))
    return Predictive(laws.PlugIn(likelihood, eta))


def _marginal(likelihood: Any, mean: Array, stddev: Array, noise: bool) -> Predictive:
    if not noise and isinstance(likelihood, LOCATION_FAMILIES):
        return student(mean, stddev, jnp.inf)
    likelihood, mean = _checked(likelihood, mean)
    if isinstance(likelihood, likelihoods.Normal):
        return student(mean, jnp.hypot(stddev, likelihood.scale), jnp.inf)
    law = laws.Mixture if noise else laws.MeanResponse
    return Predictive(law(likelihood, mean, stddev))


def _checked(likelihood: Any, eta: Array) -> tuple[Any, Array]:
    """The likelihood for these rows, and the predictor, NaN if that is invalid."""
    if type(likelihood) not in LIKELIHOODS:
        return as_likelihood(likelihood, len(eta), eta.dtype), eta
    for name, value in vars(likelihood).items():
        if np.ndim(value) == 1 and len(value) != len(eta):
            raise ValueError(
                f"The likelihood's {name} has {len(value)} rows, but X has {len(eta)}. "
                f"Pass likelihood= with a {name} for the new rows."
            )
    likelihood = as_likelihood(likelihood, len(eta), eta.dtype)

    def requirements() -> list[checks.Requirement]:
        cure = "Pass likelihood= with valid values."
        return [
            checks.require(f"likelihood.{name}", value, _NOT_NEGATIVE, cure)
            for name, value in vars(likelihood).items()
        ]

    checks.enforce(requirements)
    return checks.poison((likelihood, eta), checks.all_hold(requirements()))


def _per_lane(value: ArrayLike, eta: Array) -> Array:
    """Give a scalar the leading axes of `eta`."""
    array = jnp.asarray(value, eta.dtype)
    return jnp.broadcast_to(array, eta.shape[:-1]) if array.ndim == 0 else array


def _with_lanes(likelihood: Any, eta: Array) -> Any:
    """Give a built-in likelihood's scalars the leading axes of `eta`."""
    if eta.ndim == 1 or type(likelihood) not in LIKELIHOODS:
        return likelihood
    return jax.tree.map(lambda leaf: _per_lane(leaf, eta), likelihood)


def _check_targets(shape: tuple[int, ...], rows: tuple[int, ...]) -> None:
    column = shape == (rows[-1], 1) and rows[-1] > 1
    pairs = list(zip(reversed(shape), reversed(rows), strict=False))
    if column or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(
            f"y has shape {shape}, but the predictions have shape {rows}. Pass one "
            "value for each row."
        )


@functools.partial(compiled, static=["method"])
def _evaluate(law: laws.Law, method: str, *shared: Array) -> Any:
    """Call a method in every lane, with the same arguments."""
    call = over_lanes(lambda lane: getattr(lane, method)(*shared), law.loc.ndim - 1)
    return call(law)


@compiled
def _log_prob(law: laws.Law, y: Array) -> Array:
    y = jnp.broadcast_to(y, jnp.broadcast_shapes(y.shape, law.loc.shape))
    lanes = over_lanes(type(law).log_prob, law.loc.ndim - 1)
    return over_lanes(lambda y: lanes(law, y), y.ndim - law.loc.ndim)(y)


@functools.partial(compiled, static=["shape"])
def _sample(law: laws.Law, key: Array, shape: tuple[int, ...]) -> Array:
    keys = jax.random.split(key, (*shape, *law.loc.shape[:-1]))
    lanes = over_lanes(type(law).sample, law.loc.ndim - 1)
    return over_lanes(lambda keys: lanes(law, keys), len(shape))(keys)
