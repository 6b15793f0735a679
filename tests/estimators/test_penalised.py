import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from jaxreg.estimators import ElasticNet, Lasso, Ridge

TIGHT = {"tol": 1e-14, "max_iter": 100_000}
PAIRS = {
    "ridge": (Ridge(3.0), linear_model.Ridge(3.0)),
    "lasso": (Lasso(0.1), linear_model.Lasso(0.1, **TIGHT)),
    "net": (ElasticNet(0.1, l1_ratio=0.3), linear_model.ElasticNet(0.1, l1_ratio=0.3, **TIGHT)),
}
pairs = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


@pairs
def test_alpha_means_what_it_does_in_scikit_learn(ours, theirs, arrays):
    X, y, weights = arrays
    for target in [y, np.column_stack([y, X[:, 0] - y])]:
        ours.fit(X, target, weights), theirs.fit(X, target, weights)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-8, strict=True)
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7, strict=True)


@pairs
def test_standardize_is_a_weighted_scaler_reported_in_original_units(ours, theirs, arrays):
    X, y, weights = arrays
    scaler = StandardScaler().fit(X, sample_weight=weights)
    theirs.fit(scaler.transform(X), y, weights)
    ours = type(ours)(**ours.get_params() | {"standardize": True}).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_ / scaler.scale_, atol=1e-7)
    assert_allclose(ours.predict(X), theirs.predict(scaler.transform(X)), atol=1e-7)


def test_without_an_intercept_standardize_scales_but_does_not_centre(arrays):
    X, y, _ = arrays
    ours = Ridge(3.0, fit_intercept=False, standardize=True).fit(X, y)
    theirs = linear_model.Ridge(3.0, fit_intercept=False).fit(X / X.std(axis=0), y)
    assert_allclose(ours.coef_, theirs.coef_ / X.std(axis=0))
    assert ours.intercept_ == 0
    assert "intercept" not in ours.summary().index


def test_standardize_is_blind_to_extreme_units_and_to_constant_columns(arrays):
    X, y, weights = arrays
    units = np.array([1e170, 1e-170, 1, 1, 1, 1])
    rounding = np.where(y > 3, 0.1 + 0.2, 0.3)
    odd = np.column_stack([X * units, np.full(len(y), 0.1), rounding])
    expected = Lasso(0.1, standardize=True).fit(X, y, weights).coef_
    found = Lasso(0.1, standardize=True).fit(odd, y, weights).coef_
    assert_allclose(found[:6] * units, expected, atol=1e-10)
    assert not found[6:].any()


def test_ridge_takes_a_penalty_for_each_target(arrays):
    X, y, _ = arrays
    Y = np.column_stack([y, y])
    expected = linear_model.Ridge(np.array([0.1, 100.0])).fit(X, Y).coef_
    assert_allclose(Ridge([0.1, 100.0]).fit(X, Y).coef_, expected)


@pytest.mark.parametrize("model", [Ridge(0.0), Lasso(0.0), ElasticNet(0.0)], ids=repr)
def test_no_penalty_is_least_squares_and_padding_costs_no_rank(model, arrays):
    X, y, _ = arrays
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(model.fit(X, y).coef_, expected)
    with pytest.warns(UserWarning, match="linearly dependent"):
        model.fit(X[:, [0, 1, 1]], y)


def test_many_targets_on_larger_data_are_fitted_together():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((600, 5)), rng.standard_normal((600, 6))
    assert_allclose(Ridge(50.0).fit(X, Y).predict(X), linear_model.Ridge(50.0).fit(X, Y).predict(X))


def test_float64_is_used_while_jax_stays_in_float32(arrays, float32_mode):
    X, y, _ = arrays
    model = Ridge(3.0).fit(X + 1e6, y)
    assert not jax.config.jax_enable_x64
    assert type(model.coef_) is np.ndarray
    assert_allclose(model.coef_, linear_model.Ridge(3.0).fit(X, y).coef_, rtol=1e-7)


def test_stopping_short_gives_a_convergence_warning(arrays):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        Lasso(1e-3, max_iter=1).fit(*arrays)


def test_a_penalised_summary_has_no_standard_errors(arrays):
    assert list(Lasso(0.1).fit(*arrays).summary()) == ["coef"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(-1.0), "alpha is -1, but must be finite and non-negative"),
        (Ridge([1.0, 2.0]), "Use RidgeCV"),
        (Lasso(np.nan), "alpha is nan"),
        (Lasso([1.0, 2.0]), "alpha has 2 values"),
        (Lasso("1"), "alpha holds values of dtype"),
        (Lasso(max_iter=2.5), "max_iter is 2.5"),
        (Lasso(tol=-1), "tol is -1"),
        (Lasso(fit_intercept="no"), "fit_intercept is 'no'"),
        (ElasticNet(l1_ratio=2), "l1_ratio is 2, but must be between 0 and 1"),
    ],
)
def test_a_bad_parameter_is_named(model, message, arrays):
    with pytest.raises(ValueError, match=message):
        model.fit(*arrays)
