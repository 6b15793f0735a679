"""The data of one `fit`, padded so that many data sets share a compiled program.

Added rows have weight 0, and added columns are zero, so neither changes an answer.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._src.densities import likelihoods, priors
from jaxreg._src.densities.model import Model
from jaxreg._src.host import aligned_zeros
from jaxreg._src.linalg import parts
from jaxreg._src.linalg.blocks import Rows

# Up to this shape a fit takes less time than scikit-learn's checks on its input.
_SMALL = (512, 32)
# Up to this many entries, doubling both sides costs far less than a compilation.
_MEDIUM = 2**16
# Sharing one decomposition among this many targets does not repay a compilation.
_FEW_TARGETS = 4
# A column that varies by less than this share of its mean is constant.
ROUNDING = 8 * np.finfo(float).eps


class Target(NamedTuple):
    """What a compiled program sees: the padded data of one target."""

    X: Array
    y: Array
    weights: Array
    real: Array  # which columns are not padding
    intercept: bool

    def ridge_penalty(self, l2: Array) -> Array:
        """Each column's penalty. Padding has one even at `l2 = 0`, where it would cost rank."""
        return jnp.where(self.real | (l2 > 0), l2, 1)

    def ridge_model(self, l2: Array) -> Model:
        """Ridge as a model."""
        scale = jax.lax.rsqrt(self.ridge_penalty(l2))
        noise = likelihoods.Normal(scale=1.0)
        return Model(noise, priors.Normal(scale=scale), intercept=self.intercept)


class Units(NamedTuple):
    """The solver's columns are `(X - shift) / scale`."""

    shift: np.ndarray
    scale: np.ndarray

    def restore(self, coef: np.ndarray, intercept: Any) -> tuple[np.ndarray, np.ndarray]:
        """Padded coefficients and their intercept, if any, in the original units."""
        coef = coef[..., : len(self.scale)] / self.scale
        return coef, (0 if intercept is None else intercept) - coef @ self.shift


class Groups(NamedTuple):
    """The moments of groups of rows, each of which a fit either keeps or leaves out."""

    stacked: parts.Stack  # leading with (targets, groups)
    leaders: np.ndarray  # one row of each group


class Problem(NamedTuple):
    """Checked data: `X` is (n, p), `Y` is (targets, n) and `weights` is (n,)."""

    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    intercept: bool
    standardize: bool
    padded: np.ndarray  # the array of which X is a corner
    groups: Groups | None = None

    @property
    def is_small(self) -> bool:
        """Whether compiling, and not arithmetic, is all that costs time."""
        return self.padded.shape == _SMALL

    @property
    def is_large(self) -> bool:
        """Whether arithmetic costs enough to repay another compilation."""
        return self.X.size > _MEDIUM

    @property
    def has_many_targets(self) -> bool:
        """Whether the targets are solved together, and not one after another."""
        return len(self.Y) > _FEW_TARGETS and not self.is_small

    @property
    def rows(self) -> Rows:
        """The padded data, where y leads with the targets."""
        spare = (0, len(self.padded) - len(self.weights))
        return Rows(self.padded, np.pad(self.Y, ((0, 0), spare)), np.pad(self.weights, spare))  # type: ignore[arg-type]

    def standardised(self) -> tuple[Self, Units]:
        """The problem that the solver gets, which depends on the weights."""
        p = self.X.shape[1]
        if not self.standardize:
            return self, Units(np.zeros(p), np.ones(p))
        mean, sd = mean_and_sd(self.X, self.weights)
        units = Units(mean * self.intercept, np.where(sd > 0, sd, 1))
        X, padded = _pad(self.X)
        X -= units.shift
        X /= units.scale
        return self._replace(X=X, padded=padded, standardize=False, groups=None), units

    def run(self, program: Callable[..., Any], *shared: Any, own: tuple[Any, ...] = ()) -> Any:
        """`program(target, *own, *shared)` in float64, as NumPy arrays that lead with the targets.

        Args:
            program: A function of a `Target`, defined once so that it compiles once.
            *shared: Arguments for every target.
            own: Arguments that lead with the targets.
        """
        X, Y, weights = self.rows
        real = np.arange(X.shape[1]) < self.X.shape[1]
        common, each = (X, weights, real, shared), (Y, own)
        call = functools.partial(_compiled, program, self.intercept, common)
        with jax.enable_x64(True):
            if self.has_many_targets:
                return jax.tree.map(np.array, call(each))
            results = [call(take(each, index)) for index in range(len(self.Y))]
            return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def make_problem(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool, standardize: bool
) -> Problem:
    """Copy checked data into a problem."""
    X, padded = _pad(X)
    return Problem(X, np.atleast_2d(y.T), weights, intercept, standardize, padded)


def take(tree: Any, index: Any) -> Any:
    """Index every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def mean_and_sd(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and population sd, which is 0 if only rounding varies."""
    present = weights > 0
    centred, share = X[present], weights[present] / weights.sum()
    # About a real row a constant column is exactly zero, and no square overflows in its unit.
    anchor = centred[0].copy()
    centred -= anchor
    unit = np.maximum(centred.max(axis=0), -centred.min(axis=0))
    centred /= np.where(unit > 0, unit, 1)
    offset = share @ centred
    centred -= offset
    mean, sd = anchor + offset * unit, np.sqrt(share @ np.square(centred, out=centred)) * unit
    return mean, np.where(unit > ROUNDING * np.abs(mean), sd, 0)


def padded_shape(n: int, p: int) -> tuple[int, int]:
    """One shape for all small data, then powers of two, then at most 1/16 more on each side."""
    if n <= _SMALL[0] and p <= _SMALL[1]:
        return _SMALL
    bits = 1 if n * p <= _MEDIUM else 5
    return round_up(n, bits), round_up(max(p, 1), bits)


def round_up(size: int, bits: int) -> int:
    """The least number from `size` up that has this many significant bits."""
    step = 1 << max(size.bit_length() - bits, 0)
    return -(-size // step) * step


def _pad(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy of X, and the aligned array of zeros whose corner it is."""
    (n, p), padded = X.shape, aligned_zeros(padded_shape(*X.shape), float)
    padded[:n, :p] = X
    return padded[:n, :p], padded


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(program: Callable[..., Any], intercept: bool, common: Any, each: Any) -> Any:
    X, weights, real, shared = common

    def for_target(y: Array, own: tuple[Any, ...]) -> Any:
        return program(Target(X, y, weights, real, intercept), *own, *shared)

    return (for_target if each[0].ndim == 1 else jax.vmap(for_target))(*each)
