"""Published answers: NIST's certified regressions, and tables from three texts."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import flat, some_slow

import jaxreg
from jaxreg import bases

# The correct digits of the exact solution, once the inputs are rounded to float64.
CEILING = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15,
    "Wampler2": 13.2,
    "Wampler3": 15,
    "Wampler4": 15,
    "Wampler5": 15,
}


def read(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


@pytest.fixture(scope="module")
def published(reference):
    return json.loads((reference / "published.json").read_text())


def nist(reference, name):
    certified = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = read(reference / "nist" / f"{name}.csv")
    X = table[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, certified["degree"] + 1)
    return X, table[:, 0], certified


def digits(coef, intercept, certified):
    """Of the worst coefficient."""
    found = np.asarray(coef) if intercept is None else np.append(intercept, coef)
    return -np.log10(max(np.abs(found / certified["coef"] - 1).max(), 1e-15))


@pytest.mark.parametrize("name", CEILING)
def test_least_squares_is_within_a_digit_of_the_ceiling_on_nist(reference, name):
    X, y, certified = nist(reference, name)
    fit = jaxreg.least_squares(X, y, intercept=certified["intercept"])
    assert fit.ok
    assert digits(fit.coef, fit.intercept, certified) >= CEILING[name] - 1
    unbiased = fit.likelihood.scale * np.sqrt(len(y) / (len(y) - len(certified["coef"])))
    assert_allclose(unbiased, certified["residual_sd"], rtol=1e-7, atol=1e-14 * y.std())


@pytest.mark.parametrize("name", some_slow(CEILING, set(CEILING) - {"Wampler5"}))
def test_nist_keeps_its_digits_when_jit_folds_the_data_into_constants(reference, name):
    X, y, certified = nist(reference, name)
    fit = jax.jit(lambda: jaxreg.least_squares(X, y, intercept=certified["intercept"]))()
    assert fit.ok
    assert digits(fit.coef, fit.intercept, certified) >= CEILING[name] - 1


@pytest.mark.parametrize("intercept", [True, False])
def test_nist_keeps_its_digits_when_padded_into_one_batch_under_jit_and_vmap(reference, intercept):
    names = [name for name in CEILING if name.startswith("NoInt") != intercept]
    sets = [nist(reference, name) for name in names]
    Xs, ys = np.zeros((len(sets), 82, 10)), np.full((len(sets), 82), np.nan)
    for lane, (X, y, _) in enumerate(sets):
        Xs[lane, : len(y), : X.shape[1]], ys[lane, : len(y)] = X, y

    def fit(X, y):
        return jaxreg.least_squares(X, y, weights=y == y, intercept=intercept)

    fits = jax.jit(jax.vmap(fit))(Xs, ys)
    for lane, (name, (X, _, certified)) in enumerate(zip(names, sets, strict=True)):
        coef, padding = np.split(np.asarray(fits.coef[lane]), [X.shape[1]])
        level = fits.intercept[lane] if intercept else None
        assert not padding.any()
        assert digits(coef, level, certified) >= CEILING[name] - 1, name


def prostate(reference):
    table = read(reference / "prostate.csv")
    X, y, train = table[:, :8], table[:, 8], table[:, 9] == 1
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    return X[train], y[train], X[~train], y[~train]


def test_least_squares_reproduces_the_prostate_table(reference, published):
    X, y, X_test, y_test = prostate(reference)
    table, fit = published["prostate"]["least_squares"], jaxreg.least_squares(X, y)
    assert_allclose(np.roll(flat(fit), 1), table["coef"], atol=5e-4)
    assert_allclose(np.mean((fit.predict(X_test) - y_test) ** 2), table["test_error"], atol=5e-4)


def test_lasso_reproduces_the_prostate_table(reference, published):
    X, y, X_test, y_test = prostate(reference)
    table, sd = published["prostate"]["lasso"], X.std(0)
    fit = jaxreg.lasso(X / sd, y, 67 * 0.20922)
    found = np.append(fit.intercept, fit.coef / sd)
    assert_allclose(found, table["coef"], atol=5e-4)
    assert np.array_equal(found == 0, np.equal(table["coef"], 0))
    error = np.mean((fit.predict(X_test / sd) - y_test) ** 2)
    assert_allclose(error, table["test_error"], atol=5e-4)


def test_variables_enter_and_leave_the_diabetes_path_where_lars_says(reference, published):
    table, lars = read(reference / "diabetes.csv"), published["diabetes"]["computed_with_lars"]
    X, y = table[:, :-1] - table[:, :-1].mean(0), table[:, -1]
    X /= np.linalg.norm(X, axis=0)
    around = np.outer(lars["l1_at_events"], [1 + 1e-7, 1 - 1e-7]).ravel()
    path = jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(np.append(around, 0))
    active = (np.asarray(path.coef[:-1]) != 0).astype(int)
    changes = active[1::2] - active[::2]

    assert path.ok.all()
    assert (np.abs(changes).sum(axis=1) == 1).all()
    events = (changes @ np.arange(1, 11)).tolist()
    assert events == lars["events"]
    assert events[:10] == published["diabetes"]["entry_order"]
    norm = np.abs(path.coef[-1]).sum()
    assert_allclose(norm, published["diabetes"]["least_squares_l1_norm"], atol=0.05)


@pytest.mark.parametrize("order", [0, 1, 3, 9])
def test_polynomials_reproduce_bishops_table_1_1(reference, published, order):
    t = read(reference / "bishop_curvefitting.csv")[:, 1]
    fit = jaxreg.least_squares(bases.polynomial(np.arange(10) / 9, order), t)
    table = published["bishop"]["table_1_1"][f"M{order}"]
    found = np.append(fit.intercept, fit.coef)
    assert_allclose(found, table, atol=max(0.005, 2e-7 * np.abs(table).max()), rtol=0)
