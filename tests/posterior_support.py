"""Data and textbook answers that the tests of posteriors and summaries share."""

from typing import NamedTuple

import jax
import mpmath
import numpy as np

import jaxreg
from jaxreg import likelihoods, priors

TALL, WIDE = (30, 4), (6, 130)
JEFFREYS = priors.InverseGamma()


def rows(shape=TALL, seed=0):
    """`X, y, weights`, with columns that are not centred and weights that are not whole."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape) + 2
    y = X[:, :2] @ [1, -2] + 3 + 0.5 * rng.standard_normal(len(X))
    return X, y, rng.uniform(0.5, 2, len(X))


def gaussian(noise, scale, loc=0.0, *, intercept=True):
    """The conjugate model with independent coefficients."""
    prior = priors.Normal(scale=scale, loc=loc)
    return jaxreg.Model(likelihoods.Normal(scale=noise), prior, intercept=intercept)


def flat_model(*, intercept=True):
    return jaxreg.Model(likelihoods.Normal(scale=1.0), intercept=intercept)


def stacked(params):
    """The coefficients and then any intercept, in float64."""
    parts = [params.coef] + ([] if params.intercept is None else [params.intercept[..., None]])
    return np.concatenate(parts, axis=-1, dtype=float)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


class Dense(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    log_evidence: float


def dense(X, y, weights, noise, precision, loc=0.0, *, intercept=True):
    """Bishop's (3.50), (3.51) and (3.86), with a flat prior on the intercept's column."""
    p, precision = X.shape[1], np.diag(precision) if np.ndim(precision) == 1 else precision
    A, full = (with_ones(X), np.pad(precision, (0, 1))) if intercept else (X, precision)
    loc, weighted = np.pad(np.broadcast_to(loc, p), (0, intercept)), A.T * weights / noise**2
    hessian = weighted @ A + full
    mean = np.linalg.solve(hessian, weighted @ y + full @ loc)
    values = np.linalg.eigvalsh(precision)
    values = values[values > 1e-12 * values.max()]
    deviance = weights @ (np.log(2 * np.pi * noise**2) + np.square((y - A @ mean) / noise))
    deviance += (mean - loc) @ full @ (mean - loc) - np.log(values / 2 / np.pi).sum()
    deviance += np.linalg.slogdet(hessian / 2 / np.pi)[1]
    return Dense(mean, np.linalg.inv(hessian), -deviance / 2)


def precise_process(X, y, noise, scale, new):
    """The evidence, and the curve's variance at `new`, as a Gaussian process in 60 digits."""
    with mpmath.workdps(60):
        scale = mpmath.diag(np.broadcast_to(scale, X.shape[1]).tolist())
        Z, new = mpmath.matrix(X.tolist()) * scale, mpmath.matrix(new.tolist()) * scale
        y, kernel = mpmath.matrix(y.tolist()), Z * Z.T + mpmath.mpf(noise) ** 2 * mpmath.eye(len(X))
        inverse, cross = kernel**-1, new * Z.T
        deviance = (y.T * inverse * y)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * kernel))
        cov = new * new.T - cross * inverse * cross.T
        return float(-deviance / 2), np.array([float(cov[i, i]) for i in range(cov.rows)])


def check_derivatives(fn, args, *, rtol=1e-6):
    """Hold a scalar function's gradient and Hessian to central differences, along random lines."""
    both = jax.jit(lambda args, line: jax.jvp(jax.value_and_grad(fn), (args,), (line,)))
    rng, step = np.random.default_rng(0), 1e-5

    def dot(left, right):
        return sum(jax.tree.leaves(jax.tree.map(np.vdot, left, right)))

    def random_line():
        return jax.tree.map(lambda leaf: rng.uniform(-1, 1, np.shape(leaf)), args)

    line, other = random_line(), random_line()
    (_, gradient), (slope, curvature) = both(args, line)
    ahead, behind = (
        both(jax.tree.map(lambda a, b, h=h: a + h * b, args, line), line)[0] for h in (step, -step)
    )
    np.testing.assert_allclose(dot(gradient, line), (ahead[0] - behind[0]) / 2 / step, rtol=rtol)
    np.testing.assert_allclose(slope, dot(gradient, line), rtol=1e-9)
    difference = (dot(ahead[1], other) - dot(behind[1], other)) / 2 / step
    np.testing.assert_allclose(dot(curvature, other), difference, rtol=10 * rtol)
