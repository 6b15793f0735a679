"""The inverse of `XᵀWX + diag(precision)` for wide X, with nothing of size p × p.

The n columns that the prior holds least, free ones first, are the head; the rest are the tail.
With the tail integrated out, the rows have covariance `A = ZZᵀ + I`, where Z is the tail's columns
times their prior scales. So the head is an n × n regression, and given the head the tail has
covariance `I − ZᵀA⁻¹Z` in units of those scales.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import inverse_root, row_norms
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import Root, centre, hessian_root, valued
from jaxreg._src.linalg.spread import Null, Spread, log_positive
from jaxreg._src.linalg.tiles import times_transpose
from jaxreg._src.pytree import pytree


class Tail(NamedTuple):
    """The tail given the head."""

    X: Array  # (n, p): all columns, centred, each row times the root of its weight
    scale: Array  # (p,): the prior's, and zero in the head
    whitener: Array  # (n, n): `A⁻¹ = whitener whitenerᵀ`

    def project(self, vectors: Array, noise: Array) -> tuple[Array, Array]:
        """Project `(vectors, noise)`, (m, p) and (m, n), on the null space of `[Z I]`.

        The covariance is the first block of this projector. Lengths after projecting are sums of
        squares, where `I − ZᵀA⁻¹Z` would cancel.
        """
        for _ in range(2):  # The second pass removes the rounding of the first.
            weights = ((vectors * self.scale) @ self.X.T + noise) @ self.whitener @ self.whitener.T
            vectors, noise = vectors - (weights @ self.X) * self.scale, noise - weights
        return vectors, noise

    def stddev(self, directions: Array) -> Array:
        """The standard deviation along each of the `directions` (m, p)."""
        silent = jnp.zeros((len(directions), len(self.X)), directions.dtype)
        parts = self.project(directions * self.scale, silent)
        return row_norms(jnp.stack([row_norms(part) for part in parts], axis=1))

    def coef_stddev(self) -> Array:
        """The standard deviation of each coefficient."""
        n, p = self.X.shape
        leverage = column_squares(self.explained())
        cancels = leverage > 0.6
        stddev = self.scale * jnp.sqrt(1 - jnp.where(cancels, 0, leverage))

        def by_projection() -> Array:
            # Leverages sum to less than n, so fewer than 2n of them cancel.
            _, index = lax.top_k(lax.stop_gradient(leverage), min(2 * n, p))
            return stddev.at[index].set(self.stddev(jax.nn.one_hot(index, p, dtype=stddev.dtype)))

        return when(cancels, by_projection, stddev)

    def explained(self) -> Array:
        """E, for which `ZᵀA⁻¹Z = EᵀE`."""
        return (self.whitener.T @ self.X) * self.scale


@pytree()
class WideSpread(Spread):
    """The head's covariance, through `root`, and the tail's given the head."""

    tail: Tail
    precision: Array  # (p + 1,): the prior's, then the level's
    removed: Array  # (m, p + 1): `removedᵀ removed` has been taken from the Hessian

    def distance(self, offset: Array) -> Array:
        """`offsetᵀ H offset`."""
        data = jnp.square(self.tail.X @ offset[:-1]).sum() - jnp.square(self.removed @ offset).sum()
        return data + (self.precision * offset) @ offset

    def downdate(self, directions: Array, weights: Array) -> Self:
        """By Woodbury's identity, this adds columns to the root."""
        removed = directions * (weights * inverse_root(weights))[:, None]
        images = self.cov_times(removed)
        lower = lapack.cholesky(jnp.eye(len(weights), dtype=weights.dtype) - removed @ images.T)
        added = lapack.triangular_solve(lower, images.T, lower=True, transpose_a=True)
        change = 2 * jnp.log(jnp.diagonal(lower)).sum()
        return dataclasses.replace(
            self,
            root=jnp.hstack([self.root, added]),
            removed=jnp.vstack([self.removed, removed]),
            log_det=self.log_det + change,
            log_gain=self.log_gain + change,
        )

    def stddev(self, directions: Array) -> Array:
        """The standard deviation along each of the `directions` (m, p + 1)."""
        parts = super().stddev(directions), self.tail.stddev(directions[:, :-1])
        return row_norms(jnp.stack(parts, axis=1))

    def coef_stddev(self) -> Array:
        """The standard deviation of each coefficient."""
        return row_norms(jnp.stack([super().coef_stddev(), self.tail.coef_stddev()], axis=1))

    def coef_cov(self) -> Array:
        """The covariance of the coefficients."""
        explained = self.tail.explained() * self.tail.scale
        variances = jnp.square(self.tail.coef_stddev())
        own = jnp.fill_diagonal(-explained.T @ explained, variances, inplace=False)
        return super().coef_cov() + own

    def cov_times(self, directions: Array) -> Array:
        """`directions @ H⁻¹`."""
        scale = self.tail.scale
        silent = jnp.zeros((len(directions), len(self.tail.X)), directions.dtype)
        own = self.tail.project(directions[:, :-1] * scale, silent)[0] * scale
        return super().cov_times(directions).at[:, :-1].add(own)

    def draw(self, key: Array) -> Array:
        """One draw of mean zero, (p + 1,)."""
        (n, p), (head_key, tail_key) = self.tail.X.shape, jax.random.split(key)
        white = jax.random.normal(tail_key, (1, p + n), self.root.dtype)
        own = self.tail.project(white[:, :p], white[:, p:])[0][0] * self.tail.scale
        return super().draw(head_key).at[:-1].add(own)


def wide_spread(
    design: Design, X: Array, weights: Array, mean: tuple[Array, Array], precision: Array
) -> WideSpread:
    """The spread for X of this `mean`, under a `precision` that is () or (p,)."""
    (n, p), unit = X.shape, design.x_units.unit
    weights = jnp.where(weights > 0, weights, 0)
    root_weights, level_precision = (
        weights * inverse_root(weights),
        weights.sum() * design.intercept,
    )
    X = centre(X, weights, *mean) * root_weights[:, None]

    # A scalar precision is applied to the kernel, so that a sweep over it shares that product.
    if precision.ndim == 0:
        shape, gain = jnp.full_like(unit, 1 / unit.max()), unit.max() * inverse_root(precision)
    else:
        shape, gain = inverse_root(precision), jnp.ones((), X.dtype)
    looseness = jnp.where(shape > 0, column_squares(X * shape), jnp.inf)
    _, head = lax.top_k(lax.stop_gradient(looseness), n)
    shape, precision = shape.at[head].set(0), jnp.broadcast_to(precision, p)

    kernel, log_fill = _kernel_root(X * shape, gain, root_weights * inverse_root(level_precision))
    tail = Tail(X, shape * gain, kernel.inverse)
    whitened = tail.whitener.T @ (X[:, head] / unit[head])
    rows = lax.stop_gradient(whitened)
    root = hessian_root(whitened.T @ whitened, unit[head], precision[head], lambda: rows)

    # When the head moves, the tail's mean moves to make up for it.
    pull = tail.whitener @ (whitened @ (unit[head, None] * root.inverse))
    response = -((pull.T @ X) * tail.scale * tail.scale).T
    beyond = (precision == 0).at[head].set(False).sum(dtype=jnp.int32)
    log_gain = kernel.log_pivots.sum() - log_fill + log_positive(level_precision)
    log_gain += (root.log_pivots - log_positive(precision[head])).sum()
    return WideSpread(
        *mean,
        block_diag(response.at[head].set(root.inverse), inverse_root(level_precision)),
        Null(head, root.size, root.null, beyond > 0),
        root.nullity + beyond,
        log_gain + log_positive(precision).sum(),
        log_gain,
        tail,
        jnp.append(precision, level_precision),
        jnp.zeros((0, p + 1), X.dtype),
    )


def _kernel_root(Z: Array, gain: Array, emptied: Array) -> tuple[Root, Array]:
    """The root of `gain² ZZᵀ + I`, and by how much its log-determinant is too large.

    Centring has emptied one direction, a unit vector or else zero. Filling it keeps the matrix
    well conditioned, and changes nothing that is orthogonal to it.
    """
    kernel = gain * gain * valued(times_transpose(lax.stop_gradient(Z)), Z @ Z.T)
    filler = jnp.sqrt(lax.stop_gradient(jnp.diagonal(kernel).mean())) * emptied
    fixed, fixed_gain, fixed_filler = lax.stop_gradient((Z, gain, filler))
    one = jnp.ones_like(filler)
    root = hessian_root(
        kernel + jnp.outer(filler, filler),
        one,
        one,
        lambda: jnp.vstack([fixed_gain * fixed.T, fixed_filler]),
    )
    return root, jnp.log1p(filler @ filler)
