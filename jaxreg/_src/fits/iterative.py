"""A model as an objective for optax, with a good place to start."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src import checks
from jaxreg._src.densities import likelihoods, priors
from jaxreg._src.densities.closure import with_closure
from jaxreg._src.densities.model import Model, Params
from jaxreg._src.densities.model_checks import model_requirements, without_unweighted_rows
from jaxreg._src.fits import terms
from jaxreg._src.fits.strategy import search
from jaxreg._src.inputs import Data
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.penalised import with_room_for
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.solve import Outcome
from jaxreg._src.solvers.gradient.track import track
from jaxreg._src.solvers.pieces import may_loop
from jaxreg._src.solvers.solution import Limits, Solution
from jaxreg._src.solvers.turns import design_in_cache, in_cache
from jaxreg._src.status import Status

_LOCATION_FAMILIES = (likelihoods.Normal, likelihoods.StudentT)
# Up to here, a copy takes little room, and products with it are up to three times as fast.
_WORTH_COPYING = 2**22


def solve(
    model: Model,
    data: Data,
    solver: optax.GradientTransformation | None,
    init: Params | None,
    limits: Limits,
) -> Solution:
    """The MAP estimate of any model, differentiably."""
    if data.X.shape[1] == 0:  # One penalised column of zeros changes nothing.
        prior = priors.Normal(scale=jnp.ones((), data.y.dtype))
        padded = data._replace(X=jnp.zeros_like(data.y)[:, None])
        found = solve(dataclasses.replace(model, prior=prior), padded, solver, None, limits)
        return found._replace(coef=found.coef[:0])

    design = design_in_cache(lax.stop_gradient(Rows(*data)), model.intercept)
    x_shift, y_mean = design.x_units.shift, design.y_units.shift
    origin = y_mean if type(model.likelihood) in _LOCATION_FAMILIES else jnp.zeros_like(y_mean)
    requirements = [*checks.target_requirements(data), *model_requirements(model, data)]
    valid = design.finite & checks.all_hold(requirements)

    def centred_objective() -> Objective:
        centred = Data(data.X - x_shift, data.y - origin, data.weights)
        return _objective(*without_unweighted_rows(model, centred), design)

    def find() -> Outcome:
        fixed = centred_objective()
        if _spares_copy(data.X):
            fixed = dataclasses.replace(fixed, X=design.rows.X, shift=x_shift)
        start = _cold_start(fixed, y_mean)
        if init is not None:
            level = 0 if init.intercept is None else init.intercept - origin + init.coef @ x_shift
            start = _warm_start(fixed, jnp.append(init.coef - fixed.loc, level), start)
        return search(model, fixed, start, solver, limits, valid=valid, is_cold=init is None)

    # Each set of weights centres X for itself, so a batch of them must not do so all at once.
    outcome, objective = in_cache(find, design.rows), centred_objective()
    point = track(objective, outcome.point)
    coef = objective.coef(point)
    intercept = origin + (point[-1] - coef @ x_shift)
    status = jnp.where(valid, outcome.status, jnp.int32(Status.INVALID_INPUT))
    return Solution(coef, intercept, origin * jnp.nan, outcome.steps, outcome.optimality, status)


def _objective(model: Model, data: Data, design: Design) -> Objective:
    zero = jnp.zeros_like(design.x_units.unit)
    l1, l2, loc = terms.penalty_of(model.prior)
    prior = None if terms.has_penalty(model.prior) else model.prior
    if prior is not None:  # Any coefficient may have some curvature.
        design = with_room_for(design, jnp.ones_like(zero))
    elif l2 is not None:
        design = with_room_for(design, l2)
    return Objective(
        X=data.X,
        shift=None,
        y=data.y,
        weights=Rows(*data).weights_or_ones,
        unit=design.x_units.unit,
        likelihood=with_closure(model.likelihood, data.y, data.y),
        l1=None if l1 is None else l1 + zero,
        l2=None if l2 is None else l2 + zero,
        loc=zero if loc is None else loc + zero,
        prior=None if prior is None else with_closure(prior, zero),
        intercept=model.intercept,
    )


def _spares_copy(X: Array) -> bool:
    """Whether the solver centres X in every pass. Derivatives still read a centred copy."""
    return X.size > _WORTH_COPYING and X.shape[0] >= X.shape[1] and may_loop(X)


def _cold_start(objective: Objective, mean: Array) -> Array:
    """Coefficients of zero, with the level that fits the mean of y."""
    kind, level = type(objective.likelihood), jnp.zeros_like(mean)
    if objective.intercept and kind is likelihoods.Poisson:
        level = jnp.log(mean)
    if objective.intercept and kind is likelihoods.Bernoulli:
        level = jnp.log(mean) - jnp.log1p(-mean)
    return jnp.append(-objective.loc, jnp.where(jnp.isfinite(level), level, 0))


def _warm_start(objective: Objective, given: Array, cold: Array) -> Array:
    """The given point, unless it is worse: far out in a tail the curvature says nothing."""
    if type(objective.likelihood) is likelihoods.StudentT:
        return given  # It chooses among local minima.
    values = jax.vmap(lambda point: objective.smooth_part(point) + objective.l1_part(point))(
        jnp.stack([given, cold])
    )
    return jnp.where((values[0] <= values[1]) | ~jnp.isfinite(values[1]), given, cold)
