"""The inverse of the objective's Hessian at a minimum, on the coefficients that can move.

It is applied by conjugate gradients, preconditioned by the curvature with its signs dropped.
For a convex model that is the Hessian itself, and one step is enough.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import column_moments, gram_moments
from jaxreg._src.linalg.floats import epsilon, ratio, row_units
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.solvers import direct
from jaxreg._src.solvers.gradient.metric import (
    is_diagonal,
    prior_curvature,
    weigh_by_curvature,
    whitening,
)
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.sparse.support import solve_on

_MAX_STEPS = 2000

Linear = Callable[[Array], Array]


class Minimum(NamedTuple):
    """Where a solver ended, as constants."""

    objective: Objective
    point: Array
    moving: Array  # all but an absent intercept, and what an L1 term holds at its kink


class _Iterate(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    energy: Array  # of the preconditioned residual, before the last step
    first_energy: Array
    steps: Array


def minimum_at(objective: Objective, point: Array) -> Minimum:
    """The minimum at this point."""
    moving = jnp.ones(len(point) - 1, bool)
    if objective.l1 is not None:
        moving = (point[:-1] != 0) | (objective.l1 == 0)
    return Minimum(lax.stop_gradient(objective), point, jnp.append(moving, objective.intercept))


def on_support(point: Array, objective: Objective, known: Minimum) -> Array:
    """The objective near the minimum, where it is smooth."""
    point = jnp.where(known.moving, point, 0)
    if objective.l1 is None:
        return objective.smooth_part(point)
    return objective.smooth_part(point) + (objective.l1 * jnp.sign(known.point[:-1])) @ point[:-1]


def inverse(vector: Array, known: Minimum) -> Array:
    """The inverse of the Hessian of `on_support`, times a vector."""
    gradient = jax.grad(lambda at: on_support(at, known.objective, known))
    hessian_times = jax.linearize(gradient, known.point)[1]
    vector = jnp.where(known.moving, vector, 0)
    size = row_units(vector)
    return size * _conjugate_gradients(hessian_times, _preconditioner(known), vector / size)


def _preconditioner(known: Minimum) -> Linear:
    objective, point, moving = known
    eta = objective.predictor(point)
    design, _ = weigh_by_curvature(objective, eta, *objective.row_derivatives(eta))
    if not is_diagonal(objective):
        metric = whitening(objective, point, design)[0]
        return lambda residual: metric.move(metric.whiten(residual))

    moments = (column_moments if direct.is_wide(design.shape, None) else gram_moments)(design)
    unit, mean = objective.unit, design.x_units.low
    l2 = standard_precision(design, prior_curvature(objective, point))

    def solve_on_support(residual: Array) -> Array:
        centred = (residual[:-1] - mean * residual[-1]) / unit
        coef = solve_on(design, moments, moving[:-1], l2, centred) / unit
        return jnp.append(coef, residual[-1] / design.total - mean @ coef)

    return solve_on_support


def _conjugate_gradients(times: Linear, precondition: Linear, rhs: Array) -> Array:
    """Stops on the preconditioned residual, which has no units; NaN if that never gets small."""
    eps = epsilon(rhs)

    def iterate(old: _Iterate) -> _Iterate:
        preconditioned = precondition(old.residual)
        energy = jnp.abs(old.residual @ preconditioned)
        first = jnp.where(old.steps == 0, energy, old.first_energy)
        direction = preconditioned + ratio(energy, old.energy) * old.direction
        image = times(direction)
        length = jnp.where(energy > eps**1.5 * first, energy / (direction @ image), 0)
        solution, residual = old.solution + length * direction, old.residual - length * image
        return _Iterate(solution, residual, direction, energy, first, old.steps + 1)

    def unfinished(state: _Iterate) -> Array:
        return (state.energy > eps**1.5 * state.first_energy) & (state.steps < _MAX_STEPS)

    zero, one = jnp.zeros_like(rhs), jnp.ones_like(rhs[0])
    end = lax.while_loop(unfinished, iterate, _Iterate(zero, rhs, zero, one, 0 * one, jnp.int32(0)))
    return jnp.where(end.energy <= eps * end.first_energy, end.solution, jnp.nan)
