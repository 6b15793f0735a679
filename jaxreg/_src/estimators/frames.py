"""Turning a data frame into a float matrix. Every error names its column.

A column's `Levels` are its categories in order, or None if it holds numbers or booleans.
"""

from itertools import zip_longest
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

Levels = list[Any] | None

_NUMBERS = {"boolean", "decimal", "floating", "integer", "mixed-integer-float", "empty"}
_CATEGORIES = {"categorical", "string"}


def as_frame(X: Any) -> pd.DataFrame | None:
    """A pandas, Polars or Arrow table as a pandas frame, or None for anything else."""
    if isinstance(X, pd.DataFrame):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame, but must be in memory. Pass X.collect().")
    if not isinstance(frame, nw.DataFrame):
        return None
    return pd.DataFrame({column.name: _as_pandas(column) for column in frame.iter_columns()})


def _as_pandas(column: nw.Series[Any]) -> Any:
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_list(), column.dtype.categories)
    return column.to_numpy() if column.dtype.is_numeric() else pd.Series(column.to_list())


def learn_levels(frame: pd.DataFrame, present: np.ndarray) -> list[Levels]:
    """The levels that occur in the `present` rows: in a categorical's order, or else sorted."""
    return [
        pd.Categorical(column[present]).remove_unused_categories().categories.tolist()
        if _is_categorical(name, column)
        else None
        for name, column in frame.items()
    ]


def references(levels: list[Levels], intercept: bool) -> list[bool]:
    """Which columns must lose their first level for the matrix to have full rank."""
    factors = [index for index, own in enumerate(levels) if own is not None]
    # Without an intercept, the levels of the first factor stand in for one.
    dropped = set(factors if intercept else factors[1:])
    return [index in dropped for index in range(len(levels))]


def encoded_names(names: list[str], levels: list[Levels], dropped: list[bool]) -> list[str]:
    """The name of each column that `encode` makes."""
    return [
        label
        for name, own, drop in zip(names, levels, dropped, strict=True)
        for label in ([name] if own is None else [f"{name}={level}" for level in own[drop:]])
    ]


def encode(
    frame: pd.DataFrame, levels: list[Levels], dropped: list[bool], present: np.ndarray
) -> np.ndarray:
    """The frame as float64, with one indicator for each level."""
    return np.column_stack(
        [
            _numbers(name, column)
            if own is None
            else _indicators(name, column, own, present)[:, int(drop) :]
            for (name, column), own, drop in zip(frame.items(), levels, dropped, strict=True)
        ]
    )


def check_columns(given: list[str], fitted: list[str], named: bool) -> None:
    """Name a column that is out of place.

    scikit-learn names those that came or went, but only if the fit's were `named` by strings.
    """
    if given == fitted or (named and set(given) != set(fitted)):
        return
    found, wanted = next(pair for pair in zip_longest(given, fitted) if pair[0] != pair[1])
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        "Feature names must be in the same order as they were in fit.\n"
        f"Column {found!r} is where {wanted!r} was. Select the columns of the fit, in order."
    )


def check_finite(what: str, values: np.ndarray) -> None:
    """Refuse a column with NaN or infinity."""
    finite = np.isfinite(values)
    if not finite.all():
        row = int(finite.argmin())
        raise _missing(what, row, "a missing value (NaN)" if np.isnan(values[row]) else "infinity")


def _missing(what: str, row: int, found: str) -> ValueError:
    return ValueError(f"{what} has {found} at position {row}. Fill it in, or drop that row.")


def _is_categorical(name: Any, column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column)
    if kind not in _NUMBERS | _CATEGORIES:
        raise ValueError(
            f"Column {name!r} holds {kind} values, but must hold real numbers, booleans, text or "
            "categories. Convert it, as a date to a number of days, or drop it."
        )
    return kind in _CATEGORIES


def _numbers(name: Any, column: pd.Series) -> np.ndarray:
    if _is_categorical(name, column):
        raise ValueError(
            f"Column {name!r} holds text or categories, but held numbers in fit. Convert it."
        )
    values: np.ndarray = column.to_numpy(np.float64, na_value=np.nan)
    check_finite(f"Column {name!r}", values)
    return values


def _indicators(name: Any, column: pd.Series, levels: list[Any], present: np.ndarray) -> np.ndarray:
    missing = column.isna().to_numpy()
    if missing.any():
        raise _missing(f"Column {name!r}", int(missing.argmax()), "a missing value")
    values = pd.Index(column.to_numpy(object), dtype=object)
    codes = pd.Index(levels, dtype=object, tupleize_cols=False).get_indexer(values)
    unseen = (codes < 0) & present
    if unseen.any():
        known = ", ".join(map(repr, levels[:8])) + (", ..." if len(levels) > 8 else "")
        raise ValueError(
            f"Column {name!r} has the level {column[unseen].tolist()[0]!r}, which fit did not see. "
            f"Replace it with one of {known}, or fit on rows that include it."
        )
    factor = pd.Categorical.from_codes(codes, range(len(levels)))
    indicators: np.ndarray = pd.get_dummies(factor).to_numpy(np.float64)
    return indicators
