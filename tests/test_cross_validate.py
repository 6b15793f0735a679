"""K-fold and masks. Most tests share one shape and one form of model, and so one program."""

import pickle

import jax
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from selection_support import assert_gradient, gaussian, problem, refit
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict

import jaxreg
from jaxreg import Status, likelihoods, priors

N, P = 42, 5
X, Y, W = problem(N, P)
SCALE, LOC = np.array([0.5, 2.0, np.inf, 0.1, 1.0]), np.array([1.0, 0.0, 0.0, -0.5, 0.2])
MODEL, L2 = gaussian(SCALE, LOC, noise=1.5), (1.5 / SCALE) ** 2


def validate(X=X, y=Y, weights=W, folds=4, model=MODEL, **options):
    return jaxreg.cross_validate(model, X, y, weights=weights, folds=folds, **options)


def masks_of(splitter, n=N):
    splits = list(splitter.split(np.zeros(n)))
    return tuple(np.array([np.isin(range(n), s[side]) for s in splits]) for side in (0, 1))


def assert_refits(result, train, test, X=X, y=Y, weights=W):
    eta = np.array([refit(X, y, weights * rows, L2, LOC) for rows in train])
    held = test * weights
    losses = np.average(-stats.norm.logpdf(y, eta, 1.5), axis=1, weights=held)
    assert_allclose(result.losses, losses, 1e-10)
    assert_allclose(result.mean, np.average(losses, weights=held.sum(axis=1)), 1e-10)
    assert_allclose(result.stderr, stats.sem(losses), 1e-9)
    predictions = np.ma.array(eta, mask=~test).mean(axis=0).filled(np.nan)
    assert_allclose(result.predictions, predictions, 1e-10)
    assert result.ok


def test_a_count_cuts_the_rows_as_kfold_does():
    assert_refits(validate(), *masks_of(KFold(4)))


def test_a_mask_holds_out_groups():
    test = np.arange(N) % 4 == np.arange(4)[:, None]
    assert_refits(validate(folds=test), ~test, test)
    assert_refits(validate(folds=test.astype(int).tolist()), ~test, test)


def test_overlapping_masks_average_their_predictions():
    test = np.random.default_rng(0).random((4, N)) < 0.3
    assert test.sum(axis=0).min() == 0
    assert test.sum(axis=0).max() > 1
    assert_refits(validate(folds=test), ~test, test)


def test_a_pair_of_masks_trains_on_the_past_alone():
    train, test = masks_of(TimeSeriesSplit(4))
    assert_refits(validate(folds=(train, test)), train, test)


def test_a_fold_that_holds_out_nothing_is_not_counted():
    train, test = masks_of(TimeSeriesSplit(4))
    test[1] = False
    result = validate(folds=(train, test))
    assert_array_equal(np.isnan(result.losses), [False, True, False, False])
    assert_allclose(result.stderr, stats.sem(np.delete(result.losses, 1)))
    assert np.isfinite(result.mean)


def test_a_key_shuffles_the_rows_among_equal_folds():
    def folds_of(key):
        rows = [validate(key=key, loss=lambda eta, y, i=i: y == Y[i]).losses for i in range(N)]
        return np.transpose(rows) > 0

    test = folds_of(jax.random.key(1))
    assert_array_equal(test.sum(axis=1), [11, 11, 10, 10])
    assert not np.array_equal(test, masks_of(KFold(4))[1])
    assert_refits(validate(key=jax.random.PRNGKey(1)), ~test, test)
    assert validate(key=jax.random.key(2)).mean != validate(key=jax.random.key(1)).mean


def test_rows_of_weight_zero_are_absent_whatever_they_hold():
    kept = ~np.isin(range(N), [0, 7, *range(30, N)])
    padded = np.where(kept[:, None], X, np.nan), np.where(kept, Y, np.inf), W * kept
    result = validate(*padded)
    assert np.isnan(result.predictions[~kept]).all()
    result = jax.tree.map(lambda leaf: leaf[kept] if leaf.shape == (N,) else leaf, result)
    assert_refits(result, *masks_of(KFold(4), kept.sum()), X[kept], Y[kept], W[kept])

    order, key = np.argsort(~kept, kind="stable"), jax.random.key(0)
    moved = validate(*(array[order] for array in padded), key=key)
    assert_allclose(validate(*padded, key=key).losses, moved.losses, 1e-12)


def test_a_held_out_row_leaves_no_trace_in_its_own_fold():
    wild_X, wild_y = X.copy(), Y.copy()
    wild_X[0], wild_y[0] = 1e4, 1e13
    result = validate(wild_X, wild_y)
    assert_allclose(result.predictions[1:11], validate().predictions[1:11], 1e-11)


@pytest.mark.parametrize("power", [0.52, 0.9])
def test_a_held_out_fill_value_does_not_erase_its_column_from_the_training_rows(power, dtype):
    wild = X.copy()
    wild[5, 1] = float(np.finfo(dtype).max) ** power  # 1e20 in float32, for the first power
    result = validate(wild, loss=lambda eta, y: abs(eta - y))
    others = np.delete(np.arange(11), 5)
    expected = refit(X, Y, W * (np.arange(N) > 10), L2, LOC)[others]
    assert_allclose(result.predictions[others], expected, 1e-10 if dtype is np.float64 else 1e-4)
    assert result.ok


def test_a_tiny_column_may_be_zero_throughout_a_fold():
    sparse = X.copy()
    sparse[11:22, 2] = 0
    tiny = validate(sparse * [1, 1, 1e-200, 1, 1])
    assert_refits(tiny, *masks_of(KFold(4)), sparse)


def test_a_free_column_that_is_constant_in_a_training_set_is_rank_deficient():
    rare = X.copy()
    rare[:, 2] = np.where(np.arange(N) < 2, 1.7, 0.1)
    with pytest.warns(UserWarning, match="RANK_DEFICIENT.*some fold"):
        result = validate(rare)
    expected = refit(rare[:, [0, 1, 3, 4]], Y, W * (np.arange(N) > 10), *np.delete([L2, LOC], 2, 1))
    assert_allclose(result.predictions[:11], expected[:11], 1e-10)


def test_a_loss_takes_the_predictor_and_then_the_target():
    result = validate(loss=lambda eta, y: np.arange(N) * (eta - y))
    assert_allclose(result.mean, np.average(np.arange(N) * (result.predictions - Y), weights=W))


def test_a_sweep_over_the_lasso_equals_scikit_learn():
    X, y, _ = problem(40, P)
    l1 = [30.0, 0.1, np.nan, 5.0]

    def at(l1):
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=1 / l1))
        return jaxreg.cross_validate(model, X, y, folds=4)

    result = jaxreg.sweep(at, l1)
    assert_array_equal(result.status, [0, 0, Status.INVALID_INPUT, 0])
    assert np.isnan(result.mean[2])
    for lane in (0, 1, 3):
        expected = cross_val_predict(Lasso(l1[lane] / 30, tol=1e-14), X, y, cv=4)
        assert_allclose(result.predictions[lane], expected, 1e-8)


def test_unequal_folds_of_many_columns_equal_refits():
    X, y, weights = problem(302, 70)
    X *= np.geomspace(0.01, 100, 70) * (1 + 9 * (np.arange(302) < 100))[:, None]
    result = validate(X, y, weights, model=gaussian(0.5))
    train, test = masks_of(KFold(4), 302)
    eta = np.array([refit(X, y, weights * rows, 4.0) for rows in train])
    assert_allclose(result.predictions, (eta * test).sum(axis=0), 1e-8)


def test_a_classifier_predicts_probabilities_and_scores_the_log_loss():
    labels = np.median(Y) < Y
    model = jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=1.0))
    result = jaxreg.cross_validate(model, X, labels, folds=3)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    expected = cross_val_predict(peer, X, labels, cv=KFold(3), method="predict_proba")[:, 1]
    assert_allclose(result.predictions, expected, 1e-6)
    assert_allclose(result.mean, log_loss(labels, expected), 1e-7)


def test_float32_survives_a_large_offset_and_known_error_bars(float32_mode):
    shifted, bars = (X + 1e3).astype(np.float32), W.astype(np.float32)
    result = jaxreg.cross_validate(gaussian(1.0, noise=bars), shifted, Y, folds=4)
    train, test = masks_of(KFold(4))
    eta = sum(
        b * refit(shifted.astype(float), Y, a / W**2, 1.0) for a, b in zip(train, test, strict=True)
    )
    assert result.predictions.dtype == np.float32
    assert_allclose(result.predictions, eta, atol=1e-3)
    assert_allclose(result.mean, -stats.norm.logpdf(Y, eta, W).mean(), 1e-3)


def test_the_gradient_in_every_input_equals_finite_differences():
    def mean(X, y, weights, scale, loc, noise):
        return validate(X, y, weights, model=gaussian(scale, loc, noise)).mean

    padded = np.where(np.arange(N)[:, None] == 5, np.nan, X)
    assert_gradient(mean, (padded, Y, W * (np.arange(N) != 5), SCALE, LOC, np.array(1.5)))


@pytest.mark.slow
def test_sharded_rows_give_the_same_folds():
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))
    sharded = jax.device_put((X, Y, W), NamedSharding(mesh, PartitionSpec("rows")))
    assert_refits(validate(*sharded), *masks_of(KFold(4)))


def test_the_result_prints_briefly_and_pickles():
    result = validate()
    assert repr(result).startswith("CrossValidation(mean=")
    assert_array_equal(pickle.loads(pickle.dumps(result)).losses, result.losses)


EVERYTHING, LAST = np.ones((4, N), bool), np.arange(N) == N - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to the number of rows"),
        ({"folds": N + 1}, "from 2 to the number of rows"),
        ({"folds": "LOO"}, "not known"),
        ({"folds": 2.5}, r"must be \(k, 42\)"),
        ({"folds": KFold(3)}, "is a KFold, not a mask"),
        ({"folds": LAST}, r"mask\[None\]"),
        ({"folds": EVERYTHING * 2}, "must be boolean"),
        ({"folds": (EVERYTHING, EVERYTHING[:2])}, "4 training masks and 2 test masks"),
        ({"folds": EVERYTHING}, "Fold 0 has no training row"),
        ({"folds": ~EVERYTHING}, "No fold holds out a row"),
        ({"weights": LAST * 1.0}, "Fold 0 has no training row"),
        ({"key": 0}, "jax.random.key"),
        ({"key": np.zeros(2, np.uint32), "folds": "loo"}, "Leave key out"),
        ({"loss": "mse"}, "must be a function"),
        ({"loss": lambda eta, y: optax.squared_error(eta, y).mean()}, "without averaging"),
        ({"solver": "adam"}, "optax optimiser"),
        ({"X": np.where(LAST[:, None], np.nan, X)}, r"X\[41, 0\] is nan"),
        (
            {"X": np.where(LAST[:, None], np.nan, X), "folds": masks_of(TimeSeriesSplit(4))},
            r"X\[41, 0\] is nan",
        ),
        ({"y": np.where(LAST, np.inf, Y)}, r"y\[41\] is inf"),
        ({"weights": -W}, "non-negative"),
        ({"model": gaussian(-SCALE, LOC)}, "prior.scale"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        validate(**options)


def test_a_traced_count_is_refused():
    with pytest.raises(ValueError, match="static"):
        jax.jit(lambda k: validate(folds=k))(4)
