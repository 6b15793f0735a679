"""Column reductions, on both sides of the sizes at which their method changes."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.columns import column_maxima, column_squares, column_sums
from jaxreg._src.linalg.design import make_design


@pytest.mark.parametrize(
    ("n", "p"), [(5, 8192), (5, 8193), (1024, 3), (1025, 3), (24, 2000), (61, 50_001), (25_007, 2)]
)
def test_they_equal_numpys(n, p):
    X = np.random.default_rng(p).normal(size=(2, n, p)) - 3
    y = X[0, :, 0]

    def reductions(X):
        rows = Rows(X, y, None)
        pair = column_sums(lambda rows: [jnp.abs(rows.X), rows.X - 1], rows)
        lone = column_sums(lambda rows: [rows.X * rows.y[:, None]], rows)
        return *pair, *lone, column_squares(X), column_maxima(X)

    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(reductions))(X)
    expected = np.abs(X).sum(1), (X - 1).sum(1), y @ X, (X * X).sum(1), X.max(1)
    np.testing.assert_allclose(np.array(found), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("n", "p"), [(1, 3), (7, 3), (100, 10), (1030, 7), (2200, 15), (12_288, 5), (30_011, 10)]
)
def test_short_rows_side_by_side_give_each_column_its_own_mean(n, p):
    X = np.random.default_rng(p).normal(size=(n, p)) + 10.0 ** np.arange(p)
    X[:, 1] = 0.1
    units = jax.jit(partial(make_design, intercept=True))(Rows(X, X[:, 0], None)).x_units
    np.testing.assert_allclose(units.shift, [math.fsum(column) / n for column in X.T], rtol=1e-14)
    assert not units.standardise(X)[:, 1].any()


def test_long_float32_sums_keep_their_digits_and_store_no_term():
    X = np.random.default_rng(0).uniform(1, 2, (3_000_000, 4)).astype(np.float32)
    rows = Rows(X, X[:, 0], None)
    sums = jax.jit(partial(column_sums, lambda rows: [rows.X * rows.X])).lower(rows).compile()
    np.testing.assert_allclose(sums(rows)[0], np.square(np.float64(X)).sum(axis=0), rtol=2e-6)
    assert sums.memory_analysis().temp_size_in_bytes < X.nbytes / 100


def test_a_ridge_on_long_rows_equals_the_kernel_formula():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(7, 9001)) + 1e3, rng.normal(size=7)
    with jax.enable_x64(True):
        fit = jaxreg.ridge(X, y, 50.0)
    centred = X - X.mean(axis=0)
    coef = np.linalg.solve(centred @ centred.T + 50 * np.eye(7), y - y.mean()) @ centred
    np.testing.assert_allclose(fit.coef, coef, rtol=0, atol=1e-13)
    np.testing.assert_allclose(fit.intercept, y.mean() - X.mean(axis=0) @ coef, rtol=1e-9)


def test_accelerators_reduce_long_rows_without_a_loop():
    def loops(platform):
        long = jax.ShapeDtypeStruct((5, 20_000), np.float32)
        exported = jax.export.export(jax.jit(column_squares), platforms=[platform])(long)
        return "stablehlo.while" in exported.mlir_module()

    assert [loops(platform) for platform in ("cpu", "cuda", "tpu")] == [True, False, False]
