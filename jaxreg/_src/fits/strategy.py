"""Which solvers minimise a model's objective, and in what order."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src import checks
from jaxreg._src.densities import likelihoods
from jaxreg._src.densities.model import Model
from jaxreg._src.fits import terms
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient import head_start, sparse_walk
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.separation import is_separated
from jaxreg._src.solvers.gradient.solve import Outcome, lanes_at_once, minimise
from jaxreg._src.solvers.pieces import may_loop
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import in_cache
from jaxreg._src.status import Status

# Convex, and on some data least at infinity.
_GLM_FAMILIES = (likelihoods.Bernoulli, likelihoods.Poisson)


def search(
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
    # A head start's steps are many, and would use up a limit that is ample for the dearer ones.
    may_lead = solver is None and limits.max_steps is None and may_loop(objective.X)
    has_head_start = may_lead and not is_rugged and head_start.serves(objective)
    # Where a head start was too slow, more L-BFGS in a diagonal metric would be too.
    is_patient = not (has_head_start and is_diagonal(objective))
    method = _anneal if is_rugged else partial(minimise, is_patient=is_patient)

    def descend(start: Array, steps: Array | int = 0) -> Outcome:
        # Invalid input may have no minimum at all, and a start of NaN ends the search at once.
        start = checks.poison(start, valid)
        outcome = method(objective, start, solver, limits, steps)
        if not _may_hide_separation(model, objective):
            return outcome
        diverged = is_separated(objective, valid)
        return outcome._replace(
            status=jnp.where(diverged, jnp.int32(Status.DIVERGED), outcome.status)
        )

    rows, lanes = Rows(objective.X, objective.y, objective.weights), lanes_at_once(objective)
    is_glm = type(model.likelihood) in _GLM_FAMILIES
    if may_lead and is_glm and objective.l1 is not None:
        early = sparse_walk.approach(objective, start, limits, valid)
    elif has_head_start:
        early = head_start.approach(objective, checks.poison(start, valid), limits)
    else:
        return in_cache(partial(descend, start), rows, lanes)
    finish = partial(descend, early.point, early.steps)
    return in_cache(lambda: when(early.status != Status.OK, finish, early), rows, lanes)


def _may_hide_separation(model: Model, objective: Objective) -> bool:
    """Whether the penalty can leave some columns free, unseen by the solver.

    The check is slow to compile, so one penalty for all the columns goes without it.
    """
    l1, l2, _ = terms.penalty_of(model.prior)
    varies = any(penalty is not None and penalty.ndim == 1 for penalty in (l1, l2))
    can_separate = type(model.likelihood) in _GLM_FAMILIES
    return varies and can_separate and is_diagonal(objective)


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
