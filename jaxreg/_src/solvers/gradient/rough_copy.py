"""X in float32, for steps that wait on memory: half the bytes take half the time."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.floats import row_units
from jaxreg._src.solvers.batching import Solver, one_lane, sweepable
from jaxreg._src.solvers.gradient.objective import Objective

_BLOCK_ELEMENTS = 80_000


class RoughCopy(NamedTuple):
    """It stands in for an objective's `effect` and `pull_back`, to about seven digits."""

    blocks: Array  # (count, rows, p): centred, over the units, and padded with rows of zeros
    unit: Array

    def effect(self, move: Array, n: int) -> Array:
        """How a move of the point changes the predictors of the `n` rows."""
        return _rounded(_swept_times, self.blocks, move[:-1] * self.unit)[:n] + move[-1]

    def pull_back(self, rows: Array) -> Array:
        """The transpose of `effect`."""
        padded = jnp.pad(rows, (0, math.prod(self.blocks.shape[:2]) - len(rows)))
        return jnp.append(_rounded(_swept_correlate, self.blocks, padded) * self.unit, rows.sum())


def make_copy(objective: Objective) -> RoughCopy:
    """The copy of this objective's X."""
    (n, p), unit = objective.X.shape, objective.unit
    count = math.ceil(n / max(_BLOCK_ELEMENTS // p, 64))
    X = jnp.where(objective.weights[:, None] > 0, objective.units.standardise(objective.X), 0)
    blocks = jnp.pad(X.astype(jnp.float32), [(0, -n % count), (0, 0)]).reshape(count, -1, p)
    # Without the barrier, XLA makes a second copy for the product that takes it as one matrix.
    return RoughCopy(lax.optimization_barrier(blocks), unit)


def _rounded(product: Solver[Array], blocks: Array, vector: Array) -> Array:
    """The vector may lie outside the range of float32."""
    size = row_units(vector)
    return one_lane(product, blocks, (vector / size).astype(jnp.float32)) * size


def _times(blocks: Array, coef: Array) -> Array:
    # Left to itself, XLA would fold the transposes into a product that is half as fast.
    return lax.optimization_barrier(blocks.reshape(-1, blocks.shape[-1]) @ coef.T).T


def _correlate(blocks: Array, rows: Array) -> Array:
    if len(rows) > 1:
        return rows @ blocks.reshape(-1, blocks.shape[-1])
    # With one vector, XLA reads a matrix twice as fast in blocks that fit the cache.
    return jnp.einsum("br,brp->bp", rows.reshape(len(blocks), -1), blocks).sum(axis=0)[None]


_swept_times, _swept_correlate = sweepable(_times), sweepable(_correlate)
