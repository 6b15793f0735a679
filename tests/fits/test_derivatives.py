"""Derivatives of every solver, in both modes and to second order, against finite differences."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import plain, some_slow

import jaxreg
from jaxreg import Model, Status, likelihoods, priors

# Sixteen rows, and two of NaN with weight zero. JAX 0.12 cannot use one float64 constant in both
# of its modes.
N = 18
ABSENT = np.where(np.arange(N) < 16, 0, np.nan).astype(np.float32)
TIGHT = {"tol": 1e-14}


def by_model(make, **options):
    return lambda X, y, weights, **h: jaxreg.fit(make(**h), X, y, weights=weights, **options)


def smoothing(noise, scale, loc):
    chain = jnp.diff(jnp.eye(len(scale)), axis=0) / scale[1:, None]
    prior = priors.MultivariateNormal(precision=chain.T @ chain, loc=loc)
    return Model(likelihoods.Normal(scale=noise * jnp.linspace(1, 2, N)), prior)


def normal_under(prior):
    return lambda noise, scale, loc: Model(
        likelihoods.Normal(scale=noise), prior(scale=scale, loc=loc)
    )


def elastic(noise, scale, loc):
    return Model(likelihoods.Normal(scale=noise), priors.ElasticNet(l1=1 / scale, l2=1 + loc))


def robust(noise, scale, loc):
    likelihood = likelihoods.StudentT(df=4 * noise, scale=noise)
    return Model(likelihood, priors.Normal(scale=scale, loc=loc))


def counts(noise, scale, loc):
    return Model(likelihoods.Poisson(), priors.Laplace(scale=scale / 3, loc=loc))


SOLVERS = {
    "least_squares": lambda X, y, weights, **_: jaxreg.least_squares(X, y, weights=weights),
    "gaussian": by_model(normal_under(priors.Normal)),
    "smoothing": by_model(smoothing),
    "laplace": by_model(normal_under(priors.Laplace)),
    "elastic": by_model(elastic, tol=1e-12),
    "optax_smooth": by_model(robust, **TIGHT),
    "optax_l1": by_model(counts, **TIGHT),
}


def problem(design, p=4):
    """The inputs, and a layout of the columns that no perturbation of those inputs breaks."""
    rng = np.random.default_rng(0)
    X, weights, scale = rng.standard_normal((N, p)), np.ones(N), np.full(p, 0.3)
    columns, kept = np.arange(p), np.ones(p)
    if design == "factorial":
        levels = np.array(2 * list(itertools.product([-1.0, 1.0], repeat=3)))
        X[:16] = np.c_[levels, levels[:, 0] * levels[:, 1]]
    elif design == "whitened":
        X[:16] = 4 * np.linalg.qr(X[:16] - X[:16].mean(0))[0]
    else:
        weights, scale = rng.uniform(0.5, 2, N), scale * rng.uniform(0.8, 1.2, p)
    kept[2] = design != "zero column"
    columns[2] = 0 if design == "duplicate" else 2
    y = np.exp(0.6 * X[:, 0] - 0.5 * X[:, 1] + 1 + 0.1 * rng.standard_normal(N))
    inputs = {
        "X": X,
        "y": y,
        "weights": np.where(np.isnan(ABSENT), 0, weights),
        "noise": np.float64(1.3),
        "scale": scale,
        "loc": rng.uniform(-0.1, 0.1, p),
    }
    return inputs, (columns, kept)


@partial(jax.jit, static_argnums=0)
def derivatives(name, inputs, layout, direction):
    """Outputs with the gradient of a loss, and the derivatives of both along a direction."""
    columns, kept = layout

    def loss(inputs):
        X, y = inputs["X"][:, columns] * kept + ABSENT[:, None], inputs["y"] + ABSENT
        hyper = {key: inputs[key][columns] for key in ("scale", "loc")}
        fit = SOLVERS[name](X, y, inputs["weights"], noise=inputs["noise"], **hyper)
        new = np.random.default_rng(1).standard_normal((6, len(kept)))
        outputs = (jnp.asarray(new)[:, columns] * kept) @ fit.coef + fit.intercept
        if name == "least_squares":
            outputs = jnp.append(outputs, fit.likelihood.scale * (len(kept) < N))
        return jnp.sin(outputs).sum(), (outputs, fit.status)

    return jax.jvp(jax.grad(loss, has_aux=True), (inputs,), (direction,))


def assert_matches_differences(name, inputs, layout):
    rng, h = np.random.default_rng(2), 1e-5
    for key, value in inputs.items():
        direction = {other: np.zeros_like(leaf) for other, leaf in inputs.items()}
        direction[key] = np.asarray(value * rng.uniform(-1, 1, np.shape(value)))

        def at(step, direction=direction):
            moved = {k: np.asarray(inputs[k] + step * direction[k]) for k in inputs}
            return jax.device_get(derivatives(name, moved, layout, direction))

        (gradient, (outputs, status)), (curvature, (forward, _)) = at(0)
        (gradient_up, (up, _)), (gradient_down, (down, _)) = at(h)[0], at(-h)[0]
        slope, close = (up - down) / (2 * h), partial(assert_allclose, equal_nan=False, err_msg=key)
        assert status <= Status.RANK_DEFICIENT
        close(forward, slope, atol=1e-6)
        close(np.sum(gradient[key] * direction[key]), np.cos(outputs) @ slope, atol=1e-6)
        for other in inputs:
            change = (gradient_up[other] - gradient_down[other]) / (2 * h)
            close(curvature[other], change, rtol=1e-4, atol=1e-5)
    for key in ("X", "y"):
        assert np.abs(gradient[key][:16]).max() > 1e-3
        assert not gradient[key][16:].any()


@pytest.mark.parametrize("design", ["random", "factorial", "whitened", "zero column", "duplicate"])
@pytest.mark.parametrize("name", some_slow(SOLVERS, ["smoothing", "elastic"]))
def test_derivatives_in_every_input_match_finite_differences(name, design):
    assert_matches_differences(name, *problem(design))


@pytest.mark.slow
@pytest.mark.parametrize("design", ["random", "zero column", "duplicate"])
@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "smoothing"])
def test_derivatives_of_wide_fits_match_finite_differences(name, design):
    assert_matches_differences(name, *problem(design, p=210))


@pytest.mark.slow
@pytest.mark.parametrize("design", ["random", "whitened", "duplicate"])
@pytest.mark.parametrize("name", ["least_squares", "gaussian", "laplace", "optax_l1"])
def test_float32_derivatives_agree_with_float64(name, design):
    inputs, layout = problem(design)
    inputs = jax.tree.map(np.asarray, inputs)
    direction = jax.tree.map(lambda leaf: np.asarray(leaf * np.cos(7 * leaf)), inputs)
    (gradient, _), (curvature, _) = derivatives(name, inputs, layout, direction)
    with jax.enable_x64(False):
        (narrow, _), (narrow_curvature, _) = derivatives(name, inputs, layout, direction)
    for key in inputs:
        assert_allclose(narrow[key], gradient[key], rtol=1e-3, atol=1e-3)
        assert_allclose(narrow_curvature[key], curvature[key], rtol=1e-2, atol=1e-2)


def by_penalty(X, y, strength):
    model = Model(likelihoods.Bernoulli(), priors.ElasticNet(l1=strength / 8, l2=strength))
    return jaxreg.fit(model, X, jax.nn.sigmoid(y - 3), **TIGHT)


PENALISED = {
    "least_squares": lambda X, y, strength: jaxreg.least_squares(X + jnp.sin(strength * X), y),
    "ridge": jaxreg.ridge,
    "lasso": jaxreg.lasso,
    "elastic_net": lambda X, y, strength: jaxreg.elastic_net(X, y, strength, strength, tol=1e-12),
    "optax": by_penalty,
}
DATA = [np.stack(parts) for parts in zip(plain(0), plain(1), strict=True)]
GRID = np.array([3.0, 25.0, 0.5])


def score(name, X, y, strength):
    fit = PENALISED[name](X, y, strength)
    return jnp.sin(fit.coef).sum() + fit.intercept**2


def differences(name):
    """The first and second derivative in the strength, for each data set and each strength."""
    values = np.array(
        [
            [
                [score(name, X, y, strength + h) for strength in GRID]
                for X, y in zip(*DATA, strict=True)
            ]
            for h in (-3e-4, 0, 3e-4)
        ]
    )
    return (values[2] - values[0]) / 6e-4, np.diff(values, 2, axis=0)[0] / 9e-8


MOSTLY_LASSO = some_slow(PENALISED, set(PENALISED) - {"lasso"})


@pytest.mark.slow
@pytest.mark.parametrize("name", MOSTLY_LASSO)
def test_the_hessian_of_a_scan_of_sweeps_matches_finite_differences(name):
    def total(grid):
        def add(running, data):
            return running + jax.vmap(partial(score, name, *data))(grid).sum(), None

        return jax.lax.scan(add, 0.0, DATA)[0]

    expected = np.diag(differences(name)[1].sum(axis=0))
    assert_allclose(jax.jit(jax.hessian(total))(GRID), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", MOSTLY_LASSO)
def test_gradients_under_a_vmap_of_data_within_a_sweep_match_finite_differences(name):
    over_data = jax.vmap(jax.grad(partial(score, name), 2), (0, 0, None))
    found = jax.jit(jax.vmap(over_data, (None, None, 0), 1))(*DATA, GRID)
    assert_allclose(found, differences(name)[0], rtol=1e-4, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", PENALISED)
def test_reverse_over_forward_under_a_sweep_within_a_vmap_matches_finite_differences(name):
    second = jax.jacrev(jax.jacfwd(partial(score, name), 2), 2)
    found = jax.jit(jax.vmap(jax.vmap(second, (None, None, 0)), (0, 0, None)))(*DATA, GRID)
    assert_allclose(found, differences(name)[1], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", PENALISED)
def test_a_gradient_keeps_only_a_few_copies_of_the_data(name):
    X, y = jax.ShapeDtypeStruct((5000, 20), float), jax.ShapeDtypeStruct((5000,), float)
    kept = jax.eval_shape(lambda *args: jax.vjp(partial(score, name), *args)[1], X, y, 1.0)
    assert sum(leaf.size for leaf in jax.tree.leaves(kept)) < 12 * X.size


def test_the_gradient_of_an_invalid_fit_is_nan_and_not_a_plausible_zero():
    inputs, layout = problem("random")
    inputs = jax.tree.map(np.asarray, {**inputs, "noise": -1.0})
    (gradient, (_, status)), _ = derivatives("laplace", inputs, layout, inputs)
    assert status == Status.INVALID_INPUT
    assert np.isnan(gradient["y"][:16]).all()
