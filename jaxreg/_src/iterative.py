"""A model as an objective for optax, with a good place to start."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.tree_util import Partial

from jaxreg._src import likelihoods, priors, terms
from jaxreg._src.inputs import Data
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import make_design
from jaxreg._src.model import Model, Params
from jaxreg._src.model_checks import without_unweighted_rows
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.solve import minimise
from jaxreg._src.solvers.gradient.track import track
from jaxreg._src.solvers.solution import Limits, Penalty, Solution
from jaxreg._src.status import Status

_LOCATION_FAMILIES = (likelihoods.Normal, likelihoods.StudentT)
_MAX_REWEIGHTINGS = 30


def solve(
    model: Model,
    data: Data,
    solver: optax.GradientTransformation,
    init: Params | None,
    limits: Limits,
) -> Solution:
    """The MAP estimate of any model, differentiably."""
    if data.X.shape[1] == 0:  # One penalised column of zeros changes nothing.
        padded = Model(
            model.likelihood,
            priors.Normal(scale=jnp.ones_like(data.y[0])),
            intercept=model.intercept,
        )
        found = solve(
            padded, data._replace(X=jnp.zeros_like(data.y)[:, None]), solver, None, limits
        )
        return found._replace(coef=found.coef[:0])

    design = make_design(lax.stop_gradient(Rows(*data)), model.intercept)
    x_shift, y_shift = design.x_units.shift, design.y_units.shift
    origin = y_shift if type(model.likelihood) in _LOCATION_FAMILIES else jnp.zeros_like(y_shift)
    model, data = without_unweighted_rows(
        model, Data(data.X - x_shift, data.y - origin, data.weights)
    )
    objective = _objective(model, data)
    fixed: Objective = lax.stop_gradient(objective)

    start = _start(*lax.stop_gradient((model, data)), fixed, y_shift)
    if init is not None:
        init = lax.stop_gradient(init)
        level = (
            0 * origin if init.intercept is None else init.intercept - origin + init.coef @ x_shift
        )
        given = jnp.append(init.coef - fixed.loc, level)
        # Far out in a tail the curvature says nothing, so a worse start is not taken.
        better = fixed.smooth_part(given) + fixed.l1_part(given) <= fixed.smooth_part(
            start
        ) + fixed.l1_part(start)
        start = jnp.where(better | (type(model.likelihood) is likelihoods.StudentT), given, start)

    form = {"intercept": model.intercept, "flat": type(model.prior) is priors.Flat}
    outcome = minimise(fixed, start, solver, lax.stop_gradient(limits), **form)
    point = track(objective, outcome.point, **form)
    coef = objective.coef(point)
    status = jnp.where(design.finite, outcome.status, jnp.int32(Status.INVALID_INPUT))
    intercept = origin + (point[-1] - coef @ x_shift)
    return Solution(coef, intercept, origin * jnp.nan, outcome.steps, outcome.optimality, status)


def _row_loss(likelihood: Any, y: Array, eta: Array) -> Array:
    return -likelihood.log_prob(y, eta)  # type: ignore[no-any-return]


def _prior_loss(prior: Any, coef: Array) -> Array:
    return -jnp.sum(prior.log_prob(coef)).astype(coef.dtype)


def _quadratic(penalty: Penalty, coef: Array) -> Array:
    offset = coef if penalty.loc is None else coef - penalty.loc
    return penalty._replace(l1=None).on_orthant(offset, offset)


def _objective(model: Model, data: Data) -> Objective:
    zero = jnp.zeros(data.X.shape[1], data.X.dtype)
    weights = jnp.ones_like(data.y) if data.weights is None else data.weights
    loss = Partial(_row_loss, model.likelihood, data.y)
    if not terms.has_penalty(model.prior):
        return Objective(data.X, weights, loss, Partial(_prior_loss, model.prior), None, zero)
    penalty = terms.penalty_of(model.prior)
    l1 = None if penalty.l1 is None else penalty.l1 + zero
    loc = zero if penalty.loc is None else penalty.loc + zero
    return Objective(data.X, weights, loss, Partial(_quadratic, penalty), l1, loc)


def _start(model: Model, data: Data, objective: Objective, mean: Array) -> Array:
    """Coefficients of zero, with the level that fits the mean of y."""
    kind, level = type(model.likelihood), jnp.zeros_like(mean)
    if kind is likelihoods.StudentT:
        return _robust_start(model, data, objective)
    if model.intercept and kind is likelihoods.Poisson:
        level = jnp.log(mean)
    if model.intercept and kind is likelihoods.Bernoulli:
        level = jnp.log(mean) - jnp.log1p(-mean)
    return jnp.append(-objective.loc, jnp.where(jnp.isfinite(level), level, 0))


def _robust_start(model: Model, data: Data, objective: Objective) -> Array:
    """Reweighted least squares under a Student-t whose scale falls with the residuals.

    The objective has a local minimum wherever a few rows are fitted and the rest look like
    outliers. Narrowing the scale gradually keeps the fit with the bulk of the rows.
    """
    likelihood: Any = model.likelihood
    penalty, weights = terms.penalty_of(model.prior), objective.weights

    def reweight(state: tuple[Array, Array, Array, Array, Array]) -> tuple[Array, ...]:
        _, trust, previous, _, count = state
        rows = Rows(data.X, data.y, weights * trust / jnp.square(likelihood.scale))
        found = squares.solve(rows, penalty, model.intercept)
        point = jnp.append(found.coef - objective.loc, found.intercept)
        distance = jnp.abs(data.y - objective.predictor(point)) / likelihood.scale
        typical = jnp.exp(weights @ jnp.log(jnp.maximum(distance, 1)) / weights.sum())
        trust = 1 / (1 + jnp.square(distance / typical))
        return point, trust, typical, (typical > 2) & (typical < 0.95 * previous), count + 1

    start = jnp.append(objective.loc, 0).astype(weights.dtype)
    state = start, jnp.ones_like(weights), weights[0] * 0 + jnp.inf, jnp.array(True), jnp.int32(0)
    return lax.while_loop(lambda s: s[3] & (s[4] < _MAX_REWEIGHTINGS), reweight, state)[0]  # type: ignore[arg-type]
