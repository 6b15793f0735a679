"""What the compiler plans to allocate for large data and for batches. Nothing here is run."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from posterior_support import gaussian
from support import slow, some_slow

import jaxreg
from jaxreg import likelihoods, priors


def swept(shortcut):
    return lambda X, y: jax.vmap(lambda penalty: shortcut(X, y, penalty))(jnp.arange(1.0, 9.0))


WORK = {
    "least squares": jaxreg.least_squares,
    "ridge sweep": swept(jaxreg.ridge),
    "LASSO path": swept(jaxreg.lasso),
    "posterior": lambda X, y: jaxreg.posterior(gaussian(1.0, 1.0), X, y),
    "evidence": lambda X, y: jaxreg.tune(lambda scales: gaussian(*scales), (1.0, 1.0), X, y),
    "grid of penalties": jaxreg.l1_grid,
    "summary": jaxreg.summarize,
}


@pytest.mark.parametrize("name", WORK)
def test_tall_data_are_not_copied(name):
    n = 10**6 if jax.default_backend() == "cpu" else 10**7  # An accelerator's blocks are larger.
    X, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(n, 50), (n,)])
    plan = jax.jit(WORK[name]).lower(X, y).compile().memory_analysis()
    assert plan.temp_size_in_bytes < X.size * X.dtype.itemsize / 4


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["least squares", slow("ridge sweep"), slow("evidence")])
def test_a_batch_of_small_problems_is_not_copied(name):
    X, y = (jax.ShapeDtypeStruct((10**5, *shape), jnp.float32) for shape in [(200, 10), (200,)])
    plan = jax.jit(jax.vmap(WORK[name])).lower(X, y).compile().memory_analysis()
    assert plan.temp_size_in_bytes < X.size * X.dtype.itemsize / 4


FOR_EACH_TARGET = {
    "least squares": jaxreg.least_squares,
    "own penalty": lambda X, y: jaxreg.ridge(X, y, y[0] ** 2),
    "standard errors": lambda X, y: WORK["posterior"](X, y).stddev,
    "evidence": WORK["evidence"],
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", some_slow(FOR_EACH_TARGET, {"standard errors", "evidence"}))
def test_many_targets_hold_no_matrix_for_each(name):
    X, Y = (jax.ShapeDtypeStruct(shape, float) for shape in [(10**4, 500), (100, 10**4)])
    plan = jax.jit(jax.vmap(FOR_EACH_TARGET[name], (None, 0))).lower(X, Y).compile()
    assert plan.memory_analysis().temp_size_in_bytes < 100 * 500**2 * X.dtype.itemsize / 2


def classifier(X, y, *, weights):
    model = jaxreg.Model(likelihoods.Bernoulli(), priors.Normal(scale=1.0))
    return jaxreg.fit(model, X, y, weights=weights)


@pytest.mark.cpu
@pytest.mark.parametrize(
    "fit", [jaxreg.least_squares, slow(partial(jaxreg.lasso, l1=1.0)), slow(classifier)]
)
def test_a_bootstrap_by_weights_holds_no_more_than_one_fit(fit):
    X, y, weights = (jax.ShapeDtypeStruct(s, float) for s in [(10**4, 200), (10**4,), (100, 10**4)])
    each = jax.vmap(lambda X, y, weights: fit(X, y, weights=weights).coef, (None, None, 0))
    plan = jax.jit(each).lower(X, y, weights).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 2 * X.size * X.dtype.itemsize


@pytest.mark.slow
@pytest.mark.cpu
def test_one_lasso_on_wide_data_does_not_copy_them():
    X, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(200, 10**5), (200,)])
    plan = jax.jit(jaxreg.lasso).lower(X, y, 1.0).compile().memory_analysis()
    assert plan.temp_size_in_bytes < X.size * X.dtype.itemsize / 2


def left_out(X, y, scale=1.0):
    return jaxreg.cross_validate(gaussian(1.0, scale), X, y, folds="loo")


def ridge_gradient(X, y):
    return jax.grad(lambda l2: jaxreg.ridge(X, y, l2).coef.sum())(1.0)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("work", "copies"),
    [
        (jaxreg.least_squares, 1.5),
        (left_out, 0.5),
        slow(WORK["ridge sweep"], 1.5),
        slow(ridge_gradient, 1.5),
    ],
)
def test_wide_data_are_copied_once_at_most(work, copies):
    X, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(500, 10**6), (500,)])
    plan = jax.jit(work).lower(X, y).compile().memory_analysis()
    assert plan.temp_size_in_bytes < copies * X.size * X.dtype.itemsize


def copies_of_x(fit, grid):
    """What a sweep holds beside its results, on 10,000 × 500 data."""
    for _ in grid:
        fit = jax.vmap(fit, (None, None, 0))
    X, y, grid = (jax.ShapeDtypeStruct(shape, float) for shape in [(10**4, 500), (10**4,), grid])
    plan = jax.jit(fit).lower(X, y, grid).compile().memory_analysis()
    return plan.temp_size_in_bytes / (X.size * X.dtype.itemsize)


@pytest.mark.cpu
@pytest.mark.parametrize("fit", [jaxreg.ridge, jaxreg.lasso])
def test_a_long_sweep_holds_less_than_one_more_x(fit):
    assert copies_of_x(fit, (10**4,)) < 1


@pytest.mark.cpu
def test_ten_folds_of_a_path_hold_less_than_one_more_x():
    def validate(X, y, scale):
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=scale))
        return jaxreg.cross_validate(model, X, y, folds=10).mean

    assert copies_of_x(validate, (100,)) < 1


@pytest.mark.slow
@pytest.mark.cpu
def test_the_gradient_of_ten_folds_does_not_keep_their_rows():
    def validate(X, y, scale):
        return jaxreg.cross_validate(gaussian(1.0, scale), X, y, folds=10).mean

    assert copies_of_x(jax.grad(validate, 2), ()) < 1.5


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize("work", ["gradient", "tune"])
def test_leave_one_out_of_tall_data_is_differentiated_with_one_copy_of_them(work):
    def gradient(X, y):
        return jax.grad(lambda s: left_out(X, y, s).mean)(1.0)

    def tune(X, y):
        return jaxreg.tune(lambda s: gaussian(1.0, s), 1.0, X, y, by="loo").value

    X, y = (jax.ShapeDtypeStruct(shape, float) for shape in [(10**5, 100), (10**5,)])
    plan = jax.jit({"gradient": gradient, "tune": tune}[work]).lower(X, y).compile()
    assert plan.memory_analysis().temp_size_in_bytes < 1.5 * X.size * X.dtype.itemsize


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize("grid", [(25, 40), (1_000,)])
@pytest.mark.parametrize("prior", [priors.Normal, priors.Laplace])
def test_a_long_optax_sweep_holds_one_more_x_and_a_few_copies_of_its_results(prior, grid):
    def logistic(X, y, scale):
        return jaxreg.fit(jaxreg.Model(likelihoods.Bernoulli(), prior(scale=scale)), X, y)

    results = 1_000 / 10**4
    assert copies_of_x(logistic, grid) < 1 + 4 * results
