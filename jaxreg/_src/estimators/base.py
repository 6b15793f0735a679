"""What every estimator does: read its input, predict, tabulate and pickle."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg._src.estimators import arguments, frames
from jaxreg._src.estimators.problem import Problem, make_problem

PICKLE_FORMAT = 1
"""Raise it when fitted state changes its meaning, and convert older states in `__setstate__`.

That state holds only builtins and NumPy arrays, so no private class is part of the format.
"""


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A linear model. A subclass gives `_fit`, and `_spread` if it has standard errors."""

    fit_intercept: bool
    standardize: bool
    _columns: list[str] | None
    _levels: list[frames.Levels]
    _needs_full_rank = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: An array, or a pandas or Polars frame whose columns hold numbers, booleans, text
                or categories.
            y: The targets, (n,) or (n, targets).
            sample_weight: How many times each row counts, (n,).
        """
        return self._store(*self._fit(self._read(X, y, sample_weight)))

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row of `X`: (n,), or (n, targets)."""
        return self._predict(self._features(X))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients by name, in the original units.

        Least squares and the Bayesian model add `stderr`, `lower` and `upper`. A penalised fit
        has only `coef`, since the usual standard errors are not valid after shrinkage or selection.

        Args:
            level: The coverage of the intervals.

        Returns:
            A pandas frame indexed by feature, or by target and feature.
        """
        check_is_fitted(self, "coef_")
        level = arguments.as_number("level", level, arguments.OPEN_FRACTION)
        coef = np.column_stack([self.intercept_, np.atleast_2d(self.coef_)])
        first = 0 if self._has_intercept else 1
        label = "(intercept)" if "intercept" in list(self.coef_names_) else "intercept"
        names = [label, *self.coef_names_][first:]
        index = pd.Index(names, name="feature")
        if self._targets is not None:
            index = pd.MultiIndex.from_product([self._targets, names], names=["target", "feature"])
        columns = {"coef": coef} | self._spread(coef, level)
        return _Table({name: values[:, first:].ravel() for name, values in columns.items()}, index)

    def _fit(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, (targets, p), and the intercepts, (targets,)."""
        raise NotImplementedError

    def _spread(self, coef: np.ndarray, level: float) -> dict[str, np.ndarray]:
        """More columns for `summary`. Like `coef`, each is (targets, 1 + p)."""
        return {}

    def _store(self, coef: np.ndarray, intercept: np.ndarray) -> Self:
        self.intercept_, self.coef_ = self._per_target(intercept), self._per_target(coef)
        return self

    def _per_target(self, values: np.ndarray) -> Any:
        """Drop the leading axis of targets if y had none."""
        return values[0].copy() if self._targets is None else values.copy()

    def _predict(self, X: np.ndarray) -> np.ndarray:
        predictions: np.ndarray = X @ self.coef_.T + self.intercept_
        return predictions

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Problem:
        """Learn the columns of X and y, and check everything."""
        self.__dict__.pop("coef_", None)  # A fit that fails must not leave half of the last one.
        self._has_intercept = arguments.as_flag("fit_intercept", self.fit_intercept)
        standardize = arguments.as_flag("standardize", self.standardize)
        table = self._as_table(X, reset=True)
        weights = arguments.as_weights(sample_weight, len(table))
        targets = arguments.as_targets(y, len(table))
        self._targets = _target_names(y, targets)

        is_frame, p = isinstance(table, pd.DataFrame), self.n_features_in_
        self._levels = frames.learn_levels(table, weights > 0) if is_frame else [None] * p
        self._dropped = [False] * p
        if self._needs_full_rank:
            self._dropped = frames.references(self._levels, self._has_intercept)
        self._columns = frames.column_names(table) if is_frame else None
        if self._columns is None:
            self.coef_names_ = frames.numbered_names(p).copy()
        else:
            self.coef_names_ = frames.encoded_names(self._columns, self._levels, self._dropped)
        matrix = self._encode(table, weights > 0)
        return make_problem(matrix, targets, weights, self._has_intercept, standardize)

    def _features(self, X: Any) -> np.ndarray:
        """New rows as the matrix that `coef_` multiplies."""
        check_is_fitted(self, "coef_")
        table = self._as_table(X, reset=False)
        return self._encode(table, np.ones(len(table), bool))

    def _as_table(self, X: Any, *, reset: bool) -> Any:
        """A pandas frame or a float matrix, whose columns are those of the fit."""
        table = frames.as_frame(X)
        if table is None:
            if not reset and any(self._levels):
                raise ValueError(
                    "X must be a data frame, as in fit, since it has categorical columns."
                )
            table = arguments.as_dense("X", X, estimator=self)
        elif table.empty:
            raise ValueError(f"X has shape {table.shape}. Pass at least one row and one column.")
        elif not reset and self._columns is not None:
            named = hasattr(self, "feature_names_in_")
            frames.check_columns(frames.column_names(table), self._columns, named)
        return validate_data(self, table, reset=reset, skip_check_array=True)

    def _encode(self, table: Any, present: np.ndarray) -> np.ndarray:
        if isinstance(table, pd.DataFrame):
            return frames.encode(table, self._levels, self._dropped, present)
        if not np.isfinite(table).all():  # Far faster than by columns, if they are few.
            for index, column in enumerate(table.T):
                frames.check_finite(f"Column {index} of X", column)
        return np.asarray(table)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_pickle_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        found = state.pop("_pickle_format")
        if found > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was pickled in format {found}, but this release of "
                f"jaxreg reads formats up to {PICKLE_FORMAT}. Upgrade jaxreg."
            )
        super().__setstate__(state)


class _Table(pd.DataFrame):
    """A frame whose labels Jupyter does not typeset: `$5 to $10` is no formula."""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _repr_html_(self) -> str | None:
        html = super()._repr_html_()
        return html and f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pd.DataFrame, (pd.DataFrame(self),)


def _target_names(y: Any, targets: np.ndarray) -> list[Any] | None:
    if targets.ndim == 1:
        return None
    frame = frames.as_frame(y)
    return [f"y{index}" for index in range(targets.shape[1])] if frame is None else list(frame)
