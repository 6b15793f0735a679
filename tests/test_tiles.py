"""Symmetric products, on both sides of each width at which they are cut differently."""

import jax
import numpy as np
import pytest

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import gram_moments, make_design


@pytest.mark.parametrize("p", [1, 31, 32, 64, 65, 255, 256, 257])
def test_the_gram_matrix_equals_numpys(p):
    rng = np.random.default_rng(p)
    X, y = rng.normal(size=(20, p)), rng.normal(size=20)

    @jax.jit
    def in_user_units(X, y):
        design = make_design(Rows(X, y, None), intercept=True)
        moments, unit = gram_moments(design), design.x_units.unit
        return moments.gram * unit * unit[:, None], moments.cross * unit * design.y_units.unit

    with jax.enable_x64(True):
        gram, cross = in_user_units(X, y)
    centred = X - X.mean(axis=0)
    np.testing.assert_allclose(gram, centred.T @ centred, rtol=0, atol=1e-12)
    np.testing.assert_allclose(cross, y @ centred, rtol=0, atol=1e-12)
