"""Proximal quasi-Newton steps on a shortlist of columns, for a convex likelihood.

A Gram matrix can cost many steps. So one serves from step to step and from penalty to penalty, kept
up to date by BFGS, and is renewed only if steps are slow and have cost as much as a fresh one. The
level is not part of it: each step moves the level to the minimum of the local model.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.gradient.shortlist import Shortlist
from jaxreg._src.solvers.sparse.quadratic import Quadratic, best_move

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

    gram: Array
    credit: Array  # steps to go before they have cost as much as a fresh one
    stale: Array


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


def unknown_curvature(shortlist: Shortlist) -> Curvature:
    """One that the first step renews."""
    blank = jnp.zeros(2 * shortlist.ids.shape, shortlist.copy.dtype)
    return Curvature(blank, jnp.int32(0), jnp.array(True))


def descend(
    shortlist: Shortlist,
    offset: Array,
    start: tuple[Place, Curvature],
    l1: Array,
    l2: Array | None,
    tol: Array,
) -> Run:
    """Step until the next step would be under `tol`, or is lost in rounding."""
    objective, ridge = shortlist.objective, jnp.zeros_like(l1) if l2 is None else l2
    rows_used = jnp.count_nonzero(objective.weights)
    rank = jnp.where(ridge.any(), len(l1), rows_used - objective.intercept)

    def step(old: Run) -> Run:
        coef, _, rows, pull = place = old.place
        renew = old.curvature.stale & (old.curvature.credit <= 0)
        gram, credit = lax.cond(renew, lambda: _renewed(shortlist, rows), lambda: old.curvature[:2])
        pull, total = pull - ridge * coef, rows.total
        hessian = gram if l2 is None else gram + jnp.diag(l2 / total)
        move = best_move(Quadratic(hessian, coef, pull / total, l1 / total, shortlist.live, rank))
        length = jnp.sqrt(total * (jnp.abs(move @ hessian @ move) + jnp.square(rows.level_move)))
        optimality = length / rows.size

        # That length trusts the Gram matrix. This does not, and it bounds the duality gap.
        left = jnp.abs(pull - l1 * jnp.sign(coef)) - l1 * (coef == 0)
        balanced = jnp.all((left <= tol**0.7 * l1) | (l1 == 0))
        lost = (optimality < epsilon(tol) ** 0.7) & (optimality >= 0.9 * old.optimality)
        going = ((optimality > tol) | ~balanced) & ~lost & jnp.isfinite(optimality)
        going &= old.steps < _MOST_STEPS

        def advance() -> tuple[Place, Array]:
            new = _advance(shortlist, offset, place, move, l1, ridge)
            return new, _secant_update(gram, place, new)

        end, updated = lax.cond(going, advance, lambda: (place, gram))
        curvature = Curvature(updated, credit - going, ~renew & (optimality > old.optimality / 10))
        return Run(end, curvature, old.steps + going, optimality, balanced, going)

    true = jnp.array(True)
    run = Run(*start, jnp.int32(0), tol + jnp.inf, true, true)
    return lax.while_loop(lambda run: run.going, step, run)


def _renewed(shortlist: Shortlist, rows: Rowwise) -> tuple[Array, Array]:
    """The Gram matrix, and its cost in steps, which read the columns and factor it."""
    n, count = float(len(rows.eta)), shortlist.width
    return shortlist.gram(rows.shares), (n * count / (32 * n + count**2 / 2)).astype(jnp.int32)


def _advance(
    shortlist: Shortlist, offset: Array, old: Place, move: Array, l1: Array, l2: Array
) -> Place:
    """Take the move, halved while it goes uphill."""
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
    return Place(coef, level, new, -shortlist.correlate(new.scores))


def _secant_update(gram: Array, old: Place, new: Place) -> Array:
    """BFGS, unless the change of slope is so far from that expected as to be rounding."""
    move = new.coef - old.coef
    seen = (old.pull - new.pull) * 2 / (old.rows.total + new.rows.total)
    changes = jnp.stack([seen, gram @ move])
    bends = changes @ move
    sound = (bends[0] > bends[1] / 8) & (bends[0] < bends[1] * 8)
    changes = jnp.where(sound, changes / jnp.sqrt(bends)[:, None], 0)
    # As two outer products this takes three times as long: XLA divides anew for every entry.
    return gram + changes.T @ changes.at[1].multiply(-1)
