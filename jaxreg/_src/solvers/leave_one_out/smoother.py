"""Fitted values and leverages for every lane of a sweep.

Both are a product of the lanes' filters with the rows. The filters are smooth in the penalty, so a
few combinations of the lanes give all of them, and only those need meet the rows.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.lanes import lane_max
from jaxreg._src.linalg.pencil import Spectrum
from jaxreg._src.solvers.leave_one_out.accuracy import tolerance

# The numbers of combinations to try. Each is another branch to compile.
_RANKS = (16, 40)


class Smoother(NamedTuple):
    """A spectrum whose filters are `mixture @ combinations`, to within `error`."""

    spectrum: Spectrum
    ranks: tuple[int, ...] = ()
    choice: Array | int = 0  # the index of the rank to use, or one past for the filters themselves
    mixture: Array | None = None
    combinations: Array | None = None
    error: Array | float = 0.0

    def apply(self, X: Array, projection: Array) -> tuple[Array, Array]:
        """`(k, rows)` each, from standardised rows and from `Xᵀy` in the spectrum's basis."""
        branches = [*(partial(self._at_rank, rank) for rank in self.ranks), partial(self.in_full)]
        both: tuple[Array, Array] = lax.switch(
            self.choice, branches, X @ self.spectrum.basis, projection
        )
        return both

    def in_full(self, U: Array, projection: Array) -> tuple[Array, Array]:
        """The same without the combinations, from rows that are in that basis already."""
        filters = self.spectrum.filters
        return (filters * projection) @ U.T, filters @ jnp.square(U).T

    def _at_rank(self, rank: int, U: Array, projection: Array) -> tuple[Array, Array]:
        assert self.mixture is not None
        assert self.combinations is not None
        mixture, few = self.mixture[:, :rank], self.combinations[:rank]
        # With the target in both factors, a batch of targets keeps its axis first, untransposed.
        size = jnp.abs(projection).max() + jnp.finfo(U.dtype).tiny
        fitted = (size * mixture) @ ((few * (projection / size)) @ U.T)
        return fitted, mixture @ (few @ jnp.square(U).T)


def compress(spectrum: Spectrum) -> Smoother:
    """Find the combinations, where there are enough lanes and columns to gain by them."""
    basis, filters, norms = spectrum
    ranks = tuple(rank for rank in _RANKS if 2 * rank <= min(len(filters), len(basis) // 4))
    if not ranks:
        return Smoother(spectrum)
    filters = jnp.where(jnp.isfinite(filters), filters, 0)
    shrinkage = filters * norms  # Each is from 0 to 1.
    _, singular, directions = lapack.svd(shrinkage.T, full_matrices=False)
    errors = singular[jnp.array(ranks)]
    choice = lane_max(jnp.sum(~(errors < tolerance(basis)), dtype=jnp.int32))
    directions = directions[: ranks[-1]]
    error = jnp.append(errors, 0)[choice]
    return Smoother(spectrum, ranks, choice, directions.T, directions @ filters, error)
