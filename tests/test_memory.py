"""What the compiler plans to allocate for tall data and for batches. Nothing here is run."""

import jax
import jax.numpy as jnp
import pytest
from posterior_support import gaussian
from support import slow

import jaxreg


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
    X, y = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(10**6, 50), (10**6,)])
    plan = jax.jit(WORK[name]).lower(X, y).compile().memory_analysis()
    assert plan.temp_size_in_bytes < X.size * X.dtype.itemsize / 4


@pytest.mark.parametrize("name", ["least squares", slow("ridge sweep"), slow("evidence")])
def test_a_batch_of_small_problems_is_not_copied(name):
    X, y = (jax.ShapeDtypeStruct((10**5, *shape), jnp.float32) for shape in [(200, 10), (200,)])
    plan = jax.jit(jax.vmap(WORK[name])).lower(X, y).compile().memory_analysis()
    assert plan.temp_size_in_bytes < X.size * X.dtype.itemsize / 4
