"""GLM fits with an L1 term that keep more columns than a Newton step holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from glm_support import LIKELIHOODS, assert_optimal, draw, fit_of, lane
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from support import slow, statuses_unreported

from jaxreg import Model, Params, Status, priors
from jaxreg._src.solvers.gradient import all_columns
from jaxreg._src.solvers.gradient.objective import Objective

TALL, WIDE = (3_500, 1_300), (1_100, 4_000)


def weights_for(X):
    return np.random.default_rng(0).integers(8, size=len(X)) / 3


def largest_l1(X, y):
    weights = weights_for(X)
    return np.abs(weights * (y - np.average(y, weights=weights)) @ X).max()


def lasso(kind, l1):
    return Model(LIKELIHOODS[kind], priors.Laplace(scale=1 / l1))


def net(kind, l1):
    return Model(LIKELIHOODS[kind], priors.ElasticNet(l1=l1, l2=30 * l1), intercept=False)


def fit_with_holes(model, X, y, **options):
    weights = weights_for(X).astype(X.dtype)
    return fit_of(model, np.where(weights[:, None] > 0, X, np.nan), y, weights, **options)


def test_steps_on_all_the_columns_need_nothing_to_finish_them():
    X, y = draw("logistic", 300, 40, correlation=0.2)
    X, weights, one = X * np.geomspace(0.5, 2, 40), weights_for(X), jnp.ones(40)
    X[:, 7] = 0
    peer = LogisticRegression(C=1 / 6, l1_ratio=2 / 3, solver="saga", tol=1e-13, max_iter=10**5)
    peer.fit(X, y, weights)
    objective = Objective(
        X, None, y, weights, one, LIKELIHOODS["logistic"], 4 * one, 2 * one, 0 * one, None, True
    )
    descend, start = jax.jit(all_columns.descend), np.full(41, 0.1)

    found, hurried = descend(objective, start, 1e-10, 1000), descend(objective, start, 1e-10, 3)
    assert found.status == Status.OK
    assert_allclose(found.point, np.append(peer.coef_, peer.intercept_), atol=1e-9)
    assert np.array_equal(found.point[:-1] == 0, peer.coef_[0] == 0)
    assert hurried.status == Status.MAX_STEPS


@pytest.mark.parametrize(
    ("kind", "make", "shape", "dtype"),
    [
        slow("logistic", lasso, TALL, np.float64),
        slow("poisson", lasso, TALL, np.float32),
        slow("poisson", net, WIDE, np.float64),
    ],
)
def test_one_fit_from_any_start(kind, make, shape, dtype):
    X, y = draw(kind, *shape, correlation=0)
    X *= np.geomspace(0.7, 1.4, X.shape[1])
    X[:, 5] = 7
    X, y, tol = X.astype(dtype), y.astype(dtype), 1e-6 if dtype is np.float64 else 1e-2
    if jax.default_backend() != "cpu":  # L-BFGS stops further off than the CPU's steps do.
        tol = max(tol, 1e-5)
    model = make(kind, dtype(1e-3 * largest_l1(X, y)))
    cold = fit_with_holes(model, X, y)
    level = cold.intercept if model.intercept else None
    dense = fit_with_holes(model, X, y, init=Params(cold.coef + 1e-3, level))
    for fit in (cold, dense):
        assert_optimal(model, X, y, fit, weights_for(X), tol)
        assert np.count_nonzero(fit.coef) > 1024
    assert fit_with_holes(model, X, y, init=cold.params).steps == 0


@pytest.mark.slow
def test_a_sweep_whose_weak_lanes_outgrow_the_shortlist():
    X, y = draw("poisson", *TALL, correlation=0.1)
    X[:, 0] = (y == 0) & (np.arange(len(y)) < 50)
    l1 = largest_l1(X, y) * np.array([[2e-3, 0.3, 1e-3, 0.02, 1.5e-3, 3e-3]]).T * np.ones(TALL[1])
    l1[4, 0], l1[5, 1] = 0, 0  # Only the first of these columns separates the rows.
    with statuses_unreported():
        fits = jax.vmap(lambda l1: fit_with_holes(lasso("poisson", l1), X, y))(l1)
    assert fits.status[4] == Status.DIVERGED
    assert np.count_nonzero(fits.coef[0]) > 1024
    for i in (0, 1, 2, 3, 5):
        with np.errstate(divide="ignore"):
            assert_optimal(lasso("poisson", l1[i]), X, y, lane(fits, i), weights_for(X))
