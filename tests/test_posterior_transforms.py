"""Posteriors and summaries under `grad`, `vmap` and sharding."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from posterior_support import (
    JEFFREYS,
    check_derivatives,
    dense,
    gaussian,
    rows,
    stacked,
)
from scipy.linalg import hadamard

import jaxreg
from jaxreg import Status, priors


def digest(post, new):
    """One number that depends on the mean, the spread and the evidence."""
    predictive = post.predictive(new)
    return post.log_evidence + (predictive.mean * predictive.scale).sum()


@pytest.mark.slow
@pytest.mark.parametrize("wide", [False, True], ids=["tall", "wide"])
def test_two_derivatives_are_right_where_all_singular_values_tie(wide):
    X = hadamard(256)[1:7, 1:] if wide else hadamard(8)[:, 1:4]
    X, y = X.astype(float), np.sin(np.arange(len(X)))

    def fn(args):
        X, y, weights, hyper = args
        model, unknown = gaussian(*hyper[:3]), priors.InverseGamma(concentration=2, scale=hyper[3])
        return digest(jaxreg.posterior(model, X, y, weights=weights, variance_prior=unknown), X + 1)

    check_derivatives(fn, (X, y, np.ones(len(y)), np.array([0.7, 0.5, 0.1, 1.0])))


@pytest.mark.slow
def test_two_derivatives_are_right_over_several_blocks_of_rows():
    def fn(args):
        X, y, weights, hyper = args
        post = jaxreg.posterior(gaussian(*hyper), X, y, weights=weights)
        return jnp.log(post.stddev.coef).sum()

    check_derivatives(fn, (*rows((4_099, 3)), np.array([0.7, 0.05, 0.1])), rtol=1e-5)


@pytest.mark.slow
def test_two_derivatives_pass_through_summaries_of_short_rank():
    X, y, weights = rows((6, 3))

    def fn(args):
        X, y, weights, hyper = args
        old, new = (jaxreg.summarize(X[i::2], y[i::2], weights=weights[i::2]) for i in (0, 1))
        return digest(old.discount(hyper[3]).merge(new).posterior(gaussian(*hyper[:3])), X + 1)

    check_derivatives(fn, (X, y, weights, np.array([0.7, 0.5, 0.1, 0.9])))


@pytest.mark.slow
def test_a_second_derivative_through_a_scan_matches_finite_differences():
    X, y, _ = rows((12, 3))

    def total(scale):
        def add(running, batch):
            return running + digest(jaxreg.posterior(gaussian(0.7, scale), *batch), X), None

        return jax.lax.scan(add, 0.0, (X.reshape(2, 6, 3), y.reshape(2, 6)))[0]

    slope = jax.jit(lambda scale: jax.jvp(jax.grad(total), (scale,), (1.0,)))
    assert_allclose(slope(0.5)[1], (slope(0.50001)[0] - slope(0.49999)[0]) / 2e-5, rtol=1e-6)


@pytest.mark.slow
def test_each_lane_of_a_sweep_is_its_own_posterior_or_is_invalid():
    X, y, weights = rows((40, 32))  # Columns enough for the lanes to share a spectrum.
    post = jaxreg.sweep(
        lambda noise, scale: jaxreg.posterior(gaussian(noise, scale), X, y, weights=weights),
        np.array([0.5, 2.0]),
        np.array([0.1, -1.0, np.inf]),
    )
    assert_array_equal(post.status, [[Status.OK, Status.INVALID_INPUT, Status.OK]] * 2)
    assert repr(post).endswith("status=4 OK + 2 INVALID_INPUT)")
    for lane, precision in [(0, 100.0), (2, 0.0)]:
        expected = dense(X, y, weights, 2.0, np.full(32, precision))
        assert_allclose(post.log_evidence[1, lane], expected.log_evidence)
        assert_allclose(post.stddev.coef[1, lane] ** 2, np.diag(expected.cov)[:-1])
    assert np.isnan(post.log_evidence[:, 1]).all()
    assert np.isnan(stacked(post.stddev)[:, 1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_sharded_rows_give_the_same_answer_and_gradient_and_stay_where_they_are(kind):
    X, y, weights = rows((404, 3))
    X[:, 2] = X[:, 1] + 1e-3 * X[:, 2]  # This takes the path that reads the rows twice.
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(kind,), devices=jax.devices("cpu"))
    sharded = jax.device_put((X, y, weights), NamedSharding(mesh, PartitionSpec("rows")))

    def evidence(X, y, weights):
        model = gaussian(0.5, 100.0)
        if kind is AxisType.Explicit:
            return jaxreg.posterior(model, X, y, weights=weights).log_evidence
        return jaxreg.summarize(X, y, weights=weights).posterior(model).log_evidence

    program = jax.jit(jax.value_and_grad(evidence)).lower(*sharded).compile()
    value, gradient = program(*sharded)
    line, step = np.cos(np.arange(X.size)).reshape(X.shape), 1e-6
    ahead, here, behind = (
        dense(X + h * line, y, weights, 0.5, np.full(3, 1e-4)).log_evidence
        for h in (step, 0, -step)
    )
    assert_allclose(value, here, rtol=1e-10)
    assert_allclose(np.vdot(np.asarray(gradient), line), (ahead - behind) / 2 / step, rtol=1e-4)

    sent = re.findall(
        r"= (.*?) (?:all-\w+|collective-\w+|reduce-scatter)[\w-]*\(", program.as_text()
    )
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(sent))
    assert 0 < max(math.prod(map(int, shape.split(","))) for shape in shapes) < 101


def test_nothing_is_p_by_p_for_wide_data():
    def everything(X, y):
        post = jaxreg.posterior(gaussian(1.0, jnp.ones(50_000)), X, y, variance_prior=JEFFREYS)
        draw = post.sample(jax.random.key(0))
        return post.stddev, post.log_evidence, post.log_prob(draw), post.predictive(X).variance

    X, y = jax.ShapeDtypeStruct((200, 50_000), float), jax.ShapeDtypeStruct((200,), float)
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", jax.jit(everything).lower(X, y).as_text()))
    assert max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes) < 3 * 200 * 50_000
