"""Passes over the columns of wide data, one block at a time."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.device import PASS_ROOM, at_once
from jaxreg._src.linalg.design import Design, weighted

T = TypeVar("T")

_BLOCK_COLUMNS = 500


@dataclasses.dataclass(frozen=True)
class ColumnBlocks:
    """Blocks of equal width. The last overlaps its neighbour, since padding would copy X."""

    design: Design
    count: int

    @property
    def width(self) -> int:
        """The columns in each."""
        return math.ceil(self.design.shape[1] / self.count)

    def start(self, index: Array) -> Array:
        """The first column of this block."""
        return jnp.minimum(index * self.width, self.design.shape[1] - self.width)

    def take(self, index: Array, values: Array) -> Array:
        """This block's share of values `(..., p)`, with zeros where it overlaps."""
        fresh = self.start(index) + jnp.arange(self.width) >= index * self.width
        return jnp.where(fresh, self._slice(index, values), 0)

    def scaled(self, index: Array, scale: Array) -> Array:
        """This block of X, as `Design.block` gives it, times its share of `scale`."""
        X, _, weights = self.design.rows
        columns, units = jax.tree.map(lambda a: self._slice(index, a), (X, self.design.x_units))
        return weighted(units.standardise(columns) * self.take(index, scale), weights)

    def place(self, index: Array, whole: Array, part: Array) -> Array:
        """Write this block's share. Go from the last to the first, to overwrite the overlap."""
        return lax.dynamic_update_slice_in_dim(whole, part, self.start(index), axis=-1)

    def sum(self, fn: Callable[[Array], T]) -> T:
        """The sum of `fn(index)`."""
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(fn, jnp.int32(0)))
        total: T = lax.fori_loop(0, self.count, lambda i, s: jax.tree.map(jnp.add, s, fn(i)), zero)
        return total

    def join(self, fn: Callable[[Array], Array]) -> Array:
        """The results of `fn(index)`, each `(..., width)`, side by side."""
        like, last = jax.eval_shape(fn, jnp.int32(0)), self.count - 1
        blank = jnp.zeros((*like.shape[:-1], self.design.shape[1]), like.dtype)
        whole: Array = lax.fori_loop(
            0, self.count, lambda i, whole: self.place(last - i, whole, fn(last - i)), blank
        )
        return whole

    def _slice(self, index: Array, values: Array) -> Array:
        return lax.dynamic_slice_in_dim(values, self.start(index), self.width, axis=-1)


def column_blocks(design: Design, least: int = 0) -> ColumnBlocks:
    """Blocks that suit the device, or of about the `least` width if that is more."""
    n, p = design.shape
    width = max(_BLOCK_COLUMNS * at_once(n * _BLOCK_COLUMNS, PASS_ROOM), least)
    return ColumnBlocks(design, math.ceil(p / width))
