"""The active-set method on a local model, which is known only by its slope and its Hessian.

The answer is one step of an outer iteration, so it needs neither refinement nor a certificate.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import epsilon, inverse_root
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


def best_move(model: Quadratic, sizes: list[int], choice: Array) -> Array:
    """A move to or towards the minimum. The live entries are among the first `sizes[choice]`."""
    hessian, l1 = model.hessian, model.l1
    scale = model.live * inverse_root(jnp.diagonal(hessian))

    def curvature(moves: Array) -> Array:
        return jnp.sum((moves @ hessian) * moves, axis=-1)

    def step(state: _State) -> _State:
        excess = (jnp.abs(state.pull) - l1) * scale
        room = model.rank - jnp.count_nonzero(state.signs)
        signs = admit(state.signs, state.pull, excess, room, state.stationary)

        force, root = jnp.where(signs != 0, state.pull - l1 * signs, 0), scale * (signs != 0)
        solvers = [partial(_solve_on_first, size) for size in sizes]
        direction = root * lax.switch(choice, solvers, hessian, root, root * force)
        coef = model.coef + state.move
        move, dropped, _ = projected_step(coef, direction, force, signs * (l1 > 0), curvature)

        pull, signs = state.pull - move @ hessian, jnp.where(dropped, 0, signs)
        waiting = (signs == 0) & (scale > 0) & (jnp.abs(pull) > l1)
        going = jnp.any(dropped | waiting) & (state.steps + 1 < _MAX_STEPS)
        move = jnp.where(dropped, -model.coef, state.move + move)
        return _State(move, pull, signs, ~dropped.any(), state.steps + 1, going)

    true = jnp.array(True)
    start = _State(jnp.zeros_like(l1), model.pull, jnp.sign(model.coef), true, jnp.int32(0), true)
    return lax.while_loop(lambda state: state.going, step, start).move


def _solve_on_first(size: int, hessian: Array, root: Array, vector: Array) -> Array:
    """Solve with the leading block, scaled to a unit diagonal and damped by a rounding error."""
    block = symmetric.rescale(hessian[:size, :size], root[:size])
    lower = symmetric.cholesky(jnp.where(jnp.eye(size, dtype=bool), 1 + 64 * epsilon(root), block))
    return jnp.pad(symmetric.cholesky_solve(lower, vector[None, :size])[0], (0, len(root) - size))
