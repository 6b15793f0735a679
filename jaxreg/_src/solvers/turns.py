"""Rules that make a `vmap` a loop, over batches that stay in the cache or bound the memory."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend import core

from jaxreg._src.device import at_once, on_cpu
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Units, make_design
from jaxreg._src.linalg.lanes import axes_of, lane_max
from jaxreg._src.precision import highest_precision
from jaxreg._src.solvers.batching import of_no_lanes
from jaxreg._src.solvers.pieces import in_pieces, may_loop, taken

T = TypeVar("T")
Flat = Callable[..., list[Array]]

_BATCH_ELEMENTS = 2**18
# Lanes may each have a copy of an X this small.
SMALL_DATA = 2**13


def problems_per_batch(X: Array) -> int:
    """How many data sets of this size fit the cache together, or one."""
    return max(_BATCH_ELEMENTS // max(X.size, 1), 1)


def in_cache(compute: Callable[[], T], rows: Rows, lanes: int | None = None) -> T:
    """`compute()`, which a `vmap` over X or the weights of these rows takes in batches.

    Any other `vmap` takes `lanes` at a time, or all at once. `compute` may close over any array,
    and its result has no derivatives.
    """
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()

    def run(_: Any, arrays: list[Array]) -> Any:
        return core.jaxpr_as_fun(core.ClosedJaxpr(traced.jaxpr, arrays))()

    X, _, weights = rows
    mapped = _within(run, max(problems_per_batch(X), at_once(X.size)), lanes)
    leaves = mapped(*lax.stop_gradient(((X, weights), list(traced.consts))))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)  # type: ignore[no-any-return]


def design_in_cache(rows: Rows, intercept: bool) -> Design:
    """`make_design` of constant rows. Each of a batch of weights would hold a block of X."""
    if rows.weights is None:
        return make_design(rows, intercept)

    def all_but_rows() -> tuple[Units, Units, Array]:
        design = make_design(rows, intercept)
        return design.x_units, design.y_units, design.total

    return Design(rows, *in_cache(all_but_rows, rows), intercept)


def _within(fn: Flat, problems: int, lanes: int | None) -> Flat:
    """`fn(data, arrays)`, which nested `vmap`s give at most so many data sets and lanes at once."""
    mapped = custom_vmap(fn)

    @mapped.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[list[Array], list[bool]]:
        axes, varies = axes_of(batched), list[bool]()
        is_data = any(jax.tree.leaves(batched[0]))
        limit = min(problems if is_data else size, lanes or size)

        def together(*args: Any) -> list[Array]:
            if 0 < size <= limit:
                return _vmap_sharing(fn, axes, varies, *args)
            if size > limit == 1 and may_loop(args):  # A batch of one would run slower kernels.
                results = _one_by_one(fn, args, batched, size)
            else:
                results = in_pieces(jax.vmap(fn, axes), args, batched, size, limit)
            varies[:] = [True] * len(results)
            return results

        def left(room: int) -> int:
            """For an outer `vmap`."""
            return max(room // max(min(size, limit), 1), 1)

        outer = _within(together, left(problems) if is_data else problems, lanes and left(lanes))
        return outer(*args), varies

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
    An accelerator takes as many as it has room for.
    """
    looped = custom_vmap(fn)

    @looped.def_vmap
    @highest_precision
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        limit = batch_size if on_cpu() else at_once(_largest(args, batched))
        if size == 0:
            result = of_no_lanes(fn, batched, *args)
        elif limit is None:
            result = _one_by_one(looped, args, batched, size)
        else:
            together = jax.vmap(among_many or fn, axes_of(batched))
            result = in_pieces(together, args, batched, size, limit)
        return result, jax.tree.map(lambda _: True, result)

    return looped  # type: ignore[no-any-return,unused-ignore]


def _one_by_one(fn: Callable[..., T], args: tuple[Any, ...], batched: list[Any], size: int) -> T:
    return lax.map(lambda i: fn(*taken(lambda leaf: leaf[i], args, batched)), jnp.arange(size))  # type: ignore[no-any-return]


def _largest(args: tuple[Any, ...], batched: list[Any]) -> int:
    """The size of one problem's largest array. It may come to hold a copy of a shared one."""
    leaves = zip(*map(jax.tree.leaves, (args, batched)), strict=True)
    return max(math.prod(leaf.shape[flag:]) for leaf, flag in leaves)


def apart(fn: Callable[..., T], X: Array, *args: Any) -> T:
    """`fn(*args)`, in which the lanes of a `vmap` that shares X take turns.

    It is for work that lanes cannot share, such as a weighted Gram matrix. A lane whose arguments
    equal those of the one before takes its result.
    """
    if X.size <= SMALL_DATA:
        return fn(*args)

    def beside_data(_: Array, *args: Any) -> T:
        return fn(*args)

    looped = custom_vmap(beside_data)

    @looped.def_vmap
    @highest_precision
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        own = [a for a, b in zip(*map(jax.tree.leaves, (args, batched)), strict=True) if b]
        solve = jax.jit(lambda i: looped(*taken(lambda a: a[i], args, batched)), inline=True)

        def take_turn(last: T, i: Array) -> tuple[T, T]:
            differs = jnp.array([i == 0, *(jnp.any(a[i] != a[i - 1]) for a in own)]).any()
            result = lax.cond(lane_max(differs), lambda: solve(i), lambda: last)
            return result, result

        together = jax.vmap(beside_data, axes_of(batched))
        if batched[0] or size <= 1:
            result = together(*args)
        elif not may_loop(args):
            result = in_pieces(together, args, batched, size, at_once(X.size))
        else:
            lanes = jnp.arange(size)
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, lanes[0]))
            result = lax.scan(take_turn, blank, lanes)[1]
        return result, jax.tree.map(lambda _: True, result)

    return looped(X, *args)  # type: ignore[no-any-return]
