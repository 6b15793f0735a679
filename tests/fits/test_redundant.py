"""Least squares on many columns, of which some are combinations of the others."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import Status
from jaxreg._src.linalg import factor, symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import gram_moments, make_design

N, KEPT, P = 400, 66, 72
FIT = jax.jit(jaxreg.least_squares)


def frame(seed, *, units=1.0):
    """Independent columns, and the matrix that makes all the columns from them, exactly."""
    rng = np.random.default_rng(seed)
    kept = np.round(8 * rng.normal(size=(N, KEPT)))
    levels = [np.eye(4)[rng.integers(4, size=N)] for _ in range(2)]
    kept[:, :6] = np.hstack([level[:, :3] for level in levels])
    mixture = np.eye(KEPT, P)
    mixture[:3, 66] = mixture[3:6, 67] = -1  # Each category's last level, less one.
    mixture[10, 68] = mixture[10, 69] = 1  # Two repeats, and a sum that overlaps them.
    mixture[[10, 11, 12], 70] = 1, -2, 4  # The last column is empty.
    mixture[20:40] *= units
    y = kept[:, :12].sum(axis=1) + rng.normal(size=N)
    return kept, mixture[:, rng.permutation(P)], y


def least_norm(kept, mixture, y, weights):
    root = np.sqrt(weights)
    unique = np.linalg.lstsq(np.c_[kept, np.ones(N)] * root[:, None], y * root)[0]
    return mixture.T @ np.linalg.solve(mixture @ mixture.T, unique[:-1])


@pytest.mark.parametrize("units", [1.0, 2.0**-30, 2.0**30])
@pytest.mark.parametrize("seed", range(3))
def test_the_fit_is_the_one_of_least_norm_in_any_units(seed, units, dtype):
    kept, mixture, y = frame(seed, units=units)
    weights = np.random.default_rng(seed).integers(3, size=N).astype(dtype)
    X, y = (kept @ mixture).astype(dtype), y.astype(dtype)
    fit, size = FIT(X, y, weights=weights), np.abs(mixture).max(axis=0)
    expected = least_norm(kept, mixture, y.astype(float), weights.astype(float))
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.coef * size, expected * size, atol=200 * np.finfo(dtype).eps)


@jax.jit
def gives_way_to_the_svd(X, y):
    design = make_design(Rows(X, y, None), True)
    return factor._drop_redundant(design, *symmetric.equilibrate(gram_moments(design).gram))[1]


def test_exact_dependences_need_no_svd(dtype):
    kept, mixture, y = frame(0)
    assert not gives_way_to_the_svd((kept @ mixture).astype(dtype), y.astype(dtype))


@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9])
def test_a_column_that_is_only_nearly_redundant_is_kept(gap):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(N, P)), rng.normal(size=P)
    X[:, 9] = X[:, 3] + gap * X[:, 9]
    fit = FIT(X, X @ coef, weights=np.ones(N))
    assert fit.ok
    assert_allclose(fit.coef, coef, atol=1e-14 / gap)


def test_more_redundant_columns_than_the_search_holds():
    rng = np.random.default_rng(0)
    half, y = rng.normal(size=(N, P // 2)), rng.normal(size=N)
    expected = least_norm(half, np.tile(np.eye(P // 2), 2), y, np.ones(N))
    assert_allclose(FIT(np.tile(half, 2), y, weights=np.ones(N)).coef, expected, atol=1e-14)


@pytest.mark.slow
def test_the_gradient_along_a_change_that_keeps_the_rank():
    kept, mixture, y = frame(0)
    turn = np.cos(np.arange(mixture.size)).reshape(mixture.shape)
    slope = jax.jit(jax.grad(lambda M: jaxreg.least_squares(kept @ M, y).coef @ turn[0]))(mixture)
    up, down = (least_norm(kept, mixture + h * turn, y, np.ones(N)) for h in (1e-6, -1e-6))
    assert_allclose(np.sum(slope * turn), (up - down) @ turn[0] / 2e-6, rtol=1e-6)
