"""The Laplace approximation, against Hessians by JAX, statsmodels and quadrature."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from posterior_support import TALL, WIDE, rows, stacked, with_ones
from scipy import integrate, special, stats

import jaxreg
from jaxreg import Params, Status, likelihoods, priors

ROBUST = likelihoods.StudentT(df=3.0, scale=0.5)


class Cauchy(NamedTuple):
    """A user's prior, whose curvature is negative beyond its scale."""

    scale: float

    def log_prob(self, coef):
        return -jnp.log(jnp.pi * self.scale * (1 + (coef / self.scale) ** 2))


def test_logistic_regression_has_the_standard_errors_of_statsmodels():
    X, y, _ = rows()
    y, counts = (np.sin(7 * y) > 0).astype(float), np.arange(30) % 3
    peer = sm.GLM(y, with_ones(X), sm.families.Binomial(), freq_weights=counts).fit(tol=1e-13)
    model, padded = jaxreg.Model(likelihoods.Bernoulli()), np.where(counts[:, None], X, np.nan)
    post = jaxreg.posterior(model, padded, y, weights=counts, approximate=True)
    assert_allclose(post.cov, peer.cov_params(), rtol=1e-6)
    assert np.isnan(post.log_evidence)

    row = with_ones(X[:1])[0]
    eta = stats.norm(row @ peer.params, np.sqrt(row @ peer.cov_params() @ row))
    probability = integrate.quad(lambda z: special.expit(z) * eta.pdf(z), -20, 20)[0]
    assert_allclose(post.predictive(X[:1]).mean, probability, rtol=1e-6)
    band = post.predictive(X[:1], noise=False).interval(0.9)
    assert_allclose(np.ravel(band), special.expit(eta.interval(0.9)), rtol=1e-6)

    with pytest.warns(UserWarning, match="separable"):
        post = jaxreg.posterior(model, X, X[:, 0] > 2, weights=counts, approximate=True)
    assert post.status == Status.DIVERGED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "prior"),
    [(TALL, Cauchy(0.3)), (WIDE, priors.Normal(scale=0.05, loc=0.1))],
    ids=["tall", "wide"],
)
def test_negative_curvature_is_kept(shape, prior):
    X, y, weights = rows(shape)
    y[0] += 6
    model = jaxreg.Model(ROBUST, prior)
    post = jaxreg.posterior(model, X, y, weights=weights, approximate=True)
    mode = stacked(post.mean)
    assert post.ok
    assert abs(y - with_ones(X) @ mode)[0] > 0.5 * np.sqrt(3)

    def energy(point):
        return model.neg_log_posterior(Params(point[:-1], point[-1]), X, y, weights=weights)

    value, hessian = jax.jit(lambda point: (energy(point), jax.hessian(energy)(point)))(mode)
    law = stats.multivariate_normal(mode, np.linalg.inv(hessian))
    assert_allclose(post.cov, law.cov, atol=1e-10)
    assert_allclose(post.log_evidence, -value - law.logpdf(mode))
    assert_allclose(post.log_prob(Params(mode[:-1] + 0.1, mode[-1] + 0.1)), law.logpdf(mode + 0.1))


@pytest.mark.slow
def test_the_approximate_evidence_has_the_slope_of_its_formula():
    X, y, _ = rows((12, 2))
    y, A = abs(y), with_ones(X)

    def by_newton(scale):
        point, prior = np.array([0, 0, 1.0]), np.diag([scale**-2, scale**-2, 0])
        for _ in range(30):
            rate = np.exp(A @ point)
            hessian = (A.T * rate) @ A + prior
            point += np.linalg.solve(hessian, (y - rate) @ A - prior @ point)
        joint = np.sum(y * np.log(rate) - rate - special.gammaln(y + 1))
        joint += stats.norm.logpdf(point[:2], 0, scale).sum()
        return joint - np.linalg.slogdet(hessian / 2 / np.pi)[1] / 2

    def own(scale):
        model = jaxreg.Model(likelihoods.Poisson(), priors.Normal(scale=scale))
        return jaxreg.posterior(model, X, y, approximate=True).log_evidence

    slope = (by_newton(0.50001) - by_newton(0.49999)) / 2e-5
    assert_allclose(jax.jit(jax.value_and_grad(own))(0.5), [by_newton(0.5), slope], rtol=1e-6)


def test_an_l1_prior_has_no_approximation():
    model = jaxreg.Model(ROBUST, priors.ElasticNet(l1=1.0, l2=1.0))
    with pytest.raises(ValueError, match="neg_log_posterior to a sampler"):
        jaxreg.posterior(model, *rows()[:2], approximate=True)
