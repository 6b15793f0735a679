"""Iterative refinement of a least-squares solution, with residuals in twice the precision.

Products are made exact by cutting both factors into slices so short that no partial sum of a
matrix product can round (Ozaki's scheme). That holds in any order of summation, with or without
fused multiply-adds, so it survives every compiler and device.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows, sum_blocks
from jaxreg._src.linalg.design import Design, Units
from jaxreg._src.linalg.factor import resolved_inflation
from jaxreg._src.linalg.floats import epsilon, power_of_two, two_sum, worst
from jaxreg._src.linalg.groups import Inverse

Pair = tuple[Array, Array]  # a number held as high + low
Slices = tuple[Array, Array, Array]

_MAX_PASSES = 10


class Refined(NamedTuple):
    """A solution as exact as the rounded inputs allow."""

    coef: Array  # in standard units
    intercept: Array  # in the user's units
    rss: Array  # in standard units


class _State(NamedTuple):
    point: Array  # the coefficients, then the fitted value at the mean of X
    correction: Array
    sizes: tuple[Array, Array]  # of the previous correction, and of this one
    going: Array
    rss: Array
    passes: Array


def refine(design: Design, inverse: Inverse, precision: Array, cross: Array) -> Refined:
    """Minimise `½‖y − X coef‖² + ½ coefᵀ precision coef`, from its Hessian's inverse and `Xᵀy`."""
    # Constant folding would otherwise simplify the error terms away.
    design = lax.optimization_barrier(design)
    eps, reach, inflation = epsilon(cross), inverse.reach, inverse.factor.inflation
    mean = design.x_units.low / design.x_units.unit
    # A float32 block is short, because its length comes out of the slices' 24 bits.
    block_rows = 256 if eps > 1e-10 else None

    # Starting from the normal equations saves a pass, where they keep some digits.
    resolved = inflation < resolved_inflation(cross)

    def size_of(point: Array) -> Array:
        return worst(jnp.where(reach > 0, point[:-1] / reach, 0))

    def correct(state: _State) -> _State:
        point = state.point + state.correction
        (high, low), rss = sum_blocks(
            lambda rows: _gradient(design, rows, point),
            design.rows,
            add=lambda left, right: (_add(left[0], right[0]), left[1] + right[1]),
            block_rows=block_rows,
        )
        slope = (high[:-1] - symmetric.times(point[:-1], precision)) + low[:-1]
        level_slope = (high[-1] + low[-1]) * design.intercept
        step = inverse.solve(slope - mean * level_slope)
        correction = jnp.append(step, level_slope / design.total - mean @ step)
        size = size_of(correction)
        remaining = size * inflation * eps
        going = (remaining > eps**1.25 * size_of(point)) | ((state.passes == 0) & ~resolved)
        # Under a tiny penalty one correction can overshoot along a null direction and the next,
        # as large, undo it. So progress is judged over two passes.
        going &= (size < state.sizes[0] / 2) & (state.passes < _MAX_PASSES)
        # The correction removes the part of the residual that the columns can still explain.
        rss += symmetric.times(step, precision) @ (-2 * point[:-1] - step)
        rss -= slope @ step + level_slope * correction[-1]
        return _State(point, correction, (state.sizes[1], size), going, rss, state.passes + 1)

    zero = jnp.zeros(len(mean) + 1, mean.dtype)
    rough, level = inverse.solve(cross), design.y_units.low / design.y_units.unit
    first = jnp.where(resolved, jnp.append(rough, level - mean @ rough), 0)
    start = _State(zero, first, (zero[0] + jnp.inf,) * 2, jnp.array(True), zero[0], jnp.int32(0))
    end = lax.while_loop(lambda state: state.going, correct, start)

    # The intercept is minus the residual of a row of zeros, where much may cancel.
    origin = Rows(zero[None, 1:], zero[:1], None)
    matrix, bound, (high, low) = _residual(design, origin, end.point)
    residual = high + (low - (sum(matrix) * bound) @ end.correction)
    coef = (end.point + end.correction)[:-1]
    return Refined(coef, -residual[0] * design.y_units.unit, jnp.maximum(end.rss, 0))


def _gradient(design: Design, rows: Rows, point: Array) -> tuple[Pair, Array]:
    """`[X 1]ᵀ W r` and `rᵀ W r` for one block."""
    (first, second, third), bound, (high, low) = _residual(design, rows, point)
    weights = 1 if rows.weights is None else rows.weights
    sums = _product((first.T, second.T, third.T), weights * high, weights * low)
    return (sums[0] * bound, sums[1] * bound), (weights * high) @ high


def _residual(design: Design, rows: Rows, point: Array) -> tuple[Slices, Array, Pair]:
    """The slices of `[X 1] / bound`, the bound on each column, and the residuals."""

    def centre(values: Array, units: Units) -> Pair:
        if rows.weights is not None:
            values = jnp.where(rows.weights > 0, values.T, jnp.expand_dims(units.shift, -1)).T
        high, low = two_sum(values, -units.shift)
        return high / units.unit, low / units.unit

    high, low = centre(rows.X, design.x_units)
    high = jnp.pad(high, ((0, 0), (0, 1)), constant_values=1)
    low = jnp.pad(low, ((0, 0), (0, 1)))
    bound = 2 * power_of_two(jnp.abs(high).max(axis=0))
    matrix = _slice(high / bound, low / bound, max(high.shape))
    fitted = _product(matrix, point * bound, jnp.zeros_like(point))
    return matrix, bound, _add(centre(rows.y, design.y_units), (-fitted[0], -fitted[1]))


def _slice(high: Array, low: Array, terms: int) -> Slices:
    """Cut numbers below one into two short slices and a remainder."""
    grid = 2.0 ** ((jnp.finfo(high.dtype).nmant + 1 - (terms - 1).bit_length()) // 2)
    first = jnp.rint(high * grid) / grid
    second = jnp.rint((high - first) * grid**2) / grid**2
    return first, second, ((high - first) - second) + low


def _product(matrix: Slices, high: Array, low: Array) -> Pair:
    """`matrix @ (high + low)`. Only terms that are two slices down can round."""
    bound = 2 * power_of_two(jnp.abs(high).max())
    first, second, third = _slice(high / bound, low / bound, max(matrix[0].shape))
    top = jnp.stack([first, second, third]) @ matrix[0].T
    middle = jnp.stack([first, second + third]) @ matrix[1].T
    rest = top[2] + middle[1] + matrix[2] @ (high / bound)
    total, lost = two_sum(top[0], top[1] + middle[0])
    return total * bound, (lost + rest) * bound


def _add(left: Pair, right: Pair) -> Pair:
    total, lost = two_sum(left[0], right[0])
    return two_sum(total, lost + (left[1] + right[1]))
