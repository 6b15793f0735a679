"""Passes over the rows that can be differentiated without a copy of X.

A gradient gathers each block again. They are gathered and not sliced, since XLA adds the transpose
of a gather to the gradient in X in place.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import at_once
from jaxreg._src.linalg.blocks import Rows, rows_per_block, shard_count

T = TypeVar("T")


def sum_regathered(fn: Callable[[Rows], T], rows: Rows) -> T:
    """The sum of `fn` over blocks of rows. `fn` must ignore rows of weight zero."""
    ids, on_block = _row_numbers(rows), _of_numbers(fn, rows)
    if len(ids) == 1:
        return fn(rows)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(on_block, ids[0]))
    return lax.scan(lambda s, own: (jax.tree.map(jnp.add, s, on_block(own)), None), zero, ids)[0]


def map_regathered(fn: Callable[[Rows], T], rows: Rows) -> T:
    """`fn(rows)`, where each result has one number for each row."""
    ids = _row_numbers(rows)
    if len(ids) == 1:
        return fn(rows)
    results: T = lax.map(_of_numbers(fn, rows), ids)
    return jax.tree.map(lambda leaf: leaf.ravel()[: len(rows.y)], results)  # type: ignore[no-any-return]


def _row_numbers(rows: Rows) -> Array:
    """Those of each block. The last may run past the end."""
    n, p = rows.X.shape
    size = rows_per_block(n, p)
    size *= at_once(size * p)
    count = 1 if n <= size or shard_count(rows.X) > 1 else math.ceil(n / size)
    return jnp.arange(count * math.ceil(n / count)).reshape(count, math.ceil(n / count))


def _of_numbers(fn: Callable[[Rows], T], rows: Rows) -> Callable[[Array], T]:
    @partial(jax.checkpoint, prevent_cse=False)
    def on_block(ids: Array) -> T:
        within = jnp.minimum(ids, len(rows.y) - 1)
        block = jax.tree.map(lambda leaf: leaf.at[within].get(mode="promise_in_bounds"), rows)
        return fn(block._replace(weights=jnp.where(ids == within, block.weights_or_ones, 0)))

    return on_block
