"""Whole LASSO and elastic-net paths, held to a duality gap that is computed here."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.preprocessing import PolynomialFeatures
from support import duality_gap, flat, slow, sparse_signal

import jaxreg

lasso_path = jax.jit(jax.vmap(jaxreg.lasso, (None, None, 0)))
elastic_path = jax.jit(jax.vmap(jaxreg.elastic_net, (None, None, 0, 0)))

# With its Gram matrix, wide with it, and wide without it.
TALL, WIDE, VERY_WIDE = (150, 65), (30, 65), (40, 300)


def grid(X, y):
    top = np.abs((y - y.mean(dtype=float)) @ (X - X.mean(0, dtype=float))).max()
    return np.geomspace(top, 1e-4 * top, 50).astype(X.dtype)


def unstandardised(n, p):
    X, y = sparse_signal(n, p, correlation=0.5)
    rng = np.random.default_rng(1)
    return (X + rng.uniform(-100, 100, p)) * 10 ** rng.uniform(-3, 3, p), 1e3 * y


def repeated(n, p):
    X, y = sparse_signal(n, p)
    X[:, 1::3] = X[:, :-1:3] * np.resize([1, -1, 2], X[:, 1::3].shape[1])
    return X, y + X[:, :12].sum(axis=1)


def one_hot(n, p):
    """Whole numbers throughout, so that many events tie."""
    levels = np.random.default_rng(2).integers(5, size=(n, p // 5))
    return np.eye(5)[levels].reshape(n, p), 1.0 * (levels[:, 0] + (levels[:, 1] > 2))


def spectra(n, p):
    rng = np.random.default_rng(3)
    peaks = np.exp(-(((np.linspace(0, 1, p) - rng.uniform(size=(12, 1))) / 0.1) ** 2))
    amounts = rng.uniform(size=(n, 12))
    X = amounts @ peaks + 1e-4 * rng.standard_normal((n, p))
    return X, amounts[:, 0] + 0.01 * rng.standard_normal(n)


def monomials(n, p):
    x = np.linspace(0, 1, n)
    return x[:, None] ** np.arange(1, p + 1), np.sin(9 * x)


def real(load, degree):
    """The first column against the products of the others, cut to the shape."""

    def make(n, p):
        table = np.random.default_rng(4).permutation(load().data)[:n]
        X = PolynomialFeatures(degree, include_bias=False).fit_transform(table[:, :-1])
        return X[:, :p], table[:, -1]

    return make


KINDS = {
    "unstandardised": unstandardised,
    "collinear": lambda n, p: sparse_signal(n, p, correlation=0.9999),
    "noise": lambda n, p: sparse_signal(n, p, noise=100.0),
    "repeated": repeated,
    "one_hot": one_hot,
    "spectra": spectra,
    "monomials": monomials,
    "diabetes": real(lambda: datasets.load_diabetes(scaled=False), 4),
    "breast_cancer": real(datasets.load_breast_cancer, 2),
    "wine": real(datasets.load_wine, 3),
    "digits": real(datasets.load_digits, 2),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [TALL, slow(WIDE), VERY_WIDE], ids=str)
def test_every_point_of_a_lasso_path_is_optimal(kind, shape):
    X, y = KINDS[kind](*shape)
    path = lasso_path(X, y, grid(X, y))
    assert path.ok.all()
    assert duality_gap(X, y, path, grid(X, y)).max() < 1e-8
    assert path.optimality.max() <= 1e-8
    assert np.count_nonzero(path.coef, axis=1).max() < len(y)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [TALL, slow(VERY_WIDE)], ids=str)
def test_a_float32_path_is_within_its_tolerance_wherever_it_says_so(kind, shape):
    X, y = map(np.float32, KINDS[kind](*shape))
    l1 = grid(X, y)
    with jax.enable_x64(False):
        path = jax.device_get(lasso_path(X, y, l1))
    X, y, l1 = map(np.float64, (X, y, l1))

    # Merely rounding the exact answer to float32 can leave a duality gap of 1e-2.
    def objective(path):
        residuals = y - flat(path) @ np.c_[X, np.ones(len(y))].T
        return np.square(residuals).sum(axis=1) / 2 + l1 * np.abs(flat(path)[:, :-1]).sum(axis=1)

    excess = (objective(path) - objective(lasso_path(X, y, l1))) / (len(y) * y.var() / 2)
    assert excess[path.ok].max() <= 1e-4
    assert path.ok.all() or kind in ("collinear", "spectra", "monomials")


@pytest.mark.parametrize(
    ("kind", "shape"),
    [(kind, TALL) for kind in KINDS] + [slow(kind, VERY_WIDE) for kind in KINDS],
    ids=str,
)
def test_every_point_of_an_elastic_net_path_is_optimal(kind, shape):
    X, y = KINDS[kind](*shape)
    l1 = grid(X, y)
    for l2 in (l1 / y.std(), 1e-6 * l1 / y.std(), np.ones_like(l1)):
        path = elastic_path(X, y, l1, l2)
        assert path.ok.all()
        assert duality_gap(X, y, path, l1, l2).max() < 1e-6


def test_slow_proximal_steps_soon_give_way_to_newton_steps():
    X, y = KINDS["breast_cancer"](*TALL)
    l1 = grid(X, y)
    l2 = np.random.default_rng(0).permutation(l1)  # No walk would serve such a grid.
    path = elastic_path(X, y, l1, l2)
    assert duality_gap(X, y, path, l1, l2).max() < 1e-8
    assert path.steps.max() < 200


@pytest.mark.parametrize("kind", ["unstandardised", "collinear", "noise", "repeated", "one_hot"])
@pytest.mark.parametrize("p", [300, slow(4500)])
def test_a_strong_ridge_keeps_many_more_columns_than_there_are_rows(kind, p):
    X, y = KINDS[kind](40, p)
    X[:, 5] = 3.0
    l1 = grid(X, y) / 100
    l2 = np.full_like(l1, 10 * np.square(X - X.mean(0)).sum(0).max())
    path = elastic_path(X, y, l1, l2)
    assert path.ok.all()
    assert duality_gap(X, y, path, l1, l2).max() < 1e-8
    assert np.count_nonzero(path.coef, axis=1).max() > 0.9 * p or kind == "unstandardised"
    assert not path.coef[:, 5].any()


@pytest.mark.parametrize("p", [300, slow(4500)])
def test_a_path_with_more_columns_in_use_than_rows_needs_few_steps(p):
    X, y = sparse_signal(40, p, correlation=0.5)
    l1 = grid(X, y)
    path = elastic_path(X, y, l1, 1e3 * l1)
    assert duality_gap(X, y, path, l1, 1e3 * l1).max() < 1e-8
    assert np.count_nonzero(path.coef[-1]) > 256
    assert path.steps[-1] < 40


@pytest.mark.parametrize(("l2_per_l1", "most_steps"), [(1.0, 150), (0.0, 800)])
def test_a_sparse_path_on_few_rows_needs_few_steps(l2_per_l1, most_steps):
    X, y = sparse_signal(*VERY_WIDE, correlation=0.5)
    l1 = grid(X, y)[0] * np.geomspace(1, 0.01, 50)
    path = elastic_path(X, y, l1, l2_per_l1 * l1)
    assert duality_gap(X, y, path, l1, l2_per_l1 * l1).max() < 1e-8
    assert path.steps.max() < most_steps


@pytest.mark.slow
def test_free_columns_are_fitted_exactly_beside_a_strong_ridge():
    X, y = sparse_signal(40, 600)
    penalised = np.arange(600) >= 3
    prior = jaxreg.priors.ElasticNet(l1=0.1 * penalised, l2=500.0 * penalised)
    fit = jaxreg.fit(jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0), prior), X, y)
    slope = (y - fit.predict(X)) @ X - prior.l2 * fit.coef
    used = fit.coef != 0
    assert used.sum() > 400
    assert_allclose(slope[used], (prior.l1 * np.sign(fit.coef))[used], atol=1e-8)
    assert np.abs(slope[~used]).max() <= 0.1


@pytest.mark.parametrize("dtype", [np.float32, slow(np.float64)])
def test_weights_count_as_repeated_rows_under_a_strong_ridge(dtype):
    X, y = sparse_signal(30, 700, correlation=0.5)
    X, y, counts = dtype(X + 50), dtype(y), np.arange(30) % 3
    l1 = grid(X, y)[20]
    with jax.enable_x64(dtype == np.float64):
        fit = jax.device_get(jaxreg.elastic_net(X, y, l1, 1e3 * l1, weights=counts))
    rows = np.repeat(np.arange(30), counts)
    gap = duality_gap(np.float64(X[rows]), np.float64(y[rows]), fit, float(l1), 1e3 * float(l1))
    assert fit.ok
    assert np.count_nonzero(fit.coef) > 500
    assert gap < (1e-8 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [slow(TALL), VERY_WIDE], ids=str)
def test_a_single_fit_is_its_point_of_the_path(kind, shape):
    X, y = KINDS[kind](*shape)
    path = lasso_path(X, y, grid(X, y))
    for index in (0, 20, 49):
        fit, scale = jaxreg.lasso(X, y, grid(X, y)[index]), path.likelihood.scale[index]
        assert fit.ok
        assert duality_gap(X, y, fit, grid(X, y)[index]) < 1e-8
        assert_allclose(fit.likelihood.scale, scale, rtol=1e-5)
        assert_allclose(scale, np.sqrt(np.mean((y - X @ fit.coef - fit.intercept) ** 2)), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "ratio"), [(TALL, 1e-4), (VERY_WIDE, 1e-2)], ids=str)
def test_l1_grid_falls_from_the_least_penalty_that_zeroes_everything(kind, shape, ratio):
    X, y = KINDS[kind](*shape)
    found = np.asarray(jaxreg.l1_grid(X, y))
    assert_allclose(found, grid(X, y)[0] * np.geomspace(1, ratio, 100), rtol=1e-10)
    assert not jaxreg.lasso(X, y, found[0]).coef.any()
    assert jaxreg.lasso(X, y, found[0] * (1 - 1e-6)).coef.any()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, VERY_WIDE], ids=str)
def test_a_long_shuffled_elastic_net_path_gives_each_lane_its_own_fit(shape):
    X, y = sparse_signal(*shape, correlation=0.3)
    rng = np.random.default_rng(0)
    l1 = rng.permutation(grid(X, y)[0] * np.geomspace(2, 1e-2, 131))
    l2, good = l1 * rng.choice([0.1, 1, 10], 131), np.arange(131) != 7
    fits = elastic_path(X, y, np.where(good, l1, np.nan), l2)
    assert fits.status[7] == jaxreg.Status.INVALID_INPUT
    assert fits.ok[good].all()
    assert duality_gap(X, y, fits, l1, l2)[good].max() < 1e-8
    assert not fits.coef[good & (l1 > grid(X, y)[0])].any()


@pytest.mark.parametrize(("fraction", "free"), [(0.3, 0), (0.015, 0), (0.001, 0), (0.3, 100)])
@pytest.mark.parametrize("n", [700, 1600], ids=["whole Gram matrix", "screened"])
def test_one_fit_to_tall_data_is_optimal_however_many_columns_it_needs(n, fraction, free):
    X, y = sparse_signal(n, 300, noise=2.0)
    l1 = np.where(np.arange(300) < free, 0, fraction * grid(X, y)[0])
    prior = jaxreg.priors.ElasticNet(l1=l1, l2=0.0)
    fit = jaxreg.fit(jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0), prior), X, y)
    pull, coef = (y - X @ fit.coef - fit.intercept) @ X, np.asarray(fit.coef)
    assert_allclose(pull[coef != 0], (l1 * np.sign(coef))[coef != 0], atol=1e-7 * l1.max())
    assert np.all(np.abs(pull[coef == 0]) <= l1[coef == 0])


def test_one_fit_to_collinear_tall_data_turns_to_pivots():
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.standard_normal((1600, 300)), axis=1)
    y = X[:, ::30].sum(axis=1) + 30 * rng.standard_normal(1600)
    for l2 in (0.0, 5.0):
        l1 = 1e-4 * grid(X, y)[0]
        prior = jaxreg.priors.ElasticNet(l1=np.full(300, l1), l2=l2)
        fit = jaxreg.fit(jaxreg.Model(jaxreg.likelihoods.Normal(scale=1.0), prior), X, y)
        assert duality_gap(X, y, fit, l1, l2) < 1e-8
        assert fit.steps < 1000


def test_running_out_of_steps_is_reported_with_an_honest_gap():
    X, y = KINDS["noise"](*TALL)
    l1 = grid(X, y)[25]
    with pytest.warns(UserWarning, match="MAX_STEPS.*max_steps"):
        fit = jaxreg.lasso(X, y, l1, max_steps=8)
    assert fit.status == jaxreg.Status.MAX_STEPS
    assert fit.steps <= 8
    assert_allclose(fit.optimality, duality_gap(X, y, fit, l1), rtol=1e-6)
