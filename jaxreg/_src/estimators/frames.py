"""Turning a data frame into a float matrix. Every error names its column.

A column's `Levels` are its categories in order, or None if it holds numbers or booleans.
Neighbouring columns of numbers are read together, since a frame may have thousands.
"""

import functools
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

Levels = list[Any] | None

_NUMBERS = {"boolean", "decimal", "floating", "integer", "mixed-integer-float", "empty"}
_CATEGORIES = {"categorical", "string"}
_ALL = slice(None)


def as_frame(X: Any) -> pd.DataFrame | None:
    """A pandas, Polars or Arrow table as a pandas frame, or None for anything else."""
    if isinstance(X, pd.DataFrame):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame, but must be in memory. Pass X.collect().")
    if not isinstance(frame, nw.DataFrame):
        return None
    runs = _runs(frame.schema.dtypes())
    parts = [_as_pandas(frame if run == _ALL else frame[:, run], dtype) for dtype, run in runs]
    return pd.concat(parts, axis=1) if parts else pd.DataFrame()


def _as_pandas(frame: nw.DataFrame[Any], dtype: nw.dtypes.DType) -> pd.DataFrame:
    """For columns of one type."""
    if dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean:
        return pd.DataFrame(frame.to_numpy(), columns=frame.columns, copy=False)
    kind = pd.CategoricalDtype(dtype.categories) if isinstance(dtype, nw.Enum) else object
    return pd.DataFrame(frame.to_dict(as_series=False), dtype=kind)


def _runs(keys: list[Any]) -> Iterator[tuple[Any, slice]]:
    """Each stretch of equal keys. To slice a frame may take a step for each column, even `_ALL`."""
    stop = 0
    for key, members in groupby(keys):
        start, stop = stop, stop + len(list(members))
        yield key, _ALL if stop - start == len(keys) else slice(start, stop)


def _plain(frame: pd.DataFrame) -> list[bool]:
    """Which columns hold numbers or booleans by their very type."""
    return [dtype.kind in "biuf" for dtype in frame.dtypes]


def learn_levels(frame: pd.DataFrame, present: np.ndarray) -> list[Levels]:
    """The levels that occur in the `present` rows: in a categorical's order, or else sorted."""

    def of_column(column: pd.Series) -> Levels:
        if not _is_categorical(column.name, column):
            return None
        return list(pd.Categorical(column[present]).remove_unused_categories().categories.tolist())

    return [None if plain else of_column(frame.iloc[:, j]) for j, plain in enumerate(_plain(frame))]


def references(levels: list[Levels], intercept: bool) -> list[bool]:
    """Which columns must lose their first level for the matrix to have full rank."""
    dropped = [own is not None for own in levels]
    if not intercept and any(dropped):  # The levels of the first factor stand in for one.
        dropped[dropped.index(True)] = False
    return dropped


def column_names(frame: pd.DataFrame) -> list[str]:
    """The labels as text."""
    return list(map(str, frame.columns.tolist()))


def encoded_names(names: list[str], levels: list[Levels], dropped: list[bool]) -> np.ndarray:
    """The name of each column that `encode` makes."""
    labels = [
        label
        for name, own, drop in zip(names, levels, dropped, strict=True)
        for label in ([name] if own is None else [f"{name}={level}" for level in own[drop:]])
    ]
    return np.array(labels, object)


@functools.lru_cache(maxsize=1)
def numbered_names(count: int) -> np.ndarray:
    """Names for the columns of an array. On a few rows they would take as long as the fit."""
    return np.array([f"x{index}" for index in range(count)], object)


def encode(
    frame: pd.DataFrame, levels: list[Levels], dropped: list[bool], present: np.ndarray
) -> np.ndarray:
    """The frame as float64, with one indicator for each level. It may be a view of the frame."""

    def blocks(together: bool, run: slice) -> list[np.ndarray]:
        part = frame if run == _ALL else frame.iloc[:, run]
        if together:
            values = part.to_numpy(np.float64, na_value=np.nan)
            if np.isfinite(values).all():
                return [values]
        return [
            _numbers(name, column)[:, None]
            if own is None
            else _indicators(name, column, own, present)[:, int(drop) :]
            for (name, column), own, drop in zip(
                part.items(), levels[run], dropped[run], strict=True
            )
        ]

    runs = _runs([plain and own is None for plain, own in zip(_plain(frame), levels, strict=True)])
    parts = [block for run in runs for block in blocks(*run)]
    return (parts[0] if len(parts) == 1 else np.hstack(parts)).astype(np.float64, copy=False)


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
    own_codes, own_levels = pd.factorize(column)
    if own_codes.min() < 0:
        raise _missing(f"Column {name!r}", int(own_codes.argmin()), "a missing value")
    values = pd.Index(own_levels.to_numpy(object), dtype=object)
    codes = pd.Index(levels, dtype=object, tupleize_cols=False).get_indexer(values)[own_codes]
    unseen = (codes < 0) & present
    if unseen.any():
        known = ", ".join(map(repr, levels[:8])) + (", ..." if len(levels) > 8 else "")
        raise ValueError(
            f"Column {name!r} has the level {column[unseen].tolist()[0]!r}, which fit did not see. "
            f"Replace it with one of {known}, or fit on rows that include it."
        )
    return np.equal.outer(np.arange(len(levels)), codes).T
