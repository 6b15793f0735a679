import jax
import numpy as np
import pytest
from scipy.optimize import linprog
from support import sparse_signal

import jaxreg


@pytest.mark.parametrize("l2", [1e-14, 1e-16, 1e-18, 1e-20, 1e-22])
def test_ridge_on_dependent_columns_tends_to_the_least_norm_solution(l2):
    random = np.random.default_rng(42)
    X, y = random.random((15, 30)), random.normal(size=15)
    limit = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ y
    np.testing.assert_allclose(jaxreg.ridge(X, y, l2).coef, limit, atol=1e-7)


def test_a_wide_lasso_tends_to_the_least_l1_norm_or_says_that_rounding_hides_it(dtype):
    X, y = map(dtype, sparse_signal(40, 100))
    centred, target = np.float64(X) - X.mean(axis=0), np.float64(y) - y.mean()
    parts = linprog(np.ones(200), A_eq=np.c_[centred, -centred][1:], b_eq=target[1:]).x
    limit = parts[:100] - parts[100:]
    grid = dtype(np.abs(target @ centred).max() * np.array([1e-4, 1e-7, 1e-9, 1e-18, 0]))
    fits = jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(grid)
    resolved = dtype is np.float64
    # Without a penalty, any exact fit is an answer.
    assert fits.ok.tolist() == [True, resolved, resolved, False, True]
    errors = np.linalg.norm(fits.coef - limit, axis=1) / np.linalg.norm(limit)
    assert errors[:-1][fits.ok[:-1]].max() < 0.02


def test_absent_rows_do_not_hide_that_a_lasso_is_wide():
    X, y = map(np.float32, sparse_signal(40, 100))
    padded = np.pad(X, ((0, 80), (0, 0))), np.pad(y, (0, 80))
    with pytest.warns(UserWarning, match="MAX_STEPS.*rounding hides it"):
        jaxreg.lasso(*padded, 1e-7, weights=np.float32(np.arange(120) < 40))


@pytest.mark.slow
def test_a_ridge_makes_up_for_an_l1_penalty_that_rounding_hides():
    X, y = map(np.float32, sparse_signal(40, 100))
    assert jaxreg.elastic_net(X, y, 1e-7, 1.0).ok
    with pytest.warns(UserWarning, match="MAX_STEPS.*rounding hides it"):
        jaxreg.elastic_net(X, y, 1e-7, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("l2", "error"), [(1e-6, 1e-5), (1e-8, 1e-4), (1e-10, 1e-2)])
def test_a_wide_elastic_net_with_only_a_faint_ridge_tends_to_the_least_norm(l2, error):
    X, y = sparse_signal(110, 330)
    limit = np.linalg.pinv(X - X.mean(axis=0), rtol=1e-10) @ y
    fit = jaxreg.elastic_net(X, y, 0.0, l2)
    assert fit.ok
    np.testing.assert_allclose(fit.coef, limit, atol=error)


def test_a_wide_elastic_net_whose_ridge_is_lost_in_rounding_does_not_diverge():
    X, y = map(np.float32, sparse_signal(20, 5000))
    ridges = np.float32(np.geomspace(1e-4, 3e-3, 6))
    fits = jax.jit(lambda: jax.lax.map(lambda l2: jaxreg.elastic_net(X, y, 0.0, l2), ridges))()
    residuals = y - np.float64(fits.coef) @ X.T - fits.intercept[:, None]
    assert not fits.ok.any()
    assert np.all(np.square(residuals).mean(axis=1) < 1e-3 * y.var())
