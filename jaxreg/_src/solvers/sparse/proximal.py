"""Proximal gradient for many penalties of an elastic-net sweep at once.

When `l2` moves with `l1` the path is not piecewise linear, so the homotopy does not apply. Here a
step for all lanes is one product with the Gram matrix, or two with X. Its length is Barzilai and
Borwein's: the inverse of the curvature along the last move, which needs half the steps of FISTA's
momentum. The objective may rise on the way, so only the certificate says whether a lane is solved.

Columns that share a common factor have one eigenvalue far above the rest, which would keep every
step short. So that direction is treated exactly: the steps are in a metric that is diagonal plus
rank one (Becker and Fadili, 2012).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.eigenvalue import leading_factor
from jaxreg._src.linalg.floats import inverse_root
from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.sparse.problem import Point, Problem

# A certificate costs three steps, so it waits until the steps have all but stopped.
# After the most, float32 has run out of digits.
_LEAST_PER_CHECK, _MOST_PER_CHECK = 4, 24
# Past this the problem is ill-conditioned, and Newton steps on the support are the cheaper way.
_MAX_STEPS = 1000


class _Model(NamedTuple):
    """The problem around a point, for columns and y of unit norm.

    Its unknown is the move from that point, so float32 keeps seven digits of the move however
    small it is, and is twice as fast.
    """

    back: Array  # the move to zero
    up: Array  # minus the objective's slope where the coefficient is positive
    down: Array  # and where it is negative


class _Iterate(NamedTuple):
    move: Array
    change: Array  # in the slopes
    length: Array  # of the next step
    moving: Array
    steps: Array


class _State(NamedTuple):
    point: Point
    length: Array
    pending: Array


def step_limit(problem: Problem) -> Array:
    """The most proximal steps for one problem. The rest of its budget is for Newton steps."""
    return jnp.minimum(problem.max_steps // 2, _MAX_STEPS)


def descend(problem: Problem, l1: Array, l2: Array, live: Array, start: Point) -> Point:
    """Approach the solution for each row of `l1` and `l2`, both `(k, p)`."""
    gram, norms, _, target = problem.moments
    scale, correlate = inverse_root(norms), _rough_correlations(problem)
    evaluate = problem.evaluate if gram is None else problem.from_gram
    to_unit, from_unit = scale * inverse_root(target), scale * jnp.sqrt(target)
    ridge = _rounded(l2 * scale * scale)
    factor = leading_factor(correlate, ridge[0])
    metric = 1 / (jnp.maximum(1 - factor * factor, 1e-3) + ridge)
    limit = step_limit(problem)
    # A lane stands still once its slopes change by less than this. Its next moves would soon be
    # rounding, and so would their lengths.
    enough = _rounded(problem.tol * jnp.where(l1 * to_unit > 0, l1 * to_unit, 1).min(axis=1))

    def step(model: _Model, old: _Iterate) -> _Iterate:
        rate = (old.length * old.moving)[:, None] * metric
        move = _proximal_step(model, old, rate, factor)
        last = move - old.move
        change = correlate(last) + ridge * last
        bend = jnp.where(last == 0, 0, change - jnp.outer(last @ factor, factor))
        size = jnp.vecdot(bend, bend * metric)
        length = jnp.vecdot(last, bend) / size
        steps = old.steps + old.moving
        return _Iterate(
            move,
            old.change + change,
            jnp.where(old.moving, jnp.where(length > 0, length, 1), old.length),
            old.moving & ((size > enough * enough) | (steps < _LEAST_PER_CHECK)),
            steps,
        )

    def run(state: _State) -> _State:
        point, length, pending = state
        slope = point.correlation - l2 * point.coef
        back = _rounded(-point.coef * jnp.sqrt(norms) * inverse_root(target))
        model = _Model(back, _rounded((slope - l1) * to_unit), _rounded((slope + l1) * to_unit))
        count = jnp.minimum(_MOST_PER_CHECK, limit - point.steps.max())
        zero = jnp.zeros_like(back)
        moved = lax.while_loop(
            lambda now: now.moving.any() & (now.steps.max() < count),
            partial(step, model),
            _Iterate(zero, zero, length, pending, jnp.zeros_like(point.steps)),
        )
        coef = jnp.where(moved.move == back, 0, point.coef + moved.move * from_unit)
        point = evaluate(select(pending, coef, point.coef), point.steps + moved.steps)
        return _State(point, moved.length, pending & ~problem.certify(point, l1, l2)[1])

    def worthwhile(state: _State) -> Array:
        """Whether less has been spent than Newton steps would cost for the lanes that remain."""
        k, p = l1.shape
        allowance = state.pending.sum() * (16 + 2 * p // k)
        steps = state.point.steps
        return (jnp.max(steps - start.steps) < allowance) & (steps.max() < limit)

    first = _State(start, jnp.full_like(ridge[:, 0], 0.5), live)
    return lax.while_loop(worthwhile, run, first).point


def _rough_correlations(problem: Problem) -> Callable[[Array], Array]:
    """The product of moves with the Gram matrix of unit columns, in float32."""
    gram, norms, *_ = problem.moments
    if gram is not None:
        rough = symmetric.equilibrate(gram)[0].astype(jnp.float32)
        return lambda moves: moves @ rough
    design = problem.design
    X = (design.block(design.rows)[0] * inverse_root(norms)).astype(jnp.float32)
    return lambda moves: (moves @ X.T) @ X


def _rounded(values: Array) -> Array:
    return jnp.clip(values, -1e30, 1e30).astype(jnp.float32)


def _proximal_step(model: _Model, old: _Iterate, rate: Array, factor: Array) -> Array:
    """The step under the curvature `diag(1 / rate) + factor factorᵀ`.

    Given `along = factor · step` it is a soft threshold. That number is found for the signs as they
    are, and corrected by one Newton step; more of them save no proximal steps.
    """
    up, down, lever = model.up - old.change, model.down - old.change, rate * factor

    def threshold(along: Array) -> Array:
        push = along[:, None] * factor
        return jnp.clip(model.back, old.move + rate * (up - push), old.move + rate * (down - push))

    kept = jnp.where(old.move != model.back, lever, 0)
    pull = kept * jnp.where(old.move > model.back, up, down)
    along = pull @ jnp.ones_like(factor) / (1 + kept @ factor)  # Faster than XLA's `sum`.
    trial = threshold(along)
    kept = jnp.where(trial != model.back, lever, 0)
    return threshold(along + ((trial - old.move) @ factor - along) / (1 + kept @ factor))
