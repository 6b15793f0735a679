from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxreg import likelihoods
from jaxreg._src.prediction.predictive import marginal, plug_in, student

ETA = np.array([-4.0, 0.3, 3, 7])
SPREAD = np.array([0.01, 1, 0.4, 0.3])
KEY = jax.random.key(0)
# A dense grid over the Gaussian predictor, as the independent way to integrate it out.
Z = np.linspace(-10, 10, 40_001)[:, None]
MASS = stats.norm.pdf(Z) * (Z[1] - Z[0])


def average(fn, spread=SPREAD):
    return np.sum(MASS * fn(ETA + spread * Z), axis=0)


class Gaussian(NamedTuple):
    noise: float

    def log_prob(self, y, eta):
        return jax.scipy.stats.norm.logpdf(y, eta, self.noise)

    def mean(self, eta):
        return eta


@pytest.mark.parametrize("df", [1.5, 6, np.inf])
def test_location_scale_equals_scipy(df, dtype):
    ours, peer = student(ETA, SPREAD, df), stats.t(df, ETA, SPREAD)
    rtol = 1000 * np.finfo(dtype).eps
    assert ours.interval(0.9)[0].dtype == dtype
    assert_allclose(ours.interval(0.9), peer.interval(0.9), rtol=rtol)
    assert_allclose(ours.interval(1 - 2**-30), peer.interval(1 - 2**-30), rtol=rtol)
    assert_allclose(ours.log_prob(ETA + 1), peer.logpdf(ETA + 1), rtol=rtol)
    assert_allclose([ours.variance, ours.stddev], [peer.var(), peer.std()], rtol=rtol)
    assert_allclose([ours.mean, ours.scale], [ETA, SPREAD], rtol=rtol)


def test_an_exact_fit_predicts_a_point():
    exact = plug_in(likelihoods.Normal(scale=0.0), ETA)
    assert_array_equal(exact.interval(0.9), [ETA, ETA])
    assert_array_equal(exact.log_prob(ETA[0]), [np.inf] + [-np.inf] * 3)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_discrete_intervals_equal_scipy(level, dtype):
    for eta in (ETA, ETA + 2.3):
        counts = plug_in(likelihoods.Poisson(), eta.astype(dtype)).interval(level)
        assert_array_equal(counts, stats.poisson(np.exp(eta)).interval(level))
        classes = plug_in(likelihoods.Bernoulli(), eta.astype(dtype)).interval(level)
        assert_array_equal(classes, stats.bernoulli(special.expit(eta)).interval(level))


def test_methods_broadcast_over_the_axes_of_a_vmap():
    # As many lanes as rows, so that confusing the two cannot go unnoticed.
    scales, eta = np.array([1.0, 2, 3, 4]), np.tile(ETA, (4, 1))
    peer = stats.t(5, eta, scales[:, None])
    mapped = jax.vmap(lambda s: plug_in(likelihoods.StudentT(df=5, scale=s), ETA))
    direct = plug_in(likelihoods.StudentT(df=5, scale=scales), eta)
    for ours in (mapped(scales), direct):
        assert_allclose(ours.interval(0.8), peer.interval(0.8))
        assert_allclose(ours.log_prob(SPREAD), peer.logpdf(SPREAD))
        assert_allclose(ours.variance, peer.var())
    draws = direct.sample(KEY, (2000,))
    assert stats.kstest(peer.cdf(draws).ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(draws[:, 0, 0], draws[:, 1, 0])[0, 1]) < 0.1


def test_a_poisson_mixture_equals_dense_integration():
    ours = marginal(likelihoods.Poisson(), ETA, SPREAD, True)
    y, mean = np.array([1, 0, 40, 1500]), average(np.exp)
    mass = average(lambda eta: stats.poisson.pmf(y, np.exp(eta)))
    assert_allclose(ours.log_prob(y), np.log(mass), rtol=1e-7)
    assert_allclose(ours.mean, mean)
    assert_allclose(ours.variance, mean + average(lambda e: (np.exp(e) - mean) ** 2))
    for bound, level in zip(np.array(ours.interval(0.9)), [0.05, 0.95], strict=True):
        at, before = (
            average(lambda eta, k=k: stats.poisson.cdf(k, np.exp(eta))) for k in (bound, bound - 1)
        )
        assert np.all((before < level) & (level <= at))
    assert_allclose(ours.sample(KEY, (20_000,)).mean(axis=0), mean, rtol=0.04, atol=4e-3)


def test_a_bernoulli_mixture_is_right_under_a_very_wide_predictor():
    spread = np.array([0, 1, 10, 50.0])
    ours = marginal(likelihoods.Bernoulli(), ETA, spread, True)
    mean = average(special.expit, spread)
    assert_allclose([ours.mean, ours.variance], [mean, mean * (1 - mean)], rtol=1e-8)
    assert_allclose(ours.log_prob(0), np.log1p(-mean), rtol=1e-8)


@pytest.mark.parametrize("df", [1.0, 4.0, np.inf])
def test_a_student_mixture_equals_dense_integration(df):
    noise = stats.t(df, scale=0.05)
    ours = marginal(likelihoods.StudentT(df=df, scale=0.05), ETA, SPREAD, True)
    y, (lower, upper) = ETA + 0.2, np.array(ours.interval(0.99))
    assert_allclose(ours.log_prob(y), np.log(average(lambda e: noise.pdf(y - e))), 1e-6)
    assert_allclose(average(lambda eta: noise.cdf(lower - eta)), 0.005, rtol=1e-7)
    assert_allclose(upper - ETA, ETA - lower)


@pytest.mark.parametrize("likelihood", [likelihoods.Normal(scale=0.01), Gaussian(0.01)])
def test_gaussian_noise_adds_its_variance_however_narrow(likelihood):
    def log_prob(spread):
        return marginal(likelihood, ETA, spread, True).log_prob(ETA + SPREAD).sum()

    total = np.hypot(SPREAD, 0.01)
    value, slope = jax.value_and_grad(log_prob)(SPREAD)
    assert_allclose(value, stats.norm(0, total).logpdf(SPREAD).sum(), rtol=1e-7)
    assert_allclose(slope, SPREAD * (SPREAD**2 - total**2) / total**4, 1e-6, 1e-6)


def test_the_mean_of_a_poisson_is_lognormal():
    ours = marginal(likelihoods.Poisson(), ETA, SPREAD, False)
    peer, y = stats.lognorm(SPREAD, scale=np.exp(ETA)), np.array([0.02, -1, 30, 900])
    assert_allclose([ours.mean, ours.stddev], [peer.mean(), peer.std()])
    assert_allclose(ours.interval(0.9), peer.interval(0.9))
    assert_allclose(ours.log_prob(y), peer.logpdf(y))


def test_what_a_users_likelihood_lacks_is_named():
    ours = plug_in(Gaussian(2.0), ETA)
    assert_allclose(ours.log_prob(0), stats.norm(ETA, 2).logpdf(0))
    with pytest.raises(ValueError, match=r"no method variance\(eta\)"):
        _ = ours.stddev
    with pytest.raises(ValueError, match="quantiles of sample"):
        ours.interval(0.9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: student(ETA, 1, 3).interval(95), "level is 95.*0.95"),
        (lambda: student(ETA, 1, 3).log_prob(ETA[:, None]), r"shape \(4, 1\)"),
        (lambda: student(ETA, 1, 3).log_prob(ETA[:3]), r"shape \(3,\)"),
        (lambda: plug_in(likelihoods.Normal(scale=[1, 2]), ETA), "likelihood="),
        (lambda: plug_in(likelihoods.Normal(scale=-1), ETA), "scale is -1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_traced_level_spoils_only_its_lane():
    counts = plug_in(likelihoods.Poisson(), ETA)
    _, upper = jax.vmap(counts.interval)(np.array([0.5, 2]))
    assert_array_equal(upper, [stats.poisson(np.exp(ETA)).ppf(0.75), [np.nan] * 4])
