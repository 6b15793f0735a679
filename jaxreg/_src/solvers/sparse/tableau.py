"""The sweep operator, which moves one feature at a time into or out of a regression.

The tableau starts as the Gram matrix of columns of unit norm. With the features S active it holds
minus the inverse of their block, the regressions of the others on them, and the Gram matrix of what
those regressions leave. Each pivot changes it by a matrix of rank one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import on_cpu
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import lane_max

T = TypeVar("T")

# Rank-one updates wait until this many can be applied by one matrix product.
_HELD_UPDATES = 32
# Up to here, a GPU updates the matrix sooner than it launches the kernels that hold an update.
_QUICK_ON_ACCELERATOR = 512


class Update(NamedTuple):
    """`rate · column columnᵀ`, to be subtracted from the tableau."""

    column: Array
    rate: Array


class Swept(NamedTuple):
    """The tableau, but for its diagonal, which is wrong here and which the caller keeps."""

    matrix: Array
    held: Update | None  # what the matrix still lacks; a small one is updated at once
    filled: Array

    def column(self, index: Array) -> Array:
        """The column at this index."""
        if self.held is None:
            return self.matrix[index]
        columns, rates = self.held
        return self.matrix[index] - (columns[:, index] * rates) @ columns

    def times(self, vector: Array) -> Array:
        """The product with a vector."""
        if self.held is None:
            return vector @ self.matrix
        columns, rates = self.held
        return symmetric.product(vector, self.matrix) - (columns @ vector * rates) @ columns

    def less(self, update: Update) -> "Swept":
        """After an update, for which there must be room."""
        if self.held is None:
            column, rate = update
            return self._replace(matrix=self.matrix - jnp.outer(column, column * rate))
        place = partial(lax.dynamic_update_index_in_dim, index=self.filled, axis=0)
        return Swept(self.matrix, jax.tree.map(place, self.held, update), self.filled + 1)

    def with_room(self) -> "Swept":
        """The same tableau, able to take an update."""
        if self.held is None:
            return self
        # Unlike a `cond`, a loop that does not run does not copy the matrix.
        return lax.while_loop(lambda now: now.filled == _HELD_UPDATES, _caught_up, self)

    def whole(self, diagonal: Array) -> Array:
        """The matrix, with this diagonal."""
        return jnp.where(jnp.eye(len(diagonal), dtype=bool), diagonal, _caught_up(self).matrix)


def swept(matrix: Array) -> Swept:
    """This matrix, ready for pivots."""
    blank = jnp.zeros((_HELD_UPDATES, len(matrix)), matrix.dtype)
    is_large = len(matrix) > (2 * _HELD_UPDATES if on_cpu() else _QUICK_ON_ACCELERATOR)
    return Swept(matrix, Update(blank, blank[:, 0]) if is_large else None, jnp.int32(0))


def _caught_up(tableau: Swept) -> Swept:
    if tableau.held is None:
        return tableau
    columns, rates = tableau.held
    matrix = tableau.matrix - lax.optimization_barrier(columns.T * rates) @ columns
    return Swept(matrix, Update(columns, jnp.zeros_like(rates)), jnp.int32(0))


def is_active(diagonal: Array) -> Array:
    """The diagonal is at most −1 for an active feature, and from 0 to 1 for any other."""
    return diagonal < -0.5


def may_enter(diagonal: Array) -> Array:
    """A column that the active ones span may not: its pivot would be rounding."""
    return diagonal > epsilon(diagonal) ** 0.7


def with_entry(column: Array, index: Array, entry: Array) -> Array:
    """The column with this entry. A `where` makes small tableaus up to four times as slow."""
    return lax.dynamic_update_index_in_dim(column, entry, index, 0, allow_negative_indices=False)


def pivot(column: Array, diagonal: Array, index: Array, going: Array) -> tuple[Update, Array]:
    """The update that moves the feature at `index`, or none if not `going`; the new diagonal."""
    here, own = jnp.arange(len(column), dtype=jnp.int32) == index, diagonal[index]
    rate = jnp.where(going, 1 / own, 0)
    column = with_entry(column, index, own - jnp.sign(own))
    diagonal = jnp.where(here & going, -rate, diagonal - jnp.square(column) * rate)
    return Update(column, rate), diagonal


def pivot_while(
    going: Callable[[T], Array],
    advance: Callable[[T, Swept], tuple[T, Update]],
    start: T,
    tableau: Swept,
) -> tuple[T, Swept]:
    """The last state and tableau. A state that is not `going` must not change by `advance`."""

    def pivot_once(both: tuple[T, Swept]) -> tuple[T, Swept]:
        state, update = advance(*both)
        return state, both[1].less(update)

    def pivot_until_full(both: tuple[T, Swept]) -> tuple[T, Swept]:
        matrix, held, filled = both[1].with_room()

        def hold(inner: tuple[T, Update | None, Array]) -> tuple[T, Update | None, Array]:
            state, after = pivot_once((inner[0], Swept(matrix, *inner[1:])))
            return state, after.held, after.filled

        state, held, filled = lax.while_loop(
            lambda inner: going(inner[0]) & (inner[2] < _HELD_UPDATES),
            hold,
            (both[0], held, filled),
        )
        return state, Swept(matrix, held, filled)

    return lax.while_loop(
        lambda both: lane_max(going(both[0])),  # So `vmap` need not select between old and new.
        pivot_once if tableau.held is None else pivot_until_full,
        (start, tableau),
    )
