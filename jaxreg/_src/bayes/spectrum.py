"""The evidence for one noise scale and one prior scale, from the spectrum of X.

After one decomposition each evaluation is O(p), as in Bishop's section 3.5.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.densities.special import LOG_2PI
from jaxreg._src.linalg import bidiagonal, lapack, symmetric
from jaxreg._src.linalg.bidiagonal import Pair
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design, Moments, gram_moments
from jaxreg._src.linalg.floats import epsilon, ratio
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import data_triangle, triangle, triangle_from_gram
from jaxreg._src.solvers import turns
from jaxreg._src.solvers.pieces import factors_that_fit

# Up to here, a batch is made bidiagonal faster than LAPACK diagonalises each of its matrices.
_FEW_COLUMNS = 24
# Up to this many numbers in X, a way around their QR would gain less than it takes to compile.
_QUICK_QR = 2**15


class Spectrum(NamedTuple):
    """X and y on the singular vectors of X, with all columns in one unit.

    Or, given `left`, on bases in which X is bidiagonal and y has only a first component.
    """

    values: Array  # the squared singular values
    shares: Array  # the squared component of y on each
    rss: Array  # what is left of ‖y‖²
    left: Array | None = None  # the squared entries beside `values`


def decompose(design: Design, *, among_many: bool = False) -> Spectrum:
    """From the smaller Gram matrix where that resolves it, and otherwise by an SVD."""
    n, p = design.shape
    relative = design.x_units.unit / design.x_units.unit.max()
    moments = gram_moments(design) if p < n else None
    spectrum, trusted = (
        _from_gram(moments, relative, among_many) if moments else _from_kernel(design, relative)
    )
    zeros = jax.tree.map(jnp.zeros_like, spectrum.left)
    by_svd = partial(_by_svd, design, moments, relative)
    if moments:  # Each target has a triangle of its own.
        by_svd = partial(turns.in_cache, by_svd, design.rows, factors_that_fit(design.rows.X))
    return when(~trusted & design.finite, lambda: by_svd()._replace(left=zeros), spectrum)


def log_evidence(
    design: Design, spectrum: Spectrum, floor: Array, noise: Array, scale: Array
) -> Pair:
    """`log p(y)` under `Normal(scale=noise)` and a centred `Normal(scale=scale)` prior.

    The second value is the one to maximise: its rss is at least `floor`. Two derivatives in the
    scales are exact.
    """
    log_t = 2 * jnp.log(scale * design.x_units.unit.max() / noise)
    log_gain, shrunk = _under_signal(spectrum, log_t)
    deviance = (
        (design.total - design.intercept) * (LOG_2PI + 2 * jnp.log(noise))
        + design.intercept * jnp.log(design.total)
        + log_gain
    )
    precision = jnp.exp(2 * (jnp.log(design.y_units.unit) - jnp.log(noise)))
    exact, floored = (
        -(deviance + (rss + shrunk) * precision) / 2
        for rss in (spectrum.rss, jnp.maximum(spectrum.rss, floor))
    )
    return exact, floored


def _under_signal(spectrum: Spectrum, log_t: Array) -> Pair:
    """`log det(I + t XXᵀ)`, and what `yᵀ(I + t XXᵀ)⁻¹y` adds to the rss.

    Each is a Taylor polynomial in `log_t`, so that one forward pass serves both scales.
    """
    values, shares, _, left = spectrum
    here, one = lax.stop_gradient(log_t), jnp.ones_like(log_t)

    def signal_at(log_t: Array) -> Array:
        slopes = values if left is None else bidiagonal.pivot_slopes(values, left, log_t)
        return jnp.exp(log_t) * slopes

    def expand(*terms: Array) -> Array:
        value, slope, bend = (term.sum() for term in terms)
        return value + (log_t - here) * (slope + (log_t - here) * bend / 2)

    (signal, slope), (_, bend) = jax.jvp(
        lambda x: jax.jvp(signal_at, (x,), (one,)), (here,), (one,)
    )
    # Autodiff would square the signal, which overflows far from the optimum.
    slope, bend, kept = (term / (1 + signal) for term in (slope, bend, shares))
    return (
        expand(jnp.log1p(signal), slope, bend - slope * slope),
        expand(kept, -kept * slope, kept * (2 * slope * slope - bend)),
    )


def least_rss(design: Design, spectrum: Spectrum) -> Array:
    """Leave a residual where X fits y exactly with rows to spare, as repeated rows let it.

    The evidence would otherwise rise until the noise was below what a fit can resolve.
    """
    values, shares, rss, _ = spectrum
    floor = epsilon(rss) ** 1.2
    rank = jnp.sum(values > floor * values.max(), dtype=rss.dtype)
    spare = design.total - design.intercept - rank > 0.5
    return jnp.where(spare, floor * (rss + shares.sum()), 0)


def _margin(like: Array) -> float:
    """A Gram matrix keeps half the digits of what is this small beside its largest part."""
    return float(epsilon(like) ** 0.45)


def _from_gram(moments: Moments, relative: Array, among_many: bool) -> tuple[Spectrum, Array]:
    gram, norms, cross, target = moments
    assert gram is not None
    gram, cross, margin = symmetric.rescale(gram, relative), cross * relative, _margin(gram)
    if among_many and len(gram) <= _FEW_COLUMNS:
        values, left, trusted = bidiagonal.reduce(gram, cross, margin)
        squares = jnp.zeros_like(cross).at[0].set(cross @ cross)
    else:
        # Each constant column has an eigenvalue that is known to be zero.
        values, squares, trusted = _diagonalise(gram, cross, jnp.sum(norms == 0))
        left = None
    shares = ratio(squares, values)
    rss = target - shares.sum()
    return Spectrum(values, shares, rss, left), trusted & (rss >= margin * target)


def _from_kernel(design: Design, relative: Array) -> tuple[Spectrum, Array]:
    y, kernel = design.block(design.rows)[1], row_products(design, relative)
    values, shares, trusted = _diagonalise(kernel, y, len(y) - design.most_rank)
    return Spectrum(values, shares, jnp.zeros_like(y[0])), trusted


def _diagonalise(matrix: Array, vector: Array, nullity: Array | int) -> tuple[Array, Array, Array]:
    """The eigenvalues, the vector's squared components, and whether the former are resolved."""
    values, vectors = symmetric.eigh(matrix)
    real = jnp.arange(len(values)) >= nullity
    trusted = jnp.all((values >= _margin(values) * values[-1]) | ~real)
    return jnp.where(real, values, 0), jnp.where(real, jnp.square(vector @ vectors), 0), trusted


def _by_svd(design: Design, moments: Moments | None, relative: Array) -> Spectrum:
    n, p = design.shape
    if moments:
        # If uneven units were the only trouble, Cholesky spares a QR of the rows.
        limit, is_large = 1 / _margin(relative), n * p > _QUICK_QR
        root = triangle_from_gram(design, moments, limit) if is_large else data_triangle(design)
        X, y, rss = root[:p, :p] * relative, root[:p, p], jnp.square(root[p, p])
    else:
        X, y = design.block(design.rows)
        X, rss = X * relative, jnp.zeros_like(y[0])
    # With the longest columns first, the SVD also resolves what the shortest ones add.
    X = X[:, jnp.argsort(column_squares(X), descending=True)]
    # LAPACK would start from this triangle too, but slowly, and form right vectors as large as X.
    left, singular, _ = lapack.svd(triangle(X.T).T if p > n else X, full_matrices=False)
    return Spectrum(jnp.square(singular), jnp.square(y @ left), rss)
