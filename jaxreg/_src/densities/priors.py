"""Densities of the coefficients, and of an unknown noise variance."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxreg._src.checks import Requirement, enforce, poison
from jaxreg._src.densities import definite
from jaxreg._src.densities.special import LOG_2PI, elastic_log_normaliser, magnitude, promote
from jaxreg._src.precision import compiled, highest_precision
from jaxreg._src.pytree import pytree

Shape = tuple[int, ...]


class Prior(Protocol):
    """What a model needs of its prior, which must also be a pytree."""

    def log_prob(self, coef: Array, /) -> Array:
        """The log-density of the coefficients."""


@pytree("jaxreg.priors")
class Flat:
    """The improper prior `p(coef) = 1`, which makes a fit maximum likelihood.

    Examples:
        >>> from jaxreg import priors
        >>> print(priors.Flat().log_prob([3.0, -1.0]))
        0.0
    """

    @compiled
    def log_prob(self, coef: ArrayLike) -> Array:
        """Zero, for `coef` of shape (p,)."""
        (coef,) = promote(coef)
        _per_feature(coef.shape)
        return jnp.zeros(coef.shape[:-1], coef.dtype)

    def sample(self, key: Array, shape: Sequence[int]) -> Array:
        """Raise `ValueError`: an improper prior has no draws."""
        raise ValueError(
            "Flat() is improper, so it cannot be sampled. Use priors.Normal with a large scale."
        )


@pytree("jaxreg.priors", kw_only=True)
class Normal:
    """Independent Gaussians, the prior of ridge regression: `coef ~ N(loc, scale²)`.

    Attributes:
        scale: The standard deviation, a scalar or (p,). A coefficient of infinite
            scale is free, with density 1.
        loc: The mean, a scalar or (p,).

    Examples:
        >>> from jaxreg import priors
        >>> prior = priors.Normal(scale=[1.0, float("inf")])
        >>> print(f"{prior.log_prob([0.0, 100.0]):.4f}")
        -0.9189
    """

    scale: ArrayLike
    loc: ArrayLike = 0.0

    @compiled
    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of `coef`, of shape (p,), as a scalar."""
        return _log_prob_scaled(self, coef, lambda z: -(z**2 + LOG_2PI) / 2)

    def sample(self, key: Array, shape: Sequence[int]) -> Array:
        """Draws of the given shape, which ends in p."""
        return _sample_scaled(self, key, shape, jax.random.normal)


@pytree("jaxreg.priors", kw_only=True)
class Laplace:
    """The prior of the LASSO: `p(coef) = Π exp(-|coef - loc| / scale) / (2 scale)`.

    Attributes:
        scale: A scalar or (p,). A coefficient of infinite scale is free, with
            density 1.
        loc: Where sparse coefficients land, a scalar or (p,).

    Examples:
        >>> from jaxreg import priors
        >>> print(f"{priors.Laplace(scale=0.5).log_prob([1.0, -2.0]):.4f}")
        -6.0000
    """

    scale: ArrayLike
    loc: ArrayLike = 0.0

    @compiled
    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of `coef`, of shape (p,), as a scalar."""
        return _log_prob_scaled(self, coef, lambda z: -magnitude(z) - jnp.log(2.0))

    def sample(self, key: Array, shape: Sequence[int]) -> Array:
        """Draws of the given shape, which ends in p."""
        return _sample_scaled(self, key, shape, jax.random.laplace)


@pytree("jaxreg.priors", kw_only=True)
class ElasticNet:
    """The prior of the elastic net: `p(coef) ∝ exp(-l1 ‖coef‖₁ - ½ l2 ‖coef‖²)`.

    Either strength may be 0. A coefficient for which both are is free, with density 1.

    Attributes:
        l1: The strength of the absolute term, a scalar or (p,).
        l2: The strength of the squared term, a scalar or (p,).

    Examples:
        >>> from jaxreg import priors
        >>> print(f"{priors.ElasticNet(l1=2.0, l2=0.0).log_prob([1.0, -2.0]):.4f}")
        -6.0000
    """

    l1: ArrayLike
    l2: ArrayLike

    @compiled
    def log_prob(self, coef: ArrayLike) -> Array:
        """The normalised log-density of `coef`, of shape (p,), as a scalar."""
        coef, l1, l2 = promote(coef, self.l1, self.l2)
        _per_feature(coef.shape, l1=l1, l2=l2)
        # At l1 = 2 and l2 = 0 the normaliser is 1, as a free coefficient's must be.
        free = (l1 == 0) & (l2 == 0)
        normaliser = elastic_log_normaliser(jnp.where(free, 2, l1), jnp.where(free, 0, l2))
        terms = -l1 * magnitude(coef) - l2 * coef * coef / 2 - normaliser
        return poison(jnp.sum(terms, axis=-1), jnp.all(l1 >= 0))

    def sample(self, key: Array, shape: Sequence[int]) -> Array:
        """Draws of the given shape, which ends in p."""
        with jax.ensure_compile_time_eval():
            l1, l2 = promote(self.l1, self.l2)
            _per_feature(shape, l1=l1, l2=l2)
            proper = jnp.all((l1 >= 0) & (l2 >= 0) & (l1 + l2 > 0))
        signed = jax.random.laplace(key, shape, l1.dtype)
        draws = jnp.sign(signed) * _elastic_inverse_hazard(jnp.abs(signed), l1, l2)
        return _if_proper(draws, proper, "l1 and l2 non-negative, and not both 0")


@pytree("jaxreg.priors", kw_only=True)
class MultivariateNormal:
    """A correlated Gaussian: `coef ~ N(loc, cov)`, where `cov = precision⁻¹`.

    Give exactly one of `cov` and `precision`.

    Attributes:
        cov: A symmetric positive definite (p, p) matrix.
        precision: A symmetric positive semidefinite (p, p) matrix. It may be singular,
            as a smoothing penalty is: its null space is then free, with density 1.
        loc: The mean, a scalar or (p,).

    Examples:
        >>> from jaxreg import priors
        >>> smooth = priors.MultivariateNormal(precision=[[1.0, -1.0], [-1.0, 1.0]])
        >>> print(f"{smooth.log_prob([7.0, 7.0]):.4f}")
        -0.5724
    """

    cov: ArrayLike | None = None
    precision: ArrayLike | None = None
    loc: ArrayLike = 0.0

    @compiled
    def log_prob(self, coef: ArrayLike) -> Array:
        """The log-density of `coef`, of shape (p,), as a scalar."""
        name, given = given_matrix(self)
        coef, matrix, loc = promote(coef, given, self.loc)
        _per_feature(coef.shape, loc=loc)
        check_square(name, matrix.shape, coef.shape[-1])
        offset = coef - loc
        if name == "precision":
            rank, log_pdet = definite.rank_and_log_pdet(matrix)
            distance = jnp.sum((offset @ matrix) * offset, axis=-1)
            density = (log_pdet - rank * LOG_2PI - distance) / 2
        else:
            factor = jnp.linalg.cholesky(matrix)
            z = _solve_rows(factor, offset, trans="N")
            log_det = jnp.sum(jnp.log(jnp.diagonal(factor)))
            density = -jnp.sum(z**2 + LOG_2PI, axis=-1) / 2 - log_det
        return poison(density, definite.is_symmetric(matrix))

    @highest_precision
    def sample(self, key: Array, shape: Sequence[int]) -> Array:
        """Draws of the given shape, which ends in p."""
        name, given = given_matrix(self)
        with jax.ensure_compile_time_eval():
            matrix, loc = promote(given, self.loc)
            _per_feature(shape, loc=loc)
            check_square(name, matrix.shape, shape[-1])
            proper = definite.is_symmetric(matrix) & definite.is_definite(matrix)
            if name == "precision":
                proper &= definite.rank_and_log_pdet(matrix)[0] == shape[-1]
        factor = jnp.linalg.cholesky(matrix)
        z = jax.random.normal(key, shape, matrix.dtype)
        offset = z @ factor.T if name == "cov" else _solve_rows(factor, z, trans="T")
        return _if_proper(loc + offset, proper, f"{name} symmetric positive definite")


@pytree("jaxreg.priors", kw_only=True)
class InverseGamma:
    """A prior for a variance: `p(v) ∝ v^-(concentration + 1) exp(-scale / v)`.

    It is the `variance_prior` of `posterior`. The defaults give Jeffreys' `1 / v`.

    Attributes:
        concentration: A non-negative scalar: half the prior's degrees of freedom.
        scale: A non-negative scalar: half the prior's sum of squares.

    Examples:
        >>> from jaxreg import priors
        >>> print(f"{priors.InverseGamma().log_prob(2.0):.4f}")
        -0.6931
    """

    concentration: ArrayLike = 0.0
    scale: ArrayLike = 0.0

    @compiled
    def log_prob(self, variance: ArrayLike) -> Array:
        """The log-density of each variance, normalised if both fields are positive."""
        variance, shape, scale = promote(variance, self.concentration, self.scale)
        proper = (shape > 0) & (scale > 0)
        a, b = jnp.where(proper, shape, 1), jnp.where(proper, scale, 1)
        normaliser = jnp.where(proper, gammaln(a) - a * jnp.log(b), 0)
        density = -(shape + 1) * jnp.log(variance) - scale / variance - normaliser
        density = jnp.where(variance <= 0, -jnp.inf, density)
        return poison(density, (shape >= 0) & (scale >= 0))

    def sample(self, key: Array, shape: Sequence[int] = ()) -> Array:
        """Draws of the given shape."""
        with jax.ensure_compile_time_eval():
            concentration, scale = promote(self.concentration, self.scale)
            proper = jnp.all((concentration > 0) & (scale > 0))
        draws = scale / jax.random.gamma(key, concentration, shape, scale.dtype)
        return _if_proper(draws, proper, "concentration and scale positive")


def given_matrix(prior: MultivariateNormal) -> tuple[str, Any]:
    """The name and the value of the one matrix that defines the prior."""
    if (prior.cov is None) == (prior.precision is None):
        raise ValueError(
            "MultivariateNormal needs exactly one of cov and precision. Pass either, "
            "and leave the other out."
        )
    return ("precision", prior.precision) if prior.cov is None else ("cov", prior.cov)


def check_square(name: str, shape: Shape, p: int) -> None:
    """Refuse a prior's matrix unless it is (p, p)."""
    if shape != (p, p):
        raise ValueError(
            f"The prior's {name} has shape {shape}, but must be ({p}, {p}): a row and "
            "a column for each coefficient, and none for the intercept. For a diagonal "
            "matrix, use priors.Normal."
        )


def check_per_feature(name: str, shape: Shape, p: int) -> None:
    """Refuse a prior's hyperparameter unless it is a scalar or (p,)."""
    if shape not in ((), (p,)):
        raise ValueError(
            f"The prior's {name} has shape {shape}, but must be a scalar or ({p},), "
            "one for each coefficient. Use jax.vmap or jaxreg.sweep to try several."
        )


def _per_feature(shape: Sequence[int], **hyperparameters: Array) -> None:
    """Check the hyperparameters against coefficients of this shape."""
    if not isinstance(shape, Sequence) or not shape:
        raise ValueError(
            f"The coefficients' shape is {shape}, but must be a tuple that ends in the "
            "number of features, such as (p,)."
        )
    for name, value in hyperparameters.items():
        check_per_feature(name, value.shape, shape[-1])


def _log_prob_scaled(
    prior: Normal | Laplace, coef: ArrayLike, standard: Callable[[Array], Array]
) -> Array:
    """The log-density of a location-scale family, given its standard member's."""
    coef, scale, loc = promote(coef, prior.scale, prior.loc)
    _per_feature(coef.shape, scale=scale, loc=loc)
    free = scale == jnp.inf
    scale = jnp.where(free, 1, scale)
    terms = standard((coef - loc) / scale) - jnp.log(scale)
    return jnp.sum(jnp.where(free, 0, terms), axis=-1)


def _sample_scaled(
    prior: Normal | Laplace,
    key: Array,
    shape: Sequence[int],
    standard: Callable[..., Array],
) -> Array:
    """Draws from a location-scale family, given its standard member's sampler."""
    with jax.ensure_compile_time_eval():
        scale, loc = promote(prior.scale, prior.loc)
        _per_feature(shape, scale=scale, loc=loc)
        proper = jnp.all((scale > 0) & (scale < jnp.inf))
    draws = loc + scale * standard(key, shape, scale.dtype)
    return _if_proper(draws, proper, "every scale positive and finite")


def _if_proper(draws: Array, proper: Array, cure: str) -> Array:
    message = f"Only a proper prior can be sampled. Make {cure}."
    enforce(lambda: [Requirement(proper, lambda: message)])
    return poison(draws, proper)


def _solve_rows(factor: Array, rows: Array, *, trans: str) -> Array:
    """Solve with a lower triangular factor, or its transpose, for each row."""
    solve = functools.partial(solve_triangular, factor, trans=trans, lower=True)
    return jnp.vectorize(solve, signature="(p)->(p)")(rows)


@compiled
def _elastic_inverse_hazard(hazard: Array, l1: Array, l2: Array) -> Array:
    """The t at which -log P(|coef| > t) = hazard, under the elastic-net prior."""

    def newton_step(_: int, t: Array) -> Array:
        beyond = elastic_log_normaliser(l1 + l2 * t, l2)
        reached = l1 * t + l2 * t**2 / 2 + elastic_log_normaliser(l1, l2) - beyond
        return t - (reached - hazard) * jnp.exp(beyond) / 2

    # The function is convex, so Newton's method falls monotonically from this bound.
    bound = 2 * hazard / (l1 + jnp.hypot(l1, jnp.sqrt(2 * l2 * hazard)))
    return jax.lax.fori_loop(0, 8, newton_step, jnp.where(hazard > 0, bound, 0))
