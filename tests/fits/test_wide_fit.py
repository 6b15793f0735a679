"""One sparse fit to wide data, without the Newton steps that would cover for a fault in it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import ElasticNet
from support import duality_gap, slow, sparse_signal

import jaxreg
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import column_moments, make_design
from jaxreg._src.solvers.sparse import wide_fit, wide_path
from jaxreg._src.solvers.sparse.problem import Problem

N, P = 290, 600  # Two capacities.


@jax.jit
def unrepaired(X, y, weights, shape, strength, l2=None):
    design = make_design(Rows(X, y, weights), intercept=True)
    problem = Problem(design, column_moments(design), 1e-8, 10_000)
    unit = design.x_units.unit
    l2 = None if l2 is None else l2 / unit**2
    point = wide_fit.solve(problem, shape / unit, strength[None] / design.y_units.unit, l2)
    return design.to_user(point.coef[0]), point.steps[0]


def sums_of_columns():
    """A violator is often spanned by the active columns, and can only replace one of them."""
    X, y = sparse_signal(N, 80, noise=3.0)
    left, right = np.random.default_rng(1).integers(80, size=(2, P))
    return X[:, left] + X[:, right] * (np.arange(P) % 2), y


def rare_events(seed=2):
    rng = np.random.default_rng(seed)
    return 1.0 * (rng.random((N, P)) < 0.01), 1.0 * rng.integers(4, size=N)


def common_factors(size=10, seed=4):
    """Three of them leave each column little of its variance, so rounding soon builds up."""
    rng = np.random.default_rng(seed)
    X, y = sparse_signal(N, P, noise=3.0)
    return X + size * rng.normal(size=(N, 3)) @ rng.normal(size=(3, P)), y


DATA = {
    "noisy": lambda: sparse_signal(N, P, noise=3.0),
    "collinear": lambda: sparse_signal(N, P, correlation=0.99),
    "common factors": common_factors,
    "sums of columns": sums_of_columns,
    "rare events": rare_events,
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("uneven", [False, True])
def test_the_optimality_conditions_hold_in_few_pivots(kind, uneven):
    (X, y), rng = DATA[kind](), np.random.default_rng(3)
    weights = rng.integers(4, size=N) / 1.5 if uneven else np.ones(N)
    shape = 10 ** rng.uniform(-1, 1, P) * (np.arange(P) >= 20) if uneven else np.ones(P)
    centred, target = X - weights @ X / weights.sum(), y - weights @ y / weights.sum()
    X[weights == 0] = np.nan
    for strength in np.abs((weights * target) @ centred).max() * np.array([2, 0.1, 1e-2, 1e-4]):
        coef, pivots = map(np.asarray, unrepaired(X, y, weights, shape, strength))
        pull, l1 = (weights * (target - centred @ coef)) @ centred, strength * shape
        assert_allclose(pull[coef != 0], (l1 * np.sign(coef))[coef != 0], atol=1e-7 * strength)
        assert np.all(np.abs(pull) <= l1 + 1e-7 * strength)
        assert pivots < 6 * N


@pytest.mark.parametrize("kind", DATA)
def test_a_ridge_for_each_column_enters_the_optimality_conditions(kind):
    (X, y), rng = DATA[kind](), np.random.default_rng(4)
    X[:, 1], X[:, 2] = X[:, 0], 5.0
    centred, target = X - X.mean(axis=0), y - y.mean()
    l2 = 10 ** rng.uniform(-3, -1, P) * np.mean(centred**2) * N * (np.arange(P) % 7 < 6)
    for l1 in np.abs(target @ centred).max() * np.array([2, 0.3, 0.1]):
        coef = np.asarray(unrepaired(X, y, np.ones(N), np.ones(P), l1, l2)[0])
        pull = (target - centred @ coef) @ centred - l2 * coef
        assert_allclose(pull[coef != 0], l1 * np.sign(coef[coef != 0]), atol=1e-7 * l1)
        assert np.all(np.abs(pull) <= l1 * (1 + 1e-7))


@pytest.mark.parametrize(
    ("l2", "least", "most"),
    [(0.0, 1, 40), (0.05, 1, 40), (10.0, 60, 200), (1e4, 200, 300)],
    ids=["no ridge", "pivots alone", "slight ridge", "strong ridge"],
)
def test_one_elastic_net_matches_scikit_learn_however_many_columns_it_keeps(l2, least, most):
    X, y = sparse_signal(40, 300, noise=1.0)
    l1 = 0.03 * np.abs((y - y.mean()) @ X).max()
    peer = ElasticNet((l1 + l2) / 40, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**6).fit(X, y)
    fit = jaxreg.elastic_net(X, y, l1, l2)
    assert fit.ok
    assert least <= np.count_nonzero(fit.coef) <= most
    assert_allclose(fit.coef, peer.coef_, atol=1e-6 * np.abs(peer.coef_).max())


@pytest.mark.parametrize("n", [40, 140, slow(270)])
def test_steps_finish_an_elastic_net_that_overflows_the_pivots(n):
    X, y = sparse_signal(n, 800, noise=3.0)
    l1, l2 = 0.001 * np.abs((y - y.mean()) @ X).max(), 0.003 * n
    fit = jaxreg.elastic_net(X, y, l1, l2)
    assert fit.ok
    assert np.count_nonzero(fit.coef) > n
    assert duality_gap(X, y, fit, l1, l2) < 1e-8


def test_pivots_serve_where_the_ridge_is_nothing_to_the_largest_columns():
    X, y = sparse_signal(40, 300, noise=1.0)
    X *= np.logspace(-2, 2, 300)
    l1 = 0.002 * np.abs((y - y.mean()) @ X).max()
    fit = jaxreg.elastic_net(X, y, l1, 300.0)
    assert fit.steps < 200  # Steps on the residual take several times as many.
    assert duality_gap(X, y, fit, l1, 300.0) < 1e-8


def test_tied_columns_do_not_stop_the_pivots():
    for X, y in map(rare_events, range(30)):
        centred, target = X - X.mean(axis=0), y - y.mean()
        strength = np.abs(target @ centred).max() * 1e-4
        coef = unrepaired(X, y, np.ones(N), np.ones(P), strength)[0]
        assert np.abs((target - centred @ coef) @ centred).max() <= strength * (1 + 1e-7)


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_without_a_penalty_the_exact_fit_has_the_least_l1_norm(noise):
    X, y = sparse_signal(40, 300, noise=noise)
    centred, target = X - X.mean(axis=0), y - y.mean()
    parts = linprog(np.ones(600), A_eq=np.c_[centred, -centred][1:], b_eq=target[1:]).x
    assert_allclose(jaxreg.lasso(X, y, 0.0).coef, parts[:300] - parts[300:], atol=1e-8)


@pytest.mark.slow
def test_very_long_rows():
    X, y = sparse_signal(30, 10_001)
    counts = np.arange(30) % 3
    fit = jaxreg.lasso(X + 100, y, 2.0, weights=counts)
    assert fit.ok
    assert duality_gap(X + 100, y, fit, 2.0, weights=counts) < 1e-8


@pytest.mark.parametrize("walk", [wide_fit.solve, wide_path.follow])
def test_float32_pivots_stay_true_on_collinear_columns(walk):
    X, y = common_factors(size=2, seed=5)
    X, y = np.float32(X - X.mean(axis=0)), np.float32(y - y.mean())
    l1 = 1e-3 * np.abs(y @ X).max()

    @jax.jit
    def solve(X, y):
        design = make_design(Rows(X, y, None), intercept=False)
        problem = Problem(design, column_moments(design), 1e-4, 10_000)
        point = walk(problem, 1 / design.x_units.unit, l1[None] / design.y_units.unit)
        return design.to_user(point.coef[0])

    coef = np.float64(solve(X, y))
    pull = (y - X @ coef) @ X / l1
    # Newton steps soon finish from this near. A tableau that drifts is off by many powers of ten.
    assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=0.1)
    assert np.abs(pull).max() < 1.1
