"""Facts that hold whatever the shape, scale, rank and weights.

Shapes vary by padding with rows of weight zero and columns of zeros, so that each solver is
compiled once.
"""

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from support import flat, slow, statuses_unreported

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

N, P = 14, 10
seeded = settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def problems(draw):
    """`(X, y, weights, fraction)`, where the last is of the penalty that zeroes everything."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, p = draw(st.integers(1, N)), draw(st.integers(1, P))
    rank = draw(st.just(p) | st.integers(1, p))
    X = rng.standard_normal((N, rank)) @ rng.standard_normal((rank, P))
    y = X[:, 0] + draw(st.sampled_from([0, 0.1, 3])) * rng.standard_normal(N)
    if draw(st.booleans()):
        X, y = np.round(X), np.round(y)
    X = (X + draw(st.sampled_from([0, 30]))) * 4.0 ** (
        draw(st.integers(0, 5)) * rng.integers(-1, 2, P)
    )
    X[:, p:] = 0
    weights = draw(st.sampled_from([np.ones(N), rng.integers(1, 5, N), rng.lognormal(0, 2, N)]))
    weights = np.where(rng.permutation(N) < n, weights, 0.0)
    x_unit, y_unit = (10.0 ** draw(st.integers(-6, 6)) for _ in range(2))
    return X * x_unit, y * y_unit, weights, 10 ** -draw(st.floats(-0.5, 5))


def centred(values, weights):
    values = values - values[np.argmax(weights)]
    return values - weights @ values / weights.sum()


def penalties(name, X, y, weights, fraction):
    X, y = centred(X, weights), centred(y, weights)
    l1 = fraction * np.abs((weights * y) @ X).max()
    l2 = fraction**2 * (weights @ X**2).max()
    return l1 * (name in ("lasso", "elastic_net")), l2 * (name in ("ridge", "elastic_net"))


FITS = {
    "least_squares": lambda X, y, w, l1, l2: jaxreg.least_squares(X, y, weights=w),
    "ridge": lambda X, y, w, l1, l2: jaxreg.ridge(X, y, l2, weights=w),
    "lasso": lambda X, y, w, l1, l2: jaxreg.lasso(X, y, l1, weights=w),
    "elastic_net": lambda X, y, w, l1, l2: jaxreg.elastic_net(X, y, l1, l2, weights=w),
}
SWEEPS = {name: jax.jit(jax.vmap(fit, (None, None, None, 0, 0))) for name, fit in FITS.items()}


def assert_stationary(X, scores, size, weights, coef, l1, l2):
    """The weighted scores balance the penalty, to a fraction of what `size` could pull."""
    X = np.c_[centred(X, weights), np.ones(N)]
    coef, l1 = np.append(coef, 0), np.append(np.full(P, l1), 0)
    slope = (weights * scores) @ X - l2 * coef
    violation = np.where(coef == 0, np.abs(slope) - l1, np.abs(slope - l1 * np.sign(coef)))
    assert (violation <= size * np.sqrt(weights @ X**2) + 1e-7 * l1).all()


def rounding(X, y, weights, fit):
    return 1e-13 * np.sqrt(weights @ (np.abs(X) @ np.abs(fit.coef) + np.abs(y)) ** 2)


def spread(y, weights):
    return np.sqrt(weights @ centred(y, weights) ** 2)


def predictions(X, weights, fit):
    return np.sqrt(weights) * (flat(fit) @ np.c_[X, np.ones(N)].T)


@pytest.mark.parametrize("name", FITS)
@seeded
@given(problems())
def test_the_optimality_conditions_hold_whatever_the_order_of_the_rows(name, problem):
    X, y, weights, _ = problem
    l1, l2 = penalties(name, *problem)
    with statuses_unreported():
        fit = jax.device_get(FITS[name](X, y, weights, l1, l2))
        mirrored = FITS[name](X[::-1], y[::-1], weights[::-1], l1, l2)
    size = 1e-8 * spread(y, weights) + rounding(X, y, weights, fit)
    assert fit.status <= (Status.OK if l1 or l2 else Status.RANK_DEFICIENT)
    assert_stationary(X, y - X @ fit.coef - fit.intercept, size, weights, fit.coef, l1, l2)
    assert_allclose(
        predictions(X, weights, mirrored), predictions(X, weights, fit), atol=100 * size
    )


@pytest.mark.parametrize("name", ["ridge", "lasso", slow("elastic_net")])
@settings(seeded, max_examples=60)
@given(problems())
def test_vmap_equals_a_loop(name, problem):
    X, y, weights, _ = problem
    l1, l2 = np.outer(penalties(name, *problem), [1, 0.01, 30, 0.3])
    sweep = SWEEPS[name](X, y, weights, l1, l2)
    for lane, found in enumerate(predictions(X, weights, sweep)):
        with statuses_unreported():
            fit = jax.device_get(FITS[name](X, y, weights, l1[lane], l2[lane]))
        size = 1e-6 * spread(y, weights) + rounding(X, y, weights, fit)
        assert sweep.status[lane] == fit.status
        assert_allclose(found, predictions(X, weights, fit), atol=size)


@pytest.mark.parametrize("name", [slow("least_squares"), "elastic_net"])
@seeded
@given(problems())
def test_logistic_regression_is_stationary_or_says_that_it_is_not(name, problem):
    X, y, weights, fraction = problem
    y = 1.0 * (y > np.median(y))
    l1, l2 = penalties(name, X, y, weights, fraction)
    prior = priors.Flat() if name == "least_squares" else priors.ElasticNet(l1=l1, l2=l2)
    with statuses_unreported():
        fit = jax.device_get(
            jaxreg.fit(Model(likelihoods.Bernoulli(), prior), X, y, weights=weights)
        )
    if np.ptp(y[weights > 0]) == 0:
        assert fit.status == Status.DIVERGED
    elif l2 > 0:
        assert fit.ok
    if fit.status <= Status.RANK_DEFICIENT:
        scores = y - expit(X @ fit.coef + fit.intercept)
        assert_stationary(X, scores, 1e-7 * np.sqrt(weights.sum()), weights, fit.coef, l1, l2)


EXTREMES = st.sampled_from([0.0, 1e-320, 1e-300, 1e-150, -1e150, 1e300, -1.7e308, np.nan, np.inf])


@pytest.mark.parametrize("name", ["ridge", "lasso"])
@seeded
@given(problems(), EXTREMES, st.integers(0, 3), st.booleans())
def test_extreme_values_end_and_never_give_an_ok_that_is_not_finite(
    name, problem, value, part, one
):
    arguments = [*problem[:3], np.outer(penalties(name, *problem), [1, 0.01, 30, 0.3])]
    target = arguments[part] = arguments[part].copy()
    with np.errstate(all="ignore"):
        target.flat[: 1 if one else None] *= value
    fits = SWEEPS[name](*arguments[:3], *arguments[3])
    assert np.isfinite(flat(fits)[np.asarray(fits.ok)]).all()
