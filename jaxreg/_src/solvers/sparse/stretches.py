"""An elastic-net path, a stretch of penalties at a time, from the largest down.

Lanes that step together wait for the slowest, and share the columns that any of them needs. So a
stretch is cheaper than its share of the whole path, and it starts where the last one ended.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.solvers.sparse.problem import Point

_MAX_STRETCHES = 20
# A step on fewer coefficients than this takes no less time.
_LEAST_ELEMENTS = 5000

Descent = Callable[[Array, Array, Array, Point], Point]


def follow(descend: Descent, l1: Array, l2: Array, live: Array, start: Point, length: int) -> Point:
    """`descend(l1, l2, live, start)` by about `length` lanes, which all have the same start."""
    k, p = l1.shape
    count = min(math.ceil(k / max(length, _LEAST_ELEMENTS / p)), _MAX_STRETCHES)
    if count <= 1:
        return descend(l1, l2, live, start)
    order = jnp.argsort(jnp.where(live, -l1.sum(axis=1), jnp.inf))
    lanes = jnp.pad(order, (0, -k % count), mode="edge").reshape(count, -1)

    def stretch(start: Point, own: Array) -> tuple[Point, Point]:
        found = descend(l1[own], l2[own], live[own], start)
        last = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[-1], leaf.shape), found)
        return last._replace(steps=start.steps), found

    first = jax.tree.map(lambda leaf: leaf[: lanes.shape[1]], start)
    found, place = lax.scan(stretch, first, lanes)[1], jnp.argsort(order)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[place], found)  # type: ignore[no-any-return]
