"""Data reduced to all that a Normal likelihood needs of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.bayes import posterior_checks, summary_solve
from jaxreg._src.bayes.posterior_exact import exact, is_conjugate
from jaxreg._src.bayes.posterior_result import Posterior, checked
from jaxreg._src.checks import Requirement
from jaxreg._src.densities import density_checks, likelihoods
from jaxreg._src.densities.model import Model
from jaxreg._src.densities.model_checks import as_model
from jaxreg._src.densities.priors import InverseGamma
from jaxreg._src.fits import fit
from jaxreg._src.fits.limits import as_limits, limit_requirements
from jaxreg._src.fits.results import Fit, as_fit, describe
from jaxreg._src.inputs import Data, as_data, as_scalar
from jaxreg._src.linalg import scatter
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.scatter import Scatter
from jaxreg._src.placement import verb
from jaxreg._src.prediction.predictive import over_lanes
from jaxreg._src.pytree import pytree
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.status import Status

_ADVICE = {
    Status.INVALID_INPUT: "The sums overflowed. Rescale X, y or the weights, or use float64."
}


@pytree("jaxreg")
class Summary:
    """The sufficient statistics of a regression, whose size does not depend on n.

    It holds the rows' weight, their mean and a triangular root of their scatter, so fits from it
    are as accurate as a QR factorisation of the rows. Pickle it to store it. Under `jax.vmap` it
    gains the batch's leading axes, and the methods broadcast over them.

    Examples:
        >>> import jaxreg
        >>> old = jaxreg.summarize([[0.0], [1.0]], [1.0, 3.0])
        >>> both = old.merge(jaxreg.summarize([[2.0], [3.0]], [5.0, 7.0]))
        >>> both
        Summary(total=4., features=1)
        >>> both.fit(jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0)))
        Fit(coef=[2.], intercept=1., status=OK)
    """

    # The fields of a `Scatter`. Stored summaries hold them by name, so they must not change.
    _total: Array
    _total_low: Array
    _mean: Array
    _mean_low: Array
    _root: Array
    _root_low: Array
    _scatter: Array

    def merge(self, other: "Summary") -> "Summary":
        """The summary of the rows of both. The order does not matter, up to rounding."""
        _check_mergeable(self, other)
        return _merge(self, other)

    def discount(self, factor: ArrayLike) -> "Summary":
        """The summary with every weight multiplied by `factor`: 1 keeps all, and 0 forgets all."""
        factor = as_scalar("factor", factor, self._total.dtype)
        checks.enforce(lambda: [_factor_requirement(factor)])
        return _discount(self, factor)

    def fit(
        self, model: Model, *, tol: ArrayLike | None = None, max_steps: ArrayLike | None = None
    ) -> Fit:
        """`jaxreg.fit` on the summarised rows, for a Normal likelihood under any prior."""
        model, limits = _as_model(model, self), as_limits(tol, max_steps, self._total.dtype)
        result = _fit(model, self, limits)
        checks.report(
            result.status,
            lambda: [*_requirements(model, self), *limit_requirements(limits)],
            fit.ADVICE,
        )
        return result

    def posterior(self, model: Model, *, variance_prior: InverseGamma | None = None) -> Posterior:
        """`jaxreg.posterior` on the summarised rows, for a conjugate model."""
        model = _as_model(model, self)
        variance_prior = posterior_checks.as_variance_prior(variance_prior, self._total.dtype)
        _check_conjugate(model)
        result = _posterior(model, self, variance_prior)
        checks.report(
            result.status,
            lambda: [
                *_requirements(model, self),
                *posterior_checks.variance_requirements(variance_prior),
            ],
            posterior_checks.ADVICE,
        )
        return result

    def __repr__(self) -> str:
        shape = getattr(self._mean, "shape", ())
        return describe(
            "Summary", {"total": self._total, "features": shape[-1] - 1 if shape else None}
        )


def summarize(X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None) -> Summary:
    """Reduce rows to a `Summary` of about 3p² numbers, from which to fit or to infer.

    No rows, or weights that are all zero, give the summary that `merge` leaves out: the start of
    a `jax.lax.scan`. Padding a short last chunk with rows of weight 0 avoids compiling again.

    Args:
        X: The features, (n, p).
        y: The targets, (n,).
        weights: Multipliers of each row's log-likelihood, (n,). A row of weight 0 is absent.

    Raises:
        ValueError: For a bad shape, or a bad value that is concrete. A bad value that is traced
            gives NaN, and `Status.INVALID_INPUT` in whatever is fitted from it.

    Examples:
        >>> import jaxreg
        >>> jaxreg.summarize([[0.0], [4.0]], [1.0, 5.0], weights=[3, 1])
        Summary(total=4., features=1)
    """
    data = as_data(X, y, weights, allow_empty=True)
    cure = "For data this wide, call fit or posterior on the rows."
    checks.check_size("entries in the summary", 3 * data.X.shape[1] ** 2, cure, limit=3 * 10**9)
    result, status = _summarize(data)
    checks.report(
        status,
        lambda: [
            *checks.feature_requirements(data),
            *checks.target_requirements(data, allow_empty=True),
        ],
        _ADVICE,
    )
    return result


def _as_scatter(summary: Summary) -> Scatter:
    return Scatter(*(getattr(summary, f"_{name}") for name in Scatter._fields))


def _is_finite(summary: Summary) -> Array:
    return jnp.isfinite(summary._root).all() & jnp.isfinite(summary._mean).all()


@verb()
def _summarize(data: Data) -> tuple[Summary, Array]:
    summary = Summary(*scatter.scatter_of(Rows(*data)))
    valid = checks.all_hold(checks.target_requirements(data, allow_empty=True))
    valid &= _is_finite(summary)
    return checks.poison(summary, valid), jnp.int32(Status.INVALID_INPUT) * ~valid


def _check_mergeable(summary: Summary, other: Any) -> None:
    if not isinstance(other, Summary):
        raise ValueError(
            f"other is a {type(other).__name__}, but must be a Summary. Pass summarize(X, y)."
        )
    (*lanes, columns), (*other_lanes, other_columns) = summary._mean.shape, other._mean.shape
    if columns != other_columns:
        raise ValueError(
            f"The summaries have {columns - 1} and {other_columns - 1} columns of X, so they "
            "cannot be merged. Summarize the same columns in both."
        )
    try:
        np.broadcast_shapes(lanes, other_lanes)
    except ValueError:
        raise ValueError(
            f"The batches of summaries have shapes {tuple(lanes)} and {tuple(other_lanes)}, which "
            "do not broadcast. Merge batches of one shape, or a batch with one summary."
        ) from None


@verb()
def _merge(left: Summary, right: Summary) -> Summary:
    lanes = jnp.broadcast_shapes(left._total.shape, right._total.shape)
    dtype = jnp.result_type(left._total, right._total)

    def align(summary: Summary) -> Scatter:
        def widen(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf.astype(dtype), lanes + leaf.shape[summary._total.ndim :])

        return jax.tree.map(widen, _as_scatter(summary))

    return Summary(*over_lanes(scatter.combine, len(lanes))(align(left), align(right)))


def _factor_requirement(factor: Array) -> Requirement:
    return checks.require("factor", factor, checks.NON_NEGATIVE, "Pass 0.99 to forget 1% a step.")


@verb()
def _discount(summary: Summary, factor: Array) -> Summary:
    discounted = Summary(*scatter.reweight(_as_scatter(summary), factor))
    return checks.poison(discounted, _factor_requirement(factor).holds)


def _as_model(model: Any, summary: Summary) -> Model:
    if isinstance(model, Model):
        likelihood: Any = model.likelihood
        if type(likelihood) is not likelihoods.Normal:
            raise ValueError(
                f"The likelihood is a {type(likelihood).__name__}, but a summary holds only what "
                "likelihoods.Normal needs. Call jaxreg.fit or jaxreg.posterior on the rows."
            )
        if np.shape(likelihood.scale) != ():
            raise ValueError(
                f"The likelihood's scale has shape {np.shape(likelihood.scale)}, but a summary has "
                "no rows, so it must be a scalar. For known error bars, summarize with "
                "weights=1 / scale**2 and use a scale of 1."
            )
    X = np.empty((0, summary._mean.shape[-1] - 1), summary._total.dtype)
    return as_model(model, Data(X, X, None))  # type: ignore[arg-type]


def _check_conjugate(model: Model) -> None:
    posterior_checks.check_smooth(model)
    if not is_conjugate(model):
        raise ValueError(
            f"The prior is a {type(model.prior).__name__}, but a summary's posterior needs Flat, "
            "Normal or MultivariateNormal. Call posterior on the rows, with approximate=True."
        )


def _requirements(model: Model, summary: Summary) -> list[Requirement]:
    spoiled = "The summary is not finite: its rows were invalid. Summarize them outside jax.jit."
    empty = "The summary has no rows, so the intercept is unknown. Merge some rows into it first."
    return [
        Requirement(_is_finite(summary) & jnp.isfinite(summary._total).all(), lambda: spoiled),
        Requirement(jnp.all(summary._total > 0) | (not model.intercept), lambda: empty),
        *density_checks.hyperparameter_requirements(model.likelihood),
        *density_checks.prior_requirements(model.prior),
    ]


@verb()
def _fit(model: Model, summary: Summary, limits: Limits) -> Fit:
    def one(summary: Summary) -> Fit:
        valid = checks.all_hold([*_requirements(model, summary), *limit_requirements(limits)])
        solution = summary_solve.estimate(model, _as_scatter(summary), limits)
        return as_fit(solution, model.likelihood, model.intercept, valid)

    return over_lanes(one, summary._total.ndim)(summary)


@verb()
def _posterior(model: Model, summary: Summary, variance_prior: InverseGamma | None) -> Posterior:
    def one(summary: Summary) -> Posterior:
        valid = checks.all_hold(_requirements(model, summary))
        valid &= checks.all_hold(posterior_checks.variance_requirements(variance_prior))
        solved = summary_solve.solve_scatter(model, _as_scatter(summary))
        return checked(exact(model, solved, variance_prior), valid)

    return over_lanes(one, summary._total.ndim)(summary)
