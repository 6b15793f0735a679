"""Ridge on somewhat more columns than rows: by the kernel, or failing that by the Gram matrix."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import jaxreg

N, P = 150, 260


def data(largest):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P)) + 3
    y = X[:, :4].sum(axis=1) + rng.normal(size=N)
    X[:, 0] *= largest
    return X, y


def by_qr(X, y, l2):
    """The coefficients, as least squares on columns of unit length with the prior's rows below."""
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(l2) * np.eye(P)])
    length = np.linalg.norm(stacked, axis=0)
    q, r = linalg.qr(stacked / length, mode="economic")
    return linalg.solve_triangular(r, (y - y.mean()) @ q[:N]) / length


@pytest.mark.slow
@pytest.mark.parametrize("largest", [1, 1e3, 1e6, 1e15])
def test_a_sweep_is_exact_whatever_the_unit_of_a_column(largest, dtype):
    X, y = map(dtype, data(largest))
    grid = dtype([3, 100, 1e4])
    fits = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(grid)
    assert fits.ok.all()
    X, y = np.float64(X), np.float64(y)
    expected = np.array([by_qr(X, y, float(l2)) for l2 in grid])
    atol = 1e-10 if dtype is np.float64 else 1e-4
    assert_allclose(fits.coef * X.std(axis=0), expected * X.std(axis=0), rtol=0, atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("largest", [1, 1e15])
def test_the_gradient_in_the_penalty_equals_central_differences(largest):
    X, y = data(largest)
    slope = jax.grad(lambda l2: jaxreg.ridge(X, y, l2).coef[1])(30.0)
    assert_allclose(slope, (by_qr(X, y, 30.001) - by_qr(X, y, 29.999))[1] / 0.002, rtol=1e-6)
