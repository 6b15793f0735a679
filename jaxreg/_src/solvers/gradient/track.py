"""Derivatives of the optax solution.

A ridge on more columns than rows has the trouble that `solvers.saddle` describes, and a like cure.
The predictor `η` is an unknown too, tied to the coefficients by a dual `α`. The fit is then a
saddle point of `penalty + Σ weights·loss(η) + αᵀ(η − X coef − level)`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon, ratio, row_units, worst
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers import implicit
from jaxreg._src.solvers.gradient import hessian, settling
from jaxreg._src.solvers.gradient.hessian import Minimum
from jaxreg._src.solvers.gradient.kernel import System, make_kernel, make_system
from jaxreg._src.solvers.gradient.metric import weigh_by_curvature
from jaxreg._src.solvers.gradient.objective import Objective


class _Unknowns(NamedTuple):
    point: Array
    eta: Array
    dual: Array  # at the optimum, minus the rows' scores


class _Known(NamedTuple):
    minimum: Minimum
    system: System  # with the signs of the curvatures dropped
    curvature: Array  # of each row's weighted loss
    stiff: Array  # the rows whose predictor is held by their own curvature more than by the prior


class _Refinement(NamedTuple):
    solution: _Unknowns
    change: Array  # the relative size of the last correction
    going: Array


def track(objective: Objective, point: Array) -> Array:
    """`point`, a minimiser of the objective, as a function of the objective's arrays."""
    minimum = hessian.minimum_at(objective, point)
    if settling.is_needed(objective):
        return implicit.with_derivative(_saddle_point, point, objective, minimum)
    return implicit.stationary_point(hessian.on_support, hessian.inverse, point, objective, minimum)


def _saddle_point(objective: Objective, minimum: Minimum) -> Array:
    fixed, point, _ = minimum
    eta, zero = fixed.predictor(point), jnp.zeros_like(point)
    first, second = fixed.row_derivatives(eta)
    design, _ = weigh_by_curvature(fixed, eta, jnp.zeros_like(first), second)
    kernel, curvature = make_kernel(fixed, design), fixed.weights * second
    stiff = curvature * jnp.diagonal(kernel.matrix) > 1
    known = _Known(minimum, make_system(kernel, design), curvature, stiff)

    # Under a weak prior the scores are mostly rounding, but the local model's own are not.
    scores = fixed.weights * first
    sides = _Unknowns(zero, curvature * eta - scores, fixed.predictor(zero))
    local, solved = _by_kernel(sides, known)
    found = _Unknowns(point, eta, jnp.where(solved, local.dual, -scores))
    return implicit.stationary_point(_lagrangian, _inverse, found, objective, known).point


def _lagrangian(unknowns: _Unknowns, objective: Objective, known: _Known) -> Array:
    point, eta, dual = unknowns
    point = jnp.where(known.minimum.moving, point, 0)
    return objective.smooth_part(point, eta) + dual @ (eta - objective.predictor(point))


def _inverse(vector: _Unknowns, known: _Known) -> _Unknowns:
    """The kernel fails where a loss is concave. Only a strong prior holds a row there."""

    def by_hessian() -> _Unknowns:
        objective = known.minimum.objective
        force = objective.pull_back(vector.eta - known.curvature * vector.dual)
        move = hessian.inverse(vector.point + force, known.minimum)
        eta = vector.dual + objective.effect(move)
        return _Unknowns(move, eta, vector.eta - known.curvature * eta)

    solution, solved = _by_kernel(vector, known)
    return when(~solved, by_hessian, solution)


def _by_kernel(vector: _Unknowns, known: _Known) -> tuple[_Unknowns, Array]:
    """The inverse of the Lagrangian's Hessian times a vector, and whether it was found."""
    objective, size = known.minimum.objective, row_units(jnp.concatenate(vector))
    vector, unit = jax.tree.map(lambda side: side / size, vector), jnp.append(objective.unit, 1)

    def refine(old: _Refinement) -> _Refinement:
        point, eta, dual = old.solution
        left = _Unknowns(
            vector.point - jax.grad(objective.prior_part)(point) + objective.pull_back(dual),
            vector.eta - known.curvature * eta - dual,
            vector.dual - (eta - objective.effect(point)),
        )
        step = _rough_inverse(left, known)
        solution = jax.tree.map(jnp.add, old.solution, step)
        change = ratio(worst(step.point * unit), worst(solution.point * unit))
        return _Refinement(solution, change, (change < old.change / 2) & (change > epsilon(unit)))

    start = _Refinement(jax.tree.map(jnp.zeros_like, vector), size[0] + jnp.inf, jnp.array(True))
    end = lax.while_loop(lambda state: state.going, refine, start)
    return jax.tree.map(lambda part: part * size, end.solution), end.change < epsilon(unit) ** 0.4


def _rough_inverse(vector: _Unknowns, known: _Known) -> _Unknowns:
    (objective, _, moving), system, curvature, stiff = known
    design = system.design
    # A slack row may have no curvature to divide by, so it acts on the coefficients directly.
    held, slack = jnp.where(stiff, vector.eta, 0), jnp.where(stiff, 0, vector.eta)
    force = jnp.where(moving, vector.point + objective.pull_back(slack), 0)
    rows, mean = held - jnp.abs(curvature) * vector.dual, design.x_units.low
    coef, dual = system.solve(force[:-1] - mean * force[-1], rows)
    level = (force[-1] + rows.sum()) / design.total * design.intercept - mean @ coef
    move, dual = jnp.append(coef, level), dual - system.shares * force[-1]
    # For a stiff row, the effect of the move is mostly the rounding of terms that cancel.
    eta = jnp.where(stiff, ratio(held - dual, curvature), vector.dual + objective.effect(move))
    return _Unknowns(move, eta, slack + dual)
