"""Coordinates in which the objective's curvature at a point is close to the identity.

An optimiser that works in them sees the same problem whatever the units of X and y, so one
learning rate and one tolerance serve all data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.device import own_kernel
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design, Units, column_norms, gram_moments
from jaxreg._src.linalg.eigenvalue import irregular, largest_eigenvalue
from jaxreg._src.linalg.factor import factorise
from jaxreg._src.linalg.floats import epsilon, inverse_root
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.linalg.thin import thin_svd
from jaxreg._src.solvers import direct
from jaxreg._src.solvers.gradient.objective import Objective
from jaxreg._src.solvers.turns import apart


class Metric(NamedTuple):
    """A linear map from whitened coordinates to moves of a point."""

    root: Array  # (p, r), or a diagonal (p,)
    level_root: Array  # zero without an intercept
    mean: Array  # of X, weighted by curvature
    basis: Array | None = None  # (p, p): the axes of a diagonal root, if they are not the columns

    def move(self, z: Array) -> Array:
        """The move of the point for whitened coordinates `z`."""
        coef = self.root @ z[:-1] if self.root.ndim == 2 else self.root * z[:-1]
        coef = coef if self.basis is None else self.basis @ coef
        return jnp.append(coef, self.level_root * z[-1] - own_kernel(self.mean @ coef))

    def whiten(self, gradient: Array) -> Array:
        """A gradient in whitened coordinates: the transpose of `move`."""
        coef = gradient[:-1] - self.mean * gradient[-1]
        coef = symmetric.times(coef if self.basis is None else coef @ self.basis, self.root)
        return jnp.append(coef, self.level_root * gradient[-1])


class Conditioning(NamedTuple):
    """What finding a metric reveals of the columns."""

    lengths: Array  # (p,), weighted by curvature
    inflation: Array | float  # the square of how much whitening amplifies rounding
    nullity: Array | int
    redundant: Array  # the part of the coefficients that has no effect on the objective


def row_curvatures(objective: Objective, first: Array, second: Array) -> Array:
    """The size of the curvature of each row's weighted loss, from its two derivatives."""
    # Where a loss is straight, the squared score stands in, as it does in Fisher's information.
    return objective.weights * jnp.where(second == 0, jnp.square(first), jnp.abs(second))


def weigh_by_curvature(
    objective: Objective, eta: Array, first: Array, second: Array
) -> tuple[Design, Array]:
    """X and the predictor with the rows weighted by curvature, and the gradient of their losses.

    The `low` of the design's units is the weighted mean, measured from the objective's own centre.
    """
    curvature = row_curvatures(objective, first, second)
    total = curvature.sum()
    shares = jnp.where(objective.intercept & (total > 0), curvature / total, 0)
    mean, gradient = jax.vmap(objective.pull_back)(jnp.stack([shares, objective.weights * first]))
    x_units = objective.units._replace(low=mean[:-1])
    y_units = Units(jnp.zeros_like(total), shares @ eta, jnp.ones_like(total))
    rows = Rows(objective.X, eta, curvature)
    return Design(rows, x_units, y_units, total, objective.intercept), gradient


def is_diagonal(objective: Objective) -> bool:
    """Whether the metric is only the diagonal of the curvature.

    An L1 term needs that, since its proximal map must act on one coefficient at a time.
    """
    is_wide = direct.is_wide(objective.X.shape, objective.l2)
    return objective.l1 is not None or (is_wide and not objective.flat)


def whitening(objective: Objective, point: Array, design: Design) -> tuple[Metric, Conditioning]:
    """The metric at a point, given the design weighted by its curvature."""
    if is_diagonal(objective):
        root, conditioning = _diagonal_root(objective, point, design)
    elif direct.is_wide(design.shape, objective.l2):
        root, conditioning = _root_from_rows(objective, point, design)
    else:
        root, conditioning = _root_from_gram(objective, point, design)
    level_root = inverse_root(design.total) * design.intercept
    return Metric(root, level_root, design.x_units.low), conditioning


def _root_from_gram(
    objective: Objective, point: Array, design: Design
) -> tuple[Array, Conditioning]:
    gram, norms, *_ = apart(gram_moments, objective.X, design)
    assert gram is not None
    precision = standard_precision(design, _prior_hessian(objective, point))
    root, null, nullity, inflation = apart(factorise, objective.X, design, gram, precision)
    lengths, redundant = jnp.sqrt(norms) * objective.unit, null @ (objective.coef(point) @ null)
    return root / objective.unit[:, None], Conditioning(lengths, inflation, nullity, redundant)


def _root_from_rows(
    objective: Objective, point: Array, design: Design
) -> tuple[Array, Conditioning]:
    X, coef = design.block(design.rows)[0] * objective.unit, objective.coef(point)
    thin = thin_svd(X)
    root, lengths = thin.right.T * thin.reciprocals, jnp.linalg.norm(X, axis=0)
    inflation = symmetric.inflation(root * lengths[:, None])
    nullity = len(coef) - jnp.sum(thin.values > 0, dtype=jnp.int32)
    return root, Conditioning(lengths, inflation, nullity, coef - (thin.right @ coef) @ thin.right)


def _diagonal_root(
    objective: Objective, point: Array, design: Design
) -> tuple[Array, Conditioning]:
    """Scaled so that the curvature is at most one in every direction."""
    unit, norms = objective.unit, apart(column_norms, objective.X, design)
    prior = standard_precision(design, prior_curvature(objective, point))
    root = inverse_root(jnp.maximum(norms, _resting_floor(objective, point, design)) + prior)
    curvature = design.rows.weights
    assert curvature is not None

    def curvature_times(z: Array) -> Array:
        # Centred after the products, so that the lanes of a sweep share X.
        coef, mean = root * z / unit, design.x_units.low
        level = own_kernel(-mean @ coef)
        image = objective.pull_back(curvature * objective.effect(jnp.append(coef, level)))
        return root * ((image[:-1] - image[-1] * mean) / unit + prior * root * z)

    conditioning = Conditioning(jnp.sqrt(norms) * unit, 1.0, 0, jnp.where(root > 0, 0, point[:-1]))
    return root / unit / jnp.sqrt(largest_eigenvalue(curvature_times, root)), conditioning


def _resting_floor(objective: Objective, point: Array, design: Design) -> Array | float:
    """The mean row's curvature, for coefficients that rest at a kink.

    Such a column may live on rows whose curvature has all but vanished, and a step sized by that
    curvature would throw those rows far off.
    """
    if objective.l1 is None:
        return 0.0
    floor = design.total * objective.mean_squares()
    return jnp.where((point[:-1] == 0) & (objective.l1 > 0), floor, 0)


def prior_curvature(objective: Objective, point: Array) -> Array:
    """The diagonal of the smooth prior's Hessian, exact if that is a sum over features."""
    if objective.prior is None:
        return jnp.zeros_like(objective.loc) if objective.l2 is None else objective.l2
    # Under a prior on differences, a constant probe would find no curvature at all.
    probe = irregular(point)
    probe += 4 * jnp.sign(probe)
    image: Array = jax.jvp(jax.grad(objective.prior_part), (point,), (probe,))[1]
    return jnp.abs(image / probe)[:-1]


def _prior_hessian(objective: Objective, point: Array) -> Array:
    """The Hessian of the smooth prior or, if it is indefinite, the size of its diagonal."""
    if objective.prior is None:
        return prior_curvature(objective, point)
    hessian = jax.hessian(objective.prior_part)(point)[:-1, :-1]
    diagonal = jnp.abs(jnp.diagonal(hessian))
    scaled = symmetric.rescale(hessian, inverse_root(diagonal))
    margin = epsilon(point) ** 0.5 * jnp.eye(len(hessian), dtype=point.dtype)
    indefinite = jnp.isnan(symmetric.cholesky(scaled + margin)[-1, -1])
    return jnp.where(indefinite, jnp.diag(diagonal), hessian)
