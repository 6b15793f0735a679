"""The distribution of the parameters given the data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.densities import likelihoods, student_t
from jaxreg._src.densities.likelihoods import Likelihood
from jaxreg._src.densities.model import Params, as_params, linear_predictor
from jaxreg._src.fits.results import describe, likelihood_of_new_rows
from jaxreg._src.inputs import as_features
from jaxreg._src.linalg.spread import Spread
from jaxreg._src.placement import verb
from jaxreg._src.prediction import predictive
from jaxreg._src.prediction.predictive import Predictive, over_lanes
from jaxreg._src.pytree import pytree
from jaxreg._src.status import Status


@pytree("jaxreg")
class Posterior:
    """A Gaussian over the parameters or, under a `variance_prior`, a Student-t.

    Under `jax.vmap` every array gains the batch's leading axes, and the methods broadcast over
    them. If some direction is constrained by neither data nor prior, the status is
    `RANK_DEFICIENT`: whatever changes along it has infinite scale and NaN draws.

    Attributes:
        mean: The centre, which is also the MAP estimate.
        df: The degrees of freedom; infinite when the noise is known.
        log_evidence: `log p(y | X)`, with the parameters integrated out; NaN under `Flat()`.
        status: A `Status`, as an int32 array.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import likelihoods, priors
        >>> model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=1.0))
        >>> post = jaxreg.posterior(model, [[-1.0], [0.0], [1.0]], [-2.0, 1.0, 4.0])
        >>> lower, upper = post.interval(0.95)
        >>> print(f"{lower.coef[0]:.2f} to {upper.coef[0]:.2f}")
        0.87 to 3.13
        >>> print(f"{post.predictive([[0.0]]).variance[0]:.4f}")
        1.3333
    """

    mean: Params
    df: Array
    log_evidence: Array
    status: Array
    _likelihood: Likelihood
    _spread: Spread  # in units of `_noise`, and of `_factor` if there is one
    _noise: Array
    _factor: Array | None  # what a `variance_prior` makes of every scale

    @property
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    @property
    def scale(self) -> Params:
        """Each parameter's Student-t scale, which is its classical standard error."""
        return _in_lanes(self, fn=_scale)

    @property
    def stddev(self) -> Params:
        """Each parameter's standard deviation: `scale` with known noise, infinite if `df ≤ 2`."""
        return self.scale if self._factor is None else _in_lanes(self, fn=_stddev)

    @property
    def cov(self) -> Array:
        """The covariance matrix of the coefficients, with the intercept last if there is one."""
        size = math.prod(self.mean.coef.shape) * self.mean.coef.shape[-1]
        checks.check_size("entries in cov", size, "Use stddev, sample or predictive instead.")
        return _in_lanes(self, fn=_cov)

    def interval(self, level: ArrayLike) -> tuple[Params, Params]:
        """`(lower, upper)`: the central interval of each parameter that holds this probability."""
        return _in_lanes(self, predictive.tail_probability(level, self.df.dtype), fn=_interval)

    def log_prob(self, params: Params) -> Array:
        """The joint log-density. Leading axes of `params` broadcast against the batch's."""
        params = as_params(params, self.mean.intercept is not None, batched=True)
        _check_params(params.coef.shape, self.mean.coef.shape)
        return _log_prob(self, params)

    def sample(self, key: Array, shape: Sequence[int] = ()) -> Params:
        """Joint draws, with `shape` in front of every axis. `Model.predict` makes them curves."""
        return _sample(self, key, shape=np.broadcast_shapes(shape))

    def predictive(
        self, X: ArrayLike, *, noise: bool = True, likelihood: Likelihood | None = None
    ) -> Predictive:
        """The distribution of new targets, with the parameters integrated out.

        Args:
            X: The new rows.
            noise: If False, the distribution of `likelihood.mean(eta)`: the fitted curve itself.
            likelihood: The likelihood of those rows, if it has a value for each, as known error
                bars do. A `variance_prior`'s factor applies to it too.
        """
        if not isinstance(noise, bool | np.bool_):
            raise ValueError(
                f"noise is {noise!r}, but must be True or False. For another noise scale, pass "
                "likelihood=likelihoods.Normal(scale=...)."
            )
        eta, spread = _in_lanes(self, as_features(X, self.mean.coef.shape[-1]), fn=_predictor)
        own = self._likelihood
        if noise or likelihood is not None or type(own) not in predictive.LOCATION_FAMILIES:
            own = likelihood_of_new_rows(own, likelihood, eta)
        result = predictive.marginal(own, eta, spread, noise)
        if self._factor is None:
            return result
        if not isinstance(own, likelihoods.Normal):
            raise ValueError(
                f"likelihood is a {type(own).__name__}, but a variance_prior scales only Normal "
                "noise. Pass likelihoods.Normal(scale=...)."
            )
        return predictive.student(eta, result.scale * self._factor[..., None], self.df)

    def __repr__(self) -> str:
        fields = {"coef": self.mean.coef, "intercept": self.mean.intercept}
        fields["df"] = None if self._factor is None else self.df
        return describe("Posterior", {**fields, "log_evidence": self.log_evidence}, self.status)


def checked(post: Posterior, valid: Array) -> Posterior:
    """The posterior, or NaN with `INVALID_INPUT` unless the input was valid."""
    status = jnp.where(valid, post.status, jnp.int32(Status.INVALID_INPUT))
    # Everything that reads the spread multiplies by the noise, so the large arrays stay shared.
    mean, df, log_evidence, noise = checks.poison(
        (post.mean, post.df, post.log_evidence, post._noise), status != int(Status.INVALID_INPUT)
    )
    return Posterior(
        mean, df, log_evidence, status, post._likelihood, post._spread, noise, post._factor
    )


@verb(static=["fn"])
def _in_lanes(post: Posterior, *shared: Any, fn: Callable[..., Any]) -> Any:
    """`fn(post, *shared)` for each posterior of a batch."""
    return over_lanes(lambda lane: fn(lane, *shared), post.status.ndim)(post)


def _unit(post: Posterior) -> Array:
    return post._noise if post._factor is None else post._noise * post._factor


def _origin(post: Posterior) -> Array:
    """The row of zeros, at which the predictor is the intercept."""
    return jnp.zeros_like(post.mean.coef)[None]


def _unidentified(post: Posterior) -> Array:
    spread = post._spread
    return jnp.append(spread.unidentified_coef(), spread.unidentified_rows(_origin(post)))


def _as_params(post: Posterior, values: Array) -> Params:
    return Params(values[:-1], None if post.mean.intercept is None else values[-1])


def _or_infinite(values: Array, flags: Array) -> Array:
    """Adding, unlike selecting, keeps the NaN of an invalid lane."""
    return values + jnp.where(flags, jnp.inf, jnp.zeros((), values.dtype))


def _scale(post: Posterior) -> Params:
    spread = post._spread
    values = jnp.append(spread.coef_stddev(), spread.stddev(spread.directions(_origin(post))))
    return _as_params(post, _or_infinite(values * _unit(post), _unidentified(post)))


def _stddev(post: Posterior) -> Params:
    return jax.tree.map(lambda scale: student_t.stddev(scale, post.df), _scale(post))


def _cov(post: Posterior) -> Array:
    spread, unit = post._spread, _unit(post)
    matrix, unidentified = spread.coef_cov(), _unidentified(post)
    if post.mean.intercept is None:
        unidentified = unidentified[:-1]
    else:
        origin = spread.directions(_origin(post))
        cross = spread.cov_times(origin)[:, :-1]
        matrix = jnp.block([[matrix, cross.T], [cross, jnp.square(spread.stddev(origin))]])
    heavy = (post.df <= 2) & (unit != 0)
    inflation = student_t.variance(jnp.ones_like(unit), jnp.where(post.df <= 2, 3, post.df))
    # Where a variance is infinite, a covariance is not defined.
    infinite = unidentified | heavy
    undefined = (infinite | infinite[:, None]) & ~jnp.eye(len(matrix), dtype=bool)
    matrix = _or_infinite(matrix * unit * unit * inflation, jnp.diag(infinite))
    return jnp.where(undefined, jnp.nan, matrix)


def _interval(post: Posterior, tail: Array) -> tuple[Params, Params]:
    quantile = -ndtri(tail) if post._factor is None else student_t.upper_quantile(tail, post.df)
    scale = _scale(post)
    lower = jax.tree.map(lambda mean, scale: mean - quantile * scale, post.mean, scale)
    return lower, jax.tree.map(lambda mean, scale: mean + quantile * scale, post.mean, scale)


def _predictor(post: Posterior, X: Array) -> tuple[Array, Array]:
    """The predictor's mean, and its standard deviation before any `variance_prior`."""
    spread = post._spread
    stddev = spread.stddev(spread.directions(X)) * post._noise
    return linear_predictor(post.mean, X), _or_infinite(stddev, spread.unidentified_rows(X))


def _check_params(shape: tuple[int, ...], own: tuple[int, ...]) -> None:
    pairs = zip(reversed(shape[:-1]), reversed(own[:-1]), strict=False)
    if shape[-1] != own[-1] or any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(
            f"params.coef has shape {shape}, but the posterior's has shape {own}. Pass one "
            "coefficient for each column, with any further axes in front."
        )


@verb()
def _log_prob(post: Posterior, params: Params) -> Array:
    offsets = jax.tree.map(jnp.subtract, params, post.mean)
    lanes = over_lanes(_log_density, post.status.ndim)
    return over_lanes(lambda each: lanes(post, each), offsets.coef.ndim - post.mean.coef.ndim)(
        offsets
    )


def _log_density(post: Posterior, offset: Params) -> Array:
    spread, unit = post._spread, _unit(post)
    level = 0 if offset.intercept is None else offset.intercept + spread.carried(offset.coef)
    distance = spread.distance(jnp.append(offset.coef, level) / unit)
    size = len(offset.coef) + (offset.intercept is not None)
    density = student_t.joint_log_density(distance, post.df.astype(distance.dtype), size)
    return checks.poison(density + spread.log_det / 2 - size * jnp.log(unit), spread.nullity == 0)


@verb(static=["shape"])
def _sample(post: Posterior, key: Array, *, shape: tuple[int, ...]) -> Params:
    keys = jax.random.split(key, (*shape, *post.status.shape))
    lanes = over_lanes(_draw, post.status.ndim)
    return over_lanes(lambda keys: lanes(post, keys), len(shape))(keys)


def _draw(post: Posterior, key: Array) -> Params:
    spread, (normal_key, factor_key) = post._spread, jax.random.split(key)
    offset = spread.draw(normal_key) * _unit(post)
    if post._factor is not None:
        offset *= student_t.sample_stretch(factor_key, post.df, ())
    offset = offset.at[-1].add(-spread.carried(offset[:-1]))
    offset = jnp.where(_unidentified(post), jnp.nan, offset)
    return jax.tree.map(jnp.add, post.mean, _as_params(post, offset))
