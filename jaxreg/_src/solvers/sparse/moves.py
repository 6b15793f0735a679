"""Many penalties of an elastic-net sweep at once, by rounds of steps in float32.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Each
round here solves for the move from the last point. So float32 keeps seven digits of the move
however small it is, and is twice as fast. The objective may rise on the way, and only the
certificate says whether a lane is solved.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.sparse.problem import Point, Problem


class Model(NamedTuple):
    """The problem around a point, for columns and y of unit norm. Each is `(k, p)`."""

    back: Array  # the move to zero
    up: Array  # minus the objective's slope where the coefficient is positive
    down: Array  # and where it is negative


class Round(NamedTuple):
    """What a method did for each lane."""

    move: Array
    memory: Array  # for its next round
    steps: Array


Advance = Callable[[Model, Array, Array, Array], Round]
"""`advance(model, memory, pending, most_steps)`."""

Method = Callable[[Problem, Array, Array], tuple[Advance, Array]]
"""From the problem, the model's `l2`, and a change in slope too small to matter: also a memory."""


class _State(NamedTuple):
    point: Point
    memory: Array
    pending: Array
    left: Array  # the logarithm of the factor by which the gap must still fall
    most: Array  # that was left after any earlier round


def newton_cost(overhead: int, lanes: int, p: int) -> float:
    """What Newton steps cost a lane, in steps of a method. `overhead` is all but factorising."""
    return overhead + (16 + p) / lanes


def descend(
    method: Method,
    rival: Array | float,
    problem: Problem,
    l1: Array,
    l2: Array,
    live: Array,
    start: Point,
) -> tuple[Point, Array]:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`.

    Slow lanes are left to an exact method, which costs as much as `rival` steps for each. The
    second result marks them.
    """
    k, (gram, norms, _, target) = len(l1), problem.moments
    scale, limit = inverse_root(norms), problem.step_limit
    evaluate = problem.evaluate if gram is None else problem.from_gram
    to_unit, from_unit = scale * inverse_root(target), scale * jnp.sqrt(target)
    enough = _rounded(problem.tol * jnp.where(l1 * to_unit > 0, l1 * to_unit, 1).min(axis=1))
    advance, memory = method(problem, _rounded(l2 * scale * scale), enough)

    def run(state: _State) -> _State:
        point, memory, pending, *_ = state
        slope = point.correlation - l2 * point.coef
        back = _rounded(-point.coef * jnp.sqrt(norms) * inverse_root(target))
        model = Model(back, _rounded((slope - l1) * to_unit), _rounded((slope + l1) * to_unit))
        move, memory, steps = advance(model, memory, pending, limit - point.steps.max())
        coef = jnp.where(move == back, 0, point.coef + move * from_unit)
        point = evaluate(select(pending, coef, point.coef), point.steps + steps)
        gap, solved = problem.certify(point, l1, l2)
        # The optimality conditions hold at about a hundredth of the gap that is allowed.
        left = jnp.log(2 + 100 * gap / problem.tol)
        return _State(point, memory, pending & ~solved, left, jnp.maximum(state.left, state.most))

    def worthwhile(state: _State) -> Array:
        """Whether, at the rate so far, some lanes will finish sooner than by the rival."""
        steps = state.point.steps
        spent = jnp.max(steps - start.steps)
        share = state.left / jnp.maximum(state.most - state.left, 1)
        # The first rounds are erratic, and would leave the rival a poor start.
        needed = jnp.where((state.most == 0) | (spent <= 2 * rival), 0, share * spent)
        needed = jnp.sort(jnp.where(state.pending, needed, jnp.inf))
        # The first lane costs the rival three times as much, having no neighbour to start from.
        saved = rival * jnp.arange(3, 3 + k, dtype=needed.dtype)
        return jnp.any(needed < saved) & (steps.max() < limit)

    unknown = jnp.zeros_like(start.rss)
    end = lax.while_loop(worthwhile, run, _State(start, memory, live, unknown, unknown))
    return end.point, end.pending


def _rounded(values: Array) -> Array:
    return jnp.clip(values, -1e30, 1e30).astype(jnp.float32)
