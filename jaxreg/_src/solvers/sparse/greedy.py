"""The LASSO for one penalty, by admitting the worst violator each time (Goldfarb and Idnani).

A feature's coefficient grows while the active ones make way for it, until its correlation has
fallen to its penalty. Any that reaches zero on the way leaves first. So a column that the active
ones span can still replace one of them.

Unlike the homotopy, this may go on with other features to choose from, or under another penalty.
Coefficients to which that penalty gives the wrong sign are then the first to leave.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import ranks
from jaxreg._src.solvers.sparse import tableau
from jaxreg._src.solvers.sparse.problem import Point, Problem

# Puts a claim to leave ahead of every claim to enter.
_FIRST = 1e20


class Descent(NamedTuple):
    """Coefficients of columns of unit norm, at which each active correlation equals its penalty."""

    coef: Array
    correlation: Array  # with the residual
    signs: Array  # zero unless active
    diagonal: Array  # of the tableau
    pivots: Array
    stuck: Array  # on a column that is part of the way in, and can go no further
    going: Array


def begin(matrix: Array, coef: Array, correlation: Array, signs: Array, pivots: Array) -> Descent:
    """A descent from this point, which it took `pivots` to reach."""
    true = jnp.array(True)
    return Descent(coef, correlation, signs, jnp.diagonal(matrix), pivots, ~true, true)


def descend(
    matrix: Array, start: Descent, penalty: Array, rounding: Array, max_pivots: Array
) -> tuple[Descent, Array]:
    """Go on until the optimality conditions hold to `rounding`. The tableau is returned too."""
    position = jnp.arange(len(penalty), dtype=jnp.int32)

    def advance(old: Descent, swept: tableau.Swept) -> tuple[Descent, tableau.Update]:
        active, excess = tableau.is_active(old.diagonal), jnp.abs(old.correlation) - penalty
        sides = jnp.where(penalty > 0, old.signs, 0)  # A free coefficient may cross zero.
        wrong = jnp.where(old.coef * sides < -rounding, _FIRST * jnp.abs(old.coef), 0)
        claims = jnp.where(active, wrong, jnp.where(excess > rounding, excess, 0))
        claims *= old.pivots < max_pivots
        claims = jnp.where(~active & (old.coef != 0), jnp.inf, claims)  # It is part of the way in.
        mover = lax.argmax(ranks(claims), 0, jnp.int32)
        sign, own = jnp.sign(old.correlation[mover]), old.diagonal[mover]

        # What each coefficient and correlation loses as the mover goes on by one.
        loss = sign * jnp.where(position == mover, own, swept.column(mover))
        reach = jnp.where(loss * sides > 0, jnp.maximum(old.coef / loss, 0), jnp.inf)
        blocker = lax.argmin(ranks(reach), 0, jnp.int32)
        leaves = tableau.is_active(own)
        whole = jnp.where(leaves, sign * old.coef[mover], excess[mover])
        arrives = leaves | (whole <= reach[blocker] * jnp.maximum(own, 0))
        possible = jnp.where(arrives, leaves | tableau.may_enter(own), reach[blocker] < jnp.inf)
        going = (claims[mover] > 0) & possible
        # A spanned column that gains no more than the tableau's rounding is tied, and stays out.
        tied = (claims[mover] > 0) & ~possible & (old.coef[mover] == 0)
        correlation = jnp.where(tied & (position == mover), sign * penalty, old.correlation)
        length = jnp.where(going, jnp.where(arrives, whole / own, reach[blocker]), 0)

        index = jnp.where(arrives, mover, blocker)
        update, diagonal = tableau.pivot(swept.column(index), old.diagonal, index, going)
        here, moved = going & (position == index), length * sign * (position == mover)
        coef = old.coef + jnp.where(active, -length * loss, moved)
        return Descent(
            jnp.where(here & active, 0, coef),
            jnp.where(active, old.signs * penalty - moved, correlation - length * loss),
            jnp.where(here, sign * ~active, old.signs),
            diagonal,
            old.pivots + going,
            (claims[mover] > 0) & ~(going | tied),
            going | tied,
        ), update

    end, swept = tableau.pivot_while(lambda now: now.going, advance, start, tableau.swept(matrix))
    return end, swept.whole(end.diagonal)


def from_gram(problem: Problem, l1: Array, l2: Array, rough: Point) -> Point:
    """Solve afresh for one lane of the elastic net. If that fails, the `rough` point stays."""
    gram, _, cross, _ = problem.moments
    assert gram is not None
    matrix, scale = symmetric.equilibrate(gram + jnp.diag(l2))
    zero, limit = jnp.zeros_like(cross), problem.step_limit
    start = begin(matrix, zero, cross * scale, zero, rough.steps[0])
    end, _ = descend(matrix, start, l1 * scale, problem.resolution, limit)
    coef = jnp.where(jnp.abs(end.coef) > problem.resolution, end.coef * scale, 0)
    coef = jnp.where(end.stuck | (end.pivots >= limit), rough.coef, coef)
    return problem.from_gram(coef, end.pivots[None])
