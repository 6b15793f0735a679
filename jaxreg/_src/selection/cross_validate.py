"""How well a model predicts rows that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.densities.masking import mask_unweighted_rows
from jaxreg._src.densities.model import Model
from jaxreg._src.densities.model_checks import as_model, model_requirements
from jaxreg._src.fits import fit
from jaxreg._src.fits.limits import check_solver
from jaxreg._src.fits.results import describe
from jaxreg._src.inputs import Data, as_data
from jaxreg._src.placement import verb
from jaxreg._src.pytree import pytree
from jaxreg._src.selection import out_of_fold
from jaxreg._src.selection.folds import Folds, Masks, as_folds, fold_requirements
from jaxreg._src.status import Status

ADVICE = fit.ADVICE | {
    Status.RANK_DEFICIENT: (
        "The columns of X are linearly dependent in some fold's training rows, so that fold used "
        "the coefficients of least norm. Drop the redundant columns, or add a prior. "
        + fit.HIDDEN_COLUMNS
    ),
    Status.MAX_STEPS: (
        "The solver stopped short of its tolerance in some fold. Use float64, a stronger prior "
        "or another solver."
    ),
}


@pytree("jaxreg")
class CrossValidation:
    """A model's loss on held-out rows. Under `jax.vmap` every field gains the batch's axes.

    Attributes:
        mean: The mean of `losses`, each weighted by the weight that its fold holds out.
        stderr: The sample standard deviation of `losses` over `√k`; NaN for one fold.
        losses: The weighted mean loss in each fold, (k,). A fold that holds out no weight has
            NaN here, and counts in neither `mean` nor `stderr`.
        predictions: `likelihood.mean(eta)` for each row, (n,), averaged over the folds that hold
            it out. It is NaN if none does, or if the row's weight is zero.
        status: The worst `Status` of the folds' fits, as an int32 array.
    """

    mean: Array
    stderr: Array
    losses: Array
    predictions: Array
    status: Array

    @property
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    def __repr__(self) -> str:
        return describe("CrossValidation", {"mean": self.mean, "stderr": self.stderr}, self.status)


class HeldOut(NamedTuple):
    """What a loss is computed from. Where nothing is held out, the values are harmless."""

    eta: Array  # in the folds' layout
    weights: Array  # the same, and zero where nothing is held out
    y: Array
    likelihood: Any
    status: Array


def cross_validate(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    folds: int | str | ArrayLike | tuple[ArrayLike, ArrayLike] = 5,
    key: Array | None = None,
    loss: Callable[[Array, Array], ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    solver: optax.GradientTransformation | None = None,
) -> CrossValidation:
    """Fit the model without each fold's rows, and score its predictions of them.

    Every fold is centred on its own training rows, under the same prior. Leave-one-out is in
    closed form for a Normal likelihood under a flat or Gaussian prior. The result is
    differentiable, and a `jax.vmap` over the model's scales shares each decomposition or path.

    Args:
        model: The likelihood and the prior.
        X: The features, (n, p).
        y: The targets, (n,).
        folds: A count of contiguous folds; `"loo"`, where each row leaves with all its weight; a
            boolean (k, n) mask of held-out rows; or a pair `(train, test)` of such masks.
        key: A random key that shuffles the rows among a count of folds.
        loss: `loss(eta, y)` for each row, of the linear predictor, as optax's losses are. The
            default is `-model.likelihood.log_prob(y, eta)`.
        weights: Multipliers of each row's log-likelihood and loss, (n,). A row of weight 0 is
            absent, and takes no place in a count of folds.
        solver: An optax optimiser for the fits, as in `jaxreg.fit`.

    Raises:
        ValueError: For a bad shape, or a bad value that is concrete. A bad value that is traced
            gives NaN and `Status.INVALID_INPUT`.

    Examples:
        >>> import jaxreg, optax
        >>> model = jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0))
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 3.0, 4.0]
        >>> result = jaxreg.cross_validate(model, X, y, folds=2, loss=optax.squared_error)
        >>> result
        CrossValidation(mean=1., stderr=0., status=OK)
        >>> print(result.predictions)
        [1. 2. 2. 3.]
    """
    data = as_data(X, y, weights)
    model = as_model(model, data)
    split = as_folds("folds", folds, key, len(data.y), data.weights)
    check_solver(solver)
    held = _hold_out(model, data, split, solver=solver)
    # The loss runs between two programs, so that a new lambda does not compile the fits again.
    result = _score(held, split, None if loss is None else _row_losses(loss, held))
    checks.report(
        result.status,
        lambda: [*checks.feature_requirements(data), *requirements(model, data, split)],
        ADVICE,
    )
    return result


def requirements(model: Model, data: Data, folds: Folds) -> list[Requirement]:
    """The targets, the model and the folds are valid, and so is any row that no fit checks."""
    return [
        *checks.target_requirements(data),
        *model_requirements(model, data),
        *fold_requirements(folds, data.weights),
        *(checks.feature_requirements(data) if isinstance(folds, Masks) else []),
    ]


def hold_out(
    model: Model, data: Data, folds: Folds, *, solver: optax.GradientTransformation | None = None
) -> HeldOut:
    """Predict every held-out row of a checked problem."""
    return as_held_out(model, data, folds, *out_of_fold.predict(model, data, folds, solver))


def as_held_out(model: Model, data: Data, folds: Folds, eta: Array, status: Array) -> HeldOut:
    """Join the out-of-fold predictors to what scores them."""
    valid = checks.all_hold(requirements(model, data, folds))
    status = jnp.where(valid, status, jnp.int32(Status.INVALID_INPUT))
    likelihood, (_, y, weights) = mask_unweighted_rows(model.likelihood, data)
    weights = jnp.where(folds.held(), jnp.ones_like(y) if weights is None else weights, 0)
    return HeldOut(jnp.where(weights != 0, eta, 0), weights, y, likelihood, status)


_hold_out = verb(static=["solver"])(hold_out)


def score(held: HeldOut, folds: Folds, row_losses: Array | None = None) -> CrossValidation:
    """Average the rows' losses, by default their negative log-likelihoods."""
    if row_losses is None:
        row_losses = -_by_rows(lambda eta: held.likelihood.log_prob(held.y, eta), held.eta)
    counted = held.weights != 0
    sums = folds.sum(held.weights * jnp.where(counted, row_losses.astype(held.eta.dtype), 0))
    totals = folds.sum(held.weights)
    means = jnp.atleast_2d(jnp.where(counted, _by_rows(held.likelihood.mean, held.eta), 0))
    losses = _mean_or_nan(sums, totals)
    result = CrossValidation(
        sums.sum() / totals.sum(),
        _standard_error(losses, totals != 0),
        losses,
        _mean_or_nan(means.sum(axis=0), jnp.atleast_2d(counted).sum(axis=0, dtype=means.dtype)),
        held.status,
    )
    return checks.poison(result, held.status != int(Status.INVALID_INPUT))


_score = verb()(score)


def _row_losses(loss: Callable[[Array, Array], ArrayLike], held: HeldOut) -> Array:
    if not callable(loss):
        raise ValueError(
            f"loss is {loss!r}, but must be a function loss(eta, y), such as optax.squared_error."
        )
    losses = _by_rows(lambda eta: jnp.asarray(loss(eta, held.y)), held.eta)
    if losses.shape != held.eta.shape:
        raise ValueError(
            f"loss(eta, y) has shape {losses.shape[held.eta.ndim - 1 :]}, but must be "
            f"{held.y.shape}. Return one value for each row, without averaging."
        )
    return losses


def _by_rows(fn: Callable[[Array], Array], eta: Array) -> Array:
    """Apply a function of `(n,)` predictors to either layout."""
    return fn(eta) if eta.ndim == 1 else jax.vmap(fn)(eta)


def _mean_or_nan(sums: Array, totals: Array) -> Array:
    """The quotients, with a NaN that no gradient sees where the total is zero."""
    return jnp.where(totals != 0, sums / jnp.where(totals != 0, totals, 1), jnp.nan)


def _standard_error(losses: Array, counted: Array) -> Array:
    k = counted.sum(dtype=losses.dtype)
    deviations = jnp.where(counted, losses - jnp.where(counted, losses, 0).sum() / k, 0)
    return jnp.sqrt(jnp.square(deviations).sum() / (k - 1) / k)
