"""The distributions behind `Predictive`, each over the n rows of one fit."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxreg._src.densities import student_t
from jaxreg._src.densities.likelihoods import Bernoulli, Poisson, StudentT
from jaxreg._src.densities.special import LOG_2PI, poisson_cdf
from jaxreg._src.prediction.quadrature import Rule, gaussian_rule
from jaxreg._src.pytree import pytree

Interval = tuple[Array, Array]


class Law(abc.ABC):
    """A distribution for each row. `loc` is (n,), and `y` ends in n."""

    loc: Array

    @abc.abstractmethod
    def mean(self) -> Array:
        """The mean of each row."""

    @abc.abstractmethod
    def variance(self) -> Array:
        """The variance of each row."""

    @abc.abstractmethod
    def log_prob(self, y: Array) -> Array:
        """The log-density of each row."""

    @abc.abstractmethod
    def interval(self, tail: Array) -> Interval:
        """The quantiles at `tail` and `1 - tail`."""

    @abc.abstractmethod
    def sample(self, key: Array) -> Array:
        """One draw for each row."""

    def stddev(self) -> Array:
        """The standard deviation of each row."""
        return jnp.sqrt(self.variance())


@pytree()
class Student(Law):
    """`loc + scale · T`, for a Student-t variable T; normal if `df` is infinite."""

    loc: Array
    scale: Array
    df: Array

    def mean(self) -> Array:
        """The centre, which is the mean if df > 1."""
        return self.loc

    def variance(self) -> Array:
        """scale² df / (df - 2)."""
        return student_t.variance(self.scale, self.df)

    def stddev(self) -> Array:
        """scale √(df / (df - 2))."""
        return student_t.stddev(self.scale, self.df)

    def log_prob(self, y: Array) -> Array:
        """The log-density, which is ±∞ where an exact fit left a scale of 0."""
        exact = self.scale == 0
        scale = jnp.where(exact, 1, self.scale)
        density = student_t.log_density((y - self.loc) / scale, self.df)
        spike = jnp.where(y == self.loc, jnp.full_like(self.loc, jnp.inf), -jnp.inf)
        return density - jnp.log(scale) + jnp.where(exact, spike, 0)

    def interval(self, tail: Array) -> Interval:
        """loc ± scale · t."""
        half_width = self.scale * student_t.upper_quantile(tail, self.df)
        return self.loc - half_width, self.loc + half_width

    def sample(self, key: Array) -> Array:
        """One draw for each row."""
        return self.loc + self.scale * student_t.sample(key, self.df, self.loc.shape)


@pytree()
class PlugIn(Law):
    """A likelihood at the known predictor `loc`."""

    likelihood: Any
    loc: Array

    def mean(self) -> Array:
        """The likelihood's mean."""
        return self.likelihood.mean(self.loc)

    def variance(self) -> Array:
        """The likelihood's variance."""
        return _method(self.likelihood, "variance", "eta")(self.loc)

    def log_prob(self, y: Array) -> Array:
        """The likelihood's log-density."""
        return self.likelihood.log_prob(y, self.loc)

    def interval(self, tail: Array) -> Interval:
        """Exact quantiles of a class or a count."""
        return _discrete_interval(
            self, tail, (self.loc, self.loc), lambda k: poisson_cdf(k, self.loc)
        )

    def sample(self, key: Array) -> Array:
        """The likelihood's draw."""
        return _method(self.likelihood, "sample", "key, eta")(key, self.loc)


@pytree()
class MeanResponse(Law):
    """`likelihood.mean(eta)`, for a monotonic mean and eta ~ N(loc, spread²)."""

    likelihood: Any
    loc: Array
    spread: Array

    def mean(self) -> Array:
        """E[mean(eta)]."""
        if isinstance(self.likelihood, Poisson):
            return jnp.exp(self.loc + self.spread**2 / 2)
        if isinstance(self.likelihood, StudentT):
            return self.loc
        return self.rule().mean(self.likelihood.mean)

    def variance(self) -> Array:
        """Var[mean(eta)]."""
        mean = self.mean()
        if isinstance(self.likelihood, Poisson):
            return mean**2 * jnp.expm1(self.spread**2)
        return self.rule().mean(lambda eta: (self.likelihood.mean(eta) - mean) ** 2)

    def log_prob(self, y: Array) -> Array:
        """The Gaussian's log-density at the inverse of the mean, and the Jacobian."""
        farthest = jnp.full_like(y, 25)
        first, last = self._at(-jnp.sinh(farthest)), self._at(jnp.sinh(farthest))
        inside = (jnp.minimum(first, last) < y) & (y < jnp.maximum(first, last))

        def halve(_: int, bracket: Interval) -> Interval:
            middle = (bracket[0] + bracket[1]) / 2
            short = (self._at(jnp.sinh(middle)) < y) == (first < last)
            return _narrowed(bracket, middle, short)

        root, _ = jax.lax.fori_loop(0, 60, halve, (-farthest, farthest))
        z = jnp.where(inside, jnp.sinh(root), 0)
        # Newton's steps leave the root where it is, and give it its derivatives.
        for _ in range(2):
            value, slope = jax.jvp(self._at, (z,), (jnp.ones_like(z),))
            z -= jnp.where(inside, value - y, 0) / slope
        _, slope = jax.jvp(self._at, (z,), (jnp.ones_like(z),))
        density = -(z**2 + LOG_2PI) / 2 - jnp.log(jnp.abs(slope))
        return jnp.where(inside | jnp.isnan(y + first), density + 0 * y, -jnp.inf)

    def interval(self, tail: Array) -> Interval:
        """The image of the predictor's interval; NaN where the mean turns within it."""
        steps = jnp.linspace(-1, 1, 17, dtype=tail.dtype)
        values = jax.vmap(self._at)(steps * ndtri(tail))
        low, high = jnp.sort(values[::16], axis=0)
        slack = 8 * jnp.finfo(tail.dtype).eps * jnp.maximum(abs(low), abs(high))
        turns = jnp.any((values < low - slack) | (values > high + slack), axis=0)
        return jnp.where(turns, jnp.nan, low), jnp.where(turns, jnp.nan, high)

    def sample(self, key: Array) -> Array:
        """One draw for each row."""
        return self._at(jax.random.normal(key, self.loc.shape, self.loc.dtype))

    def rule(self) -> Rule:
        """A quadrature rule refined about eta = 0, where a link function bends."""
        zero = jnp.zeros_like(self.loc)
        return gaussian_rule(self.loc, self.spread, zero, zero + 1)

    def _at(self, z: Array) -> Array:
        return self.likelihood.mean(self.loc + self.spread * z)


@pytree()
class Mixture(Law):
    """A likelihood averaged over eta ~ N(loc, spread²)."""

    likelihood: Any
    loc: Array
    spread: Array

    def mean(self) -> Array:
        """E[mean(eta)]."""
        return self._response().mean()

    def variance(self) -> Array:
        """E[variance(eta)] + Var[mean(eta)]."""
        response = self._response()
        if isinstance(self.likelihood, Poisson):
            return response.mean() + response.variance()
        if isinstance(self.likelihood, StudentT):
            return self.likelihood.variance(self.loc) + self.spread**2
        variance = _method(self.likelihood, "variance", "eta")
        return response.rule().mean(variance) + response.variance()

    def log_prob(self, y: Array) -> Array:
        """log E[p(y | eta)]."""
        return self._rule(y).log_mean_exp(lambda eta: self.likelihood.log_prob(y, eta))

    def interval(self, tail: Array) -> Interval:
        """Quantiles of the mixture."""
        if isinstance(self.likelihood, StudentT):
            df, scale = map(jnp.asarray, (self.likelihood.df, self.likelihood.scale))
            half_width = student_t.blurred_upper_quantile(tail, df, scale, self.spread)
            return self.loc - half_width, self.loc + half_width
        reach = -self.spread * ndtri(tail / 2)
        return _discrete_interval(
            self,
            tail,
            (self.loc - reach, self.loc + reach),
            lambda k: self._rule(k).mean(lambda eta: poisson_cdf(k, eta)),
        )

    def sample(self, key: Array) -> Array:
        """Draw a predictor, then a target."""
        eta_key, noise_key = jax.random.split(key)
        z = jax.random.normal(eta_key, self.loc.shape, self.loc.dtype)
        return PlugIn(self.likelihood, self.loc + self.spread * z).sample(noise_key)

    def _response(self) -> MeanResponse:
        return MeanResponse(self.likelihood, self.loc, self.spread)

    def _rule(self, y: Array) -> Rule:
        """A quadrature rule refined about the predictor that best explains `y`."""
        if isinstance(self.likelihood, Poisson):
            centre, width = jnp.log(y + 0.5), jax.lax.rsqrt(y + 0.5)
        elif isinstance(self.likelihood, Bernoulli):
            centre, width = jnp.zeros_like(y), jnp.ones_like(y)
        elif isinstance(self.likelihood, StudentT):
            centre, width = y, jnp.asarray(self.likelihood.scale)
        else:
            centre, width = self._peak(y)
        return gaussian_rule(self.loc, self.spread, centre, width)

    def _peak(self, y: Array) -> tuple[Array, Array]:
        """Where the slope of a user's log_prob in eta changes sign, and how sharply."""
        fixed, y = jax.lax.stop_gradient((self, y))
        slope = jax.grad(lambda eta: jnp.sum(fixed.likelihood.log_prob(y, eta)))

        def halve(_: int, bracket: Interval) -> Interval:
            middle = (bracket[0] + bracket[1]) / 2
            return _narrowed(bracket, middle, slope(middle) > 0)

        loc, reach = jnp.broadcast_to(fixed.loc, y.shape), 12 * fixed.spread
        centre, _ = jax.lax.fori_loop(0, 32, halve, (loc - reach, loc + reach))
        _, curvature = jax.jvp(slope, (centre,), (jnp.ones_like(centre),))
        width = jax.lax.rsqrt(jnp.abs(curvature))
        # A kink, or a likelihood without a peak, has no curvature to go by.
        return centre, jnp.where(width < fixed.spread, width, fixed.spread / 64)


def _discrete_interval(
    law: PlugIn | Mixture,
    tail: Array,
    log_rates: Interval,
    cdf: Callable[[Array], Array],
) -> Interval:
    """Quantiles of a class, or of a count with this `cdf` and range of log-rates."""
    mean = jax.lax.stop_gradient(law.mean())
    if isinstance(law.likelihood, Bernoulli):
        bounds = jnp.stack([1 - mean < tail, mean > tail]).astype(mean.dtype)
    elif isinstance(law.likelihood, Poisson):
        low, high = jnp.exp(jax.lax.stop_gradient(jnp.stack(log_rates)))
        # Bernstein's inequality leaves under half of the tail outside this bracket.
        surprise = jnp.log(2 / jax.lax.stop_gradient(tail))
        below = jnp.floor(low - jnp.sqrt(2 * surprise * low)) - 1
        above = jnp.ceil(high + jnp.sqrt(2 * surprise * high) + surprise)
        bracket = jnp.maximum(below, -1), above
        bounds = jax.vmap(lambda level: _least_count(cdf, level, bracket))(
            jnp.stack([tail, 1 - tail])
        )
    else:
        raise ValueError(
            f"{type(law.likelihood).__name__} has no known quantiles, so there is no "
            "exact interval. Take quantiles of sample(key, (10_000,)) over axis 0."
        )
    lower, upper = jnp.where(jnp.isnan(mean), jnp.nan, bounds)
    return lower, upper


def _least_count(cdf: Callable[[Array], Array], level: Array, bracket: Interval) -> Array:
    """The least whole k in (low, high] with cdf(k) ≥ level, by bisection."""

    def midpoint(bracket: Interval) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.floor(low / 2 + high / 2)
        divides = (low < middle) & (middle < high)
        return jnp.where(divides, middle, high), divides

    def halve(bracket: Interval) -> Interval:
        middle, divides = midpoint(bracket)
        return _narrowed(bracket, middle, divides & (cdf(middle) < level))

    return jax.lax.while_loop(lambda b: jnp.any(midpoint(b)[1]), halve, bracket)[1]


def _narrowed(bracket: Interval, middle: Array, short: Array) -> Interval:
    """The half of the bracket above `middle` where that falls short, else below."""
    low, high = bracket
    return jnp.where(short, middle, low), jnp.where(short, high, middle)


def _method(likelihood: Any, name: str, arguments: str) -> Callable[..., Array]:
    if not hasattr(likelihood, name):
        raise ValueError(
            f"{type(likelihood).__name__} has no method {name}({arguments}). Define it "
            "to use this part of the predictive distribution."
        )
    return getattr(likelihood, name)
