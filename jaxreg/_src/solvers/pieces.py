"""A batch that is too large for the cache or the memory, as a loop over its pieces."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import BATCH_ROOM, at_once, on_cpu

T = TypeVar("T")

SPARE_ELEMENTS = 2**21


def lanes_that_fit(X: Array, each: int, spare: int = SPARE_ELEMENTS) -> int:
    """How many lanes, each holding `each` numbers, fit in half the room of X or in `spare`."""
    return max(max(X.size // 2, spare if on_cpu() else BATCH_ROOM) // each, 1)


def factors_that_fit(X: Array) -> int:
    """How many targets may each factorise the Gram matrix of this X at once."""
    return lanes_that_fit(X, 4 * X.shape[-1] ** 2)


def may_loop(args: Any) -> bool:
    """Whether a batch may go one by one, which would leave most of an accelerator idle."""
    return on_cpu() and not _is_sharded(args)


def _is_sharded(args: Any) -> bool:
    """Any loop would gather the shards of a batch."""
    return any(jax.typeof(leaf).sharding.mesh.size > 1 for leaf in jax.tree.leaves(args))


def taken(take: Callable[[Array], Array], args: tuple[Any, ...], batched: list[Any]) -> Any:
    """The arguments, with `take` applied to those that are batched."""
    return jax.tree.map(lambda leaf, flag: take(leaf) if flag else leaf, list(args), batched)


def each_lane(compute: Callable[[Any], T], lanes: Any, X: Array) -> T:
    """`lax.map`, but an accelerator takes as many lanes at once as it has room for copies of X."""
    limit, size = at_once(X.size), len(jax.tree.leaves(lanes)[0])
    if min(limit, size) <= 1 or _is_sharded(X):
        return lax.map(compute, lanes)  # type: ignore[no-any-return]
    return lanes_in_pieces(lambda _, own: jax.vmap(compute)(own), None, lanes, limit)


def lanes_in_pieces(solve: Callable[[Any, Any], T], data: Any, lanes: Any, limit: int) -> T:
    """`solve(data, lanes)`, on at most `limit` of the lanes at a time."""
    batched = [jax.tree.map(lambda _: False, data), jax.tree.map(lambda _: True, lanes)]
    return in_pieces(solve, (data, lanes), batched, len(jax.tree.leaves(lanes)[0]), limit)


def in_pieces(
    together: Callable[..., T], args: tuple[Any, ...], batched: list[Any], size: int, limit: int
) -> T:
    """`together(*args)`, on at most `limit` of the `size` problems at a time."""
    if size <= limit or _is_sharded(args):
        return together(*args)
    count = math.ceil(size / limit)
    length = math.ceil(size / count)
    # The last piece overlaps its neighbour. `lax.map` would copy the data and compile twice.
    starts = jnp.minimum(jnp.arange(count) * length, size - length)

    # The results are written in place, which needs their shapes. `jit` keeps that to one trace.
    @partial(jax.jit, inline=True)
    def solve_from(start: Array) -> T:
        return together(
            *taken(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, length), args, batched)
        )

    def fill(results: T, start: Array) -> tuple[T, None]:
        place = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(place, results, solve_from(start)), None

    shapes = jax.eval_shape(solve_from, starts[0])
    blank = jax.tree.map(lambda like: jnp.zeros((size, *like.shape[1:]), like.dtype), shapes)
    return lax.scan(fill, blank, starts)[0]  # type: ignore[no-any-return]
