"""Leave-one-out through the p × p Gram matrix: the residual `rᵢ / (1 − hᵢ)`, with leverage `h`.

A lane that the Gram matrix does not resolve is done again from the rows. So is a row that alone
decides some coefficient, since its closed form is 0/0; the leverages sum to at most p + 1, so such
rows are few.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import roots, symmetric
from jaxreg._src.linalg.blocks import Rows, map_blocks
from jaxreg._src.linalg.design import Design, Moments, make_design
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.factor import Factor, factorise, rank_cutoff
from jaxreg._src.linalg.floats import epsilon, worst
from jaxreg._src.linalg.lanes import lane_max, when
from jaxreg._src.linalg.penalised import standard_precision, with_room_for
from jaxreg._src.linalg.pencil import Spectrum, diagonalise
from jaxreg._src.solvers.leave_one_out.accuracy import Residuals, tolerance
from jaxreg._src.solvers.leave_one_out.smoother import Smoother, compress

_BLOCK_ROWS = 500


class _Parts(NamedTuple):
    """The closed form, undivided: dividing last spares an array for every target and lane."""

    fitted: Array  # (k, n), less the mean of y
    slack: Array  # (k, n): 1 − h
    unresolved: Array  # (k, n): the rows to be refitted


class _Mending(NamedTuple):
    parts: _Parts
    doubtful: Array  # (k,): the lanes to be done again
    deficient: Array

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

    start = _Mending(parts, live & ~(error < 2 * tolerance(gram)), jnp.zeros_like(live))
    mend = partial(_mend, design, shape, strengths)
    mended = partial(lax.while_loop, _Mending.waits, mend, start)
    # A `cond` keeps XLA from hoisting the loop's set-up into the common path. But it copies the
    # parts, which for a batch costs far more.
    end = mended() if many else lax.cond(lane_max(start.waits()), mended, lambda: start)
    (fitted, slack, _), _, deficient = end
    y = (design.rows.y - design.y_units.shift) - design.y_units.low
    return Residuals((y - fitted) / slack, deficient)


def formula(rows: Rows, l2: Array, intercept: bool) -> Array:
    """The residuals of finite, weighted `rows`, differentiably."""
    assert rows.weights is not None
    weights, l2 = rows.weights, l2 if l2.ndim else l2 * jnp.ones_like(rows.X[0])
    residuals, slack = _differentiable(rows, l2, intercept)
    unresolved = slack < epsilon(slack) ** 0.5

    @partial(jax.checkpoint, prevent_cse=False)
    def mend(row: Array) -> Array:
        without = rows._replace(weights=weights.at[row].set(0))
        return when(
            unresolved[row], lambda: _differentiable(without, l2, intercept)[0][row], residuals[row]
        )

    return when(unresolved.any(), lambda: lax.map(mend, jnp.arange(len(weights))), residuals)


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
    leverage += design.intercept / design.total
    slack = 1 - (leverage if rows.weights is None else rows.weights * leverage)
    # A residual keeps at least six digits in float64, and three in float32.
    least = jnp.minimum(error / epsilon(error) ** 0.4, 0.1)[:, None]
    return _Parts(fitted, slack, slack < least)


def _mend(whole: Design, shape: Array, strengths: Array, state: _Mending) -> _Mending:
    """Do one lane again or, if none is waiting, refit one row. Both are fits from the rows."""
    old, refit = state.parts, ~state.doubtful.any()
    lane = jnp.argmax(jnp.where(refit, old.unresolved.any(axis=1), state.doubtful))
    left_out = refit & (jnp.arange(whole.shape[0]) == jnp.argmax(old.unresolved[lane]))
    weights = 1 if whole.rows.weights is None else whole.rows.weights
    rows = whole.rows._replace(weights=jnp.where(left_out, 0, weights).astype(shape.dtype))
    design, precision, factor = _factorise(rows, strengths[lane] * shape, whole.intercept)

    basis, projection = _project(design, precision, factor.root)
    smoother = Smoother(Spectrum(basis, jnp.ones_like(projection)[None]))
    error = epsilon(basis) * (1 + jnp.sqrt(factor.inflation))[None]
    new = map_blocks(partial(_closed_form, design, smoother, projection, error), rows, _BLOCK_ROWS)
    level = (design.y_units.shift - whole.y_units.shift) + (design.y_units.low - whole.y_units.low)

    def merge(lanes: Array, own: Array) -> Array:
        return lanes.at[lane].set(jnp.where(refit & ~left_out, lanes[lane], own[0]))

    return _Mending(
        jax.tree.map(merge, old, new._replace(fitted=new.fitted + level)),
        state.doubtful.at[lane].set(False),
        state.deficient.at[lane].max(factor.nullity > 0),
    )


def _project(design: Design, precision: Array, root: Array) -> tuple[Array, Array]:
    """A basis in which the Hessian is the identity, and `Xᵀy` in it, in the units of y."""

    def sums(X: Array, y: Array) -> tuple[Array, Array, Array]:
        U = X @ root
        return U.T @ U, y @ U, jnp.square(X).sum(axis=0)

    product, cross, norms = design.sum(sums)
    whitener = _whitener(product, root, precision)
    shares, rotation = symmetric.eigh(whitener.T @ product @ whitener)
    whitener = whitener @ rotation
    basis = root @ whitener
    # Where the rows have only rounding, a tiny penalty would magnify it in a left-out row.
    rounding = 16 * epsilon(root) + rank_cutoff(root) ** 2 * (norms @ jnp.square(basis))
    return basis, jnp.where(shares > rounding, cross @ whitener, 0) * design.y_units.unit


def _differentiable(rows: Rows, l2: Array, intercept: bool) -> tuple[Array, Array]:
    """The closed form and its `1 − h`, in coordinates where the Hessian is near the identity."""
    assert rows.weights is not None
    weights, total = rows.weights, rows.weights.sum()
    design, _, factor = _factorise(*lax.stop_gradient((rows, l2)), intercept)
    U, y = design.x_units.standardise(rows.X) @ factor.root, design.y_units.standardise(rows.y)
    if intercept:
        U, y = U - weights @ U / total, y - weights @ y / total
    U = U @ _whitener((U.T * weights) @ U, factor.root, standard_precision(design, l2))
    slack = 1 - weights * (jnp.square(U).sum(axis=1) + intercept / total)
    residuals = (y - U @ ((weights * y) @ U)) * design.y_units.unit
    return residuals / jnp.maximum(slack, epsilon(slack)), slack


def _factorise(rows: Rows, l2: Array, intercept: bool) -> tuple[Design, Array, Factor]:
    design = with_room_for(make_design(rows, intercept), l2)
    precision = standard_precision(design, l2)
    return design, precision, factorise(design, design.sum(lambda X, _: X.T @ X), precision)


def _whitener(product: Array, root: Array, precision: Array) -> Array:
    """What finishes whitening the Hessian, after `root` has made `XᵀX` into `product`."""
    hessian = product + symmetric.times(root.T, precision) @ root
    # The root is zero along the directions that the rows do not determine.
    damping = 16 * epsilon(root) * jnp.eye(len(root), dtype=root.dtype)
    return roots.inverse_factor(hessian + damping)
