"""Newton steps for wide data under a `Normal` prior, which all share one kernel.

They are the only way to settle the coefficients. Most directions leave every row's predictor as it
is, and along them a weak prior's slope is too slight for a diagonal metric to notice.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient import newton
from jaxreg._src.solvers.gradient.kernel import Kernel, make_kernel, make_system
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.newton import Method, Run
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Slope, Survey, measure
from jaxreg._src.solvers.turns import apart


class _State(NamedTuple):
    run: Run
    dual: Array  # (n,): at the optimum, minus the rows' scores
    distance: Array  # of the last move
    going: Array


def serves(objective: Objective) -> bool:
    """Whether the data are wide and the prior is a ridge."""
    return objective.l1 is None and objective.l2 is not None and is_diagonal(objective)


def method(objective: Objective) -> Method:
    """L-BFGS first gets about what the kernel and a few of these steps cost."""
    return Method(40 + len(objective.y) // 32, partial(_approach, objective))


def is_settled(objective: Objective, slope: Slope, here: Survey, tol: Array) -> Array:
    """Whether the prior's curvature alone shows that a Newton step would be small."""
    assert objective.l2 is not None
    root = jnp.sqrt(objective.l2)
    bound = jnp.linalg.norm(ratio(slope.pull, root)) * ratio(here.lengths, root).max()
    return _relative(bound, slope, here.lengths) <= jnp.sqrt(tol)


def _approach(objective: Objective, slope: Slope, here: Survey, tol: Array, budget: Array) -> Run:
    start = Run(here.point, jnp.int32(0), jnp.array(False))
    return apart(_run, objective.X, objective, start, slope.design, here.lengths, tol, budget)


def _run(
    objective: Objective, start: Run, design: Design, lengths: Array, tol: Array, budget: Array
) -> Run:
    def iterate() -> Run:
        kernel = make_kernel(objective, design)

        def step(old: _State) -> _State:
            slope = measure(objective, old.run.point)
            move, dual = _move(objective, slope, kernel, old.dual)
            point, length, gains = newton.take(objective, slope, move, tol)
            distance = _relative(jnp.linalg.norm(move * lengths), slope, lengths)
            run = Run(point, old.run.steps + 1, distance <= jnp.sqrt(tol))
            # The objective cannot see every move, so the steps go on until they stop shrinking.
            closing = (distance > tol**0.75) & ((distance < old.distance) | ~run.settled)
            going = (gains | closing) & (length > 0) & (run.steps < budget)
            return _State(run, old.dual + length * (dual - old.dual), distance, going)

        state = _State(start, jnp.zeros_like(objective.y), tol + jnp.inf, budget > 0)
        return lax.while_loop(lambda state: state.going, step, state).run

    return when(budget > 0, iterate, start)


def _relative(distance: Array, slope: Slope, lengths: Array) -> Array:
    """A move times the columns' lengths is its effect on rows like these that were not fitted."""
    return ratio(distance, slope.size + jnp.linalg.norm(slope.point[:-1] * lengths))


def _move(objective: Objective, slope: Slope, kernel: Kernel, dual: Array) -> tuple[Array, Array]:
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
