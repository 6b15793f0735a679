"""Cross-validation of data that are large enough for the folds to share Gram matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection

from jaxreg._src.estimators.groups import share_grams
from jaxreg._src.estimators.problem import make_problem
from jaxreg.estimators import ElasticNetCV, LassoCV, Ridge, RidgeCV

N, P = 1501, 45
ALPHAS = np.array([0.3, 0.03, 0.003])
TIGHT = {"tol": 1e-14, "max_iter": 100_000}
SHUFFLED = model_selection.KFold(4, shuffle=True, random_state=0)


@pytest.fixture
def data():
    """Unlike scales, large offsets, absent rows, and a column that only the last rows vary."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((N, P)) + 0.3 * rng.standard_normal((N, 1))
    Z[:-100, 3] = 0
    y = Z[:, :6] @ [2, -1, 0.5, 1, 0.2, 0.1] + 3 + 2 * rng.standard_normal(N)
    X = Z * np.geomspace(0.1, 10, P) + 1024 * rng.integers(-2, 3, P)
    return X, y, rng.uniform(0.2, 3, N) * (rng.random(N) < 0.9)


def refit(peer, X, y, weights, standardize):
    """scikit-learn's fit, as `(coef, intercept)` in the original units."""
    sd = np.sqrt(np.diag(np.cov((X - X[0]).T, aweights=weights, ddof=0)))
    scale = np.where(standardize & (sd > 0), sd, 1)
    peer.fit(X / scale, y, weights)
    return peer.coef_ / scale, peer.intercept_


def assert_agrees_with_refits(model, make, X, y, weights):
    model.fit(X, y, weights)
    errors = []
    for train, test in model_selection.check_cv(model.cv).split(X):
        training = X[train], y[train], weights[train]
        fits = [refit(make(alpha), *training, model.standardize) for alpha in model.alphas_]
        squares = [(X[test] @ coef.T + level - y[test]) ** 2 for coef, level in fits]
        errors.append([np.average(each, 0, weights[test]).mean() for each in squares])
    assert_allclose(model.mse_mean_, np.mean(errors, axis=0), rtol=1e-7)
    coef, intercept = refit(make(model.alpha_), X, y, weights, model.standardize)
    assert_allclose(model.coef_, coef, atol=1e-7)
    assert_allclose(model.intercept_, intercept, rtol=1e-6)


def count_groups(cv, X, y, weights):
    splits = list(model_selection.check_cv(cv).split(X))
    groups = share_grams(make_problem(X, y, weights, True, False), splits).groups
    return groups and len(groups.leaders)


@pytest.mark.parametrize(
    ("cv", "count"),
    [
        (4, 4),
        (SHUFFLED, 4),
        (model_selection.TimeSeriesSplit(3), 4),
        (model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 4),
        (model_selection.ShuffleSplit(4, random_state=0), None),
        (40, None),
        ([(np.arange(1200) % 1000, np.arange(1000, N))] * 3, None),
    ],
    ids=["blocks", "shuffled", "time series", "repeated", "unequal", "too many", "rows twice"],
)
def test_every_splitter_gives_the_errors_of_refitting(cv, count, data):
    assert count_groups(cv, *data) == count
    assert_agrees_with_refits(RidgeCV(1e3 * ALPHAS, cv=cv), linear_model.Ridge, *data)


@pytest.mark.parametrize("standardize", [False, True])
def test_lasso_agrees_with_refitting(standardize, data):
    model = LassoCV(alphas=ALPHAS, cv=4, standardize=standardize)
    assert_agrees_with_refits(model, lambda alpha: linear_model.Lasso(alpha, **TIGHT), *data)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_grid_starts_at_the_largest_covariance_of_any_target(standardize, data):
    X, y, weights = data
    Y = np.column_stack([y, -3 * y + X[:, 9]])
    model = LassoCV(alphas=3, cv=4, standardize=standardize).fit(X, Y, weights)
    cov = np.cov(X.T, Y.T, aweights=weights, ddof=0)
    scale = np.sqrt(np.diag(cov)[:P]) if standardize else 1
    assert_allclose(model.alphas_[0], np.abs(cov[P:, :P] / scale).max(), rtol=1e-10)
    assert not model.coef_path_[:, 0].any()


def test_standardised_elastic_net_agrees_with_refitting(data):
    model = ElasticNetCV(alphas=ALPHAS, cv=SHUFFLED, standardize=True)
    assert_agrees_with_refits(model, lambda alpha: linear_model.ElasticNet(alpha, **TIGHT), *data)


@pytest.mark.parametrize("standardize", [False, True])
def test_each_target_keeps_its_own_moments(standardize, data):
    X, y, weights = data
    model = RidgeCV(1e3 * ALPHAS, cv=4, standardize=standardize)
    Y = np.column_stack([y, 100 * y[::-1]])
    assert_agrees_with_refits(model, linear_model.Ridge, X, Y, weights)


@pytest.mark.filterwarnings("ignore:The columns of X are linearly dependent")
@pytest.mark.parametrize("fault", ["rounding", "huge", "tiny", "dependent", "no intercept", "vast"])
def test_standardising_is_that_of_a_single_fit_where_a_penalty_cannot_stand_in(fault, data):
    X, y, weights = data
    X[:, 0] = {
        "rounding": np.where(y > 3, 0.3, 0.1 + 0.2),
        "huge": 1e170 * X[:, 0],
        "tiny": 1e-170 * X[:, 0],
        "dependent": 64 * X[:, 1],
        "vast": 1e40 * X[:, 0],
    }.get(fault, X[:, 0])
    alpha = {"dependent": 0.0, "vast": 1e250}.get(fault, 30.0)
    options = {"standardize": True, "fit_intercept": fault != "no intercept"}
    model = RidgeCV([alpha], cv=4, **options).fit(X, y, weights)
    single = Ridge(alpha, **options).fit(X, y, weights)
    assert_allclose(model.coef_, single.coef_, rtol=1e-8)
    assert_allclose(model.intercept_, single.intercept_, rtol=1e-8)


def test_a_tiny_column_of_mean_zero_is_still_standardised(data):
    X, y, _ = data
    X[:, 0] = 0
    X[10:12, 0] = 1, -1
    plain = RidgeCV([1.0], cv=4, standardize=True).fit(X, y)
    X[:, 0] *= 1e-200
    tiny = RidgeCV([1.0], cv=4, standardize=True).fit(X, y)
    assert_allclose(tiny.coef_[0], 1e200 * plain.coef_[0], rtol=1e-8)
    assert_allclose(tiny.mse_mean_, plain.mse_mean_, rtol=1e-8)


def test_a_held_out_outlier_does_not_erase_its_column_from_the_training_rows(data):
    X, y, _ = data
    X[-1, 0] = 1e200
    train, test = np.arange(1000), np.arange(1000, N - 1)
    model = RidgeCV([1.0], cv=[(train, test)] * 2).fit(X, y)
    peer = linear_model.Ridge(1.0).fit(X[train], y[train])
    assert count_groups(model.cv, X, y, np.ones(N)) == 2
    assert_allclose(model.mse_mean_, np.mean((peer.predict(X[test]) - y[test]) ** 2), rtol=1e-7)
