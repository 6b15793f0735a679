"""L-BFGS on a rough copy of X, for a smooth objective under a `Normal` prior.

Only the changes to the predictor and the gradient come from the copy, so its rounding shrinks with
the move. A step reads the copy twice, and its line search not at all.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.solvers.gradient.descent import initial_state, typed_like
from jaxreg._src.solvers.gradient.metric import Metric, row_curvatures
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.rough_copy import RoughCopy
from jaxreg._src.solvers.gradient.survey import Slope

_LBFGS = optax.scale_by_lbfgs()
# How many a round can take off the slope before the copy's rounding shows.
_MOST_DIGITS = 6
# The first steps say little of the rate.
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
    gradient: Array
    memory: Any
    steps: Array
    going: Array


def descend(
    objective: Objective, copy: RoughCopy, axes: Axes, slope: Slope, digits: Array, taken: Array
) -> Round:
    """One round towards a slope that is so many digits smaller, unless it is going too slowly.

    The count of steps goes on from `taken`.
    """
    assert objective.l2 is not None
    metric, (_, eta, curvatures) = _metric(objective, axes, slope.design), slope.design.rows
    assert curvatures is not None
    precision, first = jnp.append(objective.l2, 0), metric.whiten(slope.gradient)
    goal, trial = jnp.clip(digits, 2, _MOST_DIGITS), taken + jnp.maximum(taken, _TRIAL_STEPS)
    worth = 25 + len(first) // 8  # in steps: a Gram matrix and what follows it

    def gained(gradient: Array) -> Array:
        return jnp.log10(jnp.linalg.norm(first) / jnp.linalg.norm(gradient))

    def step(old: _Iterate) -> _Iterate:
        uphill, memory = _LBFGS.update(old.gradient, old.memory, old.z)
        move = metric.move(-uphill)
        effect, pull = copy.effect(move, len(eta)), precision * move
        # Under vmap a lane that has finished still comes here, and must not prolong a search.
        new = _search(objective, old, effect, pull @ move, old.going * (old.gradient @ uphill))
        change = copy.pull_back(new.scores - old.accepted.scores) + new.length * pull
        gradient, steps = old.gradient + metric.whiten(change), old.steps + 1
        gain = gained(gradient)
        pays = (steps < trial) | ((digits - gain) * (steps - taken) < gain * worth)
        going = pays & (gain < goal) & (steps < 2 * worth)
        z, moved = old.z - new.length * uphill, old.eta + new.length * effect
        return _Iterate(z, moved, new, gradient, typed_like(old.memory, memory), steps, going)

    zero = jnp.zeros_like(first)
    here = _Trial(zero[0], slope.scores, curvatures, jnp.int32(0))
    start = _Iterate(zero, eta, here, first, initial_state(_LBFGS, zero), taken, digits > 0)
    end = lax.while_loop(lambda state: state.going, step, start)
    point, finished = slope.point + metric.move(end.z), gained(end.gradient) >= goal
    better = objective.smooth_part(point, end.eta) < objective.smooth_part(slope.point, eta)
    return Round(jnp.where(finished | better, point, slope.point), end.steps, finished)


def _metric(objective: Objective, axes: Axes, design: Design) -> Metric:
    """As if all the rows had their mean curvature."""
    assert objective.l2 is not None
    unit, from_rows = objective.unit, design.total * axes.mean_squares
    if axes.basis is None:
        root = inverse_root(from_rows + objective.l2 / unit / unit) / unit
    else:
        root = inverse_root(from_rows + objective.l2 @ jnp.square(axes.basis))
    level_root = inverse_root(design.total) * design.intercept
    return Metric(root, level_root, design.x_units.low, axes.basis)


def _search(
    objective: Objective, old: _Iterate, effect: Array, stiffness: Array, fall: Array
) -> _Trial:
    """Newton's length along a direction, halved while it overshoots.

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
    start = old.accepted._replace(length=2 * newton, halvings_left=jnp.int32(_MOST_HALVINGS))
    return lax.while_loop(lambda trial: trial.halvings_left > 0, halve, start)
