"""Sweeps that run in pieces. Each grid is shuffled, has one bad value, and divides unevenly."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support import duality_gap, slow, sparse_signal

import jaxreg
from jaxreg import likelihoods, priors


def sweep_around_a_nan(fit, low, high, count):
    """The good penalties and their fits."""
    grid = np.random.default_rng(0).permutation(np.geomspace(low, high, count))
    grid[count // 2] = np.nan
    fits, good = jax.device_get(jax.jit(jax.vmap(fit))(grid)), ~np.isnan(grid)
    assert (fits.status == np.where(good, jaxreg.Status.OK, jaxreg.Status.INVALID_INPUT)).all()
    return grid[good], jax.tree.map(lambda leaf: leaf[good], fits)


@pytest.mark.parametrize("correlation", [0.5, 1 - 1e-9])
def test_ridge_follows_the_svd(correlation):
    X, y = sparse_signal(300, 40, correlation=correlation)
    l2, fits = sweep_around_a_nan(lambda l2: jaxreg.ridge(X, y, l2), 1e-8, 1e4, 7_001)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = ((y - y.mean()) @ left * values / (values**2 + l2[:, None])) @ right
    size = np.abs(expected).max(axis=1, keepdims=True)
    assert_allclose(fits.coef / size, expected / size, atol=1e-8)
    residuals = y - fits.coef @ X.T - fits.intercept[:, None]
    assert_allclose(fits.likelihood.scale, residuals.std(axis=1), rtol=1e-8)


@pytest.mark.parametrize("l2_per_l1", [None, slow(1.0)])
def test_the_sparse_solver_closes_every_gap(l2_per_l1):
    X, y = sparse_signal(60, 40, correlation=0.5)

    def fit(l1):
        if l2_per_l1 is None:
            return jaxreg.lasso(X, y, l1)
        return jaxreg.elastic_net(X, y, l1, l2_per_l1 * l1)

    l1, fits = sweep_around_a_nan(fit, 1e-2, 1e3, 11_003)
    assert duality_gap(X, y, fits, l1, (l2_per_l1 or 0) * l1).max() < 1e-8


@pytest.mark.slow
def test_logistic_fits_are_stationary():
    X, y = sparse_signal(400, 70, correlation=0.5, noise=3.0)
    y = (y > y.mean()).astype(float)

    def fit(scale):
        return jaxreg.fit(jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=scale)), X, y)

    scales, fits = sweep_around_a_nan(fit, 1e-2, 1e1, 301)
    residuals = y - expit(fits.coef @ X.T + fits.intercept[:, None])
    assert_allclose(residuals @ X, fits.coef / scales[:, None] ** 2, atol=1e-5)
    assert_allclose(residuals.sum(axis=1), 0, atol=1e-5)
