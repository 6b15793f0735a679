"""Derivatives of the optax solution.

The Hessian is inverted by conjugate gradients, preconditioned by the curvature with its signs
dropped. For a convex model that is the Hessian itself, and one step is enough.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import column_moments, gram_moments
from jaxreg._src.linalg.floats import epsilon, ratio
from jaxreg._src.solvers import direct, implicit
from jaxreg._src.solvers.gradient.metric import survey, whitening
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.sparse.support import solve_on

_MAX_STEPS = 2000


def track(objective: Objective, point: Array, *, intercept: bool, flat: bool) -> Array:
    """`point`, a minimiser of the objective, as a function of the objective's arrays."""
    moving = jnp.ones(len(point) - 1, bool)
    if objective.l1 is not None:
        moving = (point[:-1] != 0) | (objective.l1 == 0)
    known = lax.stop_gradient(objective), point, jnp.append(moving, intercept)
    return implicit.stationary_point(
        _on_support, partial(_inverse, intercept, flat), point, objective, known
    )


def _on_support(point: Array, objective: Objective, known: tuple[Objective, Array, Array]) -> Array:
    _, solution, moving = known
    point = jnp.where(moving, point, 0)
    if objective.l1 is None:
        return objective.smooth_part(point)
    return objective.smooth_part(point) + (objective.l1 * jnp.sign(solution[:-1])) @ point[:-1]


def _inverse(
    intercept: bool, flat: bool, vector: Array, known: tuple[Objective, Array, Array]
) -> Array:
    objective, point, moving = known
    design = survey(objective, point, intercept).design
    wide = direct.is_wide(design, None)

    if objective.l1 is None and (flat or not wide):
        metric = whitening(objective, point, design, flat)

        def precondition(residual: Array) -> Array:
            return metric.move(metric.whiten(residual))

    else:
        moments = column_moments(design) if wide else gram_moments(design)
        unit, mean = design.x_units.unit, design.x_units.shift
        l2 = objective.prior_curvature(point) / unit / unit

        def precondition(residual: Array) -> Array:
            centred = (residual[:-1] - mean * residual[-1]) / unit
            coef = solve_on(design, moments, moving[:-1], l2, centred) / unit
            return jnp.append(coef, intercept * residual[-1] / design.total - mean @ coef)

    gradient = jax.grad(lambda at: _on_support(at, objective, known))
    hessian_times = jax.linearize(gradient, point)[1]
    return _conjugate_gradients(hessian_times, precondition, jnp.where(moving, vector, 0))


def _conjugate_gradients(
    times: Callable[[Array], Array], precondition: Callable[[Array], Array], rhs: Array
) -> Array:
    """Stops on the preconditioned residual, which has no units; NaN if that never gets small."""
    eps = epsilon(rhs)

    def iterate(state: Any) -> Any:
        solution, residual, direction, previous, first, steps = state
        preconditioned = precondition(residual)
        energy = jnp.abs(residual @ preconditioned)
        direction = preconditioned + ratio(energy, previous) * direction
        image = times(direction)
        first = jnp.where(steps == 0, energy, first)
        length = jnp.where(energy > eps**1.5 * first, energy / (direction @ image), 0)
        solution, residual = solution + length * direction, residual - length * image
        return solution, residual, direction, energy, first, steps + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        *_, energy, first, steps = state
        return (energy > eps**1.5 * first) & (steps < _MAX_STEPS)

    zero, one = jnp.zeros_like(rhs), jnp.ones_like(rhs[0])
    solution, *_, energy, first, _ = lax.while_loop(
        unfinished, iterate, (zero, rhs, zero, one, 0 * one, jnp.int32(0))
    )
    return jnp.where(energy <= eps * first, solution, jnp.nan)
