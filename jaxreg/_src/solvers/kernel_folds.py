"""Cross-validating a ridge on wide data, from one n × n kernel for all the folds.

A fold centres its own block of the kernel `K = ZZᵀ`, solves `(K + λI) α = y` there, and predicts
`Kα`. No coefficient is formed, so X is read once. As in a `Design`, each row is multiplied by the
root of its weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import Design
from jaxreg._src.linalg.floats import epsilon, inverse_root, row_units
from jaxreg._src.linalg.kernel import filled, in_range, row_products
from jaxreg._src.linalg.pencil import solve_pencil
from jaxreg._src.linalg.roots import centre
from jaxreg._src.solvers import dual, implicit, squares, turns
from jaxreg._src.solvers.batching import by_shape, one_lane, shape_and_strength, sweepable
from jaxreg._src.solvers.leave_one_out.accuracy import tolerance
from jaxreg._src.solvers.pieces import each_lane
from jaxreg._src.solvers.solution import Penalty


class Splits(NamedTuple):
    """The rows of each of k folds. An index past the end is padding."""

    train: Array  # (k, t), with no row of weight zero
    test: Array  # (k, m)


class _Shared(NamedTuple):
    design: Design
    kernel: Array | None  # None where each shape of penalty has its own
    splits: Splits


class _Solved(NamedTuple):
    alpha: Array  # (lanes, k, t)
    fitted: Array  # (lanes, k, m): at the test rows, less the training mean of y
    trusted: Array  # (lanes, k)


class _Known(NamedTuple):
    shared: _Shared
    l2: Array
    alpha: Array


def serves(shape: tuple[int, ...], penalty: Penalty) -> bool:
    """Whether this is a ridge on as many columns as rows, and large enough to repay compiling."""
    (n, p), (l1, l2, _) = shape, penalty
    return p >= n and n * p > turns.SMALL_DATA and l1 is None and l2 is not None and l2.ndim < 2


def attempt(
    rows: Rows, penalty: Penalty, intercept: bool, splits: Splits
) -> tuple[Callable[[], Array], Array]:
    """The predictors at the test rows, and whether to trust them.

    They come as a function, to be called only if trusted: otherwise their derivatives may be NaN.
    """
    assert penalty.l2 is not None
    l2 = lax.stop_gradient(penalty.l2)
    design = squares.reduce(rows, penalty.loc, intercept).design
    y, roots = _at(design.rows.y, splits.train), _training_roots(design.rows, splits)
    mean = _means(y, roots) * intercept

    def solve() -> tuple[Array | None, _Solved]:
        ones = jnp.ones_like(design.x_units.unit)
        scale = dual.scale_by_prior(design, ones, ones[:1]).scale
        kernel = None if l2.ndim else row_products(design, scale)
        data = _Shared(design, kernel, splits), roots * (y - mean)
        return kernel, one_lane(_sweep, data, l2)

    kernel, found = turns.in_cache(solve, design.rows)
    from_loc = lax.stop_gradient(rows.y) - design.rows.y
    eta = mean + found.fitted + _at(from_loc, splits.test)
    known = _Known(_Shared(design, kernel, splits), l2, found.alpha)
    trusted = found.trusted.all() & design.finite
    return lambda: implicit.with_derivative(_formula, eta, (rows, penalty), known), trusted


def _at(values: Array, ids: Array) -> Array:
    return values.at[ids].get(mode="fill", fill_value=0)


def _training_roots(rows: Rows, splits: Splits) -> Array:
    weights = _at(rows.weights_or_ones, splits.train)
    return weights * inverse_root(weights)


def _means(values: Array, roots: Array) -> Array:
    shares = jnp.square(roots)
    return (shares / shares.sum(axis=-1, keepdims=True) * values).sum(axis=-1, keepdims=True)


def _solve(shared: _Shared, l2: Array, targets: Array) -> _Solved:
    """The targets are `(lanes, k, t)`, or `(1, k, t)` if the lanes share them."""
    design, known, splits = shared

    def solve_shape(shape: Array, strengths: Array) -> _Solved:
        problem = dual.scale_by_prior(design, shape, strengths)
        kernel = row_products(design, problem.scale) if known is None else known

        def solve_fold(own: tuple[Splits, Array]) -> _Solved:
            return _solve_fold(design, kernel, problem.strengths, *own)

        folds = each_lane(solve_fold, (splits, targets.swapaxes(0, 1)), kernel)
        found: _Solved = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), folds)
        proper = (problem.strengths > 0) & jnp.isfinite(problem.strengths) & (shape > 0).all()
        return found._replace(trusted=found.trusted & proper[:, None])

    return by_shape(solve_shape, l2, design.shape[1])


def _solve_fold(
    design: Design, kernel: Array, strengths: Array, fold: Splits, targets: Array
) -> _Solved:
    weights, roots = design.rows.weights_or_ones, _training_roots(design.rows, fold)
    columns = kernel.at[:, fold.train].get(mode="fill", fill_value=0)
    block, norm = _at(columns, fold.train), jnp.linalg.norm(roots)
    level = roots / norm * design.intercept
    pull = block @ level
    half = pull - level * (level @ pull) / 2
    centred = block - jnp.outer(level, half) - jnp.outer(half, level)
    reach = _at(columns, fold.test) * inverse_root(_at(weights, fold.test))[:, None] - pull / norm

    matrix, size = filled(centred, level, roots > 0), row_units(targets)
    targets = (targets - jnp.outer(targets @ level, level)) / size
    alpha, fitted, condition = _solve_system(matrix, strengths, targets, reach)
    # Held-out rows that are far away move the mean, and centring again then cancels in every entry.
    error = epsilon(block) * condition * jnp.linalg.norm(block) / jnp.linalg.norm(centred)
    trusted = in_range(jnp.trace(centred)) & (error > 0) & (error < tolerance(error))
    return _Solved(alpha * size, fitted * size, trusted)


def _solve_system(
    matrix: Array, strengths: Array, targets: Array, reach: Array
) -> tuple[Array, Array, Array]:
    """α for each strength, `reach @ α`, and how much rounding is amplified."""
    if len(strengths) == 1:
        alpha, pencil = solve_pencil(matrix, jnp.ones_like(matrix[0]), strengths, targets)
        return alpha, alpha @ reach.T, pencil.amplification * symmetric.crowding(matrix)
    values, vectors = symmetric.eigh(matrix)
    filters = 1 / (values + strengths[:, None])
    along = filters * (targets @ vectors)
    return along @ vectors.T, along @ (reach @ vectors).T, filters[:, 0] / filters[:, -1]


_sweep = sweepable(lambda data, l2: _solve(data[0], l2, data[1][None]))
_sweep_of_vectors = sweepable(lambda shared, lanes: _solve(shared, *lanes).alpha)


class _Moving(NamedTuple):
    """The problem as a function of the inputs, with no row multiplied by its weight."""

    X: Array  # centred
    scale: Array
    strength: Array
    from_loc: Array  # (n,): what the prior's location predicts
    y: Array  # (k, t): the training targets, less that
    roots: Array  # (k, t)


def _moving(inputs: tuple[Rows, Penalty], known: _Known) -> _Moving:
    (rows, (_, l2, loc)), (design, _, splits) = inputs, known.shared
    assert l2 is not None
    shift, low, unit = design.x_units
    problem = dual.scale_by_prior(design, *shape_and_strength(l2, len(unit)))
    X = centre(rows.X, rows.weights, shift, low)
    from_loc = X @ (jnp.zeros_like(unit) + (0 if loc is None else loc))
    y, roots = _at(rows.y - from_loc, splits.train), _training_roots(rows, splits)
    return _Moving(X, problem.scale / unit, problem.strengths[0], from_loc, y, roots)


def _coefficients(alpha: Array, problem: _Moving, known: _Known) -> tuple[Array, Array]:
    """α without its part along the intercept, and `Zᵀα`, `(k, p)`."""
    (design, _, splits), roots = known.shared, problem.roots
    level = roots / jnp.linalg.norm(roots, axis=1, keepdims=True) * design.intercept
    alpha -= level * jnp.sum(level * alpha, axis=1, keepdims=True)
    blank, folds = jnp.zeros((len(alpha), design.shape[0]), alpha.dtype), jnp.arange(len(alpha))
    in_place = blank.at[folds[:, None], splits.train].add(roots * alpha, mode="drop")
    return alpha, in_place @ problem.X * problem.scale


def _objective(alpha: Array, inputs: tuple[Rows, Penalty], known: _Known) -> Array:
    problem, design = _moving(inputs, known), known.shared.design
    alpha, coef = _coefficients(alpha, problem, known)
    y = problem.y - _means(problem.y, problem.roots) * design.intercept
    squares = jnp.square(coef).sum() + problem.strength * jnp.square(alpha).sum()
    return squares / 2 - jnp.sum(problem.roots * alpha * y)


def _inverse(vectors: Array, known: _Known) -> Array:
    return one_lane(_sweep_of_vectors, known.shared, (known.l2, vectors))


def _formula(inputs: tuple[Rows, Penalty], known: _Known) -> Array:
    problem, (design, _, splits) = _moving(inputs, known), known.shared
    alpha = implicit.stationary_point(_objective, _inverse, known.alpha, inputs, known)
    coef = _coefficients(alpha, problem, known)[1]
    fitted = (problem.X @ (coef * problem.scale).T).T
    train, test = (jax.vmap(_at)(fitted, ids) for ids in splits)
    level = _means(problem.y - train, problem.roots) * design.intercept
    return _at(problem.from_loc, splits.test) + test + level
