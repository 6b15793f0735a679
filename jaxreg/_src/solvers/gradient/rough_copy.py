"""An objective's X in float32."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import rough
from jaxreg._src.linalg.floats import row_units
from jaxreg._src.solvers.batching import Solver, one_lane, sweepable
from jaxreg._src.solvers.gradient.objective import Objective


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
    X = jnp.where(objective.weights[:, None] > 0, objective.units.standardise(objective.X), 0)
    return RoughCopy(rough.blocks_of(X), objective.unit)


def _rounded(product: Solver[Array], blocks: Array, vector: Array) -> Array:
    """The vector may lie outside the range of float32."""
    size = row_units(vector)
    return one_lane(product, blocks, (vector / size).astype(jnp.float32)) * size


_swept_times, _swept_correlate = sweepable(rough.times), sweepable(rough.correlate)
