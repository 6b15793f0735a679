"""Minimise an objective by rounds of optax, each in freshly whitened coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient import dependence, kernel_newton, settling, sparse_newton
from jaxreg._src.solvers.gradient.descent import descend, has_line_search
from jaxreg._src.solvers.gradient.line_search import BRACKETING
from jaxreg._src.solvers.gradient.metric import is_diagonal
from jaxreg._src.solvers.gradient.newton import Method, Run
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.surrogate import make_surrogate
from jaxreg._src.solvers.gradient.survey import (
    Slope,
    Survey,
    gains_by_bound,
    hides_prior,
    measure,
    survey,
)
from jaxreg._src.solvers.pieces import SPARE_ELEMENTS, lanes_that_fit
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import SMALL_DATA
from jaxreg._src.status import Status

_LBFGS = optax.lbfgs(linesearch=BRACKETING)
_MAX_STEPS = 50_000
_MAX_SHORT_ROUNDS = 60
_STEPS_PER_ROUND = 2000
_FIRST_DIAGONAL_ROUND = 50
_MAX_NEWTON_STEPS = 100
# With the whole curvature and a line search, a slow round means that the metric has gone stale.
_STEPS_PER_NEWTON_ROUND = 25
# A point that is still drifting after this many finished rounds is chasing an optimum at infinity.
_MAX_CHASES = 5
# What a sweep may hold beside a copy of X. Each batch forms its own Gram matrix.
_SWEEP_ELEMENTS = 2**23


class Outcome(NamedTuple):
    """Where the solver ended."""

    point: Array
    steps: Array
    optimality: Array
    status: Array


class _Progress(NamedTuple):
    point: Array
    steps: Array
    short_rounds: Array  # those that ended with steps to spare
    chases: Array  # rounds that met their target, or cut the gradient by a factor of 1e5
    reach: Array  # distance to the optimum per unit of gradient, as last observed
    step: Array  # of the proximal map, shortened whenever it has gone uphill
    newton_from: Array  # the count of steps from which Newton steps are due
    after_newton: Array  # whether the last round was of Newton steps
    settled: Array  # whether Newton steps have vouched for the coefficients


class _State(NamedTuple):
    progress: _Progress
    optimality: Array
    status: Array
    nullity: Array  # the least seen
    going: Array


def minimise(
    objective: Objective,
    start: Array,
    chosen: optax.GradientTransformation | None,
    limits: Limits,
    steps: Array | int = 0,
    *,
    is_patient: bool = True,
) -> Outcome:
    """Minimise from `start`, which it took `steps` to reach.

    With no optimiser chosen it is L-BFGS, taking turns with Newton steps if the metric is diagonal.
    It has the first turn if `is_patient`.
    """
    solver = chosen or _LBFGS
    zero, one, false = jnp.int32(0), jnp.ones((), start.dtype), jnp.array(False)
    tol = tolerance(limits, start)
    max_steps = zero + _MAX_STEPS if limits.max_steps is None else limits.max_steps
    # Unlike `optimality`, what judges the prior's part makes no allowance for rounding.
    reachable = jnp.maximum(tol, epsilon(one) ** 0.75)
    newton = _newton_method(objective, chosen)
    first_round = _first_diagonal_round(objective, chosen, newton)

    def run_round(state: _State) -> _State:
        slope = measure(objective, state.progress.point)
        if not (gains_by_bound(objective) and has_line_search(solver, start)):
            return survey_and_advance(state, slope, None)
        bound, steady = settling.bound(objective, slope, reachable)
        done = _State(state.progress, bound / slope.size, zero + Status.OK, zero, false)
        proved = steady & (done.optimality <= tol)
        return when(~proved, lambda: survey_and_advance(state, slope, bound), done)

    def survey_and_advance(state: _State, slope: Slope, bound: Array | None) -> _State:
        here = survey(objective, slope, tidy=state.progress.steps == steps)
        progress = state.progress._replace(point=here.point)
        status = _status(here, state, tol)
        going = status == Status.MAX_STEPS
        due = (chosen is None) & (progress.steps >= progress.newton_from)
        if is_diagonal(objective) or settling.is_needed(objective):
            settled = _is_settled(objective, slope, here, progress, reachable)
            unsure = (status == Status.OK) & ~settled
            status, due = jnp.where(unsure, jnp.int32(Status.MAX_STEPS), status), due | unsure
            going |= unsure & (newton is not None) & ~progress.after_newton
        elif not objective.flat:
            done = (status == Status.OK) | (status == Status.RANK_DEFICIENT)
            point = dependence.resolve(objective, slope, here, reachable, done)
            progress = progress._replace(point=point)
        going &= progress.steps < max_steps
        going &= (progress.short_rounds < _MAX_SHORT_ROUNDS) & (progress.chases < 2 * _MAX_CHASES)
        # Under vmap every lane advances, so one that has stopped is given no steps to take.
        length = _round_length(here, solver, first_round, progress.steps - steps)
        budget = jnp.minimum(max_steps - progress.steps, length)
        goal, descending = _goal(here, tol, bound), going
        if newton is not None:
            due &= going
            left = due * jnp.minimum(max_steps - progress.steps, _MAX_NEWTON_STEPS)
            progress = when(
                due,
                lambda: _after_newton(progress, newton.approach(slope, here, reachable, left)),
                progress,
            )
            descending &= ~due
        progress = when(
            descending,
            lambda: _advance(objective, here, progress, solver, goal, descending * budget),
            progress,
        )
        return _State(
            progress, here.optimality, status, jnp.minimum(here.nullity, state.nullity), going
        )

    newton_from = zero + steps + (newton.patience if newton and is_patient else 0)
    progress = _Progress(start, zero + steps, zero, zero, one, one / 2, newton_from, false, false)
    state = _State(progress, one, zero, zero + len(start), jnp.array(True))
    end = lax.while_loop(lambda state: state.going, run_round, state)
    return Outcome(end.progress.point, end.progress.steps, end.optimality, end.status)


def tolerance(limits: Limits, like: Array) -> Array:
    """`tol`, or the default for this dtype."""
    default = jnp.array(1e-9 if epsilon(like) < 1e-10 else 1e-5, like.dtype)
    return default if limits.tol is None else limits.tol


def lanes_at_once(objective: Objective) -> int:
    """How many fits of a sweep to run together, sharing each pass over X."""
    n, p = objective.X.shape
    roots = 0 if is_diagonal(objective) else 4 * p * min(n, p)
    each = 16 * n + 32 * p + roots + 4 * min(n * p, SMALL_DATA)
    if objective.shift is None:
        return lanes_that_fit(objective.X, each, _SWEEP_ELEMENTS)
    # The room of the copy that was not made, less what one factorisation needs.
    return lanes_that_fit(objective.X, each, max(n * p - 3 * roots, SPARE_ELEMENTS))


def _newton_method(
    objective: Objective, chosen: optax.GradientTransformation | None
) -> Method | None:
    """A ridge's steps follow any optimiser, since nothing else can settle the coefficients."""
    if kernel_newton.serves(objective):
        return kernel_newton.method(objective)
    if settling.is_needed(objective):
        return settling.by_hessian(objective)
    return sparse_newton.method(objective) if chosen is None and objective.l1 is not None else None


def _goal(here: Survey, tol: Array, bound: Array | None) -> Array:
    """The length of Newton step to get below: within reach, one that the prior's bound confirms."""
    enough = tol * here.size + here.rounding
    if bound is None:
        return enough
    provable = tol * here.size * jnp.linalg.norm(here.newton) / bound
    return jnp.where(provable > jnp.maximum(16 * here.rounding, enough / 1e4), provable, enough)


def _first_diagonal_round(
    objective: Objective, chosen: optax.GradientTransformation | None, newton: Method | None
) -> int:
    if objective.l1 is not None:
        return _FIRST_DIAGONAL_ROUND
    return _STEPS_PER_ROUND if newton is None or chosen is not None else newton.patience


def _round_length(
    here: Survey, solver: optax.GradientTransformation, first: int, taken: Array
) -> Array | int:
    if not has_line_search(solver, here.newton):
        return _STEPS_PER_ROUND
    if here.metric.root.ndim == 2:
        # A fresh metric costs as much as one step for every 16 columns or so.
        return _STEPS_PER_NEWTON_ROUND + len(here.point) // 16
    # The curvature changes most at first. Later a restart would only lose speed, so rounds double.
    return jnp.minimum(first + taken, _STEPS_PER_ROUND)


def _status(here: Survey, state: _State, tol: Array) -> Array:
    """What to report if the solver stops here."""
    # A direction that has lost all its curvature leads out along a tail.
    lost = ~jnp.isfinite(here.optimality) | (here.nullity > state.nullity) | here.blind
    lost |= here.drifting & (state.progress.chases >= _MAX_CHASES)
    status = jnp.where(here.nullity > 0, Status.RANK_DEFICIENT, Status.OK)
    status = jnp.where((here.optimality <= tol) & ~here.drifting, status, Status.MAX_STEPS)
    return jnp.where(lost, Status.DIVERGED, status).astype(jnp.int32)


def _is_settled(
    objective: Objective, slope: Slope, here: Survey, progress: _Progress, tol: Array
) -> Array:
    """Whether the prior has had its say, which a short step does not show."""
    if settling.is_needed(objective):
        return progress.settled | settling.is_settled(objective, slope, here.lengths, tol)
    return ~hides_prior(objective, slope, here.metric, tol**0.2)


def _after_newton(progress: _Progress, run: Run) -> _Progress:
    """If that run was not enough, the optimiser has the next turn."""
    steps = progress.steps + run.steps
    return progress._replace(
        point=run.point,
        steps=steps,
        newton_from=steps + _FIRST_DIAGONAL_ROUND,
        after_newton=jnp.array(True),
        settled=run.settled,
    )


def _advance(
    objective: Objective,
    here: Survey,
    progress: _Progress,
    solver: optax.GradientTransformation,
    goal: Array,
    budget: Array,
) -> _Progress:
    """One run of the optimiser from a surveyed point."""
    # The unit of z is the expected distance to the optimum, so a fixed learning rate keeps pace as
    # that distance shrinks from round to round.
    norm = jnp.linalg.norm(here.newton)
    unit = progress.reach * norm
    surrogate = make_surrogate(objective, here, unit, progress.step)
    target = jnp.minimum(goal, norm / 100) / (4 * unit)
    best, taken = descend(solver, surrogate.visit, surrogate.start(), target, budget)

    landed, sound = surrogate.land(best.z)
    reach = jnp.linalg.norm(best.z) / jnp.linalg.norm(best.gradient + here.newton / unit)
    finished = jnp.linalg.norm(best.gradient) <= jnp.maximum(target, 1e-5 / progress.reach)
    return progress._replace(
        point=jnp.where(sound, landed, here.point),
        steps=progress.steps + taken,
        after_newton=jnp.array(False),
        short_rounds=progress.short_rounds + (taken < budget),
        chases=progress.chases + (sound & finished),
        reach=jnp.where(sound & (reach > 0), jnp.clip(reach, 0.1, 1e4), progress.reach / 4),
        step=jnp.where(sound, jnp.minimum(1.5 * progress.step, 0.5), progress.step / 4),
    )
