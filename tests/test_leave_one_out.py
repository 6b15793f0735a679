"""The closed forms of leave-one-out, against a refit for every row."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from selection_support import (
    assert_gradient,
    gaussian,
    problem,
    refit,
    refit_each_row,
    refit_each_row_exactly,
)
from sklearn.linear_model import RidgeCV

import jaxreg
from jaxreg import Status, likelihoods, priors

TALL, WIDE = (24, 8), (8, 20)
both_shapes = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])


@jax.jit
def _sweep(X, y, weights, scales, loc):
    def at(scale):
        return jaxreg.cross_validate(gaussian(scale, loc), X, y, folds="loo", weights=weights)

    return jax.vmap(at)(scales)


def sweep(X, y, l2, weights=None, loc=0.0):
    """Three penalties, each a scalar or one for each column, always through the same program."""
    ones = np.ones_like(X)
    with np.errstate(divide="ignore"):
        scales = np.array([penalty * ones[0] for penalty in l2]) ** -0.5
    return _sweep(X, y, ones[:, 0] if weights is None else weights, scales, loc * ones[0])


@both_shapes
def test_weights_scales_and_locations_equal_refits(shape):
    X, y, weights = problem(*shape)
    uneven, loc = np.geomspace(0.1, 10, shape[1]), np.linspace(-1, 1, shape[1])
    free = np.where(np.arange(shape[1]) < 2, 0, uneven)
    penalties = [uneven, free, 100 * uneven]
    result = sweep(X, y, penalties, weights, loc)
    expected = np.array([refit_each_row(X, y, weights, l2, loc) for l2 in penalties])
    assert_allclose(result.predictions, expected, 1e-9)
    assert_allclose(result.losses, ((y - expected) ** 2 + np.log(2 * np.pi)) / 2, 1e-9)
    assert_allclose(result.mean, np.average(result.losses, axis=1, weights=weights))
    assert result.ok.all()


@both_shapes
def test_rows_of_weight_zero_are_absent(shape):
    X, y, weights = problem(*shape)
    expected = refit_each_row(X[2:], y[2:], weights[2:], 0.1)
    X[:2], y[:2], weights[:2] = np.nan, np.inf, 0
    result = sweep(X, y, [0.1, 1, 10], weights)
    assert_allclose(result.predictions[0], np.r_[np.nan, np.nan, expected], 1e-9)
    assert_allclose(result.mean, np.average(result.losses[:, 2:], axis=1, weights=weights[2:]))


@both_shapes
def test_a_bad_lane_spoils_no_other(shape):
    X, y, weights = problem(*shape)
    result = sweep(X, y, [1.0, np.nan, 2.0], weights)
    assert_array_equal(result.status, [Status.OK, Status.INVALID_INPUT, Status.OK])
    assert np.isnan(result.mean[1])
    assert_allclose(result.predictions[2], refit_each_row(X, y, weights, 2.0), 1e-9)
    X[3, 1] = np.nan
    assert_array_equal(sweep(X, y, [1, 2, 3]).status, Status.INVALID_INPUT)


def test_an_interpolating_fit_equals_eight_refits_in_mpmath():
    X, y, _ = problem(*WIDE)
    result = sweep(X, y, [1e-14, 1e-3, 1e3])
    assert_allclose(result.predictions[0], refit_each_row_exactly(X, y, 1e-14), 1e-12)
    assert result.ok.all()


@pytest.mark.parametrize("l2", [1e-20, 1e-8])
def test_repeated_rows_of_wide_data_equal_refits(l2):
    X, y, _ = problem(*WIDE)
    X[1] = X[0]
    result = sweep(X, y, [l2, 1.0, 10.0])
    assert_allclose(result.predictions[0], refit_each_row_exactly(X, y, l2), 1e-10)


def test_a_row_with_a_column_to_itself_equals_its_refit():
    X, y, weights = problem(*TALL)
    X[:, 4] = np.arange(len(y)) == 6
    result = sweep(X, y, [0.0, 1e-14, 1.0], weights)
    # 1e-14 moves the truth by no more than that, but would cost NumPy's refit eight digits.
    for predictions, l2 in zip(result.predictions, [0.0, 0.0, 1.0], strict=True):
        assert_allclose(predictions, refit_each_row(X, y, weights, l2), 1e-8)
    assert_array_equal(result.status, [Status.RANK_DEFICIENT, Status.OK, Status.OK])


def test_a_free_column_that_one_wide_row_has_to_itself_takes_the_least_norm():
    X, y, weights = problem(*WIDE)
    X[:, 0] = 3 * (np.arange(len(y)) == 6)
    l2 = np.where(np.arange(WIDE[1]) < 2, 0, 0.5)
    result = sweep(X, y, [l2, 2 * l2, 1.0], weights)
    assert_allclose(result.predictions[0], refit_each_row(X, y, weights, l2), 1e-8)
    assert_array_equal(result.status, [Status.RANK_DEFICIENT, Status.RANK_DEFICIENT, Status.OK])


@both_shapes
def test_a_row_of_tiny_weight_is_still_predicted(shape):
    X, y, weights = problem(*shape)
    weights[3] = 1e-30
    result = sweep(X, y, [0.1, 1, 10], weights)
    assert_allclose(result.predictions[0], refit_each_row(X, y, weights, 0.1), 1e-8)


@both_shapes
def test_without_a_penalty_dependent_columns_take_the_least_norm(shape):
    X, y, weights = problem(*shape)
    X[:, 3] = X[:, 0]
    result = sweep(X, y, [0.0, 1.0, 2.0], weights)
    assert_allclose(result.predictions[0], refit_each_row(X, y, weights, 0.0), 1e-8)
    assert_array_equal(result.status, [Status.RANK_DEFICIENT, Status.OK, Status.OK])


def test_a_huge_column_that_hides_the_others_in_wide_data_is_reported(dtype):
    X, y, _ = problem(*WIDE)
    X[:, 4] *= np.finfo(dtype).eps ** -0.85
    # The last penalty is so large that what was hidden does not matter.
    l2 = [1.0, 100.0, np.finfo(dtype).eps ** -1]
    result = sweep(X.astype(dtype), y.astype(dtype), l2)
    assert_array_equal(result.status, [Status.RANK_DEFICIENT, Status.RANK_DEFICIENT, Status.OK])
    assert_allclose(result.predictions[2], refit_each_row_exactly(X, y, l2[2]), 1e-3)


def test_a_vast_column_beside_which_the_others_underflow_is_reported(dtype):
    X, y, _ = problem(*WIDE)
    X[:, 4] *= float(np.finfo(dtype).max) ** 0.65
    result = sweep(X.astype(dtype), y.astype(dtype), [1.0, 2.0, 3.0])
    assert_array_equal(result.status, Status.RANK_DEFICIENT)


@pytest.mark.parametrize("spread", [1, 2, 3, 4, 5])
def test_heavy_tailed_wide_data_is_predicted_or_reported(spread, float32_mode):
    rng = np.random.default_rng(spread)
    for _ in range(20):
        X = np.exp(1.5 * spread * rng.normal(size=WIDE)).astype(np.float32)
        y = rng.normal(size=WIDE[0]).astype(np.float32)
        result = sweep(X, y, [1.0, 2.0, 3.0])
        assert result.ok[0] or spread > 1
        if result.ok[0]:
            exact = refit_each_row_exactly(X, y, 1.0)
            assert_allclose(result.predictions[0], exact, rtol=0.05, atol=0.05)


def test_ill_conditioned_monomials_equal_refits_in_mpmath(dtype):
    x = np.linspace(0, 1, TALL[0])
    X = (x[:, None] ** np.arange(1, 9)).astype(dtype)
    y = (np.sin(6 * x) + 0.1 * problem(*TALL)[1]).astype(dtype)
    l2, tolerance = (1e-16, 1e-7) if dtype is np.float64 else (1e-7, 2e-3)
    result = sweep(X, y, [l2, 1e-3, 1.0])
    assert result.predictions.dtype == dtype
    assert_allclose(result.predictions[0], refit_each_row_exactly(X, y, l2), atol=tolerance)


def mean(X, y, weights, scale, loc, noise):
    model = gaussian(scale, loc, noise)
    return jaxreg.cross_validate(model, X, y, folds="loo", weights=weights).mean


@pytest.mark.parametrize("shape", [TALL, WIDE, (4_099, 8)], ids=["tall", "wide", "two blocks"])
def test_the_gradient_in_every_input_equals_finite_differences(shape):
    X, y, weights = problem(*shape)
    X[0], weights[0] = np.nan, 0
    scale, loc = np.r_[np.inf, np.geomspace(0.3, 3, shape[1] - 1)], np.linspace(-1, 1, shape[1])
    assert_gradient(mean, (X, y, weights, scale, loc, np.array(0.7)))


@pytest.mark.slow
@both_shapes
def test_second_derivatives_under_one_scale_equal_finite_differences(shape):
    def slope(X, y, weights, scale):
        return jax.grad(mean, 3)(X, y, weights, scale, 0.1, 0.7)

    assert_gradient(slope, (*problem(*shape), np.array(0.4)))


def test_a_refitted_row_has_the_derivatives_of_its_refit():
    X, y, weights = problem(*TALL)
    X[:, 0], loc = np.arange(len(y)) == 3, np.linspace(-1, 1, TALL[1])

    def left_out(X):
        result = jaxreg.cross_validate(gaussian(1e6, loc), X, y, folds="loo", weights=weights)
        return result.predictions[3]

    # The column is zero in the other rows, so only the prior resists their residuals' pull on it.
    others = weights * (np.arange(len(y)) != 3)
    pull = others * (y - refit(X, y, others, 1e-12, loc)) * 1e12
    assert_allclose(np.delete(jax.grad(left_out)(X)[:, 0], 3), np.delete(pull, 3), 1e-6)


def test_the_gradient_in_the_location_of_a_weak_prior_keeps_its_digits_in_float32():
    args = *problem(*TALL), 300.0, np.linspace(-1, 1, TALL[1]), 1.0
    gradient = jax.grad(mean, 4)
    exact = gradient(*args)
    assert_allclose(gradient(*map(np.float32, args)), exact, atol=1e-4 * np.abs(exact).max())


def test_many_targets_and_penalties_equal_scikit_learn():
    rng = np.random.default_rng(0)
    X, l2 = rng.normal(size=(1003, 128)), np.geomspace(1, 1e5, 32)
    Y = X[:, :2] + rng.normal(size=(1003, 2))

    def at(y, l2):
        return jaxreg.cross_validate(gaussian(l2**-0.5), X, y, folds="loo").predictions

    predictions = jaxreg.sweep(at, Y.T, l2)
    peer = RidgeCV(l2, store_cv_results=True).fit(X, Y)
    squares = np.square(Y[..., None] - predictions.transpose(2, 0, 1))
    assert_allclose(squares, peer.cv_results_, atol=1e-7)


@pytest.mark.parametrize("folds", ["loo", pytest.param(3, marks=pytest.mark.cpu)])
def test_a_sweep_holds_no_matrix_for_each_penalty(folds):
    X, y, _ = problem(60, 17)

    def at(scale):
        model = jaxreg.Model(likelihoods.Normal(scale=1.0), priors.Normal(scale=scale))
        return jaxreg.cross_validate(model, X, y, folds=folds).mean

    program = jax.jit(jax.vmap(at)).lower(np.ones(10_000)).as_text()
    shapes = [shape.split("x") for shape in set(re.findall(r"tensor<([\dx]+)xf64>", program))]
    assert max(np.prod(np.array(shape, int)) for shape in shapes) == 10_000 * 60


def refit_error(l2):
    """A refit of singular tall data keeps `eps/√l2`, until the penalty is too small to count."""
    return 1e-14 / l2**0.5 if l2 > 1e-24 else 1e-10


@pytest.mark.parametrize("l2", [1e-8, 1e-14, 1e-20])
def test_a_category_of_one_row_equals_its_refit_under_any_penalty(l2):
    X, y, _ = problem(*TALL)
    X[:, :4] = np.r_[3, np.arange(len(y) - 1) % 3][:, None] == np.arange(4)
    result = sweep(X, y, [l2, 1.0, 2.0])
    assert_allclose(result.predictions[0], refit_each_row_exactly(X, y, l2), refit_error(l2))


@pytest.mark.parametrize("l2", [1e-10, 1e-14, 1e-20, 1e-30])
def test_padding_that_makes_wide_data_tall_changes_nothing(l2):
    X, y, _ = problem(*TALL)
    result = sweep(X, y, [l2, 1.0, 2.0], 1.0 * (np.arange(len(y)) < 5))
    assert_allclose(
        result.predictions[0, :5], refit_each_row_exactly(X[:5], y[:5], l2), refit_error(l2)
    )


@pytest.mark.parametrize("design", ["nearly dependent", "dependent", "lone rows"])
def test_lanes_that_are_mended_together_equal_refits(design):
    X, y, _ = problem(14, 5)
    if design == "lone rows":
        X[:, 3:] = np.eye(14, 2)
    else:
        X[:, 4] = X[:, 0] + (1e-6 * X[:, 4] if design == "nearly dependent" else 0)
    grid = np.random.default_rng(0).permutation(np.r_[np.geomspace(1e-16, 1e-10, 40), 1e-16, 1e-7])
    validate = jax.vmap(lambda l2: jaxreg.cross_validate(gaussian(l2**-0.5), X, y, folds="loo"))
    result = validate(grid)
    assert result.ok.all()
    for l2, found in list(zip(grid, result.predictions, strict=True))[::2]:
        assert_allclose(found, refit_each_row_exactly(X, y, l2), 1e-6)
