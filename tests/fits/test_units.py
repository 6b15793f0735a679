"""Columns whose size neither their first row nor their mean reveals, and tiny penalised ones."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SOLVERS, exact_fit, flat, plain, some_slow

import jaxreg
from jaxreg import likelihoods, priors

RIDGES = some_slow(["ridge", "optax_ridge"], ["optax_ridge"])
# 0, −1, 0, 1, …, where each zero is the rounding of a cosine.
SEASON = np.cos(np.arange(1, 41) * np.pi / 2)


def assert_exact(solver, X, y, dtype):
    """Each coefficient is right relative to its own size, however small that is."""
    X, y = np.asarray(X, dtype), np.asarray(y, dtype)
    fit = solver(X, y)
    assert fit.ok
    assert_allclose(fit.coef, solver.exact(X, y)[:-1], rtol=1e-7 if dtype is np.float64 else 1e-3)


def test_ridge_penalises_standardised_columns_whose_first_value_was_imputed(float32_mode):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 50))
    X[0] = X[1:].mean(axis=0)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X @ rng.normal(size=50)
    exact = np.linalg.solve(X.T @ X + 1000 * np.eye(50), X.T @ y)
    assert_allclose(jaxreg.ridge(X, y, 1000.0).coef, exact, atol=1e-5)


@pytest.mark.parametrize("name", some_slow(SOLVERS, ["optax_flat", "optax_ridge"]))
def test_a_seasonal_column_may_start_at_a_rounded_zero(name, dtype):
    X, y = plain()
    X[:, 2] = SEASON
    assert_exact(SOLVERS[name], X, y + 4 * SEASON, dtype)


@pytest.mark.parametrize("name", ["lasso", "elastic_net"])
def test_the_target_may_be_seasonal_too(name, dtype):
    X = plain()[0]
    X[:, 2] = SEASON
    assert_exact(SOLVERS[name], X, 4 * SEASON, dtype)


@pytest.mark.parametrize("power", [-0.6, 0.6])
def test_a_column_that_starts_at_its_mean_of_zero_may_have_any_unit(power, dtype):
    X, y = plain()
    X[:, 2] = SEASON.round() * np.finfo(dtype).max ** power
    assert_exact(SOLVERS["least_squares"], X, y + 4 * SEASON, dtype)


@pytest.mark.parametrize("name", RIDGES)
def test_tiny_columns_feel_a_penalty_of_their_own_size(name, dtype):
    (X, y), unit = plain(), float(np.finfo(dtype).max) ** -0.35
    assert_exact(SOLVERS[name]._replace(l2=20 * unit**2), X * unit, y, dtype)


@pytest.mark.parametrize("name", ["ridge", "elastic_net"])
@pytest.mark.parametrize("power", [-0.3, -0.6, -0.85])
def test_a_penalty_that_dwarfs_a_column_leaves_it_a_tiny_coefficient(name, power, dtype):
    X, y = plain()
    X[:, 1] *= float(np.finfo(dtype).max) ** power
    assert_exact(SOLVERS[name]._replace(l1=0.0), X, y, dtype)


def test_a_penalty_of_zero_leaves_a_tiny_column_its_huge_coefficient(dtype):
    X, y = plain()
    X[:, 1] *= float(np.finfo(dtype).max) ** -0.85
    assert_exact(SOLVERS["ridge"]._replace(l2=0.0), X, y, dtype)


@pytest.mark.parametrize("power", [-0.3, -0.6, -0.64, -0.745, -0.85])
def test_a_sweep_may_hold_a_tiny_column_both_free_and_penalised(power, dtype):
    X, y = (part.astype(dtype) for part in plain())
    X[:, 1] *= float(np.finfo(dtype).max) ** power
    fits = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(np.array([0, 2], dtype))
    assert fits.ok[1]
    assert_allclose(flat(fits)[1], exact_fit(X, y, l2=2), rtol=1e-4, atol=1e-12)
    if power > -0.62:
        assert fits.ok[0]
        assert_allclose(flat(fits)[0], exact_fit(X, y), rtol=1e-4)
    else:
        assert fits.status[0] == jaxreg.Status.RANK_DEFICIENT


def test_sweeps_summaries_and_leave_one_out_penalise_tiny_columns(float32_mode):
    (X, y), unit = plain(), 1e-12
    X, grid = X * unit, np.array([5.0, 50.0]) * unit**2
    exact = np.stack([exact_fit(X, y, l2=l2) for l2 in grid])
    assert_allclose(flat(jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(grid)), exact, rtol=1e-4)

    model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=grid[1] ** -0.5))
    assert_allclose(flat(jaxreg.summarize(X, y).fit(model)), exact[1], rtol=1e-4)
    first = jaxreg.cross_validate(model, X, y, folds="loo").predictions[0]
    assert_allclose(first, np.append(X[0], 1) @ exact_fit(X[1:], y[1:], l2=grid[1]), rtol=1e-4)


@pytest.mark.parametrize("p", some_slow([4, 200], [200]))
def test_a_precision_near_the_largest_float_leaves_the_other_columns_theirs(p, dtype):
    rng = np.random.default_rng(0)
    X, y = dtype(3 * rng.normal(size=(40, p))), dtype(rng.normal(size=40))
    scale = np.full(p, 0.1, dtype)
    scale[0] = (np.finfo(dtype).max / 2) ** -0.5
    fit = jaxreg.fit(jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=scale)), X, y)
    rest = np.float64(X[:, 1:]) - X[:, 1:].mean(axis=0)
    exact = np.linalg.solve(rest.T @ rest + 100 * np.eye(p - 1), y @ rest)
    assert fit.ok
    assert_allclose(fit.coef, np.append(0, exact), atol=1e-6)
