"""The exact posterior, against the textbook's formulas, integration and published answers."""

import json
import pickle

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from posterior_support import (
    JEFFREYS,
    TALL,
    WIDE,
    dense,
    flat_model,
    gaussian,
    precise_process,
    rows,
    stacked,
    with_ones,
)
from scipy import integrate, stats

import jaxreg
from jaxreg import Params, Status, likelihoods, priors

KEY = jax.random.key(0)
NEW = rows(seed=1)[0][:5] * 2
SCALES, LOCS = np.array([2.0, 0.5, np.inf, 1.0]), np.array([0.3, -1.0, 0.0, 0.2])
MODEL = gaussian(0.7, SCALES, LOCS)


def padded(shape, X, y):
    """`X, y, weights` of a common shape, which saves compiling.

    The extra rows are absent, and under a proper prior the extra columns of zeros change nothing.
    """
    extra = np.subtract(shape, X.shape)
    X, weights = np.pad(X, [(0, extra[0]), (0, extra[1])]), np.arange(shape[0]) < len(y)
    return {"X": X, "y": np.pad(y, (0, extra[0])), "weights": weights}


def assert_is_dense(post, expected, rtol=1e-9):
    assert post.ok
    assert_allclose(stacked(post.mean), expected.mean, rtol=rtol, atol=rtol)
    assert_allclose(post.cov, expected.cov, rtol=rtol, atol=rtol)
    assert_allclose(stacked(post.stddev), np.sqrt(np.diag(expected.cov)), rtol=rtol)
    assert_allclose(post.log_evidence, expected.log_evidence, rtol=rtol)


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
def test_the_posterior_and_predictive_equal_the_dense_formulas(shape):
    (X, y, weights), new = rows(shape), rows(shape, 1)[0][:5]
    scale, loc = np.resize([2.0, 0.5, 1.0], shape[1]), np.resize(LOCS, shape[1])
    scale[2] = np.inf
    post = jaxreg.posterior(gaussian(0.7, scale, loc), X, y, weights=weights)
    expected = dense(X, y, weights, 0.7, scale**-2, loc)
    assert_is_dense(post, expected, 1e-8)
    assert post.df == np.inf

    curve = np.diag(with_ones(new) @ expected.cov @ with_ones(new).T)
    assert_allclose(post.predictive(new).mean, with_ones(new) @ expected.mean)
    assert_allclose(post.predictive(new).variance, curve + 0.49)
    assert_allclose(post.predictive(new, noise=False).variance, curve)

    draws = post.sample(KEY, (4000,))
    white = np.linalg.solve(np.linalg.cholesky(expected.cov), (stacked(draws) - expected.mean).T)
    assert np.abs(white @ white.T / 4000 - np.eye(len(white))).max() < 0.09
    density = stats.multivariate_normal(expected.mean, expected.cov).logpdf(stacked(draws))
    assert_allclose(post.log_prob(draws), density, atol=1e-6)


def test_a_full_covariance_without_an_intercept_gives_the_marginal_gaussian():
    X, y, _ = rows()
    cov = 0.8 ** np.abs(np.arange(4) - np.arange(4)[:, None])
    prior = priors.MultivariateNormal(cov=cov, loc=LOCS)
    post = jaxreg.posterior(jaxreg.Model(MODEL.likelihood, prior, intercept=False), X, y)
    assert post.mean.intercept is None
    assert_is_dense(post, dense(X, y, np.ones(30), 0.7, np.linalg.inv(cov), LOCS, intercept=False))
    marginal = stats.multivariate_normal(X @ LOCS, 0.49 * np.eye(30) + X @ cov @ X.T)
    assert_allclose(post.log_evidence, marginal.logpdf(y))


def test_the_factor_of_the_variances_is_integrated_out_under_error_bars_and_a_smoothing_prior():
    X, y, weights = rows()
    bars, differences = np.linspace(0.3, 1, 30), np.diff(np.eye(4), axis=0)
    precision = 3 * differences.T @ differences
    prior = priors.MultivariateNormal(precision=precision, loc=LOCS)
    model = jaxreg.Model(likelihoods.Normal(scale=bars), prior)
    unknown = priors.InverseGamma(concentration=2.0, scale=3.0)
    post = jaxreg.posterior(model, X, y, weights=weights, variance_prior=unknown)

    def given(factor):
        return dense(X, y, weights, bars * np.sqrt(factor), precision / factor, LOCS)

    def average(quantity):
        def integrand(factor):
            known = given(factor)
            weight = np.exp(known.log_evidence - float(post.log_evidence))
            return quantity(known, factor) * weight * stats.invgamma.pdf(factor, 2, scale=3)

        return integrate.quad_vec(integrand, 0.1, 30, epsrel=1e-9)[0]

    def target_density(known, factor):
        variance = np.diag(with_ones(NEW) @ known.cov @ with_ones(NEW).T) + factor * bars[:5] ** 2
        return stats.norm.pdf(y[:5], with_ones(NEW) @ known.mean, np.sqrt(variance))

    assert_allclose(average(lambda known, _: 1.0), 1)
    assert_allclose(post.df, 4 + weights.sum() - 2)
    assert_allclose(post.cov, average(lambda known, _: known.cov))
    assert_allclose(stacked(post.stddev) ** 2, np.diag(post.cov))
    predictive = post.predictive(NEW, likelihood=likelihoods.Normal(scale=bars[:5]))
    assert_allclose(np.exp(predictive.log_prob(y[:5])), average(target_density), atol=1e-10)
    assert post.predictive(NEW, noise=False).df == post.df
    with pytest.raises(ValueError, match="Pass likelihood="):
        post.predictive(NEW)


def test_the_posterior_equals_numerical_integration_in_two_dimensions():
    X, y = np.array([[0.5], [1.0], [2.5], [3.0]]), np.array([1.0, 0.5, 2.0, 3.5])
    post = jaxreg.posterior(gaussian(0.8, np.full(4, 0.6), np.full(4, 0.2)), **padded(TALL, X, y))
    axis = np.linspace(-8, 8, 321)
    coef, intercept = (grid.ravel() for grid in np.meshgrid(axis, axis))
    joint = stats.norm.pdf(y[:, None], X * coef + intercept, 0.8).prod(axis=0)
    joint *= stats.norm.pdf(coef, 0.2, 0.6) * 0.05**2
    assert_allclose(post.log_evidence, np.log(joint.sum()))
    assert_allclose(stacked(post.mean)[::4], np.average([coef, intercept], axis=1, weights=joint))
    assert_allclose(post.cov[::4, ::4], np.cov([coef, intercept], aweights=joint, ddof=0))
    density = np.average(stats.norm.pdf(3.0, 4 * coef + intercept, 0.8), weights=joint)
    assert_allclose(post.predictive([[4.0, 0, 0, 0]] * 5).log_prob(3.0), np.log(density))


@pytest.mark.slow
def test_ninety_percent_intervals_cover_ninety_percent():
    rng, count = np.random.default_rng(0), 4000
    X, new = rng.standard_normal((6, 4)) + 1, rng.standard_normal((1, 4))
    factor = np.sqrt(stats.invgamma.rvs(1.5, scale=2, size=(count, 1), random_state=rng))
    truth = np.column_stack([0.3 + 2 * factor * rng.standard_normal((count, 4)), np.full(count, 5)])
    y = truth @ with_ones(np.vstack([X, new])).T + 0.7 * factor * rng.standard_normal((count, 7))
    unknown = priors.InverseGamma(concentration=1.5, scale=2.0)
    model = gaussian(0.7, 2.0, 0.3)
    post = jax.vmap(lambda y: jaxreg.posterior(model, X, y, variance_prior=unknown))(y[:, :6])

    lower, upper = map(stacked, post.interval(0.9))
    assert_allclose(((lower < truth) & (truth < upper)).mean(axis=0), 0.9, atol=0.015)
    lower, upper = post.predictive(new).interval(0.9)
    assert_allclose(((lower < y[:, 6:]) & (y[:, 6:] < upper)).mean(), 0.9, atol=0.015)

    draws = post.sample(KEY, (2,))
    assert draws.coef.shape == (2, count, 4)
    assert post.cov.shape == (count, 5, 5)
    shape = post.cov * ((post.df - 2) / post.df)[:, None, None]
    law = stats.multivariate_t(stacked(post.mean)[7], shape[7], float(post.df[7]))
    assert_allclose(post.log_prob(draws)[:, 7], law.logpdf(stacked(draws)[:, 7]))
    offsets = stacked(draws)[0] - stacked(post.mean)
    distances = np.einsum("ki,kij,kj->k", offsets, np.linalg.inv(shape), offsets)
    assert stats.kstest(distances / 5, stats.f(5, float(post.df[0])).cdf).pvalue > 0.01


def classical(X, y, weights=None, **options):
    weights = np.ones(len(y)) if weights is None else weights
    return jaxreg.posterior(flat_model(**options), X, y, weights=weights, variance_prior=JEFFREYS)


def test_a_flat_prior_gives_the_classical_intervals_and_weights_repeat_rows():
    X, y, _ = rows()
    counts = np.arange(30) % 3
    peer = sm.OLS(y.repeat(counts), with_ones(X.repeat(counts, axis=0))).fit()
    X[counts == 0], y[counts == 0] = np.nan, np.inf
    post = classical(X, y, counts)
    assert post.df == peer.df_resid
    assert np.isnan(post.log_evidence)
    assert_allclose(stacked(post.scale), peer.bse)
    assert_allclose(np.transpose([*map(stacked, post.interval(0.9))]), peer.conf_int(0.1))
    for noise in (True, False):
        expected = peer.get_prediction(with_ones(NEW)).conf_int(obs=noise, alpha=0.1)
        assert_allclose(np.transpose(post.predictive(NEW, noise=noise).interval(0.9)), expected)


@pytest.mark.parametrize("offset", [0, 1000])
def test_dependent_columns_leave_infinite_only_what_they_do_not_identify(offset):
    X, y, _ = rows()
    X[:, 2] = np.arange(30) % 2 + offset
    X[:, 3] = 1 - X[:, 2]
    with pytest.warns(UserWarning, match="RANK_DEFICIENT"):
        post = classical(X, y)
    peer = sm.OLS(y, with_ones(X[:, :3])).fit()
    assert post.df == peer.df_resid
    assert_allclose(stacked(post.scale), [*peer.bse[:2], np.inf, np.inf, np.inf])
    assert_array_equal(np.isnan(stacked(post.sample(KEY))), [False, False, True, True, True])
    assert_array_equal(np.diag(post.cov)[2:], np.inf)

    new = X[:5].copy()
    new[4, 3] += 1e-3
    expected = peer.get_prediction(with_ones(new[:4, :3])).se_obs
    assert_allclose(post.predictive(new).scale, [*expected, np.inf])


def test_moments_are_infinite_where_the_degrees_of_freedom_are_too_few():
    X, y, _ = rows()
    post = classical(X, y, np.arange(30) < 7)
    assert post.ok
    assert np.isfinite(stacked(post.scale)).all()
    assert_array_equal([stacked(post.stddev), np.diag(post.cov)], np.inf)

    with pytest.warns(UserWarning, match="no degrees of freedom"):
        post = classical(X, y, np.arange(30) < 5)
    assert post.df == 0
    assert_array_equal(stacked(post.interval(0.9)[1]), np.inf)
    assert_array_equal(post.predictive(NEW).interval(0.9)[0], -np.inf)


def standard_errors(X, y, intercept=True):
    """The classical standard errors, the intercept's first."""
    p = X.shape[1]
    model = gaussian(1.0, np.where(np.arange(10) < p, np.inf, 1), intercept=intercept)
    post = jaxreg.posterior(model, **padded((82, 10), X, y), variance_prior=JEFFREYS)
    return np.roll(stacked(post.scale), intercept)[: p + intercept]


NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.parametrize("name", [*NIST, *(f"Wampler{index}" for index in range(1, 6))])
def test_standard_errors_match_nist(reference, name):
    certified = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = np.loadtxt(reference / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] if name == "Longley" else table[:, 1:] ** np.arange(1, certified["degree"] + 1)
    found = standard_errors(X, table[:, 0], certified["intercept"])
    exact_fit = not any(certified["stderr"])
    rtol = 1e-6 if name == "Filip" else 1e-10
    assert_allclose(found, certified["stderr"], rtol=rtol, atol=1e-11 * exact_fit)


def test_standard_errors_match_the_prostate_table(reference):
    table = np.loadtxt(reference / "prostate.csv", delimiter=",", skiprows=1)
    published = json.loads((reference / "published.json").read_text())["prostate"]["least_squares"]
    X, train = stats.zscore(table[:, :8], ddof=1), table[:, 9] == 1
    assert_allclose(standard_errors(X[train], table[train, 8]), published["stderr"], atol=0.005)


def test_the_intercept_is_as_uncertain_at_any_offset(dtype):
    X, y, _ = rows()
    for offset in (100, 10_000):
        moved = (X + offset).astype(dtype)
        post = jaxreg.posterior(MODEL, moved, y, weights=np.ones(30))
        stddev = post.predictive(moved.mean(axis=0, dtype=float)[None]).stddev
        assert stddev.dtype == post.log_evidence.dtype == dtype
        assert_allclose(stddev, 0.7 * np.sqrt(1 + 1 / 30), rtol=100 * np.finfo(dtype).eps)


def assert_the_prior_is_kept_outside_the_span(shape, common_shape, dtype):
    X, y, _ = (array.astype(np.float32).astype(float) for array in rows(shape))
    outside = np.linalg.svd(X)[2][-1]
    new = np.vstack([outside, X[:2]])
    rtol, vaguest = (1e-9, 1e9) if dtype is np.float64 else (1e-3, 1e3)
    for scale in (3.0, vaguest):
        post = jaxreg.posterior(gaussian(0.5, scale, intercept=False), **padded(common_shape, X, y))
        log_evidence, variance = precise_process(X, y, 0.5, scale, new)
        assert_allclose(variance[0], scale**2)
        assert_allclose(post.predictive(new, noise=False).variance, variance, rtol=rtol)
        assert_allclose(post.log_evidence, log_evidence, atol=rtol)


def test_the_variance_outside_the_span_of_the_data_is_the_priors(dtype):
    assert_the_prior_is_kept_outside_the_span((8, 20), (10, 20), dtype)


def test_the_variance_outside_the_span_of_wide_data_is_the_priors(float32_mode):
    assert_the_prior_is_kept_outside_the_span(WIDE, WIDE, np.float32)


def test_wide_data_keeps_the_variances_that_the_data_pin_down(float32_mode):
    X, y, _ = (array.astype(np.float32).astype(float) for array in rows(WIDE))
    X[:, 0] *= 2**10
    X[5], X[:, -1] = 0, [0, 0, 0, 0, 0, 1]  # A short column that alone explains one row.
    post = jaxreg.posterior(gaussian(0.5, 1000.0, intercept=False), **padded(WIDE, X, y))
    _, variance = precise_process(X, y, 0.5, 1000.0, np.eye(130)[[0, 1, -1]])
    assert_allclose(np.square(post.stddev.coef)[[0, 1, -1]], variance, rtol=1e-4)


def test_bishops_evidence_against_polynomial_order_matches_mpmath(reference, dtype):
    x, t = np.loadtxt(reference / "bishop_curvefitting.csv", delimiter=",", skiprows=1).T
    noise = 11.1**-0.5
    for scale in (5e-3**-0.5, noise * np.exp(9)):
        for order in range(10):
            X = x[:, None] ** np.arange(order + 1)
            post = jaxreg.posterior(
                gaussian(noise, scale, intercept=False), **padded((10, 20), X, t)
            )
            expected, _ = precise_process(X, t, noise, scale, X[:1])
            assert_allclose(post.log_evidence, expected, atol=1e-9 if dtype is np.float64 else 0.01)


def test_extreme_units_only_rescale_the_answer(float32_mode):
    X, y, _ = rows()
    expected, units = stacked(classical(X, y).scale), np.array([1e-15, 1.0, 1e-4, 1e15])
    for unit in (1e-20, 1e20):
        found = stacked(classical(X * units, y * unit).scale)
        assert_allclose(found, expected * unit / np.append(units, 1), rtol=1e-4)


def test_a_model_of_only_an_intercept_gives_the_standard_error_of_the_mean():
    y = rows()[1]
    post = classical(np.zeros((30, 0)), y)
    assert_allclose(
        [post.mean.intercept, post.scale.intercept, post.df], [y.mean(), stats.sem(y), 29]
    )


def test_a_wide_prior_that_is_not_proper_is_reported():
    X, y, weights = rows(WIDE)
    with pytest.warns(UserWarning, match="RANK_DEFICIENT"):
        post = jaxreg.posterior(
            gaussian(1.0, np.full(130, np.inf), np.zeros(130)), X, y, weights=weights
        )
    assert_array_equal(stacked(post.stddev), np.inf)
    assert post.log_evidence == np.inf


def test_it_prints_briefly_and_pickles_under_its_public_name():
    X, y, weights = rows()
    post = jaxreg.posterior(MODEL, X, y, weights=weights)
    assert repr(post).startswith("Posterior(coef=[")
    assert repr(post).endswith(f"log_evidence={post.log_evidence:.4f}, status=OK)")
    assert type(post).__module__ == "jaxreg"
    assert_array_equal(pickle.loads(pickle.dumps(jax.device_get(post))).cov, post.cov)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.full(TALL, np.nan)}, r"X\[0, 0\] is nan"),
        ({"y": np.full(30, np.inf)}, r"y\[0\] is inf"),
        ({"y": np.zeros((30, 1))}, r"y has shape \(30, 1\)"),
        ({"weights": np.zeros(30)}, "all zero"),
        ({"weights": -np.ones(30)}, r"weights\[0\] is -1"),
        ({"model": gaussian(0.0, SCALES, LOCS)}, "likelihood.scale is 0"),
        ({"model": gaussian(1.0, -SCALES, LOCS)}, r"prior.scale\[0\] is -2"),
        ({"model": jaxreg.Model(likelihoods.Poisson())}, "approximate=True"),
        ({"model": jaxreg.Model(MODEL.likelihood, priors.Laplace(scale=1.0))}, "sampler"),
        ({"model": jaxreg.Model(likelihoods.Poisson()), "variance_prior": JEFFREYS}, "integrated"),
        ({"variance_prior": 1.0}, "must be a priors.InverseGamma"),
        ({"variance_prior": priors.InverseGamma(scale=[1, 2])}, "must be a scalar"),
        (
            {"model": flat_model(), "variance_prior": priors.InverseGamma(scale=-1)},
            "variance_prior.scale is -1",
        ),
        ({"approximate": "yes"}, "True or False"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, message):
    arguments = dict(zip(["X", "y", "weights"], rows(), strict=True), model=MODEL)
    with pytest.raises(ValueError, match=message):
        jaxreg.posterior(**{**arguments, **change})


def test_methods_refuse_what_does_not_match():
    X, y, _ = rows()
    post = classical(X, y)
    assert post.status == Status.OK
    for call, message in [
        (lambda: post.predictive(X[:, :2]), "X has 2 columns"),
        (lambda: post.predictive(NEW, noise=0.5), "True or False"),
        (lambda: post.predictive(NEW, likelihood=likelihoods.Poisson()), "only Normal"),
        (lambda: post.interval(95), "between 0 and 1"),
        (lambda: post.log_prob(Params(np.zeros(3), 0.0)), "one coefficient for each column"),
        (lambda: post.log_prob(Params(np.zeros(4))), "no intercept"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
