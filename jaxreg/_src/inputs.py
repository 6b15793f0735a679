"""Turning what users hold into float arrays of the right shape.

Host data stays NumPy, for `jax.jit` to transfer: that is twice as fast as
`jnp.asarray`. Values are checked in `checks.py`.
"""

import decimal
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxreg._src import host
from jaxreg._src.narrowing import check_narrowing


class Data(NamedTuple):
    """Rows of one float dtype: `X` is (n, p), `y` is (n,), `weights` (n,) or None."""

    X: Array
    y: Array
    weights: Array | None


def as_data(X: Any, y: Any, weights: Any, *, allow_empty: bool = False) -> Data:
    """Convert a data set to one float dtype, and check its shapes."""
    typed_y = not isinstance(y, list | tuple)
    X, y = _as_matrix(X), as_array("y", y)
    n = X.shape[0]
    _check_one_per_row("y", y, n, batch="fit several targets")
    if n == 0 and not allow_empty:
        raise ValueError(f"X has shape {X.shape}, so there are no rows. Pass at least one row.")
    dtype = float_dtype(X)
    if typed_y and y.dtype.kind == "f":
        dtype = np.promote_types(dtype, float_dtype(y))
    if weights is not None:
        weights = as_array("weights", weights)
        _check_one_per_row("weights", weights, n, batch="try several weightings")
        weights = cast(weights, dtype)
    check_narrowing("X", X, dtype, weights)
    check_narrowing("y", y, dtype, weights)
    return Data(_cast_matrix(X, dtype), cast(y, dtype), weights)


def as_features(X: Any, p: int) -> Array:
    """Convert the rows at which a model of `p` features is to predict."""
    X = _as_matrix(X)
    if X.shape[1] != p:
        raise ValueError(
            f"X has {X.shape[1]} columns, but there are {p} coefficients. Pass the "
            "same columns, through the same basis, as for the fit."
        )
    return _cast_matrix(X, float_dtype(X))


def as_scalar(name: str, value: Any, dtype: DTypeLike) -> Array:
    """Convert an argument that must be one number."""
    value = as_array(name, value)
    if value.ndim != 0:
        raise ValueError(
            f"{name} has shape {value.shape}, but must be a scalar. Use jax.vmap or "
            f"jaxreg.sweep to try several values of {name}."
        )
    return cast(value, dtype)


def as_floats(name: str, value: Any) -> Array:
    """Convert an array of any shape to the float dtype that suits it."""
    array = as_array(name, value)
    return cast(array, float_dtype(array))


def as_array(name: str, value: Any) -> Any:
    """Convert to a JAX or NumPy array of real numbers; missing entries become NaN."""
    array = value if isinstance(value, jax.Array) else _as_host_array(name, value)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise ValueError(
            f"{name} is complex, but must be real. Pass its real and imaginary parts separately."
        )
    if (
        not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
        or np.timedelta64 is array.dtype.type
    ):
        raise _not_numeric(name, f"values of dtype {array.dtype}")
    return array


def float_dtype(array: Any) -> np.dtype:
    """The dtype to compute in: float32 for narrow floats, otherwise JAX's default."""
    if array.dtype.itemsize <= 4 and jnp.issubdtype(array.dtype, jnp.floating):
        return np.dtype(np.float32)
    return jax.dtypes.canonicalize_dtype(np.float64)


def cast(array: Any, dtype: DTypeLike) -> Any:
    """Give an array exactly this dtype, leaving it where it is and as concrete."""
    if not isinstance(array, jax.Array):
        with np.errstate(over="ignore"):
            return np.asarray(array, dtype)
    if array.dtype == dtype and not jax.typeof(array).weak_type:
        return array
    with jax.ensure_compile_time_eval():
        return jax.lax.convert_element_type(array, dtype)


def _cast_matrix(X: Any, dtype: DTypeLike) -> Any:
    if not host.gains_by_aligning(X, dtype):
        return cast(X, dtype)
    copy = host.aligned_zeros(X.shape, dtype)
    with np.errstate(over="ignore"):
        copy[...] = X
    return copy


def _as_host_array(name: str, value: Any) -> Any:
    if value is None:
        raise ValueError(f"{name} is None. Pass a number or an array of numbers.")
    if hasattr(type(value), "todense"):
        raise ValueError(
            f"{name} is a sparse matrix, but jaxreg works on dense arrays. Pass {name}.todense()."
        )
    if _is_mixed_frame(value):
        return value.to_numpy(np.float64, na_value=np.nan)
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} is not a rectangular array. Give every row the same length."
        ) from error
    if np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, array)
    return _unbox(name, array) if array.dtype == object else array


def _is_mixed_frame(value: Any) -> bool:
    """Whether this is a pandas frame of numbers that NumPy would box one by one.

    A single boolean or nullable column does that, and takes forty times as long.
    """
    if not hasattr(type(value), "iloc") or value.ndim != 2:
        return False
    is_numeric = all(dtype.kind in "biuf" for dtype in value.dtypes)
    return is_numeric and np.asarray(value.iloc[:1]).dtype == object


def _unbox(name: str, array: np.ndarray) -> np.ndarray:
    """Convert an array of Python objects, such as a frame of mixed dtypes gives."""
    kinds = set(map(type, array.flat))
    missing = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    for kind in kinds - missing:
        if not issubclass(kind, numbers.Real | np.bool_ | decimal.Decimal):
            raise _not_numeric(name, f"values of type {kind.__name__}")
    if missing:
        values = [np.nan if type(item) in missing else item for item in array.flat]
        return np.array(values, np.float64).reshape(array.shape)
    return array.astype(np.float64)


def _not_numeric(name: str, found: str) -> ValueError:
    return ValueError(
        f"{name} holds {found}, but must hold real numbers. Encode text, categories "
        "and dates as numbers first."
    )


def _as_matrix(X: Any) -> Any:
    X = as_array("X", X)
    if X.ndim == 2:
        return X
    cure = (
        "Pass X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        if X.ndim < 2
        else "Use jax.vmap for a batch of data sets."
    )
    raise ValueError(f"X has shape {X.shape}, but must be 2-D, (n, p). {cure}")


def _check_one_per_row(name: str, array: Any, n: int, *, batch: str) -> None:
    if array.shape == (n,):
        return
    if array.ndim == 2 and len(array) == n:
        cure = f"Pass {name}[:, 0], or use jax.vmap to {batch}."
    elif array.ndim >= 2:
        cure = f"Pass one value for each row of X, or use jax.vmap to {batch}."
    else:
        cure = f"X has {n} rows: pass one value for each."
    raise ValueError(f"{name} has shape {array.shape}, but must be ({n},). {cure}")
