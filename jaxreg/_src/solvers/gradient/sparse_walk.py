"""A head start for fits with an L1 term and a convex likelihood, which usually finishes them.

The lanes of a sweep take turns from the strongest penalty down, each starting where the last ended.
Steps see only a shortlist of the columns, which is drawn up again when another wants to enter.
Where that list would be very long, cheaper steps on all the columns take its place.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.lanes import select
from jaxreg._src.solvers.batching import one_lane, sweepable
from jaxreg._src.solvers.gradient import all_columns, secant_steps
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.secant_steps import Curvature, Place, Rowwise
from jaxreg._src.solvers.gradient.shortlist import (
    MOST_COLUMNS,
    Shortlist,
    capacity,
    make_shortlist,
    most_urgent,
)
from jaxreg._src.solvers.gradient.solve import Outcome, tolerance
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.solvers.turns import in_turn
from jaxreg._src.status import Status

# Up to this many numbers in X, times the lanes, the gain is too small for the time to compile.
_SMALL_JOB = 2**18
# The tolerance on a shortlist that is known to lack a column, while that still makes progress.
_ROUGHLY = 1e-2
_MOST_RUNS = 20
# Steps on all the columns: about the fewest that a fit takes, and how many are worth taking when no
# shortlist can hold it, since those of the general solver cost several times as much.
_FEWEST_STEPS, _LAST_RESORT = 50, 8000

_Lanes = tuple[Array, Array | None]  # l1 and l2


class _Task(NamedTuple):
    objective: Objective  # without its penalties
    offset: Array  # what the prior's `loc` adds to the predictor
    l1: Array  # (k, p), in standard units
    l2: Array | None
    order: Array  # the lanes, strongest first
    turns: Array  # how many of those are valid and have an L1 term
    start: Array
    tol: Array


class _Walk(NamedTuple):
    place: Place  # over all the columns
    turn: Array
    runs: Array  # in this turn
    stalled: Array  # whether the last of them took no step
    crowded: Array  # whether more columns are in use than a shortlist holds
    collinear: Array  # whether steps on all the columns have proved slow
    going: Array
    outcomes: Outcome


def approach(objective: Objective, start: Array, limits: Limits, valid: Array) -> Outcome:
    """Step for as long as that pays. Unless the status is `OK`, there is more to do."""
    assert objective.l1 is not None
    shared = dataclasses.replace(objective, l1=None, l2=None), start, tolerance(limits, start)
    return one_lane(_sweep, shared, (jnp.where(valid, objective.l1, 0), objective.l2))


def _unstarted(shared: tuple[Objective, Array, Array], lanes: _Lanes) -> Outcome:
    (_, start, tol), zero = shared, jnp.int32(0)
    outcome = Outcome(start, zero, tol + jnp.inf, zero + Status.MAX_STEPS)
    return Outcome(*(lax.broadcast(leaf, (len(lanes[0]),)) for leaf in outcome))


def _solve(shared: tuple[Objective, Array, Array], lanes: _Lanes) -> Outcome:
    (objective, start, tol), (l1, l2), zero = shared, lanes, jnp.int32(0)
    outcomes = _unstarted(shared, lanes)
    if len(l1) * objective.X.size <= _SMALL_JOB:
        return outcomes

    def effect(coef: Array) -> Array:
        none = jnp.zeros_like(objective.weights)
        rows: Array = lax.cond(coef.any(), objective.effect, lambda _: none, jnp.append(coef, 0))
        return rows

    unit, offset = objective.unit, effect(objective.loc)
    l1, l2 = l1 / unit, None if l2 is None else l2 / unit / unit
    order, turns = jnp.argsort(-l1.sum(axis=1)), jnp.count_nonzero(l1.any(axis=1))
    task = _Task(objective, offset, l1, l2, order, turns, start, tol)
    rows = secant_steps.rowwise(objective, offset + effect(start[:-1]) + start[-1])
    place = Place(start[:-1] * unit, start[-1], rows, _pull(objective, rows))
    most, false = capacity(objective.X, l2), jnp.array(False)
    crowded = jnp.count_nonzero(place.coef) > most
    walk = _Walk(place, zero, zero, false, crowded, false, turns > 0, outcomes)
    if most == MOST_COLUMNS < len(unit):
        return lax.while_loop(lambda walk: walk.going, partial(_either_way, task), walk).outcomes
    on_shortlist = partial(_on_one_shortlist, task)
    return lax.while_loop(lambda walk: walk.going & ~walk.crowded, on_shortlist, walk).outcomes


_sweep = sweepable(_solve, in_turn(_solve), like=_unstarted)


def _urgent(task: _Task, walk: _Walk) -> tuple[Array, Array]:
    place, most = walk.place, capacity(task.objective.X, task.l2)
    return most_urgent(place.coef, place.pull, task.l1[task.order[walk.turn]], most)


def _either_way(task: _Task, walk: _Walk) -> _Walk:
    """Go on by whichever steps should cost less. The turns of a sweep share a Gram matrix."""
    is_long = _urgent(task, walk)[1] > (MOST_COLUMNS // 2 if len(task.l1) == 1 else MOST_COLUMNS)
    cost = MOST_COLUMNS**2 // (2 * len(task.objective.unit))  # of a full list, in the other steps
    promising = is_long & ~walk.collinear & (cost >= _FEWEST_STEPS)
    on_all = partial(_on_all_columns, jnp.where(walk.crowded, _LAST_RESORT, cost))
    end: _Walk = lax.cond(walk.crowded | promising, on_all, _on_one_shortlist, task, walk)
    return end


def _on_all_columns(worth: Array, task: _Task, walk: _Walk) -> _Walk:
    """Solve the lane whose turn it is, unless that would take over `worth` steps."""
    lane, unit, old = task.order[walk.turn], task.objective.unit, walk.place
    l2 = None if task.l2 is None else task.l2[lane] * unit * unit
    objective = dataclasses.replace(task.objective, l1=task.l1[lane] * unit, l2=l2)
    found = all_columns.descend(objective, jnp.append(old.coef / unit, old.level), task.tol, worth)

    rows = secant_steps.rowwise(objective, objective.predictor(found.point))
    place = Place(found.point[:-1] * unit, found.point[-1], rows, _pull(objective, rows))
    done = found.optimality <= jnp.sqrt(task.tol)
    turn, fits = walk.turn + done, jnp.count_nonzero(place.coef) < MOST_COLUMNS
    return _Walk(
        place=select(done | fits, place, old),
        turn=turn,
        runs=jnp.where(done, 0, walk.runs),
        stalled=jnp.array(False),
        crowded=done & ~fits,
        collinear=~done,
        going=(done | ~walk.crowded) & (turn < task.turns),
        outcomes=_recorded(task, walk, found),
    )


def _recorded(task: _Task, walk: _Walk, run: Outcome) -> Outcome:
    """The outcomes, after a run for the lane whose turn it is."""
    lane = task.order[walk.turn]
    # Along a column with no penalty, the optimum may be at infinity.
    status = jnp.where(jnp.all(task.l1[lane] > 0), run.status, jnp.int32(Status.MAX_STEPS))
    own = run._replace(steps=walk.outcomes.steps[lane] + run.steps, status=status)
    outcomes: Outcome = jax.tree.map(lambda lanes, new: lanes.at[lane].set(new), walk.outcomes, own)
    return outcomes


def _on_one_shortlist(task: _Task, walk: _Walk) -> _Walk:
    """Take turns until a column that was left out wants to enter."""
    shortlist = make_shortlist(task.objective, *_urgent(task, walk))

    def run(state: tuple[_Walk, Curvature, Array]) -> tuple[_Walk, Curvature, Array]:
        walk, curvature = _run(task, shortlist, *state[:2])
        return walk, curvature, walk.going & ~walk.crowded & _suffices(task, shortlist, walk)

    state = walk, secant_steps.unknown_curvature(shortlist), jnp.array(True)
    return lax.while_loop(lambda state: state[2], run, state)[0]


def _run(
    task: _Task, shortlist: Shortlist, walk: _Walk, curvature: Curvature
) -> tuple[_Walk, Curvature]:
    """Solve the lane whose turn it is on the shortlist, and pass the turn on if that was enough."""
    objective, tol, lane, take = task.objective, task.tol, task.order[walk.turn], shortlist.take
    goal = jnp.where(
        _suffices(task, shortlist, walk) | walk.stalled, tol, jnp.maximum(tol, _ROUGHLY)
    )
    start = walk.place._replace(coef=take(walk.place.coef), pull=take(walk.place.pull))
    l1, l2 = take(task.l1[lane]), None if task.l2 is None else take(task.l2[lane])
    run = secant_steps.descend(shortlist, task.offset, (start, curvature), l1, l2, goal)

    (coef, level, rows, pull), is_partial = run.place, shortlist.left_out.any()
    pull = lax.cond(is_partial, lambda: _pull(objective, rows), lambda: shortlist.spread(pull))
    place = Place(shortlist.spread(coef), level, rows, pull)
    sound = run.optimality <= jnp.sqrt(goal)
    done = sound & (goal == tol) & _suffices(task, shortlist, walk._replace(place=place))
    proved = done & (run.optimality <= tol) & run.balanced
    outcome = Outcome(
        jnp.where(sound, jnp.append(place.coef / objective.unit, level), task.start),
        run.steps,
        run.optimality,
        jnp.where(proved, Status.OK, Status.MAX_STEPS).astype(jnp.int32),
    )

    turn, runs = walk.turn + done, jnp.where(done, 0, walk.runs + 1)
    # Some columns leave in each run, so even a list that is far too short is seldom quite full.
    crowded = is_partial & ~done & (jnp.count_nonzero(coef) >= len(coef) - len(coef) // 64)
    going = (sound | crowded) & (turn < task.turns) & (runs < _MOST_RUNS)
    stalled, outcomes = ~done & (run.steps == 0), _recorded(task, walk, outcome)
    end = _Walk(place, turn, runs, stalled, crowded, walk.collinear, going, outcomes)
    return end, run.curvature


def _suffices(task: _Task, shortlist: Shortlist, walk: _Walk) -> Array:
    """Whether every column left out is content at zero, under the penalty whose turn it is."""
    content = jnp.abs(walk.place.pull) <= task.l1[task.order[walk.turn]] * (
        1 + secant_steps.slack(task.tol)
    )
    return jnp.all(content | ~shortlist.left_out)


def _pull(objective: Objective, rows: Rowwise) -> Array:
    return -objective.pull_back(rows.scores)[:-1] / objective.unit
