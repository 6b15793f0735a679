"""What `vmap` over data sets means for a solver: a loop over batches that stay in the cache."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend import core

from jaxreg._src.precision import highest_precision
from jaxreg._src.solvers.batching import axes_of

T = TypeVar("T")
Flat = Callable[..., list[Array]]

_BATCH_ELEMENTS = 2**18


def problems_per_batch(X: Array) -> int:
    """How many data sets of this size fit the cache together, or one."""
    return max(_BATCH_ELEMENTS // max(X.size, 1), 1)


def in_cache(compute: Callable[[], T], X: Array) -> T:
    """`compute()`, which a `vmap` over `X` takes in batches, and any other `vmap` as it is.

    It may close over any array, and its result has no derivatives.
    """
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()

    def run(X: Array, arrays: list[Array]) -> Any:
        return core.jaxpr_as_fun(core.ClosedJaxpr(traced.jaxpr, arrays))()

    leaves = _over_data(run, problems_per_batch(X))(*lax.stop_gradient((X, list(traced.consts))))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)  # type: ignore[no-any-return]


def _over_data(fn: Flat, limit: int) -> Flat:
    mapped = custom_vmap(fn)

    @mapped.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[list[Array], list[bool]]:
        axes = tuple(axes_of(batched, 0))
        if size == 0 or (batched[0] and size > limit):
            results = _in_batches(jax.vmap(fn, axes), args, batched, size, limit)
            return results, [True] * len(results)
        varies: list[bool] = []
        # The data may yet meet an outer `vmap`.
        room = max(limit // size, 1) if batched[0] else limit
        return _over_data(partial(_vmap_sharing, fn, axes, varies), room)(*args), varies

    return mapped  # type: ignore[no-any-return,unused-ignore]


def _vmap_sharing(fn: Flat, axes: tuple[Any, ...], varies: list[bool], *args: Any) -> list[Array]:
    """`vmap(fn)(*args)`, noting which results vary. The others, such as a Gram matrix, stay one."""
    # It takes the arguments too, so that this `vmap` calls its rule even if no result varies.
    watched = custom_vmap(lambda results, _: results)

    @watched.def_vmap
    def note(size: int, batched: list[Any], results: list[Array], _: Any) -> tuple[Any, Any]:
        varies[:] = batched[0]
        return results, batched[0]

    def parted(*args: Any) -> tuple[dict[int, Array], ...]:
        results = dict(enumerate(watched(fn(*args), args)))
        return tuple(
            {i: results[i] for i in results if varies[i] == kind} for kind in (True, False)
        )

    own, shared = jax.vmap(parted, axes, (0, None))(*args)
    return [own[i] if flag else shared[i] for i, flag in enumerate(varies)]


def in_turn(
    fn: Callable[..., T], batch_size: int | None = None, among_many: Callable[..., T] | None = None
) -> Callable[..., T]:
    """Make `vmap` of `fn` a loop, over single problems or over batches of `batch_size`.

    In one batch every problem waits for the slowest, and large ones push each other out of the
    cache. Arguments that `vmap` does not batch stay shared. Batches map `among_many`, if given.
    """
    looped = custom_vmap(fn)

    @looped.def_vmap
    @highest_precision
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        if batch_size is None:
            result = lax.map(
                lambda i: looped(*_taken(lambda leaf: leaf[i], args, batched)), jnp.arange(size)
            )
        else:
            together = jax.vmap(among_many or fn, tuple(axes_of(batched, 0)))
            result = _in_batches(together, args, batched, size, batch_size)
        return result, jax.tree.map(lambda _: True, result)

    return looped  # type: ignore[no-any-return,unused-ignore]


def _taken(take: Callable[[Array], Array], args: tuple[Any, ...], batched: list[Any]) -> Any:
    return jax.tree.map(lambda leaf, flag: take(leaf) if flag else leaf, list(args), batched)


def _in_batches(
    together: Callable[..., T], args: tuple[Any, ...], batched: list[Any], size: int, limit: int
) -> T:
    """`together(*args)`, on at most `limit` of the `size` problems at a time."""
    # A loop would gather the shards of a batch, or leave most of an accelerator idle.
    sharded = any(jax.typeof(leaf).sharding.mesh.size > 1 for leaf in jax.tree.leaves(args))
    if size <= limit or sharded or jax.default_backend() != "cpu":
        return together(*args)
    count = math.ceil(size / limit)
    length = math.ceil(size / count)
    # The last batch overlaps its neighbour. `lax.map` would copy the data and compile twice.
    starts = np.minimum(np.arange(count) * length, size - length)

    def solve_from(start: Array) -> T:
        return together(
            *_taken(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, length), args, batched)
        )

    def join(batches: Array) -> Array:
        flat = batches.reshape(count * length, *batches.shape[2:])
        whole = (count - 1) * length
        return jnp.concatenate([flat[:whole], flat[whole + count * length - size :]])

    return jax.tree.map(join, lax.map(solve_from, starts))
