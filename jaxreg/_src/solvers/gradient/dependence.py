"""The share of dependent columns in a fit, which only the prior decides.

The slope of a weak prior is less than the rounding in that of the rows, so no step along the
gradient finds it. But a move that changes no row's predictor needs only the prior's slope.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.factor import dependence_cutoff
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.survey import Slope, Survey

# Each pass keeps the part of a move that the rows cannot see, and multiplies any other part by the
# prior's share of the curvature along it.
_PASSES = 10
# Rounding in the metric can leave a quarter of the error after a move.
_MOST_MOVES = 6


def resolve(objective: Objective, slope: Slope, here: Survey, tol: Array, done: Array) -> Array:
    """The surveyed point. If the fit is `done`, it is moved to where the prior would have it."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        point, left = state
        move = _prior_move(objective, here, point)
        # Both are of a typical row: the change in its predictor, and the terms that cancel in that.
        seen = objective.weights @ jnp.square(objective.effect(move)) / objective.weights.sum()
        terms = jnp.square(move[:-1] * here.lengths).sum() / slope.design.total
        sound = seen < dependence_cutoff(point) ** 2 * terms
        sound &= objective.prior_part(point + move) < objective.prior_part(point)
        return jnp.where(sound, point + move, point), sound * (left - 1)

    doubtful = done & (here.inflation * jnp.sqrt(tol) > 1)
    start = here.point, doubtful * jnp.int32(_MOST_MOVES)
    return lax.while_loop(lambda state: state[1] > 0, step, start)[0]


def _prior_move(objective: Objective, here: Survey, point: Array) -> Array:
    """The prior's Newton step among the directions that the rows see least."""
    gradient, curve = jax.linearize(jax.grad(objective.prior_part), point)

    def purify(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        move = here.metric.move(here.metric.whiten(pair[1]))
        return move, curve(move)

    move, change = lax.fori_loop(0, _PASSES, purify, (point, gradient))
    return -(gradient @ move) / (change @ move) * move
