"""A model as an objective for optax, with a good place to start."""

import dataclasses
from functools import partial
from typing import NamedTuple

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
from jaxreg._src.inputs import Data
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, make_design
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.penalised import with_room_for
from jaxreg._src.solvers.gradient import head_start
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.separation import is_separated
from jaxreg._src.solvers.gradient.solve import Outcome, lanes_at_once, minimise
from jaxreg._src.solvers.gradient.track import track
from jaxreg._src.solvers.pieces import may_loop
from jaxreg._src.solvers.solution import Limits, Solution
from jaxreg._src.solvers.turns import in_cache
from jaxreg._src.status import Status

_LOCATION_FAMILIES = (likelihoods.Normal, likelihoods.StudentT)
_SEPARABLE_FAMILIES = (likelihoods.Bernoulli, likelihoods.Poisson)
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

    design = make_design(lax.stop_gradient(Rows(*data)), model.intercept)
    x_shift, y_mean = design.x_units.shift, design.y_units.shift
    origin = y_mean if type(model.likelihood) in _LOCATION_FAMILIES else jnp.zeros_like(y_mean)
    centred = Data(data.X - x_shift, data.y - origin, data.weights)
    objective = _objective(*without_unweighted_rows(model, centred), design)

    fixed, init, limits = lax.stop_gradient((objective, init, limits))
    if _spares_copy(data.X):
        fixed = dataclasses.replace(fixed, X=design.rows.X, shift=x_shift)
    start = _cold_start(fixed, y_mean)
    if init is not None:
        level = 0 if init.intercept is None else init.intercept - origin + init.coef @ x_shift
        start = _warm_start(fixed, jnp.append(init.coef - fixed.loc, level), start)
    # Invalid input may have no minimum at all, and a start of NaN ends the search at once.
    requirements = [*checks.target_requirements(data), *model_requirements(model, data)]
    valid = design.finite & checks.all_hold(requirements)
    start = checks.poison(start, valid)
    outcome = _search(model, fixed, start, solver, limits, valid=valid, is_cold=init is None)

    point = track(objective, outcome.point)
    coef = objective.coef(point)
    intercept = origin + (point[-1] - coef @ x_shift)
    status = jnp.where(valid, outcome.status, jnp.int32(Status.INVALID_INPUT))
    return Solution(coef, intercept, origin * jnp.nan, outcome.steps, outcome.optimality, status)


def _search(
    model: Model,
    objective: Objective,
    start: Array,
    solver: optax.GradientTransformation | None,
    limits: Limits,
    *,
    valid: Array,
    is_cold: bool,
) -> Outcome:
    """Minimise the objective, which holds only constants."""
    is_rugged = type(model.likelihood) is likelihoods.StudentT and is_cold

    def descend(start: Array, steps: Array | int = 0) -> Outcome:
        outcome = (_anneal if is_rugged else minimise)(objective, start, solver, limits, steps)
        if not _may_hide_separation(model, objective):
            return outcome
        diverged = is_separated(objective, valid)
        return outcome._replace(
            status=jnp.where(diverged, jnp.int32(Status.DIVERGED), outcome.status)
        )

    rest = partial(descend, start)
    if solver is None and not is_rugged and head_start.serves(objective, limits):
        early = head_start.approach(objective, start, limits)
        rest = partial(
            when, early.status != Status.OK, partial(descend, early.point, early.steps), early
        )
    return in_cache(rest, objective.X, lanes_at_once(objective))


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


def _may_hide_separation(model: Model, objective: Objective) -> bool:
    """Whether the penalty can leave some columns free, unseen by the solver.

    The check is slow to compile, so one penalty for all the columns goes without it.
    """
    l1, l2, _ = terms.penalty_of(model.prior)
    varies = any(penalty is not None and penalty.ndim == 1 for penalty in (l1, l2))
    can_separate = type(model.likelihood) in _SEPARABLE_FAMILIES
    return varies and can_separate and is_diagonal(objective)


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


class _Stage(NamedTuple):
    outcome: Outcome
    width: Array  # what multiplies the scale next; zero once the true scale has been fitted


def _anneal(
    objective: Objective,
    start: Array,
    solver: optax.GradientTransformation | None,
    limits: Limits,
    steps: Array | int,
) -> Outcome:
    """Minimise under a Student-t whose scale starts wide and falls with the residuals.

    The objective has a local minimum wherever a few rows are fitted and the rest look like
    outliers. Narrowing the scale gradually keeps the fit with the bulk of the rows.
    """
    df, scale, weights = objective.likelihood.df, objective.likelihood.scale, objective.weights

    def distances(point: Array) -> Array:
        residuals = jnp.where(weights > 0, objective.y - objective.predictor(point), 0)
        return jnp.fmax(jnp.abs(residuals) / scale, 1)

    def fit_stage(stage: _Stage) -> _Stage:
        previous, width = stage
        # The weights keep the curvature at a residual of zero, and so the balance with the prior.
        widened = dataclasses.replace(
            objective,
            likelihood=likelihoods.StudentT(df=df, scale=scale * width),
            weights=weights * width * width,
        )
        outcome = minimise(widened, previous.point, solver, limits, previous.steps)
        typical = jnp.exp(weights @ jnp.log(distances(outcome.point)) / weights.sum())
        narrower = jnp.where((typical > 2) & (typical < 0.9 * width), typical, 1)
        return _Stage(outcome, jnp.where(width > 1, narrower, 0))

    widest = jnp.minimum(distances(start).max(), jnp.finfo(start.dtype).max ** 0.25)
    unstarted = Outcome(start, jnp.int32(steps), jnp.zeros_like(widest), jnp.int32(0))
    end = lax.while_loop(lambda stage: stage.width > 0, fit_stage, _Stage(unstarted, widest))
    return end.outcome
