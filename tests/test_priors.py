import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxreg import priors

COEF = np.array([0.3, -1.2, 2.0])
LOC = np.array([1.0, 0, -1])
SCALE = np.array([0.5, 1, 3])
COV = np.array([[2.0, 0.6, 0.1], [0.6, 1, -0.3], [0.1, -0.3, 0.5]])
DIFFERENCES = np.diff(np.eye(3), axis=0)
KEY = jax.random.key(0)
GAUSSIANS = [
    priors.MultivariateNormal(cov=COV, loc=LOC),
    priors.MultivariateNormal(precision=np.linalg.inv(COV), loc=LOC),
]
INDEPENDENT = [
    (priors.Normal(scale=SCALE, loc=LOC), stats.norm(LOC, SCALE)),
    (priors.Laplace(scale=SCALE, loc=LOC), stats.laplace(LOC, SCALE)),
    (priors.ElasticNet(l1=1 / SCALE, l2=0 * SCALE), stats.laplace(0, SCALE)),
    (priors.ElasticNet(l1=0 * SCALE, l2=SCALE**-2), stats.norm(0, SCALE)),
]


@pytest.mark.parametrize(
    ("prior", "peer"),
    INDEPENDENT + [(each, stats.multivariate_normal(LOC, COV)) for each in GAUSSIANS],
)
def test_log_prob_equals_scipy(prior, peer, dtype):
    value = prior.log_prob(COEF)
    assert (value.shape, value.dtype) == ((), dtype)
    assert_allclose(value, peer.logpdf(COEF).sum(), rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("prior", "peer"), INDEPENDENT)
def test_draws_follow_the_distribution(prior, peer):
    uniform = peer.cdf(prior.sample(KEY, (20_000, 3)))
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("prior", GAUSSIANS)
def test_correlated_draws_have_the_given_moments(prior):
    draws = np.asarray(prior.sample(KEY, (20_000, 3)))
    assert_allclose(draws.mean(axis=0), LOC, atol=0.04)
    assert_allclose(np.cov(draws.T), COV, atol=0.05)


def test_elastic_net_draws_are_signed_truncated_normals():
    l1 = np.array([0.5, 6, 300])
    draws = priors.ElasticNet(l1=l1, l2=np.ones(3)).sample(KEY, (20_000, 3))
    beyond = stats.truncnorm(l1, np.inf, loc=-l1).sf(np.abs(draws))
    uniform = np.where(draws > 0, 1 - beyond / 2, beyond / 2)
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-3


@mpmath.workdps(60)
def test_elastic_net_normaliser_and_its_gradient_equal_mpmath(dtype):
    def exact(l1, l2):
        x = l1 / mpmath.sqrt(2 * l2)
        return -(x**2) - mpmath.log(mpmath.sqrt(2 * mpmath.pi / l2) * mpmath.erfc(x))

    at_zero = jax.jit(jax.value_and_grad(lambda prior: prior.log_prob(np.zeros(1))))
    eps = np.finfo(dtype).eps
    for pair in [(1e-6, 1.0), (1.0, 1.0), (4.9, 1.0), (5.1, 1.0), (1e4, 1e-4)]:
        value, slope = at_zero(priors.ElasticNet(l1=pair[0], l2=pair[1]))
        point = [mpmath.mpf(x) for x in pair]
        slopes = [float(mpmath.diff(exact, point, n)) for n in [(1, 0), (0, 1)]]
        assert_allclose(value, float(exact(*point)), rtol=100 * eps)
        assert_allclose([slope.l1, slope.l2], slopes, rtol=2e4 * eps)


@pytest.mark.parametrize(
    ("prior", "peer"),
    [
        (priors.Normal(scale=np.array([np.inf, 2, 2])), stats.norm(0, 2)),
        (priors.Laplace(scale=np.array([np.inf, 2, 2])), stats.laplace(0, 2)),
        (priors.ElasticNet(l1=np.array([0, 1.0, 1]), l2=0.0), stats.laplace()),
    ],
)
def test_a_free_coefficient_has_density_one_and_no_gradient(prior, peer):
    both = jax.value_and_grad(lambda prior, coef: prior.log_prob(coef), (0, 1))
    value, (by_prior, by_coef) = both(prior, COEF)
    assert_allclose(value, peer.logpdf(COEF[1:]).sum())
    assert by_coef[0] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(by_prior))


@pytest.mark.parametrize("units", [np.ones(3), np.array([1e-2, 1, 1e2])])
def test_a_singular_precision_is_normalised_on_its_range(units, dtype):
    root = DIFFERENCES * units
    log_det = np.linalg.slogdet(root @ root.T / (2 * np.pi))[1]
    coef = COEF / units
    value = priors.MultivariateNormal(precision=root.T @ root).log_prob(coef)
    expected = (log_det - np.sum((root @ coef) ** 2)) / 2
    assert_allclose(value, expected, atol=200 * np.finfo(dtype).eps)


def test_a_badly_scaled_precision_keeps_its_rank(dtype):
    scale = np.array([1e-6, 1, 1e6])
    value = priors.MultivariateNormal(precision=np.diag(scale**-2)).log_prob(0 * COEF)
    assert_allclose(value, stats.norm(0, scale).logpdf(0).sum(), rtol=1e-5)


def test_the_gradient_follows_a_turning_null_space():
    def log_prob(root):
        return priors.MultivariateNormal(precision=root.T @ root).log_prob(0 * COEF)

    root = DIFFERENCES * SCALE
    assert_allclose(jax.grad(log_prob)(root), np.linalg.pinv(root).T, atol=1e-12)


def test_inverse_gamma_equals_scipy_and_defaults_to_jeffreys():
    prior, peer = priors.InverseGamma(concentration=3, scale=2), stats.invgamma(3, 0, 2)
    assert_allclose(prior.log_prob(SCALE), peer.logpdf(SCALE))
    assert_allclose(priors.InverseGamma().log_prob(SCALE), -np.log(SCALE))
    assert stats.kstest(prior.sample(KEY, (5000,)), peer.cdf).pvalue > 1e-3


def test_elastic_net_integrates_to_one():
    prior = priors.ElasticNet(l1=1.5, l2=0.7)
    half, _ = integrate.quad(lambda t: np.exp(prior.log_prob(np.array([t]))), 0, 30)
    assert_allclose(half, 0.5)


@pytest.mark.parametrize(
    "prior",
    [
        priors.Flat(),
        priors.InverseGamma(),
        priors.Normal(scale=np.inf),
        priors.ElasticNet(l1=0 * SCALE, l2=0 * SCALE),
        priors.MultivariateNormal(precision=DIFFERENCES.T @ DIFFERENCES),
    ],
)
def test_an_improper_prior_has_no_draws(prior):
    with pytest.raises(ValueError, match="proper"):
        prior.sample(KEY, (20_000, 3))


def test_a_column_of_scales_is_not_broadcast():
    with pytest.raises(ValueError, match=r"scale has shape \(3, 1\)"):
        priors.Normal(scale=SCALE[:, None]).log_prob(COEF)
