"""The work as it is divided for an accelerator, on whichever device runs the tests."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from glm_support import lane
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.model_selection import cross_val_predict
from support import duality_gap, flat, slow, sparse_signal

import jaxreg
from jaxreg import Model, likelihoods, priors
from jaxreg._src import device
from jaxreg._src.linalg import blocks
from jaxreg._src.linalg.blocks import Rows, map_blocks, sum_blocks
from jaxreg._src.linalg.design import make_design
from jaxreg._src.linalg.roots import data_triangle
from jaxreg._src.solvers.turns import apart, in_turn

pytestmark = [
    pytest.mark.usefixtures("divided_for"),
    pytest.mark.parametrize("divided_for", ["gpu"], indirect=True),
]


@pytest.mark.parametrize("cpu", ["cpu", jax.devices("cpu")[0]], ids=["name", "device"])
def test_choosing_the_cpu_beside_an_accelerator_divides_the_work_for_the_cpu(cpu):
    traced = jax.jit(device.on_cpu)
    assert not traced()
    with jax.default_device(cpu):
        assert traced()


@pytest.mark.parametrize("n", [10, 11, 40, 41, 129, 161])
@pytest.mark.parametrize("add", [None, jnp.add])
def test_blocks_side_by_side_count_each_row_once(n, add, monkeypatch):
    monkeypatch.setattr(blocks, "PASS_ROOM", 16 * 10 * n)
    rows = Rows(jnp.eye(n), jnp.ones(n), None)
    counts = sum_blocks(lambda rows: rows.weights_or_ones @ rows.X, rows, add=add, block_rows=10)
    assert np.all(counts == 1)
    assert np.all(map_blocks(lambda rows: rows.X.T, rows, 10) == np.eye(n))


def test_a_long_sweep_takes_fewer_blocks_at_once():
    def squares(X, y, coef):
        return sum_blocks(lambda r: jnp.square(r.y - coef @ r.X.T).sum(axis=1), Rows(X, y, None))

    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in [(10**6, 5), (10**6,), (1_000, 5)]]
    plan = jax.jit(squares).lower(*shapes).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 4 * 8 * device.PASS_ROOM


@pytest.mark.parametrize(
    "mapped", [in_turn(lambda X, a: X * a), lambda X, a: apart(jnp.dot, X, X, a)]
)
def test_problems_go_side_by_side_until_they_outgrow_the_room(mapped):
    def loops(count):
        X, scales = (jax.ShapeDtypeStruct(shape, float) for shape in [(1_000, 1_000), (count,)])
        return "while" in jax.jit(jax.vmap(mapped, (None, 0))).lower(X, scales).as_text()

    room = device.BATCH_ROOM // 10**6
    assert not loops(room)
    assert loops(room + 1)


def test_least_squares_on_many_blocks_is_exact(dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(-50, 50, (20_001, 4)) + np.array([0, 1_000, 0, 0.0])
    X[:, 3] = X[:, 2] + rng.integers(-1, 2, len(X))
    y, weights = X @ [1, -2, 3, 5] + 7, rng.integers(3, size=len(X))
    X[weights == 0] = np.nan
    fit = jaxreg.least_squares(X, y, weights=weights)
    assert_allclose(flat(fit), [1, -2, 3, 5, 7], rtol=4 * np.finfo(dtype).eps)


def test_the_triangle_of_many_blocks_is_that_of_all_rows():
    X, y = sparse_signal(20_001, 5)
    design = make_design(Rows(jnp.asarray(X), jnp.asarray(y), None), intercept=True)
    expected = np.linalg.qr(np.column_stack(design.block(design.rows)), mode="r")
    assert_allclose(np.abs(jax.jit(data_triangle)(design)), np.abs(expected), atol=1e-10)


@pytest.mark.parametrize("shape", [(300, 70), slow((40, 300)), slow((1_000, 520))])
@pytest.mark.parametrize("ridge", [None, slow(0.5)])
@pytest.mark.parametrize("shares", [[0.5, 0.1, 0.02], slow([0.05])])
def test_large_sparse_problems_side_by_side_are_each_solved(shape, ridge, shares):
    X, y = map(np.stack, zip(*(sparse_signal(*shape, seed=s) for s in range(3)), strict=True))
    l1 = shape[0] * np.array(shares)

    def fit(X, y, l1):
        return jaxreg.elastic_net(X, y, l1, ridge * l1) if ridge else jaxreg.lasso(X, y, l1)

    fits = jax.vmap(jax.vmap(fit, (None, None, 0)), (0, 0, None))(X, y, l1)
    assert fits.ok.all()
    for index in range(3):
        own = lane(fits, index)
        assert duality_gap(X[index], y[index], own, l1, (ridge or 0) * l1).max() < 1e-8


@pytest.mark.parametrize("shape", [(300, 70), slow((42, 300))])
def test_folds_side_by_side_give_the_paths_of_scikit_learn(shape):
    X, y = sparse_signal(*shape)
    alphas, training = np.array([0.5, 0.05]), len(y) * 2 // 3

    def predictions(alpha):
        model = Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=1 / (alpha * training)))
        return jaxreg.cross_validate(model, X, y, folds=3).predictions

    peers = [Lasso(alpha, tol=1e-13, max_iter=10**5) for alpha in alphas]
    expected = [cross_val_predict(peer, X, y, cv=3) for peer in peers]
    assert_allclose(jax.vmap(predictions)(alphas), expected, atol=1e-7)


def test_a_logistic_sweep_on_many_blocks_agrees_with_scikit_learn():
    X, y = sparse_signal(9_001, 6, noise=3.0)
    scales = np.array([0.03, 1.0])

    def fit(scale):
        return jaxreg.fit(Model(likelihoods.Bernoulli(), priors.Normal(scale=scale)), X, y > 0)

    peers = [LogisticRegression(C=s * s, solver="newton-cholesky", tol=1e-12) for s in scales]
    expected = [peer.fit(X, y > 0).coef_[0] for peer in peers]
    assert_allclose(jax.vmap(fit)(scales).coef, expected, atol=1e-7)


@pytest.mark.parametrize("shape", [(300, 70), slow((40, 300))])
def test_derivatives_of_a_path_side_by_side_agree_with_differences(shape):
    X, y = sparse_signal(*shape)
    l1 = len(y) * np.array([0.5, 0.1, 0.02])
    sizes = jax.jit(jax.vmap(lambda l1: jnp.square(jaxreg.lasso(X, y, l1).coef).sum()))
    expected = (sizes(l1 + 1e-6) - sizes(l1 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(lambda l1: sizes(l1).sum())(l1), expected, rtol=1e-5)
