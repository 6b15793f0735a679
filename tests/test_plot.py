import io

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import likelihoods, plot, priors

X = np.array([[3.0, 1.0], [0.0, 2.0], [2.0, -1.0], [1.0, 0.0], [4.0, 1.0], [5.0, 0.0]])
Y = np.array([3.2, 0.1, 1.7, 1.3, 3.6, 5.2])
GRID = np.geomspace(10, 0.01, 7)
AWKWARD = [r"$\nonsense{ to $10", "_a<b"]


def model(scale):
    return jaxreg.Model(likelihoods.Normal(scale=0.5), priors.Normal(scale=scale))


@pytest.fixture(autouse=True)
def close_figures():
    plt.close("all")  # The doctests leave theirs open.
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def posteriors():
    return jax.vmap(lambda scale: jaxreg.posterior(model(scale), X, Y))(GRID)


@pytest.fixture(scope="module")
def posterior(posteriors):
    return jax.tree.map(lambda leaf: leaf[0], posteriors)


def texts(labels):
    return [label.get_text() for label in labels]


def marked(ax):
    return ax.lines[-1].get_xdata()[0]


def test_a_path_draws_each_coefficient_in_order_of_penalty(posteriors):
    ax = plt.subplots()[1]
    assert plot.path(GRID, posteriors.mean, chosen=0.1, ax=ax) is ax
    assert_allclose(ax.lines[1].get_xydata().T, [GRID[::-1], posteriors.mean.coef[::-1, 1]])
    assert (ax.get_xscale(), marked(ax)) == ("log", 0.1)


def test_a_crowded_path_names_the_ten_largest():
    ax = plot.path([0, 1, 2], np.outer([2, 1, 0], -np.arange(30)))
    assert texts(ax.get_legend().get_texts()) == [f"x{index}" for index in range(20, 30)]
    assert ax.get_xscale() == "linear"


def test_a_curve_marks_the_most_evidence(posteriors):
    ax = plot.curve(GRID, posteriors)
    assert marked(ax) == GRID[posteriors.log_evidence.argmax()] == 1
    assert ax.get_ylabel() == "log evidence"


def test_a_curve_marks_the_least_loss_inside_its_standard_errors():
    scores = jax.vmap(lambda scale: jaxreg.cross_validate(model(scale), X, Y, folds=3))(GRID)
    ax = plot.curve(GRID, scores)
    assert marked(ax) == GRID[scores.mean.argmin()]
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(outline.max(), (scores.mean + scores.stderr).max())


def test_a_curve_of_plain_scores_skips_nan_and_takes_a_choice():
    values, scores = [1, 2, 3], [np.nan, 5.0, 7.0]
    assert marked(plot.curve(values, scores)) == 2
    assert marked(plot.curve(values, scores, maximize=True)) == 3
    assert marked(plot.curve(values, scores, chosen=1)) == 1


def test_a_band_sorts_its_inputs_and_spans_the_interval(posterior):
    predictive = posterior.predictive(X)
    ax = plot.band(X[:, :1], predictive, data=(X[:, 0], Y), level=0.8)
    assert_allclose(ax.lines[0].get_ydata(), np.asarray(predictive.mean)[X[:, 0].argsort()])
    outline = ax.collections[0].get_paths()[0].vertices
    assert_allclose(
        np.unique(outline[outline[:, 0] == 3, 1]), np.array(predictive.interval(0.8))[:, 0]
    )
    assert_allclose(ax.collections[1].get_offsets()[:, 1], Y)


def test_intervals_come_from_a_posterior_or_a_table(posterior):
    lower, upper = (end.coef for end in posterior.interval(0.5))
    table = pd.DataFrame({"coef": posterior.mean.coef, "lower": lower, "upper": upper}, ["a", "b"])
    for ax in [plot.intervals(posterior, names="ab", level=0.5), plot.intervals(table)]:
        assert_allclose(np.array(ax.collections[0].get_segments())[..., 0].T, [lower, upper])
        assert texts(ax.get_yticklabels()) == ["a", "b"]


def test_names_are_never_typeset(posterior):
    path = plot.path(GRID, np.ones((7, 2)), names=AWKWARD)
    bars = plot.intervals(posterior, names=AWKWARD)
    for ax in [path, bars]:
        ax.figure.savefig(io.BytesIO())  # As mathematics, the first name cannot be drawn.
    assert texts(path.get_legend().get_texts()) == texts(bars.get_yticklabels()) == AWKWARD


def test_input_that_cannot_be_drawn_is_explained(posteriors, posterior):
    for draw, message in [
        (lambda: plot.path(GRID, np.ones((2, 7))), "one row for each penalty"),
        (lambda: plot.path(GRID, np.ones((7, 2)), names=["a"]), "1 names, but 2 coefficients"),
        (lambda: plot.curve(GRID, [1.0, 2.0]), r"scores has shape \(2,\)"),
        (lambda: plot.curve([1], [np.nan]), "None of the scores is finite"),
        (lambda: plot.band(Y, posterior), "must be a Predictive"),
        (lambda: plot.intervals(posteriors), "From a batch, take one"),
        (lambda: plot.intervals(pd.DataFrame({"coef": [1.0]})), "has no intervals"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
    assert not plt.get_fignums()
