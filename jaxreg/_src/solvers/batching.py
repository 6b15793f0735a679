"""What `vmap` means for a solver.

A solver here is written for many penalties at once, as `solve(data, lanes)`, where every leaf of
`lanes` and of the result has a leading axis. A single fit is one lane; `vmap` adds more.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import axes_of, select
from jaxreg._src.precision import highest_precision
from jaxreg._src.solvers.deferred import deferred
from jaxreg._src.solvers.pieces import in_pieces

T = TypeVar("T")
Solver = Callable[[Any, Any], T]


def sweepable(
    solve: Solver[T],
    solve_among_many: Solver[T] | None = None,
    *,
    like: Solver[T] | None = None,
    serves: Callable[[Any], bool] = lambda _: True,
    most: Callable[[Any], int | None] = lambda _: None,
) -> Solver[T]:
    """Make a `vmap` that leaves the data alone add lanes to one call of `solve`.

    The result of a `vmap` over the data is sweepable again, so their nesting does not matter.

    Args:
        solve: The solver.
        solve_among_many: What a `vmap` over the data maps instead.
        like: It gives results of the same types as `solve`, which then need not be traced for
            lanes that a `vmap` will replace.
        serves: Whether to use `solve_among_many`, given which leaves of the data vary.
        most: From the data, how many problems to take at once if their lanes vary too.
    """
    swept = custom_vmap(solve if like is None else deferred(solve, like))

    # The rule traces the solver again, after the verb has left its choice of precision.
    @swept.def_vmap
    @highest_precision
    def rule(size: int, batched: list[Any], data: Any, lanes: Any) -> tuple[T, Any]:
        data_batched, lanes_batched = batched

        def merge(leaf: Array, is_batched: bool) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

        def over_data(data: Any, lanes: Any) -> Any:
            chosen = solve_among_many if solve_among_many and serves(data_batched) else solve
            together = jax.vmap(chosen, axes_of(batched))
            limit = most(data) if any(jax.tree.leaves(lanes_batched)) else None
            args = data, _swapped(lanes, lanes_batched)
            return _swapped(in_pieces(together, args, batched, size, limit or size))

        if size == 0:
            result = of_no_lanes(solve, batched, data, lanes)
        elif any(jax.tree.leaves(data_batched)):
            result = _swapped(sweepable(over_data)(data, _swapped(lanes, lanes_batched)))
        else:
            merged = jax.tree.map(merge, lanes, lanes_batched)
            result = jax.tree.map(
                lambda leaf: leaf.reshape(size, len(leaf) // size, *leaf.shape[1:]),
                swept(data, merged),
            )
        return result, jax.tree.map(lambda _: True, result)

    return swept  # type: ignore[no-any-return,unused-ignore]


def _swapped(tree: Any, batched: Any = True) -> Any:
    """Exchange the axis of the batch with that of the lanes."""
    flags = jax.tree.broadcast(batched, tree)
    return jax.tree.map(lambda leaf, flag: leaf.swapaxes(0, 1) if flag else leaf, tree, flags)


def of_no_lanes(fn: Callable[..., T], batched: list[Any], *args: Any) -> T:
    """What a `vmap` of size zero gives, without asking `fn` to cope with empty arrays."""

    def one(leaf: Array, is_batched: bool) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape[is_batched:], leaf.dtype)

    shapes = jax.eval_shape(fn, *jax.tree.map(one, list(args), batched))
    result: T = jax.tree.map(lambda like: jnp.zeros((0, *like.shape), like.dtype), shapes)
    return result


def one_lane(solve: Solver[T], data: Any, lane: Any) -> T:
    """Call a solver for a single penalty."""
    result = solve(data, jax.tree.map(lambda leaf: leaf[None], lane))
    return jax.tree.map(lambda leaf: leaf[0], result)


def by_shape(solve: Callable[[Array, Array], T], penalties: Array, p: int) -> T:
    """Call `solve(shape, strengths)` once for each group of proportional penalties.

    `penalties` is `(k,)`, `(k, p)` or `(k, p, p)`. A lane that is outside the group, negative or
    not finite has strength NaN, and `solve` must spend no effort on it.
    """
    if penalties.ndim == 1:
        valid = (penalties >= 0) & jnp.isfinite(penalties)
        return solve(jnp.ones(p, penalties.dtype), jnp.where(valid, penalties, jnp.nan))

    axes = tuple(range(1, penalties.ndim))
    shapes, strengths = shapes_and_strengths(penalties)
    valid = jnp.isfinite(penalties).all(axis=axes)
    if penalties.ndim == 2:
        valid &= (penalties >= 0).all(axis=1)
    strengths = jnp.where(valid, strengths, jnp.nan)
    if len(penalties) == 1:
        return solve(shapes[0], strengths)

    def solve_group(state: tuple[Array, T]) -> tuple[Array, T]:
        pending, results = state
        first = jnp.argmax(pending)
        size = jnp.minimum(jnp.abs(shapes), jnp.abs(shapes[first]))  # Either may have overflowed.
        close = jnp.abs(shapes - shapes[first]) <= 16 * epsilon(shapes) * size
        group = pending & close.all(axis=axes).at[first].set(True)
        solved = solve(shapes[first], jnp.where(group, strengths, jnp.nan))
        return pending & ~group, select(group, solved, results)

    start = valid, jax.tree.map(_unsolved, jax.eval_shape(solve, shapes[0], strengths))
    return lax.while_loop(lambda state: state[0].any(), solve_group, start)[1]


def shapes_and_strengths(penalties: Array) -> tuple[Array, Array]:
    """Penalties `(k, p)` or `(k, p, p)` as a shape times a strength `(k,)`, which is a constant.

    That is a lane's largest penalty, or less where dividing by it would flush another to zero.
    """
    own = penalties if penalties.ndim == 2 else jnp.diagonal(penalties, axis1=1, axis2=2)
    own = lax.stop_gradient(own)
    least = jnp.where(own > 0, own, jnp.inf).min(axis=1)
    top = jnp.finfo(own.dtype).maxexp
    # The first limit leaves room for the columns' units to divide it further.
    limit = jnp.minimum(2.0 ** (top // 2), least * 2.0 ** (top - 16))
    strengths = jnp.minimum(own.max(axis=1), limit)
    divisors = jnp.expand_dims(strengths, range(1, penalties.ndim))
    return jnp.where(divisors > 0, penalties / jnp.where(divisors > 0, divisors, 1), 1), strengths


def shape_and_strength(penalty: Array, p: int) -> tuple[Array, Array]:
    """What `by_shape` passes for a single penalty, as a function of it."""
    if penalty.ndim == 0:
        return jnp.ones(p, penalty.dtype), penalty[None]
    shapes, strengths = shapes_and_strengths(penalty[None])
    return shapes[0], strengths


def _unsolved(like: jax.ShapeDtypeStruct) -> Array:
    """What a lane in no group keeps. Zeros would pass for an answer."""
    return jnp.full(
        like.shape, jnp.nan if jnp.issubdtype(like.dtype, jnp.floating) else 0, like.dtype
    )
