"""Both stages in one loop, so that an objective, which may hold a whole solver, compiles once."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import worst
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.solvers.search import bracket, polish
from jaxreg._src.solvers.search.visit import Outcome, Search, Visit

# The search ends when this many evaluations in a row gain next to nothing.
_PATIENCE = 25
# On a kinked objective the gradient never vanishes, and smaller gains can go on for ever.
_KINKED_GAIN = 1e-4


class _State(NamedTuple):
    next: Array
    best: Visit
    coarse: bracket.Bracket
    line: polish.Line
    record: Array  # the value at the last gain that counted
    idle: Array  # the evaluations since
    steps: Array
    done: Array


def minimise(search: Search, *, kinked: bool) -> Outcome:
    """Search in any number of dimensions, by the gradient alone."""
    tol = search.tol
    least_gain = jnp.maximum(tol, _KINKED_GAIN) if kinked else tol
    faint = jnp.maximum(tol, least_gain / 100)

    def step(state: _State) -> _State:
        visit, steps = search.visit(state.next), state.steps + 1
        polishing = state.coarse.done
        best = select((steps == 1) | _is_better(visit, state.best, polishing), visit, state.best)
        coarse = bracket.advance(state.coarse, visit, steps, faint, kinked=kinked)
        coarse = select(polishing, state.coarse, coarse)
        taken = select(polishing, visit, best)
        line = when(
            coarse.done, lambda: polish.advance(state.line, taken, coarse.curvature), state.line
        )
        gained = ~polishing | (best.value < state.record - least_gain - best.noise)
        idle = jnp.where(gained, 0, state.idle + 1)
        converged = (worst(best.gradient) <= tol) | line.stalled | (idle >= _PATIENCE)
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

    unseen, zero = search.unseen, jnp.int32(0)
    stages = bracket.begin(unseen), polish.begin(unseen)
    first = _State(search.start, unseen, *stages, unseen.value, zero, zero, jnp.array(False))
    end = lax.while_loop(lambda state: ~state.done & (state.steps <= search.max_steps), step, first)
    return search.outcome(end.best, end.steps, end.done)


def _is_better(visit: Visit, best: Visit, polishing: Array) -> Array:
    """A tie goes to the smaller gradient, or to the later visit while a plateau is crossed."""
    flatter = worst(visit.gradient) < worst(best.gradient)
    return visit.value < best.value + jnp.where(flatter | ~polishing, best.noise, -best.noise)
