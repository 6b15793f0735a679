"""Folds of a wide ridge, which share one kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from selection_support import assert_gradient, gaussian, problem, refit

import jaxreg
from jaxreg import Status
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.solvers import kernel_folds
from jaxreg._src.solvers.solution import Penalty

N, P = 38, 230
X, Y, W = problem(N, P)
FOLD = np.repeat(range(4), [10, 10, 9, 9])
SCALES, LOC = np.random.default_rng(1).uniform(0.1, 1, (2, P))
GRID = np.geomspace(1e-3, 1e5, 5)


def validate(scale=0.3, X=X, y=Y, weights=W, loc=0.0, folds=4, intercept=True):
    model = gaussian(scale, loc, intercept=intercept)
    return jaxreg.cross_validate(model, X, y, weights=weights, folds=folds)


def refits(scale=0.3, X=X, y=Y, weights=W, loc=0.0):
    each = [refit(X, y, weights * (fold != FOLD), 1 / scale**2, loc) for fold in range(4)]
    return np.choose(FOLD, each)


def plain_loss(scale, X, y, weights, loc):
    """The mean loss by the normal equations, for JAX to differentiate."""
    rows, l2 = jnp.c_[X, jnp.ones(N)], jnp.append(jnp.ones(P) / scale**2, 0)

    def predict(train):
        hessian = (rows.T * train) @ rows + jnp.diag(l2)
        return rows @ jnp.linalg.solve(hessian, (train * y) @ rows + l2 * jnp.append(loc, 0))

    eta = jax.vmap(predict)(weights * (np.arange(4)[:, None] != FOLD))[FOLD, np.arange(N)]
    return jnp.average(-jax.scipy.stats.norm.logpdf(y, eta), weights=weights)


@jax.jit
def is_trusted(X, l2):
    splits = kernel_folds.Splits(jnp.arange(10, N)[None], jnp.arange(10)[None])
    return kernel_folds.attempt(Rows(X, jnp.asarray(Y), None), Penalty(l2=l2), True, splits)[1]


def test_the_kernel_serves_ordinary_data_and_gives_way_where_it_would_lose_digits():
    assert kernel_folds.serves(X.shape, Penalty(l2=np.ones(())))
    assert is_trusted(X, 1e-8)
    assert is_trusted(X + 1e6, 1.0)
    assert not is_trusted(X * np.r_[1e6, np.ones(P - 1)], 1.0)
    assert not is_trusted(X + 1e5 * (np.arange(N) < 10)[:, None], 1.0)


@pytest.mark.parametrize("shape", [1.0, SCALES], ids=["scalar", "vector"])
def test_one_fit_and_a_sweep_equal_refits(shape, dtype):
    rtol = 1e-10 if dtype is np.float64 else 1e-4
    expected = np.array([refits(scale * shape, loc=LOC) for scale in GRID])
    swept = jax.vmap(lambda scale: validate(scale * shape, loc=LOC))(GRID)
    assert_allclose(swept.predictions, expected, atol=rtol * np.abs(expected).max())
    one = validate(GRID[1] * shape, loc=LOC)
    assert_allclose(one.predictions, expected[1], atol=rtol * np.abs(expected).max())
    assert swept.ok.all()


def test_masks_without_an_intercept_equal_kernel_ridge():
    train, test = np.random.default_rng(0).random((2, 3, N)) < 0.6
    kernel = X @ X.T * 0.3**2
    eta = [kernel[:, t] @ np.linalg.solve(kernel[t][:, t] + np.diag(1 / W[t]), Y[t]) for t in train]
    result = validate(folds=(train, test), intercept=False)
    assert_allclose(result.predictions, np.ma.array(eta, mask=~test).mean(0).filled(np.nan), 1e-10)


def test_absent_rows_reach_neither_the_predictions_nor_the_gradient():
    absent = np.isin(range(N), [0, 15, 16, 37])
    data = np.where(absent[:, None], np.nan, X), np.where(absent, np.inf, Y), W * ~absent
    folds = np.arange(4)[:, None] == FOLD
    found = validate(0.3, *data, folds=folds).predictions
    assert_allclose(found[~absent], refits(weights=data[2])[~absent], 1e-10)
    slopes = jax.grad(lambda X, y: validate(0.3, X, y, data[2], folds=folds).mean, (0, 1))(
        *data[:2]
    )
    expected = jax.grad(plain_loss, (1, 2))(0.3, X, Y, data[2], 0 * LOC)
    for slope, other in zip(slopes, expected, strict=True):
        assert_allclose(slope, other, atol=1e-11)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_wild_held_out_row_leaves_no_trace_in_its_own_fold(intercept, dtype):
    options = {"folds": FOLD[None] == 0, "intercept": intercept}
    expected = validate(**options).predictions[1:10]
    across_range = float(np.finfo(dtype).max) ** np.array([0.02, 0.1, 0.25, 0.49, 0.9])
    for size in (*np.geomspace(10, 1e7, 40), *across_range):
        wild_X, wild_y = X.copy(), Y.copy()
        wild_X[0, 1] = wild_y[0] = size
        for data in ((wild_X, Y), (X, wild_y)):
            found = validate(0.3, *data, **options).predictions[1:10]
            assert_allclose(found, expected, atol=np.finfo(dtype).eps ** 0.45)


def test_what_the_kernel_cannot_resolve_is_refitted_with_its_gradient():
    huge = X * np.r_[1e6, np.ones(P - 1)]
    assert_allclose(validate(X=huge).predictions, refits(X=huge), 1e-7)
    assert_gradient(lambda scale: validate(scale, huge).mean, (0.3,), rtol=1e-4)


def test_free_columns_and_bad_values_keep_their_statuses():
    free = np.where(np.arange(P) < 2, np.inf, SCALES)
    assert_allclose(validate(free).predictions, refits(free), 1e-9)
    with pytest.warns(UserWarning, match="RANK_DEFICIENT"):
        validate(np.inf)
    swept = jax.vmap(validate)(np.array([0.3, -1.0, np.nan, 1.0, 2.0]))
    assert swept.status.tolist() == [0, Status.INVALID_INPUT, Status.INVALID_INPUT, 0, 0]
    assert_allclose(swept.predictions[0], refits(), 1e-10)
    with pytest.raises(ValueError, match="X"):
        validate(X=np.where(X[3, 4] == X, np.nan, X))


def test_batches_of_targets_and_of_weights_equal_refits():
    targets, weights = np.array([Y, X[:, 5], -Y]), np.array([W, W**2, 1 / W])
    found = jaxreg.sweep(lambda y, scale: validate(scale, y=y).predictions, targets, GRID[:2])
    assert_allclose(found, [[refits(s, y=y) for s in GRID[:2]] for y in targets], atol=1e-10)
    found = jax.vmap(lambda w: validate(weights=w).predictions)(weights)
    assert_allclose(found, [refits(weights=w) for w in weights], 1e-10)


@pytest.mark.parametrize("scale", [0.3, SCALES], ids=["scalar", "vector"])
def test_two_derivatives_in_every_input_equal_those_of_the_normal_equations(scale):
    point = scale, X, Y, W, LOC
    rng = np.random.default_rng(0)
    move = tuple(rng.normal(size=np.shape(leaf)) for leaf in point)

    def derivatives(loss):
        return jax.jit(lambda *at: jax.jvp(jax.grad(loss, range(5)), at, move))(*point)

    found, expected = derivatives(lambda *at: validate(*at).mean), derivatives(plain_loss)
    for mine, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(mine, other, atol=1e-9 * np.abs(other).max())


def test_a_sweep_of_slopes_under_weak_priors_keeps_its_digits_in_float32():
    grid = np.array([0.01, 1.0, 30.0])
    expected = jax.vmap(jax.grad(plain_loss), (0, None, None, None, None))(grid, X, Y, W, 0 * LOC)
    with jax.enable_x64(False):
        found = jax.vmap(jax.grad(lambda scale: validate(scale).mean))(np.float32(grid))
    assert_allclose(found, expected, 2e-3)


def test_tuning_ends_where_the_refits_are_best():
    signal = X.mean(axis=1) + np.random.default_rng(1).normal(size=N)
    tuned = jaxreg.tune(gaussian, 1.0, X, signal, weights=W, by=4)
    loss, slope = jax.value_and_grad(plain_loss)(tuned.value, X, signal, W, 0 * LOC)
    assert_allclose(tuned.objective, loss, 1e-10)
    assert abs(slope * tuned.value) < 1e-8
    assert 1e-3 < tuned.value < 10
