"""Proximal gradient steps, as a method for `moves.descend`.

A step for all lanes is one product with the Gram matrix, or else two with X. Its length is Barzilai
and Borwein's: the inverse of the curvature along the last move, which needs half the steps of
FISTA's momentum.

Columns that share a common factor have one eigenvalue far above the rest, which would keep every
step short. So that direction is treated exactly: the steps are in a metric that is diagonal plus
rank one (Becker and Fadili, 2012).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import rough, symmetric
from jaxreg._src.linalg.eigenvalue import leading_factor
from jaxreg._src.linalg.lanes import lane_max
from jaxreg._src.solvers.sparse.moves import Advance, Model, Round
from jaxreg._src.solvers.sparse.problem import Problem

# A certificate costs three steps, so it waits until the steps have all but stopped.
# After the most, float32 has run out of digits.
_LEAST_PER_CHECK, _MOST_PER_CHECK = 4, 24
# On up to this many columns, the product is the lesser part of a step.
_CHEAP_PRODUCT = 256


class _Iterate(NamedTuple):
    move: Array
    change: Array  # in the slopes
    length: Array  # of the next step
    moving: Array
    steps: Array


def method(
    problem: Problem, ridge: Array, enough: Array, *, size: Array | None = None
) -> tuple[Advance, Array]:
    """Its memory is the length of each lane's next step. Any columns past `size` are padding."""
    times_gram = _gram_product(problem, size)
    # Passes over X are dear, and an eigenvalue that stands far out shows in a few.
    powers = 3 if problem.moments.gram is None else 6
    factor = leading_factor(lambda vector: times_gram(vector[None])[0], ridge[0], powers)
    metric = 1 / (jnp.maximum(1 - factor * factor, 1e-3) + ridge)

    def step(model: Model, old: _Iterate) -> _Iterate:
        rate = (old.length * old.moving)[:, None] * metric
        move = _proximal_step(model, old, rate, factor)
        last = move - old.move
        change = times_gram(last) + ridge * last
        bend = jnp.where(last == 0, 0, change - jnp.outer(last @ factor, factor))
        squares, length = _row_sums(bend * bend * metric, last * bend)
        length /= squares
        steps = old.steps + old.moving
        return _Iterate(
            move,
            old.change + change,
            jnp.where(old.moving, jnp.where(length > 0, length, 1), old.length),
            # A lane stops once its slopes barely change: its next moves would soon be rounding.
            old.moving & ((squares > enough * enough) | (steps < _LEAST_PER_CHECK)),
            steps,
        )

    def advance(model: Model, length: Array, pending: Array, most_steps: Array) -> Round:
        count, zero = jnp.minimum(_MOST_PER_CHECK, most_steps), jnp.zeros_like(ridge)
        end = lax.while_loop(
            lambda now: now.moving.any() & (now.steps.max() < count),
            partial(step, model),
            _Iterate(zero, zero, length, pending, jnp.zeros(len(pending), jnp.int32)),
        )
        return Round(end.move, end.length, end.steps)

    return advance, jnp.full_like(enough, 0.5)


def _gram_product(problem: Problem, size: Array | None) -> Callable[[Array], Array]:
    """With moves `(k, p)`, in float32 and for columns of unit norm."""
    if problem.moments.gram is None:
        X = rough.blocks_of(problem.rough_rows())
        return lambda moves: rough.correlate(X, rough.times(X, moves))
    gram = symmetric.equilibrate(problem.moments.gram)[0].astype(jnp.float32)
    whole, half = partial(symmetric.product, matrix=gram), len(gram) // 2
    if size is None or len(gram) <= _CHEAP_PRODUCT:
        return whole
    corner, is_whole = gram[:half, :half], lane_max(size > half)

    def without_padding(moves: Array) -> Array:
        return jnp.pad(symmetric.product(moves[:, :half], corner), [(0, 0), (0, len(gram) - half)])

    return partial(lax.cond, is_whole, whole, without_padding)


def _row_sums(*terms: Array) -> list[Array]:
    """XLA's `sum` and `vecdot` wake other threads, which takes longer than the sum.

    It would make a lone row's product a `sum`, so such rows are stacked.
    """
    ones = jnp.ones_like(terms[0][0])
    if len(terms[0]) > 1:
        return [term @ ones for term in terms]
    return list((jnp.concatenate(terms) @ ones)[:, None])


def _proximal_step(model: Model, old: _Iterate, rate: Array, factor: Array) -> Array:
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
    force, stiffness = _row_sums(pull, kept * factor)
    along = force / (1 + stiffness)
    trial = threshold(along)
    kept = jnp.where(trial != model.back, lever, 0)
    found, stiffness = _row_sums((trial - old.move) * factor, kept * factor)
    return threshold(along + (found - along) / (1 + stiffness))
