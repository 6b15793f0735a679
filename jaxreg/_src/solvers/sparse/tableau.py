"""The sweep operator, which moves one feature at a time into or out of a regression.

The tableau starts as the Gram matrix of columns of unit norm. With the features S active it holds
minus the inverse of their block, the regressions of the others on them, and the Gram matrix of what
those regressions leave. Each pivot changes it by a matrix of rank one.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import lane_max

T = TypeVar("T")

# Rank-one updates wait until this many can be applied by one matrix product.
_HELD_UPDATES = 32


class Update(NamedTuple):
    """`rate · column columnᵀ`, to be subtracted from the tableau."""

    column: Array
    rate: Array


class _Held(NamedTuple):
    columns: Array
    rates: Array
    filled: Array


Columns = Callable[[Array], Array]
"""The tableau's column at an index, but for its diagonal entry, which the caller keeps."""


def is_active(diagonal: Array) -> Array:
    """The diagonal is at most −1 for an active feature, and from 0 to 1 for any other."""
    return diagonal < -0.5


def may_enter(diagonal: Array) -> Array:
    """A column that the active ones span may not: its pivot would be rounding."""
    return diagonal > epsilon(diagonal) ** 0.7


def pivot(column: Array, diagonal: Array, index: Array, going: Array) -> tuple[Update, Array]:
    """The update that moves the feature at `index`, or none if not `going`; the new diagonal."""
    here, own = jnp.arange(len(column), dtype=jnp.int32) == index, diagonal[index]
    rate = jnp.where(going, 1 / own, 0)
    column = jnp.where(here, own - jnp.sign(own), column)
    diagonal = jnp.where(here & going, -rate, diagonal - jnp.square(column) * rate)
    return Update(column, rate), diagonal


def with_diagonal(matrix: Array, diagonal: Array) -> Array:
    """The tableau that `pivot_while` returned, made whole."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), diagonal, matrix)


def pivot_while(
    going: Callable[[T], Array],
    advance: Callable[[T, Columns], tuple[T, Update]],
    start: T,
    matrix: Array,
) -> tuple[T, Array]:
    """The last state and tableau. A state that is not `going` must not change by `advance`."""

    def update_at_once(both: tuple[T, Array]) -> tuple[T, Array]:
        state, matrix = both
        state, (column, rate) = advance(state, lambda index: matrix[index])
        return state, matrix - jnp.outer(column, column * rate)

    def update_in_blocks(both: tuple[T, Array]) -> tuple[T, Array]:
        state, matrix = both

        def hold(inner: tuple[T, _Held]) -> tuple[T, _Held]:
            state, (columns, rates, filled) = inner
            state, update = advance(state, lambda i: matrix[i] - (columns[:, i] * rates) @ columns)
            return state, _Held(
                lax.dynamic_update_index_in_dim(columns, update.column, filled, 0),
                lax.dynamic_update_index_in_dim(rates, update.rate, filled, 0),
                filled + 1,
            )

        blank = jnp.zeros((_HELD_UPDATES, len(matrix)), matrix.dtype)
        state, held = lax.while_loop(
            lambda inner: going(inner[0]) & (inner[1].filled < _HELD_UPDATES),
            hold,
            (state, _Held(blank, blank[:, 0], jnp.int32(0))),
        )
        return state, matrix - lax.optimization_barrier(held.columns.T * held.rates) @ held.columns

    return lax.while_loop(
        lambda both: lane_max(going(both[0])),  # So `vmap` need not select between old and new.
        update_at_once if len(matrix) <= 2 * _HELD_UPDATES else update_in_blocks,
        (start, matrix),
    )
