"""An optimum at infinity is reported, and a finite one is not mistaken for it."""

import jax
import numpy as np
import pytest
from glm_support import LIKELIHOODS, MANY, N, P, assert_optimal, draw, fit_of
from numpy.testing import assert_array_equal
from support import slow

import jaxreg
from jaxreg import Model, Status, likelihoods, priors


def unbounded(case):
    kind = "poisson" if "counts" in case else "logistic"
    X, y = draw(kind)
    if case == "separable":
        y = 1.0 * (X[:, 0] > X[:, 1])
    elif case.startswith("one group"):
        X[:, 0] = np.arange(N) < 4
        y[:4] = 0
    else:
        y[:] = 0
    return LIKELIHOODS[kind], X, y


@pytest.mark.parametrize(
    "case", ["separable", "one group", "one class", "one group's counts", "no counts"]
)
def test_an_optimum_at_infinity_is_reported_with_the_advice_of_a_prior(case):
    likelihood, X, y = unbounded(case)
    with pytest.warns(UserWarning, match=r"DIVERGED.*priors\.Normal"):
        assert fit_of(Model(likelihood), X, y).status == Status.DIVERGED


@pytest.mark.parametrize("case", ["separable", "one group", "one class"])
def test_separable_classes_are_reported_in_float32_too(case, float32_mode):
    likelihood, X, y = unbounded(case)
    with pytest.warns(UserWarning, match="prior"):
        assert not fit_of(Model(likelihood), X, y).ok


def test_a_small_group_of_one_class_never_hides_behind_rounding(dtype):
    model = Model(likelihoods.Bernoulli())
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_t(2, (N, P)), rng.integers(2, size=N)
        X[:, 0], y[:3] = np.arange(N) < 3, [1, 0, 1]
        assert fit_of(model, X, y).ok
        y[1] = 1
        with pytest.warns(UserWarning, match="DIVERGED"):
            fit_of(model, X, y)


@pytest.mark.parametrize("scale", [2.5, 1e3, 1e6])
@pytest.mark.parametrize("prior", [priors.Normal, priors.Laplace])
@pytest.mark.parametrize("case", ["separable", "one group", "one group's counts"])
def test_however_weak_a_prior_cures_separation(case, prior, scale):
    likelihood, X, y = unbounded(case)
    model = Model(likelihood, prior(scale=np.full(P, scale), loc=np.zeros(P)))
    assert_optimal(model, X, y, fit_of(model, X, y), tol=1e-5)


@pytest.mark.parametrize("case", ["one group", "one class"])
def test_a_prior_on_many_other_columns_does_not_hide_an_optimum_at_infinity(case, dtype):
    X, y = draw("logistic", p=MANY)
    X[:, 0] = np.arange(N) < 4
    y[: 4 if case == "one group" else N] = 0
    scale = np.r_[np.inf if case == "one group" else 0.3, [0.3] * (MANY - 1)]
    with pytest.warns(UserWarning, match="DIVERGED"):
        fit_of(Model(likelihoods.Bernoulli(), priors.Normal(scale=scale)), X, y)


def with_a_factor(kind, seed, n, p, columns):
    """Noise, and the dummies of a factor whose reference level, the first rows, has only zeros."""
    rng, rows = np.random.default_rng(seed), np.arange(n)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    y = 1.0 * (rng.poisson(2, n) if kind == "poisson" else rng.integers(2, size=n))
    size = rng.integers(2, 8)
    X[:, columns] = np.c_[(rows >= size) & (rows < 20), rows >= 20]
    y[:size], y[[10, 30]], y[[11, 31]] = 0, 1, 0
    return X, y


@pytest.mark.parametrize("kind", ["logistic", slow("poisson")])
@pytest.mark.parametrize("seen", ["reference level", "only column"])
def test_the_coding_of_a_factor_does_not_hide_a_level_of_one_class(kind, seen, dtype):
    run = jax.jit(lambda X, y: jaxreg.fit(Model(LIKELIHOODS[kind]), X, y).status)
    for seed in range(200):
        X, y = with_a_factor(kind, seed, 40, 2, [0, 1])
        if seen == "only column":
            X = np.c_[1 - X.sum(axis=1), np.zeros(40)]
        assert run(X, y) == Status.DIVERGED
        y[0] = 1
        assert run(X, y) == (Status.OK if seen == "reference level" else Status.RANK_DEFICIENT)


@pytest.mark.parametrize(
    ("kind", "prior", "p"),
    [
        ("logistic", priors.Laplace, 150),
        slow("poisson", priors.Laplace, 30),
        slow("poisson", priors.Normal, 150),
    ],
)
def test_penalised_columns_do_not_hide_a_free_level_of_one_class(kind, prior, p):
    scale = np.where(np.isin(np.arange(p), [3, p - 1]), np.inf, 0.3)
    model = Model(LIKELIHOODS[kind], prior(scale=scale))
    for seed in range(10):
        X, y = with_a_factor(kind, seed, 40, p, [3, p - 1])
        with pytest.warns(UserWarning, match="DIVERGED"):
            jaxreg.fit(model, X, y)
        y[0] = 1
        assert_optimal(model, X, y, jaxreg.fit(model, X, y), np.ones(40))


@pytest.mark.slow
def test_each_lane_of_a_sweep_is_judged_by_its_own_free_columns():
    X, y = draw("logistic", 600, MANY + 10)
    X[:, -1], y[:3] = np.arange(600) < 3, 0
    scales = np.full((5, MANY + 10), 0.3)
    scales[1:4, -1] = scales[3:, :MANY] = np.inf

    def run(scale):
        return jaxreg.fit(Model(likelihoods.Bernoulli(), priors.Laplace(scale=scale)), X, y)

    expected = [Status.OK, *[Status.DIVERGED] * 3, Status.OK]
    assert_array_equal(jax.vmap(run)(scales).status, expected)
