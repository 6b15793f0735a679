"""Many similar columns add up the rounding of a float32 Gram matrix, which the rows must undo."""

import jax
import numpy as np
import pytest
from support import sparse_signal

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

pytestmark = pytest.mark.usefixtures("float32_mode")

GRID = np.geomspace(1e-3, 1e4, 8, dtype=np.float32)
SWEEP = jax.jit(jax.vmap(jaxreg.ridge, (None, None, 0)))


def similar_columns(correlation=0.99):
    return [part.astype(np.float32) for part in sparse_signal(2000, 400, correlation=correlation)]


def by_svd(X, y, l2):
    """The ridge coefficients and their derivatives in `l2`, in float64."""
    X, y = X.astype(float), y.astype(float)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    spectrum = values**2 + np.asarray(l2, float)[..., None]
    rotated = values * (y @ left) / spectrum
    return rotated @ right, -(rotated / spectrum) @ right


def error(found, expected):
    return (np.abs(found - expected).max(axis=-1) / np.abs(expected).max(axis=-1)).max()


@pytest.mark.parametrize("correlation", [0.9, 0.99])
def test_a_ridge_sweep_keeps_four_digits(correlation):
    X, y = similar_columns(correlation)
    fits = SWEEP(X, y, GRID)
    assert fits.ok.all()
    assert error(fits.coef, by_svd(X, y, GRID)[0]) < 1e-4


def test_a_sweep_tells_a_repeated_column_from_similar_ones():
    X, y = similar_columns()
    X[:, 7] = X[:, 3]
    grid = np.float32([0, *GRID[1:]])
    fits = SWEEP(X, y, grid)
    assert fits.status.tolist() == [Status.RANK_DEFICIENT] + 7 * [Status.OK]
    assert error(fits.coef[3:], by_svd(X, y, grid[3:])[0]) < 1e-4


@pytest.mark.slow
def test_the_derivative_in_the_penalty_keeps_four_digits():
    X, y = similar_columns()
    slopes = jax.jit(jax.vmap(jax.jacfwd(lambda l2: jaxreg.ridge(X, y, l2).coef)))(GRID)
    assert error(slopes, by_svd(X, y, GRID)[1]) < 2e-4


@pytest.mark.slow
def test_single_fits_posteriors_and_summaries_keep_four_digits():
    X, y = similar_columns()
    model = Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=1.0))
    expected = by_svd(X, y, 1.0)[0]
    assert error(jaxreg.fit(model, X, y).coef, expected) < 1e-4
    assert error(jaxreg.posterior(model, X, y).mean.coef, expected) < 1e-4
    assert error(jaxreg.summarize(X, y).fit(model).coef, expected) < 1e-4
    assert error(jaxreg.least_squares(X, y).coef, by_svd(X, y, 0.0)[0]) < 1e-4


def test_lanes_that_share_a_factor_each_get_their_own_fit():
    """More lanes need the rows than one group holds, in no order, with repeats and a bad one."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 4)) @ rng.normal(size=(4, 12))).astype(np.float32)
    y = (X[:, 0] + rng.normal(size=300)).astype(np.float32)
    grid = np.float32([*rng.permutation(np.geomspace(1e-3, 1e2, 60)), 1e-3, 1e-3, 0, -1])
    fits = SWEEP(X, y, grid)
    assert fits.status.tolist() == 62 * [Status.OK] + [Status.RANK_DEFICIENT, Status.INVALID_INPUT]
    expected, refined = by_svd(X, y, grid[:62])[0], grid[:62] < 0.05
    assert error(fits.coef[:62], expected) < 5e-4
    assert error(fits.coef[:62][refined], expected[refined]) < 1e-5
