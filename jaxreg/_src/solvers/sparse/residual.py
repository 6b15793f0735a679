"""Steps on the residual, as a method for `moves.descend` when more columns are in use than rows.

Given the residual, each coefficient is a soft threshold of its correlation, over its `l2`. So the
unknown can be the residual, which has only n entries and must equal what those coefficients leave
of y. That is a smooth convex problem, the elastic net's dual, with the Hessian `I + X_S X_Sᵀ / l2`.
The lanes' mean Hessian preconditions them all, and the lengths are Barzilai and Borwein's.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.tiles import times_transpose
from jaxreg._src.solvers.sparse.moves import Advance, Model, Round
from jaxreg._src.solvers.sparse.problem import Problem

# After this many steps the supports have changed, or float32 has run out of digits.
_STEPS_PER_ROUND = 12
_LONGEST_STEP = 5


class _Iterate(NamedTuple):
    shift: Array  # of the residual, (k, n)
    move: Array  # of the coefficients, which that shift implies
    mismatch: Array  # between the shift and what the move makes of it: the dual's gradient
    direction: Array  # the mismatch, preconditioned
    length: Array
    moving: Array
    steps: Array


def method(
    problem: Problem, ridge: Array, enough: Array, *, least_ridge: float = 1e-4
) -> tuple[Advance, Array]:
    """Its memory is the mismatch that remains, which is the next round's first shift.

    A ridge is made up to `least_ridge` by a penalty on the move, which leaves the solution alone.
    """
    X, norms = problem.rough_rows(), problem.moments.norms
    give = jnp.where(norms > 0, 1 / jnp.maximum(ridge, least_ridge), 0)

    def advance(model: Model, shift: Array, pending: Array, most_steps: Array) -> Round:
        def visit(shift: Array) -> tuple[Array, Array]:
            change = shift @ X
            move = jnp.clip(model.back, give * (model.up + change), give * (model.down + change))
            return move, shift + move @ X.T

        move, mismatch = visit(shift)
        shares = pending / jnp.maximum(pending.sum(dtype=X.dtype), 1)
        inverse = _inverse_hessian(X, shares @ jnp.where(move != model.back, give, 0))

        def step(old: _Iterate) -> _Iterate:
            last = -(old.length * old.moving)[:, None] * old.direction
            move, mismatch = visit(old.shift + last)
            direction, change = mismatch @ inverse, mismatch - old.mismatch
            length = jnp.vecdot(last, change) / jnp.vecdot(change, direction - old.direction)
            return _Iterate(
                old.shift + last,
                move,
                mismatch,
                direction,
                jnp.where(length > 0, jnp.minimum(length, _LONGEST_STEP), 1),
                old.moving & (jnp.linalg.norm(mismatch, axis=1) > enough),
                old.steps + old.moving,
            )

        count, steps = jnp.minimum(_STEPS_PER_ROUND, most_steps), jnp.zeros(len(shift), jnp.int32)
        first = _Iterate(
            shift, move, mismatch, mismatch @ inverse, jnp.ones_like(enough), pending, steps
        )
        end = lax.while_loop(lambda now: now.moving.any() & (now.steps.max() < count), step, first)
        return Round(end.move, end.mismatch, end.steps)

    return advance, jnp.zeros((len(ridge), len(X)), X.dtype)


def _inverse_hessian(X: Array, weights: Array) -> Array:
    """Of `I + X diag(weights) Xᵀ`, damped so that float32 can factorise it."""
    hessian = times_transpose(X * jnp.sqrt(weights))
    root = symmetric.inverse_factor(hessian + jnp.diag(1 + 1e-4 * jnp.diagonal(hessian)))
    return root @ root.T
