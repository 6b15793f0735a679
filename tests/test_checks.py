import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreg import Status
from jaxreg._src import checks
from jaxreg._src.inputs import Data

X = np.array([[1.0, 2], [3, np.nan], [5, 6]])
y = np.ones(3)


def requirements(X=X, y=y, weights=None):
    data = Data(X, y, weights)
    return checks.target_requirements(data) + checks.feature_requirements(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"X\[1, 1\] is nan.*weight 0"),
        ({"y": np.array([1, 1, np.inf])}, r"y\[2\] is inf"),
        ({"weights": np.array([1, 0, -2.0])}, r"weights\[2\] is -2"),
        ({"weights": np.array([np.nan, 0, 1])}, r"weights\[0\] is nan"),
        ({"weights": np.zeros(3)}, "all zero"),
    ],
)
def test_the_first_bad_entry_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        checks.enforce(lambda: requirements(**arguments))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
def test_concrete_data_is_checked_inside_a_transformation(transform):
    def verb(traced):
        checks.enforce(lambda: requirements(y=traced * y))
        return traced.sum()

    with pytest.raises(ValueError, match=r"X\[1, 1\]"):
        transform(verb)(y)


def test_traced_data_marks_only_its_own_lane():
    def verb(weights):
        checks.enforce(lambda: requirements(weights=weights))
        return checks.all_hold(requirements(weights=weights))

    weights = np.array([[1.0, 0, 1], [1, 1, 1], [-1, 0, 1]])
    assert jax.vmap(verb)(weights).tolist() == [True, False, False]


def test_a_status_warns_from_the_callers_line():
    with pytest.warns(UserWarning, match="MAX_STEPS. Raise max_steps") as caught:
        checks.report(jnp.int32(2), list, {Status.MAX_STEPS: "Raise max_steps."})
    assert caught[0].filename == __file__


def test_only_an_invalid_status_pays_for_the_checks():
    checks.report(jnp.int32(Status.OK), requirements, {})
    with pytest.raises(ValueError, match="nan"):
        checks.report(jnp.int32(Status.INVALID_INPUT), requirements, {})


def test_poison_reaches_gradients_and_spares_integers():
    assert np.isnan(jax.grad(lambda x: checks.poison(x, False))(1.0))
    assert checks.poison((np.int32(3), np.float32(1)), False)[0] == 3
    kept = checks.poison(jnp.float32(2), True)
    assert (kept, kept.dtype) == (2, np.float32)
