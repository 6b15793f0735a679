"""The LASSO or the elastic net for one penalty on wide data, without the full Gram matrix.

Each round lowers the penalty, swaps the worst violators into a working set, descends on it, and
measures every correlation in one pass over X. With no path to keep to, no round is ever undone.

A ridge counts as one more row for each column, which makes the elastic net a LASSO.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import inverse_root, ratio
from jaxreg._src.solvers.sparse import greedy, working_set
from jaxreg._src.solvers.sparse.homotopy import unbounded
from jaxreg._src.solvers.sparse.problem import Point, Problem
from jaxreg._src.solvers.sparse.working_set import WorkingSet

# Each round lowers the penalty to this share of the largest correlation. Longer strides admit many
# columns that must leave again, and shorter ones make more passes over X.
_FIRST_STRIDE, _STRIDE = 0.2, 0.4


class _Task(NamedTuple):
    """Here and in the state, columns have unit norm, their ridge's row included."""

    problem: Problem
    scale: Array  # (p,), to that norm
    y: Array
    ridge: Array | None
    weight: Array  # of each column's L1 penalty
    goal: Array  # the strength that was asked for

    def fetch(self, ids: Array) -> Array:
        """Columns as rows, and zeros for an id of p."""
        chosen = self.problem.design.columns(jnp.minimum(ids, len(self.scale) - 1))
        scale = self.scale.at[ids, None].get(mode="fill", fill_value=0)
        return chosen.block(chosen.rows)[0].T * scale

    def ridge_pull(self, coef: Array) -> Array | int:
        """What the ridge's rows take from each correlation."""
        return 0 if self.ridge is None else self.ridge * coef


class _State(NamedTuple):
    working: WorkingSet
    coef: Array  # (p,), as are the next two
    signs: Array
    correlation: Array
    rss: Array
    pivots: Array
    ceiling: Array  # on the next round's strength
    stride: Array
    going: Array


def solve(problem: Problem, weight: Array, grid: Array, l2: Array | None = None) -> Point:
    """The solution for the L1 penalty `grid · weight`, as one lane. A NaN grid is skipped.

    If `l2` keeps more columns than there are rows, this may end before the solution.
    """
    design, (_, norms, cross, target), (goal,) = problem.design, problem.moments, grid
    squares = norms if l2 is None else jnp.where(norms > 0, norms + l2, 0)
    p, scale, zero = len(norms), inverse_root(squares), jnp.zeros_like(norms)
    ridge = None if l2 is None else l2 * scale * scale
    task = _Task(problem, scale, design.block(design.rows)[1], ridge, weight * scale, goal)
    origin = working_set.empty(task.y), zero, zero, cross * scale, target, jnp.int32(0)
    state = _State(*origin, unbounded(goal), jnp.full_like(goal, _FIRST_STRIDE), goal >= 0)

    # Rounds here are few and quick to compile, so the capacities are closer than for a path.
    growth = max(1.8, (min(design.shape) / 160) ** (1 / 3))
    for capacity, intake in working_set.capacities(min(design.shape), p, growth):

        def has_work(state: _State, room: int = capacity - intake) -> Array:
            return state.going & (state.working.active.sum() <= room)

        state = state._replace(working=working_set.grow(state.working, capacity, p))
        state = lax.while_loop(has_work, partial(_round, task, intake), state)

    correlation = state.correlation + task.ridge_pull(state.coef)
    point = state.coef * scale, correlation * jnp.sqrt(squares), state.rss, state.pivots
    return Point(*(leaf[None] for leaf in point))


def _round(task: _Task, intake: int, state: _State) -> _State:
    problem, scale, limit = task.problem, task.scale, task.problem.step_limit
    rounding = problem.unit_rounding(jnp.linalg.norm(state.coef))
    pressure = ratio(jnp.abs(state.correlation) - rounding, task.weight).max()
    strength = jnp.maximum(jnp.minimum(state.stride * pressure, state.ceiling), task.goal)
    penalty = jnp.minimum(strength * task.weight, unbounded(strength))
    excess = jnp.where(scale > 0, jnp.abs(state.correlation) - penalty, -jnp.inf)
    working = working_set.swap(state.working, excess, intake, task.fetch, task.ridge)
    working = working_set.refreshed(working, task.ridge)

    own = working.taken(penalty)
    start = _resumed(working, own, state)
    end, matrix = greedy.descend(working.matrix, start, own, rounding / 2, limit)

    coef = jnp.where(jnp.abs(end.coef) > problem.resolution, end.coef, 0)
    residual = task.y - coef @ working.rows
    coef, signs = (
        jnp.zeros_like(scale).at[working.ids].set(leaf, mode="drop") for leaf in (coef, end.signs)
    )
    correlation = scale * problem.design.correlate(residual) - task.ridge_pull(coef)
    breach = jnp.abs(correlation - signs * penalty) - (signs == 0) * penalty
    idle = end.pivots == state.pivots
    settled = idle | jnp.all(breach <= rounding + problem.tol / 2 * penalty)
    return _State(
        working._replace(matrix=matrix),
        coef,
        signs,
        correlation,
        residual @ residual,
        end.pivots,
        # Rounding can hold the correlations up, so only this ends a run of idle rounds for sure.
        jnp.where(idle, state.stride * strength, strength),
        jnp.where(idle, jnp.maximum(state.stride**2, 1e-3), _STRIDE),
        (~settled | (strength > task.goal)) & ~end.stuck & (end.pivots < limit),
    )


def _resumed(working: WorkingSet, penalty: Array, state: _State) -> greedy.Descent:
    """The point in the slots, after a Newton step to the new penalty. That also mends rounding."""
    coef, signs, correlation = map(working.taken, (state.coef, state.signs, state.correlation))
    change = jnp.where(working.active, correlation - signs * penalty, 0) @ working.matrix
    coef = jnp.where(working.active, coef - change, 0)
    correlation = jnp.where(working.active, signs * penalty, correlation - change)
    return greedy.begin(working.matrix, coef, correlation, signs, state.pivots)
