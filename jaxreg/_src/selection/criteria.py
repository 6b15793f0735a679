"""What `tune` minimises, as functions of a model. Each reduces the data once, where it can."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._src import checks
from jaxreg._src.bayes import evidence, spectrum
from jaxreg._src.densities import likelihoods, priors
from jaxreg._src.densities.model import Model
from jaxreg._src.densities.model_checks import model_requirements
from jaxreg._src.fits import terms
from jaxreg._src.inputs import Data
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.selection import cross_validate
from jaxreg._src.selection.cross_validate import HeldOut
from jaxreg._src.selection.folds import Folds, LeaveOneOut
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.leave_one_out.solve import along_one_penalty
from jaxreg._src.solvers.search.visit import Score
from jaxreg._src.status import Status

Criterion = Callable[[Model], Score]


def general(model: Model, varies: Any, data: Data, folds: Folds | None) -> Criterion:
    """The held-out loss or, without folds, the evidence, for models shaped like this one.

    `varies` flags the model's leaves that change. The criterion is differentiable in the data.
    """
    if folds is not None:
        return _held_out_loss(lambda m: cross_validate.hold_out(m, data, folds), varies, folds)
    reduced = evidence.reduce(model, data)
    return lambda model: _evidence_score(model, data, *evidence.log_evidence(model, reduced))


def has_two_scales(model: Any, varies: Any) -> bool:
    """Whether one Normal noise scale and one Normal prior scale are all that can change."""
    if type(model.likelihood) is not likelihoods.Normal or type(model.prior) is not priors.Normal:
        return False
    scalars = jnp.ndim(model.likelihood.scale) == jnp.ndim(model.prior.scale) == 0
    return bool(scalars and varies.prior.scale and not varies.prior.loc)


def spectral(first: Any, data: Data, *, among_many: bool) -> Criterion:
    """The evidence in O(p), for models like the first, if it `has_two_scales`."""
    design = squares.reduce(Rows(*data), first.prior.loc, first.intercept).design
    decomposed = spectrum.decompose(design, among_many=among_many)
    floor = spectrum.least_rss(design, decomposed)
    status = jnp.where(design.finite, jnp.int32(Status.OK), jnp.int32(Status.INVALID_INPUT))

    def criterion(model: Any) -> Score:
        scales = model.likelihood.scale, model.prior.scale
        exact, floored = spectrum.log_evidence(design, decomposed, floor, *scales)
        return _evidence_score(model, data, floored, status)._replace(shown=exact)

    return criterion


def left_out(first: Any, varies: Any, data: Data, folds: LeaveOneOut) -> Criterion:
    """The leave-one-out loss from one decomposition, if the model `has_two_scales`."""
    residuals_at = along_one_penalty(Rows(*data), first.prior.loc, first.intercept)

    def hold_out(model: Any) -> HeldOut:
        l2 = terms.penalty_of(model.prior, model.likelihood.scale).l2
        assert l2 is not None
        residuals, status = residuals_at(l2)
        return cross_validate.as_held_out(model, data, folds, data.y - residuals, status)

    return _held_out_loss(hold_out, varies, folds)


def _evidence_score(model: Model, data: Data, log_evidence: Array, status: Array) -> Score:
    # The noise scale's gradient has a rounding error that grows with the rows; a prior scale's
    # gradient does not grow at all. One tolerance serves both if it is halfway between.
    total = len(data.y) if data.weights is None else data.weights.sum()
    valid = checks.all_hold(model_requirements(model, data))
    status = jnp.where(valid, status, jnp.int32(Status.INVALID_INPUT))
    return Score(-log_evidence / total**0.5, log_evidence, status)


def _held_out_loss(hold_out: Callable[[Model], HeldOut], varies: Any, folds: Folds) -> Criterion:
    def criterion(model: Model) -> Score:
        held = hold_out(model)
        mean = cross_validate.score(held, folds).mean
        if type(model.likelihood) is not likelihoods.Normal or varies.likelihood.scale:
            return Score(mean, mean, held.status)
        # Under a fixed noise scale the loss is a constant plus squares in the units of y. Their
        # logarithm has the same minimum, a gradient without units, and no constant to drown in.
        squares = jnp.square((held.y - held.eta) / held.likelihood.scale)
        error = cross_validate.score(held, folds, squares).mean
        return Score(jnp.log(error + jnp.finfo(error.dtype).tiny ** 0.9), mean, held.status)

    return criterion
