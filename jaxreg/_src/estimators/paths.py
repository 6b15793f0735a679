"""Penalised fits of a `Problem`, by the cheapest solver for their penalties."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.exceptions import ConvergenceWarning

from jaxreg._src import checks
from jaxreg._src.estimators.arguments import NON_NEGATIVE, as_count, as_number
from jaxreg._src.estimators.groups import Known, known_moments
from jaxreg._src.estimators.problem import Problem, Target
from jaxreg._src.fits import shortcuts
from jaxreg._src.fits.limits import as_limits
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.precision import highest_precision
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.solution import Penalty, Solution
from jaxreg._src.status import Status

# The paths of small problems are padded to a multiple of this, to share a program.
_PATH_LENGTH = 100
_OVERFLOW = "The fit overflowed. Rescale X, y or sample_weight."


class Stop(NamedTuple):
    """When the sparse solver stops. None is the core's default."""

    tol: float | None = None
    max_steps: int | None = None


class Path(NamedTuple):
    """Fits in the original units. Every field leads with (targets, penalties)."""

    coef: np.ndarray
    intercept: np.ndarray
    steps: np.ndarray


def as_stop(tol: Any, max_iter: Any) -> Stop:
    """Check an estimator's `tol` and `max_iter`."""
    return Stop(
        None if tol is None else as_number("tol", tol, NON_NEGATIVE),
        None if max_iter is None else min(as_count("max_iter", max_iter), 2**30),
    )


def net_path(problem: Problem, alphas: np.ndarray, l1_ratio: float, stop: Stop) -> Path:
    """The elastic net at each of scikit-learn's `alphas`, (k,)."""
    strengths = problem.weights.sum() * alphas
    if l1_ratio == 0 or not alphas.any():
        return ridge_path(problem, strengths)
    if l1_ratio == 1:
        return _path(problem, _lasso, strengths, stop)
    return _path(problem, _elastic_net, strengths, stop, l1_ratio)


def ridge_path(problem: Problem, alphas: np.ndarray) -> Path:
    """Ridge at each of `alphas`: (k,), or (targets, k) where each target has its own."""
    return _path(problem, _ridge, alphas)


def largest_l1(problem: Problem) -> float:
    """The least L1 penalty, in scikit-learn's units, that zeroes every coefficient."""
    known = known_moments(problem, np.ones(1))
    if known is None:
        return float(problem.standardised()[0].run(_largest_l1).max() / problem.weights.sum())
    (total, x_units, y_units, moments), sd = known
    with np.errstate(over="ignore"):  # The path refuses a penalty that is not finite.
        slopes = np.abs(moments.cross) / total[:, None] * (x_units.unit / (1 if sd is None else sd))
        return float((slopes.max(axis=1) * y_units.unit).max())


def padded_penalties(problem: Problem, penalties: np.ndarray) -> np.ndarray:
    """The penalties, with the last repeated where that saves compiling."""
    count = penalties.shape[-1]
    spare = -count % _PATH_LENGTH if count > 1 and problem.is_small else 0
    return penalties[..., np.minimum(np.arange(count + spare), count - 1)]


def report(status: np.ndarray) -> None:
    """Say what the core's statuses mean in an estimator's terms."""
    if np.any(status >= Status.DIVERGED):
        raise ValueError(_OVERFLOW)
    if np.any(status == Status.MAX_STEPS):
        message = "The solver stopped short of its tolerance. Raise max_iter, tol or alpha."
        checks.warn(ConvergenceWarning(message))
    if np.any(status == Status.RANK_DEFICIENT):
        checks.warn(
            "The columns of X are linearly dependent, so these are the coefficients of least "
            "norm. Drop the redundant columns, or use a penalty."
        )


def _path(problem: Problem, program: Any, penalties: np.ndarray, *options: Any) -> Path:
    if not np.isfinite(penalties).all():
        raise ValueError(_OVERFLOW)
    known = known_moments(problem, penalties)
    scaled, units = (problem._replace(standardize=False) if known else problem).standardised()
    lanes, real = padded_penalties(problem, penalties), np.s_[:, : penalties.shape[-1]]
    if lanes.ndim == 2:
        fits = scaled.run(program, *options, own=(known, lanes))
    else:
        fits = scaled.run(program, lanes, *options, own=(known,))
    report(fits.status)
    coef, intercept = units.restore(fits.coef, fits.intercept)
    return Path(coef[real], intercept[real], fits.steps[real])


def _ridge(target: Target, known: Known | None, l2s: Array) -> Solution:
    return _sweep(target, known, Penalty(l2=jax.vmap(target.ridge_penalty)(l2s)), Stop())


def _lasso(target: Target, known: Known | None, l1s: Array, stop: Stop) -> Solution:
    return _sweep(target, known, Penalty(l1s), stop)


def _elastic_net(
    target: Target, known: Known | None, strengths: Array, stop: Stop, l1_ratio: Array
) -> Solution:
    return _sweep(target, known, Penalty(strengths * l1_ratio, strengths * (1 - l1_ratio)), stop)


@highest_precision
def _sweep(target: Target, known: Known | None, penalties: Penalty, stop: Stop) -> Solution:
    rows, intercept = Rows(target.X, target.y, target.weights), target.intercept
    limits, reduced, sd = as_limits(*stop, rows.X.dtype), None, None
    if known is not None:
        part, sd = known
        reduced = squares.Reduced(part.design(rows, intercept), part.moments, jnp.zeros(()))

    def solve(penalty: Penalty) -> Solution:
        if sd is not None:
            l1, l2, _ = penalty
            penalty = Penalty(None if l1 is None else l1 * sd, None if l2 is None else l2 * sd**2)
        return squares.solve(rows, penalty, intercept, limits, reduced=reduced)

    return jax.vmap(solve)(penalties)


def _largest_l1(target: Target) -> Array:
    X, y, weights, _, intercept = target
    return shortcuts.l1_grid(X, y, num=1, weights=weights, intercept=intercept)
