"""Leave-one-out through the p × p Gram matrix: the residual `rᵢ / (1 − hᵢ)`, with leverage `h`."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows, shard_count
from jaxreg._src.linalg.design import Design, Moments, gram_moments
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.factor import factorise
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import lane_max, redo, select
from jaxreg._src.linalg.pencil import Spectrum, diagonalise
from jaxreg._src.solvers.direct import standard_precision
from jaxreg._src.solvers.leave_one_out.accuracy import (
    Residuals,
    decomposition_tolerance,
    row_tolerance,
)

_BLOCK_ROWS = 1000
# The ranks tried for a sweep's filters. Each is another matrix product to compile.
_RANKS = (16, 40)

Fitted = Callable[[Array], Array]


def solve(
    design: Design, moments: Moments, shape: Array, strengths: Array, *, many: bool
) -> Residuals:
    """The residuals for each precision `strength · shape`; `many` if targets are batched."""
    gram, precision = moments.gram, standard_precision(design, shape)
    assert gram is not None
    spectrum = _decompose(gram, precision, strengths)
    error = _error(gram, precision, strengths, spectrum)
    fitted = (_compressed if many else _fitted)(spectrum, moments)
    fast = _residuals(design, spectrum, fitted, error)

    def from_rows(index: Array, _: Residuals) -> Residuals:
        own = strengths[index] * precision
        factor = factorise(design, gram, own)
        root = factor.root
        product, cross = design.sum(lambda X, y: ((U := X @ root).T @ U, y @ U))
        whitener = _whitener(product, root, own)
        error = epsilon(gram) * jnp.sqrt(factor.inflation)
        lane = Spectrum(root @ whitener, jnp.ones_like(cross)[None])
        found = _residuals(design, lane, lambda U: (U @ (cross @ whitener))[None], error[None])
        return Residuals(found.values[0], found.unresolved[0], factor.nullity > 0)

    live = jnp.isfinite(strengths) & jnp.isfinite(moments.norms).all()
    found = redo(live & ~(error < decomposition_tolerance(gram)), from_rows, fast)
    return found._replace(unresolved=found.unresolved & live)


def formula(rows: Rows, l2: Array, design: Design) -> Array:
    """The residuals of finite `rows`, differentiably. `design` holds them as constants."""
    assert rows.weights is not None
    weights, total = rows.weights, rows.weights.sum()
    precision = standard_precision(design, l2 if l2.ndim else l2 * jnp.ones_like(rows.X[0]))
    gram = gram_moments(design).gram
    assert gram is not None
    # In these coordinates the Hessian is near the identity, however ill-conditioned X is.
    root = factorise(design, gram, lax.stop_gradient(precision)).root
    U, y = design.x_units.standardise(rows.X) @ root, design.y_units.standardise(rows.y)
    if design.intercept:
        U, y = U - weights @ U / total, y - weights @ y / total
    U = U @ _whitener((U.T * weights) @ U, root, precision)
    slack = 1 - weights * (jnp.square(U).sum(axis=1) + design.intercept / total)
    residuals = y - U @ ((weights * y) @ U)
    return residuals / jnp.maximum(slack, epsilon(slack)) * design.y_units.unit


def _whitener(product: Array, root: Array, precision: Array) -> Array:
    """What finishes whitening the Hessian, after `root` has made `XᵀX` into `product`."""
    hessian = product + symmetric.times(root.T, precision) @ root
    # The root is zero along the directions that the rows do not determine.
    return symmetric.inverse_factor(
        hessian + 16 * epsilon(root) * jnp.eye(len(root), dtype=root.dtype)
    )


def _decompose(gram: Array, precision: Array, strengths: Array) -> Spectrum:
    if len(strengths) > 1:
        return diagonalise(gram, precision, strengths)
    scaled, scale = symmetric.equilibrate(gram + strengths[0] * symmetric.dense(precision))
    return Spectrum(scale[:, None] * symmetric.inverse_factor(scaled), jnp.ones_like(scale)[None])


def _error(gram: Array, precision: Array, strengths: Array, spectrum: Spectrum) -> Array:
    """The relative error of each lane's inverse, measured on a fixed irregular vector."""
    strength, probe = strengths[:, None], irregular(gram)
    size = jnp.sqrt(jnp.diagonal(gram) + strength * symmetric.diagonal(precision))
    image = spectrum.solve(size * probe)
    missed = (image @ gram + strength * symmetric.times(image, precision)) / size - probe
    return (jnp.abs(missed) + epsilon(gram) * (1 + jnp.abs(size * image))).max(axis=1)


def _fitted(spectrum: Spectrum, moments: Moments) -> Fitted:
    """Each lane's fitted values `(k, rows)`, as a function of rows in the spectrum's basis."""
    coef = spectrum.filters * (moments.cross @ spectrum.basis)
    return lambda U: coef @ U.T


def _compressed(spectrum: Spectrum, moments: Moments) -> Fitted:
    """As `_fitted`, where a product for each lane and target would be nearly all of the work.

    The filters are smooth in the penalty, so a few combinations of the lanes give all of them.
    """
    basis, filters = spectrum
    ranks = [rank for rank in _RANKS if 2 * rank <= min(len(filters), len(basis) // 4)]
    if not ranks or moments.gram is None:
        return _fitted(spectrum, moments)
    filters = jnp.where(jnp.isfinite(filters), filters, 0)
    shrinkage = filters * jnp.sum(basis * (moments.gram @ basis), axis=0)
    mixture, singular, _ = jnp.linalg.svd(shrinkage, full_matrices=False)
    too_few = ~(singular[jnp.array(ranks)] < decomposition_tolerance(basis))
    choice, projection = lane_max(too_few.sum(dtype=jnp.int32)), moments.cross @ basis

    def at_rank(rank: int, U: Array) -> Array:
        return mixture[:, :rank] @ ((mixture[:, :rank].T @ filters * projection) @ U.T)

    branches = [*(partial(at_rank, rank) for rank in ranks), _fitted(spectrum, moments)]
    return lambda U: lax.switch(choice, branches, U)


def _residuals(design: Design, spectrum: Spectrum, fitted: Fitted, error: Array) -> Residuals:
    """One pass over the rows. `error` is that of each lane's leverages."""
    # A row that nearly fits itself has 0/0 for a residual. Leverages sum to at most p + 1.
    least_slack = jnp.minimum(error / row_tolerance(error), 0.1)[:, None]

    def of_block(rows: Rows) -> tuple[Array, Array]:
        X, y = design.x_units.standardise(rows.X), design.y_units.standardise(rows.y)
        weights = 1 if rows.weights is None else rows.weights
        if rows.weights is not None:
            X, y = select(rows.weights != 0, (X, y), (0, 0))
        U = X @ spectrum.basis
        leverage = spectrum.filters @ jnp.square(U).T + design.intercept / design.total
        slack = 1 - weights * leverage
        resolved = slack > least_slack
        stretch = jnp.where(resolved, design.y_units.unit / slack, jnp.nan)
        return (y - fitted(U)) * stretch, ~resolved.all(axis=1)

    values, unresolved = _by_blocks(of_block, design.rows, len(error))
    return Residuals(values, unresolved, jnp.zeros_like(unresolved))


def _by_blocks(
    fn: Callable[[Rows], tuple[Array, Array]], rows: Rows, lanes: int
) -> tuple[Array, Array]:
    """`fn(rows)`, which is values `(lanes, n)` and a flag for each lane, without copying X."""
    n = len(rows.y)
    if n <= _BLOCK_ROWS or shard_count(rows.X) > 1:
        return fn(rows)
    count = math.ceil(n / _BLOCK_ROWS)
    size = math.ceil(n / count)

    def fill(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.minimum(index * size, n - size)
        part = (a if a is None else lax.dynamic_slice_in_dim(a, start, size) for a in rows)
        values, flags = fn(Rows(*part))  # type: ignore[arg-type]
        return lax.dynamic_update_slice_in_dim(state[0], values, start, 1), state[1] | flags

    blank = jnp.zeros((lanes, n), rows.y.dtype), jnp.zeros(lanes, bool)
    filled: tuple[Array, Array] = lax.fori_loop(0, count, fill, blank)
    return filled
