"""Derivatives of ridge on more columns than rows, with the residual as a second unknown.

There the Hessian is only `l2` in most directions. So the usual conditions would divide the rounding
of `Xᵀ(y − X coef)` by `l2`, and in float32 could leave no digit. The same fit is a saddle point of
`penalty + ρᵀ(y − X coef) − ½‖ρ‖²`, whose conditions never form that product. As in a `Design`,
each row is multiplied by the root of its weight.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design, Moments
from jaxreg._src.linalg.floats import epsilon, row_units
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers import direct, dual, implicit
from jaxreg._src.solvers.batching import by_shape, one_lane, sweepable
from jaxreg._src.solvers.solution import Penalty

Unknowns = tuple[Array, Array, Array]  # the coefficients less their location, the level, and ρ


class Inputs(NamedTuple):
    """What derivatives flow to."""

    residuals: Partial  # of the coefficients and the level, unweighted
    weights: Array
    penalty: Penalty


class _Known(NamedTuple):
    design: Design
    moments: Moments | None
    l2: Array
    weights: Array
    weak: Array  # whether the penalty leaves little of y unfitted


def serves(shape: tuple[int, ...], penalty: Penalty) -> bool:
    """Whether this is a ridge on more columns than rows."""
    n, p = shape
    return p > n and penalty.l1 is None and penalty.l2 is not None and penalty.l2.ndim < 2


def track(
    design: Design, moments: Moments | None, offset: Array, inputs: Inputs
) -> tuple[Array, Array, Array]:
    """The `offset` that was found, its level and the RSS, as functions of the inputs."""
    l2, weights = lax.stop_gradient((inputs.penalty.l2, inputs.weights))
    assert l2 is not None
    y = design.block(design.rows)[1]
    # Subtracting the fit from y would leave mostly rounding.
    residual = one_lane(_sweep, (design, moments), (l2, jnp.zeros_like(offset), y))[1]
    weak = (4 * residual @ residual < y @ y) & (l2 > 0).all()
    known = _Known(design, moments, l2, weights, weak)
    point = offset, jnp.zeros_like(design.total), residual * design.y_units.unit
    offset, level, residual = implicit.stationary_point(_lagrangian, _inverse, point, inputs, known)
    _, growth, lightness = _balance(inputs, known)
    return offset, level, lightness @ jnp.square(growth * residual)


def _balance(inputs: Inputs, known: _Known) -> tuple[Penalty, Array | int, Array]:
    """The penalty, and two factors of `ρ²` that equal one but carry derivatives.

    A larger `l2` is the same as smaller weights. While it is weak, only the latter has a derivative
    that does not cancel.
    """
    penalty, present = inputs.penalty, known.weights > 0
    lightness = 1 / (jnp.where(present, inputs.weights, 1) / jnp.where(present, known.weights, 1))
    assert penalty.l2 is not None
    if penalty.l2.ndim:
        return penalty, 1, lightness
    growth = jnp.where(known.weak, penalty.l2, 1) / jnp.where(known.weak, known.l2, 1)
    return penalty._replace(l2=jnp.where(known.weak, known.l2, penalty.l2)), growth, lightness


def _lagrangian(point: Unknowns, inputs: Inputs, known: _Known) -> Array:
    (offset, level, residual), (penalty, growth, lightness) = point, _balance(inputs, known)
    unfitted: Array = inputs.residuals(penalty.coef(offset), level * known.design.intercept)
    coupling = (jnp.sqrt(known.weights) * residual) @ unfitted
    return penalty.on_orthant(offset, offset) + coupling - growth * lightness @ residual**2 / 2


def _inverse(vector: Unknowns, known: _Known) -> Unknowns:
    (on_offset, on_level, on_residual), design = vector, known.design
    unit, constant = design.x_units.unit, jnp.sqrt(known.weights) * design.intercept
    mean = -(constant @ on_residual) / design.total
    lane = known.l2, on_offset / unit, -on_residual - mean * constant
    offset, residual = one_lane(_sweep, (design, known.moments), lane)
    lift = on_level / design.total
    return offset / unit, mean + lift, residual - lift * constant


def _solve(
    data: tuple[Design, Moments | None], lanes: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """For each lane, what `dual.tilted_by_svd` gives, by the quickest route that is accurate."""
    (design, moments), (l2, tilts, targets) = data, lanes
    (n, p), size = design.shape, row_units(jnp.hstack([tilts, targets]))
    tilts, targets = tilts / size, targets / size

    def solve_shape(shape: Array, strengths: Array) -> tuple[Array, Array]:
        def by_gram() -> tuple[Array, Array]:
            X = design.block(design.rows)[0]
            coef = direct.from_gram(design, moments, shape, strengths, tilts + targets @ X)
            return coef, targets - coef @ X.T

        def without_kernel() -> tuple[Array, Array]:
            problem = dual.scale_by_prior(design, shape, strengths)
            found = dual.tilted_by_svd(design, problem, targets, tilts)
            if direct.is_wide(design.shape, None):
                return found
            # A few huge columns hide the rest from the SVD. The Gram matrix copes with any units.
            squares = jnp.sort(column_squares(problem.Z))
            hidden = squares[-1] * epsilon(squares) > squares[-n] + problem.strengths
            return when(hidden, by_gram, found)

        found, doubtful = dual.tilted_by_kernel(design, shape, strengths, targets, tilts)
        return when(doubtful, without_kernel, found)

    coef, residual = by_shape(solve_shape, l2, p)
    return coef * size, residual * size


_sweep = sweepable(_solve)
