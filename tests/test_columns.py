"""Column reductions, on both sides of the sizes at which their method changes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg._src.linalg.columns import column_maxima, column_squares, column_sums


@pytest.mark.parametrize(("n", "p"), [(5, 8192), (5, 8193), (1024, 3), (1025, 3)])
def test_they_equal_numpys(n, p):
    X = np.random.default_rng(p).normal(size=(2, n, p)) - 3

    def reductions(X):
        return *column_sums(X, jnp.abs, lambda X: X - 1), column_squares(X), column_maxima(X)

    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(reductions))(X)
    expected = np.abs(X).sum(1), (X - 1).sum(1), (X * X).sum(1), X.max(1)
    np.testing.assert_allclose(np.array(found), expected, rtol=1e-14)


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
