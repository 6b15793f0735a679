"""Wide fits under a weak prior, which alone chooses among coefficients that fit the rows alike."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from glm_support import LIKELIHOODS, OwnNormal, draw, lane, row_derivatives
from numpy.testing import assert_allclose
from support import LBFGS, slow, statuses_unreported

import jaxreg
from jaxreg import Model, Status, priors

N, P = 40, 200
WEIGHTS = np.random.default_rng(0).integers(4, size=N) / 1.5


def exact_coef(kind, X, y, scales):
    """Newton's method in the rows' span, where the problem is tall. Infinite scales are free."""
    X, y, weights = (np.float64(rows)[WEIGHTS > 0] for rows in (X, y, WEIGHTS))
    X, free = X - X.mean(axis=0), np.isinf(scales)
    left, singular, right = np.linalg.svd(X[:, ~free] * scales[~free], full_matrices=False)
    rank = np.count_nonzero(singular > 1e-12 * singular[0])
    Z = np.c_[(left * singular)[:, :rank], X[:, free], np.ones(len(y))]
    precision, point = 1.0 * (np.arange(Z.shape[1]) < rank), np.zeros(Z.shape[1])
    for _ in range(200):
        first, second = row_derivatives(LIKELIHOODS[kind], y, Z @ point)
        hessian = (Z.T * weights * second) @ Z + np.diag(precision)
        size = np.sqrt(hessian.diagonal())
        slope = (weights * first) @ Z + precision * point
        step = np.linalg.solve(hessian / size / size[:, None], slope / size) / size
        point -= step / max(1, np.abs(Z @ step).max())
    assert np.abs(Z @ step).max() < 1e-8
    coef = np.empty(len(scales))
    coef[~free], coef[free] = scales[~free] * (point[:rank] @ right[:rank]), point[rank:-1]
    return coef


def error(fit, coef):
    return np.linalg.norm(fit.coef - coef) / np.linalg.norm(coef)


def ridge_fit(kind, X, y, scale, **options):
    model, weights = Model(LIKELIHOODS[kind], priors.Normal(scale=scale)), WEIGHTS.astype(X.dtype)
    X = jnp.where(weights[:, None] > 0, X, np.nan)
    return jaxreg.fit(model, X, y.astype(X.dtype), weights=weights, **options)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("poisson", np.float64), slow("poisson", np.float32), slow("logistic", np.float64)],
)
def test_the_coefficients_are_right_in_few_steps(kind, dtype):
    spreads = 10 ** np.random.default_rng(1).uniform(-1, 1, P)
    for correlation, units in [(0, 1), (0.99, 1), (0.5, spreads)]:
        X, y = draw(kind, N, P, correlation=correlation)
        X = dtype(X * units)
        for scale in (0.01, 1.0, 30.0, 1e4):
            fit = ridge_fit(kind, X, y, scale)
            assert fit.ok
            assert fit.steps < 150
            expected = exact_coef(kind, X, y, np.full(P, scale))
            assert error(fit, expected) < (1e-7 if dtype is np.float64 else 1e-3)


@pytest.mark.parametrize(
    ("p", "dtype"),
    [(70, np.float64), slow(70, np.float32), (900, np.float64), slow(900, np.float32)],
)
def test_a_fit_that_says_ok_is_right_through_the_hessian_and_after_a_head_start(p, dtype):
    (X, y), tol = draw("poisson", N, p), 1e-4 if dtype is np.float64 else 1e-2
    for columns, is_hard in [(X, False), (X[:, :5] @ X[:5], True)]:
        for scale in (0.01, 1.0, 30.0, 1e3, 1e5):
            with statuses_unreported():
                fit = ridge_fit("poisson", dtype(columns), y, scale)
            assert fit.ok or scale > (0.01 if is_hard else 30)
            if fit.ok:
                expected = exact_coef("poisson", dtype(columns), y, np.full(p, scale))
                assert error(fit, expected) < tol


@pytest.mark.slow
def test_a_sweep_with_a_head_start_finds_each_optimum_and_flags_only_its_bad_lane():
    scales = np.r_[np.geomspace(0.01, 100, 9), np.nan]
    sweep = jax.jit(jax.vmap(lambda X, y, s: ridge_fit("poisson", X, y, s), (None, None, 0)))
    for correlation in (0, 0.999):
        X, y = draw("poisson", N, 900, correlation=correlation)
        fits = sweep(X, y, scales)
        assert fits.status[-1] == Status.INVALID_INPUT
        for i, scale in enumerate(scales[:-1]):
            assert fits.ok[i]
            assert error(lane(fits, i), exact_coef("poisson", X, y, np.full(900, scale))) < 1e-6


def test_large_counts_make_an_ordinary_prior_weak():
    X, y = draw("poisson", N, P)
    y = 1e8 * (y + 1)
    fit = ridge_fit("poisson", X, y, 1.0)
    assert fit.ok
    assert error(fit, exact_coef("poisson", X, y, np.ones(P))) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("prior", [priors.Normal, priors.Laplace])
def test_a_tolerance_below_rounding_is_met_at_rounding(prior):
    X, y = map(np.float32, draw("poisson", N, P))
    assert jaxreg.fit(Model(LIKELIHOODS["poisson"], prior(scale=0.3)), X, y, tol=1e-15).ok


def test_a_prior_that_rounding_hides_is_reported():
    X, y = draw("poisson", N, P)
    with pytest.warns(UserWarning, match="MAX_STEPS.*rounding hides it"):
        ridge_fit("poisson", X[:, :5] @ X[:5], y, 1e6)


@pytest.mark.slow
def test_free_columns_beside_a_weak_prior():
    X, y = draw("poisson", N, P)
    scales = np.where(np.arange(P) < 2, np.inf, 1e3)
    fit = ridge_fit("poisson", X, y + 1, scales)
    assert fit.ok
    assert error(fit, exact_coef("poisson", X, y + 1, scales)) < 1e-7


@pytest.mark.slow
def test_a_chosen_optimiser_and_a_sweep_reach_the_same_coefficients():
    (X, y), scales = draw("poisson", N, P), np.array([0.01, 1.0, 1e4])
    expected = [exact_coef("poisson", X, y + 1, np.full(P, scale)) for scale in scales]
    fits = jax.vmap(lambda scale: ridge_fit("poisson", X, y + 1, scale, solver=LBFGS))(scales)
    assert fits.ok.all()
    assert_allclose(fits.coef, expected, atol=1e-6)


@pytest.mark.slow
def test_a_float32_l1_fit_is_near_the_float64_one_or_says_that_it_is_not():
    X, y = map(np.float32, draw("poisson", N, P, correlation=0))
    statuses = []
    for l1 in np.abs((y - y.mean()) @ X).max() * np.array([1e-2, 1e-4, 1e-6, 1e-8]):
        model = Model(LIKELIHOODS["poisson"], priors.Laplace(scale=float(1 / l1)))
        with statuses_unreported():
            fit = jaxreg.fit(model, X, y)
        exact = jaxreg.fit(model, np.float64(X), np.float64(y))
        assert exact.ok
        assert not fit.ok or error(fit, exact.coef) < 0.1  # The documented limit.
        statuses.append(fit.status)
    assert (statuses[0], statuses[-1]) == (Status.OK, Status.MAX_STEPS)


@pytest.mark.slow
def test_your_own_prior_is_followed_or_reported():
    X, y = draw("poisson", N, P, correlation=0)
    fit = jaxreg.fit(Model(LIKELIHOODS["poisson"], OwnNormal(scale=1.0)), X, y + 1, weights=WEIGHTS)
    assert error(fit, exact_coef("poisson", X, y + 1, np.ones(P))) < 1e-5
    with pytest.warns(UserWarning, match="MAX_STEPS"):
        jaxreg.fit(Model(LIKELIHOODS["poisson"], OwnNormal(scale=1e5)), X, y + 1, weights=WEIGHTS)


def central(fn, h=1e-5):
    return (fn(h) - fn(-h)) / (2 * h)


@pytest.mark.parametrize(
    ("kind", "p", "dtype"),
    [("poisson", P, np.float32), slow("poisson", P, np.float64), slow("logistic", 60, np.float32)],
)
def test_derivatives_in_the_data_keep_their_digits(kind, p, dtype):
    rng = np.random.default_rng(2)
    probe, dX, dy = rng.normal(size=p), rng.normal(size=(N, p)), rng.normal(size=N)
    X, y = draw(kind, N, p)
    if kind == "logistic":  # Only a share can move both ways.
        y[::3] = 0.25 + y[::3] / 2
    dy *= y > 0 if kind == "poisson" else y % 1 > 0

    def score(X, y, scales):
        return ridge_fit(kind, X, y, scales).coef @ dtype(probe)

    gradient, first = jax.jit(jax.grad(score, (0, 1))), np.arange(p) == 0
    one_free = np.where(first, np.inf, 30.0)
    for units, scales in [(1, 30.0), (1, 1e4), (1 + 1e6 * first, 30.0), (1, one_free)]:
        Z, scales = np.float64(dtype(X * units)), scales + np.zeros(p)
        in_X, in_y = gradient(dtype(Z), dtype(y), dtype(scales))
        assert not in_X[WEIGHTS == 0].any()
        for found, direction in [
            (np.sum(in_X * dX * units), (dX * units, 0)),
            (in_y @ dy, (0, dy)),
        ]:

            def exact(t, Z=Z, scales=scales, direction=direction):
                return exact_coef(kind, Z + t * direction[0], y + t * direction[1], scales) @ probe

            assert_allclose(found, central(exact), rtol=2e-3 if dtype is np.float32 else 1e-5)


@pytest.mark.slow
def test_derivatives_where_the_prior_leaves_outliers_unfitted():
    (X, y), dy = draw("robust", N, P), np.random.default_rng(2).normal(size=N)
    fit_to = jax.jit(lambda y: ridge_fit("robust", X, y, 0.03, tol=1e-14))
    fit, tangent = jax.jvp(fit_to, (y,), (dy,))
    assert (row_derivatives(LIKELIHOODS["robust"], y, fit.predict(X))[1] * WEIGHTS < -0.1).any()
    assert_allclose(tangent.coef, central(lambda t: fit_to(y + t * dy).coef), atol=1e-8)
