"""Minimise an objective by rounds of optax, each in freshly whitened coordinates."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers.gradient.descent import descend, has_line_search
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.surrogate import make_surrogate
from jaxreg._src.solvers.gradient.survey import Survey, survey
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.status import Status

_MAX_STEPS = 50_000
_MAX_SHORT_ROUNDS = 60
_STEPS_PER_ROUND = 2000
# With the whole curvature and a line search, a slow round means that the metric has gone stale.
_STEPS_PER_NEWTON_ROUND = 25
# A point that is still drifting after this many finished rounds is chasing an optimum at infinity.
_MAX_CHASES = 5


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


class _State(NamedTuple):
    progress: _Progress
    optimality: Array
    status: Array
    nullity: Array  # the least seen
    going: Array


def minimise(
    objective: Objective,
    start: Array,
    solver: optax.GradientTransformation,
    limits: Limits,
    steps: Array | int = 0,
) -> Outcome:
    """Minimise from `start`, which it took `steps` to reach."""
    zero, one = jnp.int32(0), jnp.ones((), start.dtype)
    tol = one * (1e-9 if epsilon(one) < 1e-10 else 1e-5) if limits.tol is None else limits.tol
    max_steps = zero + _MAX_STEPS if limits.max_steps is None else limits.max_steps

    def run_round(state: _State) -> _State:
        here = survey(objective, state.progress.point, tidy=state.progress.steps == steps)
        progress = state.progress._replace(point=here.point)
        status = _status(here, state, tol)
        going = (status == Status.MAX_STEPS) & (progress.steps < max_steps)
        going &= (progress.short_rounds < _MAX_SHORT_ROUNDS) & (progress.chases < 2 * _MAX_CHASES)
        # Under vmap every lane advances, so one that has stopped is given no steps to take.
        budget = going * jnp.minimum(max_steps - progress.steps, _round_length(here, solver))
        progress = when(
            going, lambda: _advance(objective, here, progress, solver, tol, budget), progress
        )
        return _State(
            progress, here.optimality, status, jnp.minimum(here.nullity, state.nullity), going
        )

    progress = _Progress(start, zero + steps, zero, zero, one, one / 2)
    state = _State(progress, one, zero, zero + len(start), jnp.array(True))
    end = lax.while_loop(lambda state: state.going, run_round, state)
    return Outcome(end.progress.point, end.progress.steps, end.optimality, end.status)


def _round_length(here: Survey, solver: optax.GradientTransformation) -> int:
    is_newton = here.metric.root.ndim == 2 and has_line_search(solver, here.newton)
    return _STEPS_PER_NEWTON_ROUND if is_newton else _STEPS_PER_ROUND


def _status(here: Survey, state: _State, tol: Array) -> Array:
    """What to report if the solver stops here."""
    # A direction that has lost all its curvature leads out along a tail.
    lost = ~jnp.isfinite(here.optimality) | (here.nullity > state.nullity) | here.blind
    lost |= here.drifting & (state.progress.chases >= _MAX_CHASES)
    status = jnp.where(here.nullity > 0, Status.RANK_DEFICIENT, Status.OK)
    status = jnp.where((here.optimality <= tol) & ~here.drifting, status, Status.MAX_STEPS)
    return jnp.where(lost, Status.DIVERGED, status).astype(jnp.int32)


def _advance(
    objective: Objective,
    here: Survey,
    progress: _Progress,
    solver: optax.GradientTransformation,
    tol: Array,
    budget: Array,
) -> _Progress:
    """One run of the optimiser from a surveyed point."""
    # The unit of z is the expected distance to the optimum, so a fixed learning rate keeps pace as
    # that distance shrinks from round to round.
    norm = jnp.linalg.norm(here.newton)
    unit = progress.reach * norm
    surrogate = make_surrogate(objective, here, unit, progress.step)
    target = jnp.minimum(tol * here.size + here.rounding, norm / 100) / (4 * unit)
    best, taken = descend(solver, surrogate.visit, surrogate.start(), target, budget)

    landed, sound = surrogate.land(best.z)
    reach = jnp.linalg.norm(best.z) / jnp.linalg.norm(best.gradient + here.newton / unit)
    finished = jnp.linalg.norm(best.gradient) <= jnp.maximum(target, 1e-5 / progress.reach)
    return _Progress(
        point=jnp.where(sound, landed, here.point),
        steps=progress.steps + taken,
        short_rounds=progress.short_rounds + (taken < budget),
        chases=progress.chases + (sound & finished),
        reach=jnp.where(sound & (reach > 0), jnp.clip(reach, 0.1, 1e4), progress.reach / 4),
        step=jnp.where(sound, jnp.minimum(1.5 * progress.step, 0.5), progress.step / 4),
    )
