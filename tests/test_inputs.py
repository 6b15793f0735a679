import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from jaxreg._src.inputs import as_data, as_features, as_scalar

X = np.array([[1.0, 60_000], [0, 60_100], [1, 59_000], [0, 7]])
y = np.array([3.0, 1, 4, 1])
COLUMNS = {"flag": X[:, 0].astype(bool), "size": X[:, 1].astype(int)}
HOLED = np.where(X == 7, np.nan, X)


@pytest.mark.parametrize(
    "held",
    [
        X.tolist(),
        X.astype(np.int32),
        X.astype(np.uint16),
        X.astype(">f8"),
        X.astype(object),
        np.asfortranarray(X),
        np.ma.masked_array(X),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"size": "Sparse[int]"}),
        pd.DataFrame(COLUMNS).astype({"size": "category"}),
        pl.DataFrame(COLUMNS),
    ],
)
def test_any_container_gives_the_same_float_array(held, dtype):
    data = as_data(held, pd.Series(y), [1, 2, 0, True])
    assert_array_equal(data.X, X.astype(dtype), strict=True)
    assert_array_equal(data.y, y.astype(dtype), strict=True)
    assert_array_equal(data.weights, np.array([1, 2, 0, 1], dtype), strict=True)


@pytest.mark.parametrize(
    "held",
    [
        np.ma.masked_equal(X.astype(int), 7),
        pd.DataFrame(HOLED).convert_dtypes(),
        pd.DataFrame(HOLED).astype({0: bool, 1: "Int64"}),
        pd.DataFrame(HOLED).astype({0: bool}),
        pl.DataFrame(HOLED).fill_nan(None),
        np.where(X == 7, None, X).tolist(),
    ],
)
def test_missing_entries_become_nan(held):
    assert_array_equal(as_data(held, y, None).X, HOLED)


@pytest.mark.parametrize(
    ("features", "targets", "expected"),
    [
        (X.astype(np.float32), y.astype(np.float32), np.float32),
        (X.astype(np.float32), y.astype(int), np.float32),
        (X.astype(np.float32), y.tolist(), np.float32),
        (X.astype(jnp.bfloat16), y.astype(np.float16), np.float32),
        (X.astype(np.float32), y, np.float64),
        (X > 0, y > 1, np.float64),
    ],
)
@pytest.mark.parametrize("place", [lambda x: x, jnp.asarray], ids=["host", "device"])
def test_the_data_and_not_the_weights_choose_the_dtype(features, targets, expected, place):
    data = as_data(place(features), targets, np.ones(4))
    assert {array.dtype for array in data} == {np.dtype(expected)}


def test_clean_arrays_are_not_copied():
    on_device = jnp.asarray(y)
    data = as_data(X, on_device, None)
    assert data.X is X
    assert data.y is on_device


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, y[:, None], None), r"y has shape \(4, 1\).*y\[:, 0\].*vmap"),
        ((X[:, 0], y, None), r"X has shape \(4,\).*reshape\(-1, 1\)"),
        ((X[None], y, None), "vmap"),
        ((X, y[:3], None), "X has 4 rows"),
        ((X, y, 2.0), r"weights has shape \(\)"),
        ((X[:0], y[:0], None), "no rows"),
        ((X + 0j, y, None), "complex"),
        ((X.astype(str), y, None), "Encode text"),
        ((X.astype(int).astype("m8[s]"), y, None), "dates"),
        ((X.astype(int).astype("M8[s]"), y, None), "dates"),
        ((pd.DataFrame({"a": y, "b": list("1234")}), y, None), "type str"),
        ((sparse.csr_array(X), y, None), "sparse"),
        (([[1, 2], [3]], y, None), "rectangular"),
        ((X, None, None), "y is None"),
    ],
)
def test_bad_data_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        as_data(*arguments)


def test_no_columns_are_allowed_and_no_rows_on_request(dtype):
    assert as_data(X[:, :0], y, None).X.shape == (4, 0)
    assert as_data(X[:0], y[:0], y[:0], allow_empty=True).X.shape == (0, 2)


@pytest.mark.usefixtures("float32_mode")
@pytest.mark.parametrize("column", [y + 1e9, y.astype(int) + 1_700_000_000, y * 1e40, y * 1e-45])
def test_narrowing_that_wipes_out_a_column_is_refused(column):
    with pytest.raises(ValueError, match=r"column 1 of X.*jax_enable_x64"):
        as_data(np.stack([y, column], axis=1), y, None)
    with pytest.raises(ValueError, match="variation in y"):
        as_data(X, column, None)


@pytest.mark.usefixtures("float32_mode")
@pytest.mark.parametrize(
    "column", [y + 1e4 + 0.1, y + 1e7, 0 * y, np.array([0.3, 0.1 + 0.2, 0.3, 0.3])]
)
def test_harmless_narrowing_is_silent(column):
    assert_array_equal(as_data(X, column, None).y, column.astype(np.float32))


@pytest.mark.usefixtures("float32_mode")
@pytest.mark.parametrize("row", [0, 1234, 4999])
@pytest.mark.parametrize("order", ["C", "F"])
def test_narrowing_sees_every_row_of_a_long_column(row, order):
    X = np.array(np.tile([1.0, 1e9, 2.0], (5000, 1)), order=order)
    X[row, 1], X[7, 1] = 1e9 + 1, np.nan
    with pytest.raises(ValueError, match=r"column 1 of X.* to 1000000001\."):
        as_data(X, np.ones(5000), None)


@pytest.mark.usefixtures("float32_mode")
def test_narrowing_ignores_rows_of_weight_zero():
    weights = [0, 1, 1, 1]
    assert as_data(X, [1e300, 1, 2, 3], weights).y[1] == 1
    with pytest.raises(ValueError, match="variation in y"):
        as_data(X, [0, 1e9 + 1, 1e9 + 2, 1e9 + 3], weights)


def test_a_list_may_hold_tracers():
    assert jax.grad(lambda a: as_data(X, [a, a, 1.0, 2.0], None).y.sum())(1.0) == 2


def test_new_rows_need_the_same_columns():
    with pytest.raises(ValueError, match="2 columns, but there are 3"):
        as_features(X, 3)


def test_a_vector_in_place_of_a_scalar_suggests_vmap():
    with pytest.raises(ValueError, match=r"l1 has shape \(4,\).*vmap"):
        as_scalar("l1", y, np.float64)
