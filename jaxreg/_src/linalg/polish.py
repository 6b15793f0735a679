"""Corrections from the rows, for solutions that were found from the Gram matrix.

That matrix's rounding costs twice the digits that a QR factorisation loses. A residual computed
from the rows wins them back, for all lanes in one pass. `refine` is exact, but six times the work.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.factor import resolved_inflation
from jaxreg._src.linalg.floats import epsilon, ratio, worst
from jaxreg._src.linalg.lanes import select, when
from jaxreg._src.linalg.pencil import Pencil, trusted_amplification

_MAX_PASSES = 5


class Lanes(NamedTuple):
    """A solution for each strength."""

    coef: Array  # (k, p)
    rss: Array
    rough: Array


def _most_inflation(coef: Array) -> float:
    """The rest is left to `refine`, which is exact. A float32 sweep would need it too often."""
    if epsilon(coef) > 1e-10 and len(coef) > 1:
        return resolved_inflation(coef)
    return trusted_amplification(coef, len(coef))


def polish(design: Design, pencil: Pencil, start: Lanes, vectors: Array | None = None) -> Lanes:
    """Correct the rough lanes. One that is beyond this, or does not converge, stays rough.

    The right-hand side is `Xᵀy`, or else the `vectors`, and then `rss` means nothing.
    """

    def correct(old: Lanes) -> Lanes:
        def sums(X: Array, y: Array) -> tuple[Array, Array]:
            residual = (y if vectors is None else 0) - old.coef @ X.T
            return residual @ X, jnp.square(residual).sum(axis=1)

        slope, rss = design.sum(sums)
        slope += (0 if vectors is None else vectors) - pencil.penalty(old.coef)
        step = pencil.solve(slope)
        rss -= jnp.vecdot(step, slope + pencil.penalty(2 * old.coef + step))
        # The first correction's relative size is also about the factor by which a pass gains.
        change = ratio(*(worst(pencil.size * part, axis=1) for part in (step, old.coef)))
        new = Lanes(old.coef + step, jnp.maximum(rss, 0), ~(change < epsilon(step) ** 0.4))
        return select(old.rough, new, old)

    def run() -> Lanes:
        # A null direction would seem to converge, and the probe may all but miss one.
        within = pencil.inflation() < _most_inflation(start.coef)
        within &= jnp.isfinite(pencil.amplification)
        end, _ = lax.while_loop(
            lambda state: state[0].rough.any() & (state[1] < _MAX_PASSES),
            lambda state: (correct(state[0]), state[1] + 1),
            (start._replace(rough=start.rough & within), 0),
        )
        return select(within, end, start)

    return when(start.rough, run, start)
