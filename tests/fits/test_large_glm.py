"""GLM fits that are large enough for a head start, or to go without a copy of X."""

import jax
import numpy as np
import pytest
from glm_support import LIKELIHOODS, assert_optimal, draw, fit_of, grid_of, lane
from numpy.testing import assert_allclose
from support import slow, statuses_unreported

import jaxreg
from jaxreg import Model, Status, priors
from jaxreg._src.solvers.gradient import centred

N, P = 2_011, 263
WEIGHTS = np.random.default_rng(0).integers(4, size=N) / 1.5


def ridge(kind, scale):
    return Model(LIKELIHOODS[kind], priors.Normal(scale=scale))


def with_holes(X, weights=WEIGHTS):
    return np.where(weights[:, None] > 0, X, np.nan)


def awkward(X):
    """Columns of every size, with a large offset, a constant one and a rare one."""
    X = X * np.geomspace(1e-3, 1e3, X.shape[1])
    X[:, 0], X[:, 1], X[:, 2] = X[:, 0] * 1e3 + 1e4, 7, np.arange(len(X)) % 200 == 0
    return X


@pytest.mark.parametrize("lanes", [1, 2, 5])
def test_products_are_centred_first(lanes):
    rng = np.random.default_rng(0)
    small, coef = rng.integers(-9, 9, (N, P)), rng.normal(size=(lanes, P))
    X, shift, rows = small + 1e15, np.full(P, 1e15), rng.normal(size=(lanes, N)) * WEIGHTS
    times, correlate = (
        jax.jit(jax.vmap(product, (None, None, 0)))
        for product in (centred.times, centred.correlate)
    )
    assert_allclose(times(X, shift, coef), coef @ small.T, atol=1e-11)
    assert_allclose(correlate(with_holes(X), shift, rows), rows @ small, atol=1e-10)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("poisson", np.float64),
        slow("poisson", np.float32),
        slow("logistic", np.float64),
        slow("logistic", np.float32),
    ],
)
def test_one_fit_is_optimal_whether_or_not_the_head_start_finishes_it(kind, dtype):
    one_free = np.r_[np.ones(P - 1), np.inf]
    for correlation, recast in [(0, np.copy), (0, awkward), (0.999, np.copy)]:
        X, y = draw(kind, N, P, correlation=correlation)
        X = recast(X).astype(dtype)
        for scale in (0.01, 1, 100, one_free):
            model = ridge(kind, scale * np.ones(P))
            fit = fit_of(model, with_holes(X), y.astype(dtype), WEIGHTS.astype(dtype))
            assert_optimal(model, X, y, fit, WEIGHTS, tol=1e-6 if dtype is np.float64 else 2e-2)


def test_steps_do_not_overshoot_on_vast_counts():
    X, _ = draw("poisson", N, P, correlation=0)
    y = 1.0 * np.random.default_rng(0).poisson(np.exp(4 * X[:, 0]))
    model = ridge("poisson", np.ones(P))
    assert_optimal(model, X, y, fit_of(model, X, y, WEIGHTS), WEIGHTS, tol=1e-4)


def test_a_free_column_that_separates_the_rows_is_still_reported():
    X, y = draw("poisson", N, P, correlation=0)
    X[:, 0] = (y == 0) & (np.arange(N) < 100)
    with statuses_unreported():
        fit = fit_of(ridge("poisson", np.r_[np.inf, np.ones(P - 1)]), X, y, WEIGHTS)
    assert fit.status == Status.DIVERGED


@pytest.mark.slow
def test_max_steps_counts_only_the_dearer_steps():
    (X, y), model = draw("logistic", N, P, correlation=0), ridge("logistic", 1.0)
    cheap = fit_of(model, X, y, WEIGHTS)
    limited = fit_of(model, X, y, WEIGHTS, max_steps=int(cheap.steps) - 1)
    assert_optimal(model, X, y, limited, WEIGHTS)


@pytest.mark.slow
def test_a_sweep_finds_each_optimum_and_flags_only_its_bad_lane():
    scales = np.r_[np.geomspace(1e-3, 1e3, 50), np.nan][:, None] * np.ones(P)
    scales[7, ::2] *= 100
    sweep = jax.jit(
        jax.vmap(lambda X, y, s: fit_of(ridge("logistic", s), X, y, WEIGHTS), (None, None, 0))
    )
    for correlation, recast in [(0, awkward), (0.99, np.copy)]:
        X, y = draw("logistic", N, P, correlation=correlation)
        fits = sweep(with_holes(recast(X)), y, scales)
        assert fits.status[-1] == Status.INVALID_INPUT
        for i, scale in enumerate(scales[:-1]):
            assert_optimal(ridge("logistic", scale), recast(X), y, lane(fits, i), WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("priors_inside", [True, False])
def test_a_grid_of_weights_and_priors_in_either_order(priors_inside):
    X, y = draw("logistic", N, P)
    weights, scales = np.stack([WEIGHTS, WEIGHTS[::-1]]), np.array([0.1, 1.0, 10.0])

    def run(weights, scale):
        return fit_of(ridge("logistic", scale), X, y, weights)

    fits = grid_of(run, priors_inside)(weights, scales)
    for i, j in np.ndindex(2, 3):
        assert_optimal(ridge("logistic", scales[j]), X, y, lane(fits, i, j), weights[i])


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [priors.Flat(), priors.Normal(scale=0.3), priors.Laplace(scale=0.01)], ids=type
)
def test_fits_and_derivatives_without_a_copy_of_x(prior):
    weights = np.tile(WEIGHTS, 8)
    X, y = draw("logistic", len(weights), P)
    X[:, 0] += 1e6
    model = Model(LIKELIHOODS["logistic"], prior)
    assert X.size > 2**22
    assert_optimal(
        model, X, y, fit_of(model, with_holes(X, weights), y, weights), weights, tol=1e-5
    )

    def coef(X):
        return jaxreg.fit(model, X, y, weights=weights).coef

    step = np.random.default_rng(0).normal(size=X.shape)
    expected = (coef(X + 1e-4 * step) - coef(X - 1e-4 * step)) / 2e-4
    assert_allclose(jax.jvp(coef, (X,), (step,))[1], expected, atol=1e-3 * abs(expected).max())


@pytest.mark.slow
def test_a_sweep_over_many_rows_of_few_columns_finds_each_optimum():
    weights, scales = np.tile(WEIGHTS, 44), np.array([1e-3, 1.0, np.inf])
    X, y = draw("logistic", len(weights), 48, correlation=0.9)
    X = X * np.geomspace(1e-2, 1e2, 48) + 10
    assert X.size > 2**22
    holes = with_holes(X, weights)
    fits = jax.vmap(lambda scale: fit_of(ridge("logistic", scale), holes, y, weights))(scales)
    for i, scale in enumerate(scales):
        assert_optimal(ridge("logistic", scale), X, y, lane(fits, i), weights, tol=1e-5)
