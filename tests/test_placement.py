"""Rows sharded over a mesh, and grids divided among its devices."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.linear_model import Lasso, Ridge
from support import slow

import jaxreg
from jaxreg import likelihoods, priors

# A shard has a prime number of rows, more than one block, and more than any summary has entries.
SHARD, P = 4111, 4
N = 4 * SHARD
KINDS = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda k: k.name)


def make_mesh(*kinds, shape=(4,), names=("rows",)):
    """Four accelerators if there are as many, else the four CPU devices of conftest.py."""
    devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
    return Mesh(np.reshape(devices[:4], shape), names, axis_types=kinds)


def shard(mesh, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("rows")))


def regression(n=N, p=P):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 1
    y = X[:, 0] - 2 * X[:, 1] + rng.standard_normal(n)
    return X, y, rng.uniform(0.5, 2, n)


def rows_that_move(program):
    """Whatever in a program holds all rows of a matrix, or sends as much as a shard's column."""
    collective = r"= (.*?) (?:all-\w+(?:-all)?|collective-\w+|reduce-scatter)(?:-start)?\("
    text = program.as_text()
    sent = [s for line in re.findall(collective, text) for s in re.findall(r"\[([\d,]+)\]", line)]
    assert sent, "The devices never communicate, so each has done all of the work."
    large = [shape for shape in sent if math.prod(map(int, shape.split(","))) >= SHARD]
    return large + re.findall(rf"\[(?:{N},[\d,]+|[\d,]+,{N})\]", text)


def gaussian(scale):
    return jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=scale))


def flat(params):
    return jnp.append(params.coef, params.intercept)


def with_ones(X):
    return jnp.column_stack([X, jnp.ones(len(X))])


def precision(X, weights, scale):
    return (with_ones(X).T * weights) @ with_ones(X) + jnp.diag(jnp.arange(P + 1) < P) / scale**2


def ridge(X, y, weights, scale):
    return flat(jaxreg.fit(gaussian(scale), X, y, weights=weights).params)


def ridge_by_hand(X, y, weights, scale):
    return jnp.linalg.solve(precision(X, weights, scale), (weights * y) @ with_ones(X))


def summarised(X, y, weights, scale):
    return flat(jaxreg.summarize(X, y, weights=weights).fit(gaussian(scale)).params)


def posterior(X, y, weights, scale):
    found = jaxreg.posterior(gaussian(scale), X, y, weights=weights)
    return flat(found.mean) + 100 * flat(found.stddev)


def posterior_by_hand(X, y, weights, scale):
    stddev = jnp.sqrt(jnp.diag(jnp.linalg.inv(precision(X, weights, scale))))
    return ridge_by_hand(X, y, weights, scale) + 100 * stddev


def lasso(X, y, weights, scale):
    def at(l1):
        return flat(jaxreg.lasso(X, y, l1, weights=weights).params)

    return jax.vmap(at)(np.array([50.0, 100.0]) / scale)


def lasso_by_hand(X, y, weights, scale):
    """At these penalties the support and the signs are the true ones."""
    design, signs = with_ones(X[:, :2]), jnp.array([1, -1, 0])
    pulls = (weights * y) @ design - jnp.outer(jnp.array([50, 100]) / scale, signs)
    active = jnp.linalg.solve((design.T * weights) @ design, pulls.T).T
    return jnp.zeros((2, P + 1)).at[:, [0, 1, P]].set(active)


def logistic(X, y, weights, scale):
    model = jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=scale))
    return flat(jaxreg.fit(model, X, y > -1, weights=weights, tol=1e-11).params)


def logistic_by_hand(X, y, weights, scale):
    def newton(_, params):
        mean = jax.nn.sigmoid(with_ones(X) @ params)
        gradient = (weights * (mean - (y > -1))) @ with_ones(X) + params.at[P].set(0) / scale**2
        return params - jnp.linalg.solve(precision(X, weights * mean * (1 - mean), scale), gradient)

    return jax.lax.fori_loop(0, 12, newton, jnp.zeros(P + 1))


def with_gradients(fn):
    def total(*args):
        value = fn(*args)
        return jnp.sin(value).sum(), value

    return jax.jit(jax.grad(total, (0, 1, 2, 3), has_aux=True))


BY_HAND = {
    ridge: with_gradients(ridge_by_hand),
    lasso: with_gradients(lasso_by_hand),
    logistic: with_gradients(logistic_by_hand),
    posterior: with_gradients(posterior_by_hand),
}
BY_HAND[summarised] = BY_HAND[ridge]


SHARDED = [
    (ridge, AxisType.Auto),
    (lasso, AxisType.Explicit),
    (logistic, AxisType.Auto),
    (summarised, AxisType.Auto),
    slow(ridge, AxisType.Explicit),
    slow(lasso, AxisType.Auto),
    slow(logistic, AxisType.Explicit),
    slow(posterior, AxisType.Auto),
    slow(posterior, AxisType.Explicit),
    slow(summarised, AxisType.Explicit),
]


@pytest.mark.parametrize(("fn", "kind"), SHARDED, ids=lambda value: getattr(value, "name", None))
def test_sharded_rows_stay_put_and_give_the_right_values_and_gradients(fn, kind):
    X, y, weights = regression()
    rows = np.arange(N) >= SHARD + 7  # The first device holds nothing but padding.
    padded = np.where(rows[:, None], X, np.nan), np.where(rows, y, np.nan), weights * rows
    args = *shard(make_mesh(kind), *padded), 0.05
    program = with_gradients(fn).lower(*args).compile()
    assert rows_that_move(program) == []

    (*slopes, by_scale), value = jax.device_get(program(*args))
    (*right_slopes, right_by_scale), right = BY_HAND[fn](X[rows], y[rows], weights[rows], 0.05)
    assert_allclose(value, right, rtol=1e-8)
    assert_allclose(by_scale, right_by_scale, rtol=1e-7)
    for slope, right_slope in zip(slopes, right_slopes, strict=True):
        assert_allclose(slope[rows], right_slope, rtol=1e-6, atol=1e-10)
        assert np.isfinite(slope).all()


def test_a_gather_of_the_rows_would_be_noticed():
    (X,) = shard(make_mesh(AxisType.Auto), regression()[0])
    assert rows_that_move(jax.jit(lambda X: jnp.linalg.qr(X, mode="r")).lower(X).compile())


def test_ill_conditioned_rows_are_refined_in_place_on_a_mesh_of_mixed_axes():
    mesh = make_mesh(AxisType.Explicit, AxisType.Auto, shape=(2, 2), names=("rows", "other"))
    X = np.linspace(1, 2, N)[:, None] ** np.arange(1, 7)
    y = np.cos(3 * X[:, 0]) + regression()[1] / 100
    program = jax.jit(jaxreg.least_squares).lower(*shard(mesh, X, y)).compile()
    assert rows_that_move(program) == []
    right = linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(program(*shard(mesh, X, y)).coef, right, rtol=1e-7)


def test_wide_sharded_rows_give_the_lasso_without_an_outer_jit():
    X, y, _ = regression(40, 300)
    mesh = make_mesh(AxisType.Explicit)
    rows = shard(mesh, X, y)
    fit = jaxreg.lasso(*rows, 8.0)
    peer = Lasso(8.0 / 40, tol=1e-14, max_iter=10**5).fit(X, y)
    assert_allclose(fit.coef, peer.coef_, atol=1e-8)
    assert_allclose(fit.predict(rows[0]), peer.predict(X), atol=1e-8)


@KINDS
def test_a_bad_value_on_any_device_is_named(kind):
    X, y, _ = regression(40)
    X[37, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[37, 2\] is nan"):
        jaxreg.l1_grid(*shard(make_mesh(kind), X, y))


def test_a_grid_of_any_length_is_divided_among_devices_and_differentiated():
    X, y, _ = regression(40)
    mesh, l2s = make_mesh(AxisType.Explicit), np.geomspace(0.1, 100, 7)

    def total(l2s):
        coef = jaxreg.sweep(lambda l2: jaxreg.ridge(X, y, l2), l2s, mesh=mesh).coef
        return coef.sum(), coef

    def peer(l2s):
        return np.array([Ridge(l2).fit(X, y).coef_ for l2 in l2s])

    slopes, coef = jax.jit(jax.grad(total, has_aux=True))(l2s)
    assert_allclose(coef, peer(l2s), rtol=1e-10)
    assert_allclose(slopes, (peer(l2s + 1e-4) - peer(l2s - 1e-4)).sum(axis=1) / 2e-4, rtol=1e-6)


def test_a_lasso_path_is_divided_among_devices_in_batches():
    X, y, _ = regression(40)
    l1s, mesh = np.geomspace(60, 0.1, 11), make_mesh(AxisType.Auto)
    fits = jaxreg.sweep(lambda l1: jaxreg.lasso(X, y, l1), l1s, mesh=mesh, batch_size=2)
    assert fits.ok.all()
    assert_allclose(fits.coef, [Lasso(l1 / 40, tol=1e-14).fit(X, y).coef_ for l1 in l1s], atol=1e-8)


@pytest.mark.slow
def test_a_gradient_on_explicit_axes_needs_no_outer_jit():
    data, mesh = regression(40), make_mesh(AxisType.Explicit)
    right = jax.grad(lambda scale: ridge_by_hand(*data, scale).sum())(0.5)
    rows = shard(mesh, *data)
    with jax.set_mesh(mesh):
        found = jax.grad(lambda scale: ridge(*rows, scale).sum())(0.5)
    assert_allclose(found, right, rtol=1e-8)


@pytest.mark.slow
def test_weighted_rows_on_explicit_axes_can_be_cross_validated():
    @jax.jit
    def score(X, y, weights):
        return jaxreg.cross_validate(gaussian(1.0), X, y, weights=weights).mean

    data = regression(40)
    assert_allclose(score(*shard(make_mesh(AxisType.Explicit), *data)), score(*data), rtol=1e-10)
