"""Branches that stay branches under `vmap`.

`vmap` turns a `cond` on a batched flag into a select that runs both sides. Here the decision is
made once for the whole batch, so a slow path costs nothing unless some lane needs it.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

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


def redo(pending: Array, compute: Callable[[Array, T], T], results: T) -> T:
    """Replace row `i` of `results` by `compute(i, results)` for each pending `i`, in order."""

    def replace_first(state: tuple[Array, T]) -> tuple[Array, T]:
        pending, results = state
        index = jnp.argmax(pending)
        row = compute(index, results)
        results = jax.tree.map(lambda rows, new: rows.at[index].set(new), results, row)
        return pending.at[index].set(False), results

    def run() -> T:
        return lax.while_loop(lambda state: state[0].any(), replace_first, (pending, results))[1]

    # The `cond` keeps XLA from hoisting the loop's set-up into the common path.
    return lax.cond(lane_max(pending.any()), run, lambda: results)
