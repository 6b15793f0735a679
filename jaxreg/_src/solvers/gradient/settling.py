"""Newton steps that settle the coefficients of a ridge on more columns than rows.

Some directions leave every row's predictor as it is. Along them a weak prior's slope is too slight
for a line search to notice, and a coefficient can be far off while the objective looks optimal.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import ratio
from jaxreg._src.solvers import saddle
from jaxreg._src.solvers.gradient import newton
from jaxreg._src.solvers.gradient.newton import Method, Run
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Bound, Slope, Survey, bound_by_prior, measure
from jaxreg._src.solvers.solution import Penalty

Move = Callable[[Slope, Array], tuple[Array, Array]]
"""`move(slope, dual)`: the move of the coefficients, and the dual at its end."""


class _State(NamedTuple):
    run: Run
    dual: Array  # (n,): at the optimum, minus the rows' scores
    distance: Array  # of the last move
    going: Array


def is_needed(objective: Objective) -> bool:
    """Whether this is a ridge on more columns than rows."""
    return saddle.serves(objective.X.shape, Penalty(l1=objective.l1, l2=objective.l2))


def is_settled(objective: Objective, slope: Slope, lengths: Array, tol: Array) -> Array:
    """Whether the prior's curvature alone shows that a Newton step would be small."""
    assert objective.l2 is not None
    root = jnp.sqrt(objective.l2)
    bound = jnp.linalg.norm(ratio(slope.pull, root)) * ratio(lengths, root).max()
    return _relative(bound, slope, lengths) <= jnp.sqrt(tol)


def bound(objective: Objective, slope: Slope, tol: Array) -> Bound:
    """The prior's bound on the Newton step, which is steady only if the coefficients are too."""
    length, steady = bound_by_prior(objective, slope)
    if is_needed(objective):
        lengths = jnp.sqrt(slope.design.total * objective.mean_squares()) * objective.unit
        steady &= is_settled(objective, slope, lengths, tol)
    return Bound(length, steady)


def by_hessian(objective: Objective) -> Method:
    """Steps that all share a surveyed Hessian. They only ever end a fit."""

    def approach(_: Slope, here: Survey, tol: Array, budget: Array) -> Run:
        def move(slope: Slope, dual: Array) -> tuple[Array, Array]:
            return -here.metric.move(here.metric.whiten(slope.gradient))[:-1], dual

        return settle(objective, move, here.point, here.lengths, tol, budget)

    return Method(2**30, approach)


def settle(
    objective: Objective, find_move: Move, point: Array, lengths: Array, tol: Array, budget: Array
) -> Run:
    """Step from this point. `lengths` are the columns', weighted by curvature."""

    def step(old: _State) -> _State:
        slope = measure(objective, old.run.point)
        move, dual = find_move(slope, old.dual)
        point, length, gains = newton.take(objective, slope, move, tol)
        distance = _relative(jnp.linalg.norm(move * lengths), slope, lengths)
        run = Run(point, old.run.steps + 1, distance <= jnp.sqrt(tol))
        # The objective cannot see every move, so the steps go on until they stop shrinking.
        closing = (distance > tol**0.75) & ((distance < old.distance) | ~run.settled)
        going = (gains | closing) & (length > 0) & (run.steps < budget)
        return _State(run, old.dual + length * (dual - old.dual), distance, going)

    start = Run(point, jnp.int32(0), jnp.array(False))
    state = _State(start, jnp.zeros_like(objective.y), tol + jnp.inf, budget > 0)
    return lax.while_loop(lambda state: state.going, step, state).run


def _relative(distance: Array, slope: Slope, lengths: Array) -> Array:
    """A move times the columns' lengths is its effect on rows like these that were not fitted."""
    return ratio(distance, slope.size + jnp.linalg.norm(slope.point[:-1] * lengths))
