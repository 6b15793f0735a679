"""The four plots. They read results on the host, so none works under `jax.jit`."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes

from jaxreg._src.inputs import as_array
from jaxreg._src.prediction.predictive import Predictive

_MOST_NAMES = 10  # matplotlib's colours repeat after ten
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.8}


def path(
    penalties: ArrayLike,
    fits: Any,
    *,
    names: Iterable[Any] | None = None,
    chosen: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each coefficient against the penalty.

    Of more than ten features, the ten that reach the largest size are named, and the rest are grey.

    Args:
        penalties: The swept values, (k,), in any order. A geometric grid gets a log axis.
        fits: The `Fit` of the sweep, or its coefficients, (k, p).
        names: The p features' names. They default to `x0`, `x1` and so on.
        chosen: A penalty to mark.
        ax: Where to draw.

    Examples:
        >>> import jax, jaxreg
        >>> from jaxreg import plot
        >>> X, y = [[1.0, 1.0], [-1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]], [5.5, 1.5, 4.5, 0.5]
        >>> grid = jaxreg.l1_grid(X, y)
        >>> fits = jax.vmap(lambda l1: jaxreg.lasso(X, y, l1))(grid)
        >>> plot.path(grid, fits, names=["dose", "age"])
        <Axes: xlabel='penalty', ylabel='coefficient'>
    """
    penalties = _vector("penalties", penalties)
    coef = _floats("fits", getattr(fits, "coef", fits))
    if coef.ndim != 2 or len(coef) != len(penalties):
        raise ValueError(
            f"fits has coefficients of shape {coef.shape}, but must have ({len(penalties)}, p): "
            "one row for each penalty. Pass the result of one jax.vmap over the penalties."
        )
    labels, order = _labels(names, coef.shape[1]), np.argsort(penalties)
    penalties, coef = penalties[order], coef[order]
    by_size = np.argsort(-np.nan_to_num(np.abs(coef)).max(axis=0), kind="stable")
    named, others = np.sort(by_size[:_MOST_NAMES]), by_size[_MOST_NAMES:]

    ax = _axes(ax)
    lines = ax.plot(penalties, coef[:, named], zorder=3)
    ax.plot(penalties, coef[:, others[coef[:, others].any(axis=0)]], color="0.8", linewidth=0.8)
    ax.axhline(0, **_GUIDE)
    if chosen is not None:
        ax.axvline(_floats("chosen", chosen).item(), linestyle="--", **_GUIDE)
    legend = ax.legend(
        lines, [labels[index] for index in named], ncols=1 + (len(named) > 5), fontsize="small"
    )
    plt.setp(legend.get_texts(), **_PLAIN_TEXT)
    ax.set(xscale=_scale(penalties), xlabel="penalty", ylabel="coefficient")
    return ax


def curve(
    values: ArrayLike,
    scores: Any,
    *,
    stderr: ArrayLike | None = None,
    maximize: bool = False,
    chosen: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a cross-validated loss or the log evidence against a hyperparameter, and mark the best.

    Args:
        values: The swept values, (k,), in any order. A geometric grid gets a log axis.
        scores: The `CrossValidation` or the `Posterior` of the sweep, or any scores, (k,).
        stderr: The standard errors of plain scores, (k,), drawn as a band.
        maximize: Whether the best of plain scores is the largest.
        chosen: The value to mark, in place of the best.
        ax: Where to draw.

    Examples:
        >>> from jaxreg import plot
        >>> ax = plot.curve([0.1, 1.0, 10.0], [3.0, 2.0, 4.0], stderr=[0.3, 0.2, 0.3])
        >>> ax.get_legend().get_texts()[-1].get_text()
        'chosen: 1'
    """
    values, quantity = _vector("values", values), "score" if maximize else "loss"
    if hasattr(scores, "log_evidence"):
        scores, maximize, quantity = scores.log_evidence, True, "log evidence"
    elif hasattr(scores, "losses"):
        scores, stderr, maximize, quantity = scores.mean, scores.stderr, False, "held-out loss"
    order = np.argsort(values)
    values, scores = values[order], _vector("scores", scores, len(order))[order]
    if not np.isfinite(scores).any():
        raise ValueError("None of the scores is finite. Look at the status of the sweep.")
    spread = None if stderr is None else _vector("stderr", stderr, len(order))[order]
    best = values[np.nanargmax(scores if maximize else -scores)]
    mark = best if chosen is None else _floats("chosen", chosen).item()

    ax = _axes(ax)
    (line,) = ax.plot(values, scores, marker="o" if len(values) <= 20 else None, markersize=4)
    if spread is not None:
        _shade(ax, values, scores - spread, scores + spread, line.get_color(), "± 1 standard error")
    ax.axvline(mark, color=line.get_color(), linestyle="--", label=f"chosen: {mark:.3g}")
    ax.legend(fontsize="small")
    ax.set(xscale=_scale(values), xlabel="hyperparameter", ylabel=quantity)
    return ax


def band(
    x: ArrayLike,
    predictive: Predictive,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a predictive mean and its interval against one input, over the data.

    Args:
        x: The input at each of the predictive's rows, (n,) or (n, 1), in any order.
        predictive: From `Posterior.predictive` or `Fit.predictive`.
        data: The observed `(x, y)`, drawn as points.
        level: The probability inside the band at each x.
        ax: Where to draw.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import plot
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 2.0, 4.0]
        >>> plot.band(X, jaxreg.least_squares(X, y).predictive(X), data=(X, y))
        <Axes: xlabel='x', ylabel='y'>
    """
    if not isinstance(predictive, Predictive):
        raise ValueError(
            f"predictive is a {type(predictive).__name__}, but must be a Predictive. Pass "
            "posterior.predictive(X) or fit.predictive(X)."
        )
    x = _vector("x", x)
    order = np.argsort(x)
    mean = _vector("predictive", predictive.mean, len(x))[order]
    lower, upper = (np.asarray(end)[order] for end in predictive.interval(level))

    ax = _axes(ax)
    (line,) = ax.plot(x[order], mean, label="mean")
    _shade(ax, x[order], lower, upper, line.get_color(), f"{100 * level:g}% interval")
    if data is not None:
        inputs = _vector("data[0]", data[0])
        targets = _vector("data[1]", data[1], len(inputs))
        ax.scatter(inputs, targets, s=12, color="0.2", linewidths=0, zorder=1.5, label="data")
    plt.setp(ax.legend(fontsize="small").get_texts(), usetex=False)
    ax.set(xlabel="x", ylabel="y")
    return ax


def intervals(
    result: Any,
    *,
    names: Iterable[Any] | None = None,
    level: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each coefficient with its interval, first feature on top.

    Args:
        result: A `Posterior`, whose intercept is left out, or any rows of an estimator's
            `summary()`.
        names: The features' names. They default to the table's, or to `x0`, `x1` and so on.
        level: The probability inside a posterior's intervals, 0.95 by default.
        ax: Where to draw.

    Examples:
        >>> import pandas as pd
        >>> from jaxreg import plot
        >>> table = pd.DataFrame({"coef": [2.0], "lower": [1.5], "upper": [2.5]}, index=["dose"])
        >>> plot.intervals(table)
        <Axes: xlabel='coefficient'>
    """
    if hasattr(result, "log_evidence"):
        level = 0.95 if level is None else level
        columns = [params.coef for params in (result.mean, *result.interval(level))]
        quantity = f"coefficient, with {100 * level:g}% interval"
    else:
        columns, quantity = _interval_columns(result, level), "coefficient"
        names = result.index if names is None else names
    coef, lower, upper = (_vector("result", column) for column in columns)
    labels, places = _labels(names, len(coef)), np.arange(len(coef))

    ax = _axes(ax)
    (points,) = ax.plot(coef, places, "o", markersize=5)
    ax.hlines(places, lower, upper, color=points.get_color())
    ax.axvline(0, **_GUIDE)
    ax.set_yticks(places, labels, **_PLAIN_TEXT)
    ax.set(ylim=(len(coef) - 0.5, -0.5), xlabel=quantity)
    return ax


def _interval_columns(table: Any, level: float | None) -> list[Any]:
    wanted = ["coef", "lower", "upper"]
    if not set(wanted) <= set(getattr(table, "columns", ())):
        raise ValueError(
            "result has no intervals. Pass a Posterior, or the summary() of a LinearRegression or "
            "a BayesianRegression."
        )
    if level is not None:
        raise ValueError("A table's intervals are already fixed. Pass level to summary() instead.")
    return [table[name] for name in wanted]


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _shade(ax: Axes, x: Any, lower: Any, upper: Any, color: Any, label: str) -> None:
    ax.fill_between(x, lower, upper, color=color, alpha=0.2, linewidth=0, label=label)


def _scale(ascending: np.ndarray) -> str:
    """The kind of axis on which these values are spaced more evenly."""
    if len(ascending) < 3 or not ascending[0] > 0:
        return "linear"
    linear, log = np.diff(ascending), np.diff(np.log(ascending))
    return "log" if log.max() * linear.sum() < linear.max() * log.sum() else "linear"


def _labels(names: Iterable[Any] | None, p: int) -> list[str]:
    if names is None:
        return [f"x{index}" for index in range(p)]
    labels = [": ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in names]
    if len(labels) != p:
        raise ValueError(f"There are {len(labels)} names, but {p} coefficients. Pass one for each.")
    return labels


def _floats(name: str, value: Any) -> np.ndarray:
    return np.asarray(as_array(name, value), np.float64)


def _vector(name: str, value: Any, length: int | None = None) -> np.ndarray:
    array = _floats(name, value)
    vector = array[:, 0] if array.shape[1:] == (1,) else array
    if vector.ndim != 1 or length not in (None, len(vector)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must have one value for each point drawn, "
            f"({length or 'k'},). From a batch, take one: jax.tree.map(lambda a: a[0], batch)."
        )
    return vector
