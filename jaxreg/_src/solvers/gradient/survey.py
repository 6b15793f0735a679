"""How far a point is from optimal, in terms that have no units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.eigenvalue import irregular
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio
from jaxreg._src.solvers.gradient.metric import (
    Conditioning,
    Metric,
    is_diagonal,
    weigh_by_curvature,
    whitening,
)
from jaxreg._src.solvers.gradient.objective import Objective

# When the optimum is at infinity the gradient vanishes but the Newton step does not. A point is
# still drifting while that step would move some row's predictor by this fraction.
_DRIFT = 2e-3
# Up to here, a Gram matrix costs no more than a few steps.
_FEW_COLUMNS = 64


class Slope(NamedTuple):
    """What a few passes over X tell of a point, short of a metric."""

    point: Array
    design: Design  # X and the predictor, weighted by curvature
    scores: Array  # the slope of each row's weighted loss
    gradient: Array
    misfit: Array
    size: Array  # of the predictor's spread and the residuals together

    @property
    def pull(self) -> Array:
        """Minus the gradient in the coefficients, when the level follows them."""
        return self.design.x_units.low * self.gradient[-1] - self.gradient[:-1]


class Bound(NamedTuple):
    """On the Newton step."""

    length: Array
    steady: Array  # whether the step is too short to be a drift


class Survey(NamedTuple):
    """A point, and the objective around it. Lengths are in the metric's coordinates."""

    point: Array
    eta: Array
    metric: Metric
    lengths: Array  # of the columns, weighted by curvature
    inflation: Array | float  # of their variances, at worst
    nullity: Array | int
    newton: Array  # the Newton step or, with an L1 term, the proximal gradient step
    size: Array
    rounding: Array  # how long rounding alone can make that step
    drifting: Array
    blind: Array  # so far out that rounding in the gradient would hide the drift

    @property
    def optimality(self) -> Array:
        """The length of the step beyond rounding, over the size of the problem."""
        return ratio(jnp.maximum(jnp.linalg.norm(self.newton) - self.rounding, 0), self.size)


def measure(objective: Objective, point: Array) -> Slope:
    """The slope at a point."""
    eta, weights = objective.predictor(point), objective.weights
    first, second = objective.row_derivatives(eta)
    (design, gradient), scores = weigh_by_curvature(objective, eta, first, second), weights * first
    gradient += jax.grad(objective.prior_part)(point)
    misfit = weights @ jnp.square(first / jnp.sqrt(design.total / weights.sum()))
    assert design.rows.weights is not None
    size = jnp.sqrt(design.rows.weights @ jnp.square(eta - design.y_units.low) + misfit)
    return Slope(point, design, scores, gradient, misfit, size)


def survey(objective: Objective, slope: Slope, *, tidy: Array) -> Survey:
    """Survey a point. If `tidy`, first drop any part of it that has no effect on the objective."""
    point, design, scores, gradient, misfit, size = slope
    metric, columns = whitening(objective, point, design)
    point -= tidy * jnp.append(columns.redundant, -metric.mean @ columns.redundant)
    newton = proximal_step(objective, metric, point, metric.whiten(gradient), 1.0)

    _, eta, curvature = design.rows
    assert curvature is not None
    rounding = _rounding(objective.coef(point), columns, curvature @ jnp.square(eta), misfit)
    common = size / jnp.sqrt(design.total) + epsilon(eta) * jnp.abs(eta) / _DRIFT**2
    own = jnp.abs(eta - design.y_units.low)
    noise = _whitened_noise(scores, metric, columns.lengths / jnp.sqrt(design.total))
    # The noise is given slack for collinear columns, but not on a row whose curvature has vanished.
    mean_curvature = design.total * (objective.weights / objective.weights.sum())
    vanished = curvature < 32 * epsilon(eta) * mean_curvature
    allowed = 5 * common + jnp.where(vanished, own / 2, 5 * own)
    drifting, blind = (
        ~jnp.all(jnp.abs(objective.effect(metric.move(step))) <= _DRIFT * scale)
        for step, scale in [(newton, common + own), (noise, allowed)]
    )
    return Survey(
        point,
        eta,
        metric,
        columns.lengths,
        columns.inflation,
        columns.nullity,
        newton,
        size,
        rounding,
        drifting,
        blind,
    )


def is_ridge(objective: Objective) -> bool:
    """Whether the prior is a diagonal Gaussian, and the metric holds the whole curvature."""
    return objective.l2 is not None and objective.l2.ndim == 1 and not is_diagonal(objective)


def gains_by_bound(objective: Objective) -> bool:
    """Whether a few more steps cost less than the Gram matrix that would confirm the last one."""
    return is_ridge(objective) and len(objective.unit) > _FEW_COLUMNS


def bound_by_prior(objective: Objective, slope: Slope) -> Bound:
    """What a survey could find at worst, since the rows only add to a `Normal` prior's curvature.

    It needs no Gram matrix. A free coefficient makes it infinite or NaN.
    """
    assert objective.l2 is not None
    design, unit = slope.design, objective.unit
    level_root = inverse_root(design.total) * design.intercept
    metric = Metric(1 / jnp.sqrt(objective.l2), level_root, design.x_units.low)
    whitened = jnp.abs(metric.whiten(slope.gradient))
    whitened += jnp.abs(_whitened_noise(slope.scores, metric, unit))
    length = jnp.linalg.norm(whitened)
    shift = jnp.linalg.norm(whitened[:-1] * metric.root * unit)  # of a typical row's predictor
    return Bound(length, shift <= _DRIFT * slope.size / jnp.sqrt(design.total))


def hides_prior(objective: Objective, slope: Slope, metric: Metric, share: Array) -> Array:
    """Whether the slope left is over this share of the prior's, on more columns than rows.

    Many coefficients then fit the rows equally well, and the prior has yet to choose among them.
    The metric must be diagonal.
    """
    offset, scale = slope.point[:-1], metric.root
    l1 = jnp.zeros_like(offset) if objective.l1 is None else objective.l1
    left = jnp.abs(slope.pull - l1 * jnp.sign(offset)) - l1 * (offset == 0)
    smooth = jnp.abs(jax.grad(objective.prior_part)(slope.point)[:-1]) * scale
    force = l1 * scale + ratio(smooth.sum(), jnp.sum(smooth > 0, dtype=scale.dtype))
    hidden = (scale > 0) & (force > 0) & (force * share < jnp.max(left * scale))
    return hidden.sum() > jnp.count_nonzero(objective.weights) - objective.intercept


def _whitened_noise(scores: Array, metric: Metric, spreads: Array) -> Array:
    """A typical rounding error in the product of the scores with X."""
    largest = jnp.abs(scores).max()  # Their squares could overflow.
    length = largest * jnp.linalg.norm(ratio(scores, largest))
    sizes = epsilon(scores) * length * jnp.hypot(metric.mean, spreads)
    if metric.root.ndim == 1:
        whitened = sizes * metric.root
    else:  # Added as squares: any one choice of signs would cancel along some direction.
        whitened = jnp.linalg.norm(sizes[:, None] * metric.root, axis=0)
    return jnp.append(whitened * jnp.sign(irregular(whitened)), 0)


def _rounding(coef: Array, columns: Conditioning, predictor: Array, misfit: Array) -> Array:
    """Of the predictor, of the terms that cancel within it, and of the scores once whitened."""
    terms = jnp.square(coef * columns.lengths).sum()
    return epsilon(coef) * jnp.sqrt(predictor + terms + columns.inflation * misfit)


def proximal_step(
    objective: Objective, metric: Metric, point: Array, gradient: Array, step: Array | float
) -> Array:
    """A proximal step along a whitened gradient, divided by its length parameter."""
    if objective.l1 is None:
        return -gradient
    # Written without the difference of two nearby points, which would lose the small steps.
    threshold = metric.root * objective.l1
    position = ratio(point[:-1] * (metric.root > 0), step * metric.root)
    free = jnp.clip(-position, -gradient[:-1] - threshold, -gradient[:-1] + threshold)
    return jnp.append(free, -gradient[-1])
