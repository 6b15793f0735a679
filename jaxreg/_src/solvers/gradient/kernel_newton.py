"""Newton steps for wide data under a `Normal` prior, which all share one kernel."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient import settling
from jaxreg._src.solvers.gradient.kernel import Kernel, make_kernel, make_system
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.newton import Method, Run
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Slope, Survey
from jaxreg._src.solvers.turns import apart


def serves(objective: Objective) -> bool:
    """Whether the data are wide and the prior is a ridge."""
    return objective.l1 is None and objective.l2 is not None and is_diagonal(objective)


def method(objective: Objective) -> Method:
    """L-BFGS first gets about what the kernel and a few of these steps cost."""
    return Method(40 + len(objective.y) // 32, partial(_approach, objective))


def _approach(objective: Objective, slope: Slope, here: Survey, tol: Array, budget: Array) -> Run:
    start = Run(here.point, jnp.int32(0), jnp.array(False))
    return apart(_run, objective.X, objective, start, slope.design, here.lengths, tol, budget)


def _run(
    objective: Objective, start: Run, design: Design, lengths: Array, tol: Array, budget: Array
) -> Run:
    def iterate() -> Run:
        move = partial(_move, objective, make_kernel(objective, design))
        return settling.settle(objective, move, start.point, lengths, tol, budget)

    return when(budget > 0, iterate, start)


def _move(objective: Objective, kernel: Kernel, slope: Slope, dual: Array) -> tuple[Array, Array]:
    """The move of the coefficients to the minimum of the local model, and the dual there.

    Any `dual` gives the same move. But under a weak prior the two terms of Woodbury's formula all
    but cancel, and the closer it is to the last one, the smaller they both are.
    """
    assert objective.l2 is not None
    system = make_system(kernel, slope.design)
    dual = jnp.where(slope.design.rows.weights_or_ones > 0, dual, 0)
    force = system.on_columns(dual) - objective.l2 * slope.point[:-1]
    move, change = system.solve(force, -slope.scores - dual)
    return move, dual + change
