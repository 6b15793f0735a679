"""Densities of a target given its linear predictor."""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src.densities import special, student_t
from jaxreg._src.densities.special import promote
from jaxreg._src.precision import compiled
from jaxreg._src.pytree import pytree


class Likelihood(Protocol):
    """What a model needs of its likelihood, which must also be a pytree."""

    def log_prob(self, y: Array, eta: Array, /) -> Array:
        """The log-density of each row."""

    def mean(self, eta: Array, /) -> Array:
        """The prediction for each row."""


def _aligned(**named: ArrayLike) -> list[Array]:
    """Promote to one float dtype, refusing shapes that do not pair up row by row."""
    arrays = promote(*named.values())
    shapes = [array.shape for array in arrays]
    found = ", ".join(map("{} has shape {}".format, named, shapes))
    if any(len(s) == 1 and s[0] > 1 and (*s, 1) in shapes for s in shapes):
        raise ValueError(
            f"{found}: broadcasting would pair every row with every other. Drop the "
            "column's last axis with [:, 0]."
        )
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{found}. Give each one value per row, or a scalar.") from None
    return arrays


@pytree("jaxreg.likelihoods", kw_only=True)
class Normal:
    """Gaussian noise: `y ~ N(eta, scale²)`.

    Attributes:
        scale: The noise's standard deviation: a scalar, or (n,) for known error bars.

    Examples:
        >>> from jaxreg import likelihoods
        >>> print(f"{likelihoods.Normal(scale=2.0).log_prob(1.0, 0.0):.4f}")
        -1.7371
    """

    scale: ArrayLike

    @compiled
    def log_prob(self, y: ArrayLike, eta: ArrayLike) -> Array:
        """The normalised log-density of each row."""
        y, eta, scale = _aligned(y=y, eta=eta, scale=self.scale)
        return -(((y - eta) / scale) ** 2 + special.LOG_2PI) / 2 - jnp.log(scale)

    @compiled
    def mean(self, eta: ArrayLike) -> Array:
        """The mean of each row, `eta`."""
        return promote(eta)[0]

    @compiled
    def variance(self, eta: ArrayLike) -> Array:
        """The variance of each row, `scale²`."""
        _, scale = jnp.broadcast_arrays(*_aligned(eta=eta, scale=self.scale))
        return jnp.where(scale < 0, jnp.nan, scale**2)

    @compiled
    def sample(self, key: Array, eta: ArrayLike) -> Array:
        """One draw for each row."""
        eta, scale = jnp.broadcast_arrays(*_aligned(eta=eta, scale=self.scale))
        noise = scale * jax.random.normal(key, eta.shape, eta.dtype)
        return jnp.where(scale < 0, jnp.nan, eta + noise)


@pytree("jaxreg.likelihoods", kw_only=True)
class StudentT:
    """Heavy-tailed noise, for robust regression: `(y - eta) / scale ~ t(df)`.

    Attributes:
        df: The degrees of freedom, a scalar or (n,). Infinity gives Gaussian noise.
        scale: The noise's scale, a scalar or (n,).

    Examples:
        >>> from jaxreg import likelihoods
        >>> print(likelihoods.StudentT(df=4.0, scale=3.0).variance(0.0))
        18.0
    """

    df: ArrayLike
    scale: ArrayLike

    @compiled
    def log_prob(self, y: ArrayLike, eta: ArrayLike) -> Array:
        """The normalised log-density of each row."""
        y, eta, df, scale = _aligned(y=y, eta=eta, df=self.df, scale=self.scale)
        return student_t.log_density((y - eta) / scale, df) - jnp.log(scale)

    @compiled
    def mean(self, eta: ArrayLike) -> Array:
        """The centre of each row, `eta`: its median, and its mean if `df > 1`."""
        return promote(eta)[0]

    @compiled
    def variance(self, eta: ArrayLike) -> Array:
        """The variance of each row, `scale² df / (df - 2)`; infinite if `df ≤ 2`."""
        arrays = _aligned(eta=eta, df=self.df, scale=self.scale)
        _, df, scale = jnp.broadcast_arrays(*arrays)
        valid = (df > 0) & (scale >= 0)
        return jnp.where(valid, student_t.variance(scale, df), jnp.nan)

    @compiled
    def sample(self, key: Array, eta: ArrayLike) -> Array:
        """One draw for each row."""
        arrays = _aligned(eta=eta, df=self.df, scale=self.scale)
        eta, df, scale = jnp.broadcast_arrays(*arrays)
        noise = scale * student_t.sample(key, df, eta.shape)
        return jnp.where((df > 0) & (scale >= 0), eta + noise, jnp.nan)


@pytree("jaxreg.likelihoods")
class Bernoulli:
    """Two classes, for logistic regression: `P(y = 1) = 1 / (1 + exp(-eta))`.

    A `y` between 0 and 1 is a proportion, and gives the cross-entropy.

    Examples:
        >>> from jaxreg import likelihoods
        >>> print(likelihoods.Bernoulli().mean(0.0))
        0.5
    """

    @compiled
    def log_prob(self, y: ArrayLike, eta: ArrayLike) -> Array:
        """The log-probability of each row, which is -∞ for `y` outside [0, 1]."""
        y, eta = _aligned(y=y, eta=eta)
        # Three terms, since y·eta - softplus(eta) cancels for a well-fitted y = 1.
        ones = special.times(y, jnp.where(eta > 0, 0, -eta))
        zeros = special.times(1 - y, jnp.where(eta > 0, eta, 0))
        loss = ones + zeros + special.softplus_excess(eta)
        return jnp.where((y < 0) | (y > 1), -jnp.inf, -loss)

    @compiled
    def mean(self, eta: ArrayLike) -> Array:
        """The probability that each row is 1."""
        return special.sigmoid(*promote(eta))

    @compiled
    def variance(self, eta: ArrayLike) -> Array:
        """The variance of each row, `mean · (1 - mean)`."""
        (eta,) = promote(eta)
        return special.sigmoid(eta) * special.sigmoid(-eta)

    @compiled
    def sample(self, key: Array, eta: ArrayLike) -> Array:
        """One draw for each row, 0.0 or 1.0."""
        mean = self.mean(eta)
        draws = jax.random.bernoulli(key, mean).astype(mean.dtype)
        return jnp.where(jnp.isnan(mean), jnp.nan, draws)


@pytree("jaxreg.likelihoods")
class Poisson:
    """Counts: `y ~ Poisson(exp(eta))`.

    A `y` that is not a whole number is allowed, with `Γ(y + 1)` in place of `y!`.

    Examples:
        >>> from jaxreg import likelihoods
        >>> print(f"{likelihoods.Poisson().log_prob(2, 0.0):.4f}")
        -1.6931
    """

    @compiled
    def log_prob(self, y: ArrayLike, eta: ArrayLike) -> Array:
        """The log-probability of each row, which is -∞ for a negative `y`."""
        y, eta = _aligned(y=y, eta=eta)
        return jnp.where(y < 0, -jnp.inf, special.poisson_log_mass(y, eta))

    @compiled
    def mean(self, eta: ArrayLike) -> Array:
        """The rate of each row, `exp(eta)`."""
        return jnp.exp(*promote(eta))

    def variance(self, eta: ArrayLike) -> Array:
        """The variance of each row, which equals its mean."""
        return self.mean(eta)

    @compiled
    def sample(self, key: Array, eta: ArrayLike) -> Array:
        """One draw for each row, a whole number of float dtype."""
        rate = self.mean(eta)
        # JAX's sampler works in float32, which inflates the variance of large counts.
        # For those, a normal variable with the Cornish-Fisher skew is far closer.
        large = ~(rate < 1e4)
        count_key, normal_key = jax.random.split(key)
        counts = jax.random.poisson(count_key, jnp.where(large, 1, rate))
        z = jax.random.normal(normal_key, rate.shape, rate.dtype)
        skewed = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
        return jnp.where(large, skewed, counts)
