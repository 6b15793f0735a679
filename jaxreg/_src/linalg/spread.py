"""The inverse of a Hessian, held as a root, and what a Gaussian of that covariance needs.

The coordinates are the coefficients and then the level, which is the predictor at the mean of X.
There no offset of X costs accuracy. Without an intercept the mean is zero and the level is fixed.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.floats import epsilon, inverse_root, power_of_two, row_norms
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.roots import Root, valued
from jaxreg._src.pytree import pytree


class Null(NamedTuple):
    """The directions that neither the data nor the prior constrain."""

    columns: Array  # (k,): the coefficients among which they lie
    size: Array  # (k,)
    projector: Array  # (k, k), for those coefficients times `size`
    beyond: Array  # whether more lie elsewhere, in which case nothing counts as identified


@pytree()
class Spread:
    """A covariance of `root rootᵀ`, to which a subclass may add."""

    shift: Array  # (p,): the mean of X is `shift + low`
    low: Array  # (p,)
    root: Array  # (p + 1, r)
    null: Null
    nullity: Array
    log_det: Array  # of the Hessian
    log_gain: Array  # `log_det`, less the logs of a diagonal precision's positive entries

    def distance(self, offset: Array) -> Array:
        """`offsetᵀ H offset`, for an offset (p + 1,)."""
        raise NotImplementedError

    def downdate(self, directions: Array, weights: Array) -> Self:
        """The spread for `H − directionsᵀ diag(weights) directions`; NaN unless it is definite."""
        raise NotImplementedError

    def stddev(self, directions: Array) -> Array:
        """The standard deviation along each of the `directions` (m, p + 1)."""
        return row_norms(directions @ self.root)

    def coef_stddev(self) -> Array:
        """The standard deviation of each coefficient."""
        return row_norms(self.root[:-1])

    def coef_cov(self) -> Array:
        """The covariance of the coefficients."""
        return self.root[:-1] @ self.root[:-1].T

    def cov_times(self, directions: Array) -> Array:
        """`directions @ H⁻¹`."""
        return (directions @ self.root) @ self.root.T

    def draw(self, key: Array) -> Array:
        """One draw of mean zero, (p + 1,)."""
        return self.root @ jax.random.normal(key, self.root.shape[1:], self.root.dtype)

    def directions(self, X: Array) -> Array:
        """The predictor at each row of X, as a direction."""
        return jnp.pad((X - self.shift) - self.low, ((0, 0), (0, 1)), constant_values=1)

    def carried(self, coef: Array) -> Array:
        """What coefficients (..., p) add to the intercept to make the level."""
        return coef @ self.shift + coef @ self.low

    def unidentified_rows(self, X: Array) -> Array:
        """Whether the predictor at each row of X changes along some null direction."""
        columns, size, projector, beyond = lax.stop_gradient(self.null)
        X, shift, low = (a[..., columns] for a in lax.stop_gradient((X, self.shift, self.low)))
        eps = epsilon(projector)

        def leaves_span() -> Array:
            centred = ((X - shift) - low) / size
            slack = eps**0.5 * jnp.abs(centred) + 8 * eps * (jnp.abs(X) + jnp.abs(shift)) / size
            return (jnp.abs(centred @ projector) > slack @ jnp.abs(projector)).any(axis=1)

        return when(projector.any(), leaves_span, jnp.zeros(len(X), bool)) | beyond

    def unidentified_coef(self) -> Array:
        """Whether each coefficient changes along some null direction."""
        flags = jnp.full(len(self.shift), self.null.beyond)
        return flags.at[self.null.columns].max(self.null.projector.any(axis=1))


@pytree()
class DenseSpread(Spread):
    """A Hessian `upperᵀ upper` that is small enough to hold whole."""

    upper: Array  # (p + 1, p + 1)

    def distance(self, offset: Array) -> Array:
        """`offsetᵀ H offset`."""
        return jnp.square(self.upper @ offset).sum()

    def downdate(self, directions: Array, weights: Array) -> Self:
        """The change is factorised where H is the identity, so H's condition does not matter."""
        whitened = directions @ self.root
        identity = jnp.eye(len(self.root), dtype=weights.dtype)
        lower = lapack.cholesky(identity - (whitened.T * weights) @ whitened)
        change = 2 * jnp.log(jnp.diagonal(lower)).sum()
        return dataclasses.replace(
            self,
            root=lapack.triangular_solve(lower, self.root, lower=True, transpose_a=True),
            upper=lower.T @ self.upper,
            log_det=self.log_det + change,
            log_gain=self.log_gain + change,
        )


def dense_spread(
    mean: tuple[Array, Array], level_precision: Array, root: Root, precision: Array
) -> DenseSpread:
    """Join the root of the centred Hessian to the level, whose precision is Σw or else 0."""
    level_root = inverse_root(level_precision)
    columns = jnp.arange(len(root.size), dtype=jnp.int32)
    log_level = log_positive(level_precision)
    prior = log_positive(precision) if precision.ndim == 1 else 0
    return DenseSpread(
        *mean,
        block_diag(root.inverse, level_root),
        Null(columns, root.size, root.null, jnp.array(False)),
        root.nullity,
        root.log_pivots.sum() + log_level,
        (root.log_pivots - prior).sum() + log_level,
        block_diag(root.upper, level_root * level_precision),
    )


def log_positive(values: Array) -> Array:
    """The logarithm, and zero where a value is zero."""
    values = jnp.where(values > 0, values, 1)
    # The second derivative of a plain log squares the value, which is then a fourth power of X.
    unit = power_of_two(lax.stop_gradient(values))
    return valued(jnp.log(values), jnp.log(values * (1 / unit)))
