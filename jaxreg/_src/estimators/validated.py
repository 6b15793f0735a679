"""Estimators that choose their penalty by cross-validation."""

import functools
import numbers
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv

from jaxreg._src.estimators import arguments, folds, paths
from jaxreg._src.estimators.arguments import FRACTION, NON_NEGATIVE, OPEN_FRACTION
from jaxreg._src.estimators.base import Regressor
from jaxreg._src.estimators.groups import share_grams
from jaxreg._src.estimators.problem import Problem
from jaxreg._src.pytree import public

Splits = list[tuple[Any, Any]]

# Standardising in each fold rules out the closed form, so every row left out costs a fit.
_MOST_REFITS = 500


class _Validated(Regressor):
    cv: Any
    rule: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty, and fit all the rows with it.

        Args:
            X: An array, or a pandas or Polars frame whose columns hold numbers, booleans, text
                or categories.
            y: The targets, (n,) or (n, targets).
            sample_weight: How many times each row counts, in fitting and in scoring, (n,).
            groups: The group of each row, for a splitter such as `GroupKFold`.
        """
        problem = self._read(X, y, sample_weight)
        folds.check_scorable(problem)
        if self.rule not in ("min", "1se"):
            raise ValueError(f'rule is {self.rule!r}, but must be "min" or "1se".')
        if groups is not None and not hasattr(self.cv, "split"):
            raise ValueError(f"cv={self.cv!r} would ignore groups. Pass cv=GroupKFold().")
        splits = self._splits(X, y, groups)
        if splits is not None:
            problem = share_grams(problem, splits)
        return self._store(*self._select(problem, splits))

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """`(lower, upper)` for a new target at each row, from the out-of-fold residuals.

        Every row gets the same width. The intervals cover about `level` of new rows that are
        drawn like the held-out ones, whatever the noise and even if the model is wrong.
        """
        centre = self.predict(X)
        level = arguments.as_number("level", level, OPEN_FRACTION)
        half = self._per_target(folds.half_widths(self._errors, self._coverages, level))
        return centre - half, centre + half

    def _splits(self, X: Any, y: Any, groups: Any) -> Splits | None:
        return list(check_cv(self.cv).split(X, y, groups))

    def _select(self, problem: Problem, splits: Any) -> tuple[np.ndarray, np.ndarray]:
        """Set the fitted attributes, and return what `_fit` would."""
        raise NotImplementedError

    def _calibrate(self, problem: Problem, validation: folds.Validation, chosen: Any) -> None:
        residuals = validation.residuals(np.broadcast_to(chosen, len(problem.Y)))
        self._errors, self._coverages = folds.error_quantiles(residuals, problem.weights)


@public("jaxreg.estimators")
class RidgeCV(_Validated):
    """`Ridge`, with the `alpha` of least held-out squared error.

    Args:
        alphas: The penalties to try.
        fit_intercept: Whether to fit one. It is never penalised.
        standardize: Whether to penalise each coefficient in units of its column's weighted
            standard deviation, taken inside each fold.
        cv: A count of folds, a scikit-learn splitter, or (train, test) pairs. None is
            leave-one-out in closed form. With `standardize` there is no closed form, so None
            refits for each row up to 500 rows, and beyond that deals the rows into ten folds.
        alpha_per_target: Whether each target gets a penalty of its own.
        rule: "min" for the least error, or "1se" for the largest penalty within one standard
            error of it.

    Attributes:
        alpha_: The chosen penalty, or one for each target.
        alphas_: The penalties tried, (k,).
        mse_mean_: Their held-out errors, (k,), or (targets, k) with `alpha_per_target`.
        mse_stderr_: The standard errors of those.
        best_score_: Minus the held-out error at `alpha_`.
        coef_: The coefficients in the original units, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from jaxreg.estimators import RidgeCV
        >>> print(RidgeCV([1e-3, 1e-2, 1e-1, 1.0]).fit(*load_diabetes(return_X_y=True)).alpha_)
        0.01
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        cv: Any = None,
        alpha_per_target: bool = False,
        rule: str = "min",
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.rule = rule

    def _splits(self, X: Any, y: Any, groups: Any) -> Splits | None:
        return None if self.cv is None else super()._splits(X, y, groups)

    def _select(self, problem: Problem, splits: Splits | None) -> tuple[np.ndarray, np.ndarray]:
        alphas = arguments.as_numbers("alphas", self.alphas, NON_NEGATIVE)
        separately = arguments.as_flag("alpha_per_target", self.alpha_per_target)
        validation = _validate_ridge(problem, alphas, splits)
        mean, stderr = validation.mean_and_stderr(pooled=not separately)
        chosen = np.array(
            [folds.choose(alphas, *curve, self.rule) for curve in zip(mean, stderr, strict=True)]
        )
        self._calibrate(problem, validation, chosen)

        shaped = self._per_target if separately else lambda values: values[0]
        self.alphas_, self.alpha_ = alphas.copy(), shaped(alphas[chosen])
        self.mse_mean_, self.mse_stderr_ = shaped(mean), shaped(stderr)
        self.best_score_ = shaped(-mean[np.arange(len(chosen)), chosen])
        path = paths.ridge_path(problem, alphas[chosen, None] if separately else alphas[chosen])
        return path.coef[:, 0], path.intercept[:, 0]


def _validate_ridge(
    problem: Problem, alphas: np.ndarray, splits: Splits | None
) -> folds.Validation:
    solve = functools.partial(paths.ridge_path, alphas=alphas)
    if splits is not None:
        return folds.by_refitting(problem, solve, splits)
    rows = np.flatnonzero(problem.weights)
    if len(rows) < 2:
        raise ValueError("Leave-one-out needs two rows of positive weight, but X has 1 sample.")
    if not problem.standardize:
        return folds.ridge_leave_one_out(problem, alphas)
    splits = _deal(rows, len(rows) if len(rows) <= _MOST_REFITS else 10)
    return folds.by_refitting(share_grams(problem, splits), solve, splits, by_weight=True)


def _deal(rows: np.ndarray, count: int) -> Splits:
    hands = np.arange(len(rows)) % count
    return [(rows[hands != fold], rows[hands == fold]) for fold in range(count)]


class _SparseCV(_Validated):
    alphas: Any
    eps: float
    max_iter: int | None
    tol: float | None

    def _select_net(
        self, problem: Problem, splits: Splits, ratios: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stop, grids = paths.as_stop(self.tol, self.max_iter), self._grids(problem, ratios)
        solvers = [
            functools.partial(paths.net_path, alphas=grid, l1_ratio=ratio, stop=stop)
            for grid, ratio in zip(grids, ratios.tolist(), strict=True)
        ]
        validations = [folds.by_refitting(problem, solve, splits) for solve in solvers]
        mean, stderr = np.hstack([each.mean_and_stderr(pooled=True) for each in validations])
        best = int(mean.min(axis=1).argmin())
        chosen = folds.choose(grids[best], mean[best], stderr[best], self.rule)
        self._calibrate(problem, validations[best], chosen)

        shown = 0 if len(ratios) == 1 else slice(None)
        self.alpha_, self.l1_ratio_ = grids[best, chosen], ratios[best]
        self.alphas_, self.mse_mean_, self.mse_stderr_ = grids[shown], mean[shown], stderr[shown]
        self.mse_path_ = np.stack([each.errors.mean(axis=0) for each in validations])[shown]
        path = solvers[best](problem)
        self.coef_path_ = self._per_target(path.coef)
        self.n_iter_ = max(int(path.steps[:, chosen].max()), 1)
        return path.coef[:, chosen], path.intercept[:, chosen]

    def _grids(self, problem: Problem, ratios: np.ndarray) -> np.ndarray:
        """Descending penalties for each ratio, (ratios, k)."""
        if not isinstance(self.alphas, numbers.Integral):
            given = arguments.as_numbers("alphas", self.alphas, NON_NEGATIVE)
            return np.tile(np.sort(given)[::-1], (len(ratios), 1))
        count = arguments.as_count("alphas", self.alphas)
        eps = arguments.as_number("eps", self.eps, OPEN_FRACTION)
        if not ratios.all():
            raise ValueError(
                "No penalty zeroes every coefficient at l1_ratio=0, so there is no automatic "
                "grid. Pass a list of alphas, or use RidgeCV."
            )
        # If y is constant, every penalty gives the same fit.
        largest = paths.largest_l1(problem) or 1.0
        return np.outer(largest / ratios, np.geomspace(1, eps, count))


@public("jaxreg.estimators")
class LassoCV(_SparseCV):
    """`Lasso`, with the `alpha` of least held-out squared error. Several targets share one.

    Args:
        eps: The smallest penalty of the automatic grid, over the largest.
        alphas: How many penalties to try, falling from the least that zeroes every coefficient,
            or the penalties themselves.
        fit_intercept: Whether to fit one. It is never penalised.
        standardize: Whether to penalise each coefficient in units of its column's weighted
            standard deviation, taken inside each fold.
        cv: A count of contiguous folds (5 for None), a scikit-learn splitter, or (train, test)
            pairs.
        rule: "min" for the least error, or "1se" for the largest penalty within one standard
            error of it.
        max_iter: The most steps to take. By default it grows with the data.
        tol: The bound on the duality gap over `½‖y‖²`, by default 1e-8.

    Attributes:
        alpha_: The chosen penalty.
        alphas_: The penalties tried, descending, (k,).
        mse_path_: Their held-out errors in each fold, (k, folds).
        mse_mean_: The mean over the folds, (k,).
        mse_stderr_: Its standard error, (k,).
        coef_path_: The fit to all the rows at each penalty, (k, p) or (targets, k, p).
        coef_: The coefficients in the original units, (p,) or (targets, p).
        intercept_: The intercept, or one for each target.
        coef_names_: The name of each coefficient. A level of a category is `column=level`.
        n_iter_: The steps that the final fit took.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from jaxreg.estimators import LassoCV
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> model = LassoCV(standardize=True, rule="1se").fit(X, y)
        >>> print(model.coef_names_[model.coef_ != 0])
        ['sex' 'bmi' 'bp' 's3' 's5' 's6']
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        standardize: bool = False,
        cv: Any = None,
        rule: str = "min",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.cv = cv
        self.rule = rule
        self.max_iter = max_iter
        self.tol = tol

    def _select(self, problem: Problem, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
        return self._select_net(problem, splits, np.ones(1))


@public("jaxreg.estimators")
class ElasticNetCV(_SparseCV):
    """`ElasticNet`, with the `alpha` and `l1_ratio` of least held-out squared error.

    The other arguments and attributes are `LassoCV`'s. Given several ratios, `alphas_` and the
    errors gain a leading axis for them, while `rule` and `coef_path_` keep to the best ratio.

    Args:
        l1_ratio: The share of the penalty that is L1, or several to try.

    Attributes:
        l1_ratio_: The chosen ratio.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from jaxreg.estimators import ElasticNetCV
        >>> print(ElasticNetCV(l1_ratio=[0.1, 0.9]).fit(*load_diabetes(return_X_y=True)).l1_ratio_)
        0.9
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        standardize: bool = False,
        cv: Any = None,
        rule: str = "min",
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.cv = cv
        self.rule = rule
        self.max_iter = max_iter
        self.tol = tol

    def _select(self, problem: Problem, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
        ratios = arguments.as_numbers("l1_ratio", self.l1_ratio, FRACTION)
        return self._select_net(problem, splits, ratios)
