"""Penalised least squares: reduce the data, solve, and attach exact derivatives."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Moments, Units, gram_moments
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.penalised import with_room_for
from jaxreg._src.linalg.roots import centre
from jaxreg._src.solvers import direct, implicit, least_norm, saddle, turns
from jaxreg._src.solvers.batching import one_lane
from jaxreg._src.solvers.solution import Limits, Penalty, Solution
from jaxreg._src.solvers.sparse import solve as sparse
from jaxreg._src.status import Status

# Derivatives are taken in (coef − loc, level), where the level is the fitted value at the mean of
# X less the mean of y. There the Hessian is block diagonal, and no offset of X costs accuracy.
Unknowns = tuple[Array, Array]


class Reduced(NamedTuple):
    """The data as constants, with the prior's location moved into y."""

    design: Design
    moments: Moments | None  # None leaves them to the solver
    carried: Array  # what that move added to the intercept

    def under(self, l2: Array | None) -> "Reduced":
        """The same data, in units that hold this precision."""
        if l2 is None:
            return self
        design, moments = with_room_for(self.design, l2), self.moments
        if moments is not None:
            moments = moments.rescale(self.design.x_units.unit / design.x_units.unit)
        return Reduced(design, moments, self.carried)


class _Known(NamedTuple):
    reduced: Reduced
    offset: Array  # the solution less the prior's location
    l2: Array | None


def reduce(rows: Rows, loc: Array | None, intercept: bool) -> Reduced:
    """Standardise the rows about the prior's location."""
    rows, loc = lax.stop_gradient((rows, loc))
    carried = jnp.zeros((), rows.y.dtype)

    def move() -> tuple[Array, Array]:
        assert loc is not None
        shift = turns.design_in_cache(rows, intercept).x_units.shift
        # As a matrix product, this would reserve a centred copy of X in every fit.
        return rows.y - jnp.sum((rows.X - shift) * loc, axis=1), jnp.sum(shift * loc)

    if loc is not None:
        y, carried = when(loc.any(), move, (rows.y, carried))
        rows = rows._replace(y=y)
    return Reduced(turns.design_in_cache(rows, intercept), None, carried)


def solve(
    rows: Rows,
    penalty: Penalty,
    intercept: bool,
    limits: Limits = Limits(),  # noqa: B008
    start: Array | None = None,
    *,
    reduced: Reduced | None = None,
    misfit: Partial | None = None,
) -> Solution:
    """Minimise `½ Σ w (y − X coef − intercept)² + penalty`, differentiably.

    Args:
        rows: The data.
        penalty: Without `l1` the solution is in closed form.
        intercept: Whether to fit one.
        limits: For the sparse solver.
        start: Coefficients from which the sparse solver starts.
        reduced: `reduce(rows, penalty.loc, intercept)`, if the caller has it more cheaply.
        misfit: `misfit(coef, level)`, the first term, where the rows only stand in for the real
            data. Derivatives then flow to its leaves instead of the rows.
    """
    if rows.X.shape[1] == 0:  # One penalised column of zeros changes nothing.
        rows = rows._replace(X=jnp.zeros_like(rows.y)[:, None])
        found = solve(rows, Penalty(l2=jnp.ones((), rows.y.dtype)), intercept)
        return found._replace(coef=found.coef[:0])

    fixed: Penalty = lax.stop_gradient(penalty)
    reduced = (reduced or reduce(rows, fixed.loc, intercept)).under(fixed.l2)
    design, loc = reduced.design, 0 if fixed.loc is None else fixed.loc

    if fixed.l1 is not None:
        start = None if start is None else lax.stop_gradient(start) - loc
        lane = sparse.Lanes(fixed.l1, fixed.l2, start)
        found = one_lane(sparse.solve, (design, reduced.moments, lax.stop_gradient(limits)), lane)
    else:
        moments, found = turns.in_cache(partial(_in_closed_form, reduced, fixed.l2), design.rows)
        reduced = reduced._replace(moments=moments)

    # Moving the location into y moved its mean by only the low part of the mean of X.
    y_units = design.y_units._replace(low=design.y_units.low + jnp.sum(design.x_units.low * loc))
    residuals = Partial(_residuals, rows, design.x_units, y_units)
    coef, level, noise = implicit.with_derivative(
        _estimates,
        (found.coef + loc, found.intercept - reduced.carried, found.noise),
        (saddle.Inputs(residuals, rows.weights_or_ones, penalty), misfit),
        _Known(reduced, found.coef, fixed.l2),
    )
    finite = design.finite & jnp.isfinite(found.coef).all()
    status = jnp.where(finite, found.status, jnp.int32(Status.INVALID_INPUT))
    return found._replace(coef=coef, intercept=level, noise=noise, status=status)


def _in_closed_form(reduced: Reduced, l2: Array | None) -> tuple[Moments | None, Solution]:
    """The moments, which derivatives use again, and the fit."""
    design, moments, _ = reduced
    if moments is None and not direct.tries_kernel(design, l2):
        moments = gram_moments(design)
    return moments, direct.fit(design, moments, l2)


def _residuals(rows: Rows, x: Units, y: Units, coef: Array, level: Array) -> Array:
    X = centre(rows.X, rows.weights, x.shift, x.low)
    residuals = centre(rows.y, rows.weights, y.shift, y.low) - X @ coef - level
    return residuals if rows.weights is None else jnp.where(rows.weights > 0, residuals, 0)


def _half_squares(residuals: Partial, weights: Array, coef: Array, level: Array) -> Array:
    return weights @ jnp.square(residuals(coef, level)) / 2


def _estimates(
    inputs: tuple[saddle.Inputs, Partial | None], known: _Known
) -> tuple[Array, Array, Array]:
    """The coefficients, intercept and noise scale, as functions of the inputs."""
    (residuals, weights, penalty), misfit = inputs
    design, moments, _ = known.reduced
    if misfit is None and saddle.serves(design.shape, penalty):
        offset, level, rss = saddle.track(design, moments, known.offset, inputs[0])
    else:
        offset, level, rss = _track(
            misfit or Partial(_half_squares, residuals, weights), penalty, known
        )
    coef = penalty.coef(offset)
    level *= design.intercept
    variance = rss / weights.sum()
    # At a perfect fit the noise scale has a kink, where zero is a subgradient.
    noise = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    return coef, level - coef @ design.x_units.shift - coef @ design.x_units.low, noise


def _track(misfit: Partial, penalty: Penalty, known: _Known) -> tuple[Array, Array, Array]:
    """The unknowns and the RSS, from the conditions for a minimum."""
    design, moments, _ = known.reduced
    point = known.offset, jnp.zeros_like(design.total)
    if penalty.l1 is None and penalty.l2 is None:
        offset, level = least_norm.track(
            _objective, point, (misfit, penalty), known, design, moments
        )
    else:
        fixed = known, _support(penalty, known)
        offset, level = implicit.stationary_point(
            _supported_objective, _inverse, point, (misfit, penalty), fixed
        )
    return offset, level, 2 * misfit(penalty.coef(offset), level * design.intercept)


def _support(penalty: Penalty, known: _Known) -> Array | None:
    """Which coefficients can move: all but those that an L1 penalty holds at its kink."""
    if penalty.l1 is None:
        return None
    return (known.offset != 0) | (lax.stop_gradient(penalty.l1) == 0)


def _objective(point: Unknowns, inputs: tuple[Partial, Penalty], known: _Known) -> Array:
    (offset, level), (misfit, penalty) = point, inputs
    squares: Array = misfit(penalty.coef(offset), level * known.reduced.design.intercept)
    return squares + penalty.on_orthant(offset, jnp.sign(known.offset))


def _supported_objective(point: Unknowns, inputs: Any, fixed: tuple[_Known, Array | None]) -> Array:
    (offset, level), (known, support) = point, fixed
    offset = offset if support is None else jnp.where(support, offset, 0)
    return _objective((offset, level), inputs, known)


def _inverse(vector: Unknowns, fixed: tuple[_Known, Array | None]) -> Unknowns:
    known, support = fixed
    design, moments, _ = known.reduced
    if support is None:
        offset = one_lane(direct.inverse, (design, moments), (known.l2, vector[0]))
    else:
        offset = one_lane(sparse.inverse, (design, moments), (support, known.l2, vector[0]))
    return offset, vector[1] / design.total
