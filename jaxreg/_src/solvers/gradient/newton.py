"""What Newton steps share, whichever way they find the move of the coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Slope, Survey

_STEP_LENGTHS = (1, 0.5, 0.2, 0.05, 0)


class Run(NamedTuple):
    """Where some steps ended."""

    point: Array
    steps: Array
    settled: Array  # whether they vouch for the coefficients


class Method(NamedTuple):
    """A kind of Newton step."""

    patience: int  # how many steps L-BFGS gets first
    approach: Callable[[Slope, Survey, Array, Array], Run]  # `(slope, here, tol, budget)`


class Step(NamedTuple):
    """The longest part of a move that does not go uphill."""

    point: Array
    length: Array
    gains: Array  # whether enough to be worth another


def take(objective: Objective, slope: Slope, coef_move: Array, tol: Array) -> Step:
    """Move the coefficients, and the level with them to the minimum of the local model."""
    design, eta = slope.design, slope.design.rows.y
    level = -slope.gradient[-1] / design.total * design.intercept - design.x_units.low @ coef_move
    move = jnp.append(coef_move, level)
    effect = objective.effect(move)

    def value(length: Array) -> Array:
        point = slope.point + length * move
        return objective.smooth_part(point, eta + length * effect) + objective.l1_part(point)

    lengths = jnp.array(_STEP_LENGTHS, move.dtype)
    values = jax.vmap(value)(lengths)
    rounding = 32 * epsilon(move) * (jnp.abs(values[-1]) + jnp.square(slope.size))
    gains = values[-1] - values
    sound = gains >= -rounding
    best = jnp.argmax(sound)
    length = lengths[best] * sound[best]
    point = jnp.where(length > 0, slope.point + length * move, slope.point)
    # The gain is the square of the step, and so about the distance that remains after it.
    return Step(point, length, gains[best] - rounding > tol * jnp.square(slope.size) / 1000)
