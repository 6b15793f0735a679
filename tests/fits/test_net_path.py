"""Elastic-net paths on collinear columns, where each lane starts from the last."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import duality_gap, sparse_signal, statuses_unreported

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

N, P, LANES = 150, 65, 50
# Proximal and Newton steps, which accelerators take, need about 45 on these data.
FEW_STEPS = 20 if jax.default_backend() == "cpu" else 100

path_of = jax.jit(jax.vmap(jaxreg.elastic_net, (None, None, 0, 0)))


def drifting(p=P, seed=0):
    """Each row is a random walk. Also the penalties."""
    rng = np.random.default_rng(seed)
    X = np.cumsum(rng.standard_normal((N, p)), axis=1) / np.sqrt(np.arange(1, p + 1))
    y = X[:, ::9].sum(axis=1) / 3 + rng.standard_normal(N)
    return X, y, np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-3, LANES)


@pytest.mark.parametrize("arrangement", ["falling", "shuffled", "both penalties", "no ridge"])
def test_lanes_in_any_arrangement_take_few_steps(arrangement):
    X, y, l1 = drifting()
    l2 = l1 / 10
    if arrangement == "shuffled":
        l1, l2 = np.random.default_rng(0).permutation([l1, l2], axis=1)
    if arrangement == "both penalties":
        l1, l2 = np.tile(l1[::2], 2), np.repeat([0.1, 10], LANES // 2)
    if arrangement == "no ridge":
        X[:, 1::2], l2 = X[:, :-1:2], 0 * l2
    path = path_of(X, y, l1, l2)
    assert path.ok.all()
    assert duality_gap(X, y, path, l1, l2).max() < 1e-8
    assert path.steps.mean() < FEW_STEPS


@pytest.mark.slow
@pytest.mark.cpu
def test_uncorrelated_columns_with_few_rows_to_spare_take_few_steps():
    X, y = sparse_signal(620, 600, noise=2)
    l1 = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-3, LANES)
    path = path_of(X, y, l1, l1 / 100)
    assert duality_gap(X, y, path, l1, l1 / 100).max() < 1e-8
    assert path.steps.mean() < 2 * FEW_STEPS


def test_invalid_lanes_leave_the_others_alone():
    X, y, l1 = drifting()
    spoiled, l2 = l1.copy(), l1 / 10
    spoiled[[0, 20]], l2[-1] = (np.nan, -1), -1
    with statuses_unreported():
        path = path_of(X, y, spoiled, l2)
    good = ~np.isin(np.arange(LANES), [0, 20, LANES - 1])
    assert np.all(path.status == np.where(good, Status.OK, Status.INVALID_INPUT))
    assert duality_gap(X, y, path, l1, l2)[good].max() < 1e-8
    assert path.steps[good].mean() < FEW_STEPS


@pytest.mark.slow
def test_a_limit_on_steps_holds_for_each_lane_with_an_honest_gap():
    X, y, l1 = drifting()
    sweep = jax.jit(jax.vmap(lambda l1: jaxreg.elastic_net(X, y, l1, l1 / 10, max_steps=2)))
    with statuses_unreported():
        path = sweep(l1)
    assert path.steps.max() <= 2
    assert np.any(path.status == Status.MAX_STEPS)
    assert_allclose(path.optimality, duality_gap(X, y, path, l1, l1 / 10), rtol=1e-6, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("p", [50, 80])
def test_a_batch_of_data_sets_of_which_only_one_is_collinear(p):
    X, y, l1 = drifting(p)
    both = np.stack([X, np.random.default_rng(1).standard_normal(X.shape)])
    paths = jax.vmap(path_of, (0, None, None, None))(both, y, l1, l1 / 10)
    assert paths.ok.all()
    assert paths.steps[0].mean() < FEW_STEPS
    for index, X in enumerate(both):
        path = jax.tree.map(lambda leaf, index=index: leaf[index], paths)
        assert duality_gap(X, y, path, l1, l1 / 10).max() < 1e-8


@pytest.mark.slow
def test_free_columns_and_a_penalty_for_each_feature():
    X, y, l1 = drifting()
    l1 = l1[:, None] * np.r_[0, 0, np.geomspace(0.5, 2, P - 2)]
    l2 = l1[:, ::-1] / 10

    def fit(l1, l2):
        prior = priors.ElasticNet(l1=l1, l2=l2)
        return jaxreg.fit(Model(likelihoods.Normal(scale=1.0), prior), X, y)

    path = jax.vmap(fit)(l1, l2)
    slope = (y - path.coef @ X.T - path.intercept[:, None]) @ X - l2 * path.coef
    assert path.ok.all()
    assert np.all(np.abs(slope) <= l1 * (1 + 1e-7) + 1e-9)
    assert_allclose(slope * (path.coef != 0), l1 * np.sign(path.coef), rtol=1e-7, atol=1e-9)
