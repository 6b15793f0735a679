"""Elastic nets on one Hessian, each solved from the tableau that the last one left.

A solve costs one product with the tableau, and a pivot for each feature that enters or leaves, by
Lawson and Hanson's rule. The tableau holds each active feature's ridge as it was when last set.
Setting it takes a pivot too, so it may lag behind `l2`, and what it has to spare is centred on a
guess at the answer. The answer is thus exact only once the guess is.

Rounding builds up in the tableau, most of all on a singular Hessian, so callers check each answer.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import epsilon, inverse_root, ranks
from jaxreg._src.solvers.sparse import tableau
from jaxreg._src.solvers.sparse.tableau import Swept, Update

# The share of a guess's error that a lagging ridge may pass on to its own coefficient.
_MOST_LAG = 0.13
# Setting a ridge comes before leaving, and leaving before entering.
_SET, _LEAVE = 1e30, 1e20


class Task(NamedTuple):
    """`½ moveᵀ hessian move − pull·move + Σ l1·|coef| + ½ Σ l2·coef²`; `coef = origin + move`."""

    origin: Array
    pull: Array
    l1: Array
    l2: Array
    guess: Array


class Support(NamedTuple):
    """What a solver holds for each feature."""

    signs: Array  # zero unless active
    coef: Array  # feasible: with those signs
    ridge: Array
    diagonal: Array  # of the tableau, less the ridge where inactive
    misstated: Array  # what `Swept` has on its diagonal beyond that


class Solver(NamedTuple):
    """A Hessian, scaled to about a unit diagonal and swept on the last answer's support."""

    swept: Swept
    scale: Array
    support: Support


class Answer(NamedTuple):
    """The minimum, or a point on the way if the pivots ran out."""

    coef: Array
    pull: Array  # there, without the penalties
    spare: Array  # the ridge beyond `l2`, which pulls the coefficients towards the guess
    pivots: Array


class _State(NamedTuple):
    support: Support
    value: Array  # at the minimum for these signs: each coefficient, or else its slope
    mover: Array
    pivots: Array
    going: Array


def begin(hessian: Array, l2: Array) -> Solver:
    """With nothing active, for ridges like `l2`. A feature with no curvature never enters."""
    norms, zero = jnp.diagonal(hessian), jnp.zeros_like(l2)
    scale = inverse_root(jnp.where(norms > 0, norms + l2, 0))
    support = Support(zero, zero, zero, norms * scale * scale, zero)
    return Solver(tableau.swept(symmetric.rescale(hessian, scale)), scale, support)


def resume(matrix: Array, scale: Array, support: Support) -> Solver:
    """From a whole tableau, whose inactive features may have been exchanged."""
    support = support._replace(diagonal=jnp.diagonal(matrix), misstated=jnp.zeros_like(scale))
    return Solver(tableau.swept(matrix), scale, support)


def solve(solver: Solver, task: Task, rounding: Array, max_pivots: Array) -> tuple[Solver, Answer]:
    """Coefficients and slopes of unit columns that are under `rounding` cause no pivot."""
    scale, unit = solver.scale, jnp.where(solver.scale > 0, 1 / solver.scale, 0)
    task = Task(
        task.origin * unit,
        task.pull * scale,
        task.l1 * scale,
        task.l2 * scale * scale,
        task.guess * unit,
    )
    active = solver.support.signs != 0
    support = solver.support._replace(ridge=jnp.where(active, solver.support.ridge, task.l2))
    pull = task.pull + (support.ridge - task.l2) * task.guess
    force = pull - support.ridge * task.origin - task.l1 * support.signs
    change = _times(solver, jnp.where(active, force, -task.origin))
    value = jnp.where(active, task.origin, pull) - change

    def choose(support: Support, value: Array, pivots: Array) -> _State:
        claims = _claims(task, support, value, rounding)
        mover = lax.argmax(ranks(claims), 0, jnp.int32)
        return _State(support, value, mover, pivots, (claims[mover] > 0) & (pivots < max_pivots))

    def advance(old: _State, swept: Swept) -> tuple[_State, Update]:
        support, value, update = _pivot(task, old, swept.column(old.mover), rounding)
        return choose(support, value, old.pivots + old.going), update

    start = choose(support, value, jnp.int32(0))
    end, swept = tableau.pivot_while(lambda now: now.going, advance, start, solver.swept)

    support, spare = end.support, end.support.ridge - task.l2
    coef = jnp.where(support.signs != 0, end.value, 0)
    coef = jnp.where(end.pivots < max_pivots, coef, support.coef)
    pull = jnp.where(support.signs != 0, task.l1 * support.signs + support.ridge * coef, end.value)
    pull -= spare * task.guess
    answer = Answer(coef * scale, pull * unit, spare * unit * unit, end.pivots)
    return Solver(swept, scale, support._replace(coef=coef)), answer


def bend(solver: Solver, vector: Array, rate: Array) -> Solver:
    """Add `rate · vector vectorᵀ` to the Hessian, which must stay positive semidefinite."""
    solver = solver._replace(swept=solver.swept.with_room())
    support, vector = solver.support, vector * solver.scale
    active = jnp.where(support.signs != 0, vector, 0)
    column = vector - active - _times(solver, active)
    update = Update(column, -rate / (1 + rate * (active @ column)))
    support = support._replace(diagonal=support.diagonal - jnp.square(column) * update.rate)
    return Solver(solver.swept.less(update), solver.scale, support)


def _times(solver: Solver, vector: Array) -> Array:
    return solver.swept.times(vector) - solver.support.misstated * vector


def _least_pivot(like: Array) -> float:
    """A column that the active ones span gets this much ridge, to enter and push another out.

    Its pivot leaves errors of ε / ridge, which must stay well under the ridge for the next one.
    """
    return math.pow(epsilon(like), 0.4)


def is_damped(solver: Solver, l2: Array, slack: Array) -> Array:
    """For each row of `l2`, whether the least pivot decides the shares of nearly dependent columns.

    Guesses undo the damping, unless it is many times the ridge, or the ridge pulls too faintly to
    be told from the `slack` that is allowed in a slope.
    """
    (_, scale, support), least = solver, _least_pivot(l2)
    ridge, size = l2 * scale * scale, jnp.abs(support.coef).max()
    slight = (ridge < least / 32) | (ridge * size < 100 * slack * scale)
    return jnp.any((support.diagonal * least < -0.4) & slight, axis=1)


def _lag(task: Task, support: Support) -> Array:
    """The ridge to shed: all beyond `l2`, but for what may keep the support from being singular."""
    kept = jnp.minimum(support.ridge, _least_pivot(task.l2))
    return support.ridge - jnp.maximum(task.l2, kept)


def _lags(task: Task, support: Support) -> Array:
    return jnp.abs(_lag(task, support) * support.diagonal) > _MOST_LAG


def _reach(task: Task, support: Support, value: Array, rounding: Array) -> Array:
    """How much of the way to `value` each coefficient can go before it changes sign."""
    crosses = (task.l1 > 0) & (value * support.signs < -rounding)
    return jnp.where(crosses, jnp.clip(support.coef / (support.coef - value), 0, 1), jnp.inf)


def _claims(task: Task, support: Support, value: Array, rounding: Array) -> Array:
    """Positive for each feature that needs a pivot, and largest for the most urgent."""
    leaving = _LEAVE * (2 - _reach(task, support, value, rounding))
    # The twin of an active column is tied, but for the tableau's rounding, and stays out.
    entering = jnp.abs(value) - task.l1 * (1 + epsilon(value) ** 0.7) - rounding
    return jnp.where(support.signs != 0, jnp.where(_lags(task, support), _SET, leaving), entering)


def _pivot(
    task: Task, old: _State, column: Array, rounding: Array
) -> tuple[Support, Array, Update]:
    """The mover enters, leaves, or stays and has its ridge set. Unless `going`, nothing changes."""
    support, here = old.support, jnp.arange(len(column), dtype=jnp.int32) == old.mover
    own_task, own, value = jax.tree.map(lambda leaf: leaf[old.mover], (task, support, old.value))
    enters, stays = own.signs == 0, (own.signs != 0) & _lags(own_task, own)
    leaves, lag = ~enters & ~stays, _lag(own_task, own)

    def by_case(entering: Array, leaving: Array | int, staying: Array | int) -> Array:
        return jnp.where(enters, entering, jnp.where(stays, staying, leaving))

    natural = own.diagonal + own.ridge * enters
    pivot = jnp.where(enters, jnp.maximum(natural, _least_pivot(lag)), natural)
    added = by_case(pivot - natural, 0, -lag)  # to its ridge
    sign = by_case(jnp.sign(value), 0, own.signs)

    # The tableau is swept on the mover, or takes Sherman and Morrison's update for the ridge.
    rate = jnp.where(old.going, by_case(1 / pivot, 1 / pivot, lag / (1 + lag * pivot)), 0)
    entry = by_case(pivot - 1, pivot + 1, pivot)
    stated = own.diagonal - entry * entry * rate
    diagonal = by_case(-rate, -rate - own.ridge, stated)

    # Every other value moves along the mover's column, and the feasible point part of the way.
    excess = value + added * own_task.guess - own_task.l1 * sign
    length = rate * by_case(excess, value, value - own_task.guess)
    arrival = by_case(length, own_task.l1 * own.signs - length, value - pivot * length)
    way = by_case(jnp.ones_like(value), _reach(own_task, own, value, rounding), 0)

    column, here = tableau.with_entry(column, old.mover, entry), here & old.going
    coef = support.coef + jnp.where(old.going, way, 0) * (old.value - support.coef)
    support = Support(
        jnp.where(here, sign, support.signs),
        jnp.where((support.signs == 0) | (here & leaves), 0, coef),
        support.ridge + jnp.where(here, added, 0),
        jnp.where(here, diagonal, support.diagonal - column * column * rate),
        support.misstated + jnp.where(here, stated - diagonal, 0),
    )
    return support, jnp.where(here, arrival, old.value - column * length), Update(column, rate)
