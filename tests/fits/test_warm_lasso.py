"""The tableau that is kept between solves, held to the optimality conditions of a plain Hessian."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg._src.solvers.sparse import warm_lasso

# A pivot on a spanned column costs the tableau six digits, and the penalties are small.
SINGULAR_TOL = 1e-3

begin, solve, bend = map(jax.jit, (warm_lasso.begin, warm_lasso.solve, warm_lasso.bend))


def hessian_and_pull(rng, n, p):
    X = (np.cumsum(rng.standard_normal((n, p)), axis=1)) * np.geomspace(0.1, 10, p)
    return X.T @ X, rng.standard_normal(n) @ X


def assert_solves(hessian, task, answer, tol):
    pull = task.pull - hessian @ (answer.coef - task.origin)
    slope = pull - task.l2 * answer.coef - answer.spare * (answer.coef - task.guess)
    assert_allclose(answer.pull, pull, atol=tol * task.l1.max())
    assert np.all(np.abs(slope) <= task.l1 * (1 + tol))
    assert_allclose(slope * (answer.coef != 0), task.l1 * np.sign(answer.coef), rtol=tol)


@pytest.mark.parametrize(("n", "p"), [(200, 20), (200, 90), (15, 90)])
@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_a_run_of_unrelated_tasks_on_a_changing_hessian(n, p, ridge):
    for seed in range(40):  # Rounding builds up far more in some runs than in others.
        check_a_run(np.random.default_rng(seed), n, p, ridge)


def check_a_run(rng, n, p, ridge):
    hessian, pull = hessian_and_pull(rng, n, p)
    norms = np.diag(hessian)
    solver = begin(hessian, ridge * norms)
    for _ in range(12):
        origin, guess = rng.standard_normal((2, p)) * (rng.random((2, p)) < 0.2) / np.sqrt(norms)
        l1, l2 = np.sqrt(norms) * 10 ** rng.uniform(-2, 0), ridge * norms * 10 ** rng.uniform(-3, 0)
        task = warm_lasso.Task(origin, pull, l1, l2, guess)
        solver, answer = solve(solver, task, 1e-14, 10_000)
        assert_solves(hessian, task, answer, 1e-7 if n > p or ridge else SINGULAR_TOL)

        move = rng.standard_normal(p) / np.sqrt(norms)
        change, rate = hessian @ move, rng.choice([-0.5, 1]) / (move @ hessian @ move)
        solver, hessian = bend(solver, change, rate), hessian + rate * np.outer(change, change)


def test_the_objective_falls_with_every_pivot_allowed():
    hessian, pull = hessian_and_pull(np.random.default_rng(1), 15, 90)
    zero, l1 = 0 * pull, 0.003 * np.sqrt(np.diag(hessian))
    task, start = warm_lasso.Task(zero, pull, l1, zero, zero), begin(hessian, zero)
    answers = [solve(start, task, 1e-14, most)[1] for most in range(120)]
    coefs = np.array([answer.coef for answer in answers])
    values = ((coefs @ hessian / 2 - pull) * coefs + l1 * np.abs(coefs)).sum(axis=1)
    assert np.all(np.diff(values) < 1e-5 * -values[-1])
    assert 15 < answers[-1].pivots < 119
    assert_solves(hessian, task, answers[-1], SINGULAR_TOL)
