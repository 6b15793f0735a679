"""Inputs on which other libraries are silently wrong, for every solver in both precisions."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    LBFGS,
    SOLVERS,
    duality_gap,
    exact_fit,
    flat,
    plain,
    slow,
    some_slow,
    sparse_signal,
)

import jaxreg
from jaxreg import Status, likelihoods, priors

UNPENALISED = ["least_squares", "optax_flat"]


@pytest.fixture(params=some_slow(SOLVERS, ["optax_flat", "optax_ridge"]))
def solver(request):
    return SOLVERS[request.param]


def assert_exact(solver, X, y, dtype, *, weights=None, slack=1):
    """The fit is OK, has the exact zeros, and moves no prediction by more than rounding should."""
    X, y = np.asarray(X, dtype), np.asarray(y, dtype)
    fit, exact = solver(X, y, weights=weights), solver.exact(X, y, weights=weights)
    assert fit.ok
    assert fit.coef.dtype == fit.intercept.dtype == dtype
    # An optimiser without an L1 term may leave at zero a coefficient that is within its tolerance.
    judged = (exact[:-1] == 0) | (solver.name != "optax_ridge")
    assert_array_equal(fit.coef[judged] == 0, exact[:-1][judged] == 0)
    tol = slack * (1e-8 if dtype is np.float64 else 1e-4)
    X, y = X.astype(float), y.astype(float)
    assert_allclose(fit.coef * X.std(0), exact[:-1] * X.std(0), rtol=0, atol=tol * y.std())
    reach = y.std() * (1 + np.abs(X.mean(0) / X.std(0)).sum()) + 0.01 * abs(y.mean())
    assert_allclose(fit.intercept, exact[-1], rtol=0, atol=tol * reach)


def test_plain_data_gives_the_exact_answer(solver, dtype):
    assert_exact(solver, *plain(), dtype)


@pytest.mark.parametrize("units", [(1e4, 1, 1e-3), (1e-3, 1e4, 1), (1e12, 1e-12, 1), (1e-15,) * 3])
def test_columns_may_have_any_units(solver, dtype, units):
    X, y = plain()
    assert_exact(solver, X * units, y, dtype)


@pytest.mark.parametrize("unit", [1e6, 1e-6, 1e12, 1e-12])
def test_scaling_y_and_the_penalty_scales_the_fit(solver, dtype, unit):
    X, y = plain()
    assert_exact(solver._replace(l1=solver.l1 * unit), X * (1e4, 1, 1e-3), y * unit, dtype)


def test_timestamps_in_milliseconds_give_the_exact_slope(solver):
    X, y = plain()
    X[:, 0] = 1.7e12 + 3.6e6 * np.arange(40)
    y += 0.1 * np.arange(40)
    assert_exact(solver, X, y, np.float64)
    assert_allclose(solver(X, y).coef[0], solver.exact(X, y)[0], rtol=1e-8)


def test_a_large_offset_costs_no_accuracy(solver, dtype):
    X, y = plain()
    offset = 1e4 if dtype is np.float32 else 1e12
    assert_exact(solver, X + offset, y + offset, dtype)


def test_narrowing_that_wipes_out_a_column_is_refused(solver, float32_mode):
    X, y = plain()
    with pytest.raises(ValueError, match=r"wipe out .* column 0 of X.*jax_enable_x64"):
        solver(X + 1e9, y)


@pytest.mark.parametrize("name", UNPENALISED)
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (-4, 0), (1024, 64), (0, 0), (0, 0.1)])
def test_a_dependent_column_gives_the_least_norm_and_says_so(name, dtype, factor, offset):
    X, y = plain()
    X = np.round(X * 256) / 256
    X[:, 2] = factor * X[:, 0] + offset
    with pytest.warns(UserWarning, match="RANK_DEFICIENT.*least norm"):
        fit = SOLVERS[name](X.astype(dtype), y.astype(dtype))
    first, second, level = exact_fit(X[:, :2], y)
    share = first / (1 + factor**2)
    least = [share, second, factor * share, level - factor * share * offset]
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(flat(fit), least, atol=1e-8 if dtype is np.float64 else 1e-4)


@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic_net", slow("optax_ridge"), "optax_l1"])
def test_a_penalty_copes_with_a_repeated_column(name, dtype):
    X, y = (part.astype(dtype) for part in plain())
    X[:, 2] = X[:, 0]
    solver = SOLVERS[name]
    fit = solver(X, y)
    exact = exact_fit(X[:, :2], y, solver.l1, [solver.l2 / 2, solver.l2])
    assert fit.ok
    assert fit.coef[0] * fit.coef[2] >= 0
    merged = [fit.coef[0] + fit.coef[2], fit.coef[1], fit.intercept]
    assert_allclose(merged, exact, atol=1e-8 if dtype is np.float64 else 1e-4)


@pytest.mark.parametrize("level", [0.0, 0.1, 1e6])
def test_a_constant_y_is_all_intercept(solver, dtype, level):
    fit = solver(plain()[0].astype(dtype), np.full(40, level, dtype))
    assert fit.ok
    assert_array_equal(flat(fit), [0, 0, 0, dtype(level)])


def test_a_perfect_fit_is_found(solver, dtype):
    X = plain()[0]
    assert_exact(solver, X, X @ [1, -2, 0.5] + 3, dtype)


def whole_weights():
    """From 0 to 4, with a sum of 40."""
    return np.random.default_rng(1).permutation(np.repeat([0, 1, 2, 3, 4], [19, 10, 5, 4, 2]))


def test_whole_number_weights_equal_repeated_rows(solver, dtype):
    (X, y), weights = (part.astype(dtype) for part in plain()), whole_weights()
    fit = solver(X, y, weights=weights)
    repeated = solver(X.repeat(weights, axis=0), y.repeat(weights))
    tol = 1e-8 if dtype is np.float64 else 1e-4
    assert_allclose(flat(fit), flat(repeated), atol=tol)
    assert_allclose(fit.likelihood.scale, repeated.likelihood.scale, rtol=tol)


def test_l1_grid_with_whole_number_weights_equals_that_of_repeated_rows(dtype):
    (X, y), weights = (part.astype(dtype) for part in plain()), whole_weights()
    repeated = jaxreg.l1_grid(X.repeat(weights, axis=0), y.repeat(weights))
    X[weights == 0], y[weights == 0] = np.nan, np.inf
    assert_allclose(jaxreg.l1_grid(X, y, weights=weights), repeated, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("filler", [np.nan, np.inf, -1e30])
def test_a_row_of_weight_zero_may_hold_anything(solver, dtype, filler):
    (X, y), weights = (part.astype(dtype) for part in plain()), whole_weights()
    clean = solver(X, y, weights=weights)
    X[weights == 0], y[weights == 0] = filler, filler
    assert_array_equal(flat(solver(X, y, weights=weights)), flat(clean))


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_weights_may_have_any_size(solver, dtype, size):
    weights = (size * np.random.default_rng(2).uniform(0.01, 2, 40)).astype(dtype)
    scaled = solver._replace(l1=size * solver.l1, l2=size * solver.l2)
    assert_exact(scaled, *plain(), dtype, weights=weights)


def test_one_row_may_outweigh_the_rest(solver, dtype):
    weights = np.ones(40, dtype)
    weights[7] = 1e4 if dtype is np.float32 else 1e10
    assert_exact(solver, *plain(), dtype, weights=weights)


@pytest.mark.parametrize("name", ["least_squares", *map(slow, list(SOLVERS)[1:])])
def test_a_small_column_of_tall_float32_data_is_not_dropped(name, float32_mode):
    X = (np.random.default_rng(0).standard_normal((200_000, 2)) * [1, 0.01]).astype(np.float32)
    fit = SOLVERS[name].run(X, X @ np.float32([1, 100]), 1e-4, 1e-5)
    assert fit.ok
    assert_allclose(fit.coef, [1, 100], rtol=1e-5)


def test_a_tiny_penalty_on_wide_data_leaves_fewer_coefficients_than_rows(dtype):
    X, y = (part.astype(dtype) for part in sparse_signal(20, 50, noise=0.01, nonzero=3))
    fit = jaxreg.lasso(X, y, 2e-3)
    assert fit.ok
    assert 3 <= np.count_nonzero(fit.coef) <= 19
    assert duality_gap(X, y, fit, 2e-3) < (1e-10 if dtype is np.float64 else 1e-4)


@pytest.mark.parametrize("optimiser", [None, slow(LBFGS)], ids=["sparse", "optax"])
def test_a_warm_start_forgets_a_column_that_has_become_zero(optimiser, dtype):
    X, y = (part.astype(dtype) for part in plain())
    model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Laplace(scale=0.5))
    earlier = jaxreg.Params(np.array([0.9, -1.9, 0.4]), 3.0)
    X[:, 0] = 0
    fit = jaxreg.fit(model, X, y, init=earlier, solver=optimiser)
    assert fit.ok
    assert fit.coef[0] == 0
    assert_allclose(flat(fit)[1:], exact_fit(X[:, 1:], y, 2.0), rtol=1e-4)


def test_a_ridge_sweep_over_float32_columns_of_mixed_units_is_exact(float32_mode):
    X, y = sparse_signal(40, 7, correlation=0.5, nonzero=7)
    X, y = np.float32(X * np.logspace(-3, 3, 7)), np.float32(y)
    grid = np.logspace(-8, 8, 33, dtype=np.float32)
    sweep = jax.vmap(lambda l2: jaxreg.ridge(X, y, l2))(grid)
    exact = np.stack([exact_fit(X, y, l2=l2)[:-1] for l2 in grid]) * X.std(0)
    assert sweep.ok.all()
    error = np.abs(sweep.coef * X.std(0) - exact).max(axis=1)
    assert (error <= 1e-5 * np.abs(exact).max(axis=1)).all()


FORMS = {
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "int32": lambda X, y: (X.astype(np.int32), y.astype(np.int32)),
    "uint16": lambda X, y: (X.astype(np.uint16), y.astype(np.uint16)),
    "jax_int32": lambda X, y: (jax.device_put(np.int32(X)), jax.device_put(np.int32(y))),
    "fortran": lambda X, y: (np.asfortranarray(X), y[::-1].copy()[::-1]),
    "pandas": lambda X, y: (pd.DataFrame(X).astype({0: "int64", 1: "Int32"}), pd.Series(y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_as_users_hold_it_gives_the_fit_of_a_float_array(solver, dtype, form):
    X, y = (np.round(60_000 + 300 * part) for part in plain())
    given = FORMS[form](X, y)
    assert_array_equal(flat(solver(*given)), flat(solver(X.astype(dtype), y.astype(dtype))))


def test_booleans_are_zeros_and_ones(solver, dtype):
    X, y = plain()
    X, y, weights = X > 0, y > 3, whole_weights() > 0
    expected = solver(X.astype(dtype), y.astype(dtype), weights=weights.astype(dtype))
    assert_array_equal(flat(solver(X, y, weights=weights)), flat(expected))


def with_entry(array, value):
    array = np.array(array)
    array[5] = value
    return array


X, y = plain()
REFUSED = {
    r"y has shape \(40, 1\).*y\[:, 0\]": {"y": y[:, None]},
    r"X has shape \(40,\).*reshape\(-1, 1\)": {"X": X[:, 0]},
    r"y has shape \(39,\).*40 rows": {"y": y[1:]},
    r"weights has shape \(39,\).*40 rows": {"weights": np.ones(39)},
    r"no rows.*at least one": {"X": X[:0], "y": y[:0]},
    r"X\[5, 0\] is nan.*weight 0": {"X": with_entry(X, np.nan)},
    r"X\[5, 0\] is inf.*weight 0": {"X": with_entry(X, np.inf)},
    r"y\[5\] is nan.*weight 0": {"y": with_entry(y, np.nan)},
    r"y\[5\] is -inf.*weight 0": {"y": with_entry(y, -np.inf)},
    r"weights\[5\] is -1.*use 0": {"weights": with_entry(np.ones(40), -1)},
    r"weights\[5\] is nan.*use 0": {"weights": with_entry(np.ones(40), np.nan)},
    r"all zero.*positive weight": {"weights": np.zeros(40)},
}


@pytest.mark.parametrize("message", REFUSED, ids=range(len(REFUSED)))
def test_bad_data_is_refused_with_the_cause_and_the_cure(solver, dtype, message):
    for verb in (solver, jaxreg.l1_grid):
        with pytest.raises(ValueError, match=message):
            verb(**{"X": X, "y": y, **REFUSED[message]})


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_a_bad_penalty_is_refused(dtype, value):
    for name, call in [
        ("l2", lambda: jaxreg.ridge(X, y, value)),
        ("l1", lambda: jaxreg.lasso(X, y, value)),
        ("l1", lambda: jaxreg.elastic_net(X, y, value, 1.0)),
        ("l2", lambda: jaxreg.elastic_net(X, y, 1.0, value)),
    ]:
        with pytest.raises(ValueError, match=f"{name} is {value:g}.*0 for no penalty"):
            call()


@pytest.mark.parametrize("shortcut", [jaxreg.ridge, jaxreg.lasso])
def test_a_vector_of_penalties_is_pointed_to_vmap(shortcut):
    with pytest.raises(ValueError, match=r"shape \(3,\).*scalar.*vmap"):
        shortcut(X, y, [1.0, 2.0, 3.0])


@pytest.mark.parametrize("optimiser", [None, LBFGS], ids=["closed", "optax"])
@pytest.mark.parametrize("value", [-1.0, 0.0, np.nan])
def test_a_bad_scale_is_refused(optimiser, value):
    for role, noise, spread in [("likelihood", value, 1.0), ("prior", 1.0, value)]:
        model = jaxreg.Model(likelihoods.Normal(scale=noise), priors.Normal(scale=spread))
        with pytest.raises(ValueError, match=f"{role}.scale is {value:g}.*positive"):
            jaxreg.fit(model, X, y, weights=np.ones(40), solver=optimiser)


def test_a_grid_past_the_size_limit_is_refused_from_its_shape():
    with pytest.raises(ValueError, match=r"^There would be at least 10\^12 penalties.*smaller num"):
        jaxreg.l1_grid(X, y, num=10**12)


def test_the_inputs_are_left_as_they_were(solver):
    given = [*plain(), np.ones(40)]
    solver(given[0], given[1], weights=given[2])
    for array, original in zip(given, [*plain(), np.ones(40)], strict=True):
        assert_array_equal(array, original)
