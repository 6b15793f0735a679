"""Making rows of weight zero harmless, whatever they hold."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.densities.density_checks import LIKELIHOODS
from jaxreg._src.inputs import Data


def mask_unweighted_rows(likelihood: Any, data: Data) -> tuple[Any, Data]:
    """Overwrite the rows of weight zero, so that no NaN reaches a value or gradient.

    X becomes zero there. y and the likelihood's per-row leaves take a value from a
    weighted row, which is valid under any likelihood.
    """
    if data.weights is None:
        return likelihood, data
    used = data.weights != 0
    y = _overwrite(data.y, ~used, used)

    stale = ~used
    if type(likelihood) not in LIKELIHOODS:
        # A user's leaf may have length n by chance, so only rows that do harm change.
        stale &= ~jnp.isfinite(likelihood.log_prob(y, jnp.zeros_like(y)))

    def mask(leaf: Any) -> Any:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        per_row = is_float and jnp.shape(leaf)[:1] == y.shape
        return _overwrite(leaf, stale, used) if per_row else leaf

    X = jnp.where(used[:, None], data.X, 0)
    return jax.tree.map(mask, likelihood), Data(X, y, jnp.where(used, data.weights, 0))


def _overwrite(rows: Array, stale: Array, used: Array) -> Array:
    """Replace the stale rows by the largest of the used ones."""
    stale, used = (jnp.expand_dims(m, range(1, rows.ndim)) for m in (stale, used))
    # A reduction, unlike indexing, needs no gather when the rows are sharded.
    candidates = jnp.where(used, jax.lax.stop_gradient(rows), -jnp.inf)
    largest = jnp.max(candidates, axis=0, keepdims=True, initial=-jnp.inf)
    return jnp.where(stale, jnp.where(jnp.isfinite(largest), largest, 1), rows)
