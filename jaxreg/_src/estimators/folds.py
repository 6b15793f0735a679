"""Held-out errors along a path, and the choices and intervals that follow from them.

Each fold is the whole problem under new weights. All folds and the final fit therefore share one
program, and everything that depends on the weights, standardising included, stays inside the fold.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg._src.estimators import paths
from jaxreg._src.estimators.problem import Problem, Target
from jaxreg._src.selection.cross_validate import cross_validate

# So many residuals stay in the cache.
_BLOCK_MISSES = 2**16


class Residuals(NamedTuple):
    """Out-of-fold residuals, (targets, m), and the row of each, (m,). A row may recur."""

    values: np.ndarray
    rows: np.ndarray


class Validation(NamedTuple):
    """The outcome of cross-validating k penalties."""

    errors: np.ndarray  # (targets, k, folds): the weighted mean squared error in each fold
    shares: np.ndarray  # (folds,): each fold's part in the mean
    residuals: Callable[[np.ndarray], Residuals]  # at one penalty's index for each target

    def mean_and_stderr(self, *, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
        """Both (targets, k), or (1, k) if pooled. One fold has no standard error."""
        errors = self.errors.mean(axis=0, keepdims=True) if pooled else self.errors
        mean, folds = errors @ self.shares, len(self.shares)
        if folds == 1:
            return mean, np.full_like(mean, np.nan)
        unit = np.where(mean > 0, mean, 1)  # Fourth powers of y might leave the range.
        squares = np.square((errors - mean[..., None]) / unit[..., None] * self.shares).sum(axis=-1)
        return mean, unit * np.sqrt(squares * folds / (folds - 1))


def check_scorable(problem: Problem) -> None:
    """Refuse targets whose squared errors would all be zero or infinite, and so tie."""
    for size in np.abs(problem.Y[:, problem.weights > 0]).max(axis=1):
        if size and not 1e-130 < size < 1e130:
            raise ValueError(
                f"y reaches {size:g}, so its squared errors are out of range. Rescale it."
            )


def by_refitting(
    problem: Problem,
    solve: Callable[[Problem], paths.Path],
    splits: Iterable[tuple[Any, Any]],
    *,
    by_weight: bool = False,
) -> Validation:
    """Fit a path to each training set. Folds count equally, or by their held-out weight."""
    rows, tests, fits = np.arange(len(problem.weights)), [], []
    for number, (train, test) in enumerate(splits):
        weights = problem.weights * np.bincount(rows[train], minlength=len(rows))
        if not weights.any():
            raise ValueError(f"Split {number} of cv trains on no row of positive weight.")
        held_out = rows[test][problem.weights[test] > 0]
        if len(held_out):
            tests.append(held_out)
            fits.append(solve(problem._replace(weights=weights)))
    if not tests:
        raise ValueError("cv holds out no row of positive weight. Pass other splits.")

    def misses(coef: np.ndarray, intercept: np.ndarray, test: np.ndarray) -> np.ndarray:
        return problem.Y[:, None, test] - (coef @ problem.X[test].T + intercept[..., None])

    def residuals(chosen: np.ndarray) -> Residuals:
        lane = np.arange(len(chosen))[:, None], chosen[:, None]
        values = [misses(fit.coef[lane], fit.intercept[lane], test)[:, 0] for fit, test in folds]
        return Residuals(np.concatenate(values, axis=1), np.concatenate(tests))

    def summed_squares(fit: paths.Path, test: np.ndarray) -> np.ndarray:
        total, size = np.zeros_like(fit.intercept), max(_BLOCK_MISSES // fit.intercept.size, 256)
        for block in np.array_split(test, math.ceil(len(test) / size)):
            total += misses(fit.coef, fit.intercept, block) ** 2 @ problem.weights[block]
        return total

    folds = list(zip(fits, tests, strict=True))
    totals = np.array([problem.weights[test].sum() for test in tests])
    squares = [summed_squares(fit, test) for fit, test in folds]
    shares = totals if by_weight else np.ones_like(totals)
    return Validation(np.stack(squares, axis=-1) / totals, shares / shares.sum(), residuals)


def ridge_leave_one_out(problem: Problem, alphas: np.ndarray) -> Validation:
    """Leave-one-out in closed form. The problem must not standardise."""
    predictions, status = problem.run(_leave_one_out, paths.padded_penalties(problem, alphas))
    paths.report(status)
    rows = np.flatnonzero(problem.weights)
    misses = problem.Y[:, None, rows] - predictions[:, : len(alphas), rows]
    return Validation(
        np.square(misses),
        problem.weights[rows] / problem.weights.sum(),
        lambda chosen: Residuals(misses[np.arange(len(chosen)), chosen], rows),
    )


def _leave_one_out(target: Target, l2s: Array) -> tuple[Array, Array]:
    def validate(l2: Array) -> tuple[Array, Array]:
        model = target.ridge_model(l2)
        result = cross_validate(model, target.X, target.y, folds="loo", weights=target.weights)
        return result.predictions, result.status

    return jax.vmap(validate)(l2s)


def choose(alphas: np.ndarray, mean: np.ndarray, stderr: np.ndarray, rule: str) -> int:
    """The index of the least error or, for "1se", of the largest penalty within one stderr."""
    best = int(mean.argmin())
    if rule == "min":
        return best
    if np.isnan(stderr[best]):
        raise ValueError('rule="1se" needs at least two splits. Pass another cv, or rule="min".')
    return int(np.where(mean <= mean[best] + stderr[best], alphas, -np.inf).argmax())


def error_quantiles(residuals: Residuals, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each target's absolute residuals in order, and the coverage that each one earns.

    Among m exchangeable rows, the j-th smallest covers a new row with probability j / (m + 1).
    With weights j is a cumulative share, and m is Kish's effective count.
    """
    counts = np.bincount(residuals.rows, minlength=len(weights))
    shares = np.where(counts > 0, weights, 0) / weights[counts > 0].sum()
    order = np.argsort(np.abs(residuals.values), axis=1)
    cumulative = np.cumsum((shares[residuals.rows] / counts[residuals.rows])[order], axis=1)
    return np.sort(np.abs(residuals.values), axis=1), cumulative / (1 + shares @ shares)


def half_widths(sizes: np.ndarray, coverages: np.ndarray, level: float) -> np.ndarray:
    """For each target, the least of its `error_quantiles` that covers `level`."""
    enough = coverages >= level - 1e-10  # Rounding in the sum must not cost a rank.
    if not enough[:, -1].all():
        most = math.floor(1000 * coverages[:, -1].min() + 1e-7) / 1000
        raise ValueError(
            f"level is {level:g}, but the out-of-fold residuals are too few for a level above "
            f"{most:g}. Lower the level, fit more rows, or use BayesianRegression."
        )
    return sizes[np.arange(len(sizes)), enough.argmax(axis=1)]
