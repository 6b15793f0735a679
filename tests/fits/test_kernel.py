"""Fits to more columns than rows: by the kernel, or failing that by the Gram matrix or the SVD."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from support import slow, sparse_signal

import jaxreg
from jaxreg import Status, likelihoods, priors
from jaxreg._src.linalg.blocks import Rows
from jaxreg._src.linalg.design import make_design
from jaxreg._src.solvers import dual

N, P = 150, 260


def data(largest):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P)) + 3
    y = X[:, :4].sum(axis=1) + rng.normal(size=N)
    X[:, 0] *= largest
    return X, y


def by_qr(X, y, l2):
    """The coefficients, as least squares on columns of unit length with the prior's rows below."""
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(l2) * np.eye(P)])
    length = np.linalg.norm(stacked, axis=0)
    q, r = linalg.qr(stacked / length, mode="economic")
    return linalg.solve_triangular(r, (y - y.mean()) @ q[:N]) / length


@pytest.mark.slow
@pytest.mark.parametrize("largest", [1, 1e3, 1e6, 1e15])
def test_a_sweep_is_exact_whatever_the_unit_of_a_column(largest, dtype):
    X, y = map(dtype, data(largest))
    grid = dtype([3, 100, 1e4])
    fits = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(grid)
    assert fits.ok.all()
    X, y = np.float64(X), np.float64(y)
    expected = np.array([by_qr(X, y, float(l2)) for l2 in grid])
    atol = 1e-10 if dtype is np.float64 else 1e-4
    assert_allclose(fits.coef * X.std(axis=0), expected * X.std(axis=0), rtol=0, atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("largest", [1, 1e15])
def test_the_gradient_in_the_penalty_equals_central_differences(largest):
    X, y = data(largest)
    slope = jax.grad(lambda l2: jaxreg.ridge(X, y, l2).coef[1])(30.0)
    assert_allclose(slope, (by_qr(X, y, 30.001) - by_qr(X, y, 29.999))[1] / 0.002, rtol=1e-6)


def factors(size, p=140, dtype=np.float64):
    """Sixteen rows, in which three common factors are `size` times the rest."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(16, p)) + size * rng.normal(size=(16, 3)) @ rng.normal(size=(3, p))
    return dtype(X), dtype(rng.normal(size=16) + 2), dtype(rng.uniform(0.5, 2, 16))


def by_mpmath(X, y, weights, l2):
    """The coefficients, with the intercept as the multiplier of a constraint."""
    with mpmath.workdps(60):
        Z, n = np.vectorize(mpmath.mpf)(np.float64(X)), len(y)
        kernel = Z @ Z.T + np.diag([mpmath.mpf(l2) / float(weight) for weight in weights])
        system = np.block([[kernel, np.ones((n, 1))], [np.ones(n), np.zeros(1)]])
        solved = mpmath.lu_solve(mpmath.matrix(system), [*map(float, y), 0])
        return np.float64(np.array(list(solved)[:n]) @ Z)


def assert_near(found, expected, tolerance):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@jax.jit
def needs_svd(X, y, weights, l2):
    design = make_design(Rows(X, y, weights), intercept=True)
    return dual.attempt(design, np.ones(X.shape[1]), l2[None])[1][0]


def test_the_kernel_is_corrected_from_the_rows_unless_its_weights_cancel():
    X, y, weights = factors(1e3)
    assert not needs_svd(X, y, weights, 1.0)
    assert needs_svd(*factors(1e6), 1.0)
    X = factors(0)[0]
    X[1] = X[0]
    assert needs_svd(X, y, weights, 1e-5)


def test_strong_common_factors_cost_no_more_digits_than_in_a_qr(dtype):
    grid, eps = [0.5, 100, 1e5], np.finfo(dtype).eps
    for size in np.geomspace(3, eps**-0.35, 7):
        X, y, weights = factors(size, dtype=dtype)
        expected = [by_mpmath(X, y, weights, l2) for l2 in grid]
        one = jaxreg.ridge(X, y, grid[0], weights=weights)
        assert_near(one.coef, expected[0], eps * max(100 * size, eps**-0.25))
        assert one.optimality < eps**0.5
        sweep = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2, weights=weights))(dtype(grid))  # noqa: B023
        assert sweep.ok.all()
        for coef, exact in zip(sweep.coef, expected, strict=True):
            assert_near(coef, exact, max(100 * eps * size, eps**0.5))


def test_nor_do_they_cost_a_gradient_more(dtype):
    slopes = jax.jit(jax.grad(lambda y, X, w: jaxreg.ridge(X, y, 0.5, weights=w).coef[1]))
    eps, direction = np.finfo(dtype).eps, np.cos(np.arange(16))
    for size in np.geomspace(3, eps**-0.35, 7):
        X, y, weights = factors(size, dtype=dtype)
        expected = by_mpmath(X, direction, weights, 0.5)  # The fit is linear in y.
        allowed = eps * max(100 * size, eps**-0.25) * np.abs(expected).max()
        assert abs(slopes(y, X, weights) @ direction - expected[1]) < allowed


def test_least_squares_on_a_few_more_columns_than_rows_has_the_least_norm():
    for size in (0, 100, 1e4, 1e7):
        X, y, weights = factors(size, p=40)
        with pytest.warns(UserWarning, match="least norm"):
            fit = jaxreg.least_squares(X, y, weights=weights)
        assert fit.status == Status.RANK_DEFICIENT
        assert_near(fit.coef, by_mpmath(X, y, weights, 0), max(1e-12, 1e-14 * size))


@pytest.mark.slow
def test_the_gradient_of_that_least_norm_equals_central_differences():
    X, y, weights = factors(1, p=40)
    wave = np.cos(np.arange(X.size)).reshape(X.shape)
    slope = jax.jit(jax.grad(lambda X: jaxreg.least_squares(X, y).coef[1]))(X)
    up, down = (by_mpmath(X + step * wave, y, weights, 0)[1] for step in (1e-6, -1e-6))
    assert_allclose(np.sum(slope * wave), (up - down) / 2e-6, rtol=1e-6)


def test_a_vast_constant_column_does_not_make_the_kernel_underflow(dtype):
    X, y, weights = factors(0, dtype=dtype)
    X[:, 0] = 0
    expected = by_mpmath(X, y, weights, 1.0)
    for share in np.geomspace(1e-4, 1, 9):
        X[:, 0] = share * np.finfo(dtype).tiny ** -0.5
        fit = jaxreg.ridge(X, y, 1.0, weights=weights)
        assert_near(fit.coef, expected, np.finfo(dtype).eps ** 0.7)


def test_nor_does_a_vague_prior_on_a_constant_column(dtype):
    X, y, weights = factors(0, dtype=dtype)
    X[:, 0] = 0
    expected = by_mpmath(X, y, weights, 1.0)
    X[:, 0], scale = 1, np.ones(X.shape[1], dtype)
    for share in np.geomspace(1e-4, 1, 9):
        scale[0] = share * np.finfo(dtype).tiny ** -0.5 / 2
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=scale))
        fit = jaxreg.fit(model, X, y, weights=weights)
        assert_near(fit.coef, expected, np.finfo(dtype).eps ** 0.7)


@pytest.mark.parametrize("shape", [(20, 150), slow((60, 40))])
def test_an_empty_column_of_any_size_leaves_the_evidence_alone(shape, dtype):
    X, y = (part.astype(dtype) for part in sparse_signal(*shape, noise=2))

    def make(scale):
        return jaxreg.Model(likelihoods.Normal(scale=2.0), priors.Normal(scale=scale))

    @jax.jit
    def evidences(X):
        tuned, grid = jaxreg.tune(make, 1.0, X, y), np.array([0.1, 1], dtype)
        swept = jax.vmap(lambda scale: jaxreg.posterior(make(scale), X, y).log_evidence)(grid)
        return tuned.value, tuned.objective, *swept

    X[:, 0] = 0
    expected = np.array(evidences(X))
    for size in np.finfo(dtype).tiny ** -np.array([0.45, 0.49, 0.5, 0.51, 0.9]):
        X[:, 0] = size
        assert_allclose(evidences(X), expected, rtol=np.finfo(dtype).eps ** 0.5)
