"""Sums and maxima down the columns of a matrix, at any width."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# On longer rows, XLA's reduction for the CPU takes ten to twenty times as long for each element.
_LONG_ROW_BYTES = 2**16
# Up to here, one plain loop for all the terms is faster than a threaded reduction for each.
_FEW_ROWS = 1024

Term = Callable[[Array], Array]


def column_sums(matrix: Array, *terms: Term) -> list[Array]:
    """The column sums of each `term(matrix)`. A term acts on entries, and is never stored."""
    return _reduce(jnp.add, 0, matrix, terms)


def column_squares(matrix: Array) -> Array:
    """The squared length of each column."""
    return column_sums(matrix, jnp.square)[0]


def column_maxima(matrix: Array) -> Array:
    """The largest entry of each column."""
    return _reduce(jnp.maximum, -jnp.inf, matrix, (jnp.positive,))[0]


def _reduce(op: Any, empty: float, matrix: Array, terms: tuple[Term, ...]) -> list[Array]:
    def at_once() -> list[Array]:
        return [op.reduce(term(matrix), initial=empty) for term in terms]

    def take_in(totals: list[Array], row: Array) -> tuple[list[Array], None]:
        return [op(total, term(row)) for total, term in zip(totals, terms, strict=True)], None

    def row_by_row() -> list[Array]:
        start = [jnp.full_like(matrix[0], empty)] * len(terms)
        return lax.scan(take_in, start, matrix)[0]

    def in_one_pass() -> list[Array]:
        values, start = [term(matrix) for term in terms], jnp.asarray(empty, matrix.dtype)
        return list(lax.reduce(values, [start] * len(terms), partial(jax.tree.map, op), [0]))

    if matrix.nbytes > _LONG_ROW_BYTES * len(matrix):
        return lax.platform_dependent(cpu=row_by_row, default=at_once)
    return in_one_pass() if len(terms) > 1 and len(matrix) <= _FEW_ROWS else at_once()
