import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

from jaxreg.estimators import LassoCV, LinearRegression, Ridge


def test_the_whole_job_takes_three_lines(houses):
    frame, y, weights = houses
    model = LassoCV(standardize=True).fit(frame, y, sample_weight=weights)
    table = model.summary()
    lower, upper = model.predict_interval(frame, 0.9)

    assert table.coef["area"] == pytest.approx(2, abs=0.1)
    assert table.coef["city=Oslo"] - table.coef["city=Lima"] == pytest.approx(40, abs=6)
    assert 0.85 < np.mean((lower <= y) & (y <= upper)) < 0.99


def test_a_penalised_fit_keeps_every_level_that_occurs(houses):
    frame, y, weights = houses
    dummies = pd.get_dummies(frame, prefix_sep="=", dtype=float).drop(columns="size=XL")
    expected = pd.Series(linear_model.Ridge().fit(dummies, y, weights).coef_, dummies.columns)
    model = Ridge().fit(frame, y, weights)
    assert list(model.feature_names_in_) == list(frame)
    assert sorted(model.coef_names_) == sorted(dummies)
    assert_allclose(model.coef_, expected[model.coef_names_])


def test_without_an_intercept_least_squares_keeps_one_full_factor(houses):
    frame, y, _ = houses
    model = LinearRegression(fit_intercept=False).fit(frame[["city", "size"]], y)
    assert list(model.coef_names_) == ["city=Lima", "city=Oslo", "city=Pune", "size=M", "size=L"]
    assert model.summary().stderr.notna().all()


def as_polars(frame, **casts):
    return pl.DataFrame({name: frame[name].tolist() for name in frame}).cast(casts)


FORMS = {
    "polars": lambda frame: as_polars(frame, size=pl.Enum(["S", "M", "L"])),
    "polars categorical": lambda frame: as_polars(
        frame, city=pl.Categorical, rooms=pl.Decimal(9, 2)
    ),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "decimals": lambda frame: frame.assign(area=frame.area.map(decimal.Decimal)),
    "other order": lambda frame: frame.astype({"city": pd.CategoricalDtype(frame.city.unique())}),
    "integer codes": lambda frame: frame.assign(garden=frame.garden.astype(int)),
    "repeated index": lambda frame: frame.set_axis(np.zeros(len(frame), int)),
}


@pytest.mark.parametrize("convert", FORMS.values(), ids=FORMS)
def test_any_form_of_a_frame_serves_to_fit_and_to_predict(convert, houses):
    frame, y, _ = houses
    plain, converted = Ridge().fit(frame, y), Ridge().fit(convert(frame), y)
    assert_allclose(converted.predict(frame), plain.predict(frame))
    assert_allclose(plain.predict(convert(frame)[:1]), plain.predict(frame)[:1])


@pytest.mark.parametrize("levels", [lambda rooms: rooms, lambda rooms: pd.cut(rooms, [0, 2, 5])])
def test_levels_need_not_be_text(levels, houses):
    frame, y, _ = houses
    column = levels(frame.rooms).astype("category")
    model = LinearRegression().fit(column.to_frame(), y)
    assert_allclose(
        model.predict(column.to_frame()), y.groupby(column, observed=True).transform("mean")
    )


def test_a_level_of_weight_zero_is_unseen(houses):
    frame, y, _ = houses
    model = LinearRegression().fit(frame, y, frame.city != "Lima")
    assert [name for name in model.coef_names_ if "city" in name] == ["city=Pune"]
    with pytest.raises(ValueError, match="'city' has the level 'Lima'"):
        model.predict(frame)


def spoil(frame, name):
    return frame.assign(**{name: frame[name].astype(object).where(frame.index != 3, None)})


@pytest.mark.parametrize("name", ["area", "city", "size", "garden", "rooms"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, as_polars])
def test_a_missing_value_names_its_column(name, convert, houses):
    frame, y, _ = houses
    broken, message = convert(spoil(frame, name)), f"'{name}' has a missing value.* position 3"
    with pytest.raises(ValueError, match=message):
        Ridge().fit(broken, y)
    with pytest.raises(ValueError, match=message):
        Ridge().fit(frame, y).predict(broken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(city="Rome"), "'city' has the level 'Rome'"),
        (lambda frame: frame.assign(size="XL"), "'size' has the level 'XL'"),
        (lambda frame: frame.assign(city=1.0), "'city' has the level 1.0"),
        (lambda frame: frame.assign(rooms="2"), "'rooms' holds text"),
        (lambda frame: frame.assign(area=np.inf), "'area' has infinity"),
        (lambda frame: frame.assign(area=pd.Timestamp(0)), "'area' holds datetime"),
        (lambda frame: frame.assign(area=1j), "'area' holds complex"),
        (lambda frame: frame.drop(columns="rooms"), "now missing:\n- rooms"),
        (lambda frame: frame.assign(floor=1), "unseen at fit time:\n- floor"),
        (lambda frame: frame.iloc[:, ::-1], "'rooms' is where 'area' was"),
        (lambda frame: frame.to_numpy(), "must be a data frame"),
        (lambda frame: frame[:0], "at least one row"),
        (lambda frame: as_polars(frame).lazy(), "collect"),
    ],
)
def test_a_changed_column_is_named(change, message, houses):
    frame, y, _ = houses
    with pytest.raises(ValueError, match=message):
        Ridge().fit(frame, y).predict(change(frame))


def test_holes_in_arrays_are_found_even_under_a_mask(arrays):
    X, y, weights = arrays
    with pytest.raises(ValueError, match="Column 2 of X has a missing value"):
        Ridge().fit(np.ma.masked_equal(X, X[5, 2]), y)
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) at position 5"):
        Ridge().fit(X, pd.Series(y, dtype="Float64").mask(y == y[5]))
    with pytest.raises(ValueError, match="sample_weight holds -"):
        Ridge().fit(X, y, weights - 1)


def test_a_sparse_matrix_is_refused_with_the_cure(arrays):
    with pytest.raises(TypeError, match=r"X is sparse.*X\.toarray\(\)"):
        Ridge().fit(sparse.csr_array(arrays[0]), arrays[1])


def test_columns_labelled_by_numbers_are_named_and_checked(arrays):
    frame = pd.DataFrame(arrays[0][:, :2], columns=[2019, 2020])
    model = Ridge().fit(frame, arrays[1])
    assert list(model.coef_names_) == ["2019", "2020"]
    for changed in [frame[[2020, 2019]], frame.set_axis([2020, 2021], axis=1)]:
        with pytest.raises(ValueError, match="'2020' is where '2019' was"):
            model.predict(changed)


def test_a_column_called_intercept_keeps_its_own_row(arrays):
    model = Ridge().fit(pd.DataFrame({"intercept": arrays[0][:, 0]}), arrays[1])
    expected = {"(intercept)": model.intercept_, "intercept": model.coef_[0]}
    assert model.summary().coef.to_dict() == expected


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_stretches_of_numbers_keep_their_places_and_name_their_holes(make):
    rng = np.random.default_rng(0)
    kinds = ["f8"] * 3 + ["f4"] * 2 + ["U1"] * 2 + ["i1"] * 3 + ["?"] * 2 + ["U1", "f8", "f8"]
    columns = {f"c{j}": rng.integers(3, size=30).astype(kind) for j, kind in enumerate(kinds)}
    y = rng.normal(size=30)
    dummies = pd.get_dummies(pd.DataFrame(columns), prefix_sep="=")
    expected = linear_model.Ridge().fit(dummies, y)

    model = Ridge().fit(make(columns), y)
    assert list(dict.fromkeys(name.split("=")[0] for name in model.coef_names_)) == list(columns)
    assert_allclose(model.coef_, pd.Series(expected.coef_, dummies.columns)[model.coef_names_])
    assert_allclose(model.predict(make(columns)), expected.predict(dummies))
    for name in ("c1", "c8", "c11", "c14"):
        holed = [None if row == 4 else value for row, value in enumerate(columns[name].tolist())]
        with pytest.raises(ValueError, match=f"'{name}' has a missing value .* position 4"):
            model.predict(make(columns | {name: holed}))


def test_fits_to_arrays_do_not_share_their_names(arrays):
    Ridge().fit(*arrays[:2]).coef_names_[0] = "renamed"
    assert Ridge().fit(*arrays[:2]).coef_names_[0] == "x0"
