"""What `vmap` over one prior scale means for the evidence.

Each posterior has a root of its own, at O(p³). The evidence needs only a determinant, which for a
whole sweep comes from one spectrum; under `jit` the roots are then dropped unless they are used.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg._src.bayes import spectrum
from jaxreg._src.linalg.curvature import spread_of
from jaxreg._src.linalg.design import Design, gram_moments
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import valued
from jaxreg._src.linalg.spread import Spread, log_positive
from jaxreg._src.precision import highest_precision
from jaxreg._src.solvers import direct

# With fewer columns, the spectrum takes longer to compile than the roots take to run.
_MIN_COLUMNS = 32

Determinant = tuple[Array, Array]  # a spread's `log_gain` and `nullity`


def share_spectrum(spread: Spread, design: Design, l2: Array | None, level: Array) -> Spread:
    """The same spread, of these rows and this penalty, whose level has the precision `level`."""
    if l2 is None or l2.ndim > 0 or design.shape[1] < _MIN_COLUMNS:
        return spread
    own = spread.log_gain, spread.nullity
    log_gain, nullity = _determinant(*lax.stop_gradient((design, l2, level, own)))
    return dataclasses.replace(spread, log_gain=valued(log_gain, spread.log_gain), nullity=nullity)


@custom_vmap
def _determinant(design: Design, l2: Array, level: Array, own: Determinant) -> Determinant:
    return own


@_determinant.def_vmap
@highest_precision
def _determinants(
    size: int, batched: list[Any], design: Design, l2: Array, level: Array, own: Determinant
) -> tuple[Determinant, Any]:
    if any(jax.tree.leaves(batched[0])) or not batched[1]:
        return own, batched[3]
    unit = design.x_units.unit.max()
    signal = spectrum.decompose(design).values * jnp.square(unit / jnp.sqrt(l2))[:, None]
    proper = jnp.log1p(signal).sum(axis=1), jnp.zeros(size, jnp.int32)

    def unpenalised() -> Determinant:
        moments = None if direct.is_wide(design.shape, None) else gram_moments(design)
        free = spread_of(design.rows, jnp.zeros_like(unit), design, moments)
        log_gain = free.log_gain - log_positive(design.total * design.intercept)
        return jnp.full(size, log_gain), jnp.full(size, free.nullity)

    log_gain, nullity = when(l2 == 0, unpenalised, proper)
    return (log_gain + log_positive(level), nullity), (True, True)
