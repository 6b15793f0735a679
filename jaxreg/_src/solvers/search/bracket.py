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
_MAX_STEPS = 50


class Bracket(NamedTuple):
    """The last sound visit, and what is known of each coordinate."""

    last: Visit
    move: Array  # from there to the next point
    stride: Array
    flipped: Array  # whether its last move passed the optimum
    probing: Array  # whether its move tests a gradient too faint to count
    fading: Array  # whether such a test found the optimum to be at zero or infinity
    curvature: Array
    done: Array


def begin(unseen: Visit) -> Bracket:
    """The state before the first visit."""
    zero, no = jnp.zeros_like(unseen.point), jnp.zeros(unseen.point.shape, bool)
    return Bracket(unseen, zero, zero + 1, no, no, no, zero, jnp.array(False))


def advance(state: Bracket, visit: Visit, steps: Array, tol: Array, *, kinked: bool) -> Bracket:
    """Take in the visit to `last.point + move`, and choose the next move."""
    retreat = state._replace(move=state.move / 2, stride=state.stride / 2)
    state = select(jnp.isfinite(visit.value), _follow_signs(state, visit, tol), retreat)
    state = _explore(state, steps) if kinked else state
    return state._replace(done=state.done | (steps >= _MAX_STEPS))


def _explore(state: Bracket, steps: Array) -> Bracket:
    """Move the coordinates that have never had a gradient, as an L1 prior's zeros have none.

    They go with the others while those agree. If there are no others, they look ever further
    both ways.
    """
    blind = (state.last.gradient == 0) & (state.curvature == 0)
    low, high = state.move.min(), state.move.max()
    along = jnp.where(low * high < 0, 0, jnp.where(low < 0, low, high))
    zigzag = jnp.where(steps % 2 == 0, -steps, steps).astype(along.dtype)
    move = jnp.where(blind, jnp.where(blind.all(), zigzag, along), state.move)
    return state._replace(move=move, done=~move.any())


def _follow_signs(state: Bracket, visit: Visit, tol: Array) -> Bracket:
    old, new = state.last.gradient, visit.gradient
    moved, faint = state.move != 0, jnp.abs(new) <= tol
    flipped = jnp.where(moved, jnp.sign(old) * jnp.sign(new) < 0, state.flipped)
    growth = jnp.where(flipped, 0.5, jnp.where(state.flipped, 1, 1.5))
    stride = jnp.where(moved, jnp.clip(growth * state.stride, _NEAR / 4, MAX_STRIDE), state.stride)
    curvature = jnp.where(moved, jnp.abs((new - old) / state.move), state.curvature)

    # A faint gradient may be the far end of a plateau. Once the other coordinates are near their
    # optima they wait, and it is followed for as long as it grows.
    shrank = flipped | (jnp.abs(new) <= jnp.abs(old))
    fading = faint & jnp.where(state.probing, shrank, state.fading)
    near = jnp.all(faint | (stride <= _NEAR))
    probing = near & faint & ~fading & (new != 0)
    move = jnp.where(jnp.where(near, probing, ~faint), -jnp.sign(new) * stride, 0)
    return Bracket(visit, move, stride, flipped, probing, fading, curvature, ~move.any())
