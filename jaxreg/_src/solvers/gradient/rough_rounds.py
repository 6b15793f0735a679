"""Rounds of steps on a rough copy of X, between which the slope is measured from X itself."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy
from jaxreg._src.solvers.gradient.rough_steps import Axes, Round, descend
from jaxreg._src.solvers.gradient.solve import Outcome
from jaxreg._src.solvers.gradient.survey import Bound, Slope, measure
from jaxreg._src.status import Status


def run_rounds(
    objective: Objective,
    copy: RoughCopy,
    axes: Axes,
    judge: Callable[[Slope], Bound],
    start: Array,
    tol: Array,
    worth: Array | int,
) -> Outcome:
    """Step until the judge is content, or until more than `worth` steps seem to be left."""

    def run_round(state: tuple[Round, Array, Array]) -> tuple[Round, Array, Array]:
        (point, steps, wanted), last_bound, _ = state
        slope = measure(objective, point)
        bound, steady = judge(slope)
        optimality = jnp.where(steady, bound / slope.size, jnp.inf)
        # A free coefficient may leave no bound, and rounding may keep it from falling.
        going = wanted & ~(optimality <= tol) & (bound < last_bound / 10)
        digits = jnp.where(going, jnp.log10(2 * bound / (tol * slope.size)), 0)
        advance = partial(descend, objective, copy, axes, worth, slope, digits, steps)
        return when(going, advance, Round(point, steps, going)), bound, optimality

    state = Round(start, jnp.int32(0), jnp.array(True)), tol + jnp.inf, tol + jnp.inf
    end, _, optimality = lax.while_loop(lambda state: state[0].finished, run_round, state)
    status = jnp.where(optimality <= tol, Status.OK, Status.MAX_STEPS).astype(jnp.int32)
    return Outcome(end.point, end.steps, optimality, status)
