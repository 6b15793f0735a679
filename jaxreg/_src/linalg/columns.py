"""Sums and maxima down the columns of a matrix, at any width."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import on_cpu
from jaxreg._src.linalg.blocks import Rows, map_shards

# On longer rows, XLA's reduction for the CPU takes ten to twenty times as long for each element.
_LONG_ROW_BYTES = 2**16
# XLA's CPU compiler unrolls a sum over this few rows, and then vectorises and threads it. That
# reads X once, as fast as memory allows. At 16, weighted terms are too long to unroll.
_GROUP = 12
# The groups' sums stay in the cache, and are few enough to add in float32.
_BLOCK_ELEMENTS, _MOST_GROUPS = 10**6, 1024
# Up to here, groups gain less than their loop takes to compile.
_FEW_ELEMENTS = 2**15
# Up to here, one plain loop for all the terms is faster than a threaded reduction for each.
_FEW_ROWS = 1024
# So many rows of any length fill whole vector registers.
_SIDE_BY_SIDE = 8

Terms = Callable[[Rows], list[Array]]


def column_sums(terms: Terms, rows: Rows) -> list[Array]:
    """The column sums of each of `terms(rows)`, in one pass.

    A term has the shape of X, or of `side_by_side(X)`.
    """
    return [part.sum(axis=0) for part in map_shards(partial(_sum_shard, terms), rows)]


def side_by_side(X: Array) -> Array:
    """X with several of its rows in each, if they are short. Sums are then three times as fast."""
    n, p = X.shape
    return X.reshape(-1, p * math.gcd(n, _SIDE_BY_SIDE)) if n and _is_short(p) else X


def column_squares(matrix: Array) -> Array:
    """The squared length of each column."""
    return _reduce(jnp.add, 0, matrix, jnp.square)


def column_maxima(matrix: Array) -> Array:
    """The largest entry of each column."""
    return _reduce(jnp.maximum, -jnp.inf, matrix, jnp.positive)


def _is_short(p: int) -> bool:
    """Whether much of a row is left over from whole vector registers."""
    return 1 < p < 16 and p % 4 > 0


def _sum_shard(terms: Terms, rows: Rows) -> list[Array]:
    n, p = rows.X.shape

    def per_column(sums: list[Array]) -> list[Array]:
        return [part if len(part) == p else part.reshape(-1, p).sum(axis=0) for part in sums]

    if not on_cpu():
        return per_column([term.sum(axis=0) for term in terms(rows)])
    if n * p <= _FEW_ELEMENTS or n < 2 * _GROUP or p == 1:
        whole = terms(rows)
        is_few = n <= _FEW_ROWS
        return per_column(_sum_together(whole, 0) if is_few else [t.sum(axis=0) for t in whole])
    limit = min(max(_BLOCK_ELEMENTS // p, 2 * _GROUP), _MOST_GROUPS * _GROUP)
    multiple = _GROUP * (_SIDE_BY_SIDE if _is_short(p) else 1)
    # XLA would hoist a lone block out of any enclosing loop, which stores a copy of X.
    size = n // max(math.ceil(n / limit), 2) // multiple * multiple

    def add_block(index: Array, totals: list[Array]) -> list[Array]:
        block = terms(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, index * size, size), rows))
        groups = _sum_together([term.reshape(-1, _GROUP, term.shape[1]) for term in block], 1)
        ones = jnp.ones(len(groups[0]), rows.X.dtype)
        return list(map(jnp.add, totals, per_column([ones @ sums for sums in groups])))

    rest = jax.tree.map(lambda leaf: leaf[n - n % size :], rows)
    start = per_column(_sum_together(terms(rest), 0))
    totals: list[Array] = lax.fori_loop(0, n // size, add_block, start)
    return totals


def _sum_together(terms: list[Array], axis: int) -> list[Array]:
    if len(terms) == 1:  # XLA would store a lone term before summing it.
        plus, minus = _sum_together([terms[0], -terms[0]], axis)
        return [plus / 2 - minus / 2]
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    return list(lax.reduce(terms, zeros, partial(jax.tree.map, jnp.add), [axis]))


def _reduce(op: Any, empty: float, matrix: Array, term: Callable[[Array], Array]) -> Array:
    def at_once() -> Array:
        return op.reduce(term(matrix), initial=empty)  # type: ignore[no-any-return]

    def row_by_row() -> Array:
        start = jnp.full_like(matrix[0], empty)
        return lax.scan(lambda total, row: (op(total, term(row)), None), start, matrix)[0]

    if matrix.nbytes > _LONG_ROW_BYTES * len(matrix):
        return lax.platform_dependent(cpu=row_by_row, default=at_once)
    return at_once()
