"""Tuning by the evidence and by cross-validation, against SciPy's optimisers on dense formulas."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from selection_support import (
    assert_gradient,
    gaussian,
    problem,
    refit_each_row,
    refit_each_row_exactly,
)
from sklearn.linear_model import BayesianRidge, Lasso, LogisticRegression
from sklearn.model_selection import cross_val_predict

import jaxreg
from jaxreg import Status, likelihoods, priors

N, P = 40, 6
X, Y, W = problem(N, P)


def two_scales(value):
    return gaussian(value[1], noise=value[0])


def through_the_origin(value):
    return gaussian(value[1], noise=value[0], intercept=False)


def tune(X=X, y=Y, weights=W, make=two_scales, init=(1.0, 1.0), **options):
    return jaxreg.tune(make, init, X, y, weights=weights, **options)


def log_evidence(X, y, weights, noise, scale):
    """Bishop's equation 3.86, with weights and a flat intercept."""
    X, y, total = X - np.average(X, 0, weights), y - np.average(y, 0, weights), weights.sum()
    Z = X * scale / noise
    hessian = np.eye(X.shape[1]) + Z.T * weights @ Z
    coef = np.linalg.solve(hessian, (weights * y / noise) @ Z)
    misfit = weights @ (y / noise - Z @ coef) ** 2 + coef @ coef
    constant = (total - 1) * np.log(2 * np.pi * noise**2) + np.log(total)
    return -(misfit + np.linalg.slogdet(hessian)[1] + constant) / 2


def least(fn, start):
    """SciPy's minimum over positive numbers, and where it lies."""
    options = {"jac": "3-point", "tol": 1e-15, "bounds": [(-15, 15)] * len(start)}
    found = optimize.minimize(lambda logs: fn(np.exp(logs)), np.log(start), **options)
    return found.fun, np.exp(found.x)


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1, 1), (1, 1e-6), (1, 1e6), (1e-6, 1), (1e6, 1), (1e-6, 1e6)]
)
def test_the_evidence_finds_bayesian_ridge_from_one_start_in_any_units(dtype, x_unit, y_unit):
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-14, compute_score=True, **flat).fit(X, Y)
    tuned = tune(X * x_unit, Y * y_unit, None, through_the_origin)
    tolerance = 1e-8 if dtype is np.float64 else 1e-4
    expected = peer.alpha_**-0.5 * y_unit, peer.lambda_**-0.5 * y_unit / x_unit
    assert_allclose(tuned.value, expected, tolerance)
    assert_allclose(tuned.objective, peer.scores_[-1] - N * np.log(y_unit), tolerance)
    assert tuned.objective.dtype == tuned.value[0].dtype == dtype


def spoiled(kind):
    if kind == "wide":
        X_wide, y, weights = problem(12, 30, seed=1)
        return X_wide, y, np.minimum(weights, 1)
    columns = {
        "plain": X,
        "repeated column": X[:, [0, 1, 2, 3, 4, 4]],
        "constant columns": X * [1, 0, 1, 1, 0, 1] + 2,
        "graded": X * 1e-2 ** np.arange(P),
    }
    return columns[kind], Y, W


@pytest.mark.parametrize("kind", ["plain", "repeated column", "constant columns", "graded", "wide"])
def test_the_weighted_evidence_with_an_intercept_is_at_its_maximum(kind):
    X, y, weights = spoiled(kind)
    start = (1.0, 30.0 if kind == "graded" else 1.0)  # The graded columns give two maxima.
    best, value = least(lambda value: -log_evidence(X[1:], y[1:], weights[1:], *value), start)
    tuned = tune(X, np.r_[np.nan, y[1:]], np.r_[0, weights[1:]], init=start)
    assert_allclose(tuned.value, value, 1e-5)
    assert_allclose(tuned.objective, -best, 1e-10)
    assert_array_equal(tuned.model.prior.scale, tuned.value[1])


@pytest.mark.parametrize("last", ["plain", "repeated", "constant"])
def test_the_evidence_of_many_rows_in_uneven_units_is_at_its_maximum(last, dtype):
    X, y, weights = problem(6_000, P)
    X[:, -1] = {"plain": X[:, -1], "repeated": X[:, -2], "constant": 1}[last]
    X = (X * 10.0 ** np.array([1, 0, -1, 4, -3, 2])).astype(dtype)
    tuned = tune(X, y.astype(dtype), weights.astype(dtype))
    value = np.array(tuned.value, float)

    def exact(value):
        return log_evidence(X.astype(float), y, weights, *value)

    assert_allclose(tuned.objective, exact(value), 1e-11 if dtype is np.float64 else 1e-5)
    assert all(
        exact(value * step) < exact(value) for step in 1 + 0.01 * np.r_[np.eye(2), -np.eye(2)]
    )


def test_a_constant_y_predicts_that_constant():
    tuned = tune(y=np.full(N, 3.7))
    assert_allclose(jaxreg.fit(tuned.model, X, np.full(N, 3.7)).predict(X + 1), 3.7)


def test_an_optimum_at_zero_ends_cleanly():
    repeated = np.arange(N) % 4
    tuned = tune(X[repeated], Y[repeated])
    assert 0 < tuned.value[0] < 1e-6
    assert_allclose(jaxreg.fit(tuned.model, X[repeated], Y[repeated]).predict(X[:4]), Y[:4])

    A = np.c_[X, np.ones(N)] * np.sqrt(W)[:, None]
    unrelated = Y - A @ np.linalg.lstsq(A, Y * np.sqrt(W))[0] / np.sqrt(W)
    noise, scale = tune(y=unrelated).value
    assert 0 < scale < 1e-4
    assert_allclose(noise, np.sqrt(W @ unrelated**2 / (W.sum() - 1)))


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_relevance_determination_prunes_and_reaches_the_maximum(unit):
    def make(value):
        return gaussian(value["scale"], noise=value["noise"])

    tuned = tune(y=Y * unit, make=make, init={"noise": 1, "scale": np.ones(P)})
    best, value = least(lambda value: -log_evidence(X, Y, W, value[0], value[1:]), np.ones(P + 1))
    assert_allclose(tuned.objective + (W.sum() - 1) * np.log(unit), -best, 1e-7)
    assert_allclose(tuned.value["scale"] / unit, value[1:], atol=1e-3)
    assert tuned.value["scale"].min() < 1e-4 * unit


@pytest.mark.slow
def test_a_classifier_is_tuned_by_the_laplace_approximation():
    labels, A = np.median(Y) < Y, np.c_[X, np.ones(N)]

    def laplace(scale):
        peer = LogisticRegression(C=scale**2, solver="newton-cholesky", tol=1e-13).fit(X, labels)
        eta, coef = peer.decision_function(X), peer.coef_[0]
        hessian = A.T * special.expit(eta) * special.expit(-eta) @ A
        hessian += np.diag([scale**-2] * P + [0])
        joint = special.log_expit(np.where(labels, eta, -eta)).sum() - coef @ coef / scale**2 / 2
        return joint - P * np.log(scale) + (np.log(2 * np.pi) - np.linalg.slogdet(hessian)[1]) / 2

    def make(scale):
        return jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=scale))

    tuned = jaxreg.tune(make, 1.0, X, labels)
    best, value = least(lambda value: -laplace(value[0]), [1.0])
    assert_allclose(tuned.value, value[0], 1e-4)
    assert_allclose(tuned.objective, -best, 1e-7)


@pytest.mark.parametrize("kind", ["plain", "repeated column", "graded", "wide"])
def test_leave_one_out_tunes_one_penalty_to_the_least_error_of_refits(kind):
    X, y, weights = spoiled(kind)

    def error(l2):
        misses = y[1:] - refit_each_row(X[1:], y[1:], weights[1:], l2, 0.1)
        return np.average(misses**2, weights=weights[1:])

    absent = np.r_[np.nan, y[1:]], np.r_[0, weights[1:]]
    tuned = tune(X, *absent, lambda l2: gaussian(l2**-0.5, 0.1), 1.0, by="loo")
    value = float(tuned.value)
    assert_allclose(tuned.objective, (error(value) + np.log(2 * np.pi)) / 2, 1e-9)
    assert error(value) <= min(error(value * 0.99), error(value * 1.01)) + 1e-10


@pytest.mark.slow
def test_leave_one_out_is_tuned_from_the_rows_where_their_gram_matrix_fails():
    x = np.linspace(0, 1, N)
    X, y = x[:, None] ** np.arange(1, 13), np.sin(12 * x) + 1e-3 * Y
    tuned = tune(X, y, None, lambda l2: gaussian(l2**-0.5, noise=1e-3), 1e-6, by="loo")

    def error(l2):
        return np.mean((y - refit_each_row_exactly(X, y, float(l2) * 1e-6)) ** 2)

    assert tuned.value < 1e-5  # So the penalty is under 1e-11.
    assert_allclose(tuned.objective, (error(tuned.value) / 1e-6 + np.log(2e-6 * np.pi)) / 2, 1e-6)
    assert error(tuned.value) < min(error(tuned.value * 0.9), error(tuned.value * 1.1))


@pytest.mark.parametrize("size", [1e2, 1e6])
def test_wide_leave_one_out_is_tuned_from_the_rows_where_their_kernel_fails(size, dtype):
    X, y, _ = problem(14, 20, seed=2)
    X[:, -1] *= size ** (1 if dtype is np.float64 else 0.5)
    X, y = X.astype(dtype), y.astype(dtype)
    tuned = tune(X, y, None, lambda l2: gaussian(l2**-0.5), 1.0, by="loo")

    def error(l2):
        return np.mean((y - refit_each_row_exactly(X, y.astype(float), float(l2))) ** 2)

    least_error = error(tuned.value)
    assert tuned.ok
    assert_allclose(
        tuned.objective, (least_error + np.log(2 * np.pi)) / 2, np.finfo(dtype).eps ** 0.55
    )
    assert least_error < min(error(tuned.value * 0.95), error(tuned.value * 1.05))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_leave_one_out_tunes_a_penalty_for_each_group(unit):
    group = np.arange(P) // 3

    def error(l2):
        return np.average((Y - refit_each_row(X, Y, W, l2[group])) ** 2, weights=W)

    tuned = tune(y=Y * unit, make=lambda l2: gaussian(l2[group] ** -0.5), init=np.ones(2), by="loo")
    best, _ = least(error, np.ones(2))
    reached = error(np.asarray(tuned.value))
    assert best - 1e-5 < reached < best + 1e-9  # SciPy stops short of a penalty of infinity.
    assert_allclose(tuned.objective, (reached * unit**2 + np.log(2 * np.pi)) / 2, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("start", [1.0, 1e5], ids=["some active", "none active"])
def test_folds_tune_a_lasso_penalty_for_each_feature(start):
    X, y, _ = problem(160, 30)

    def error(l1):
        l1 = np.clip(l1, 1e-3, None)  # scikit-learn cannot certify a smaller penalty.
        peer = Lasso(1 / 120, tol=1e-8, max_iter=10**5)
        return np.mean((y - cross_val_predict(peer, X / l1, y, cv=4)) ** 2)

    def make(l1):
        return jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=1 / l1))

    tuned = jaxreg.tune(make, np.full(30, start), X, y, by=4)
    reached = error(np.asarray(tuned.value))
    assert_allclose(tuned.objective, (reached + np.log(2 * np.pi)) / 2, 1e-5)
    assert reached < min(map(error, np.geomspace(1, 100, 12))) - 0.02


@pytest.mark.slow
def test_the_optimum_has_exact_derivatives_in_the_data_and_in_closures():
    def outcome(X, y, weights, loc):
        tuned = tune(X, y, weights, lambda value: gaussian(value[1], loc, value[0]))
        return tuned.value[0] + 2 * tuned.value[1] + tuned.objective / 10

    assert_gradient(outcome, (X, Y, W, np.linspace(-1, 1, P)), rtol=1e-5, step=1e-4)


@pytest.mark.slow
def test_both_scales_grow_in_proportion_to_y_in_any_units():
    @jax.jit
    @jax.jacrev
    def growth(stretch, X, y, init):
        return jnp.log(jnp.array(tune(X, stretch * y, None, init=init).value))

    for x_unit, y_unit in (1, 1), (1e10, 1), (1e14, 1), (1e-14, 1), (1, 1e14), (1, 1e-12):
        init = np.float32(y_unit), np.float32(y_unit / x_unit)
        data = np.float32(X * x_unit), np.float32(Y * y_unit)
        assert_allclose(growth(np.float32(1), *data, init), 1, 2e-3)


def test_a_batch_equals_its_problems_one_by_one():
    targets = np.stack([Y, np.where(np.arange(N) == 3, np.nan, Y), 1e4 * Y[::-1] + X[:, 0] * 1e5])
    tuned = jax.vmap(lambda y: tune(y=y))(targets)
    assert_array_equal(tuned.status, [Status.OK, Status.INVALID_INPUT, Status.OK])
    assert np.isnan(tuned.value[0][1])
    for lane in (0, 2):
        assert_allclose(np.array(tuned.value)[:, lane], tune(y=targets[lane]).value, 1e-8)


@pytest.mark.slow
def test_each_design_in_a_batch_gets_its_own_maximum(dtype):
    orthogonal = np.linalg.qr(X - X.mean(axis=0))[0] * N**0.5
    designs = [
        X,
        X * 1e-6,
        orthogonal,  # Every eigenvalue is the same, so there is nothing to reflect.
        orthogonal + 1e-20 * X,
        orthogonal * [1, 1, 1, 3, 3, 3],
        X * 0.7 ** np.arange(P),
        X * [1, 1, 1, 1, 1, 1e-9],
        X * [1, 1, 0, 1, 1, 1],
        X[:, [0, 1, 2, 3, 4, 4]],
    ]
    tuned = jax.vmap(lambda X: tune(X, weights=None))(np.array(designs, dtype))
    assert tuned.ok.all()
    for design, value, objective in zip(
        designs, np.array(tuned.value).T, tuned.objective, strict=True
    ):
        size = np.abs(design).max()
        best, expected = least(
            lambda v, Z=design / size: -log_evidence(Z, Y, np.ones(N), *v), [1, 1]
        )
        assert_allclose(value * [1, size], expected, 1e-5 if dtype is np.float64 else 1e-3)
        assert_allclose(objective, -best, 1e-10 if dtype is np.float64 else 1e-5)


def test_a_function_is_traced_again_when_what_it_closes_over_changes():
    factor = np.ones(2)

    def make(value):
        return two_scales(jax.jit(lambda value: factor * jnp.stack(value))(value))

    first = np.array(tune(make=make).value)
    factor = np.array([2.0, 4.0])
    assert_allclose(tune(make=make).value, first / factor, 1e-8)


def test_running_out_of_steps_warns():
    with pytest.warns(UserWarning, match="MAX_STEPS"):
        tuned = tune(y=1e6 * Y, max_steps=3)
    assert not tuned.ok
    with pytest.raises(ValueError, match="max_steps is -1"):
        tune(max_steps=-1)


def test_the_result_prints_briefly_and_pickles():
    tuned = tune()
    assert repr(tuned).startswith("Tuned(value[0]=")
    assert pickle.loads(pickle.dumps(tuned)).model.prior.scale == tuned.value[1]


def under(prior):
    return lambda value: jaxreg.Model(likelihoods.Normal(scale=value[0]), prior)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"make": under(priors.Flat())}, "Flat. Pass by=5"),
        ({"make": under(priors.Laplace(scale=1.0))}, "Laplace. Pass by=5"),
        ({"make": gaussian(1.0)}, "make_model is a Model"),
        ({"make": lambda value: priors.Normal(scale=value[0])}, "returned a Normal"),
        ({"make": lambda value: gaussian(1.0)}, "does not depend"),
        ({"make": lambda value: gaussian(value[0] * np.ones(2))}, "shape"),
        ({"init": (1.0, 0.0)}, r"init\[1\] is 0"),
        ({"init": (1.0, "a")}, r"init\[1\] holds"),
        ({"init": ()}, "no numbers"),
        ({"by": "aic"}, 'Pass "evidence"'),
        ({"by": 1}, "by is 1"),
        ({"key": np.zeros(2, np.uint32)}, "Leave key out"),
        ({"X": X * np.r_[np.nan, np.ones(P - 1)]}, r"X\[0, 0\] is nan"),
        ({"y": Y[:, None]}, "y has shape"),
        ({"weights": 0 * W}, "all zero"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        tune(**options)
