"""The columns that a sparse fit uses and those closest to entering, in standard units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Units, gram_of_columns
from jaxreg._src.linalg.floats import ratio
from jaxreg._src.linalg.padding import first_to_hold, sizes_up_to
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.gradient.objective import Objective

MOST_COLUMNS = 1024
# A copy of at most this share of the columns takes little room, and soon pays for its making.
_COPIED_SHARE = 1 / 6


def capacity(X: Array, l2: Array | None) -> int:
    """The most columns in a step. Only a ridge term can keep more of them than there are rows."""
    n, p = X.shape
    return min(p, (n if l2 is None else 3 * n) + 32, MOST_COLUMNS)


def most_urgent(coef: Array, pull: Array, l1: Array, most: int) -> tuple[Array, Array]:
    """The `most` columns, those in use first, and how many of them the next step should see."""
    pressure = jnp.minimum(ratio(jnp.abs(pull), l1), 1e30)  # Below a column in use.
    urgency, used = jnp.where(coef != 0, jnp.inf, pressure), jnp.count_nonzero(coef)
    # Far from the optimum, many more columns want to enter than ever will.
    count = jnp.minimum(jnp.sum(urgency > 0.9), used + used // 2 + 24)
    return largest(urgency, most), count


class Shortlist(NamedTuple):
    """It stands in for X. Its vectors have an entry for each of `ids`, zero unless `live`."""

    objective: Objective
    ids: Array  # the most urgent first
    choice: Array  # which of the `_sizes` is live
    copy: Array  # of the first few columns, which spares reading X while they are enough

    @property
    def width(self) -> Array:
        """How many columns are live."""
        return jnp.array(_sizes(len(self.ids)), jnp.int32)[self.choice]

    @property
    def live(self) -> Array:
        """Which of `ids` may move."""
        return jnp.arange(len(self.ids)) < self.width

    @property
    def left_out(self) -> Array:
        """Which of all the columns may not."""
        return jnp.ones(self.objective.unit.shape, bool).at[self.ids].set(~self.live)

    def take(self, vector: Array) -> Array:
        """The live entries of a vector over all the columns."""
        return jnp.where(self.live, vector[self.ids], 0)

    def spread(self, vector: Array) -> Array:
        """The transpose of `take`."""
        return jnp.zeros_like(self.objective.unit).at[self.ids].set(vector)

    def times(self, coef: Array) -> Array:
        """`X @ coef`."""
        objective, copied = self.objective, self.copy.shape[1]
        return self._either(
            lambda: self.copy @ coef[:copied],
            lambda: objective.effect(jnp.append(self.spread(coef) / objective.unit, 0)),
        )

    def correlate(self, rows: Array) -> Array:
        """`rows @ X`."""
        objective, spare = self.objective, len(self.ids) - self.copy.shape[1]
        product = self._either(
            lambda: jnp.pad(rows @ self.copy, (0, spare)),
            lambda: (objective.pull_back(rows)[:-1] / objective.unit)[self.ids],
        )
        return jnp.where(self.live, product, 0)

    def gram(self, shares: Array) -> Array:
        """Of the columns under weights that sum to one, about their mean under those."""
        objective, one = self.objective, jnp.ones_like(shares[0])
        mean = self.correlate(shares) * objective.intercept

        def of_first(size: int) -> Array:
            if size <= self.copy.shape[1]:
                X, ids = self.copy, jnp.arange(size)
                units = Units(jnp.zeros_like(mean), mean, jnp.ones_like(mean))
            else:
                X, ids = objective.X, self.ids[:size]
                units = objective.units._replace(low=self.spread(mean) * objective.unit)
            design = Design(Rows(X, shares, shares), units, Units(one, one, one), one, False)
            return jnp.pad(gram_of_columns(design, ids), (0, len(self.ids) - size))

        gram: Array = lax.switch(self.choice, [partial(of_first, s) for s in _sizes(len(self.ids))])
        return gram

    def _either(self, from_copy: Callable[[], Array], from_all: Callable[[], Array]) -> Array:
        copied = self.copy.shape[1]
        if copied in (0, len(self.ids)):
            return from_copy() if copied else from_all()
        product: Array = lax.cond(self.width <= copied, from_copy, from_all)
        return product


def make_shortlist(objective: Objective, ids: Array, count: Array) -> Shortlist:
    """The list of these columns, with at least the first `count` of them live."""
    sizes, units = _sizes(len(ids)), objective.units
    choice = first_to_hold(sizes, count)
    copied = max((size for size in sizes if size <= _COPIED_SHARE * len(units.unit)), default=0)
    copy = Units(*(part[ids[:copied]] for part in units)).standardise(objective.X[:, ids[:copied]])
    return Shortlist(objective, ids, choice, jnp.where(objective.weights[:, None] > 0, copy, 0))


def _sizes(most: int) -> list[int]:
    """How many columns may be live."""
    return sizes_up_to(most, 1 / 8, 1 / 4, 1 / 2)
