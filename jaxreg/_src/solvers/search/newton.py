"""Newton's method in one or two dimensions, for an objective that costs next to nothing.

There an optimiser's own bookkeeping is all of the time, to compile and to run.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.search.visit import MAX_STRIDE, Outcome, Search, Visit


class _State(NamedTuple):
    best: Visit
    move: Array
    steps: Array
    done: Array


def minimise(search: Search) -> Outcome:
    """Take Newton steps, and cut short any that does not lower the objective."""

    def with_gradient(point: Array) -> tuple[Array, Visit]:
        visit = search.visit(point)
        return visit.gradient, visit

    def step(state: _State) -> _State:
        hessian, visit = jax.jacfwd(with_gradient, has_aux=True)(state.best.point + state.move)
        accepted = visit.value <= state.best.value + state.best.noise
        # A faint gradient where the objective is concave is the far end of a plateau.
        settled = (jnp.abs(visit.gradient) <= search.tol) & (jnp.diagonal(hessian) >= 0)
        gradient = jnp.where(settled & (jnp.diagonal(hessian) <= 4 * search.tol), 0, visit.gradient)
        move = jnp.where(accepted, _newton_step(gradient, hessian), state.move / 4)
        unresolved = jnp.abs(move) <= epsilon(move) ** 0.75
        done = jnp.all((accepted & settled) | unresolved)
        return _State(select(accepted, visit, state.best), move, state.steps + 1, done)

    first = _State(search.unseen, jnp.zeros_like(search.start), jnp.int32(0), jnp.array(False))
    end = lax.while_loop(lambda state: ~state.done & (state.steps <= search.max_steps), step, first)
    return search.outcome(end.best, end.steps, end.done)


def _newton_step(gradient: Array, hessian: Array) -> Array:
    """The step under the nearest convex model, which is at most `MAX_STRIDE` long."""
    diagonal, size = jnp.diagonal(hessian), jnp.abs(gradient)
    convex = (diagonal > size / MAX_STRIDE) & (diagonal < jnp.inf) & (size > 0)
    scale = inverse_root(jnp.where(convex, diagonal, size / 2))
    pull = scale * gradient
    if len(gradient) == 2:
        # With a unit diagonal the eigenvectors are (1, ±1), and the eigenvalues 1 ± coupling.
        coupling = jnp.where(convex.all(), hessian[0, 1] * scale[0] * scale[1], 0)
        along, across = (1 / jnp.maximum(jnp.abs(1 + sign * coupling), 1e-4) for sign in (1, -1))
        pull = ((along + across) * pull + (along - across) * pull[::-1]) / 2
    step = -scale * pull
    return step / jnp.maximum(jnp.abs(step).max() / MAX_STRIDE, 1)
