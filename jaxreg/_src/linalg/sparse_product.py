"""X times one vector that is mostly zeros, reading only the columns that it uses."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design, weighted
from jaxreg._src.linalg.ranking import largest

# XLA's CPU compiler makes one threaded kernel of this many columns, and stores none of them.
_GROUP = 16


def residual_of(design: Design, coef: Array) -> Array:
    """`y − X coef`, for all the rows as `Design.block` gives them.

    On a CPU this is no slower than a product with standardised blocks, even if no entry is zero.
    """
    (X, y, weights), (shift, low, unit), p = design.rows, design.x_units, len(coef)
    # In their own order, so that a group shares its cache lines. Padding has no coefficient.
    ids = jnp.pad(largest(coef != 0, p), (0, -p % _GROUP), constant_values=p).reshape(-1, _GROUP)
    table = jnp.stack([shift, low, 1 / unit, coef], axis=1).at[ids].get(mode="fill", fill_value=0)

    def term(id: Array, shift: Array, low: Array, scale: Array, value: Array) -> Array:
        column = lax.dynamic_index_in_dim(X, id, 1, keepdims=False, allow_negative_indices=False)
        return ((column - shift) - low) * scale * value

    def less_group(group: Array, residual: Array) -> Array:
        return residual - sum(map(term, ids[group], *table[group].T))

    groups = (jnp.count_nonzero(coef) + _GROUP - 1) // _GROUP
    residual: Array = lax.fori_loop(0, groups, less_group, design.y_units.standardise(y))
    return weighted(residual, weights)
