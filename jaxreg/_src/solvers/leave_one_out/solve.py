"""Choose the form, share it among a sweep's penalties, and attach exact derivatives."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Moments, gram_moments
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.linalg.roots import valued
from jaxreg._src.linalg.spread import log_positive
from jaxreg._src.solvers import implicit, squares, turns
from jaxreg._src.solvers.batching import by_shape, one_lane, sweepable
from jaxreg._src.solvers.leave_one_out import tall, tall_formula, wide, wide_formula
from jaxreg._src.solvers.leave_one_out.accuracy import Residuals
from jaxreg._src.solvers.solution import Penalty
from jaxreg._src.status import Status

# From a penalty: the residuals, their derivatives in its logarithm, and the status.
_Slopes = Callable[[Array], tuple[Array, Array, Array]]


def leave_one_out(rows: Rows, penalty: Penalty, intercept: bool) -> tuple[Array, Array]:
    """Each row's residual under the ridge fit to the other rows, and those fits' worst status."""
    l2 = jnp.zeros((), rows.y.dtype) if penalty.l2 is None else penalty.l2
    design = squares.reduce(rows, penalty.loc, intercept).under(penalty.l2).design
    moments, found = turns.in_cache(partial(_reduce_and_solve, design, l2), design.rows)
    residuals = implicit.with_derivative(
        _formula, found.values, (rows, penalty._replace(l2=l2)), (design, moments, found.refitted)
    )
    # Judged from the penalty, since a look at the residuals would store them all.
    held = l2 if moments is None else standard_precision(design, l2)
    return residuals, _status(design, held, found.deficient)


def _status(design: Design, penalty: Array, deficient: Array) -> Array:
    status = jnp.where(deficient, jnp.int32(Status.RANK_DEFICIENT), jnp.int32(Status.OK))
    finite = design.finite & jnp.isfinite(penalty).all()
    return jnp.where(finite, status, jnp.int32(Status.INVALID_INPUT))


def along_one_penalty(
    rows: Rows, loc: Array, intercept: bool
) -> Callable[[Array], tuple[Array, Array]]:
    """`leave_one_out` of constant data as a function of a scalar `l2`, with one derivative.

    It is for a search, all of whose penalties share one decomposition, as those of a sweep do.
    """
    one = jnp.ones((), rows.y.dtype)
    design = squares.reduce(rows, loc, intercept).under(one).design
    present = rows.weights_or_ones != 0
    with_slopes = _wide_slopes(design) if _is_wide(design, one) else _tall_slopes(design, rows, loc)

    def at(l2: Array) -> tuple[Array, Array]:
        values, slopes, status = with_slopes(lax.stop_gradient(l2))
        return valued(values, jnp.where(present, slopes, 0) * log_positive(l2)), status

    return at


def _wide_slopes(design: Design) -> _Slopes:
    curve = wide.curve(design)

    def at(l2: Array) -> tuple[Array, Array]:
        found = curve(l2)
        return found.values[0], _status(design, l2, found.deficient[0])

    return lambda l2: jax.jvp(at, (l2,), (l2,), has_aux=True)


def _tall_slopes(design: Design, rows: Rows, loc: Array) -> _Slopes:
    quick, absent = tall.curve(design), rows.weights_or_ones == 0

    def careful(l2: Array) -> tuple[Array, Array]:
        return leave_one_out(rows, Penalty(l2=l2, loc=loc), design.intercept)

    def at(l2: Array) -> tuple[Array, Array, Array]:
        values, slopes, trusted = jax.jvp(quick, (l2,), (l2,), has_aux=True)
        trusted &= (l2 > 0) & design.finite & jnp.all(jnp.isfinite(values + slopes) | absent)
        found = values, slopes, jnp.int32(Status.OK)
        return when(~trusted, lambda: jax.jvp(careful, (l2,), (l2,), has_aux=True), found)

    return at


def _is_wide(design: Design, l2: Array) -> bool:
    """Whether the columns are enough to fit every row exactly, and the prior is no matrix."""
    n, p = design.shape
    return p + design.intercept >= n and l2.ndim < 2


def _reduce_and_solve(design: Design, l2: Array) -> tuple[Moments | None, Residuals]:
    """The moments of tall data, which derivatives use again, and the residuals."""
    moments = None if _is_wide(design, l2) else gram_moments(design)
    return moments, one_lane(_sweep, (design, moments), l2)


def _solve(data: tuple[Design, Moments | None], l2: Array, *, many: bool) -> Residuals:
    design, moments = data
    if moments is None:
        return by_shape(partial(wide.solve, design), l2, design.shape[1])
    return by_shape(partial(tall.solve, design, moments, many=many), l2, design.shape[1])


def _blank(data: tuple[Design, Moments | None], l2: Array) -> Residuals:
    values = jnp.broadcast_to(data[0].rows.y, (len(l2), data[0].shape[0]))
    return Residuals(values, values[:, 0] > 0, values > 0)


_sweep = sweepable(partial(_solve, many=False), partial(_solve, many=True), like=_blank)


def _formula(inputs: tuple[Rows, Penalty], known: tuple[Design, Moments | None, Array]) -> Array:
    (rows, (_l1, l2, loc)), (design, moments, refitted) = inputs, known
    assert l2 is not None
    shift = design.x_units.shift
    loc = jnp.zeros_like(shift) + (0 if loc is None else loc)
    weights = jnp.where(rows.weights_or_ones > 0, rows.weights_or_ones, 0)
    if moments is not None:
        rows = rows._replace(weights=weights)
        return tall_formula.formula(rows, l2, loc, design, moments, refitted)
    X, y = jnp.where(weights[:, None] > 0, rows.X - shift, 0), jnp.where(weights > 0, rows.y, 0)
    return wide_formula.formula(Rows(X, y - X @ loc, weights), l2, design.intercept)
