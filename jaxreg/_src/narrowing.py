"""The check that float32 can hold the data that are cast to it."""

from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxreg._src.tracing import is_concrete

# A narrowed column that spans fewer float32 spacings keeps under two digits.
_MIN_SPACINGS = 100
# A column that spans fewer float64 spacings is a constant with rounding errors.
_ROUNDING_SPACINGS = 8
_LONG_ROW = 2048


def check_narrowing(name: str, array: Any, dtype: DTypeLike, weights: Any = None) -> None:
    """Refuse a host array with a column that a cast to `dtype` would wipe out."""
    if dtype != np.float32 or isinstance(array, jax.Array) or array.size == 0:
        return
    if np.can_cast(array.dtype, np.float32):
        return
    columns = array.reshape(len(array), -1).astype(np.float64, copy=False)
    if weights is not None and is_concrete(weights) and not np.all(weights):
        columns = columns[np.asarray(weights) != 0]
    low, high = _down_columns(np.fmin, columns, np.inf), _down_columns(np.fmax, columns, -np.inf)
    for index in np.flatnonzero(_beyond_float32(low, high)):
        with np.errstate(over="ignore"):
            narrowed = columns[:, index].astype(np.float32)
        if np.array_equal(narrowed, columns[:, index], equal_nan=True):
            continue
        where = f"column {index} of {name}" if array.ndim == 2 else name
        raise ValueError(
            f"Narrowing to float32 would wipe out the variation in {where}, which runs "
            f"from {low[index]:.17g} to {high[index]:.17g}. Centre and rescale it "
            'first, or compute in float64: call jax.config.update("jax_enable_x64", '
            "True) at start-up, and pass float64 arrays."
        )


def _down_columns(op: np.ufunc, matrix: np.ndarray, empty: float) -> Any:
    """Reduce each column. NumPy pays for every row, so short rows are first laid end to end."""
    (n, p), fold = matrix.shape, _LONG_ROW // matrix.shape[1]
    if matrix.flags.c_contiguous and 1 < fold < n:
        whole, rest = np.split(matrix, [n - n % fold])
        matrix = np.vstack([op.reduce(whole.reshape(-1, fold * p)).reshape(fold, p), rest])
    return op.reduce(matrix, initial=empty)


def _beyond_float32(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which of the finite ranges [low, high] float32 cannot hold or resolve."""
    single, double = np.finfo(np.float32), np.finfo(np.float64)
    size = np.maximum(np.abs(low), np.abs(high))
    with np.errstate(over="ignore", invalid="ignore"):
        span = high - low
    spacing = np.maximum(size * single.eps, single.tiny)
    varies = span > _ROUNDING_SPACINGS * double.eps * size
    blurred = varies & (span < _MIN_SPACINGS * spacing)
    underflows = (size > 0) & (size < single.tiny)
    return np.isfinite(size) & (blurred | underflows | (size > single.max))
