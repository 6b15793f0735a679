"""Branches that stay branches under `vmap`.

`vmap` turns a `cond` on a batched flag into a select that runs both sides. Here the decision is
made once for the whole batch, so a slow path costs nothing unless some lane needs it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._src.precision import highest_precision

T = TypeVar("T")


@custom_vmap
def lane_max(value: Array) -> Array:
    """The largest of a flag or an index over every enclosing `vmap`."""
    return value


@lane_max.def_vmap
def _lane_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    if batched[0]:
        value = value.max(axis=0, initial=value.dtype.type(0))
    return lane_max(value), False


def axes_of(batched: list[Any]) -> tuple[Any, ...]:
    """The `in_axes` for the flags that a batching rule gets."""
    return tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched))


def unless_batched(alone: Callable[..., T], among_many: Callable[..., T]) -> Callable[..., T]:
    """`alone`, for which a `vmap` maps `among_many`. Neither can be differentiated in reverse."""
    chosen = custom_vmap(alone)

    @chosen.def_vmap
    @highest_precision
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        result = jax.vmap(among_many, axes_of(batched))(*args)
        return result, jax.tree.map(lambda _: True, result)

    return chosen  # type: ignore[no-any-return,unused-ignore]


def select(flag: Array, chosen: T, other: T) -> T:
    """`jnp.where` over pytrees. The flag's axes are the leading axes of every leaf."""

    def pick(left: Array, right: Array) -> Array:
        trailing = (1,) * (jnp.ndim(left) - jnp.ndim(flag))
        return jnp.where(jnp.reshape(flag, jnp.shape(flag) + trailing), left, right)

    return jax.tree.map(pick, chosen, other)


def when(flag: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` where the flag is set, else `otherwise`; not run if no flag is set."""
    return lax.cond(
        lane_max(jnp.any(flag)), lambda: select(flag, compute(), otherwise), lambda: otherwise
    )
