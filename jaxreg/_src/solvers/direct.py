"""Least squares and ridge in closed form: `(XᵀX + P)⁻¹ Xᵀy`.

Every penalty of a sweep is solved from one decomposition of the Gram matrix. Those that lose
digits by it are polished together from the rows. Those that lose too many for that are factorised
from the rows in groups, and refined.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import rows_per_block
from jaxreg._src.linalg.design import Design, Moments, gram_moments
from jaxreg._src.linalg.floats import epsilon, inverse_root, ratio, row_units, worst
from jaxreg._src.linalg.groups import Inverse, redo
from jaxreg._src.linalg.lanes import when
from jaxreg._src.linalg.penalised import standard_precision
from jaxreg._src.linalg.pencil import (
    Diagonalised,
    Pencil,
    diagonalise,
    solve_pencil,
    trusted_amplification,
)
from jaxreg._src.linalg.polish import Lanes, polish
from jaxreg._src.linalg.refine import refine
from jaxreg._src.solvers import dual
from jaxreg._src.solvers.batching import by_shape, one_lane, sweepable
from jaxreg._src.solvers.pieces import factors_that_fit, lanes_in_pieces, lanes_that_fit
from jaxreg._src.solvers.solution import Solution, blank_solution
from jaxreg._src.status import Status

# Least squares is refined as soon as two digits are at risk.
_LEAST_SQUARES_LOSS = 100
# Each piece of a sweep may pass over the rows again.
_LEAST_PIECE = 128
# Up to here, finding the rank takes under a millisecond, and a kernel would not repay compiling.
_FEW_COLUMNS = 32


class _Answer(NamedTuple):
    coef: Array  # in standard units
    intercept: Array
    rss: Array
    deficient: Array


def is_wide(shape: tuple[int, ...], l2: Array | None) -> bool:
    """Whether to work with the n × n kernel rather than the p × p Gram matrix."""
    n, p = shape
    return p > max(2 * n, 128) and (l2 is None or l2.ndim < 2)


def tries_kernel(design: Design, l2: Array | None) -> bool:
    """Whether a fit starts from the kernel.

    A ridge does so as soon as that saves half the work, and least squares as soon as its Gram
    matrix must be singular. Unless the data are wide, the lanes that the kernel cannot resolve then
    go to the Gram matrix, which copes with any units.
    """
    n, p = design.shape
    if l2 is None:
        return p + design.intercept > n and p > _FEW_COLUMNS
    return is_wide(design.shape, l2) or (l2.ndim < 2 and p > max(1.25 * n, 256))


def _solve(data: tuple[Design, Moments | None], l2: Array | None) -> Solution:
    design, moments = data

    def from_dual(fits: dual.Fits) -> tuple[_Answer, Array]:
        answer = _Answer(fits.coef, design.intercept_of(fits.coef), fits.rss, fits.deficient)
        return answer, fits.optimality

    def without_kernel(shape: Array, strengths: Array) -> tuple[_Answer, Array]:
        if moments is None and is_wide(design.shape, None):
            return from_dual(dual.solve(design, shape, strengths))
        precision = standard_precision(design, shape)
        return _solve_tall(
            design, moments or gram_moments(design), precision, strengths, l2 is None
        )

    def solve_shape(shape: Array, strengths: Array) -> Solution:
        if moments is None:
            fits, doubtful = dual.attempt(design, shape, strengths)
            again = partial(without_kernel, shape, strengths)
            answer, optimality = when(doubtful, again, from_dual(fits))
        else:
            answer, optimality = without_kernel(shape, strengths)
        return Solution(
            design.to_user(answer.coef),
            answer.intercept,
            jnp.sqrt(answer.rss / design.total) * design.y_units.unit,
            jnp.zeros(len(strengths), jnp.int32),
            optimality,
            jnp.where(answer.deficient, jnp.int32(Status.RANK_DEFICIENT), jnp.int32(Status.OK)),
        )

    penalties = jnp.zeros(1, design.total.dtype) if l2 is None else l2
    return by_shape(solve_shape, penalties, design.shape[1])


def _loss_of_digits(pencil: Pencil, gram: Array) -> tuple[Array, Array]:
    """How much each lane amplifies the Gram matrix's rounding, and whether that is too much."""
    amplification = pencil.amplification * symmetric.crowding(gram)
    return amplification, ~(amplification < trusted_amplification(gram, len(amplification)))


def _solve_tall(
    design: Design, moments: Moments, precision: Array, strengths: Array, unpenalised: bool
) -> tuple[_Answer, Array]:
    (n, p), gram = design.shape, moments.gram
    assert gram is not None
    known = diagonalise(gram, precision, strengths) if len(strengths) > 1 else None
    limit = lanes_that_fit(design.rows.X, 10 * p + min(n, rows_per_block(n, p)))
    solve = partial(_solve_lanes, precision=precision, known=known, unpenalised=unpenalised)
    return lanes_in_pieces(solve, (design, moments), strengths, max(limit, _LEAST_PIECE))


def _solve_lanes(
    data: tuple[Design, Moments],
    strengths: Array,
    *,
    precision: Array,
    known: Diagonalised | None,
    unpenalised: bool,
) -> tuple[_Answer, Array]:
    design, moments = data
    gram, norms, cross, target = moments
    assert gram is not None
    live = jnp.isfinite(strengths) & moments.finite
    coef, pencil = solve_pencil(gram, precision, strengths, cross[None], known)
    amplification, rough = _loss_of_digits(pencil, gram)
    correlation = cross - coef @ gram
    rss = target - jnp.sum(coef * (cross + correlation), axis=1)

    slope = correlation - pencil.penalty(coef)
    size = norms + strengths[:, None] * symmetric.diagonal(precision)
    optimality = ratio(worst(slope * inverse_root(size), axis=1), jnp.sqrt(target))
    rss_cancels = rss < epsilon(rss) ** 0.25 * (target + jnp.square(coef) @ norms)

    if unpenalised:
        noise = jnp.sqrt(rss / design.total) * design.y_units.unit
        terms = jnp.abs(design.to_user(coef)) @ jnp.abs(design.x_units.shift)
        loss = jnp.maximum(amplification, ratio(terms, jnp.abs(design.intercept_of(coef)) + noise))
        doubtful = ~(loss < _LEAST_SQUARES_LOSS) | rss_cancels
    else:
        coef, rss, doubtful = polish(design, pencil, Lanes(coef, rss, (rough | rss_cancels) & live))

    def from_rows(index: Array, inverse: Inverse) -> tuple[_Answer, Array]:
        own = strengths[index] * precision
        refined = refine(design, inverse, own, cross)
        slope = cross - refined.coef @ gram - symmetric.times(refined.coef, own)
        error = ratio(worst(slope * inverse_root(size[index])), jnp.sqrt(target))
        return _Answer(*refined, inverse.factor.nullity > 0), error

    answer = _Answer(coef, design.intercept_of(coef), rss, jnp.zeros_like(live))
    hessian = design, gram, None if unpenalised else precision
    return redo(live & doubtful, hessian, strengths, from_rows, (answer, optimality))


def from_gram(
    design: Design, moments: Moments | None, shape: Array, strengths: Array, vectors: Array
) -> Array:
    """`(XᵀX + strength · shape)⁺ vector` for each lane, with the vectors in standard units."""
    moments = moments or gram_moments(design)
    gram = moments.gram
    assert gram is not None
    precision = standard_precision(design, shape)
    live = jnp.isfinite(strengths) & moments.finite
    result, pencil = solve_pencil(gram, precision, strengths, vectors)
    _, rough = _loss_of_digits(pencil, gram)
    start = Lanes(result, jnp.zeros_like(result[:, 0]), rough & live)
    result, _, doubtful = polish(design, pencil, start, vectors)
    hessian = design, gram, precision
    return redo(doubtful, hessian, strengths, lambda i, inverse: inverse.solve(vectors[i]), result)


def _inverse(data: tuple[Design, Moments | None], lanes: tuple[Array, Array]) -> Array:
    (design, moments), (l2, vectors) = data, lanes
    unit = design.x_units.unit
    size = row_units(vectors / unit)
    solve = partial(from_gram, design, moments, vectors=vectors / unit / size)
    return by_shape(solve, l2, design.shape[1]) * size / unit


def _most_targets(data: tuple[Design, Moments | None]) -> int | None:
    """Each target's own penalty needs its own factor. But pieces would each remake a kernel."""
    design, moments = data
    return None if moments is None else factors_that_fit(design.rows.X)


_sweep = sweepable(
    _solve, like=lambda data, l2: blank_solution(data[0], len(l2)), most=_most_targets
)

inverse = sweepable(_inverse)
"""`inverse((design, moments), (l2, vectors))`: `(XᵀX + l2)⁺ vector`, in the user's units."""


def fit(design: Design, moments: Moments | None, l2: Array | None) -> Solution:
    """The fit under one precision, or none. The moments may be None if `tries_kernel`."""
    if l2 is None:
        return one_lane(_solve, (design, moments), None)
    return one_lane(_sweep, (design, moments), l2)
