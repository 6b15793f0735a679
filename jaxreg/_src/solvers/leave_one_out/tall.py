"""Leave-one-out through the p × p Gram matrix: the residual `rᵢ / (1 − hᵢ)`, with leverage `h`.

A lane that the Gram matrix does not resolve is done again from the rows. So is a row that alone
decides some coefficient, since its closed form is 0/0; the leverages sum to at most p + 1, so such
rows are few.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows, map_blocks, rows_per_block
from jaxreg._src.linalg.design import Design, Moments, gram_moments, make_design
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.floats import epsilon, worst
from jaxreg._src.linalg.groups import next_group, served_by_first
from jaxreg._src.linalg.lanes import lane_max
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.linalg.pencil import Spectrum, diagonalise
from jaxreg._src.solvers.leave_one_out.accuracy import Residuals, least_slack, tolerance
from jaxreg._src.solvers.leave_one_out.smoother import Smoother, compress
from jaxreg._src.solvers.leave_one_out.whitening import factorise_rows, project

_BLOCK_ROWS = 500
# So many lanes add little to the cost of one fit from the rows.
_LANES_MENDED = 32
# The error of `project`'s diagonal, in roundings.
_SHARE_ROUNDING = 32


class _Parts(NamedTuple):
    """The closed form, undivided: dividing last spares an array for every target and lane."""

    fitted: Array  # (k, n), less the mean of y
    slack: Array  # (k, n): 1 − h
    unresolved: Array  # (k, n): the rows to be refitted


class _Mending(NamedTuple):
    parts: _Parts
    doubtful: Array  # (k,): the lanes to be done again
    deficient: Array
    refitted: Array  # (k, n)

    def waits(self) -> Array:
        """Whether anything is left to mend."""
        return self.doubtful.any() | self.parts.unresolved.any()


def solve(
    design: Design, moments: Moments, shape: Array, strengths: Array, *, many: bool
) -> Residuals:
    """The residuals for each precision `strength · shape`; `many` if the data are batched."""
    gram, precision = moments.gram, standard_precision(design, shape)
    assert gram is not None
    spectrum = _decompose(gram, precision, strengths)
    smoother = compress(spectrum)
    error = _error(gram, precision, strengths, spectrum) + smoother.error
    live = jnp.isfinite(strengths) & jnp.isfinite(moments.norms).all()
    projection = moments.cross @ spectrum.basis * design.y_units.unit
    on_rows = partial(_closed_form, design, smoother, projection, jnp.where(live, error, jnp.nan))
    # XLA is slow to assemble a batch from blocks, and here the batch outweighs a copy of X.
    block_rows = design.shape[0] if many and smoother.ranks else _BLOCK_ROWS
    parts = map_blocks(on_rows, design.rows, block_rows)

    doubtful = live & ~_trusts(error)
    start = _Mending(parts, doubtful, jnp.zeros_like(live), jnp.zeros_like(parts.unresolved))
    mend = partial(_mend, design, shape, strengths)
    mended = partial(lax.while_loop, _Mending.waits, mend, start)
    # A `cond` keeps XLA from hoisting the loop's set-up into the common path. But it copies the
    # parts, which for a batch costs far more.
    end = mended() if many else lax.cond(lane_max(start.waits()), mended, lambda: start)
    return Residuals(_divided(design, end.parts), end.deficient, end.refitted)


def curve(design: Design) -> Callable[[Array], tuple[Array, Array]]:
    """The residuals under any scalar penalty, and whether to trust them.

    The rows are kept in the diagonal basis, so that each penalty takes one pass over them.
    """
    gram, norms, cross, _ = gram_moments(design)
    precision = standard_precision(design, jnp.ones_like(norms))
    assert gram is not None
    # The best penalty mostly lies between the columns' variances and their sums of squares.
    diagonal = diagonalise(gram, precision, norms / precision / jnp.sqrt(design.total))
    size = rows_per_block(*design.shape)
    projection = cross @ diagonal.basis * design.y_units.unit

    def rotate(rows: Rows) -> Array:
        return (design.x_units.standardise(rows.X) @ diagonal.basis)[None]

    rotated = design.rows._replace(X=map_blocks(rotate, design.rows, size)[0])

    def at(l2: Array) -> tuple[Array, Array]:
        spectrum = diagonal.at(l2[None])
        error = _error(gram, precision, l2[None], spectrum)

        def on_rows(rows: Rows) -> _Parts:
            return _parts(design, rows, *Smoother(spectrum).in_full(rows.X, projection), error)

        parts = map_blocks(on_rows, rotated, size)
        return _divided(design, parts)[0], _trusts(error)[0] & ~parts.unresolved.any()

    return at


def _trusts(error: Array) -> Array:
    return error < 2 * tolerance(error)


def _divided(design: Design, parts: _Parts) -> Array:
    y = (design.rows.y - design.y_units.shift) - design.y_units.low
    return (y - parts.fitted) / parts.slack


def _decompose(gram: Array, precision: Array, strengths: Array) -> Spectrum:
    if len(strengths) > 1:
        return diagonalise(gram, precision, strengths).at(strengths)
    scaled, scale = symmetric.equilibrate(gram + strengths[0] * symmetric.dense(precision))
    return Spectrum(scale[:, None] * symmetric.inverse_factor(scaled), jnp.ones_like(scale)[None])


def _error(gram: Array, precision: Array, strengths: Array, spectrum: Spectrum) -> Array:
    """The relative error of each lane's inverse, measured on a fixed irregular vector."""
    strength, probe = strengths[:, None], irregular(gram)
    size = jnp.sqrt(jnp.diagonal(gram) + strength * symmetric.diagonal(precision))
    image = spectrum.solve(size * probe)
    missed = (image @ gram + strength * symmetric.times(image, precision)) / size - probe
    return worst(jnp.abs(missed) + epsilon(gram) * (1 + jnp.abs(size * image)), axis=1)


def _closed_form(
    design: Design, smoother: Smoother, projection: Array, error: Array, rows: Rows
) -> _Parts:
    """The parts for some rows. `error` is that of each lane's leverages."""
    fitted, leverage = smoother.apply(design.x_units.standardise(rows.X), projection)
    return _parts(design, rows, fitted, leverage, error)


def _parts(design: Design, rows: Rows, fitted: Array, leverage: Array, error: Array) -> _Parts:
    leverage += design.intercept / design.total
    slack = 1 - (leverage if rows.weights is None else rows.weights * leverage)
    return _Parts(fitted, slack, slack < least_slack(error)[:, None])


def _mend(whole: Design, shape: Array, strengths: Array, state: _Mending) -> _Mending:
    """Do the doubtful lanes again or, if there is none, refit one row. Both are fits from the rows.

    The fit under the weakest penalty that waits also serves a few stronger ones.
    """
    old, refit = state.parts, ~state.doubtful.any()
    row = jnp.argmax(old.unresolved.any(axis=0))
    waiting = jnp.where(refit, old.unresolved[:, row], state.doubtful)
    lanes = next_group(waiting, strengths, _LANES_MENDED)
    weakest, left_out = strengths[lanes[0]], refit & (jnp.arange(whole.shape[0]) == row)
    weights = 1 if whole.rows.weights is None else whole.rows.weights
    rows = whole.rows._replace(weights=jnp.where(left_out, 0, weights).astype(shape.dtype))
    design = make_design(rows, whole.intercept)
    design, precision, factor = factorise_rows(design, weakest * shape)

    basis, projection, shares = project(design, precision, factor.root)
    served, excess = served_by_first(waiting[lanes], strengths[lanes], factor)
    smoother = Smoother(Spectrum(basis, 1 / (1 + excess[:, None] * shares)))
    error = epsilon(basis) * (1 + jnp.sqrt(factor.inflation) + _SHARE_ROUNDING * excess)
    new = map_blocks(partial(_closed_form, design, smoother, projection, error), rows, _BLOCK_ROWS)
    level = (design.y_units.shift - whole.y_units.shift) + (design.y_units.low - whole.y_units.low)

    def merge(parts: Array, own: Array) -> Array:
        mended = served[:, None] & (left_out | ~refit)
        return parts.at[lanes].set(jnp.where(mended, own, parts[lanes]))

    return _Mending(
        jax.tree.map(merge, old, new._replace(fitted=new.fitted + level)),
        state.doubtful.at[lanes].min(~served),
        state.deficient.at[lanes].max(served & (factor.nullity > 0)),
        state.refitted.at[lanes, row].max(served & refit),
    )
