"""An active-set method that finishes any one penalty from any start.

With the signs fixed the problem is a linear system. Each step moves towards its solution and drops
the coefficients that would change sign; once none does, the worst violators join. The objective
only falls. A column that the support already spans gives a very long step, which ends where some
other coefficient reaches zero, so the two swap as in the simplex method.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.solvers.sparse.problem import Point, Problem

_STEP_LENGTHS = (1, 0.5, 0.2, 0.05, 0)
# Full steps that gain nothing but rounding, before the solver gives up.
_PATIENCE = 8

Solve = Callable[[Array, Array, Array], Array]
"""`solve(support, l2, vector)`: the inverse of the Hessian on the support, times the vector."""


class _State(NamedTuple):
    point: Point
    gap: Array
    solved: Array
    coef: Array  # the next to evaluate
    signs: Array
    stationary: Array  # whether the last step was a full one
    gained: Array  # since the last full step
    idle: Array
    going: Array


def finish(
    problem: Problem, l1: Array, l2: Array, start: Array, steps: Array, solve: Solve
) -> tuple[Point, Array, Array]:
    """The point and its certificate for one penalty, with `l1`, `l2` and `start` all `(p,)`."""

    def iterate(state: _State) -> _State:
        point = problem.evaluate(state.coef, state.point.steps + 1)
        in_budget, stalled = point.steps < problem.max_steps, state.idle >= _PATIENCE
        gap, solved = problem.certify(point, l1, l2, final=in_budget & stalled)
        going = in_budget & ~stalled & ~solved & jnp.isfinite(point.rss)
        state = state._replace(point=point, gap=gap, solved=solved, going=going)
        return lax.cond(going, lambda: _step(problem, l1, l2, solve, state), lambda: state)  # type: ignore[no-any-return]

    zero, true = jnp.zeros((), start.dtype), jnp.array(True)
    point = Point(start, start, zero, steps - 1)
    state = _State(point, zero, true, start, jnp.sign(start), true, zero, jnp.int32(0), true)
    end = lax.while_loop(lambda state: state.going, iterate, state)
    return end.point, end.gap, end.solved


def _step(problem: Problem, l1: Array, l2: Array, solve: Solve, state: _State) -> _State:
    coef, signs = state.coef, state.signs
    slope = state.point.correlation - l2 * coef
    excess = jnp.abs(slope) - l1 - problem.rounding(coef) / 2
    excess *= inverse_root(problem.moments.norms + l2)
    # Without a ridge, columns beyond the number of rows could only leave again one by one.
    count = jnp.count_nonzero(signs)
    room = jnp.where(l2.any(), 2 * count + 64, problem.design.shape[0] - count)
    signs = admit(signs, slope, excess, room, state.stationary)

    force = jnp.where(signs != 0, slope - l1 * signs, 0)
    direction = solve(signs != 0, l2, force)

    def curvature(moves: Array) -> Array:
        return problem.curvature(moves) + jnp.square(moves) @ l2

    move, dropped, gain = projected_step(coef, direction, force, signs * (l1 > 0), curvature)
    stationary = ~dropped.any()
    gained = state.gained + gain
    wasted = stationary & ~(gained > epsilon(coef) ** 1.5 * problem.moments.target)
    return state._replace(
        coef=coef + move,
        signs=jnp.where(dropped, 0, signs),
        stationary=stationary,
        gained=jnp.where(stationary, 0, gained),
        idle=state.idle + wasted,
    )


def admit(signs: Array, slope: Array, excess: Array, room: Array, stationary: Array) -> Array:
    """The signs once the worst violators have joined, which they do only after a full step.

    `excess` is how far each slope passes its penalty. The very worst joins even without `room`.
    """
    excess = jnp.where(signs == 0, excess, 0)
    joining = stationary & (excess > 0) & (excess >= excess.max() / 20)
    joining &= (jnp.cumsum(joining) < room) | (jnp.arange(len(signs)) == jnp.argmax(excess))
    return jnp.where(joining, jnp.sign(slope), signs)


def projected_step(
    coef: Array, direction: Array, force: Array, signs: Array, curvature: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """The best of a few moves along `direction`, the coefficients that it drops, and its gain.

    A coefficient stops at zero rather than go against its entry in `signs`.
    """
    reach = jnp.where(direction * signs < 0, jnp.abs(coef / direction), jnp.inf)
    lengths = jnp.maximum(jnp.array(_STEP_LENGTHS, coef.dtype), jnp.minimum(reach.min(), 1))
    dropped = reach <= lengths[:, None]
    moves = jnp.where(dropped, -coef, lengths[:, None] * direction)
    gains = moves @ force - curvature(moves) / 2
    best = jnp.argmax(gains)
    move, dropped, gain = moves[best], dropped[best], gains[best]
    # Rounding can spoil the direction so that a full step goes uphill, and such steps diverge.
    fall, uphill = move @ force, ~dropped.any() & (gain < 0)
    length = jnp.where(uphill, jnp.maximum(fall, 0) / (2 * (jnp.abs(fall) - gain)), 1)
    return length * move, dropped, gain
