"""The evidence for one noise scale and one prior scale, from the spectrum of X.

After one decomposition each evaluation is O(p), as in Bishop's section 3.5.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.densities.special import LOG_2PI
from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design, gram_moments
from jaxreg._src.linalg.floats import epsilon, ratio
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import data_triangle


class Spectrum(NamedTuple):
    """X and y on the singular vectors of X, with all columns in one unit."""

    values: Array  # the squared singular values
    shares: Array  # the squared component of y on each
    rss: Array  # what is left of ‖y‖²


def decompose(design: Design) -> Spectrum:
    """From the smaller Gram matrix where that resolves it, and otherwise from the rows."""
    n, p = design.shape
    relative = design.x_units.unit / design.x_units.unit.max()
    spectrum, trusted = (_from_gram if p < n else _from_kernel)(design, relative)
    return when(~trusted & design.finite, lambda: _from_rows(design, relative), spectrum)


def log_evidence(design: Design, spectrum: Spectrum, noise: Array, scale: Array) -> Array:
    """`log p(y)` under `Normal(scale=noise)` and a centred `Normal(scale=scale)` prior."""
    signal = spectrum.values * jnp.square(scale * design.x_units.unit.max() / noise)
    squares = spectrum.rss + jnp.sum(spectrum.shares / (1 + signal))
    deviance = (
        (design.total - design.intercept) * (LOG_2PI + 2 * jnp.log(noise))
        + design.intercept * jnp.log(design.total)
        + jnp.log1p(signal).sum()
        + squares * jnp.exp(2 * (jnp.log(design.y_units.unit) - jnp.log(noise)))
    )
    return -deviance / 2


def with_least_noise(design: Design, spectrum: Spectrum) -> Spectrum:
    """Leave a residual where X fits y exactly with rows to spare, as repeated rows let it.

    The evidence would otherwise rise until the noise was below what a fit can resolve.
    """
    values, shares, rss = spectrum
    floor = epsilon(rss) ** 1.2
    rank = jnp.sum(values > floor * values.max(), dtype=rss.dtype)
    spare = design.total - design.intercept - rank > 0.5
    least = jnp.where(spare, floor * (rss + shares.sum()), 0)
    return spectrum._replace(rss=jnp.maximum(rss, least))


def _resolves(small: Array, large: Array) -> Array:
    """Whether a Gram matrix keeps half the digits of `small`, when it also holds `large`."""
    return small >= epsilon(large) ** 0.45 * large


def _from_gram(design: Design, relative: Array) -> tuple[Spectrum, Array]:
    gram, _, cross, target = gram_moments(design)
    assert gram is not None
    values, vectors = lapack.eigh(gram * relative * relative[:, None], symmetrize_input=False)
    shares = ratio(jnp.square((cross * relative) @ vectors), values)
    rss = target - shares.sum()
    trusted = _resolves(values[0], values[-1]) & _resolves(rss, target)
    return Spectrum(values, shares, rss), trusted


def _from_kernel(design: Design, relative: Array) -> tuple[Spectrum, Array]:
    y, kernel = design.block(design.rows)[1], row_products(design, relative)
    values, vectors = lapack.eigh(kernel, symmetrize_input=False)
    real = jnp.arange(len(y)) >= len(y) - design.most_rank
    trusted = jnp.all(_resolves(values, values[-1]) | ~real)
    shares = jnp.where(real, jnp.square(y @ vectors), 0)
    return Spectrum(jnp.where(real, values, 0), shares, jnp.zeros_like(y[0])), trusted


def _from_rows(design: Design, relative: Array) -> Spectrum:
    n, p = design.shape
    if p < n:
        root = data_triangle(design)
        X, y, rss = root[:p, :p] * relative, root[:p, p], jnp.square(root[p, p])
    else:
        X, y = design.block(design.rows)
        X, rss = X * relative, jnp.zeros_like(y[0])
    # With the longest columns first, the SVD also resolves what the shortest ones add.
    order = jnp.argsort(column_squares(X), descending=True)
    left, singular, _ = lapack.svd(X[:, order], full_matrices=False)
    return Spectrum(jnp.square(singular), jnp.square(y @ left), rss)
