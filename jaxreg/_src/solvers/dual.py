"""Ridge on wide data, through the n × n kernel: `Zᵀ(ZZᵀ + λI)⁻¹y`.

`Z` is X with each column multiplied by its prior scale, which makes the penalty `λ‖φ‖²`. Where the
kernel is ill-conditioned, or some coefficients are free, the SVD of `Z` can take over. Coefficients
and vectors are in standard units.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import lapack
from jaxreg._src.linalg.columns import column_squares
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.factor import rank_cutoff
from jaxreg._src.linalg.floats import epsilon, inverse_root, power_of_two, ratio, worst
from jaxreg._src.linalg.kernel import row_products
from jaxreg._src.linalg.pencil import solve_pencil, trusted_amplification


class Scaled(NamedTuple):
    """A wide problem in the coordinates `φ = coef / scale`."""

    X: Array
    y: Array
    scale: Array  # (p,), zero for a free coefficient
    free_scale: Array  # (p,), the user's unit for a free coefficient, else zero
    strengths: Array  # (k,)

    @property
    def Z(self) -> Array:
        """The penalised columns."""
        return self.X * self.scale


class Fits(NamedTuple):
    """One for each strength."""

    coef: Array
    rss: Array
    optimality: Array
    deficient: Array  # whether the answer is not unique


class Thin(NamedTuple):
    """A thin SVD `left diag(values) right`, with negligible directions set to zero."""

    left: Array
    values: Array
    right: Array

    @property
    def reciprocals(self) -> Array:
        """The singular values of the pseudo-inverse."""
        return ratio((self.values > 0).astype(self.values.dtype), self.values)


class _Split(NamedTuple):
    """Fits, with their residuals in two parts: within the span of the columns, and beyond it."""

    coef: Array
    within: Array
    beyond: Array
    rank: Array
    deficient: Array


def scale_by_prior(design: Design, shape: Array, strengths: Array) -> Scaled:
    """The problem whose precision is `strength · shape`, with `shape` `(p,)`."""
    unit = design.x_units.unit
    scale = unit * inverse_root(shape)
    largest = jnp.where(scale.max() > 0, scale.max(), 1)
    free_scale = jnp.where(shape == 0, unit / unit.max(), 0)
    X, y = design.block(design.rows)
    return Scaled(X, y, scale / largest, free_scale, strengths / largest / largest)


def _kernel(design: Design, scale: Array) -> Array:
    """`ZZᵀ`, made regular along the directions that centring and zero weights have emptied."""
    matrix = row_products(design, scale)
    fill = jnp.diagonal(matrix).mean()
    weights = design.rows.weights_or_ones
    if design.intercept:
        root = jnp.sqrt(weights / design.total)
        matrix += fill * jnp.outer(root, root)
    return matrix + jnp.diag(jnp.where(weights > 0, 0, fill))


def thin_svd(matrix: Array, size: Array | None = None) -> Thin:
    """The SVD of a wide matrix. `size` is its norm before any projection shrank it."""
    right, values, left = lapack.svd(matrix.T, full_matrices=False)
    kept = values > rank_cutoff(values) * (values[0] if size is None else size)
    return Thin(left.T * kept, values * kept, right.T * kept[:, None])


def attempt(design: Design, shape: Array, strengths: Array) -> tuple[Fits, Array]:
    """The fits through the kernel, and the lanes for which they are not to be trusted."""
    problem = scale_by_prior(design, shape, strengths)
    y, strength = problem.y, problem.strengths[:, None]
    matrix = _kernel(design, problem.scale)
    weights, doubtful = _through_kernel(matrix, problem, y[None])
    missed = worst(y - (weights @ matrix + strength * weights), axis=1)
    # For a product, XLA would first store Z.
    one = len(weights) == 1
    penalised = problem.scale * design.correlate(weights[0])[None] if one else weights @ problem.Z
    fits = Fits(
        problem.scale * penalised,
        # The residual is λ times the kernel's weights, so it needs no further pass.
        jnp.square(strength * weights).sum(axis=1),
        ratio(missed, jnp.linalg.norm(y)),
        problem.strengths == 0,
    )
    return fits, doubtful


def solve(design: Design, shape: Array, strengths: Array) -> Fits:
    """The fits through the SVD."""
    # The barrier keeps XLA from sharing X with `attempt`, which would then have to store it.
    problem = scale_by_prior(lax.optimization_barrier(design), shape, strengths)
    (X, y, scale, _, strengths), variance = problem, jnp.square(problem.scale)
    found = _through_svd(problem, y, jnp.zeros_like(X[:1]))
    coef, deficient = found.coef, found.deficient
    residual, strength = y - coef @ X.T, strengths[:, None]
    slope = residual @ X - strength * ratio(coef * (scale > 0), variance)
    size = column_squares(X) + ratio(strength * (scale > 0), variance)
    optimality = ratio(worst(slope * inverse_root(size), axis=1), jnp.linalg.norm(y))
    # A direction dropped as rounding was a real one if the gradient has not vanished.
    deficient |= (optimality > epsilon(y) ** 0.5) | (strengths == 0)
    return Fits(coef, jnp.square(residual).sum(axis=1), optimality, deficient)


def tilted_by_kernel(
    design: Design, shape: Array, strengths: Array, targets: Array, tilts: Array
) -> tuple[tuple[Array, Array], Array]:
    """What `tilted_by_svd` gives, and the lanes for which that is not to be trusted."""
    problem = scale_by_prior(design, shape, strengths)
    Z, strength = problem.Z, problem.strengths[:, None]
    drift = ratio(tilts * problem.scale, strength)  # where the prior alone would end
    rhs = targets - drift @ Z.T
    size = power_of_two(worst(rhs, axis=1))[:, None]  # Dividing twice by λ could underflow.
    weights, doubtful = _through_kernel(_kernel(design, problem.scale), problem, rhs / size)
    found = problem.scale * (drift + size * (weights @ Z)), size * (strength * weights)
    return found, doubtful | (strengths == 0)


def tilted_by_svd(
    design: Design, problem: Scaled, targets: Array, tilts: Array
) -> tuple[Array, Array]:
    """For each centred target, the fit whose objective is less by `tiltᵀcoef`, and its residual."""
    found = _through_svd(problem, targets, tilts)
    # Where the columns span all the rows, what lies beyond them is only rounding.
    return found.coef, found.within + (found.rank < design.most_rank) * found.beyond


def _through_kernel(matrix: Array, problem: Scaled, rhs: Array) -> tuple[Array, Array]:
    """`(ZZᵀ + λI)⁻¹ rhs`, and the lanes for which that is not to be trusted."""
    strengths = problem.strengths
    weights, pencil = solve_pencil(matrix, jnp.ones_like(problem.y), strengths, rhs)
    doubtful = ~(pencil.amplification < trusted_amplification(matrix, len(strengths)))
    doubtful |= problem.free_scale.any()
    return weights, doubtful & jnp.isfinite(strengths) & jnp.isfinite(matrix).all()


def _through_svd(problem: Scaled, y: Array, tilt: Array) -> _Split:
    """Minimise the penalised squares less `tiltᵀcoef`, with the free columns projected out."""
    Z, strength = problem.Z, problem.strengths[:, None]
    free = thin_svd(problem.X * problem.free_scale)
    # A tilt on the free coefficients is the same as a change of y.
    change = ((tilt * problem.free_scale) @ free.right.T * free.reciprocals) @ free.left.T
    y, tilt = y + change, tilt * problem.scale - change @ Z

    size = jnp.linalg.norm(Z, axis=0).max()
    left, values, right = thin_svd(Z - free.left @ (free.left.T @ Z), size)
    inside = tilt @ right.T
    outside = jnp.where(strength > 0, (tilt - inside @ right) / strength, 0)
    along, curvature = y @ left, jnp.square(values) + strength
    penalised = ratio(values * along + inside, curvature) @ right + outside
    unpenalised = ((y - penalised @ Z.T) @ free.left * free.reciprocals) @ free.right
    return _Split(
        problem.scale * penalised + problem.free_scale * unpenalised,
        ratio(strength * along - values * inside, curvature) @ left.T - change,
        y - along @ left.T - (y @ free.left) @ free.left.T,
        jnp.count_nonzero(values) + jnp.count_nonzero(free.values),
        jnp.count_nonzero(free.values) < jnp.count_nonzero(problem.free_scale),
    )
