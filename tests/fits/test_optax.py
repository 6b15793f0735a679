"""Robust, logistic and Poisson regression, and users' own densities, by optax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from glm_support import (
    LIKELIHOODS,
    MANY,
    ONES,
    WEIGHTS,
    N,
    P,
    assert_optimal,
    draw,
    fit_of,
    penalty,
    row_derivatives,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from support import ADAM, LBFGS, flat, slow, sparse_signal, statuses_unreported

import jaxreg
from jaxreg import Model, Params, likelihoods, priors

LOC, SCALE = np.linspace(-0.1, 0.1, P), np.append(np.inf, np.geomspace(0.03, 0.3, P - 1))
DIFFERENCES = np.diff(np.eye(P), axis=0)

PRIORS = {
    "flat": priors.Flat(),
    "normal": priors.Normal(scale=SCALE, loc=LOC),
    "smoothing": priors.MultivariateNormal(precision=9 * DIFFERENCES.T @ DIFFERENCES, loc=LOC),
    "laplace": priors.Laplace(scale=SCALE, loc=LOC),
    "elastic": priors.ElasticNet(l1=1 / SCALE, l2=3.0),
}


PAIRS = [
    (kind, prior) if kind == "poisson" or prior in ("flat", "laplace") else slow(kind, prior)
    for kind in LIKELIHOODS
    for prior in PRIORS
]


@pytest.mark.parametrize(("kind", "prior"), PAIRS)
def test_every_likelihood_is_fitted_under_every_prior(kind, prior):
    model = Model(LIKELIHOODS[kind], PRIORS[prior])
    for correlation in (0, 0.5, 0.999):
        X, y = draw(kind, correlation=correlation)
        absent = WEIGHTS == 0
        given = np.where(absent[:, None], np.nan, X), np.where(absent, np.nan, y)
        fit = fit_of(model, *given, WEIGHTS)
        assert_optimal(model, X, y, fit, WEIGHTS)
        assert fit.optimality <= 1e-9
    if prior in ("laplace", "elastic"):
        assert 0 < np.sum(fit.coef == penalty(model.prior, P)[2]) < P


@pytest.mark.parametrize(
    ("kind", "prior"), [("logistic", "flat"), slow("poisson", "normal"), ("robust", "laplace")]
)
def test_float32_reaches_the_optimum_in_any_units(kind, prior, float32_mode):
    model, (X, y) = Model(LIKELIHOODS[kind], PRIORS[prior]), draw(kind)
    for units in (1, np.logspace(-4, 1, P), 1e-9):
        scaled = np.float32((X + 10) * units)
        fit = fit_of(model, scaled, y)
        assert fit.coef.dtype == np.float32
        assert_optimal(model, scaled, y, fit, tol=3e-3)


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_the_fit_and_its_steps_do_not_depend_on_the_units_of_x(kind):
    model, (X, y), units = Model(LIKELIHOODS[kind]), draw(kind), np.logspace(-12, 12, P)
    fit, rescaled = fit_of(model, X, y), fit_of(model, (X + 1e4) * units, y)
    assert rescaled.ok
    assert_allclose(rescaled.coef * units, fit.coef, atol=1e-8)
    assert abs(rescaled.steps - fit.steps) <= 2


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_maximum_likelihood_agrees_with_statsmodels(kind):
    X, y = draw(kind)
    family = sm.families.Binomial() if kind == "logistic" else sm.families.Poisson()
    peer = sm.GLM(y, np.c_[X, ONES], family, var_weights=WEIGHTS + 1).fit(tol=1e-13)
    fit = fit_of(Model(LIKELIHOODS[kind]), X, y, WEIGHTS + 1)
    assert_allclose(flat(fit), peer.params, atol=1e-8)
    assert_allclose(fit.predict(X), peer.fittedvalues, rtol=1e-7)


def test_logistic_regression_of_unscaled_real_data_agrees_with_scikit_learn():
    X, y = load_breast_cancer(return_X_y=True)
    X, y = X[:N, :P], y[:N]
    peer = LogisticRegression(C=4.0, solver="newton-cholesky", tol=1e-13).fit(X, y)
    prior = priors.Normal(scale=np.full(P, 2.0), loc=np.zeros(P))
    fit = fit_of(Model(likelihoods.Bernoulli(), prior), X, y)
    assert_allclose(flat(fit), np.append(peer.coef_, peer.intercept_), rtol=1e-6)


@pytest.mark.parametrize("factor", [1e-6, 1e3, 1e9])
def test_counts_may_have_any_size(factor):
    model, (X, y) = Model(likelihoods.Poisson()), draw("poisson")
    expected = flat(fit_of(model, X, y)) + np.log(factor) * np.eye(P + 1)[-1]
    assert_allclose(flat(fit_of(model, X, factor * y)), expected, atol=1e-8)


@pytest.mark.parametrize("size", [10, 1e4, 1e9])
@pytest.mark.parametrize("noise", [1, 1e-5])
def test_a_robust_fit_ignores_a_quarter_of_the_rows_being_wild(size, noise):
    X, clean = sparse_signal(N, P, noise=0)
    y = clean + noise * np.random.default_rng(2).standard_normal(N) + size * (np.arange(N) < N / 4)
    fit = fit_of(Model(likelihoods.StudentT(df=2.0, scale=noise)), X, y)
    assert fit.ok
    assert np.std(X @ fit.coef + fit.intercept - clean) < 0.6 * noise


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_repeated_column_shares_its_coefficient_and_says_so(kind):
    X, y = draw(kind)
    X[:, 1] = 2 * X[:, 0]
    with pytest.warns(UserWarning, match="RANK_DEFICIENT"):
        fit = fit_of(Model(LIKELIHOODS[kind]), X, y)
    scores = row_derivatives(LIKELIHOODS[kind], y, X @ fit.coef + fit.intercept)[0]
    assert_allclose(scores @ np.c_[X, ONES], 0, atol=1e-6)
    assert_allclose(fit.coef[1], 2 * fit.coef[0], rtol=1e-9)


@pytest.mark.parametrize("prior", [priors.Normal(scale=1.0), priors.Laplace(scale=1.0)], ids=repr)
def test_wide_data_is_fitted_without_an_intercept(prior):
    model, (X, y) = (
        Model(likelihoods.Bernoulli(), prior, intercept=False),
        draw("logistic", 30, 150),
    )
    fit = jaxreg.fit(model, X, y)
    assert fit.intercept is None
    assert_optimal(model, X, y, fit, np.ones(30))


@pytest.mark.parametrize("kind", ["logistic", slow("poisson"), slow("robust")])
def test_many_columns_are_fitted_under_strong_weak_and_partial_priors(kind, dtype):
    X, y = draw(kind, p=MANY)
    X[:, 1], X[:, 2] = X[:, 0], 1e3 * X[:, 2] + 1e4
    X = X.astype(dtype)
    for scale, last in [(0.01, 0.01), (0.3, 0.3), (0.3, np.inf), (10, 10)]:
        model = Model(LIKELIHOODS[kind], priors.Normal(scale=np.r_[[scale] * (MANY - 1), last]))
        fit = fit_of(model, X, y, WEIGHTS + 1)
        assert_optimal(model, X, y, fit, WEIGHTS + 1, tol=1e-6 if dtype is np.float64 else 1e-2)


@pytest.mark.slow
def test_the_optimality_of_many_columns_never_understates_the_newton_step():
    X, y = draw("logistic", p=MANY)
    rows, scales = np.c_[X + 3, ONES], np.geomspace(0.01, 30, 6)

    def run(scale, tol):
        model = Model(likelihoods.Bernoulli(), priors.Normal(scale=scale))
        return jaxreg.fit(model, X + 3, y, tol=tol)

    fits = jax.vmap(jax.vmap(run, (0, None)), (None, 0))(scales, np.array([1e-3, 1e-6, 1e-9]))
    assert fits.ok.all()
    excess = []
    for lane in np.ndindex(fits.ok.shape):
        point, l2 = flat(fits)[lane], np.r_[[scales[lane[1]] ** -2] * MANY, 0]
        first, second = row_derivatives(likelihoods.Bernoulli(), y, rows @ point)
        slope, hessian = first @ rows + l2 * point, (rows.T * second) @ rows + np.diag(l2)
        spread = np.cov(rows @ point, aweights=second, bias=True) * second.sum()
        size = spread + first @ first / second.mean()
        step = np.sqrt(slope @ np.linalg.solve(hessian, slope) / size)
        assert step <= fits.optimality[lane] * (1 + 1e-6) + 1e-13
        excess.append(fits.optimality[lane] / step)
    assert max(excess) > 1.1, "No lane was confirmed by its prior."


@pytest.mark.parametrize("solver", [LBFGS, ADAM], ids=["lbfgs", "adam"])
def test_an_optimiser_finds_the_exact_zeros_of_the_sparse_solver(solver):
    model = Model(likelihoods.Normal(scale=2.0), PRIORS["laplace"])
    for correlation, units in [(0, 1), (0.9, 1), (0.5, np.logspace(-2, 3, P))]:
        X, y = sparse_signal(N, P, correlation=correlation, nonzero=3)
        fit, exact = fit_of(model, X * units, y, solver=solver), fit_of(model, X * units, y)
        assert fit.ok
        assert 0 < np.sum(exact.coef == LOC) < P
        assert_array_equal(fit.coef == LOC, exact.coef == LOC)
        assert_allclose(fit.coef * units, exact.coef * units, atol=1e-6)


def test_the_limits_and_the_start_are_obeyed():
    model, (X, y) = Model(likelihoods.Poisson(), PRIORS["normal"]), draw("poisson")
    best, far = fit_of(model, X, y), Params(np.full(P, 300.0), 0.0)

    def run(init=far, tol=1e-9, max_steps=1000):
        return fit_of(model, X, y, init=init, tol=tol, max_steps=max_steps)

    assert_allclose(flat(run()), flat(best), atol=1e-8)
    assert run(init=best.params).steps == 0
    loose = run(tol=1e-3)
    assert 1e-9 < loose.optimality <= 1e-3
    assert loose.steps < best.steps
    for max_steps in (0, 2):
        with pytest.warns(UserWarning, match="MAX_STEPS.*max_steps"):
            assert run(max_steps=max_steps).steps == max_steps
    with statuses_unreported():
        assert run(tol=0.0, max_steps=2**40).steps < 1000
    with pytest.raises(ValueError, match=r"init.coef\[0\] is nan.*None"):
        run(init=Params(np.full(P, np.nan), 0.0))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [("logistic", 2, "between 0 and 1.*as 0 and 1"), ("poisson", -1, "non-negative.*counts")],
)
def test_a_target_outside_the_support_is_refused(kind, value, message):
    X, y = draw(kind)
    y[3] = value
    with pytest.raises(ValueError, match=rf"y\[3\] is {value}.*{message}"):
        fit_of(Model(LIKELIHOODS[kind]), X, y)


class Gamma(NamedTuple):
    """With a log link."""

    shape: float

    def log_prob(self, y, eta):
        return -self.shape * (y * jnp.exp(-eta) + eta)

    def mean(self, eta):
        return jnp.exp(eta)


class Huber(NamedTuple):
    """With error bars, and so with a leaf that has a value for each row."""

    scale: jax.Array

    def log_prob(self, y, eta):
        z = jnp.abs(y - eta) / self.scale
        return -jnp.where(z < 1, z**2 / 2, z - 0.5)

    def mean(self, eta):
        return eta


class Cauchy(NamedTuple):
    scale: float

    def log_prob(self, coef):
        return -jnp.log1p((coef / self.scale) ** 2).sum()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_users_likelihood_is_fitted_however_far_the_start(unit):
    X, y = draw("poisson")
    y += 0.5
    family = sm.families.Gamma(sm.families.links.Log())
    peer = sm.GLM(y, np.c_[X, ONES], family).fit(tol=1e-12, tol_criterion="params")
    fit = jaxreg.fit(Model(Gamma(2.0)), X, unit * y)
    assert fit.ok
    assert_allclose(fit.coef, peer.params[:-1], atol=1e-7)
    assert_allclose(fit.predict(X), unit * peer.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_users_straight_likelihood_and_concave_prior_reach_a_stationary_point(offset):
    (X, y), bars = draw("robust"), np.linspace(0.2, 1, N)
    given = Huber(np.where(WEIGHTS > 0, bars, np.nan))
    fit = fit_of(Model(given, Cauchy(0.1)), X, y + offset, WEIGHTS)
    scores = WEIGHTS * np.clip((y + offset - X @ fit.coef - fit.intercept) / bars, -1, 1) / bars
    assert fit.ok
    assert_allclose(scores @ X, 2 * fit.coef / (0.01 + fit.coef**2), atol=1e-6)
    assert_allclose(scores.sum(), 0, atol=1e-6)
