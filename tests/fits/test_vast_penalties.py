"""Up to the largest float and beyond it, a prior gives its limit or `INVALID_INPUT`."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from selection_support import gaussian, problem
from support import slow

import jaxreg
from jaxreg import Status


def scales(dtype):
    """From small enough to pin a coefficient, through those whose precision overflows."""
    top = np.log10(np.finfo(dtype).max)
    return dtype(10 ** -np.r_[top / 3, np.linspace(top / 2 - 2, top / 2 + 1, 30), 0.9 * top])


def assert_limit_or_flagged(status, values, limit, dtype):
    assert (status[0], status[-1]) == (Status.OK, Status.INVALID_INPUT)
    flagged = status == Status.INVALID_INPUT
    assert np.isnan(values[flagged]).all()
    for value in values[~flagged]:
        assert_allclose(value, limit, 1e-9 if dtype is np.float64 else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
def test_a_sweep_that_pins_one_coefficient_fits_the_others(dtype, shape):
    X, y, _ = problem(*shape)
    rest = (X - X.mean(axis=0))[:, 1:]
    coef = np.linalg.solve(rest.T @ rest + np.eye(shape[1] - 1), y @ rest)

    def pinned(scale):
        own = jax.numpy.ones(shape[1], dtype).at[0].set(scale)
        return jaxreg.fit(gaussian(own, noise=1.0), dtype(X), dtype(y))

    fits = jax.vmap(pinned)(scales(dtype))
    assert_limit_or_flagged(fits.status, np.asarray(fits.coef[:, 1:]), coef, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
def test_leave_one_out_tends_to_the_mean_of_the_other_rows(dtype, shape):
    X, y, _ = problem(*shape)
    limit = np.var(y) * (len(y) / (len(y) - 1)) ** 2

    def score(scale):
        model = gaussian(scale, noise=1.0)
        return jaxreg.cross_validate(
            model, dtype(X), dtype(y), folds="loo", loss=optax.squared_error
        )

    scores = jax.vmap(score)(scales(dtype))
    assert_limit_or_flagged(scores.status, np.asarray(scores.mean), limit, dtype)


def test_a_vast_penalty_does_not_flush_a_tiny_one():
    X, y, _ = problem(40, 6)
    rest = (X - X.mean(axis=0))[:, 1:]
    coef = np.linalg.solve(rest.T @ rest + 10 * np.eye(5), y @ rest)
    units, l2 = np.float32([1] + 5 * [1e-11]), np.float32([1e20] + 5 * [1e-21])
    fit = jaxreg.fit(gaussian(l2**-0.5, noise=1.0), np.float32(X) * units, np.float32(y))
    assert_allclose((fit.coef * units)[1:], coef, 1e-4)


def test_a_vast_penalty_does_not_flush_the_derivative_of_a_wide_leave_one_out():
    X, y, _ = problem(12, 30)

    def reference(stretch):
        design, penalty = np.c_[np.ones(12), X[:, 1:]], np.diag([0] + 29 * [10 / stretch**2])
        hat = design @ np.linalg.solve(design.T @ design + penalty, design.T)
        return np.mean(np.square((y - hat @ y) / (1 - np.diag(hat))))

    def loss(stretch):
        units, l2 = np.float32([1] + 29 * [1e-11]), np.float32([1e20] + 29 * [1e-21])
        data = gaussian(stretch * l2**-0.5, noise=1.0), np.float32(X) * units, np.float32(y)
        return jaxreg.cross_validate(*data, folds="loo", loss=optax.squared_error).mean

    slope = (reference(1.0001) - reference(0.9999)) / 0.0002
    assert_allclose(jax.jit(jax.grad(loss))(np.float32(1)), slope, 1e-3)


@pytest.mark.parametrize("shape", [(40, 6), slow((12, 30))])
def test_the_gradient_in_a_penalty_is_the_same_in_any_units(shape):
    X, y, _ = problem(*shape)
    centred = X - X.mean(axis=0)
    hessian = centred.T @ centred + 10 * np.eye(shape[1])
    slope = -np.linalg.solve(hessian, np.linalg.solve(hessian, y @ centred))[0]

    @jax.jit
    @jax.grad
    def gradient(l2, X, y, unit):
        return jaxreg.ridge(X, y, l2 * unit**2).coef[0]

    for unit in 1e-15, 1, 1e13, 1e15:
        assert_allclose(gradient(*map(np.float32, (10, X * unit, y * unit, unit))), slope, 1e-4)
