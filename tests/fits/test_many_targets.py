"""A `vmap` over y shares what depends on X alone, and gives each target its own fit."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from selection_support import gaussian, problem, refit

import jaxreg


def targets_for(X, count):
    rng = np.random.default_rng(1)
    return rng.normal(size=(count, 3)) @ X[:, :3].T + rng.normal(size=(count, len(X)))


@pytest.mark.parametrize("shape", [(400, 300), (20, 1_100)], ids=["in pieces", "wide"])
def test_each_target_may_have_its_own_penalty(shape):
    X, _, weights = problem(*shape)
    Y, l2 = targets_for(X, 7), np.geomspace(1e-2, 1e3, 7)
    fits = jax.vmap(lambda y, l2: jaxreg.ridge(X, y, l2, weights=weights))(Y, l2)
    expected = [refit(X, y, weights, own) for y, own in zip(Y, l2, strict=True)]
    assert_allclose(fits.predict(X), expected, atol=1e-9)


def test_one_target_that_needs_refining_changes_no_other():
    X, noisy, _ = problem(50, 4)
    exact = X @ [1.0, -2.0, 0.0, 4.0] + 1e6
    fit = jax.jit(jax.vmap(lambda y: jaxreg.least_squares(X, y)))
    mixed, plain = fit(np.stack([noisy, exact])), fit(np.stack([noisy, noisy]))
    assert np.array_equal(mixed.coef[0], plain.coef[0])
    assert_allclose(mixed.coef[1], [1, -2, 0, 4], atol=1e-9)
    assert mixed.likelihood.scale[1] < 1e-9


@pytest.mark.slow
def test_the_evidence_in_uneven_units_is_tuned_for_each_target():
    X = problem(400, 300)[0]
    Y, X = targets_for(X, 7), X * np.geomspace(1e2, 1e-3, 300)

    def tuned(y):
        return jaxreg.tune(lambda s: gaussian(s[0], noise=s[1]), np.ones(2), X, y).value

    assert_allclose(jax.vmap(tuned)(Y), [tuned(y) for y in Y], 1e-7)
