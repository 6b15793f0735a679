"""A `vmap` over a fit equals a loop of fits, but shares their work."""

import math
import re
from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, Ridge
from support import SOLVERS, exact_fit, flat, plain, slow, some_slow, sparse_signal

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

# Out of order, with a repeat, no penalty at all, and one that zeroes everything.
GRID = np.array([3.0, 1e4, 25.0, 0.0, 60.0, 3.0, 1e-7])


def normal_under(prior, noise=1.0):
    return Model(likelihoods.Normal(scale=noise), prior)


SWEPT = {
    "ridge": (jaxreg.ridge, lambda s: (0, s)),
    "lasso": (jaxreg.lasso, lambda s: (s, 0)),
    "elastic_net": (lambda X, y, s: jaxreg.elastic_net(X, y, s, s / 2), lambda s: (s, s / 2)),
    "optax": (lambda X, y, s: SOLVERS["optax_l1"].run(X, y, s, s / 2), lambda s: (s, s / 2)),
}
SWEEPS = {name: jax.jit(jax.vmap(fit, (None, None, 0))) for name, (fit, _) in SWEPT.items()}


@pytest.mark.parametrize("name", some_slow(SWEPT, {"optax"}))
def test_a_sweep_in_any_order_gives_the_exact_fits(name):
    X, y = plain()
    exact = np.stack([exact_fit(X, y, *SWEPT[name][1](strength)) for strength in GRID])
    for order in (np.arange(len(GRID)), np.argsort(GRID), np.argsort(-GRID)):
        fits = SWEEPS[name](X, y, GRID[order])
        assert fits.ok.all()
        assert_allclose(flat(fits), exact[order], atol=1e-8)
        assert_array_equal(flat(fits) == 0, exact[order] == 0)


@pytest.mark.parametrize("bad", [np.nan, -1.0, np.inf])
@pytest.mark.parametrize("name", SWEPT)
def test_a_bad_penalty_spoils_its_own_lane_alone(name, bad):
    clean = SWEEPS[name](*plain(), GRID)
    for lane in (0, 2, 6):
        is_bad = np.arange(len(GRID)) == lane
        fits = SWEEPS[name](*plain(), np.where(is_bad, bad, GRID))
        assert_array_equal(fits.status, np.where(is_bad, Status.INVALID_INPUT, Status.OK))
        assert fits.steps[lane] <= clean.steps.max()
        assert_allclose(flat(fits), np.where(is_bad[:, None], np.nan, flat(clean)), atol=1e-8)


@pytest.mark.parametrize("name", SWEPT)
def test_traced_bad_data_spoils_every_lane(name):
    for part, value in [(0, np.nan), (0, np.inf), (1, np.nan), (1, -np.inf)]:
        data = plain()
        data[part][5] = value
        fits = SWEEPS[name](*data, GRID)
        assert (fits.status == Status.INVALID_INPUT).all()
        assert np.isnan(flat(fits)).all()


def test_concrete_bad_data_raises_in_a_sweep_that_has_no_jit():
    X, y = plain()
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[5, 1\] is nan"):
        jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(np.array([1.0, 2.0]))


def test_a_sweep_of_fits_predicts_for_every_lane():
    (X, y), new = plain(), plain(1)[0]
    fits = SWEEPS["lasso"](X, y, GRID)
    assert_allclose(fits.predict(new), flat(fits) @ np.c_[new, np.ones(40)].T)
    assert_allclose(fits.predictive(new).stddev[:, 0], np.std(fits.predict(X) - y, axis=1))
    assert re.fullmatch(r"Fit\(coef=float64\[7, 3\], intercept=.*, status=7 OK\)", repr(fits))


@pytest.mark.parametrize("name", [slow("ridge"), "lasso", slow("elastic_net"), slow("optax")])
def test_batches_of_data_and_targets_and_penalties_nest_and_keep_their_faults_apart(name):
    Xs = np.stack([plain(seed)[0] for seed in range(3)])
    ys = np.stack([plain(seed)[1] for seed in range(2)])
    Xs[2, 5, 1] = np.nan
    over_targets = jax.vmap(jax.vmap(SWEPT[name][0], (None, None, 0)), (None, 0, None))
    fits = jax.jit(jax.vmap(over_targets, (0, None, None)))(Xs, ys, GRID)
    loop = [[flat(SWEEPS[name](X, y, GRID)) for y in ys] for X in Xs]
    assert_allclose(flat(fits), loop, atol=1e-8)
    assert fits.ok[:2].all()
    assert (fits.status[2] == Status.INVALID_INPUT).all()


@pytest.mark.parametrize("name", ["ridge", slow("lasso")])
def test_a_bootstrap_by_weights_of_large_data_equals_fits_to_repeated_rows(name):
    X, y = sparse_signal(2_500, 240)[:2]
    counts = np.random.default_rng(0).poisson(size=(3, len(y)))
    fit = partial(SWEPT[name][0], X, y, 100.0)
    fits = jax.vmap(lambda weights: fit(weights=weights))(1.0 * counts)
    l1, l2 = SWEPT[name][1](100.0)
    for own, repeats in zip(flat(fits), counts, strict=True):
        rows = np.repeat(np.arange(len(y)), repeats)
        peer = Lasso(l1 / len(rows), tol=1e-12) if l1 else Ridge(l2)
        peer.fit(X[rows], y[rows])
        assert_allclose(own, np.r_[peer.coef_, peer.intercept_], atol=1e-7)


@pytest.mark.parametrize("prior", [slow(priors.Normal), priors.Laplace])
def test_sweep_crosses_noise_with_per_feature_scales_in_batches(prior):
    (X, y), noises = plain(), np.array([0.5, 2.0])
    scales = np.array([[0.1, 1, 0.01], [0.2, 2, 0.02], [np.inf, 0.01, 1]])

    def fit(noise, scale):
        return jaxreg.fit(normal_under(prior(scale=scale), noise), X, y)

    def exact(noise, scale):
        if prior is priors.Normal:
            return exact_fit(X, y, l2=(noise / scale) ** 2)
        return exact_fit(X, y, noise**2 / scale)

    fits = jaxreg.sweep(fit, noises, scales, batch_size=3)
    assert fits.ok.all()
    assert_allclose(flat(fits), [[exact(n, s) for s in scales] for n in noises], atol=1e-10)


def test_a_ridge_sweep_of_wide_data_runs_down_to_the_interpolant_of_least_norm():
    X, y = sparse_signal(20, 150)
    left, values, right = np.linalg.svd(X - X.mean(0))
    values, right = values[:19], right[:19]
    fits = SWEEPS["ridge"](X, y, GRID)
    expected = (values / (values**2 + GRID[:, None]) * (y @ left[:, :19])) @ right
    assert_allclose(fits.coef, expected, atol=1e-11)
    assert_array_equal(fits.status, np.where(GRID == 0, Status.RANK_DEFICIENT, Status.OK))


def largest_array(program):
    shapes = re.findall(r"tensor<([\dx]+)x[a-z]", program.as_text())
    return max(math.prod(map(int, shape.split("x"))) for shape in set(shapes))


@pytest.mark.parametrize("shape", [(300, 100), (100, 600)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "fit",
    [
        jaxreg.ridge,
        jaxreg.lasso,
        lambda X, y, s: jaxreg.fit(normal_under(priors.Normal(scale=s), noise=s * s), X, y),
        lambda X, y, s: jaxreg.fit(normal_under(priors.Laplace(scale=s), noise=s * s), X, y),
    ],
    ids=["ridge", "lasso", "Normal", "Laplace"],
)
def test_a_sweep_holds_one_matrix_and_not_one_for_each_penalty(fit, shape):
    lanes = 1000
    sweep = jax.jit(jax.vmap(fit, (None, None, 0)))
    program = sweep.lower(np.ones(shape), np.ones(shape[0]), np.ones(lanes))
    assert lanes * shape[1] <= largest_array(program) < lanes * min(shape) ** 2 / 4


@contextmanager
def compilations():
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("name", some_slow(SOLVERS, ["optax_flat", "optax_ridge"]))
def test_new_values_of_the_same_shape_do_not_compile_again(name):
    solver = SOLVERS[name]
    solver(*plain())
    with compilations() as events:
        solver._replace(l1=3, l2=np.float32(7))(*map(jax.device_put, plain(1)))
        assert not events
        jax.jit(lambda x: x + 1)(1.0)
        assert events


def test_a_new_function_under_vmap_does_not_compile_again():
    def path(X, y, grid):
        return jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(grid)

    path(*plain(), GRID)
    with compilations() as events:
        path(*plain(1), 2 * GRID)
    assert not events


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        (likelihoods.Normal(scale=1.0), priors.Normal),
        (likelihoods.Normal(scale=1.0), priors.Laplace),
        slow(likelihoods.Bernoulli(), priors.Normal),
        slow(likelihoods.Bernoulli(), priors.Laplace),
    ],
)
def test_an_empty_grid_gives_no_fits(likelihood, prior):
    def coef(scale):
        model = Model(likelihood, prior(scale=scale))
        return jaxreg.fit(model, np.ones((2_100, 300)), np.ones(2_100)).coef

    assert jax.eval_shape(jax.vmap(coef), np.ones(0)).shape == (0, 300)
