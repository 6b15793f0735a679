"""Which model is which estimate, and how the penalties of other libraries translate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import linear_model
from support import LBFGS, exact_fit, flat, plain, slow

import jaxreg
from jaxreg import Model, likelihoods, priors

X, y = plain()
CENTRED = X - X.mean(0)
WEIGHTS = np.random.default_rng(1).uniform(0, 3, 40)
NOISE = 1.5
TIGHT = {"tol": 1e-14, "max_iter": 10_000}


@pytest.fixture(params=[None, LBFGS], ids=["tuned", "optax"])
def estimate(request):
    def run(prior, noise=NOISE):
        model = Model(likelihoods.Normal(scale=noise), prior)
        fit = jaxreg.fit(model, X, y, weights=np.ones(40), solver=request.param)
        assert fit.ok
        return fit

    return run


def assert_same(fit, *others):
    for other in others:
        if hasattr(other, "coef_"):
            other = np.append(other.coef_, other.intercept_)
        other = flat(other) if hasattr(other, "params") else np.asarray(other)
        assert_allclose(flat(fit), other, atol=1e-8)
        assert_array_equal(flat(fit) == 0, other == 0)


def test_a_flat_prior_is_least_squares(estimate):
    peer = linear_model.LinearRegression().fit(X, y)
    assert_same(estimate(priors.Flat()), jaxreg.least_squares(X, y), peer)


def test_least_squares_gives_the_noise_of_maximum_likelihood_and_its_predictive():
    fit, (new, targets) = jaxreg.least_squares(X, y, weights=WEIGHTS), plain(1)
    scale = np.sqrt(np.average((y - X @ fit.coef - fit.intercept) ** 2, weights=WEIGHTS))
    expected = stats.norm(new @ fit.coef + fit.intercept, scale)
    assert_allclose(fit.likelihood.scale, scale, rtol=1e-12)
    assert_allclose(fit.predictive(new).log_prob(targets), expected.logpdf(targets), rtol=1e-10)
    assert_allclose(fit.predictive(new).interval(0.9), expected.interval(0.9), rtol=1e-10)


def test_a_normal_prior_is_ridge(estimate):
    l2 = NOISE**2 / 0.4**2
    peer = linear_model.Ridge(alpha=l2).fit(X, y)
    assert_same(estimate(priors.Normal(scale=0.4)), jaxreg.ridge(X, y, l2), peer)


def test_a_normal_prior_pulls_towards_its_mean(estimate):
    precision = CENTRED.T @ CENTRED / NOISE**2 + np.eye(3) / 0.4**2
    coef = np.linalg.solve(precision, y @ CENTRED / NOISE**2 + 0.7 / 0.4**2)
    assert_same(estimate(priors.Normal(scale=0.4, loc=0.7)), [*coef, np.mean(y - X @ coef)])


def test_a_laplace_prior_is_the_lasso(estimate):
    l1 = NOISE**2 / 0.09
    peer = linear_model.Lasso(alpha=l1 / 40, **TIGHT).fit(X, y)
    assert np.count_nonzero(peer.coef_) == 2
    assert_same(estimate(priors.Laplace(scale=0.09)), jaxreg.lasso(X, y, l1), peer)


def test_coefficients_land_exactly_on_the_location_of_a_laplace_prior(estimate):
    fit = estimate(priors.Laplace(scale=0.2, loc=0.3))
    offset = exact_fit(X, y - 0.3 * X.sum(axis=1), NOISE**2 / 0.2)
    assert_same(fit, offset + np.array([0.3, 0.3, 0.3, 0]))
    assert_array_equal(fit.coef == 0.3, [False, False, True])


def test_an_elastic_net_prior_is_the_elastic_net(estimate):
    l1, l2 = NOISE**2 * 11, NOISE**2 * 3
    peer = linear_model.ElasticNet((l1 + l2) / 40, l1_ratio=l1 / (l1 + l2), **TIGHT).fit(X, y)
    assert_same(estimate(priors.ElasticNet(l1=11, l2=3)), jaxreg.elastic_net(X, y, l1, l2), peer)


def test_a_penalty_written_without_its_half_is_doubled(estimate):
    strength = NOISE**2 / (2 * 0.4**2)
    fit = estimate(priors.Normal(scale=0.4))
    assert_same(fit, jaxreg.ridge(X, y, 2 * strength))
    assert_allclose((y - fit.predict(X)) @ X, 2 * strength * fit.coef, rtol=1e-7)


def test_bishops_precisions_give_his_mean(estimate):
    alpha, beta = 2.0, 11.1
    mean = beta * np.linalg.solve(alpha * np.eye(3) + beta * CENTRED.T @ CENTRED, y @ CENTRED)
    fit = estimate(priors.Normal(scale=alpha**-0.5), beta**-0.5)
    assert_same(fit, [*mean, np.mean(y - X @ mean)], jaxreg.ridge(X, y, alpha / beta))


@pytest.mark.parametrize("given", ["cov", slow("precision")])
def test_error_bars_and_a_correlated_prior_give_generalised_ridge(estimate, given):
    bars, cov, loc = 0.2 + WEIGHTS, 0.05 * (np.eye(3) + 0.8), np.array([1.0, 0.0, -1.0])
    precision, rows = np.linalg.inv(cov), np.c_[X, np.ones(40)] / bars[:, None]
    expected = np.linalg.solve(
        rows.T @ rows + np.pad(precision, (0, 1)), (y / bars) @ rows + np.append(precision @ loc, 0)
    )
    prior = priors.MultivariateNormal(loc=loc, **{given: cov if given == "cov" else precision})
    assert_same(estimate(prior, bars), expected)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ratio", [1, 0.4])
def test_scikit_learns_alpha_is_per_unit_of_weight(ratio, intercept):
    peer = linear_model.ElasticNet(0.6, l1_ratio=ratio, fit_intercept=intercept, **TIGHT)
    l1, l2 = WEIGHTS.sum() * 0.6 * np.array([ratio, 1 - ratio])
    fit = jaxreg.elastic_net(X, y, l1, l2, weights=WEIGHTS, intercept=intercept)
    assert (fit.intercept is not None) == intercept
    assert_same(fit, peer.fit(X, y, sample_weight=WEIGHTS))


# From glmnet 5.0:
#   i <- 1:40
#   X <- cbind(sin(i), 10 * cos(2 * i) + 5, sin(i^2))
#   y <- X[, 1] - 0.2 * X[, 2] + 3 + cos(i^3)
#   for (intercept in c(TRUE, FALSE)) for (alpha in c(1, 0.4, 0))
#     print(coef(glmnet(X, y, weights = 1 + i %% 3, alpha = alpha, lambda = 0.2,
#       intercept = intercept, standardize = FALSE, thresh = 1e-24))[c(2:4, 1)], digits = 11)
GLMNET = {
    (True, 1): [0.44937311225, -0.20092672134, 0, 3.03605606199],
    (True, 0.4): [0.59549348248, -0.20407188661, -0.02945236120, 3.03939415255],
    (True, 0): [0.66727058664, -0.21325018203, -0.19547958905, 3.05539020502],
    (False, 1): [0.70351821852, 0, 0, 0],
    (False, 0.4): [0.86212411292414, -0.00025856021933, 0.02905583871484, 0],
    (False, 0): [0.96251154123, 0.00608092157, 0.20847333543, 0],
}


@pytest.mark.parametrize(("intercept", "ratio"), GLMNET)
def test_glmnet_divides_its_ridge_penalty_by_the_spread_of_y(intercept, ratio):
    i = np.arange(1, 41)
    X, weights = np.c_[np.sin(i), 10 * np.cos(2 * i) + 5, np.sin(i**2)], 1 + i % 3
    y = X[:, 0] - 0.2 * X[:, 1] + 3 + np.cos(i**3)
    spread = np.sqrt(
        np.average((y - intercept * np.average(y, weights=weights)) ** 2, weights=weights)
    )
    l1, l2 = weights.sum() * 0.2 * np.array([ratio, (1 - ratio) / spread])
    fit = jaxreg.elastic_net(X, y, l1, l2, weights=weights, intercept=intercept)
    assert_same(fit, GLMNET[intercept, ratio])
    if intercept:
        model = Model(likelihoods.Normal(scale=1.0), priors.ElasticNet(l1=l1, l2=l2))
        assert_same(jaxreg.fit(model, X, y, weights=weights, solver=LBFGS), GLMNET[True, ratio])
