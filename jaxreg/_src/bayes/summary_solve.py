"""Fits and posteriors from a scatter, whose root stands in for the rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxreg._src.bayes.posterior_exact import Solved, precision_of
from jaxreg._src.bayes.posterior_sweep import share_spectrum
from jaxreg._src.densities.model import Model
from jaxreg._src.fits import fit, terms
from jaxreg._src.inputs import Data
from jaxreg._src.linalg import symmetric
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import make_design
from jaxreg._src.linalg.floats import inverse_root, power_of_two
from jaxreg._src.linalg.roots import hessian_root, valued
from jaxreg._src.linalg.scatter import Scatter, about_origin, without_phantoms
from jaxreg._src.linalg.spread import Spread, dense_spread
from jaxreg._src.pytree import pytree
from jaxreg._src.solvers import squares
from jaxreg._src.solvers.solution import Limits, Penalty, Solution


def estimate(model: Model, rows: Scatter, limits: Limits) -> Solution:
    """The MAP estimate of a checked model whose likelihood is Normal, with one scale."""
    rows = without_phantoms(rows if model.intercept else about_origin(rows))
    scale = model.likelihood.scale  # type: ignore[attr-defined]
    if terms.has_penalty(model.prior):
        return _solve(rows, terms.penalty_of(model.prior, scale), limits)
    prior = _Carrier(model.prior, _change(rows) / scale / scale)
    stand_in = Model(model.likelihood, prior, intercept=False)
    return _with_intercept(rows, fit.estimate(stand_in, Data(*_stand_in(rows)), limits=limits))


def solve_scatter(model: Model, rows: Scatter) -> Solved:
    """The mean and the spread of a checked conjugate model."""
    rows = without_phantoms(rows if model.intercept else about_origin(rows))
    scale = model.likelihood.scale  # type: ignore[attr-defined]
    penalty = terms.penalty_of(model.prior, scale)
    solution = _solve(rows, penalty, Limits())

    X = _stand_in(rows).X
    unit = power_of_two(jnp.abs(X).max(axis=0))
    X /= unit
    gram = X.T @ X + symmetric.rescale(_change(rows)[:-1, :-1], 1 / unit)
    precision = precision_of(penalty, X)
    precision = jnp.broadcast_to(precision, unit.shape) if precision.ndim == 0 else precision
    root = hessian_root(gram, unit, precision, lambda: X)
    mean = rows.mean[:-1], rows.mean_low[:-1]
    level = rows.total * model.intercept
    spread: Spread = dense_spread(mean, level, root, precision)
    spread = share_spectrum(spread, make_design(_stand_in(rows), False), penalty.l2, level)
    residual = solution.noise * len(X) ** 0.5
    return Solved(
        solution, spread, penalty, scale, residual, rows.total, rows.total * jnp.log(scale)
    )


@pytree()
class _Carrier:
    """A user's prior, made to carry the derivatives that the stand-in rows lack."""

    prior: Any
    change: Array

    def log_prob(self, coef: Array) -> Array:
        point = jnp.append(coef, -1)
        return jnp.sum(self.prior.log_prob(coef)) - point @ self.change @ point / 2


def _stand_in(rows: Scatter) -> Rows:
    root = lax.stop_gradient(rows.root)
    return Rows(root[:, :-1], root[:, -1], None)


def _change(rows: Scatter) -> Array:
    """Zero, with the derivatives of the scatter."""
    return valued(jnp.zeros_like(rows.scatter), rows.scatter)


def _half_squares(root: Array, change: Array, coef: Array, level: Array) -> Array:
    point = jnp.append(coef, -1)
    return (jnp.square(root @ point).sum() + point @ change @ point) / 2


def _solve(rows: Scatter, penalty: Penalty, limits: Limits) -> Solution:
    """The noise in this solution is over the stand-in rows, not over Σw."""
    misfit = Partial(_half_squares, lax.stop_gradient(rows.root), _change(rows))
    solution = squares.solve(_stand_in(rows), penalty, False, limits, misfit=misfit)
    if len(solution.coef) == 0:  # With nothing to solve for, the misfit is not consulted.
        rss = rows.scatter[0, 0]
        solution = solution._replace(noise=valued(solution.noise, rss * inverse_root(rss)))
    return _with_intercept(rows, solution)


def _with_intercept(rows: Scatter, solution: Solution) -> Solution:
    point = jnp.append(-solution.coef, 1)
    return solution._replace(intercept=point @ rows.mean + point @ rows.mean_low)
