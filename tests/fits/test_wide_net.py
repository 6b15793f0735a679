"""Elastic-net sweeps on wide data under a weak ridge, which are walked by pivots."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import duality_gap, sparse_signal, statuses_unreported

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

N, P, LANES = 60, 700, 30

path_of = jax.jit(jax.vmap(jaxreg.elastic_net, (None, None, 0, 0)))


def problem(n=N, p=P, depth=1e-2):
    X, y = sparse_signal(n, p, correlation=0.3, noise=2, nonzero=10)
    return X, y, np.abs((y - y.mean()) @ X).max() * np.geomspace(1, depth, LANES)


@pytest.mark.cpu
@pytest.mark.parametrize("kind", ["plain", "shuffled", "no ridge", "uneven units", "interpolating"])
def test_a_weak_ridge_takes_few_steps(kind):
    X, y, l1 = problem(depth=1e-5 if kind == "interpolating" else 1e-2)
    if kind == "shuffled":
        l1 = np.random.default_rng(0).permutation(l1)
    if kind == "uneven units":
        X = X * np.geomspace(1e-6, 1, P)
    l2 = l1 / 100 * (kind != "no ridge")
    path = path_of(X, y, l1, l2)
    assert path.ok.all()
    assert duality_gap(X, y, path, l1, l2).max() < 1e-8
    assert path.steps.mean() < 30


def test_a_grid_of_strong_and_weak_ridges_with_invalid_lanes():
    X, y, l1 = problem()
    l1 = np.tile(l1[::3], 3)
    l2, spoiled = l1 * np.repeat([1e3, 1, 1e-3], LANES // 3), l1.copy()
    spoiled[[0, 25]] = np.nan, -1
    with statuses_unreported():
        path = path_of(X, y, spoiled, l2)
    good = spoiled > 0
    assert np.all(path.status == np.where(good, Status.OK, Status.INVALID_INPUT))
    assert duality_gap(X, y, path, l1, l2)[good].max() < 1e-8
    assert np.count_nonzero(path.coef[9]) > 5 * N  # Far more than a working set holds.


@pytest.mark.parametrize("share", [0.1, 1e-2, 1e-3, 1e-4])
def test_equal_columns_get_equal_coefficients(share, dtype):
    X, y, l1 = problem()
    X[:, -100:] = X[:, :100]
    coef = path_of(*(array.astype(dtype) for array in (X, y, l1, share * l1))).coef
    assert np.count_nonzero(coef[-1, :100]) > 3
    assert_allclose(coef[:, -100:], coef[:, :100], atol=3e-3 * np.abs(coef).max())


@pytest.mark.cpu
@pytest.mark.usefixtures("float32_mode")
def test_float32_walks_on_where_common_factors_make_the_columns_nearly_dependent():
    (X, y, _), rng = problem(), np.random.default_rng(1)
    X += 3 * rng.normal(size=(N, 3)) @ rng.normal(size=(3, P))
    l1 = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-2, LANES)
    path = path_of(*(array.astype(np.float32) for array in (X, y, l1, l1 / 10)))
    assert path.ok.all()
    assert duality_gap(X, y, path, l1, l1 / 10).max() < 1e-4
    assert path.steps.mean() < 50


@pytest.mark.slow
def test_a_limit_on_steps_holds_for_each_lane_with_an_honest_gap():
    X, y, l1 = problem()
    sweep = jax.jit(
        jax.vmap(lambda l1, most: jaxreg.elastic_net(X, y, l1, l1 / 100, max_steps=most), (0, None))
    )
    for most in (1, 6, 20):
        with statuses_unreported():
            path = sweep(l1, most)
        assert path.steps.max() <= most
        assert np.all(duality_gap(X, y, path, l1, l1 / 100)[np.asarray(path.ok)] < 1e-8)


@pytest.mark.slow
def test_two_sizes_of_working_set_with_weights_and_free_columns():
    X, y, l1 = problem(300, 900, depth=1e-3)
    weights, penalised = np.random.default_rng(0).uniform(0, 2, 300).round(), np.arange(900) > 3

    def fit(l1):
        prior = priors.ElasticNet(l1=l1 * penalised, l2=l1 / 100 * penalised)
        return jaxreg.fit(Model(likelihoods.Normal(scale=1.0), prior), X, y, weights=weights)

    path = jax.jit(jax.vmap(fit))(l1)
    coef, l1 = np.asarray(path.coef), l1[:, None] * penalised
    slope = (weights * (y - coef @ X.T - np.asarray(path.intercept)[:, None])) @ X - l1 / 100 * coef
    breach = np.where(coef == 0, np.abs(slope) - l1, np.abs(slope - l1 * np.sign(coef)))
    assert path.ok.all()
    assert np.all(breach < 1e-7 * l1[:, -1:])
    assert np.count_nonzero(coef[-1]) > 192
