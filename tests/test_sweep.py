import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxreg import Model, likelihoods, priors, sweep

A, B = np.linspace(1, 2, 3), np.linspace(-1, 1, 5)
EXPECTED = np.sin(A[:, None] * B)[..., None] * [1, 2]


@jax.jit
def wave(a, b):
    return jnp.sin(a * b) * jnp.array([1, 2])


def make_mesh(axis_type):
    shape = (2, 2) if jax.device_count() == 4 else (1, jax.device_count())
    return jax.make_mesh(shape, ("i", "j"), (axis_type,) * 2)


@pytest.fixture
def compiles():
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.mark.parametrize("batch_size", [None, 1, 4, 10])
def test_a_sweep_is_the_cartesian_grid_in_argument_order(batch_size):
    def run(a, b):
        return sweep(wave, a, b, batch_size=batch_size)

    assert_allclose(run(A, B), EXPECTED)
    assert_allclose(jax.jit(run)(A, B), EXPECTED)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_mesh_gives_the_same_grid(axis_type, batch_size):
    mesh = make_mesh(axis_type)

    def run(a):
        return sweep(wave, a, B, batch_size=batch_size, mesh=mesh)

    assert_allclose(run(A), EXPECTED)
    with jax.set_mesh(mesh):
        assert_allclose(jax.jit(run)(A), EXPECTED)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_mesh_sees_and_checks_the_data_that_a_function_closes_over(axis_type):
    mesh, y = make_mesh(axis_type), jnp.asarray(B)

    def density(scale):
        model = Model(likelihoods.Normal(scale=scale))
        return model.log_likelihood(model.init(1), np.ones((5, 1)), y)

    expected = stats.norm.logpdf(B, scale=A[:, None]).sum(axis=1)
    assert_allclose(sweep(density, A, mesh=mesh), expected)
    y = y.at[2].set(np.nan)
    with pytest.raises(ValueError, match=r"y\[2\] is nan"):
        sweep(density, A, mesh=mesh)


def test_every_device_takes_part_of_the_grid():
    def device(_):
        return jax.lax.axis_index(("i", "j"))

    count = jax.device_count()
    used = sweep(device, range(2 * count - 1), mesh=make_mesh(AxisType.Auto))
    assert set(used.tolist()) == set(range(count))


@pytest.mark.parametrize("axis_type", [None, AxisType.Explicit])
def test_padding_does_not_reach_the_gradient(axis_type):
    mesh = None if axis_type is None else make_mesh(axis_type)

    def total(a, factor):
        grid = sweep(lambda a, b: factor * wave(a, b + 1), a, B, batch_size=2, mesh=mesh)
        return grid.sum()

    by_a, by_factor = jax.jit(jax.grad(total, (0, 1)))(A, 1.0)
    assert_allclose(by_a, 3 * np.cos(A[:, None] * (B + 1)) @ (B + 1))
    assert_allclose(by_factor, 3 * np.sin(A[:, None] * (B + 1)).sum())


@pytest.mark.parametrize(
    ("batch_size", "expected"),
    [(None, {(False, True): 5, (True, False): 3}), (4, {(False, True): 3})],
)
def test_each_argument_is_batched_along_its_own_axis_only(batch_size, expected):
    seen = {}

    @jax.custom_batching.custom_vmap
    def product(a, b):
        return a * b

    @product.def_vmap
    def rule(size, batched, a, b):
        if size > 1:
            seen[tuple(batched)] = size
        rows = [
            x if mapped else x[None].repeat(size) for x, mapped in zip((a, b), batched, strict=True)
        ]
        return jax.lax.map(lambda pair: product(*pair), rows), True

    sweep(product, A, B, batch_size=batch_size)
    assert seen == expected


@pytest.mark.parametrize("batch_size", [None, 4])
def test_new_values_and_a_new_closure_do_not_compile_again(batch_size, compiles):
    solve = jax.jit(lambda data, a, b: data.sum() * a + b)

    def run(data):
        return sweep(lambda a, b: solve(data, a, b), A + data[0], B, batch_size=batch_size)

    run(np.zeros(7))
    assert compiles
    compiles.clear()
    assert_allclose(run(np.ones(7)), 7 * (A[:, None] + 1) + B)
    assert not compiles


@pytest.mark.parametrize(
    "axis",
    [
        priors.Normal(scale=A, loc=-A),
        priors.Normal(scale=A.tolist(), loc=tuple(-A)),
        [priors.Normal(scale=a, loc=-a) for a in A],
    ],
)
def test_an_axis_may_be_a_pytree_or_a_list_of_them(axis):
    found = sweep(lambda prior: {"gap": prior.scale - prior.loc}, axis, batch_size=2)
    assert_array_equal(found["gap"], 2 * A)


def test_an_axis_may_hold_random_keys():
    keys = jax.random.split(jax.random.key(0), 3)
    assert_array_equal(sweep(jax.random.bits, keys, batch_size=2), jax.vmap(jax.random.bits)(keys))


def test_progress_counts_the_batches(capsys):
    assert_allclose(sweep(wave, A, B, batch_size=4, progress=True), EXPECTED)
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep(wave, np.zeros(10**6), np.zeros(10**6)), "size limit"),
        (lambda: sweep(abs, range(10**12), batch_size=10), "size limit"),
        (lambda: sweep(wave), "at least one axis"),
        (lambda: sweep(wave, A, 2.0), "scalar"),
        (lambda: sweep(wave, A, []), "at least one value"),
        (lambda: sweep(abs, {"a": A, "b": B}), r"lengths \[3, 5\]"),
        (lambda: sweep(abs, ["a", "b"]), "real numbers"),
        (lambda: sweep(abs, A, batch_size=0), "positive integer"),
        (lambda: sweep(abs, A, mesh=jax.devices()), "make_mesh"),
        (jax.jit(lambda: sweep(abs, A, progress=True)), "inside jax.jit"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
