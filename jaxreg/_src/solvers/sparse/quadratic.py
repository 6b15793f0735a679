"""The active-set method on a local model, which is known only by its slope and its Hessian.

The answer is one step of an outer iteration, so it needs neither refinement nor a certificate.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.padding import first_to_hold, sizes_up_to
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.sparse.active_set import admit, projected_step

# By then a fresh model is worth more than a better answer to this one.
_MAX_STEPS = 20


class Quadratic(NamedTuple):
    """`½ moveᵀ hessian move − pull·move + Σ l1·|coef + move|`, in which the `live` entries move."""

    hessian: Array
    coef: Array
    pull: Array
    l1: Array
    live: Array
    rank: Array  # the most coefficients that the Hessian can determine


class _State(NamedTuple):
    move: Array
    pull: Array
    signs: Array
    stationary: Array  # whether the last step was a full one
    steps: Array
    going: Array


def best_move(model: Quadratic) -> Array:
    """A move to or towards the minimum."""
    hessian, l1 = model.hessian, model.l1
    scale = model.live * inverse_root(jnp.diagonal(hessian))

    def curvature(moves: Array) -> Array:
        return jnp.sum((moves @ hessian) * moves, axis=-1)

    def step(state: _State) -> _State:
        excess = (jnp.abs(state.pull) - l1) * scale
        room = model.rank - jnp.count_nonzero(state.signs)
        signs = admit(state.signs, state.pull, excess, room, state.stationary)

        force, root = jnp.where(signs != 0, state.pull - l1 * signs, 0), scale * (signs != 0)
        direction = root * _solve_on_support(hessian, root, root * force)
        coef, bounds = model.coef + state.move, signs * (l1 > 0)
        move, dropped = when(
            ~jnp.all((coef + direction) * bounds >= 0),
            lambda: projected_step(coef, direction, force, bounds, curvature)[:2],
            (direction, jnp.zeros_like(model.live)),
        )

        pull, signs = state.pull - move @ hessian, jnp.where(dropped, 0, signs)
        waiting = (signs == 0) & (scale > 0) & (jnp.abs(pull) > l1)
        going = jnp.any(dropped | waiting) & (state.steps + 1 < _MAX_STEPS)
        move = jnp.where(dropped, -model.coef, state.move + move)
        return _State(move, pull, signs, ~dropped.any(), state.steps + 1, going)

    true = jnp.array(True)
    start = _State(jnp.zeros_like(l1), model.pull, jnp.sign(model.coef), true, jnp.int32(0), true)
    return lax.while_loop(lambda state: state.going, step, start).move


def _solve_on_support(hessian: Array, root: Array, vector: Array) -> Array:
    """Solve where `root` is not zero: scaled by it to a unit diagonal, and damped by rounding."""
    ids, sizes = largest(root > 0, len(root)), sizes_up_to(len(root), 1 / 4, 1 / 2, 2 / 3)

    def solve(size: int) -> Array:
        chosen, damped = ids[:size], 1 + 64 * epsilon(root)
        block = symmetric.rescale(hessian[chosen][:, chosen], root[chosen])
        lower = symmetric.cholesky(jnp.where(jnp.eye(size, dtype=bool), damped, block))
        solved = symmetric.cholesky_solve(lower, vector[None, chosen])[0]
        return jnp.zeros_like(root).at[chosen].set(solved)

    choice = first_to_hold(sizes, jnp.sum(root > 0))
    solved: Array = lax.switch(choice, [partial(solve, size) for size in sizes])
    return solved
