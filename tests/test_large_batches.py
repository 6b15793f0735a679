"""A lane's answer does not depend on how many lanes stand beside it.

XLA's kernels change at 4,096 entries, and jaxlib spreads a large batch of matrices over threads.
"""

import re

import jax
import numpy as np
import pytest
from support import slow

import jaxreg
from jaxreg import Model, likelihoods, priors

NOISE = likelihoods.Normal(scale=1.0)
VAGUE = Model(NOISE, priors.Normal(scale=1e9))


def with_copies(n, p):
    """Data whose Gram matrix and kernel are both singular, so that Cholesky gives NaN."""
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(n // 2, p // 2)), (2, 2))
    return X, X[:, 0] + 2 * rng.normal(size=n)


def least_norm(X, y):
    return np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())


@pytest.mark.parametrize("shape", [(200, 50), (50, 200)])
def test_a_long_sweep_of_tiny_ridges_on_copied_columns_is_the_least_norm_fit(shape):
    X, y = with_copies(*shape)
    fits = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(np.logspace(-20, -16, 100))
    assert (fits.status == jaxreg.Status.OK).all()
    expected = X @ least_norm(X, y)
    np.testing.assert_allclose(fits.coef @ X.T, np.tile(expected, (100, 1)), atol=1e-8)


def test_a_long_leave_one_out_sweep_on_copied_columns_follows_the_hat_matrix():
    X, y = with_copies(200, 50)
    A = np.column_stack([X[:, :25], np.ones(200)])
    hat = A @ np.linalg.pinv(A)
    expected = y - (y - hat @ y) / (1 - np.diag(hat))

    def predictions(scale):
        model = Model(NOISE, priors.Normal(scale=scale))
        return jaxreg.cross_validate(model, X, y, folds="loo").predictions

    found = jax.vmap(predictions)(np.logspace(8, 10, 100))
    np.testing.assert_allclose(found, np.tile(expected, (100, 1)), atol=1e-8)


def least_squares(X, y):
    found = jaxreg.least_squares(X, y)
    return found.coef, found.status


def logistic(X, y):
    found = jaxreg.fit(Model(likelihoods.Bernoulli()), X, 1.0 * (y > 0))
    return found.coef, found.status


def posterior(X, y):
    found = jaxreg.posterior(Model(NOISE), X, y)
    return found.stddev.coef, found.status


def leave_one_out(X, y):
    found = jaxreg.cross_validate(VAGUE, X, y, folds="loo")
    return found.mean, found.status


def ridge_gradient(X, y):
    return jax.grad(lambda y: jaxreg.ridge(X, y, 1e-18).predict(X)[0])(y), 0


@pytest.mark.parametrize(
    "verb", [least_squares, *map(slow, [logistic, posterior, leave_one_out, ridge_gradient])]
)
def test_full_rank_singular_and_invalid_lanes_keep_their_answers_among_hundreds(verb):
    singular, y = with_copies(40, 8)
    regular = np.random.default_rng(1).normal(size=singular.shape)
    few = np.stack([regular, singular, np.where(regular > 2, np.nan, regular)])
    mapped = jax.jit(jax.vmap(verb, (0, None)))
    (expected, status), many = mapped(few, y), mapped(np.tile(few, (301, 1, 1)), y)
    assert not np.isnan(expected[:2]).any()
    for lanes in (slice(3), slice(-3, None)):  # The first and the last of two overlapping batches.
        np.testing.assert_array_equal(many[1][lanes], status)
        np.testing.assert_allclose(many[0][lanes], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("data_outside", [True, False])
def test_many_data_sets_and_a_sweep_nest_either_way(data_outside):
    rng = np.random.default_rng(0)
    X, y, l2 = rng.normal(size=(70, 1000, 4)), rng.normal(size=(70, 1000)), np.array([1, 1e2, 1e4])
    data, penalty = (0, 0, None), (None, None, 0)
    inner, outer = (penalty, data) if data_outside else (data, penalty)
    mapped = jax.vmap(jax.vmap(jaxreg.ridge, inner), outer, int(data_outside))
    Z = (X - X.mean(axis=1, keepdims=True)).mT
    expected = np.linalg.solve(Z @ Z.mT + l2[:, None, None, None] * np.eye(4), Z @ y[..., None])
    np.testing.assert_allclose(mapped(X, y, l2).coef, expected[..., 0], atol=1e-12)


def leave_one_out_gradient(X, y):
    return jax.grad(lambda X: leave_one_out(X, y)[0])(X)


def batched_routines(verb, platform):
    """The factorisations and solves that get a stack of matrices, in a vmap of a vmap."""
    X, y = jax.ShapeDtypeStruct((3, 5, 40, 8), float), np.ones(40)
    mapped = jax.jit(jax.vmap(jax.vmap(lambda X: verb(X, y))))
    text = mapped.trace(X).lower(lowering_platforms=(platform,)).as_text()
    return re.findall(r"custom_call @(?:lapack|cusolver)_.* : \(tensor<(?:\d+x){3,}", text)


@pytest.mark.skipif(jax.__version_info__ >= (0, 11, 2), reason="Its batches cannot hang.")
@pytest.mark.parametrize("verb", [posterior, slow(leave_one_out_gradient), slow(ridge_gradient)])
def test_only_accelerators_factorise_in_batches(verb):
    assert not batched_routines(verb, "cpu")
    assert batched_routines(verb, "cuda")
    assert batched_routines(lambda X, _: jax.numpy.linalg.qr(X, mode="r"), "cpu")
