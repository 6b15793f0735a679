"""Wide data as a few n × n matrices with the same row products, by Householder's QR.

Each set of scaled columns is `square Qᵀ`, where Q has orthonormal columns. So its SVD is that of
the square, and takes one copy of X to hold Q, or none if only the square is used. An SVD of the
whole would take several, and XLA reserves them even in a branch that does not run.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.column_blocks import ColumnBlocks, column_blocks
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import triangle


class Squeezed(NamedTuple):
    """The squares of `s` sets of columns. Each block was factorised beside the square so far."""

    squares: Array  # (s, n, n)
    blocks: ColumnBlocks
    members: Array  # (s, p)
    own: Array  # (count, n, width): each step's Qᵀ on its block, for all the sets in one
    links: Array  # (count, s, n, n): and on the square before it

    def shrink(self, vectors: Array) -> Array:
        """`vectors @ Q` for each set: from `(k, p)` to `(s, k, n)`."""
        vectors = vectors * self.members[:, None]

        def step(index: Array, small: Array) -> Array:
            part = self.blocks.take(index, vectors)
            return small @ self.links[index].mT + part @ self.own[index].T

        zero = jnp.zeros((*vectors.shape[:2], self.own.shape[1]), vectors.dtype)
        small: Array = lax.fori_loop(0, self.blocks.count, step, zero)
        return small

    def widen(self, small: Array) -> Array:
        """`small @ Qᵀ` for each set, on its own columns: from `(s, k, n)` to `(k, p)`."""

        def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
            small, whole = state
            part = (small @ self.own[index]) * self.blocks.take(index, self.members)[:, None]
            return (small @ self.links[index], self.blocks.place(index, whole, part.sum(0))), None

        blank = jnp.zeros((small.shape[1], self.members.shape[1]), small.dtype)
        return lax.scan(step, (small, blank), jnp.arange(self.blocks.count), reverse=True)[0][1]


def squeeze(design: Design, scales: Array) -> Squeezed:
    """Factorise the standardised X times each of `scales` `(s, p)`, which share no column."""
    n, blocks = design.shape[0], _blocks(design)
    identity = jnp.eye(n, dtype=scales.dtype)

    def absorb(squares: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        def of_set(own: Array, both: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            square, scale = both
            members = blocks.take(index, scale) != 0

            def factorise() -> tuple[Array, Array, Array]:
                Q, R = lapack.qr(jnp.hstack([blocks.scaled(index, scale), square]).T)
                return jnp.where(members, Q[: blocks.width].T, own), R.T, Q[blocks.width :].T

            own, square, link = when(members.any(), factorise, (own, square, identity))
            return own, (square, link)

        blank = jnp.zeros((n, blocks.width), scales.dtype)
        own, each = lax.scan(of_set, blank, (squares, scales))
        return each[0], (own, each[1])

    zero = jnp.zeros((len(scales), n, n), scales.dtype)
    squares, steps = lax.scan(absorb, zero, jnp.arange(blocks.count))
    return Squeezed(squares, blocks, scales != 0, *steps)


def squares_of(design: Design, scales: Array) -> Array:
    """Only their squares, which takes half as long."""
    n, blocks = design.shape[0], _blocks(design)

    def of_set(scale: Array) -> Array:
        def absorb(index: Array, square: Array) -> Array:
            def factorise() -> Array:
                return triangle(blocks.scaled(index, scale).T, square.T).T

            return when(blocks.take(index, scale).any(), factorise, square)

        return lax.fori_loop(0, blocks.count, absorb, jnp.zeros((n, n), scale.dtype))  # type: ignore[no-any-return]

    return lax.map(of_set, scales)  # type: ignore[no-any-return]


def _blocks(design: Design) -> ColumnBlocks:
    """At this width, the links take about as much room as a block does."""
    return column_blocks(design, math.isqrt(math.prod(design.shape)))
