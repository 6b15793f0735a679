import json

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import linear_model

from jaxreg.estimators import BayesianRegression, LinearRegression


def table_of(result, level):
    return np.column_stack([result.params, result.bse, result.conf_int(1 - level)])


@pytest.mark.parametrize("standardize", [False, True])
def test_least_squares_on_a_weighted_frame_is_statsmodels_on_repeated_rows(houses, standardize):
    frame, y, weights = houses
    rows = frame.assign(y=y, size=frame["size"].cat.remove_unused_categories())
    formula = "y ~ city + size + garden + area + rooms"
    theirs = smf.ols(formula, rows.loc[rows.index.repeat(weights)]).fit()
    ours = LinearRegression(standardize=standardize).fit(frame, y, weights)
    names = ["intercept", "city=Oslo", "city=Pune", "size=M", "size=L", "garden", "area", "rooms"]
    assert_allclose(ours.summary(0.9).loc[names], table_of(theirs, 0.9), rtol=1e-9)
    expected = theirs.get_prediction(rows).conf_int(obs=True, alpha=0.2)
    assert_allclose(np.transpose(ours.predict_interval(frame, 0.8)), expected, rtol=1e-9)


def test_each_target_has_its_own_noise(arrays):
    X, y, _ = arrays
    Y = np.column_stack([y, 100 * np.cos(y)])
    ours = LinearRegression().fit(X, Y)
    for index, name in enumerate(["y0", "y1"]):
        theirs = sm.OLS(Y[:, index], sm.add_constant(X)).fit()
        assert_allclose(ours.summary().loc[name], table_of(theirs, 0.95))
        interval = np.array(ours.predict_interval(X))[..., index]
        assert_allclose(interval.T, theirs.get_prediction().conf_int(obs=True))


def test_intervals_survive_a_huge_offset(arrays):
    X, y, _ = arrays
    X = np.round(X * 1024) / 1024
    near, far = (LinearRegression().fit(Z, y).predict_interval(Z) for Z in [X, X + 2**30])
    assert_allclose(far[1] - far[0], near[1] - near[0], rtol=1e-6)


def test_longley_has_nists_digits(reference):
    data = np.loadtxt(reference / "nist" / "Longley.csv", delimiter=",", skiprows=1)
    certified = json.loads((reference / "nist" / "certified.json").read_text())["Longley"]
    table = LinearRegression().fit(data[:, 1:], data[:, 0]).summary()
    assert_allclose(table.coef, np.array(certified["coef"], float), rtol=1e-11)
    assert_allclose(table.stderr, np.array(certified["stderr"], float), rtol=1e-10)


def test_only_what_dependent_columns_determine_has_an_interval(arrays):
    X, y, _ = arrays
    doubled = np.column_stack([X, 2 * X[:, 0]])
    with pytest.warns(UserWarning, match="linearly dependent"):
        ours = LinearRegression().fit(doubled, y)
    full = LinearRegression().fit(X, y)
    table, shared = ours.summary(), ["intercept", "x1", "x2", "x3", "x4", "x5"]
    assert table.loc[["x0", "x6"], ["stderr", "lower", "upper"]].isna().all(axis=None)
    assert_allclose(table.coef[["x0", "x6"]], full.coef_[0] * np.array([1, 2]) / 5)
    assert_allclose(table.loc[shared], full.summary().loc[shared])
    assert_allclose(ours.predict_interval(doubled), full.predict_interval(X))
    assert np.isinf(ours.predict_interval(doubled + np.eye(7)[6])).all()


@pytest.mark.parametrize("cause", ["rows", "weights"])
def test_without_degrees_of_freedom_there_is_a_fit_but_no_interval(cause, arrays):
    X, y, weights = arrays
    data = (X[:7], y[:7]) if cause == "rows" else (X, y, weights / weights.sum())
    model = LinearRegression().fit(*data)
    assert_allclose(model.coef_, linear_model.Ridge(0.0, solver="svd").fit(*data).coef_)
    with pytest.warns(UserWarning, match="no degrees of freedom"):
        assert model.summary().stderr.isna().all()
    with pytest.raises(ValueError, match="do not normalise"):
        model.predict_interval(X)


def dense_posterior(X, y, alpha):
    """The textbook's formulas: mean and scale matrix with the intercept first, σ̂² and evidence."""
    design = sm.add_constant(X)
    precision = design.T @ design + alpha * np.diag(np.arange(design.shape[1]) > 0)
    mean = np.linalg.solve(precision, design.T @ y)
    variance = (np.sum((y - design @ mean) ** 2) + alpha * mean[1:] @ mean[1:]) / (len(y) - 1)
    log_det = np.linalg.slogdet(precision)[1] - X.shape[1] * np.log(alpha)
    evidence = -(log_det + (len(y) - 1) * np.log(variance)) / 2  # up to a constant
    return mean, variance * np.linalg.inv(precision), variance, evidence


@pytest.mark.parametrize(("n", "p"), [(40, 5), (12, 30), (12, 150)])
def test_bayesian_intervals_are_the_dense_formulas(n, p):
    rng = np.random.default_rng(0)
    X, new = rng.normal(2, 1, (n, p)), rng.normal(2, 1, (4, p))
    y = X[:, 0] + rng.standard_normal(n)
    model, scale = BayesianRegression(2.0, standardize=True).fit(X, y), X.std(axis=0)
    mean, matrix, variance, _ = dense_posterior(X / scale, y, 2.0)
    units, rows = np.append(1, scale), sm.add_constant(new / scale)

    coef = stats.t(n - 1, mean / units, np.sqrt(np.diag(matrix)) / units)
    assert_allclose(model.summary(0.9)[["lower", "upper"]].T, coef.interval(0.9))
    target = stats.t(n - 1, rows @ mean, np.sqrt(variance + np.diag(rows @ matrix @ rows.T)))
    assert_allclose(model.predict_interval(new, 0.9), target.interval(0.9))
    assert_allclose(model.predict(new, return_std=True), [target.mean(), target.std()])


def test_alpha_maximises_each_targets_evidence_in_any_units(arrays):
    X, y, _ = arrays
    best = optimize.minimize_scalar(lambda log: -dense_posterior(X, y, np.exp(log))[3], (-1, 1))
    model = BayesianRegression().fit(X * 1e4, np.column_stack([y, 1e-6 * y, np.full(83, 7.0)]))
    assert_allclose(model.alpha_[:2], np.exp(best.x) * 1e8, rtol=1e-5)
    assert_allclose(np.array(model.predict_interval(X))[..., 2], 7.0)


@pytest.mark.parametrize("model", [LinearRegression(), BayesianRegression(4.0)], ids=repr)
def test_intervals_cover_data_from_the_model(model):
    rng, targets = np.random.default_rng(0), 400
    X = rng.standard_normal((8 + 50, 3))
    Y = X @ rng.normal(0, 0.5, (3, targets)) + 1 + rng.standard_normal((len(X), targets))
    lower, upper = model.fit(X[:8], Y[:8]).predict_interval(X[8:], 0.9)
    assert np.mean((lower <= Y[8:]) & (Y[8:] <= upper)) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("change", "df"), [("none", 0), ("absent row", 0), ("repeated row", 1), ("heavy row", 2)]
)
def test_wide_least_squares_has_the_least_norm_and_counts_its_freedom(change, df, standardize):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(3, np.geomspace(1, 5, 1700), (41, 1700)), rng.normal(size=(41, 2))
    weights = np.r_[{"absent row": 0, "heavy row": 3}.get(change, 1), np.ones(40)]
    if change == "repeated row":
        X[0] = X[1]
    with pytest.warns(UserWarning, match="least norm"):
        ours = LinearRegression(standardize=standardize).fit(X, Y, weights)

    scale = X.repeat(weights.astype(int), axis=0).std(axis=0) if standardize else 1
    theirs = linear_model.LinearRegression().fit(X / scale, Y, weights)
    assert_allclose(ours.coef_, theirs.coef_ / scale, atol=1e-14)
    assert_allclose(ours.intercept_, theirs.intercept_)
    assert ours.df_ == df
    assert np.isinf(ours.noise_scale_).tolist() == [df == 0] * 2
    if df == 0:
        with pytest.warns(UserWarning, match="no degrees of freedom"):
            assert ours.summary().stderr.isna().all()
