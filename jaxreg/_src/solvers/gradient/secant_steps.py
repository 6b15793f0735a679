"""Proximal quasi-Newton steps on a shortlist of columns, for a convex likelihood.

A Gram matrix can cost many steps. So the tableau of one serves from step to step and from penalty
to penalty, kept up to date by BFGS, and is renewed only if steps are slow and have cost as much as
a fresh one. The level is not part of it: each step moves that to the minimum of the local model.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.shortlist import Shortlist
from jaxreg._src.solvers.sparse import warm_lasso
from jaxreg._src.solvers.sparse.warm_lasso import Solver, Task

_MOST_STEPS = 60
_MOST_HALVINGS = 30


class Rowwise(NamedTuple):
    """The likelihood at a linear predictor."""

    eta: Array
    loss: Array
    scores: Array  # the slope of each row's weighted loss, once the level has followed
    shares: Array  # of the curvature
    total: Array  # curvature
    level_move: Array
    size: Array  # as in `Slope`


class Place(NamedTuple):
    """A point in standard units, and what is known there that no penalty changes."""

    coef: Array
    level: Array
    rows: Rowwise
    pull: Array  # minus the likelihood's slope in the coefficients


class Curvature(NamedTuple):
    """Roughly the likelihood's Hessian, over its total curvature."""

    solver: Solver
    credit: Array  # steps to go before they have cost as much as a fresh one
    stale: Array

    @property
    def is_due(self) -> Array:
        """Whether it is time for a fresh one."""
        return self.stale & (self.credit <= 0)


class Run(NamedTuple):
    """Where some steps ended."""

    place: Place
    curvature: Curvature
    steps: Array
    optimality: Array  # the length of the next step, over the size of the problem
    balanced: Array  # whether the slope left is negligible beside each L1 penalty
    going: Array


def rowwise(objective: Objective, eta: Array) -> Rowwise:
    """The likelihood at this predictor."""
    weights, (first, second) = objective.weights, objective.row_derivatives(eta)
    total = weights @ second
    shares, slope = weights * second / total, weights @ first * objective.intercept
    spread = shares @ jnp.square(eta - shares @ eta * objective.intercept)
    size = jnp.sqrt(total * spread + weights @ jnp.square(first) * (weights.sum() / total))
    scores, loss = weights * first - shares * slope, weights @ objective.losses(eta)
    return Rowwise(eta, loss, scores, shares, total, -slope / total, size)


def slack(tol: Array) -> Array:
    """The share of its L1 penalty by which a slope may miss."""
    return tol**0.7


def unknown_curvature(shortlist: Shortlist) -> Curvature:
    """One that the first step renews."""
    blank = jnp.zeros(2 * shortlist.ids.shape, shortlist.copy.dtype)
    return Curvature(warm_lasso.begin(blank, blank[0]), jnp.int32(0), jnp.array(True))


def descend(
    shortlist: Shortlist,
    offset: Array,
    start: tuple[Place, Curvature],
    l1: Array,
    l2: Array | None,
    tol: Array,
) -> Run:
    """Step until the next step would be under `tol`, or is lost in rounding."""
    ridge, most_pivots = jnp.zeros_like(l1) if l2 is None else l2, 4 * shortlist.width

    def step(old: Run) -> Run:
        coef, _, rows, pull = place = old.place
        (solver, credit, _), total = old.curvature, rows.total
        task = Task(coef, pull / total, l1 / total, ridge / total, coef)
        rounding = 8 * epsilon(tol) * rows.size / jnp.sqrt(total)
        solver, answer = warm_lasso.solve(solver, task, rounding, most_pivots)
        move, expected, pull = answer.coef - coef, task.pull - answer.pull, pull - ridge * coef
        bend = jnp.abs(move @ (expected + task.l2 * move))
        length = jnp.sqrt(total * (bend + jnp.square(rows.level_move)))
        optimality = length / rows.size

        # That length trusts the Gram matrix. This does not, and it bounds the duality gap.
        left = jnp.abs(pull - l1 * jnp.sign(coef)) - l1 * (coef == 0)
        balanced = jnp.all((left <= slack(tol) * l1) | (l1 == 0))
        lost = (optimality < epsilon(tol) ** 0.7) & (optimality >= 0.9 * old.optimality)
        going = ((optimality > tol) | ~balanced) & ~lost & jnp.isfinite(optimality)
        going &= old.steps < _MOST_STEPS

        advance = partial(_advance, shortlist, offset, place, move, l1, ridge)
        end, share = lax.cond(going, advance, lambda: (place, jnp.zeros_like(total)))
        solver = _secant_update(solver, place, end, share * expected)
        curvature = Curvature(solver, credit - going, optimality > old.optimality / 10)
        return Run(end, curvature, old.steps + going, optimality, balanced, going)

    def renew(run: Run) -> Run:
        fresh = _renewed(shortlist, run.place.rows, ridge)
        return run._replace(curvature=fresh, optimality=tol + jnp.inf)

    # A `cond` copies the tableau, so there is none in each step.
    def steps_on_one_gram(run: Run) -> Run:
        run = lax.cond(run.curvature.is_due, renew, lambda run: run, run)
        return lax.while_loop(lambda run: run.going & ~run.curvature.is_due, step, run)

    true = jnp.array(True)
    run = Run(*start, jnp.int32(0), tol + jnp.inf, true, true)
    return lax.while_loop(lambda run: run.going, steps_on_one_gram, run)


def _renewed(shortlist: Shortlist, rows: Rowwise, l2: Array) -> Curvature:
    """From the Gram matrix. Forming and sweeping it costs a step for every few columns."""
    solver = warm_lasso.begin(shortlist.gram(rows.shares), l2 / rows.total)
    return Curvature(solver, shortlist.width // 16, jnp.array(False))


def _advance(
    shortlist: Shortlist, offset: Array, old: Place, move: Array, l1: Array, l2: Array
) -> tuple[Place, Array]:
    """Take the move, halved while it goes uphill. Also returns the share that was taken."""
    objective, rows = shortlist.objective, old.rows
    # Unlike the product with the move alone, this lets no rounding build up in the predictor.
    effect = offset + shortlist.times(old.coef + move) + old.level - rows.eta
    level_move = rows.level_move - rows.shares @ effect * objective.intercept

    def value(coef: Array, rows: Rowwise) -> Array:
        return rows.loss + l1 @ jnp.abs(coef) + l2 @ jnp.square(coef) / 2

    before = value(old.coef, rows)
    ceiling = before + 32 * epsilon(move) * (jnp.abs(before) + jnp.square(rows.size))

    def halve(trial: tuple[Array, Rowwise, Array]) -> tuple[Array, Rowwise, Array]:
        length = trial[0] / 2
        new = rowwise(objective, rows.eta + length * (effect + level_move))
        uphill = ~(value(old.coef + length * move, new) <= ceiling)
        return length, new, uphill & (length > 2.0**-_MOST_HALVINGS)

    start = jnp.full_like(before, 2), rows, jnp.array(True)
    length, new, _ = lax.while_loop(lambda trial: trial[2], halve, start)
    coef, level = old.coef + length * move, old.level + length * level_move
    return Place(coef, level, new, -shortlist.correlate(new.scores)), length


def _secant_update(solver: Solver, old: Place, new: Place, expected: Array) -> Solver:
    """BFGS, unless the change of slope is so far from that expected as to be rounding."""
    seen = (old.pull - new.pull) * 2 / (old.rows.total + new.rows.total)
    changes = jnp.stack([seen, expected])
    bends = changes @ (new.coef - old.coef)
    sound = (bends[0] > bends[1] / 8) & (bends[0] < bends[1] * 8)
    rates = 1 / bends.at[1].multiply(-1)

    def add(term: Array, solver: Solver) -> Solver:
        return warm_lasso.bend(solver, changes[term], rates[term])

    bent: Solver = lax.fori_loop(0, 2 * sound, add, solver)
    return bent
