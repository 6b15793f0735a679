"""Ridge on wide data, through the n × n kernel: `Zᵀ(ZZᵀ + λI)⁻¹y`.

`Z` is X with each column multiplied by its prior scale, which makes the penalty `λ‖φ‖²`. Where the
kernel is ill-conditioned, or some coefficients are free, the SVD of `Z` can take over. Coefficients
and vectors are in standard units.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg.design import Design, column_norms
from jaxreg._src.linalg.factor import resolved_inflation
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio, row_norms, row_units, worst
from jaxreg._src.linalg.kernel import column_mixtures, filled, in_range, row_mixtures, row_products
from jaxreg._src.linalg.lanes import lane_max, select
from jaxreg._src.linalg.pencil import Pencil, solve_pencil, trusted_amplification
from jaxreg._src.linalg.squeeze import squeeze
from jaxreg._src.linalg.thin import thin_svd, thin_svd_unless_zero

_MAX_PASSES = 4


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

    @property
    def scales(self) -> Array:
        """Those of the penalised columns, and of the free ones."""
        return jnp.stack([self.scale, self.free_scale])


class Fits(NamedTuple):
    """One for each strength."""

    coef: Array
    rss: Array
    optimality: Array
    deficient: Array  # whether the answer is not unique


class _Lanes(NamedTuple):
    """Fits through the kernel."""

    weights: Array  # α, (k, n)
    coef: Array  # Zᵀα, (k, p)
    missed: Array  # the largest error in the equations
    doubtful: Array


class _Split(NamedTuple):
    """Fits, with their residuals in two parts: within the span of the columns, and beyond it."""

    coef: Array
    within: Array
    beyond: Array
    rank: Array  # of the penalised columns, beyond the free ones
    free_rank: Array


def scale_by_prior(design: Design, shape: Array, strengths: Array) -> Scaled:
    """The problem whose precision is `strength · shape`, with `shape` `(p,)`."""
    unit = design.x_units.unit
    scale = unit * inverse_root(shape)
    largest = jnp.where(scale.max() > 0, scale.max(), 1)
    free_scale = jnp.where(shape == 0, unit / unit.max(), 0)
    X, y = design.block(design.rows)
    return Scaled(X, y, scale / largest, free_scale, strengths / largest / largest)


def _kernel(design: Design, scale: Array) -> Array:
    return filled(row_products(design, scale), design.level, design.rows.weights_or_ones > 0)


def attempt(design: Design, shape: Array, strengths: Array) -> tuple[Fits, Array]:
    """The fits through the kernel, and the lanes for which they are not to be trusted."""
    problem = scale_by_prior(design, shape, strengths)
    y, strength = problem.y, problem.strengths[:, None]
    matrix = _kernel(design, problem.scale)
    weights, pencil, doubtful = _through_kernel(matrix, problem, y[None])
    missed = worst(y - (weights @ matrix + strength * weights), axis=1)
    found = _Lanes(weights, row_mixtures(design, problem.scale, weights), missed, doubtful)
    found = _polish(design, problem, matrix, pencil, found)
    fits = Fits(
        problem.scale * found.coef,
        # The residual is λ times the kernel's weights, so it needs no further pass.
        jnp.square(strength * found.weights).sum(axis=1),
        ratio(found.missed, jnp.linalg.norm(y)),
        problem.strengths == 0,
    )
    return fits, found.doubtful


def _polish(
    design: Design, problem: Scaled, matrix: Array, pencil: Pencil, start: _Lanes
) -> _Lanes:
    """Win back the digits that the kernel lost, by residuals from the rows.

    An SVD would take ten times as long. It is still needed where `Zᵀα` itself cancels.
    """
    trusted = trusted_amplification(matrix, len(start.coef))
    within = row_norms(pencil.size * start.weights) <= trusted * row_norms(start.coef)
    within &= pencil.amplification < resolved_inflation(matrix)

    def correct(state: tuple[_Lanes, int]) -> tuple[_Lanes, int]:
        old, passes = state
        fitted = column_mixtures(design, problem.scale, old.coef)
        residual = problem.y - fitted - pencil.penalty(old.weights)
        step = pencil.solve(residual)
        change = row_mixtures(design, problem.scale, step)
        missed = worst(residual - step @ matrix - pencil.penalty(step), axis=1)
        # The first correction's relative size is also about the factor by which a pass gains.
        settled = worst(change, axis=1) <= epsilon(step) ** 0.4 * worst(old.coef, axis=1)
        new = _Lanes(old.weights + step, old.coef + change, missed, ~settled)
        return select(old.doubtful & within, new, old), passes + 1

    def going(state: tuple[_Lanes, int]) -> Array:
        return lane_max((state[0].doubtful & within).any()) & (state[1] < _MAX_PASSES)

    return lax.while_loop(going, correct, (start, 0))[0]


def solve(design: Design, shape: Array, strengths: Array) -> Fits:
    """The fits through the SVD."""
    problem = scale_by_prior(design, shape, strengths)
    (_, y, scale, free_scale, strengths), variance = problem, jnp.square(problem.scale)
    norms = column_norms(design)
    coef, *_, free_rank = _through_svd(design, problem, norms, y[None], None)
    ones, strength = jnp.ones_like(scale), strengths[:, None]
    residual = y - column_mixtures(design, ones, coef)
    slope = row_mixtures(design, ones, residual) - strength * ratio(coef * (scale > 0), variance)
    size = norms + ratio(strength * (scale > 0), variance)
    optimality = ratio(worst(slope * inverse_root(size), axis=1), jnp.linalg.norm(y))
    # A direction dropped as rounding was a real one if the gradient has not vanished.
    deficient = (optimality > epsilon(y) ** 0.5) | (strengths == 0)
    deficient |= free_rank < jnp.count_nonzero(free_scale)
    return Fits(coef, jnp.square(residual).sum(axis=1), optimality, deficient)


def tilted_by_kernel(
    design: Design, shape: Array, strengths: Array, targets: Array, tilts: Array
) -> tuple[tuple[Array, Array], Array]:
    """What `tilted_by_svd` gives, and the lanes for which that is not to be trusted."""
    problem = scale_by_prior(design, shape, strengths)
    scale, strength = problem.scale, problem.strengths[:, None]
    drift = ratio(tilts * scale, strength)  # where the prior alone would end
    rhs = targets - column_mixtures(design, scale, drift)
    # Dividing twice by λ could underflow.
    size = row_units(jnp.hstack([rhs, drift * jnp.finfo(drift.dtype).tiny ** 0.5]))
    matrix = _kernel(design, scale)
    weights, pencil, doubtful = _through_kernel(matrix, problem, rhs / size)
    coef = drift / size + row_mixtures(design, scale, weights)
    found = _Lanes(weights, coef, jnp.zeros_like(strengths), doubtful)
    found = _polish(design, problem._replace(y=targets / size), matrix, pencil, found)
    residuals = size * (strength * found.weights)
    return (scale * (size * found.coef), residuals), found.doubtful | (strengths == 0)


def tilted_by_svd(
    design: Design, problem: Scaled, targets: Array, tilts: Array
) -> tuple[Array, Array]:
    """For each centred target, the fit whose objective is less by `tiltᵀcoef`, and its residual."""
    found = _through_svd(design, problem, column_norms(design), targets, tilts)
    # Where the columns span all the rows, what lies beyond them is only rounding.
    short = found.rank + found.free_rank < design.most_rank
    return found.coef, found.within + short * found.beyond


def _through_kernel(matrix: Array, problem: Scaled, rhs: Array) -> tuple[Array, Pencil, Array]:
    """`(ZZᵀ + λI)⁻¹ rhs`, those systems, and the lanes for which that is not to be trusted."""
    strengths = problem.strengths
    weights, pencil = solve_pencil(matrix, jnp.ones_like(problem.y), strengths, rhs)
    serves = in_range(jnp.trace(matrix) + strengths) & ~problem.free_scale.any()
    pencil = pencil._replace(amplification=jnp.where(serves, pencil.amplification, jnp.inf))
    doubtful = ~(pencil.amplification < trusted_amplification(matrix, len(strengths)))
    return weights, pencil, doubtful & jnp.isfinite(strengths) & jnp.isfinite(matrix).all()


def _through_svd(
    design: Design, problem: Scaled, norms: Array, y: Array, tilts: Array | None
) -> _Split:
    """Minimise the penalised squares less `tiltᵀcoef`, for targets `(k, n)` or `(1, n)`."""
    # An empty column would pick up rounding, which a vague prior then magnifies.
    squeezed = squeeze(design, problem.scales * (norms > 0))
    scale = problem.scale + problem.free_scale
    size = (jnp.sqrt(norms) * problem.scale).max()
    strength = jnp.where(problem.strengths > 0, problem.strengths, jnp.inf)[:, None]
    small = jnp.zeros((2, *y.shape), y.dtype) if tilts is None else squeezed.shrink(tilts * scale)
    found = _on_squares(squeezed.squares, size, design.most_rank, problem.strengths, y, small)
    # Beyond the span of the rows, only the prior holds a tilt back.
    coef = squeezed.widen(found.coef.at[0].add(-small[0] / strength))
    if tilts is not None:
        coef += tilts * problem.scale / strength
    return found._replace(coef=scale * coef)


def _on_squares(
    squares: Array, size: Array, most_rank: Array | int, strengths: Array, y: Array, tilts: Array
) -> _Split:
    """The same with the free columns projected out. The first axis is of penalised, then free."""
    Z, free, strength = squares[0], thin_svd_unless_zero(squares[1]), strengths[:, None]
    # A tilt on the free coefficients is the same as a change of y.
    change = (tilts[1] @ free.right.T * free.reciprocals) @ free.left.T
    y, tilt = y + change, tilts[0] - change @ Z

    free_rank = jnp.count_nonzero(free.values)
    left, values, right = thin_svd(Z - free.left @ (free.left.T @ Z), size, most_rank - free_rank)
    inside = tilt @ right.T
    outside = jnp.where(strength > 0, (tilt - inside @ right) / strength, 0)
    along, curvature = y @ left, jnp.square(values) + strength
    penalised = ratio(values * along + inside, curvature) @ right + outside
    unpenalised = ((y - penalised @ Z.T) @ free.left * free.reciprocals) @ free.right
    return _Split(
        jnp.stack([penalised, unpenalised]),
        ratio(strength * along - values * inside, curvature) @ left.T - change,
        y - along @ left.T - (y @ free.left) @ free.left.T,
        jnp.count_nonzero(values),
        free_rank,
    )
