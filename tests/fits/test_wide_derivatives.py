"""Derivatives of ridge on more columns than rows keep their digits under a weak penalty."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import some_slow

import jaxreg
from jaxreg import Model, likelihoods, priors

N = 20


def data(design, p):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(N, p)) + 1, rng.normal(size=N), rng.uniform(0.5, 2, N)
    if design == "units":
        X *= np.geomspace(0.1, 10, p)
    if design == "repeated row":
        X[1] = X[0]
    return X, y, weights


def by_kernel(X, y, weights, l2, free=0):
    """The intercept and the first `free` coefficients are the multipliers of constraints."""
    border, Z = jnp.c_[jnp.ones(N), X[:, :free]], X[:, free:]
    corner = jnp.zeros((1 + free, 1 + free))
    system = jnp.block([[Z @ Z.T + jnp.diag(l2 / weights), border], [border.T, corner]])
    solved = jnp.linalg.solve(system, jnp.append(y, corner[0]))
    return jnp.append(solved[N:], solved[:N] @ Z)


def by_ridge(X, y, weights, l2, free=0):
    if free:
        prior = priors.Normal(scale=jnp.where(jnp.arange(X.shape[1]) < free, jnp.inf, l2**-0.5))
        fit = jaxreg.fit(Model(likelihoods.Normal(scale=1.0), prior), X, y, weights=weights)
    else:
        fit = jaxreg.ridge(X, y, l2, weights=weights)
    return jnp.where(fit.ok, jnp.append(fit.intercept, fit.coef), jnp.nan)


@partial(jax.jit, static_argnums=(0, 1))
def derivatives(estimate, free, *inputs):
    """For each input: a gradient, and the change of all the estimates along one direction."""
    estimate = partial(estimate, free=free)
    value, forward = jax.linearize(estimate, *inputs)
    waves = [np.cos(np.arange(a.size)).reshape(a.shape).astype(a.dtype) for a in (*inputs, value)]
    gradients = jax.linear_transpose(forward, *inputs)(waves.pop())
    alone = [np.stack([wave * (i == j) for j in range(4)]) for i, wave in enumerate(waves)]
    return list(zip(gradients, jax.vmap(forward)(*alone), strict=True))


def errors(inputs, free=0):
    """The worse of the two modes, for each of X, y, the weights and l2."""
    found = derivatives(by_ridge, free, *inputs)
    expected = derivatives(by_kernel, free, *map(np.float64, inputs))
    relative = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / np.linalg.norm(b), found, expected)
    return np.max(relative, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("l2", [1e-6, 1e-2, 1e4])
@pytest.mark.parametrize("design", ["plain", "units"])
@pytest.mark.parametrize("p", [30, 200])
def test_float32_derivatives_keep_three_digits_at_any_penalty(p, design, l2):
    inputs = [np.float32(leaf) for leaf in (*data(design, p), l2)]
    assert errors(inputs).max() < 1e-3


def test_an_overwhelming_penalty_leaves_its_tiny_gradient_in_y():
    X, y, _ = map(np.float32, data("plain", 30))
    l2 = np.float32(1e25)
    gradient = jax.grad(lambda y: jaxreg.ridge(X, y, l2).coef[0])(y)
    np.testing.assert_allclose(gradient * l2, X[:, 0] - X[:, 0].mean(), atol=1e-5)


@pytest.mark.parametrize("p", some_slow([30, 200], [200]))
def test_a_repeated_row_costs_no_digits_in_the_data(p):
    inputs = [np.float32(leaf) for leaf in (*data("repeated row", p), 1e-4)]
    assert errors(inputs)[:3].max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("p", [30, 200])
def test_free_columns_cost_no_digits_in_the_data(p):
    inputs = [np.float32(leaf) for leaf in (*data("plain", p), 1e-5)]
    assert errors(inputs, free=2)[:3].max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("p", [30, 200])
def test_float64_derivatives_are_exact_at_a_vanishing_penalty(p):
    assert errors([*data("plain", p), np.float64(1e-14)]).max() < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("l2", [1e-9, 1, 1e4])
def test_second_derivatives_are_exact(l2):
    X, y, weights = data("plain", 30)

    @partial(jax.jit, static_argnums=0)
    def hessian(estimate):
        def moved(h):
            inputs = X + h[0] * np.cos(X), y + h[1] * y**2, weights ** (1 + h[2]), l2 + h[3]
            return jnp.sin(estimate(*inputs)).sum()

        return jax.hessian(moved)(jnp.zeros(4))

    np.testing.assert_allclose(hessian(by_ridge), hessian(by_kernel), rtol=1e-7, atol=1e-12)


@pytest.mark.slow
def test_a_huge_column_does_not_hide_the_others():
    X, y, weights = data("plain", 30)
    X[:, 0] *= 1e7
    inputs = [np.float32(leaf) for leaf in (X, y, weights, 3)]
    found = derivatives(by_ridge, 0, *inputs)
    # So large a column is as good as free, which the reference can resolve.
    expected = derivatives(by_kernel, 1, *map(np.float64, inputs))
    for (gradient, _), (exact, _) in zip(found, expected, strict=True):
        assert np.linalg.norm(gradient - exact) < 1e-4 * np.linalg.norm(exact)


@pytest.mark.slow
def test_a_sweep_has_the_derivatives_of_the_noise_scale_at_both_ends():
    X, y, weights = data("plain", 200)
    grid = np.array([1e-2, 1, 1e2, 1e6])

    def noise(l2):
        intercept, coef = jnp.split(by_kernel(X, y, weights, l2), [1])
        return jnp.sqrt(weights @ jnp.square(y - X @ coef - intercept) / weights.sum())

    def fitted_noise(l2):
        fit = jaxreg.ridge(np.float32(X), np.float32(y), l2, weights=np.float32(weights))
        return fit.likelihood.scale

    found = jax.vmap(jax.grad(fitted_noise))(np.float32(grid))
    np.testing.assert_allclose(found, jax.vmap(jax.grad(noise))(grid), rtol=1e-4)
