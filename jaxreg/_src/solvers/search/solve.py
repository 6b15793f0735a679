"""Both stages in one loop, so that an objective, which may hold a whole solver, compiles once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.solvers.search import bracket, polish
from jaxreg._src.solvers.search.visit import Score, Visit
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.status import Status

_MAX_STEPS = 1000
# The search ends when this many evaluations in a row gain next to nothing.
_PATIENCE = 25
# On a kinked objective the gradient never vanishes, and smaller gains can go on for ever.
_KINKED_GAIN = 1e-4


class Outcome(NamedTuple):
    """Where a search ended."""

    point: Array
    shown: Array
    steps: Array
    status: Array
    bounded: Array  # which coordinates are at the end of their range


class _State(NamedTuple):
    next: Array
    best: Visit
    coarse: bracket.Bracket
    line: polish.Line
    record: Array  # the value at the last gain that counted
    idle: Array  # the evaluations since
    steps: Array
    done: Array


def default_tol(like: Array) -> float:
    """The gradient that this dtype can reach."""
    return 1e-10 if epsilon(like) < 1e-10 else 1e-5


def minimise(
    objective: Callable[[Array], Score], start: Array, limits: Limits, *, kinked: bool
) -> Outcome:
    """Minimise `objective(logs).value`."""
    tol = jnp.asarray(default_tol(start) if limits.tol is None else limits.tol, start.dtype)
    max_steps = _MAX_STEPS if limits.max_steps is None else limits.max_steps
    least_gain = jnp.maximum(tol, _KINKED_GAIN) if kinked else tol
    # Far enough to stand for zero and infinity, while squares stay in range.
    reach = 80 if epsilon(start) < 1e-10 else 35
    lower, upper = jnp.minimum(start, 0) - reach, jnp.maximum(start, 0) + reach

    def look(point: Array) -> Visit:
        point = jnp.clip(point, lower, upper)
        gradient, score = jax.grad(lambda at: ((s := objective(at)).value, s), has_aux=True)(point)
        sound = jnp.isfinite(score.value) & jnp.isfinite(gradient).all()
        sound &= score.status < int(Status.DIVERGED)
        blocked = jnp.where(gradient > 0, point <= lower, point >= upper)
        gradient = jnp.where(sound & ~blocked, gradient, 0)
        return Visit(point, jnp.where(sound, score.value, jnp.inf), gradient, score)

    def step(state: _State) -> _State:
        visit, steps = look(state.next), state.steps + 1
        polishing = state.coarse.done
        best = select((steps == 1) | _is_better(visit, state.best, polishing), visit, state.best)
        coarse = select(polishing, state.coarse, bracket.advance(state.coarse, visit, steps, tol))
        taken = select(polishing, visit, best)
        line = when(
            coarse.done, lambda: polish.advance(state.line, taken, coarse.curvature), state.line
        )
        gained = ~polishing | (best.value < state.record - least_gain - best.noise)
        idle = jnp.where(gained, 0, state.idle + 1)
        converged = (jnp.abs(best.gradient).max() <= tol) | line.stalled | (idle >= _PATIENCE)
        return _State(
            jnp.where(coarse.done, line.next, coarse.last.point + coarse.move),
            best,
            coarse,
            line,
            jnp.where(gained, best.value, state.record),
            idle,
            steps,
            (coarse.done & converged) | (best.value == jnp.inf),
        )

    zero, infinity = jnp.int32(0), jnp.full((), jnp.inf, start.dtype)
    unseen = Visit(start, infinity, jnp.zeros_like(start), Score(infinity, infinity, zero))
    first = _State(
        start, unseen, bracket.begin(unseen), polish.begin(unseen), infinity, zero, zero, zero > 0
    )
    end = lax.while_loop(lambda state: ~state.done & (state.steps <= max_steps), step, first)
    point, value, _, (_, shown, status) = end.best
    status = jnp.maximum(status, jnp.where(end.done, zero, int(Status.MAX_STEPS)))
    status = jnp.maximum(status, jnp.where(value < jnp.inf, zero, int(Status.DIVERGED)))
    return Outcome(point, shown, end.steps, status, (point <= lower) | (point >= upper))


def _is_better(visit: Visit, best: Visit, polishing: Array) -> Array:
    """A tie goes to the smaller gradient, or to the later visit while a plateau is crossed."""
    flatter = jnp.abs(visit.gradient).max() < jnp.abs(best.gradient).max()
    return visit.value < best.value + jnp.where(flatter | ~polishing, best.noise, -best.noise)
