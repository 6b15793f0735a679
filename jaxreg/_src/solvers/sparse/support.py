"""Linear systems on the non-zero coefficients: `(X_SᵀX_S + l2) x = vector`."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.design import Design, Moments, gram_of_columns
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import lane_max, when
from jaxreg._src.linalg.padding import first_to_hold, sizes_up_to
from jaxreg._src.linalg.ranking import largest
from jaxreg._src.solvers.sparse.problem import most_gathered

_SPARE_COLUMNS = 32


def solve_on(
    design: Design,
    moments: Moments,
    support: Array,
    l2: Array,
    vector: Array,
    *,
    is_sparse: bool = False,
    is_rare: bool = False,
) -> Array:
    """Solve on the support, at a cost that follows its size. The result is zero elsewhere.

    The matrix is damped by a rounding error. Along a direction in which it is singular, the result
    is thus modest if the system is consistent and very long if not.

    `is_sparse` promises a support of about the number of rows at most, which takes less memory.
    `is_rare` gives up some speed to compile sooner.
    """
    n, p = design.shape
    most = min(p, n + _SPARE_COLUMNS) if is_sparse else most_gathered(design)
    most = most if moments.gram is None else p
    sizes = sizes_up_to(most, 1 / 3) if is_rare else sizes_up_to(most, 1 / 8, 1 / 2)
    scale = support * inverse_root(moments.norms + l2)
    ids = largest(support, most)
    gathered = [partial(_gathered, design, moments, size, not is_rare) for size in sizes]
    choice = first_to_hold(sizes, support.sum())
    solved = lax.switch(choice, gathered, ids, scale[ids], (scale * vector)[ids])
    result = scale * jnp.zeros_like(vector).at[ids].set(solved)
    if most == p or is_sparse:
        return result
    overflow = partial(_woodbury, design, moments, support, l2, jnp.where(support, vector, 0))
    return when(lane_max(support.sum() > most), overflow, result)


def _gathered(
    design: Design, moments: Moments, size: int, tiled: bool, ids: Array, scale: Array, rhs: Array
) -> Array:
    """Solve on the first `size` of the columns `ids`, with the matrix scaled to a unit diagonal."""
    chosen = ids[:size]
    if moments.gram is None:
        block = gram_of_columns(design, chosen, tiled=tiled)
    else:
        block = moments.gram[chosen][:, chosen]
    block = jnp.where(jnp.eye(size, dtype=bool), 1, symmetric.rescale(block, scale[:size]))
    lower = _damped_cholesky(block)
    solved = _refined(
        lambda vector: symmetric.cholesky_solve(lower, vector[None])[0],
        lambda x: x @ block,
        rhs[:size],
    )
    return jnp.pad(solved, (0, len(ids) - size))


def _woodbury(design: Design, moments: Moments, support: Array, l2: Array, vector: Array) -> Array:
    """For an elastic net with many more non-zeros than rows, through an n × n system."""
    ridge = jnp.where(support, jnp.maximum(l2, epsilon(l2) ** 0.75 * moments.norms), 0)
    root = inverse_root(ridge)
    Z = design.block(design.rows)[0] * root  # In these units the ridge is about one.
    kernel, scale = symmetric.equilibrate(Z @ Z.T + jnp.eye(len(Z), dtype=Z.dtype))
    lower = _damped_cholesky(kernel)

    def solve(rhs: Array) -> Array:
        return rhs - scale * symmetric.cholesky_solve(lower, (scale * (Z @ rhs))[None])[0] @ Z

    return root * _refined(solve, lambda x: (Z @ x) @ Z + l2 * root * root * x, root * vector)


def _damped_cholesky(matrix: Array) -> Array:
    """The factor of a unit-diagonal matrix, under the least damping that lets it succeed."""

    def failed(state: tuple[Array, Array]) -> Array:
        return jnp.isnan(state[0][-1, -1]) & (state[1] < 1)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = state[1]
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return symmetric.cholesky(matrix + damping * identity), 30 * damping

    start = jnp.full_like(matrix, jnp.nan), jnp.asarray(8 * epsilon(matrix), matrix.dtype)
    return lax.while_loop(failed, attempt, start)[0]


def _refined(solve: Callable[[Array], Array], times: Callable[[Array], Array], rhs: Array) -> Array:
    """Solve, then solve again for the residuals, which undoes the damping where it can be."""
    result: Array = lax.fori_loop(0, 3, lambda _, x: x + solve(rhs - times(x)), jnp.zeros_like(rhs))
    return result
