"""L-BFGS's inverse Hessian, in the compact form of Byrd, Nocedal and Schnabel (1994).

A direction takes four products with the history. Optax's recursion takes a hundred small kernels,
which on a middling X cost more than the rest of a step.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import inverse_root

_PAIRS = 8


class History(NamedTuple):
    """The last few steps, in a ring. Each pair is scaled to a product of one, and fits float32."""

    moves: Array  # (pairs, p)
    changes: Array  # of the slope
    inverse: Array  # of the products of each move with its own and later changes
    scale: Array  # the inverse curvature in the directions that are not known
    slot: Array  # the next to fill

    def downhill(self, slope: Array) -> Array:
        """The quasi-Newton step."""
        size = jnp.linalg.norm(slope)
        unit = (slope / size).astype(self.moves.dtype)
        shares = self.inverse @ (self.moves @ unit)
        rest = self.scale * (unit - shares @ self.changes)
        return -size * (rest + (shares - self.changes @ rest) @ self.inverse @ self.moves)

    def after(self, move: Array, change: Array) -> "History":
        """With this pair in place of the oldest. One that shows no curvature is left blank."""
        root = inverse_root(move @ change)
        move, change = ((part * root).astype(self.moves.dtype) for part in (move, change))
        here = jnp.arange(_PAIRS, dtype=jnp.int32) == self.slot
        moves, changes = (
            lax.dynamic_update_index_in_dim(rows, new, self.slot, 0, allow_negative_indices=False)
            for rows, new in [(self.moves, move), (self.changes, change)]
        )
        inverse = jnp.where(here | here[:, None], 0, self.inverse)
        inverse = jnp.where(here, (here - inverse @ (moves @ change))[:, None], inverse)
        scale = jnp.where(root > 0, 1 / (change @ change), self.scale)
        return History(moves, changes, inverse, scale, (self.slot + 1) % _PAIRS)


def blank(size: int) -> History:
    """No steps yet, in coordinates where the curvature is about one."""
    rows, inverse = (jnp.zeros((_PAIRS, width), jnp.float32) for width in (size, _PAIRS))
    return History(rows, rows, inverse, jnp.float32(1), jnp.int32(0))
