"""One factor from the rows, shared by a group of a sweep's lanes.

The weakest penalty's Hessian is the identity in the basis of its factor, where the penalty can be
made diagonal too. A stronger penalty then only shrinks each coordinate.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.factor import Factor, factorise
from jaxreg._src.linalg.floats import epsilon, ratio
from jaxreg._src.linalg.lanes import lane_max, select, when
from jaxreg._src.linalg.pencil import Spectrum

T = TypeVar("T")

# Refining so many takes twice as long as refining one.
_LANES = 16


class Inverse(NamedTuple):
    """One lane's pseudo-inverse, `root diag(filters) rootᵀ`."""

    factor: Factor
    filters: Array

    def solve(self, vector: Array) -> Array:
        """`vector @ H⁺`."""
        return Spectrum(self.factor.root, self.filters).solve(vector)

    @property
    def reach(self) -> Array:
        """The root of its diagonal."""
        return jnp.sqrt(jnp.sum(jnp.square(self.factor.root) * self.filters, axis=1))


def next_group(waiting: Array, strengths: Array, size: int) -> Array:
    """The weakest lanes that wait, in order, and then others if those are too few."""
    return jnp.lexsort((strengths, ~waiting))[:size]


def served_by_first(waiting: Array, strengths: Array, factor: Factor) -> tuple[Array, Array]:
    """Which of a group the first lane's factor serves, and their penalties' relative excess."""
    # A stronger penalty magnifies the diagonal's rounding, and may restore a dropped direction.
    excess = ratio(strengths - strengths[0], strengths[0])
    served = (excess == 0) | ((excess < epsilon(factor.root) ** -0.27) & (factor.nullity == 0))
    served = (served & waiting).at[0].set(True)
    return served, jnp.where(served, excess, 0)


def redo(
    pending: Array,
    hessian: tuple[Design, Array, Array | None],
    strengths: Array,
    compute: Callable[[Array, Inverse], T],
    results: T,
) -> T:
    """Replace row `i` of `results` by `compute(i, inverse)` for each pending `i`.

    The `hessian` is the design, its Gram matrix, and the precision that the strengths multiply.
    A `vmap` takes the same groups throughout, so many targets share their factors.
    """
    design, gram, precision = hessian

    def alone() -> T:
        own = None if precision is None else strengths[0] * precision
        found = compute(jnp.int32(0), Inverse(factorise(design, gram, own), jnp.ones_like(gram[0])))
        return jax.tree.map(lambda leaf: leaf[None], found)

    def replace_group(state: tuple[Array, T]) -> tuple[Array, T]:
        assert precision is not None
        waiting, done = state
        lanes = next_group(waiting, strengths, _LANES)
        weakest = strengths[lanes[0]] * precision
        factor = factorise(design, gram, weakest)
        served, excess = served_by_first(waiting[lanes], strengths[lanes], factor)
        shares, rotation = symmetric.eigh(symmetric.times(factor.root.T, weakest) @ factor.root)
        factor = factor._replace(root=factor.root @ rotation)

        def of_lane(index: Array, excess: Array) -> T:
            return compute(index, Inverse(factor, 1 / (1 + excess * shares)))

        def merge(rows: Array, new: Array) -> Array:
            return rows.at[lanes].set(select(served, new, rows[lanes]))

        found = jax.vmap(of_lane)(jnp.where(served, lanes, lanes[0]), excess)
        return waiting.at[lanes].min(~served), jax.tree.map(merge, done, found)

    def in_groups() -> T:
        start = lane_max(pending), results
        return lax.while_loop(lambda state: state[0].any(), replace_group, start)[1]

    # The branch keeps XLA from hoisting the loop's set-up into the common path.
    return when(pending, alone if len(strengths) == 1 else in_groups, results)
