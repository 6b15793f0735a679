"""Passes over the rows of the data, one cache-sized block at a time.

This is the only code that knows rows may be spread over devices: each shard is reduced where it
lives, and only the partial results are combined.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType

from jaxreg._src.device import PASS_ROOM, at_once, on_cpu

T = TypeVar("T")

# Elements in a block: it is centred, weighted and multiplied while it sits in the cache.
_BLOCK_ELEMENTS = 200_000


class Rows(NamedTuple):
    """Rows of a regression. `weights` is None when all are one."""

    X: Array  # (n, p)
    y: Array  # (n,)
    weights: Array | None  # (n,)

    @property
    def weights_or_ones(self) -> Array:
        """The weights as an array."""
        return jnp.ones_like(self.y) if self.weights is None else self.weights


def shard_count(X: Array) -> int:
    """Into how many equal parts the rows can be cut so that none straddles two devices."""
    mesh = jax.typeof(X).sharding.mesh
    sizes = zip(mesh.axis_sizes, mesh.axis_types or (), strict=False)
    devices = math.prod(size for size, kind in sizes if kind != AxisType.Manual)
    return math.gcd(X.shape[0], devices)


def map_shards(fn: Callable[[Rows], T], rows: Rows) -> T:
    """`fn` of each device's own rows, stacked on a leading axis."""
    count = shard_count(rows.X)
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], fn(rows))
    size = len(rows.y) // count
    return jax.vmap(fn)(jax.tree.map(lambda a: a.reshape(count, size, *a.shape[1:]), rows))


def rows_per_block(n: int, p: int) -> int:
    """As many as fit the cache, but for tall data enough to outweigh adding up a p × p result."""
    return min(max(_BLOCK_ELEMENTS // max(p, 1), 512 if n >= p else 64), 4096)


def sum_blocks(
    fn: Callable[[Rows], T],
    rows: Rows,
    *,
    add: Callable[[T, T], T] | None = None,
    block_rows: int | None = None,
    again: bool = False,
) -> T:
    """The sum of `fn` over blocks of rows. `fn` must ignore rows of weight zero.

    With `again`, a gradient reads each block again, where it would keep copies of X.
    """
    block_rows = block_rows or rows_per_block(*rows.X.shape)
    parts = map_shards(lambda shard: _sum_shard(fn, shard, add or _add, block_rows, again), rows)
    if add is None or shard_count(rows.X) == 1:
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), parts)
    zero = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), parts)
    return lax.scan(lambda total, part: (add(total, part), None), zero, parts)[0]


def map_blocks(fn: Callable[[Rows], T], rows: Rows, block_rows: int, *, again: bool = False) -> T:
    """`fn(rows)` without a copy of X, where each result has the rows on its second axis."""
    n = len(rows.y)
    block_rows *= _blocks_at_once(fn, rows, block_rows)
    if n <= block_rows or shard_count(rows.X) > 1:
        return fn(rows)
    count = math.ceil(n / block_rows)
    size = math.ceil(n / count)

    def block(start: Array) -> T:
        return fn(jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows))

    def fill(index: Array, results: T) -> T:
        start = jnp.minimum(index * size, n - size)
        own = _unkept(block, again)(start)
        place = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=1)
        return jax.tree.map(place, results, own)  # type: ignore[no-any-return]

    blank = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(fn, rows))
    return lax.fori_loop(0, count, fill, blank)  # type: ignore[no-any-return]


def _unkept(fn: Callable[[Array], T], again: bool) -> Callable[[Array], T]:
    return jax.checkpoint(fn, prevent_cse=False) if again else fn


def _add(left: T, right: T) -> T:
    return jax.tree.map(jnp.add, left, right)


def _sum_shard(
    fn: Callable[[Rows], T], rows: Rows, add: Callable[[T, T], T], limit: int, again: bool
) -> T:
    n = len(rows.y)
    if n <= limit:
        return fn(rows)
    abreast = _blocks_at_once(fn, rows, limit)
    turns = math.ceil(n / (limit * abreast))
    size = math.ceil(n / (turns * abreast))

    def block(index: Array) -> T:
        # The last block overlaps its neighbour rather than pad, which would copy X.
        start = jnp.minimum(index * size, n - size)
        part = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows)
        if turns * abreast * size > n:
            fresh = start + jnp.arange(size) >= index * size
            part = part._replace(weights=jnp.where(fresh, part.weights_or_ones, 0))
        return fn(part)

    def turn(index: Array) -> T:
        if abreast == 1:
            return block(index)
        # The sums of one longer block would round more, which float32 cannot afford.
        return _added_up(jax.vmap(block)(index * abreast + jnp.arange(abreast)), add)

    zero = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(turn, jnp.int32(0)))
    part = _unkept(turn, again)
    return lax.fori_loop(0, turns, lambda index, total: add(total, part(index)), zero)


def _blocks_at_once(fn: Callable[[Rows], T], rows: Rows, block_rows: int) -> int:
    """A power of two, set by the largest array that `fn` makes: in a sweep, that is not of X."""
    if on_cpu() or len(rows.y) <= block_rows:
        return 1
    traced = jax.make_jaxpr(lambda: fn(jax.tree.map(lambda a: a[:block_rows], rows)))()
    largest = max(made.aval.size for step in traced.eqns for made in step.outvars)
    needed = math.ceil(math.log2(len(rows.y) / block_rows))
    return int(2 ** min(needed, at_once(largest, PASS_ROOM).bit_length() - 1))


def _added_up(parts: T, add: Callable[[T, T], T]) -> T:
    """The sum along a leading axis, whose length is a power of two."""
    if add is _add:
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), parts)
    while len(jax.tree.leaves(parts)[0]) > 1:
        halves = [jax.tree.map(lambda leaf, i=i: leaf[i::2], parts) for i in (0, 1)]
        parts = jax.vmap(add)(*halves)
    return jax.tree.map(lambda leaf: leaf[0], parts)
