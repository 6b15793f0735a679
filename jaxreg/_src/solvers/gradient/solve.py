"""Minimise an objective by rounds of optax, each in freshly whitened coordinates.

An L1 term is handled through the forward-backward envelope (Patrinos and Bemporad): a smooth
function with the same minimisers, which any optimiser can descend. One proximal step from its
minimum gives exact zeros.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon, ratio
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.solvers.gradient.descent import descend
from jaxreg._src.solvers.gradient.metric import Metric, survey, whitening
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.sparse.proximal import soft_threshold
from jaxreg._src.status import Status

_MAX_STEPS = 50_000
_MAX_ROUNDS = 60
_STEPS_PER_ROUND = 2000
# When the optimum is at infinity the gradient vanishes but the Newton step does not. A step that
# moves some row's predictor by this fraction, after this many finished rounds, means divergence.
_DRIFT = 2e-3
_MAX_CHASES = 5


class Outcome(NamedTuple):
    """Where the solver ended."""

    point: Array
    steps: Array
    optimality: Array
    status: Array


class _State(NamedTuple):
    outcome: Outcome
    going: Array
    rounds: Array
    chases: Array  # rounds that met their target
    nullity: Array  # the least seen
    reach: Array  # distance to the optimum per unit of gradient, as last observed
    caution: Array  # how much shorter than the curvature allows the proximal step is


def minimise(
    objective: Objective,
    start: Array,
    solver: optax.GradientTransformation,
    limits: Limits,
    *,
    intercept: bool,
    flat: bool,
) -> Outcome:
    """Minimise from `start`. `flat` says that the smooth prior is constant."""
    eps = epsilon(start)
    tol = (1e-9 if eps < 1e-10 else 1e-5) if limits.tol is None else limits.tol
    max_steps = _MAX_STEPS if limits.max_steps is None else limits.max_steps

    def run_round(state: _State) -> _State:
        point, steps = state.outcome.point, state.outcome.steps
        local = survey(objective, point, intercept)
        metric = whitening(objective, point, local.design, flat)
        nullity = jnp.minimum(metric.nullity, state.nullity)
        idle = jnp.where(state.rounds == 0, metric.redundant, 0)
        point -= jnp.append(idle, -metric.mean @ idle)

        value, gradient = jax.value_and_grad(objective.smooth_part)(point)
        newton = _proximal_step(objective, metric, point, metric.whiten(gradient), 1.0)
        norm = jnp.linalg.norm(newton)
        optimality = ratio(jnp.maximum(norm - local.rounding, 0), local.size)
        change = metric.move(newton)
        scale = local.size / jnp.sqrt(local.design.total) + eps * jnp.abs(local.eta) / _DRIFT**2
        scale += jnp.abs(local.eta - local.design.y_units.shift)
        drift = ratio(jnp.abs(objective.X @ change[:-1] + change[-1]), scale)
        drifting = jnp.any((drift > _DRIFT) & (objective.weights > 0))

        lost = ~jnp.isfinite(optimality) | ~local.design.finite | (metric.nullity > nullity)
        lost |= drifting & (state.chases >= _MAX_CHASES)
        converged = (optimality <= tol) & ~drifting
        spent = (steps >= max_steps) | (state.rounds >= _MAX_ROUNDS)
        spent |= state.chases >= 2 * _MAX_CHASES
        status = jnp.select(
            [lost, ~converged, metric.nullity > 0],
            [jnp.int32(s) for s in (Status.DIVERGED, Status.MAX_STEPS, Status.RANK_DEFICIENT)],
            jnp.int32(Status.OK),
        )
        going = ~(lost | converged | spent)
        stopped = state._replace(
            outcome=Outcome(point, steps, optimality, status), going=going, nullity=nullity
        )

        def advance() -> _State:
            # The unit of z is the expected distance to the optimum, so a fixed learning rate
            # keeps pace as that distance shrinks from round to round.
            unit = state.reach * norm
            target = jnp.minimum(tol * local.size + local.rounding, norm / 100) / 4
            magnitude = jnp.abs(objective.loss(local.eta)) @ objective.weights + local.size**2
            surrogate, land = _surrogate(objective, metric, point, unit, 0.5 / state.caution)
            # Line searches judge rounding relative to the value, so it is given its true scale.
            offset = 8 * magnitude - value
            budget = jnp.minimum(max_steps - steps, _STEPS_PER_ROUND)
            best, taken = descend(
                solver,
                lambda z: (surrogate(z) + offset) / unit / unit,
                0 * newton,
                target / unit,
                budget,
            )
            landed = land(best.z)
            rise = objective.smooth_part(landed) - value
            rise += objective.l1_part(landed) - objective.l1_part(point)
            sound = rise <= 64 * eps * magnitude
            reach = jnp.linalg.norm(best.z) / jnp.linalg.norm(best.gradient + newton / unit)
            return stopped._replace(
                outcome=stopped.outcome._replace(
                    point=select(sound, landed, point), steps=steps + taken
                ),
                rounds=state.rounds + 1,
                chases=state.chases + (sound & (jnp.linalg.norm(best.gradient) <= target / unit)),
                reach=jnp.where(sound & (reach > 0), jnp.clip(reach, 0.1, 1e4), state.reach / 4),
                caution=jnp.where(sound, state.caution, 4 * state.caution),
            )

        return when(going, advance, stopped)

    zero, one = jnp.int32(0), jnp.ones((), start.dtype)
    state = _State(
        Outcome(start, zero, one, zero), jnp.array(True), zero, zero, zero + len(start), one, one
    )
    return lax.while_loop(lambda state: state.going, run_round, state).outcome


def _shrunk(
    objective: Objective, metric: Metric, point: Array, gradient: Array, step: Array | float
) -> Array:
    """The coefficients, less their location, after a proximal step along a whitened gradient."""
    assert objective.l1 is not None
    moved = point[:-1] - step * metric.root * gradient[:-1]
    return soft_threshold(moved, step * metric.root * metric.root * objective.l1)


def _proximal_step(
    objective: Objective, metric: Metric, point: Array, gradient: Array, step: Array | float
) -> Array:
    """A proximal gradient step in whitened coordinates, divided by its length parameter."""
    if objective.l1 is None:
        return -gradient
    # Written without the difference of two nearby points, which would lose the small steps.
    threshold = metric.root * objective.l1
    position = ratio(point[:-1] * (metric.root > 0), step * metric.root)
    free = jnp.clip(-position, -gradient[:-1] - threshold, -gradient[:-1] + threshold)
    return jnp.append(free, -gradient[-1])


def _surrogate(
    objective: Objective, metric: Metric, origin: Array, unit: Array, step: Array
) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """The smooth function of `z` that optax descends, and the point for which a `z` stands."""

    def at(z: Array) -> Array:
        return origin + metric.move(unit * z)

    if objective.l1 is None:
        return lambda z: objective.smooth_part(at(z)), at

    def expand(z: Array) -> tuple[Array, Array, Array, Array]:
        point = at(z)
        value, gradient = jax.value_and_grad(objective.smooth_part)(point)
        gradient = metric.whiten(gradient)
        return (
            point,
            value,
            gradient,
            step * _proximal_step(objective, metric, point, gradient, step),
        )

    def envelope(z: Array) -> Array:
        point, value, gradient, move = expand(z)
        # The proximal point minimises the model below, so it is held fixed under the derivative.
        move = lax.stop_gradient(move) - unit * (z - lax.stop_gradient(z))
        kinks = lax.stop_gradient(objective.l1_part(point + metric.move(move)))
        return value + gradient @ move + move @ move / (2 * step) + kinks

    def land(z: Array) -> Array:
        point, _, gradient, move = expand(z)
        level = (point + metric.move(move))[-1]
        return jnp.append(_shrunk(objective, metric, point, gradient, step), level)

    return envelope, land
