import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import make_design
from jaxreg._src.linalg.sparse_product import residual_of

N, P = 60, 37


@jax.jit
def residual(X, y, weights, coef):
    design = make_design(Rows(X, y, weights), intercept=True)
    return residual_of(design, design.to_standard(coef)) * design.y_units.unit


@pytest.mark.parametrize("used", [0, 1, 16, 17, P])
@pytest.mark.parametrize(("size", "offset"), [(1, 0), (1, 1e9), (2.0**1015, 0), (2.0**-900, 0)])
def test_the_residual_is_that_of_centred_and_weighted_rows(used, size, offset):
    rng = np.random.default_rng(used)
    X, y, weights = rng.normal(size=(N, P)) + offset, rng.normal(size=N), rng.random(N) / N
    coef = 1e-4 * rng.normal(size=P) * (rng.permutation(P) < used)
    weights[3] = 0
    expected = y - (X - offset) @ coef
    expected = np.sqrt(weights) * (expected - np.average(expected, weights=weights))
    X[3] = y[3] = np.nan
    assert_allclose(residual(X * size, y * size, weights, coef) / size, expected, atol=1e-14)
