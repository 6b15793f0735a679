"""Checks on an estimator's parameters, and on the arrays that `fit` and `predict` take."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jaxreg._src.estimators.frames import check_finite
from jaxreg._src.inputs import as_array


class Range(NamedTuple):
    """An elementwise test, and the words that finish "x must be ..."."""

    test: Callable[[np.ndarray], np.ndarray]
    wording: str


NON_NEGATIVE = Range(lambda x: (x >= 0) & (x < np.inf), "finite and non-negative")
POSITIVE = Range(lambda x: (x > 0) & (x < np.inf), "positive and finite")
FRACTION = Range(lambda x: (x >= 0) & (x <= 1), "between 0 and 1")
OPEN_FRACTION = Range(lambda x: (x > 0) & (x < 1), "strictly between 0 and 1")


def as_numbers(name: str, value: Any, allowed: Range) -> np.ndarray:
    """One number or a flat sequence of them, as a float64 vector."""
    values = np.atleast_1d(np.asarray(as_array(name, value), np.float64))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} has shape {values.shape}. Pass a number or a flat list of them.")
    broken = values[~allowed.test(values)]
    if len(broken):
        verb = "holds" if np.ndim(value) else "is"
        raise ValueError(f"{name} {verb} {broken[0]:g}, but must be {allowed.wording}.")
    return values


def as_number(name: str, value: Any, allowed: Range) -> float:
    """Exactly one number."""
    values = as_numbers(name, value, allowed)
    if len(values) != 1:
        raise ValueError(f"{name} has {len(values)} values, but must be one number.")
    return float(values[0])


def as_count(name: str, value: Any) -> int:
    """A positive integer."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a positive integer.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely converts to them."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}, but must be True or False.")
    return bool(value)


def as_dense(name: str, value: Any, **options: Any) -> np.ndarray:
    """A float64 array, with NaN for what is missing."""
    if sparse.issparse(value):
        raise TypeError(
            f"{name} is sparse, but jaxreg works on dense data. Pass {name}.toarray(), or set "
            "sparse_output=False on the encoder that made it."
        )
    array: np.ndarray = check_array(
        value, dtype=np.float64, ensure_all_finite=False, input_name=name, **options
    )
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array


def as_targets(y: Any, n: int) -> np.ndarray:
    """Finite targets, (n,) or (n, targets)."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    y = as_dense("y", y, ensure_2d=False)
    if len(y) != n:
        raise ValueError(f"y has {len(y)} rows, but X has {n}. Pass one target for each row.")
    for index, column in enumerate(np.atleast_2d(y.T)):
        check_finite("y" if y.ndim == 1 else f"Column {index} of y", column)
    return y


def as_weights(sample_weight: Any, n: int) -> np.ndarray:
    """One weight for each row, not all zero. One number serves for every row."""
    given = 1.0 if sample_weight is None else sample_weight
    weights = as_numbers("sample_weight", given, NON_NEGATIVE)
    if isinstance(given, numbers.Real):
        weights = weights.repeat(n)
    if len(weights) != n:
        raise ValueError(
            f"sample_weight has {len(weights)} values, but X has {n} rows. Pass one for each row."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights
