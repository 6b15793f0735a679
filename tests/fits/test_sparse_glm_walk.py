"""GLM fits and sweeps with an L1 term, large enough for the lanes to start from one another."""

import jax
import numpy as np
import pytest
from glm_support import LIKELIHOODS, assert_optimal, draw, fit_of, grid_of, lane
from numpy.testing import assert_allclose
from support import slow, statuses_unreported

from jaxreg import Model, Params, Status, priors

TALL, WIDE = (600, 120), (100, 700)
# Out of order, as a user's grid may be.
FRACTIONS = np.random.default_rng(0).permutation(np.geomspace(1.1, 0.01, 12))


def weights_for(X):
    return np.random.default_rng(0).integers(4, size=len(X)) / 1.5


def largest_l1(X, y):
    weights = weights_for(X)
    return np.abs(weights * (y - np.average(y, weights=weights)) @ X).max()


def lasso(kind, l1, loc=0.0):
    with np.errstate(divide="ignore"):
        return Model(LIKELIHOODS[kind], priors.Laplace(scale=1 / l1, loc=loc))


def net(kind, l1):
    return Model(LIKELIHOODS[kind], priors.ElasticNet(l1=l1, l2=l1 / 3), intercept=False)


def sweep_of(make, kind):
    def fit(X, y, l1):
        weights = weights_for(X)
        X = X + np.where(weights > 0, 0, np.nan).astype(X.dtype)[:, None]
        return fit_of(make(kind, l1), X, y, weights.astype(X.dtype))

    return jax.jit(jax.vmap(fit, (None, None, 0)))


def designs(X):
    """Plain, in every unit with an offset and a constant, nearly all alike, and rare indicators."""
    awkward = X * np.geomspace(0.1, 10, X.shape[1]) + 100 * (np.arange(X.shape[1]) == 1)
    awkward[:, 5] = 7
    return [X, awkward, X[:, :1] + 0.03 * X, 1.0 * (X > 1)]


@pytest.mark.parametrize(
    ("kind", "make", "shape", "dtype"),
    [
        ("logistic", lasso, TALL, np.float64),
        slow("logistic", lasso, WIDE, np.float64),
        slow("poisson", lasso, TALL, np.float32),
        slow("poisson", net, WIDE, np.float64),
    ],
)
def test_each_lane_is_optimal_after_a_few_steps(kind, make, shape, dtype):
    (plain, y), sweep = draw(kind, *shape), sweep_of(make, kind)
    for X in designs(plain):
        X, l1 = X.astype(dtype), (largest_l1(X, y) * FRACTIONS).astype(dtype)
        fits, tol = sweep(X, y.astype(dtype), l1), 1e-6 if dtype is np.float64 else 1e-2
        for i, strength in enumerate(l1):
            assert_optimal(make(kind, strength), X, y, lane(fits, i), weights_for(X), tol)
        if jax.default_backend() == "cpu":  # Elsewhere the lanes go side by side.
            assert fits.steps.mean() < 12


@pytest.mark.slow
@pytest.mark.cpu
def test_of_two_equal_columns_only_one_is_used():
    X, y = draw("logistic", *WIDE)
    X[:, 1::2] = X[:, ::2]
    l1 = largest_l1(X, y) * FRACTIONS
    fits = sweep_of(lasso, "logistic")(X, y, l1)
    for i, strength in enumerate(l1):
        assert_optimal(lasso("logistic", strength), X, y, lane(fits, i), weights_for(X))
    assert not np.any(fits.coef[:, ::2] * fits.coef[:, 1::2])


@pytest.mark.slow
def test_lanes_that_are_invalid_or_have_no_optimum_leave_the_others_alone():
    X, y = draw("poisson", *TALL)
    X[:, 0] = (y == 0) & (np.arange(len(y)) < 50)
    l1 = largest_l1(X, y) * FRACTIONS[:, None] * np.ones(X.shape[1])
    l1[0, 0], l1[1], l1[2, 3], l1[3], l1[4, 1], l1[5, ::2] = 0, 0, -1, np.nan, 0, 1e-3
    sweep = sweep_of(lasso, "poisson")
    with statuses_unreported():
        fits, no_counts = sweep(X, y, l1), sweep(X, 0 * y, l1)
    assert list(fits.status[:4]) == [Status.DIVERGED] * 2 + [Status.INVALID_INPUT] * 2
    assert not no_counts.ok.any()
    for i in range(4, len(l1)):
        assert_optimal(lasso("poisson", l1[i]), X, y, lane(fits, i), weights_for(X))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4_000, 400), (300, 4_000), (11_000, 400)])
def test_one_fit_with_a_centre_and_from_any_start(shape):
    (X, y), loc = draw("logistic", *shape), np.r_[0.1, -0.2, 0.3, np.zeros(shape[1] - 3)]
    weights = weights_for(X)
    for fraction in (0.3, 0.02):
        model = lasso("logistic", largest_l1(X, y) * fraction, loc)
        cold = fit_of(model, np.where(weights[:, None] > 0, X, np.nan), y, weights)
        assert_optimal(model, X, y, cold, weights)
    warm = fit_of(model, X, y, weights, init=cold.params)
    dense = fit_of(model, X, y, weights, init=Params(cold.coef + 1e-6, cold.intercept))
    assert warm.steps <= 1
    for fit in (warm, dense):
        assert_optimal(model, X, y, fit, weights)


@pytest.mark.slow
@pytest.mark.parametrize("priors_inside", [True, False])
def test_a_grid_of_weights_and_priors_in_either_order(priors_inside):
    X, y = draw("logistic", *TALL)
    weights, l1 = np.stack([weights_for(X), weights_for(X)[::-1]]), largest_l1(X, y) * FRACTIONS

    def run(weights, l1):
        return fit_of(lasso("logistic", l1), X, y, weights)

    fits = grid_of(run, priors_inside)(weights, l1)
    for i, j in np.ndindex(2, len(l1)):
        assert_optimal(lasso("logistic", l1[j]), X, y, lane(fits, i, j), weights[i])
    assert fits.steps.mean() < 12


@pytest.mark.slow
def test_derivatives_of_a_sweep():
    (X, y), sweep = draw("logistic", *TALL), sweep_of(lasso, "logistic")
    l1 = largest_l1(X, y) * FRACTIONS

    def sizes(l1):
        return (sweep(X, y, l1).coef ** 2).sum(axis=1)

    expected = (sizes(l1 * (1 + 1e-4)) - sizes(l1 * (1 - 1e-4))) / (2e-4 * l1)
    assert_allclose(jax.grad(lambda l1: sizes(l1).sum())(l1), expected, rtol=5e-3)
