"""Each row's linear predictor, from a fit that has not seen it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.densities.model import Model
from jaxreg._src.fits import terms
from jaxreg._src.fits.fit import estimate
from jaxreg._src.inputs import Data
from jaxreg._src.linalg import parts
from jaxreg._src.linalg.blocks import Rows, shard_count
from jaxreg._src.linalg.design import make_design
from jaxreg._src.linalg.lanes import lane_max, select, when
from jaxreg._src.selection.folds import Folds, LeaveOneOut, Masks, Partition
from jaxreg._src.solvers import kernel_folds, squares
from jaxreg._src.solvers.leave_one_out.solve import leave_one_out
from jaxreg._src.solvers.pieces import each_lane
from jaxreg._src.solvers.solution import Penalty, Solution
from jaxreg._src.status import Status

# A gradient keeps a few copies of X for each fold. Past this many numbers it fits them again.
_KEPT_ELEMENTS = 2**24

T = TypeVar("T")

_unkept = partial(jax.checkpoint, prevent_cse=False)


def predict(
    model: Model, data: Data, folds: Folds, solver: optax.GradientTransformation | None = None
) -> tuple[Array, Array]:
    """The predictors in the folds' layout, and the worst status. Only the fits check X."""
    if solver is None and terms.is_least_squares(model) and data.X.size:
        rows, penalty = terms.as_least_squares(model, data)
        if isinstance(folds, LeaveOneOut) and penalty.l1 is None:
            residuals, status = leave_one_out(rows, penalty, model.intercept)
            return data.y - residuals, status
        if isinstance(folds, Partition) and _shares_grams(data.X, len(folds)):
            fits = _each_fold(_from_parts(rows, penalty, model.intercept, folds), data, folds)
            return _predict_after(fits, data, folds), fits.status.max()
        if not isinstance(folds, LeaveOneOut) and kernel_folds.serves(data.X.shape, penalty):
            return _from_kernel(model, data, folds)
    return _refit(model, data, folds, solver)


def _from_kernel(model: Model, data: Data, folds: Partition | Masks) -> tuple[Array, Array]:
    """One kernel for all the folds, or else their own fits."""
    rows, penalty = terms.as_least_squares(model, data)
    eta, trusted = kernel_folds.attempt(rows, penalty, model.intercept, _as_splits(rows, folds))
    # A gradient would otherwise keep both branches' copies of X, filling one's with zeros.
    refit = _unkept(partial(_refit, model, data, folds, None))
    accept = _unkept(lambda: (folds.lay_out(eta()), jnp.int32(Status.OK)))
    return lax.cond(lane_max(~trusted), refit, accept)  # type: ignore[no-any-return]


def _as_splits(rows: Rows, folds: Partition | Masks) -> kernel_folds.Splits:
    n = len(rows.y)

    def of_fold(fold: Array) -> kernel_folds.Splits:
        weights = _training_weights(rows, folds, fold)
        (train,) = jnp.nonzero(weights, size=folds.most_training, fill_value=n)
        return kernel_folds.Splits(train, folds.held_rows(jnp.arange(n), fold))

    return jax.vmap(of_fold)(jnp.arange(len(folds)))


def _refit(
    model: Model, data: Data, folds: Folds, solver: optax.GradientTransformation | None
) -> tuple[Array, Array]:
    def fit_and_predict(fold: Array) -> tuple[Array, Array]:
        found = estimate(model, data._replace(weights=_training_weights(data, folds, fold)), solver)
        return _held_features(data, folds, fold) @ found.coef + found.intercept, found.status

    eta, status = _each_fold(fit_and_predict, data, folds)
    return folds.lay_out(eta), status.max()


def _each_fold(compute: Callable[[Array], T], data: Data, folds: Folds) -> T:
    """A `vmap` over the penalty reaches the solver as one path for each fold."""
    if len(folds) * data.X.size > _KEPT_ELEMENTS:
        compute = _unkept(compute)
    return each_lane(compute, jnp.arange(len(folds)), data.X)


def _predict_after(fits: Solution, data: Data, folds: Partition) -> Array:
    """The predictors of all the folds' fits.

    They start from the intercepts, so XLA gives them no memory until the Gram matrices are gone.
    """

    @_unkept  # Or a gradient would keep every fold's rows.
    def add_fold(fold: Array, eta: Array) -> Array:
        own = eta[fold] + _held_features(data, folds, fold) @ fits.coef[fold]
        return lax.dynamic_update_index_in_dim(eta, own, fold, 0)

    intercepts = jnp.broadcast_to(fits.intercept[:, None], folds.members.shape)
    return folds.lay_out(lax.fori_loop(0, len(folds), add_fold, intercepts))


def _held_features(data: Data, folds: Folds, fold: Array) -> Array:
    X = folds.held_rows(data.X, fold)
    if data.weights is None:
        return X
    return select(folds.held_rows(data.weights, fold) != 0, X, jnp.zeros((), X.dtype))


def _training_weights(rows: Rows | Data, folds: Folds, fold: Array) -> Array:
    return jnp.where(folds.training(fold), Rows(*rows).weights_or_ones, 0)


def _shares_grams(X: Array, k: int) -> bool:
    """Whether `k` Gram matrices take no more room than X, and its rows are at hand."""
    n, p = X.shape
    return k * p <= n and shard_count(X) == 1


def _from_parts(
    rows: Rows, penalty: Penalty, intercept: bool, folds: Partition
) -> Callable[[Array], Solution]:
    """Fit each fold from the other folds' Gram matrices, so that each row is multiplied once."""
    whole, _, carried = squares.reduce(rows, penalty.loc, intercept)
    stacked = parts.reduce_parts(whole.rows, intercept, folds.members)
    loc, mean = lax.stop_gradient(penalty.loc), jnp.zeros_like(whole.x_units.shift)
    if loc is not None:  # Nothing else needs a pass over all the rows.
        fixed = lax.stop_gradient(rows)
        mean = when(loc.any(), lambda: make_design(fixed, intercept).x_units.shift, mean)

    def solve(fold: Array) -> Solution:
        own = rows._replace(weights=_training_weights(rows, folds, fold))
        training = whole.rows._replace(weights=_training_weights(whole.rows, folds, fold))
        union = parts.unite(stacked, jnp.arange(len(folds)) != fold)
        reduced = squares.Reduced(union.design(training, intercept), union.moments, carried)
        if loc is not None:
            reduced = _raise_targets(reduced, jnp.sum((union.x_units.shift - mean) * loc))
        return squares.solve(own, penalty, intercept, reduced=reduced)

    return solve


def _raise_targets(reduced: squares.Reduced, lift: Array) -> squares.Reduced:
    """The prior's location was moved into y about the mean of all rows, not about the fold's."""
    design = reduced.design
    design = dataclasses.replace(
        design,
        rows=design.rows._replace(y=design.rows.y + lift),
        y_units=design.y_units._replace(low=design.y_units.low + lift),
    )
    return reduced._replace(design=design, carried=reduced.carried + lift)
