"""A tableau on some of the columns of wide data, whose inactive ones can be exchanged."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack, symmetric
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.floats import epsilon
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.sparse.tableau import is_active

_LEAST_CAPACITY, _LEAST_INTAKE = 192, 96
_GROWTH = 3.25


class WorkingSet(NamedTuple):
    """Columns of unit norm, each in a slot."""

    ids: Array  # (m,), p for an empty slot
    rows: Array  # (m, n), the columns themselves
    matrix: Array  # (m, m), their tableau

    @property
    def active(self) -> Array:
        """Which slots have a coefficient."""
        return is_active(jnp.diagonal(self.matrix))

    def taken(self, values: Array, fill: float = 0) -> Array:
        """Of one value for each column of X, the one for each slot."""
        return values.at[self.ids].get(mode="fill", fill_value=fill)


def capacities(rank: int, p: int, growth: float = _GROWTH) -> list[tuple[int, int]]:
    """Growing pairs of capacity and intake per round. The last holds any LASSO solution."""
    intake = min(max(rank // 4, _LEAST_INTAKE), p)
    sizes = [(rank + intake, intake)]
    # A round costs the square of its capacity, and each size compiles anew. So they are few, and
    # are spaced from the last one down, which leaves no long jump before it.
    while sizes[0][0] >= (2 if len(sizes) == 1 else growth) * _LEAST_CAPACITY:
        capacity = max(int(sizes[0][0] / growth), _LEAST_CAPACITY)
        sizes.insert(0, (capacity, max(capacity // 4, _LEAST_INTAKE)))
    return sizes


def empty(y: Array) -> WorkingSet:
    """A set with no slots."""
    return WorkingSet(jnp.zeros(0, jnp.int32), y[None][:0], jnp.zeros((0, 0), y.dtype))


def grow(working: WorkingSet, capacity: int, p: int) -> WorkingSet:
    """The set with empty slots added."""
    extra = (0, capacity - len(working.ids))
    return WorkingSet(
        jnp.pad(working.ids, extra, constant_values=p),
        jnp.pad(working.rows, (extra, (0, 0))),
        jnp.pad(working.matrix, extra),
    )


def fetch(features: Array, scale: Array, ids: Array) -> Array:
    """For `swap`: these rows of `Xᵀ`, times their scales."""
    own = scale.at[ids].get(mode="fill", fill_value=0)
    return features.at[ids].get(mode="clip") * own[:, None]


def correlations(features: Array, residuals: Array) -> Array:
    """`residuals @ X`, from `Xᵀ`."""
    # XLA multiplies X by a few vectors three times as fast in this order, if held to it.
    products: Array = lax.optimization_barrier(features @ lax.optimization_barrier(residuals.T))
    return products.T


def swap(
    working: WorkingSet,
    urgency: Array,
    intake: int,
    fetch: Callable[[Array], Array],
    ridge: Array | None = None,
    *,
    active: Array | None = None,
) -> WorkingSet:
    """Give the least urgent slots to the most urgent columns, and extend the tableau to them.

    `fetch(ids)` gives columns as rows, and zeros for an id of p. `ridge` adds to their squared
    norms. Pass `active` if a larger ridge keeps the diagonal from showing it.
    """
    matrix, p = working.matrix, len(urgency)
    active = working.active if active is None else active
    urgency = jnp.clip(urgency, -1e30, 1e30)
    slots = largest(jnp.where(active, -jnp.inf, -working.taken(urgency, -jnp.inf)), intake)
    staying = working.ids.at[slots].set(p)
    urgency = urgency.at[staying].set(-jnp.inf, mode="drop")
    ids = largest(urgency, intake)
    ids = jnp.where(urgency[ids] > -jnp.inf, ids, p)
    incoming = fetch(ids)

    def placed(old: Array, new: Array) -> Array:
        return old.at[slots].set(new, mode="promise_in_bounds")

    rows = placed(working.rows, incoming)
    gram = incoming @ rows.T
    against_active = jnp.where(active, gram, 0)
    swept = against_active @ matrix
    among_new = gram[:, slots] + swept @ against_active.T
    # On collinear columns, each exchange would multiply any asymmetry by a hundred.
    among_new = (among_new + among_new.T) / 2
    if ridge is not None:
        among_new += jnp.diag(ridge.at[ids].get(mode="fill", fill_value=0))
    edge = (jnp.where(active, 0, gram) - swept).at[:, slots].set(among_new)
    # Scattered entry by entry: to scatter whole columns, XLA would transpose the tableau twice.
    across = jnp.arange(len(matrix), dtype=jnp.int32)
    matrix = placed(matrix, edge).at[across, slots[:, None]].set(edge, mode="promise_in_bounds")
    return WorkingSet(placed(staying, ids), rows, matrix)


def refreshed(working: WorkingSet, ridge: Array | None = None) -> WorkingSet:
    """The set, with its tableau made afresh from the columns if it has drifted from them.

    A `swap` multiplies by an inverse, whose rounding builds up on collinear columns. In float32,
    that would soon leave the rest of the work to Newton steps, at a hundred times the cost.
    Float64 needs this too seldom to repay compiling it.
    """
    if epsilon(working.matrix) < 1e-10:
        return working
    (_, rows, matrix), active = working, working.active
    own = 0 if ridge is None else working.taken(ridge)

    def afresh() -> Array:
        identity = jnp.eye(len(rows), dtype=rows.dtype)
        gram = rows @ rows.T + own * identity
        lower = symmetric.cholesky(jnp.where(active[:, None] & active, gram, identity))
        sides = jnp.where(active, -identity, gram * active[:, None])
        half = lapack.triangular_solve(lower, sides, left_side=True, lower=True)
        fresh = jnp.where(active[:, None] | active, 0, gram) - half.T @ half
        return jnp.where(jnp.isfinite(jnp.trace(fresh)), fresh, matrix)

    probe = irregular(matrix)
    image = probe @ matrix
    point = jnp.where(active, -image, probe)
    missed = rows @ (point @ rows) + own * point - jnp.where(active, probe, image)
    has_drifted = jnp.abs(missed).max() > epsilon(missed) ** 0.4
    return working._replace(matrix=when(has_drifted, afresh, matrix))
