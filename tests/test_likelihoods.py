import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxreg import likelihoods

ETA = np.array([-2.0, 0, 0.5, 3])
SCALE = np.array([0.5, 1, 2, 3])
CASES = {
    "normal": (likelihoods.Normal(scale=SCALE), stats.norm(ETA, SCALE)),
    "student": (likelihoods.StudentT(df=7, scale=SCALE), stats.t(7, ETA, SCALE)),
    "bernoulli": (likelihoods.Bernoulli(), stats.bernoulli(special.expit(ETA))),
    "poisson": (likelihoods.Poisson(), stats.poisson(np.exp(ETA))),
}


def slope_and_curvature(likelihood, y, eta):
    slope = jax.grad(likelihood.log_prob, argnums=1)
    return jax.jit(jax.vmap(jax.value_and_grad(slope, argnums=1)))(y, eta)


@pytest.mark.parametrize("name", CASES)
def test_density_and_moments_equal_scipy(name, dtype):
    likelihood, peer = CASES[name]
    y = np.array([1, 0, 1, 0])
    expected = peer.logpdf(y) if hasattr(peer.dist, "pdf") else peer.logpmf(y)
    rtol = 100 * np.finfo(dtype).eps
    assert likelihood.log_prob(y, ETA).dtype == dtype
    assert_allclose(likelihood.log_prob(y, ETA), expected, rtol=rtol)
    assert_allclose(likelihood.mean(ETA), peer.mean(), rtol=rtol)
    assert_allclose(likelihood.variance(ETA), peer.var(), rtol=rtol)


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_the_distribution(name):
    likelihood, peer = CASES[name]
    draws = np.asarray(likelihood.sample(jax.random.key(0), np.tile(ETA, (20_000, 1))))
    for point in peer.ppf([[0.05], [0.3], [0.7], [0.95]]):
        assert_allclose((draws <= point).mean(axis=0), peer.cdf(point), atol=0.012)


def test_draws_of_huge_counts_have_the_right_variance():
    eta = np.tile(np.log([1e3, 1e5, 1e8, 1e12]), (20_000, 1))
    draws = np.asarray(likelihoods.Poisson().sample(jax.random.key(0), eta))
    assert_allclose(draws.var(axis=0), np.exp(eta[0]), rtol=0.04)


def test_bernoulli_keeps_relative_accuracy_in_both_tails(dtype):
    eta, y = np.tile([-50.0, 0, 50], 2), np.repeat([0.0, 1], 3)
    sign, rtol = 2 * y - 1, 10 * np.finfo(dtype).eps
    slope, curvature = slope_and_curvature(likelihoods.Bernoulli(), y, eta)
    value = likelihoods.Bernoulli().log_prob(y, eta)
    assert_allclose(value, special.log_expit(sign * eta), rtol=rtol)
    assert_allclose(slope, sign * special.expit(-sign * eta), rtol=rtol)
    assert_allclose(curvature, -special.expit(eta) * special.expit(-eta), rtol=rtol)


@mpmath.workdps(40)
def test_poisson_is_accurate_for_large_counts_and_tiny_rates(dtype):
    y = np.array([0, 3, 5, 17, 1e4, 1e7], dtype)
    eta = np.array([-50, 1, 1.5, -50, 9.2, 16.118], dtype)
    exact = [
        float(k * e - mpmath.exp(e) - mpmath.loggamma(k + 1))
        for k, e in zip(map(mpmath.mpf, y.tolist()), eta.tolist(), strict=True)
    ]
    eps = np.finfo(dtype).eps
    assert_allclose(likelihoods.Poisson().log_prob(y, eta), exact, rtol=4000 * eps)
    _, curvature = slope_and_curvature(likelihoods.Poisson(), y, eta)
    assert_allclose(curvature, -np.exp(eta), rtol=10 * eps)


def test_student_is_accurate_for_any_df_and_any_outlier(dtype):
    df = np.array([0.01, 1, 7.9, 8.1, 33, 1e6, 1e15, np.inf])[:, None]
    y = np.array([0, 1.5, 1e15])
    log_prob = likelihoods.StudentT(df=df, scale=1).log_prob(y, 0)
    assert_allclose(log_prob, stats.t.logpdf(y, df), rtol=100 * np.finfo(dtype).eps)


def test_student_has_the_right_derivatives_at_the_centre_and_far_out():
    y = np.array([0, 0.5, 3**0.5, 40, 1e100])
    student = likelihoods.StudentT(df=3.0, scale=1.0)
    slope, curvature = slope_and_curvature(student, y, 0 * y)
    assert_allclose(slope, 4 * y / (3 + y**2), rtol=1e-13)
    expected = 4 * (y**2 - 3) / (3 + y**2) / (3 + y**2)
    assert_allclose(curvature[::4], expected[::4], rtol=1e-13)
    assert_allclose(curvature, expected, atol=1e-14)


def test_the_edges_of_the_support_have_their_limits():
    y, eta = np.array([2, -1, 1, 0]), np.array([0, 0, jnp.inf, -jnp.inf])
    assert likelihoods.Bernoulli().log_prob(y, eta).tolist() == [-np.inf] * 2 + [0] * 2
    assert likelihoods.Poisson().log_prob(y, eta)[1::2].tolist() == [-np.inf, 0]


def test_a_column_against_a_vector_is_refused():
    with pytest.raises(ValueError, match=r"eta has shape \(4, 1\).*\[:, 0\]"):
        likelihoods.Normal(scale=1.0).log_prob(ETA, ETA[:, None])
