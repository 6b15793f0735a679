"""Summaries, against the rows that they stand for."""

import functools
import pickle
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from posterior_support import JEFFREYS, dense, flat_model, gaussian, rows, stacked, with_ones
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import Status, Summary, likelihoods, priors, summarize

X, Y, WEIGHTS = rows()
MODEL = gaussian(0.7, 2.0, 0.3)


def part(start, stop, X=X, y=Y):
    """The summary of some rows, with the others as padding."""
    kept = (start <= np.arange(30)) & (np.arange(30) < stop)
    return summarize(np.where(kept[:, None], X, np.nan), y, weights=WEIGHTS * kept)


def assert_same(left, right):
    jax.tree.map(assert_array_equal, left, right)


def test_merging_is_exact_in_any_order_and_at_any_offset(dtype):
    eps = np.finfo(dtype).eps
    offset = dtype(1e-3 / eps)
    moved, y = (X + offset).astype(dtype), (Y + offset).astype(dtype)
    expected = dense(
        (moved - offset).astype(float), y - offset, WEIGHTS, 0.7, np.full(4, 0.25), 0.3
    )
    parts = [part(*ends, moved, y) for ends in [(0, 1), (1, 4), (4, 19), (19, 30)]]
    for order in [(0, 1, 2, 3), (3, 0, 2, 1)]:
        post = functools.reduce(Summary.merge, [parts[i] for i in order]).posterior(MODEL)
        assert post.mean.coef.dtype == dtype
        assert_allclose(post.mean.coef, expected.mean[:-1], atol=100 * eps)
        assert_allclose(post.cov[:-1, :-1], expected.cov[:-1, :-1], atol=100 * eps)
        assert_allclose(post.log_evidence, expected.log_evidence, rtol=100 * eps)


def test_a_weak_prior_shares_the_effect_among_dependent_columns(dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 8)).astype(dtype)
    X[:, :4], X[:, 5] = np.eye(4)[rng.integers(4, size=600)], X[:, 4]
    y = (X @ np.arange(8) + 3 * rng.standard_normal(600)).astype(dtype)
    centred = X.astype(float) - X.mean(axis=0, dtype=float)
    least_norm = np.linalg.pinv(centred, rcond=1e-10) @ y
    parts = map(summarize, np.split(X, 20), np.split(y, 20))
    summary, eps = functools.reduce(Summary.merge, parts), np.finfo(dtype).eps
    model = gaussian(1.0, eps**-0.5)
    post = summary.posterior(model)
    assert_allclose(summary.fit(model).coef, least_norm, atol=1e4 * eps)
    assert_allclose(post.mean.coef, least_norm, atol=1e4 * eps)
    assert_allclose(post.log_evidence, jaxreg.posterior(model, X, y).log_evidence, rtol=1e3 * eps)


def test_the_summary_of_no_rows_is_the_identity(dtype):
    summary, empty = part(0, 30, X + 1e3), summarize(X[:0], Y[:0])
    assert_same(part(0, 0), empty)
    assert_same(empty.merge(empty), empty)
    for nothing in (empty, part(0, 9).discount(0)):
        assert_same(nothing.merge(summary), summary)
        assert_same(summary.merge(nothing), summary)


def test_sequential_updating_is_a_scan_that_starts_at_the_prior_and_forgets():
    def update(summary, row):
        return summary.discount(0.9).merge(summarize(*row)), summary

    _, before = jax.lax.scan(update, summarize(X[:0], Y[:0]), (X[:, None], Y[:, None]))
    post = before.posterior(gaussian(0.7, 2.0, 0.3, intercept=False))
    assert post.ok.all()
    for n in (0, 2, 29):
        weights = 0.9 ** np.arange(n)[::-1]
        expected = dense(X[:n], Y[:n], weights, 0.7, np.full(4, 0.25), 0.3, intercept=False)
        assert_allclose(post.mean.coef[n], expected.mean)
        assert_allclose(post.cov[n], expected.cov, atol=1e-12)
        assert_allclose(post.log_evidence[n], expected.log_evidence, atol=1e-12)
    last = jax.tree.map(lambda leaf: leaf[-1], before)
    batch = before.discount(0.5).merge(part(0, 30))
    alone = last.discount(0.5).merge(part(0, 30))
    jax.tree.map(lambda many, one: assert_allclose(many[-1], one, atol=1e-12), batch, alone)


def test_a_summary_keeps_columns_that_a_gram_matrix_would_lose():
    powers = np.linspace(1, 1.02, 30)[:, None] ** np.arange(1, 5)
    assert np.linalg.cond(with_ones(powers)) > 1e9
    summary = part(0, 11, powers).merge(part(11, 30, powers))
    post = summary.posterior(flat_model(), variance_prior=JEFFREYS)
    direct = jaxreg.posterior(flat_model(), powers, Y, weights=WEIGHTS, variance_prior=JEFFREYS)
    assert_allclose(stacked(post.mean), stacked(direct.mean), rtol=1e-5)
    assert_allclose(stacked(post.scale), stacked(direct.scale), rtol=1e-5)

    repeated = X[:, [0, 1, 2, 2]]
    with pytest.warns(UserWarning, match="RANK_DEFICIENT"):
        post = (
            part(0, 11, repeated)
            .merge(part(11, 30, repeated))
            .posterior(flat_model(), variance_prior=JEFFREYS)
        )
    assert_allclose(post.mean.coef[2], post.mean.coef[3])
    assert_array_equal(np.isinf(stacked(post.scale)), [False, False, True, True, False])


def test_the_lasso_from_a_summary_has_the_value_and_the_slope_of_scikit_learns():
    def peer(X):
        lasso = Lasso(alpha=5 / WEIGHTS.sum(), tol=1e-14).fit(X, Y, sample_weight=WEIGHTS)
        return np.append(lasso.coef_, lasso.intercept_)

    def own(X):
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=0.2))
        return summarize(X, Y, weights=WEIGHTS).fit(model).params

    line = rows(seed=1)[0]
    value, slope = jax.jit(lambda X: jax.jvp(own, (X,), (line,)))(X)
    assert 0 < np.count_nonzero(value.coef) < 4
    assert_allclose(stacked(value), peer(X))
    difference = (peer(X + 1e-6 * line) - peer(X - 1e-6 * line)) / 2e-6
    assert_allclose(stacked(slope), difference, rtol=1e-5)


class Quadratic(NamedTuple):
    """A user's prior."""

    precision: float

    def log_prob(self, coef):
        return -self.precision * jnp.sum(coef**2) / 2


@pytest.mark.slow
def test_a_users_prior_is_fitted_and_differentiated_too():
    def own(y):
        return summarize(X, y, weights=WEIGHTS).fit(jaxreg.Model(MODEL.likelihood, Quadratic(3.0)))

    line = rows(seed=1)[1]
    value, slope = jax.jit(lambda y: jax.jvp(lambda y: own(y).params, (y,), (line,)))(Y)
    for found, y in [(value, Y), (slope, line)]:
        assert_allclose(stacked(found), dense(X, y, WEIGHTS, 0.7, np.full(4, 3)).mean, atol=1e-7)


def test_rounding_does_not_add_up_over_a_long_float32_stream(float32_mode):
    rng, traces, count = np.random.default_rng(0), [], 50_000
    stream = (rng.standard_normal((count, 1, 4)) + 1000).astype(np.float32)
    stream[..., 3] = 1000
    targets = (stream @ [1, -2, 0.5, 0.5] + rng.standard_normal((count, 1))).astype(np.float32)

    def update(summary, chunk):
        traces.append(None)
        return summary.merge(summarize(*chunk, weights=[0.1])), None

    summary, _ = jax.lax.scan(update, summarize(stream[0, :0], targets[0, :0]), (stream, targets))
    assert len(traces) == 1
    centred, weights = stream[:, 0].astype(float) - 1000, np.full(count, 0.1)
    expected = dense(centred, targets[:, 0], weights, 0.7, np.full(4, 0.25), 0.3)
    post = summary.posterior(MODEL)
    assert_allclose(post.mean.coef, expected.mean[:-1], rtol=2e-6)
    assert_allclose(np.diag(post.cov)[:-1], np.diag(expected.cov)[:-1], rtol=2e-6)
    assert_allclose(post.log_evidence, expected.log_evidence, rtol=2e-6)


def test_invalid_traced_values_spoil_whatever_is_fitted_from_them():
    spoiled = jax.jit(lambda weights: summarize(X, Y, weights=weights))(-WEIGHTS)
    merged = part(0, 30).merge(spoiled)
    for summary in (merged, jax.jit(part(0, 30).discount)(-1.0)):
        assert jax.jit(Summary.posterior)(summary, MODEL).status == Status.INVALID_INPUT
    with pytest.raises(ValueError, match="its rows were invalid"):
        merged.posterior(MODEL)


def test_it_prints_briefly_and_pickles_under_its_public_name():
    summary = part(0, 30)
    assert repr(summary) == f"Summary(total={WEIGHTS.sum():.4f}, features=4)"
    stored = pickle.dumps(jax.device_get(summary))
    assert b"_src" not in stored
    assert_same(pickle.loads(stored).merge(summary), summary.merge(summary))


def test_a_summary_stored_by_the_first_release_still_works():
    # This is `part(0, 20)`, pickled by 0.1.0. Never write the file anew.
    stored = pickle.loads((Path(__file__).parent / "stored" / "summary-0.1.0.pickle").read_bytes())
    post = stored.merge(part(20, 30)).posterior(MODEL)
    expected = dense(X, Y, WEIGHTS, 0.7, np.full(4, 0.25), 0.3)
    assert_allclose(stacked(post.mean), expected.mean)
    assert_allclose(post.log_evidence, expected.log_evidence)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: part(0, 30, X * np.inf), r"X\[0, 0\] is inf"),
        (lambda s: part(0, 30, X, Y * np.nan), r"y\[0\] is nan"),
        (lambda s: summarize(X, Y, weights=-WEIGHTS), r"weights\[0\] is -"),
        (lambda s: summarize(np.zeros((1, 10**5)), [0.0]), "call fit or posterior on the rows"),
        (lambda s: s.merge(X), "must be a Summary"),
        (lambda s: s.merge(summarize(X[:0, :2], Y[:0])), "4 and 2 columns"),
        (lambda s: s.discount(-0.5), "factor is -0.5"),
        (lambda s: s.discount([0.5, 0.9]), "must be a scalar"),
        (lambda s: s.discount(0).posterior(MODEL), "no rows"),
        (lambda s: s.fit(X), "must be a jaxreg.Model"),
        (lambda s: s.fit(jaxreg.Model(likelihoods.Poisson())), "on the rows"),
        (lambda s: s.fit(gaussian(WEIGHTS, 1.0)), r"weights=1 / scale\*\*2"),
        (lambda s: s.posterior(gaussian(1.0, -1.0)), "prior.scale is -1"),
        (lambda s: s.posterior(jaxreg.Model(MODEL.likelihood, Quadratic(1.0))), "on the rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(part(0, 30))
