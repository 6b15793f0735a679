import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection
from sklearn.preprocessing import StandardScaler

from jaxreg.estimators import ElasticNetCV, LassoCV, RidgeCV

TIGHT = {"tol": 1e-13, "max_iter": 100_000}
ALPHAS = np.geomspace(0.01, 100, 9)


def refitted_errors(make, X, y, weights, splits):
    """Weighted squared errors by fold, with the scaler fitted inside each."""
    errors = []
    for train, test in splits:
        scaler = StandardScaler().fit(X[train], sample_weight=weights[train])
        model = make().fit(scaler.transform(X[train]), y[train], weights[train])
        squares = (model.predict(scaler.transform(X[test])) - y[test]) ** 2
        errors.append(np.average(squares, weights=weights[test]))
    return np.array(errors)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LassoCV(), linear_model.LassoCV(alphas=100, **TIGHT)),
        (
            ElasticNetCV(l1_ratio=[0.2, 0.9, 1], alphas=20),
            linear_model.ElasticNetCV(l1_ratio=[0.2, 0.9, 1], alphas=20, **TIGHT),
        ),
    ],
    ids=["lasso", "net"],
)
def test_grid_errors_and_choice_are_those_of_scikit_learn(ours, theirs, arrays):
    ours.fit(*arrays), theirs.fit(*arrays)
    for name in ["alphas_", "mse_path_", "alpha_", "coef_", "intercept_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, err_msg=name)
    assert ours.l1_ratio_ == getattr(theirs, "l1_ratio_", 1)


@pytest.mark.parametrize("separately", [False, True])
def test_leave_one_out_chooses_as_scikit_learn_does(separately, arrays):
    X, y, weights = arrays
    Y = np.column_stack([y, np.random.default_rng(1).standard_normal(len(y))])
    ours = RidgeCV(ALPHAS, alpha_per_target=separately).fit(X, Y, weights)
    theirs = linear_model.RidgeCV(ALPHAS, alpha_per_target=separately).fit(X, Y, weights)
    assert_allclose(ours.alpha_, theirs.alpha_, strict=True)
    assert len(np.unique(ours.alpha_)) == 1 + separately
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.best_score_, theirs.best_score_ / weights.mean())


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(3, random_state=0),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        model_selection.PredefinedSplit(np.arange(83) % 3 - 1),
        [(np.arange(120) % 50, np.arange(50, 83))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_serves_and_standardising_stays_inside_its_folds(cv, arrays):
    X, y, weights = arrays
    groups = np.arange(83) % 7 if isinstance(cv, model_selection.GroupKFold) else None
    model = LassoCV(alphas=[0.05, 0.3], cv=cv, standardize=True).fit(X, y, weights, groups)
    splits = model_selection.check_cv(cv).split(X, y, groups)
    expected = refitted_errors(lambda: linear_model.Lasso(0.3, **TIGHT), X, y, weights, splits)
    assert_allclose(model.mse_path_[0], expected, rtol=1e-8)


def test_standardised_leave_one_out_rescales_without_each_row(arrays):
    X, y, weights = (array[:20] for array in arrays)
    splits = model_selection.LeaveOneOut().split(X)
    errors = refitted_errors(lambda: linear_model.Ridge(5.0), X, y, weights, splits)
    model = RidgeCV([5.0, 1.0], standardize=True).fit(X, y, weights)
    assert_allclose(model.mse_mean_[0], np.average(errors, weights=weights))


def test_the_one_standard_error_rule_takes_the_largest_penalty_near_the_best(arrays):
    model = LassoCV(rule="1se", standardize=True).fit(*arrays)
    mean, stderr = model.mse_path_.mean(axis=1), model.mse_path_.std(axis=1, ddof=1) / np.sqrt(5)
    assert_allclose(model.mse_stderr_, stderr)
    assert model.alpha_ == model.alphas_[mean <= (mean + stderr)[mean.argmin()]].max()
    assert model.alpha_ > model.alphas_[mean.argmin()]
    assert_allclose(model.coef_path_[model.alphas_ == model.alpha_][0], model.coef_)
    shuffled = ALPHAS[[3, 8, 0, 5, 1, 7, 2, 6, 4]]
    best, sparing = (RidgeCV(shuffled, rule=rule).fit(*arrays) for rule in ["min", "1se"])
    limit = (best.mse_mean_ + best.mse_stderr_)[best.mse_mean_.argmin()]
    assert sparing.alpha_ == shuffled[best.mse_mean_ <= limit].max() > best.alpha_


def test_a_row_of_weight_zero_is_no_row(arrays):
    X, y, weights = arrays
    kept = np.arange(83) >= 17  # All of the first of five folds is absent.
    ours = LassoCV(standardize=True).fit(X, np.where(kept, y, 1e9), weights * kept)
    expected = LassoCV(standardize=True, cv=4).fit(X[kept], y[kept], weights[kept])
    assert_allclose(ours.mse_path_, expected.mse_path_)
    assert_allclose(ours.predict_interval(X, 0.8), expected.predict_interval(X, 0.8))


def test_a_constant_target_is_predicted(arrays):
    X = arrays[0]
    assert_allclose(LassoCV().fit(X, np.full(83, 0.7)).predict_interval(X), 0.7)


def test_the_interval_is_the_conformal_rank_of_the_out_of_fold_residuals(arrays):
    X, y, _ = arrays
    Y = np.column_stack([y, 10 * y])
    lower, upper = RidgeCV([2.0], cv=5).fit(X, Y).predict_interval(X[:3], 0.75)
    misses = np.abs(Y - model_selection.cross_val_predict(linear_model.Ridge(2.0), X, Y, cv=5))
    assert_allclose((upper - lower) / 2, np.tile(np.sort(misses, axis=0)[63 - 1], (3, 1)))


@pytest.mark.parametrize("model", [LassoCV(alphas=10), RidgeCV()], ids=repr)
def test_intervals_cover_under_skewed_noise_and_follow_the_weights(model):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.standard_normal((1300, 3))
        # Noisy rows are half of the sample, but a fifth of the weighted population.
        noisy = rng.random(1300) < np.where(np.arange(1300) < 300, 0.5, 0.2)
        y = X[:, 0] + np.where(noisy, 4, 1) * (rng.exponential(size=1300) - 1)
        model.fit(X[:300], y[:300], np.where(noisy, 1, 4)[:300])
        lower, upper = model.predict_interval(X[300:], 0.9)
        covered.append(np.mean((lower <= y[300:]) & (y[300:] <= upper)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.012)


def test_a_level_that_the_rows_cannot_support_is_refused(arrays):
    X, y, _ = arrays
    model = RidgeCV().fit(X[:9], y[:9])
    assert np.isfinite(model.predict_interval(X, 0.9)).all()
    with pytest.raises(ValueError, match=r"too few for a level above 0\.9\."):
        model.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match="level is 95"):
        model.predict_interval(X, 95)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LassoCV(rule="best"), {}, "rule is 'best'"),
        (LassoCV(alphas=0), {}, "alphas is 0"),
        (LassoCV(alphas=[]), {}, "alphas has shape"),
        (LassoCV(eps=0), {}, "eps is 0"),
        (RidgeCV([1, -1]), {}, "alphas holds -1"),
        (ElasticNetCV(l1_ratio=0), {}, "no automatic grid"),
        (RidgeCV(), {"groups": np.arange(83) % 2}, "would ignore groups"),
        (LassoCV(cv=[([0, 1, 2], [3])], rule="1se"), {}, "at least two splits"),
        (LassoCV(), {"sample_weight": np.arange(83) < 5}, "Split 0 of cv trains on no row"),
        (LassoCV(cv=[]), {}, "holds out no row"),
    ],
)
def test_a_bad_choice_of_validation_is_explained(model, options, message, arrays):
    with pytest.raises(ValueError, match=message):
        model.fit(*arrays[:2], **options)


def test_the_choice_follows_the_units_of_y_or_they_are_refused(arrays):
    X, y, _ = arrays
    expected = LassoCV(rule="1se").fit(X, y).alpha_
    for unit in [1e-100, 1e100]:
        assert_allclose(LassoCV(rule="1se").fit(X, y * unit).alpha_, expected * unit)
        with pytest.raises(ValueError, match="squared errors are out of range"):
            LassoCV().fit(X, y * unit**2)


def test_past_the_limit_standardised_ridge_deals_the_rows_into_ten_folds(arrays, monkeypatch):
    monkeypatch.setattr("jaxreg._src.estimators.validated._MOST_REFITS", 50)
    X, y = arrays[0][:80], arrays[1][:80]
    splits = model_selection.PredefinedSplit(np.arange(80) % 10).split()
    errors = refitted_errors(lambda: linear_model.Ridge(5.0), X, y, np.ones(80), splits)
    assert_allclose(RidgeCV([5.0, 1.0], standardize=True).fit(X, y).mse_mean_[0], errors.mean())
