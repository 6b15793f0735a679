"""How uncertain a fitted line is, in plain arrays that outlive the core's private classes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._src.estimators.problem import Units
from jaxreg._src.linalg.spread import Spread
from jaxreg._src.linalg.wide_spread import WideSpread

_EPS = np.finfo(np.float64).eps


class Doubt(NamedTuple):
    """The variance of the predictor at x, for unit noise. With `d = x − centre`, it is:

    `level² + ‖d root‖² + ‖d prior‖² − ‖d explained‖²`, or infinite unless `d null = 0`. The prior
    is diagonal. It and `explained` spare wide data a p × p root.
    """  # noqa: D415

    centre: np.ndarray  # (p,)
    level: np.ndarray  # ()
    root: np.ndarray  # (p, r)
    prior: np.ndarray  # (p,)
    explained: np.ndarray  # (p, m)
    null: np.ndarray  # (p, k)

    def restore(self, units: Units) -> "Doubt":
        """Without the padding, and in the original units."""
        p = len(units.scale)

        def matrix(padded: np.ndarray) -> np.ndarray:
            return padded[:p].compress(padded[:p].any(axis=0), axis=1) / units.scale[:, None]

        centre, prior = units.shift + self.centre[:p] * units.scale, self.prior[:p] / units.scale
        root, explained, null = map(matrix, (self.root, self.explained, self.null))
        return Doubt(centre, self.level, root, prior, explained, null)

    def stddev(self, X: np.ndarray) -> np.ndarray:
        """The predictor's standard deviation at each row of X."""
        offsets = X - self.centre
        unexplained = _squares(offsets * self.prior) - _squares(offsets @ self.explained)
        variance = self.level**2 + _squares(offsets @ self.root) + np.maximum(unexplained, 0)
        slack = _EPS**0.5 * np.abs(offsets) + 8 * _EPS * (np.abs(X) + np.abs(self.centre))
        unidentified = (np.abs(offsets @ self.null) > slack @ np.abs(self.null)).any(axis=1)
        return np.where(unidentified, np.inf, np.sqrt(variance))

    def coef_stddev(self) -> np.ndarray:
        """The standard deviation of the intercept, and then of each coefficient."""
        unexplained = np.maximum(self.prior**2 - _squares(self.explained), 0)
        own = np.hypot(np.hypot.reduce(self.root, axis=1, initial=0), np.sqrt(unexplained))
        own = np.where(self.null.any(axis=1) | np.isinf(self.level), np.inf, own)
        return np.append(self.stddev(np.zeros_like(self.centre)[None]), own)


def doubt_of(spread: Spread) -> tuple[Array, ...]:
    """The fields of a `Doubt`, from inside a compiled program."""
    p, null = len(spread.shift), spread.null
    prior, explained = jnp.zeros(p), jnp.zeros((p, 0))
    if isinstance(spread, WideSpread):
        prior = spread.tail.scale
        explained = (spread.tail.explained() * prior).T
    level = jnp.where(null.beyond, jnp.inf, spread.root[-1, -1])
    directions = jnp.zeros((p, len(null.size)))
    directions = directions.at[null.columns].set(null.projector / null.size[:, None])
    return spread.shift + spread.low, level, spread.root[:-1], prior, explained, directions


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)
