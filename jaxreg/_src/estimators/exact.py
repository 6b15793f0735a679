"""Least squares and Bayesian regression, whose intervals are exact Student-t intervals."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxreg._src import checks
from jaxreg._src.bayes.posterior import posterior
from jaxreg._src.densities import likelihoods, priors
from jaxreg._src.densities.model import Model
from jaxreg._src.estimators import paths
from jaxreg._src.estimators.arguments import OPEN_FRACTION, POSITIVE, as_number
from jaxreg._src.estimators.base import Regressor
from jaxreg._src.estimators.doubt import Doubt, doubt_of
from jaxreg._src.estimators.problem import Problem, Target, take
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import column_norms, make_design
from jaxreg._src.linalg.floats import row_norms
from jaxreg._src.precision import highest_precision
from jaxreg._src.pytree import public
from jaxreg._src.selection.tune import tune
from jaxreg._src.solvers import dual
from jaxreg._src.status import Status

_NO_FREEDOM = (
    "The rows leave no degrees of freedom to estimate the noise, so there are no intervals. Fit "
    "more rows or fewer columns. A sample_weight counts rows: do not normalise its sum to 1."
)


class _Inferred(NamedTuple):
    coef: Any
    intercept: Any
    noise_scale: Any
    df: Any
    log_evidence: Any
    status: Any
    doubt: Any


def _infer(target: Target, l2: Array) -> _Inferred:
    model, jeffreys = target.ridge_model(l2), priors.InverseGamma()
    post = posterior(model, target.X, target.y, weights=target.weights, variance_prior=jeffreys)
    # A fit with no degrees of freedom is sound; only its intervals are not.
    sound = (post.status == Status.RANK_DEFICIENT) & (post._spread.nullity == 0)
    return _Inferred(
        post.mean.coef,
        post.mean.intercept,
        post._factor,
        post.df,
        post.log_evidence,
        jnp.where(sound, Status.OK, post.status),
        doubt_of(post._spread),
    )


@highest_precision
def _by_kernel(target: Target) -> tuple[Array, Array, Array]:
    """The fit of least norm, and whether the kernel resolved every row."""
    design = make_design(Rows(target.X, target.y, target.weights), target.intercept)
    fits, doubtful = dual.attempt(design, jnp.where(target.real, 1.0, jnp.inf), jnp.zeros(1))
    coef, intercept = design.to_user(fits.coef[0]), design.intercept_of(fits.coef[0])
    return coef, intercept, ~doubtful[0] & jnp.isfinite(intercept)


class _Exact(Regressor):
    _doubts: list[dict[str, np.ndarray]]
    noise_scale_: Any

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """`(lower, upper)` for one new target at each row, exact if the noise is Gaussian.

        The interval is infinite at a row that dependent columns leave undetermined.
        """
        X, level = self._features(X), as_number("level", level, OPEN_FRACTION)
        if not self.df_ > 0:
            raise ValueError(_NO_FREEDOM)
        centre, half = self._predict(X), self._quantile(level) * self._predictive_scale(X)
        return centre - half, centre + half

    def _infer(self, scaled: Problem, units: Any, l2s: np.ndarray) -> _Inferred:
        """Keep the uncertainty of each target's posterior, and return it in the original units."""
        found = scaled.run(_infer, own=(l2s,))
        paths.report(found.status)
        doubts = (Doubt(*take(found.doubt, index)) for index in range(len(l2s)))
        self._doubts = [doubt.restore(units)._asdict() for doubt in doubts]
        self.df_ = float(found.df[0])
        coef, intercept = units.restore(found.coef, found.intercept)
        return found._replace(coef=coef, intercept=intercept)

    def _predictive_scale(self, X: np.ndarray) -> np.ndarray:
        sizes = [np.hypot(1, Doubt(**doubt).stddev(X)) for doubt in self._doubts]
        return self._per_target(self._times_noise(np.array(sizes))).T

    def _spread(self, coef: np.ndarray, level: float) -> dict[str, np.ndarray]:
        stderr = np.full_like(coef, np.nan)
        if self.df_ > 0:
            stderr = self._times_noise(np.array([Doubt(**d).coef_stddev() for d in self._doubts]))
            stderr[np.isinf(stderr)] = np.nan
        else:
            checks.warn(_NO_FREEDOM)
        half = self._quantile(level) * stderr
        return {"stderr": stderr, "lower": coef - half, "upper": coef + half}

    def _times_noise(self, sizes: np.ndarray) -> np.ndarray:
        """What is undetermined stays so even if there is no noise."""
        return sizes * np.where(np.isinf(sizes), 1, np.reshape(self.noise_scale_, (-1, 1)))

    def _quantile(self, level: float) -> float:
        return float(stats.t.isf((1 - level) / 2, self.df_))


@public("jaxreg.estimators")
class LinearRegression(_Exact):
    """Least squares, with the classical standard errors and intervals.

    Each category loses its first level, which becomes the reference. If the columns are still
    dependent, `fit` warns and gives the coefficients of least norm, and `summary` has NaN for the
    standard errors of those that the data do not determine.

    Args:
        fit_intercept: Whether to fit one.
        standardize: Whether to measure that norm in units of each column's standard deviation.
            With independent columns it changes nothing.

    Attributes:
        coef_: The coefficients, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.
        df_: The residual degrees of freedom: `Σw` less the rank, the intercept included.
        noise_scale_: `√(RSS / df_)`, or one for each target.

    Examples:
        >>> import pandas as pd
        >>> from jaxreg.estimators import LinearRegression
        >>> X = pd.DataFrame({"diet": ["a", "a", "b", "b"]})
        >>> LinearRegression().fit(X, [1.0, 3.0, 6.0, 8.0]).summary().round(2)
                   coef  stderr  lower  upper
        feature
        intercept   2.0    1.00  -2.30   6.30
        diet=b      5.0    1.41  -1.08  11.08
    """

    _needs_full_rank = True

    def __init__(self, *, fit_intercept: bool = True, standardize: bool = False) -> None:
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        return self._interpolate(problem) or self._regress(problem)

    def _interpolate(self, problem: Problem) -> tuple[np.ndarray, np.ndarray] | None:
        """The fit, if independent rows leave no freedom, and so no use for a posterior."""
        count, p = np.count_nonzero(problem.weights), problem.X.shape[1]
        if not (problem.is_large and problem.weights.sum() <= count < p + problem.intercept):
            return None
        scaled, units = problem.standardised()
        coef, intercept, trusted = scaled.run(_by_kernel)
        if not trusted.all():
            return None
        paths.report(np.array(Status.RANK_DEFICIENT))
        self._doubts, self.df_ = [], 0.0
        self.noise_scale_ = self._per_target(np.full(len(coef), np.inf))
        return units.restore(coef, intercept)

    def _regress(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        # The targets differ only in their noise, so one posterior serves them all.
        first = self._infer(*problem._replace(Y=problem.Y[:1]).standardised(), np.zeros(1))
        coef, intercept, noise = first.coef, first.intercept, first.noise_scale
        if len(problem.Y) > 1:
            coef, intercept, _ = take(paths.ridge_path(problem, np.zeros(1)), np.s_[:, 0])
            misses = (problem.Y - intercept[:, None] - coef @ problem.X.T) * problem.weights**0.5
            noise = np.hypot.reduce(misses, axis=1) / self.df_**0.5 if self.df_ else noise
        self.noise_scale_ = self._per_target(np.broadcast_to(noise, len(coef)))
        return coef, intercept


@public("jaxreg.estimators")
class BayesianRegression(_Exact):
    """A Gaussian prior on the coefficients, and noise of unknown scale.

    The prior is `N(0, σ²/alpha)`, so `coef_` is that of `Ridge(alpha)`. The noise scale σ is
    integrated out under Jeffreys' prior. Intervals are credible intervals, exact given `alpha_`.

    Args:
        alpha: The noise's variance over the prior's. None takes, for each target, the value of
            greatest evidence.
        fit_intercept: Whether to fit one. Its prior is flat.
        standardize: Whether the prior is on each coefficient in units of its column's weighted
            standard deviation. `coef_` is in the original units either way.

    Attributes:
        alpha_: The value used, or one for each target. It is `lambda_ / alpha_` in scikit-learn's
            `BayesianRidge`.
        coef_: The posterior mean, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.
        df_: The posterior's degrees of freedom: `Σw`, less one for an intercept.
        noise_scale_: The estimate of σ, or one for each target.
        log_evidence_: `log p(y | X, alpha_)`, or one for each target.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from jaxreg.estimators import BayesianRegression
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> BayesianRegression(standardize=True).fit(X, y).summary().loc[["age", "bmi"]].round(1)
                 coef  stderr  lower  upper
        feature
        age      -0.0     0.2   -0.4    0.4
        bmi       5.5     0.7    4.2    6.9
    """

    def __init__(
        self, alpha: float | None = None, *, fit_intercept: bool = True, standardize: bool = False
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, with `return_std`, the standard deviation of a new target."""
        X = self._features(X)
        if not return_std:
            return self._predict(X)
        return self._predict(X), self._predictive_scale(X) * self._stretch()

    def _stretch(self) -> float:
        """A Student-t's standard deviation over its scale."""
        return float(np.sqrt(self.df_ / (self.df_ - 2))) if self.df_ > 2 else np.inf

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        total = problem.weights.sum()
        if total <= 1 + 1e-9:
            raise ValueError(
                f"The rows count as {total:.3g} sample, too few to estimate the noise. Fit more "
                "rows. A sample_weight counts rows: do not normalise its sum to 1."
            )
        scaled, units = problem.standardised()
        if self.alpha is None:
            alphas, status = scaled.run(_best_alpha)
            paths.report(status)
        else:
            alphas = np.full(len(problem.Y), as_number("alpha", self.alpha, POSITIVE))
        found = self._infer(scaled, units, alphas)
        self.alpha_, self.noise_scale_ = map(self._per_target, (alphas, found.noise_scale))
        self.log_evidence_ = self._per_target(found.log_evidence)
        return found.coef, found.intercept


def _starting_scales(target: Target) -> tuple[Array, Array]:
    """The scales at which the noise and the signal are each as large as y."""
    design = make_design(Rows(target.X, target.y, target.weights), target.intercept)
    y = design.block(design.rows)[1]
    noise = jnp.sqrt(jnp.sum(y * y) / design.total) * design.y_units.unit
    signal = row_norms(jnp.sqrt(column_norms(design) / design.total) * design.x_units.unit)
    noise, signal = (jnp.where(size > 0, size, 1) for size in (noise, signal))
    return noise, noise / signal


def _best_alpha(target: Target) -> tuple[Array, Array]:
    """Integrating the noise out moves the evidence by a constant, so the best ratio is the same."""

    def make_model(scales: tuple[Array, Array]) -> Model:
        likelihood, prior = likelihoods.Normal(scale=scales[0]), priors.Normal(scale=scales[1])
        return Model(likelihood, prior, intercept=target.intercept)

    tuned = tune(make_model, _starting_scales(target), target.X, target.y, weights=target.weights)
    return jnp.square(tuned.value[0] / tuned.value[1]), tuned.status
