"""Robust, logistic and Poisson fits under an L1 prior, where gradient steps alone would crawl."""

import jax
import numpy as np
import pytest
from glm_support import LIKELIHOODS, assert_optimal, draw, fit_of, row_derivatives
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, slow

import jaxreg
from jaxreg import Model, priors

WIDE = 40, 200
WEIGHTS = np.random.default_rng(0).integers(4, size=WIDE[0]) / 1.5


def largest_l1(X, y):
    return np.abs((y - y.mean()) @ X).max()


def laplace(kind, l1):
    return Model(LIKELIHOODS[kind], priors.Laplace(scale=1 / l1))


@pytest.mark.parametrize("kind", ["poisson", slow("logistic"), slow("robust")])
def test_wide_data_takes_few_steps_under_a_small_penalty(kind):
    for correlation in (0, 0.9, 0.999):
        X, y = draw(kind, *WIDE, correlation=correlation)
        for fraction in (0.1, 1e-4):
            model = laplace(kind, fraction * largest_l1(X, y))
            fit = fit_of(model, np.where(WEIGHTS[:, None] > 0, X, np.nan), y, WEIGHTS)
            assert_optimal(model, X, y, fit, WEIGHTS)
            assert fit.steps < (1000 if kind == "robust" else 150)  # That one narrows in stages.


def test_repeated_and_constant_columns_leave_the_predictions_alone():
    X, y = draw("poisson", *WIDE)
    X[:, 100:] = np.arange(100)
    repeated = np.c_[X[:, :100], X[:, :100]]
    model = laplace("poisson", 0.01 * largest_l1(X, y))
    once, twice = (fit_of(model, data, y, WEIGHTS) for data in (X, repeated))
    assert_optimal(model, X, y, once, WEIGHTS)
    assert twice.ok
    assert_allclose(twice.predict(repeated), once.predict(X), rtol=1e-6)


@pytest.mark.parametrize("kind", ["logistic", slow("poisson")])
def test_small_tall_data_takes_few_steps_however_collinear(kind):
    for correlation in (0, 0.9, 0.9999):
        X, y = draw(kind, 120, 40, correlation=correlation)
        model = laplace(kind, 1e-3 * largest_l1(X, y))
        fit = fit_of(model, X, y)
        assert_optimal(model, X, y, fit)
        assert fit.steps < 25


@pytest.mark.slow
def test_collinear_tall_data_is_finished_by_newton_steps():
    X, y = draw("logistic", 7000, 40, correlation=0.9999)
    model = laplace("logistic", 1e-3 * largest_l1(X, y))
    fit = jaxreg.fit(model, X, y, max_steps=300)
    assert_optimal(model, X, y, fit, np.ones(len(y)))
    assert fit.steps > 100


def test_an_elastic_net_may_keep_more_columns_than_a_newton_step_holds():
    (X, y), kept = draw("logistic", *WIDE), []
    for l1 in (4.0, 1.0, 1e-3):
        model = Model(LIKELIHOODS["logistic"], priors.ElasticNet(l1=l1, l2=5.0))
        fit = jaxreg.fit(model, X, y)
        assert_optimal(model, X, y, fit, np.ones(len(y)))
        kept.append(np.count_nonzero(fit.coef))
    assert kept[0] < len(y) < kept[1] < 3 * len(y) + 32 < kept[2]


def test_float32_meets_the_optimality_conditions_on_wide_data(float32_mode):
    X, y = draw("logistic", *WIDE, correlation=0.9)
    l1 = 0.02 * largest_l1(X, y)
    fit = jaxreg.fit(laplace("logistic", l1), X, y)
    coef, level = flat(fit)[:-1], flat(fit)[-1]
    pull = -row_derivatives(LIKELIHOODS["logistic"], y, X @ coef + level)[0] @ X / l1
    assert fit.ok
    assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-2)
    assert np.abs(pull).max() < 1.01


def test_the_limits_and_the_start_are_obeyed():
    X, y = draw("poisson", *WIDE)
    model = laplace("poisson", 0.01 * largest_l1(X, y))
    best = fit_of(model, X, y, WEIGHTS)
    cold = jax.tree.map(np.zeros_like, best.params)
    assert fit_of(model, X, y, WEIGHTS, init=best.params, max_steps=100).steps == 0
    for max_steps in (0, 2):
        with pytest.warns(UserWarning, match="MAX_STEPS"):
            assert fit_of(model, X, y, WEIGHTS, init=cold, max_steps=max_steps).steps == max_steps


@pytest.mark.slow
def test_a_grid_over_data_sets_and_penalties_equals_its_single_fits():
    Xs, ys = map(
        np.stack, zip(*(draw("poisson", *WIDE, seed=seed) for seed in (0, 1)), strict=True)
    )
    l1s = largest_l1(Xs[0], ys[0]) * np.array([10, 0.3, 0.02, 1e-3])

    def run(X, y, l1):
        return fit_of(laplace("poisson", l1), X, y, WEIGHTS)

    fits = jax.vmap(jax.vmap(run, (None, None, 0)), (0, 0, None))(Xs, ys, l1s)
    assert fits.ok.all()
    for i, j in np.ndindex(fits.ok.shape):
        single = run(Xs[i], ys[i], l1s[j])
        assert_array_equal(fits.coef[i, j] == 0, single.coef == 0)
        assert_allclose(flat(fits)[i, j], flat(single), atol=1e-6)
