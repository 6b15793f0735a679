"""Robust, logistic and Poisson regression, and users' own densities, by optax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from support import ADAM, LBFGS, flat, slow, sparse_signal, statuses_unreported

import jaxreg
from jaxreg import Model, Params, Status, likelihoods, priors

N, P = 120, 8
ONES = np.ones(N)
WEIGHTS = np.random.default_rng(0).integers(4, size=N) / 1.5
LOC, SCALE = np.linspace(-0.1, 0.1, P), np.append(np.inf, np.geomspace(0.03, 0.3, P - 1))
DIFFERENCES = np.diff(np.eye(P), axis=0)

LIKELIHOODS = {
    "robust": likelihoods.StudentT(df=3.0, scale=0.5),
    "logistic": likelihoods.Bernoulli(),
    "poisson": likelihoods.Poisson(),
}
PRIORS = {
    "flat": priors.Flat(),
    "normal": priors.Normal(scale=SCALE, loc=LOC),
    "smoothing": priors.MultivariateNormal(precision=9 * DIFFERENCES.T @ DIFFERENCES, loc=LOC),
    "laplace": priors.Laplace(scale=SCALE, loc=LOC),
    "elastic": priors.ElasticNet(l1=1 / SCALE, l2=3.0),
}


def draw(kind, n=N, p=P, **options):
    X, eta = sparse_signal(n, p, noise=0, nonzero=3, **{"correlation": 0.5, **options})
    rng, eta = np.random.default_rng(1), eta / eta.std()
    if kind == "robust":
        return X, eta + 0.5 * rng.standard_t(2, n)
    return X, 1.0 * (rng.poisson(np.exp(eta)) if kind == "poisson" else rng.random(n) < expit(eta))


def row_derivatives(likelihood, y, eta):
    match likelihood:
        case likelihoods.Bernoulli():
            return (1 - y) * expit(eta) - y * expit(-eta), expit(eta) * expit(-eta)
        case likelihoods.Poisson():
            return np.exp(eta) - y, np.exp(eta)
        case likelihoods.StudentT(df=df, scale=scale):
            width, r = df * scale**2, eta - y
            return (df + 1) * r / (width + r**2), (df + 1) * (width - r**2) / (width + r**2) ** 2


def penalty(prior, p):
    """`(l1, l2 as a matrix, loc)`."""
    zero, eye = np.zeros(p), np.eye(p)
    match prior:
        case priors.Normal(scale=scale, loc=loc):
            return zero, eye / np.square(scale), loc
        case priors.MultivariateNormal(precision=precision, loc=loc):
            return zero, precision, loc
        case priors.Laplace(scale=scale, loc=loc):
            return zero + 1 / scale, 0 * eye, loc
        case priors.ElasticNet(l1=l1, l2=l2):
            return zero + l1, l2 * eye, zero
    return zero, 0 * eye, zero


def assert_optimal(model, X, y, fit, weights=ONES, tol=1e-6):
    """The fit is a local minimum, to `tol` posterior standard deviations."""
    X, y, p = np.float64(X), np.float64(y), X.shape[1]
    coef, level = flat(fit)[:-1], flat(fit)[-1]
    l1, l2, loc = penalty(model.prior, p)
    offset = coef - np.asarray(loc, fit.coef.dtype)
    first, second = row_derivatives(model.likelihood, y, X @ coef + level)
    rows = np.c_[X - model.intercept * X.mean(0), np.ones(len(y))]
    slope = (weights * first) @ rows + np.append(l2 @ offset + l1 * np.sign(offset), 0)
    hessian = (rows.T * weights * second) @ rows + np.pad(l2, (0, 1))
    free = np.append((offset != 0) | (l1 == 0), model.intercept)
    root = np.linalg.cholesky(hessian[np.ix_(free, free)])

    assert fit.ok
    assert np.linalg.norm(np.linalg.solve(root, slope[free])) < tol
    assert (np.abs(slope[:-1]) <= l1 * (1 + tol))[~free[:-1]].all()


def fit_of(model, X, y, weights=ONES, **options):
    return jaxreg.fit(model, X, y, weights=weights, **options)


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


def unbounded(case):
    kind = "poisson" if "counts" in case else "logistic"
    X, y = draw(kind)
    if case == "separable":
        y = 1.0 * (X[:, 0] > X[:, 1])
    elif case.startswith("one group"):
        X[:, 0] = np.arange(N) < 4
        y[:4] = 0
    else:
        y[:] = 0
    return LIKELIHOODS[kind], X, y


@pytest.mark.parametrize(
    "case", ["separable", "one group", "one class", "one group's counts", "no counts"]
)
def test_an_optimum_at_infinity_is_reported_with_the_advice_of_a_prior(case):
    likelihood, X, y = unbounded(case)
    with pytest.warns(UserWarning, match=r"DIVERGED.*priors\.Normal"):
        assert fit_of(Model(likelihood), X, y).status == Status.DIVERGED


@pytest.mark.parametrize("case", ["separable", "one group", "one class"])
def test_separable_classes_are_reported_in_float32_too(case, float32_mode):
    likelihood, X, y = unbounded(case)
    with pytest.warns(UserWarning, match="prior"):
        assert not fit_of(Model(likelihood), X, y).ok


def test_a_small_group_of_one_class_never_hides_behind_rounding(dtype):
    model = Model(likelihoods.Bernoulli())
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_t(2, (N, P)), rng.integers(2, size=N)
        X[:, 0], y[:3] = np.arange(N) < 3, [1, 0, 1]
        assert fit_of(model, X, y).ok
        y[1] = 1
        with pytest.warns(UserWarning, match="DIVERGED"):
            fit_of(model, X, y)


@pytest.mark.parametrize("scale", [2.5, 1e3, 1e6])
@pytest.mark.parametrize("prior", [priors.Normal, priors.Laplace])
@pytest.mark.parametrize("case", ["separable", "one group", "one group's counts"])
def test_however_weak_a_prior_cures_separation(case, prior, scale):
    likelihood, X, y = unbounded(case)
    model = Model(likelihood, prior(scale=np.full(P, scale), loc=np.zeros(P)))
    assert_optimal(model, X, y, fit_of(model, X, y), tol=1e-5)


@pytest.mark.parametrize("prior", [priors.Normal(scale=1.0), priors.Laplace(scale=1.0)], ids=repr)
def test_wide_data_is_fitted_without_an_intercept(prior):
    model, (X, y) = (
        Model(likelihoods.Bernoulli(), prior, intercept=False),
        draw("logistic", 30, 150),
    )
    fit = jaxreg.fit(model, X, y)
    assert fit.intercept is None
    assert_optimal(model, X, y, fit, np.ones(30))


# With this many columns, a Normal prior's curvature may confirm the optimum in place of a Hessian.
MANY = 70


@pytest.mark.parametrize("kind", ["logistic", slow("poisson"), slow("robust")])
def test_many_columns_are_fitted_under_strong_weak_and_partial_priors(kind, dtype):
    X, y = draw(kind, p=MANY)
    X[:, 1], X[:, 2] = X[:, 0], 1e3 * X[:, 2] + 1e4
    X = X.astype(dtype)
    for scale, last in [(0.01, 0.01), (0.3, 0.3), (0.3, np.inf), (10, 10)]:
        model = Model(LIKELIHOODS[kind], priors.Normal(scale=np.r_[[scale] * (MANY - 1), last]))
        fit = fit_of(model, X, y, WEIGHTS + 1)
        assert_optimal(model, X, y, fit, WEIGHTS + 1, tol=1e-6 if dtype is np.float64 else 1e-2)


@pytest.mark.parametrize("case", ["one group", "one class"])
def test_a_prior_on_many_other_columns_does_not_hide_an_optimum_at_infinity(case, dtype):
    X, y = draw("logistic", p=MANY)
    X[:, 0] = np.arange(N) < 4
    y[: 4 if case == "one group" else N] = 0
    scale = np.r_[np.inf if case == "one group" else 0.3, [0.3] * (MANY - 1)]
    with pytest.warns(UserWarning, match="DIVERGED"):
        fit_of(Model(likelihoods.Bernoulli(), priors.Normal(scale=scale)), X, y)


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
