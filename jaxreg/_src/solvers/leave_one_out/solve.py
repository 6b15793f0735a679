"""Choose the form, share it among a sweep's penalties, and attach exact derivatives."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, gram_moments, make_design
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.solvers import implicit, squares, turns
from jaxreg._src.solvers.batching import by_shape, one_lane, sweepable
from jaxreg._src.solvers.leave_one_out import tall, wide
from jaxreg._src.solvers.leave_one_out.accuracy import Residuals
from jaxreg._src.solvers.solution import Penalty
from jaxreg._src.status import Status


def leave_one_out(rows: Rows, penalty: Penalty, intercept: bool) -> tuple[Array, Array]:
    """Each row's residual under the ridge fit to the other rows, and those fits' worst status."""
    l2 = jnp.zeros((), rows.y.dtype) if penalty.l2 is None else penalty.l2
    design = squares.reduce(rows, penalty.loc, intercept).under(penalty.l2).design
    found = turns.in_cache(partial(one_lane, _sweep, design, l2), design.rows.X)
    residuals = implicit.with_derivative(
        partial(_formula, intercept), found.values, (rows, penalty._replace(l2=l2)), None
    )
    status = jnp.where(found.deficient, jnp.int32(Status.RANK_DEFICIENT), jnp.int32(Status.OK))
    # Judged from the penalty, since a look at the residuals would store them all.
    held = l2 if _is_wide(rows.X, intercept, l2.ndim == 2) else standard_precision(design, l2)
    finite = design.finite & jnp.isfinite(held).all()
    return residuals, jnp.where(finite, status, jnp.int32(Status.INVALID_INPUT))


def _is_wide(X: Array, intercept: bool, matrix_prior: bool) -> bool:
    """Whether the columns are enough to fit every row exactly."""
    n, p = X.shape
    return p + intercept >= n and not matrix_prior


def _solve(design: Design, l2: Array, *, many: bool) -> Residuals:
    if _is_wide(design.rows.X, design.intercept, l2.ndim == 3):
        return by_shape(partial(wide.solve, design), l2, design.shape[1])
    solve = partial(tall.solve, design, gram_moments(design), many=many)
    return by_shape(solve, l2, design.shape[1])


def _blank(design: Design, l2: Array) -> Residuals:
    values = jnp.broadcast_to(design.rows.y, (len(l2), design.shape[0]))
    return Residuals(values, values[:, 0] > 0)


_sweep = sweepable(partial(_solve, many=False), partial(_solve, many=True), like=_blank)


def _formula(intercept: bool, inputs: tuple[Rows, Penalty], _: None) -> Array:
    (X, y, weights), (_l1, l2, loc) = inputs
    assert l2 is not None
    weights = jnp.ones_like(y) if weights is None else jnp.where(weights > 0, weights, 0)
    shift = make_design(lax.stop_gradient(Rows(X, y, weights)), intercept).x_units.shift
    X, y = jnp.where(weights[:, None] > 0, X - shift, 0), jnp.where(weights > 0, y, 0)
    rows = Rows(X, y if loc is None else y - X @ (loc + jnp.zeros_like(shift)), weights)
    formula = wide.formula if _is_wide(X, intercept, l2.ndim == 2) else tall.formula
    return formula(rows, l2, intercept)
