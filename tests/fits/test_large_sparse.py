"""Sparse fits that keep so many columns that their Gram matrix is dear."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet
from support import duality_gap, sparse_signal

import jaxreg
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import column_moments, make_design
from jaxreg._src.solvers.sparse import moves, proximal
from jaxreg._src.solvers.sparse.problem import Problem


@pytest.mark.parametrize("lanes", [(), (1,), (3,)])
def test_a_product_with_a_large_symmetric_matrix(lanes):
    rng = np.random.default_rng(0)
    half, vectors = rng.normal(size=(1100, 1100)), rng.normal(size=(*lanes, 1100))
    found = jax.jit(symmetric.product)(vectors, half + half.T)
    assert_allclose(found, vectors @ (half + half.T), atol=1e-11, strict=True)


def test_steps_on_the_rows_need_no_newton_steps_to_finish():
    (X, y), weights = sparse_signal(1001, 100, nonzero=60), np.arange(1001) % 3 / 1.0
    X *= np.geomspace(0.1, 10, 100)
    X[:, 7] = 3.0
    peer = ElasticNet(90 / weights.sum(), l1_ratio=2 / 3, tol=1e-14).fit(X, y, weights)
    X[weights == 0] = np.nan

    @jax.jit
    def unrepaired(X, y, weights):
        design = make_design(Rows(X, y, weights), intercept=True)
        problem, unit = (
            Problem(design, column_moments(design), 1e-9, 400),
            design.x_units.unit[None],
        )
        start = problem.evaluate(0 * unit, np.zeros(1, np.int32))
        l1, l2 = 60 / design.y_units.unit / unit, 30 / unit**2
        end, _ = moves.descend(proximal.method, 100.0, problem, l1, l2, np.ones(1, bool), start)
        return design.to_user(end.coef[0])

    assert_allclose(unrepaired(X, y, weights), peer.coef_, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.0, 0.99])
def test_one_tall_fit_that_keeps_hundreds_of_columns(correlation, dtype):
    X, y = map(dtype, sparse_signal(3000, 1500, correlation=correlation, nonzero=1500))
    l1 = dtype(1e-4 * np.abs((y - y.mean()) @ X).max())
    fit = jaxreg.elastic_net(X, y, l1, dtype(10))
    assert fit.ok
    assert np.count_nonzero(fit.coef) > 200
    assert duality_gap(X, y, fit, l1, 10) < (1e-8 if dtype is np.float64 else 2e-4)
