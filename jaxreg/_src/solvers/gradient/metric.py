"""Coordinates in which the objective's curvature at a point is close to the identity.

An optimiser that works in them sees the same problem whatever the units of X and y, so one
learning rate and one tolerance serve all data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, column_moments, gram_moments, make_design
from jaxreg._src.linalg.eigenvalue import largest_eigenvalue
from jaxreg._src.linalg.factor import factorise
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.lanes import when
from jaxreg._src.solvers import direct, dual
from jaxreg._src.solvers.gradient.objective import Objective


class Metric(NamedTuple):
    """A linear map from whitened coordinates to moves of a point."""

    root: Array  # (p, r), or a diagonal (p,)
    level_root: Array  # zero without an intercept
    mean: Array  # of X, weighted by curvature
    nullity: Array
    redundant: Array  # the part of the coefficients that has no effect on the objective

    def move(self, z: Array) -> Array:
        """The move of the point for whitened coordinates `z`."""
        coef = self.root @ z[:-1] if self.root.ndim == 2 else self.root * z[:-1]
        return jnp.append(coef, self.level_root * z[-1] - self.mean @ coef)

    def whiten(self, gradient: Array) -> Array:
        """A gradient in whitened coordinates: the transpose of `move`."""
        coef = symmetric.times(gradient[:-1] - self.mean * gradient[-1], self.root)
        return jnp.append(coef, self.level_root * gradient[-1])


class Local(NamedTuple):
    """The objective's scales at a point."""

    design: Design  # X, with each row weighted by its curvature
    eta: Array
    size: Array  # of the predictor's spread and the residuals together, in whitened coordinates
    rounding: Array  # of the gradient, in the same coordinates


def survey(objective: Objective, point: Array, intercept: bool) -> Local:
    """Weigh the rows by the curvature of their loss."""
    eta, weights = objective.predictor(point), objective.weights
    first, second = objective.row_derivatives(eta)
    # Where a loss is straight, the squared score stands in, as it does in Fisher's information.
    curvature = weights * jnp.where(second == 0, jnp.square(first), jnp.abs(second))
    design = make_design(Rows(objective.X, eta, curvature), intercept)
    spread = curvature @ jnp.square(eta - design.y_units.shift)
    residuals = weights @ jnp.square(first / jnp.sqrt(design.total / weights.sum()))
    rounding = epsilon(eta) * jnp.sqrt(curvature @ jnp.square(eta))
    return Local(design, eta, jnp.sqrt(spread + residuals), rounding)


def whitening(objective: Objective, point: Array, design: Design, flat: bool) -> Metric:
    """The whole inverse curvature where that is affordable, else its diagonal.

    An L1 term needs the diagonal, since its proximal map must act on one coefficient at a time.
    """
    p, unit, coef = design.shape[1], design.x_units.unit, objective.coef(point)
    level_root = inverse_root(design.total) * design.intercept
    mean = design.x_units.shift

    if objective.l1 is None and not direct.is_wide(design, None):
        gram = gram_moments(design).gram
        assert gram is not None
        precision = direct.standard_precision(design, _prior_hessian(objective, coef))
        factor = factorise(design, gram, precision)
        redundant = factor.null @ (coef @ factor.null)
        return Metric(factor.root / unit[:, None], level_root, mean, factor.nullity, redundant)

    if flat:
        thin = dual.thin_svd(design.block(design.rows)[0] * unit)
        nullity = p - jnp.count_nonzero(thin.values).astype(jnp.int32)
        redundant = coef - (thin.right @ coef) @ thin.right
        return Metric(thin.right.T * thin.reciprocals, level_root, mean, nullity, redundant)

    prior = objective.prior_curvature(point)
    root = inverse_root(column_moments(design).norms + prior / unit / unit) / unit

    def curvature_times(z: Array) -> Array:
        products = design.sum(lambda X, _: (X @ (root * unit * z)) @ X)
        return root * (unit * products + prior * root * z)

    redundant = jnp.where(root > 0, 0, point[:-1])
    root /= jnp.sqrt(largest_eigenvalue(curvature_times, root))
    return Metric(root, level_root, mean, jnp.int32(0), redundant)


def _prior_hessian(objective: Objective, coef: Array) -> Array:
    """The Hessian of the smooth prior, with any negative curvature turned positive."""
    hessian = jax.hessian(objective.smooth)(coef)
    diagonal = jnp.diagonal(hessian)
    scaled = symmetric.rescale(hessian, inverse_root(jnp.abs(diagonal)))
    margin = epsilon(coef) ** 0.5 * jnp.eye(len(coef), dtype=coef.dtype)
    indefinite = jnp.isnan(symmetric.cholesky(scaled + margin)[-1, -1])
    result: Array = when(indefinite, lambda: jnp.diag(jnp.abs(diagonal)), hessian)
    return result
