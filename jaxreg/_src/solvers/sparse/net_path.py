"""An elastic-net path from the Gram matrix, one penalty after another on one tableau.

Proximal steps slow down on collinear columns. This hardly does, but it needs neighbouring lanes to
have similar penalties.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.eigenvalue import largest_eigenvalue, leading_factor
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.solvers.pieces import may_loop
from jaxreg._src.solvers.sparse import warm_lasso
from jaxreg._src.solvers.sparse.problem import Point, Problem
from jaxreg._src.solvers.sparse.warm_lasso import Solver, Task

# About five are usual.
_MOST_SOLVES = 50
# That of ten penalties over three decades. Beyond it, a lane is nearly a fit of its own.
_LONGEST_STRIDE = 0.8
# A smaller path gains too little for the time that this takes to compile.
_LEAST_LANES, _LEAST_COLUMNS = 10, 48


class Route(NamedTuple):
    """An order of the lanes, with the live ones first."""

    order: Array
    live: Array
    stride: Array  # the mean relative change of the penalties between lanes, at most 2

    def least(self, penalties: Array) -> Array:
        """Each column's least penalty among the live lanes."""
        return jnp.where(self.live[:, None], penalties, jnp.inf).min(axis=0)


class _Attempt(NamedTuple):
    solver: Solver
    coef: Array
    guess: Array  # for the next solve
    miss: Array  # of the last guess
    length: Array  # of the last step along a miss
    solves: Array
    steps: Array
    going: Array


class Walk(NamedTuple):
    """The lanes solved so far, and what the next starts from."""

    solver: Solver
    last: Array
    guess: Array
    coefs: Array
    steps: Array

    def answers(self, resolution: Array) -> Array:
        """The coefficients, with zeros for those that are only rounding."""
        return jnp.where(jnp.abs(self.coefs) > resolution * self.solver.scale, self.coefs, 0)


def serves(problem: Problem, lanes: int) -> bool:
    """Whether a path of this many lanes might gain."""
    is_large = lanes >= _LEAST_LANES and problem.design.shape[1] >= _LEAST_COLUMNS
    return is_large and problem.moments.gram is not None and may_loop(problem.design.rows.X)


def plan(l1: Array, l2: Array, live: Array) -> Route:
    """From the largest penalty down, unless the given order is smoother, as in a grid of both."""
    lanes = jnp.arange(len(live))
    keys = jnp.stack([-l1.sum(axis=1), lanes], dtype=l1.dtype)
    orders = jnp.argsort(jnp.where(live, keys, jnp.inf))

    def changes(penalty: Array) -> Array:
        before, after = penalty[orders[:, :-1]], penalty[orders[:, 1:]]
        return ratio(jnp.abs(after - before), after + before).mean(axis=2)

    totals = jnp.where(lanes[1:] < live.sum(), changes(l1) + changes(l2), 0).sum(axis=1)
    choice = jnp.int32(totals[1] < totals[0] / 2)
    return Route(orders[choice], live, totals[choice] / (live.sum() - 1))


def follow_or(
    rival: Callable[[Array], Point], problem: Problem, l1: Array, l2: Array, route: Route
) -> Point:
    """Solve the live lanes of `l1` and `l2`, both `(k, p)`, or leave that to `rival(live)`."""
    least_l2 = route.least(l2)
    pays = _pays(problem, least_l2, route.stride)
    # Under `vmap` both sides run, and the one not chosen then has no lanes.
    found: Point = lax.cond(
        pays,
        lambda: _follow(problem, l1, l2, least_l2, route.order, pays * route.live.sum()),
        lambda: rival(route.live & ~pays),
    )
    return found


def _pays(problem: Problem, l2: Array, stride: Array) -> Array:
    """Whether this is likely to beat proximal steps, under ridges of at least `l2`.

    Their number grows with the root of the condition number. They treat the first eigenvalue
    exactly, so that is guessed from the second. The constants are fitted to timings from 100 to
    2,000 columns and from 5 to 100 lanes.
    """
    gram, norms, _, _ = problem.moments
    assert gram is not None
    correlations = symmetric.equilibrate(gram)[0].astype(jnp.float32)
    factor = leading_factor(lambda vector: vector @ correlations, correlations[0])
    second = largest_eigenvalue(lambda v: v @ correlations - (v @ factor) * factor, factor)
    data = ratio(norms, norms + l2).mean()  # the data's share of the curvature
    # With few rows to spare the least eigenvalue is smaller still, which only a weak ridge feels.
    spare = jnp.maximum(1 - len(norms) / jnp.asarray(problem.design.most_rank, norms.dtype), 0)
    least = jnp.minimum(spare + 10 * (1 - data), 1) / second
    condition = (data * second + 1 - data) / (data * least + 1 - data)
    effort = max(len(norms), 250) / 200 * (1 + 6 * stride)
    return (stride < _LONGEST_STRIDE) & (jnp.sqrt(condition) > effort)


def _follow(
    problem: Problem, l1: Array, l2: Array, least_l2: Array, order: Array, turns: Array
) -> Point:
    """Solve the first `turns` lanes in this order."""
    assert problem.moments.gram is not None

    solver, zero = warm_lasso.begin(problem.moments.gram, least_l2), jnp.zeros_like(least_l2)
    walk: Walk = lax.fori_loop(
        0,
        turns,
        lambda turn, walk: take_turn(problem, zero, l1, l2, walk, order[turn]),
        begin(solver, zero, len(l1)),
    )
    return problem.from_gram(walk.answers(problem.resolution), walk.steps)


def begin(solver: Solver, start: Array, lanes: int) -> Walk:
    """A walk whose first guess is `start`."""
    coefs = jnp.zeros((lanes, len(start)), start.dtype)
    return Walk(solver, start, start, coefs, jnp.zeros(lanes, jnp.int32))


def take_turn(
    problem: Problem, origin: Array, l1: Array, l2: Array, walk: Walk, lane: Array
) -> Walk:
    """Solve this lane. The problem's `cross` holds the correlations at `origin`."""
    task = Task(origin, problem.moments.cross, l1[lane], l2[lane], walk.guess)
    end = _settle(problem, walk.solver, task)
    onward = 2 * end.coef - walk.last
    return Walk(
        end.solver,
        end.coef,
        jnp.where(end.coef * onward > 0, onward, 0),
        walk.coefs.at[lane].set(end.coef),
        walk.steps.at[lane].set(end.steps),
    )


def _settle(problem: Problem, solver: Solver, task: Task) -> _Attempt:
    """Solve until the guess is right. Its steps have Barzilai and Borwein's length."""
    l1, norms, rounding = task.l1, problem.moments.norms, problem.resolution
    limit = jnp.minimum(problem.step_limit, 4 * len(l1) + _MOST_SOLVES)
    allowed = (problem.tol * l1 + rounding * jnp.sqrt(norms)) / 2

    def attempt(old: _Attempt) -> _Attempt:
        own = task._replace(guess=old.guess)
        solver, answer = warm_lasso.solve(old.solver, own, rounding, limit - old.steps - 1)
        miss, solves, steps = answer.coef - old.guess, old.solves + 1, old.steps + answer.pivots + 1
        change = old.miss - miss
        length = old.length * (norms * change @ old.miss) / (norms * change @ change)
        length = jnp.where((length > 0) & (answer.pivots == 0), jnp.clip(length, 0.5, 8), 1)
        going = jnp.any(jnp.abs(answer.spare * miss) > allowed)
        going &= (solves < _MOST_SOLVES) & (steps < limit)
        guess = old.guess + length * miss
        return _Attempt(solver, answer.coef, guess, miss, length, solves, steps, going)

    none, zero = jnp.int32(0), jnp.zeros_like(l1)
    start = _Attempt(solver, zero, task.guess, zero, jnp.ones_like(rounding), none, none, limit > 0)
    return lax.while_loop(lambda now: now.going, attempt, start)
