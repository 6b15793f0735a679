"""The first stage: bring every coordinate near its optimum, by the signs of the gradient alone.

In the logarithm of a scale, an objective has an exponential wall on one side and often a plateau
on the other, so the gradient's size says nothing of the distance. As in Rprop, each coordinate has
a stride that grows until the sign flips. The units of the data then only shift the optimum.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.search.visit import MAX_STRIDE, Visit

_NEAR = 0.5
_MAX_STEPS = 60


class Bracket(NamedTuple):
    """The last sound visit, and what is known of each coordinate."""

    last: Visit
    move: Array  # from there to the next point
    stride: Array
    flipped: Array  # whether its last move passed the optimum
    probing: Array  # whether its move tests a gradient too faint to count
    fading: Array  # whether such a test found the optimum to be at zero or infinity
    curvature: Array
    together: Array  # whether the coordinates still move as one
    done: Array


def begin(unseen: Visit) -> Bracket:
    """The state before the first visit."""
    zero, no = jnp.zeros_like(unseen.point), jnp.zeros(unseen.point.shape, bool)
    return Bracket(unseen, zero, zero + 1, no, no, no, zero, jnp.array(True), jnp.array(False))


def advance(state: Bracket, visit: Visit, steps: Array, tol: Array, *, kinked: bool) -> Bracket:
    """Take in the visit to `last.point + move`, and choose the next move."""
    retreat = state._replace(move=state.move / 2, stride=state.stride / 2)
    if kinked:
        moved = _follow_with_care(state, visit, steps, tol)
    else:
        moved = _follow_signs(state, visit, tol, MAX_STRIDE)
    state = select(jnp.isfinite(visit.value), moved, retreat)
    return state._replace(done=state.done | (steps >= _MAX_STEPS))


def _follow_with_care(state: Bracket, visit: Visit, steps: Array, tol: Array) -> Bracket:
    """Under an L1 prior, a coefficient that is set to zero has no gradient to bring it back.

    So the coordinates first move as one, looking ever further both ways while there is no
    gradient at all, and then part with short strides.
    """
    shared = visit._replace(gradient=jnp.full_like(visit.gradient, visit.gradient.sum()))
    joint = _follow_signs(state, shared, tol, MAX_STRIDE / 2)
    blind = ~visit.gradient.any()
    zigzag = jnp.where(steps % 2 == 0, -steps, steps).astype(state.move.dtype)
    escape = jnp.where(state.last.gradient.any(), -state.move / 2, zigzag)
    lost = state._replace(last=shared._replace(gradient=state.last.gradient), move=escape)
    joint = select(blind, lost, joint)

    fresh = begin(visit)._replace(stride=jnp.full_like(state.stride, 1.2 * _NEAR))
    apart = _follow_signs(select(state.together, fresh, state), visit, tol, 2 * _NEAR)
    return select(state.together & ~joint.done, joint, apart._replace(together=jnp.array(False)))


def _follow_signs(state: Bracket, visit: Visit, tol: Array, longest: float) -> Bracket:
    old, new = state.last.gradient, visit.gradient
    moved, faint = state.move != 0, jnp.abs(new) <= tol
    flipped = jnp.where(moved, jnp.sign(old) * jnp.sign(new) < 0, state.flipped)
    growth = jnp.where(flipped, 0.5, jnp.where(state.flipped, 1, 1.5))
    stride = jnp.where(moved, jnp.clip(growth * state.stride, _NEAR / 4, longest), state.stride)
    curvature = jnp.where(moved, jnp.abs((new - old) / state.move), state.curvature)

    # A faint gradient may be the far end of a plateau. Once the other coordinates are near their
    # optima they wait, and it is followed for as long as it grows.
    shrank = flipped | (jnp.abs(new) <= jnp.abs(old))
    fading = faint & jnp.where(state.probing, shrank, state.fading)
    near = jnp.all(faint | (stride <= _NEAR))
    probing = near & faint & ~fading & (new != 0)
    move = jnp.where(jnp.where(near, probing, ~faint), -jnp.sign(new) * stride, 0)
    return Bracket(
        visit, move, stride, flipped, probing, fading, curvature, state.together, ~move.any()
    )
