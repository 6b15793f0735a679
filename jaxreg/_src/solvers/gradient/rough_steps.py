"""L-BFGS on a rough copy of X, under a `Normal` prior, an L1 term or both.

Only the changes to the predictor and the gradient come from the copy, so its rounding shrinks with
the move. A step reads the copy twice, and its line search not at all.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import lane_max, select
from jaxreg._src.solvers.gradient import history
from jaxreg._src.solvers.gradient.history import History
from jaxreg._src.solvers.gradient.metric import Metric, row_curvatures
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.orthant import make_kinks
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy
from jaxreg._src.solvers.gradient.survey import Slope

# How many a round can take off the slope before the copy's rounding shows.
_MOST_DIGITS = 6
# The first steps say little of the rate. A dearer alternative earns a longer trial.
_TRIAL_STEPS = 8
_MOST_HALVINGS = 30


class Axes(NamedTuple):
    """Directions of the coefficients, which the steps take to be uncoupled."""

    mean_squares: Array  # of the effect of each on the predictor
    basis: Array | None = None  # (p, p), or None for the columns over their units


class Round(NamedTuple):
    """Where a round ended."""

    point: Array
    steps: Array  # with those of earlier rounds
    finished: Array  # whether it cut the slope as far as it meant to


class _Trial(NamedTuple):
    """A length along a direction, and the rows there."""

    length: Array
    scores: Array
    curvatures: Array
    halvings_left: Array


class _Iterate(NamedTuple):
    z: Array  # the move so far, in the round's metric
    eta: Array
    accepted: _Trial
    gradient: Array  # of all but the L1 term
    slope: Array
    steps: Array
    going: Array


def descend(
    objective: Objective,
    copy: RoughCopy,
    axes: Axes,
    worth: Array | int,
    slope: Slope,
    digits: Array,
    taken: Array,
) -> Round:
    """One round towards a slope that is so many digits smaller, unless it is going too slowly.

    The count of steps goes on from `taken`. Another method would cost as much as `worth` steps.
    """
    metric, (_, eta, curvatures) = metric_on(axes, objective, slope.design), slope.design.rows
    assert curvatures is not None
    precision, gradient = jnp.append(_ridge(objective), 0), metric.whiten(slope.gradient)
    kinks = None if objective.l1 is None else make_kinks(objective.l1, metric, slope.point)
    zero = jnp.zeros_like(gradient)
    first = gradient if kinks is None else kinks.slope(zero, gradient)
    goal = jnp.clip(digits, 2, _MOST_DIGITS)
    trial = taken + jnp.maximum(taken, jnp.maximum(_TRIAL_STEPS, worth // 16))

    def gained(slope: Array) -> Array:
        return jnp.log10(jnp.linalg.norm(first) / jnp.linalg.norm(slope))

    def step(state: tuple[_Iterate, History]) -> tuple[_Iterate, History]:
        old, past = state
        way = past.downhill(old.slope)
        way = way if kinks is None else kinks.confine(old.z, old.slope, way)
        move = metric.move(way)
        effect, pull = copy.effect(move, len(eta)), precision * move
        # Under vmap a lane that has finished still comes here, and must not prolong a search.
        new = _search(objective, old, effect, pull @ move, old.going * -(old.slope @ way))
        change = metric.whiten(copy.pull_back(new.scores - old.accepted.scores) + new.length * pull)
        gradient, steps = old.gradient + change, old.steps + 1
        if kinks is None:
            z, left = old.z + new.length * way, gradient
        else:
            z = kinks.add(old.z, new.length * way)
            # Coefficients that rest at their kinks have no part in the curvature.
            left, change = kinks.slope(z, gradient), jnp.where(way == 0, 0, change)
        gain = gained(left)
        pays = (steps < trial) | ((digits - gain) * (steps - taken) < gain * worth)
        # A step that is lost in the predictor's rounding shows nothing of the curvature.
        shows = new.length * jnp.linalg.norm(effect) > epsilon(eta) * jnp.linalg.norm(old.eta) / 4
        going = pays & shows & (gain < goal) & (steps < 2 * worth)
        now = _Iterate(z, old.eta + new.length * effect, new, gradient, left, steps, going)
        return select(old.going, now, old), past.after(new.length * way, change)

    def value(point: Array, eta: Array) -> Array:
        return objective.smooth_part(point, eta) + objective.l1_part(point)

    here = _Trial(zero[0], slope.scores, curvatures, jnp.int32(0))
    start = _Iterate(zero, eta, here, gradient, first, taken, digits > 0), history.blank(len(zero))
    # With one flag for all the lanes, `vmap` need not copy their histories in every step.
    end, _ = lax.while_loop(lambda state: lane_max(state[0].going), step, start)
    point, finished = slope.point + metric.move(end.z), gained(end.slope) >= goal
    point = point if kinks is None else kinks.zero(end.z, point)
    better = value(point, end.eta) < value(slope.point, eta)
    return Round(jnp.where(finished | better, point, slope.point), end.steps, finished)


def _ridge(objective: Objective) -> Array:
    return jnp.zeros_like(objective.unit) if objective.l2 is None else objective.l2


def metric_on(axes: Axes, objective: Objective, design: Design) -> Metric:
    """As if all the rows had their mean curvature."""
    unit, from_rows = objective.unit, design.total * axes.mean_squares
    if axes.basis is None:
        root = inverse_root(from_rows + _ridge(objective) / unit / unit) / unit
    else:
        root = inverse_root(from_rows + _ridge(objective) @ jnp.square(axes.basis))
    level_root = inverse_root(design.total) * design.intercept
    return Metric(root, level_root, design.x_units.low, axes.basis)


def _search(
    objective: Objective, old: _Iterate, effect: Array, stiffness: Array, fall: Array
) -> _Trial:
    """Newton's length along a direction, halved while it overshoots.

    With an L1 term the first length is one, where coefficients reach their kinks.

    Args:
        objective: It gives the rows' losses.
        old: Where the direction starts.
        effect: Of the direction, on the predictor.
        stiffness: The prior's curvature along it.
        fall: Minus the slope along it.
    """

    def halve(longer: _Trial) -> _Trial:
        length = longer.length / 2
        first, second = objective.row_derivatives(old.eta + length * effect)
        scores = objective.weights * first
        rise = (scores - old.accepted.scores) @ effect + length * stiffness
        left = jnp.where((rise <= 1.5 * fall) | ~(fall > 0), 0, longer.halvings_left - 1)
        return _Trial(length, scores, row_curvatures(objective, first, second), left)

    newton = fall / (old.accepted.curvatures @ jnp.square(effect) + stiffness)
    first = newton if objective.l1 is None else jnp.ones_like(newton)
    start = old.accepted._replace(length=2 * first, halvings_left=jnp.int32(_MOST_HALVINGS))
    return lax.while_loop(lambda trial: trial.halvings_left > 0, halve, start)
