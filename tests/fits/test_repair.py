"""The Newton steps that finish a sparse fit. Real fast passes seldom leave them any work."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import lars_path
from support import sparse_signal

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import column_moments, gram_moments, make_design
from jaxreg._src.solvers.sparse import repair
from jaxreg._src.solvers.sparse.problem import Problem
from jaxreg._src.solvers.sparse.support import solve_on


@partial(jax.jit, static_argnums=(0, 1))
def repaired(moments_of, is_rare, X, y, l1, start):
    design = make_design(Rows(X, y, None), intercept=True)
    problem = Problem(design, moments_of(design), 1e-10, 2000)
    l1 = l1[:, None] / design.y_units.unit / design.x_units.unit
    points = problem.evaluate(design.to_standard(start), jnp.zeros(len(l1), jnp.int32))
    solve = partial(solve_on, design, problem.moments, is_sparse=True, is_rare=is_rare)
    verdict = repair.certified(problem, points, l1, 0 * l1, l1[:, 0] >= 0, solve)
    return verdict._replace(coef=design.to_user(verdict.coef))


@pytest.mark.parametrize(
    ("moments_of", "is_rare"), [(gram_moments, False), (column_moments, True)], ids=["gram", "rows"]
)
def test_only_the_wrong_lanes_are_finished_whatever_their_order(moments_of, is_rare):
    X, y = sparse_signal(200, 150, correlation=0.5, noise=3.0)
    knots, _, path = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    places = [120, 3, 60, 20, 90, 40]  # The supports need more than one size.
    l1, expected = len(y) * knots[places], path.T[places]
    wrong = np.array([True, True, False, True, False, True])
    start = np.where(wrong[:, None], np.random.default_rng(0).normal(size=expected.shape), expected)
    l1[-1] = np.nan

    verdict = repaired(moments_of, is_rare, X, y, l1, start)
    assert_array_equal(verdict.solved, [True] * 5 + [False])
    assert_array_equal(verdict.steps[:5] > 0, wrong[:5])
    assert_allclose(verdict.coef[:5], expected[:5], atol=1e-8)
    assert_allclose(verdict.coef[5], start[5])
    assert np.all(verdict.gap[:5] <= 1e-10)
