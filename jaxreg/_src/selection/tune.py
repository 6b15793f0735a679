"""Hyperparameters by gradient, on the evidence or on a cross-validated loss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike, DTypeLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement
from jaxreg._src.densities import priors
from jaxreg._src.densities.model import Model
from jaxreg._src.densities.model_checks import as_model, model_requirements
from jaxreg._src.fits import terms
from jaxreg._src.fits.limits import as_limits, limit_requirements
from jaxreg._src.fits.results import describe
from jaxreg._src.inputs import Data, as_array, as_data, cast
from jaxreg._src.placement import verb
from jaxreg._src.pytree import pytree
from jaxreg._src.selection import criteria
from jaxreg._src.selection.folds import Folds, LeaveOneOut, as_folds, fold_requirements
from jaxreg._src.selection.recipe import Recipe, as_recipe
from jaxreg._src.solvers import implicit, turns
from jaxreg._src.solvers.search import newton
from jaxreg._src.solvers.search.solve import minimise
from jaxreg._src.solvers.search.track import track
from jaxreg._src.solvers.search.visit import Outcome, Score, Search
from jaxreg._src.solvers.solution import Limits
from jaxreg._src.status import Status

ADVICE = {
    Status.RANK_DEFICIENT: (
        "At the tuned value the columns of X are linearly dependent at this precision, and the "
        "prior is too weak to separate them. Drop the redundant columns."
    ),
    Status.MAX_STEPS: (
        "The search, or a fit inside it, stopped short of its tolerance. Raise max_steps or tol, "
        "start again from this value, or use float64."
    ),
    Status.DIVERGED: (
        "The objective is not finite at init. Start nearer the scale of the data, and give a "
        "finite prior scale to any column that the rows do not determine."
    ),
    Status.INVALID_INPUT: "The objective overflowed at init. Start nearer the scale of the data.",
}


class _Known(NamedTuple):
    found: Outcome
    folds: Folds | None
    init: Any


@pytree("jaxreg")
class Tuned:
    """The best hyperparameters found. Under `jax.vmap` every field gains the batch's axes.

    Attributes:
        value: The hyperparameters, shaped as `init`.
        model: `make_model(value)`.
        objective: The log evidence there, or the `mean` of `cross_validate`.
        status: A `Status`, as an int32 array.
        steps: How many times the objective was evaluated.
    """

    value: Any
    model: Model
    objective: Array
    status: Array
    steps: Array

    @property
    def ok(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    def __repr__(self) -> str:
        leaves = jax.tree.leaves_with_path(self.value)
        fields = {f"value{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}
        shown = fields if len(fields) <= 4 else {"values": len(fields)}
        return describe("Tuned", shown | {"objective": self.objective}, self.status)


def tune(
    make_model: Callable[[Any], Model],
    init: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    by: int | str | ArrayLike | tuple[ArrayLike, ArrayLike] = "evidence",
    key: Array | None = None,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Tuned:
    """The hyperparameters that maximise the evidence, or minimise a cross-validated loss.

    The search is local, by exact gradients in the logarithms of the hyperparameters, so `init`
    need not be in the units of the data. An optimum at zero or infinity ends at a value that is
    too small or large to matter. The result is differentiable in the data, the weights, and any
    array that `make_model` closes over.

    Args:
        make_model: A function that JAX can trace, from hyperparameters to a `Model`.
        init: Where to start: a positive number, or any pytree of positive arrays.
        X: The features, (n, p).
        y: The targets, (n,).
        by: `"evidence"`, or any `folds` of `cross_validate`. The evidence is exact for a Normal
            likelihood under a Gaussian prior, and Laplace's approximation for other smooth models.
        key: A random key that shuffles the rows among a count of folds.
        weights: Multipliers of each row's log-likelihood, (n,). A row of weight 0 is absent.
        tol: The search ends when the gradient, or the gain of 25 steps, is below this. It has no
            units, and defaults to 1e-10 in float64 and 1e-5 in float32. Under an L1 prior, whose
            loss has kinks, a gain below 1e-4 also ends it.
        max_steps: The most steps to take; 1,000 by default.

    Raises:
        ValueError: For the evidence under a flat or L1 prior, a bad shape, or a bad value that is
            concrete. A bad value that is traced gives NaN and `Status.INVALID_INPUT`.

    Examples:
        >>> import jaxreg
        >>> from jaxreg import likelihoods, priors
        >>> def make(scale):
        ...     return jaxreg.Model(likelihoods.Normal(scale=2.0), priors.Normal(scale=scale))
        >>> X, y = [[1.0], [1.0], [-1.0], [-1.0]], [3.0, 3.0, -3.0, -3.0]
        >>> print(f"{jaxreg.tune(make, 1.0, X, y).value ** 2:.3f}")  # 3² − 2²/4
        8.000
    """
    data = as_data(X, y, weights)
    init, limits = _as_init(init, data.X.dtype), as_limits(tol, max_steps, data.X.dtype)
    recipe = _as_recipe(make_model, init, data)
    folds = _as_criterion(by, key, recipe.varies().prior, data)
    value, objective, status, steps = _tune(recipe, init, data, folds, limits)
    checks.report(
        status,
        lambda: [
            *checks.feature_requirements(data),
            *_requirements(as_model(make_model(init), data), init, data, folds, limits),
        ],
        ADVICE,
    )
    return Tuned(value, make_model(value), objective, status, steps)


@verb()
def _tune(
    recipe: Recipe, init: Any, data: Data, folds: Folds | None, limits: Limits
) -> tuple[Any, Array, Array, Array]:
    valid = checks.all_hold(_requirements(recipe(init), init, data, folds, limits))
    init, limits = lax.stop_gradient((init, limits))
    found = _search(*lax.stop_gradient((recipe, data)), folds, init, limits)
    optimum = implicit.with_derivative(
        _optimum, (_exp(found.point, init), found.shown), (recipe, data), _Known(found, folds, init)
    )
    status = jnp.where(valid, found.status, jnp.int32(Status.INVALID_INPUT))
    value, objective = checks.poison(optimum, status != int(Status.INVALID_INPUT))
    return value, objective, status, found.steps


def _search(recipe: Recipe, data: Data, folds: Folds | None, init: Any, limits: Limits) -> Outcome:
    """Choose the criterion and the optimiser."""
    first, varies = recipe(init), recipe.varies()
    few = ravel_pytree(init)[0].size <= 2
    shared = data.X.size and criteria.has_two_scales(first, varies)
    if folds is None and few and shared:
        search: Callable[..., Outcome] = _search_spectrum
        if (batch_size := turns.problems_per_batch(data.X)) >= 32:
            search = turns.in_turn(search, batch_size, partial(search, among_many=True))
        return search(recipe, data, init, limits)
    if isinstance(folds, LeaveOneOut) and shared:
        criterion = criteria.left_out(first, varies, data, folds)
    else:
        criterion = criteria.general(first, varies, data, folds)
    kinked = type(first.prior) in terms.L1_PRIORS
    return minimise(_in_logarithms(criterion, recipe, init, limits), kinked=kinked)


def _search_spectrum(
    recipe: Recipe, data: Data, init: Any, limits: Limits, *, among_many: bool = False
) -> Outcome:
    criterion = criteria.spectral(recipe(init), data, among_many=among_many)
    return newton.minimise(_in_logarithms(criterion, recipe, init, limits))


def _in_logarithms(
    criterion: criteria.Criterion, recipe: Recipe, init: Any, limits: Limits
) -> Search:
    start = jnp.log(ravel_pytree(init)[0])
    return Search.of(lambda logs: criterion(recipe(_exp(logs, init))), start, limits)


def _exp(logs: Array, like: Any) -> Any:
    """The hyperparameters with these logarithms."""
    return ravel_pytree(like)[1](jnp.exp(logs))


def _optimum(inputs: tuple[Recipe, Data], known: _Known) -> tuple[Any, Array]:
    """The tuned value and its objective, as functions of the inputs."""
    logs = track(lambda *args: _score(*args).value, known.found, inputs, known)
    return _exp(logs, known.init), _score(logs, inputs, known).shown


def _score(logs: Array, inputs: tuple[Recipe, Data], known: _Known) -> Score:
    recipe, data = inputs
    model = recipe(_exp(logs, known.init))
    return criteria.general(model, recipe.varies(), data, known.folds)(model)


def _as_init(init: Any, dtype: DTypeLike) -> Any:
    init = jax.tree.map_with_path(lambda path, leaf: cast(as_array(_name(path), leaf), dtype), init)
    if not any(leaf.size for leaf in jax.tree.leaves(init)):
        raise ValueError("init holds no numbers. Pass a positive start for each hyperparameter.")
    return init


def _name(path: Any) -> str:
    return f"init{jax.tree_util.keystr(path)}"


def _as_recipe(make_model: Any, init: Any, data: Data) -> Recipe:
    cure = "Pass a function from hyperparameters, shaped as init, to a jaxreg.Model."
    if not callable(make_model):
        raise ValueError(f"make_model is a {type(make_model).__name__}. {cure}")

    def checked(value: Any) -> Model:
        model = make_model(value)
        if not isinstance(model, Model):
            raise ValueError(f"make_model returned a {type(model).__name__}, not a Model. {cure}")
        return as_model(model, data)

    recipe = as_recipe(checked, init)
    if not any(jax.tree.leaves(recipe.varies())):
        raise ValueError(f"The model does not depend on the argument of make_model. {cure}")
    return recipe


def _as_criterion(by: Any, key: Any, prior: Any, data: Data) -> Folds | None:
    """The folds, or None for the evidence."""
    if not isinstance(by, str) or by == "loo":
        return as_folds("by", by, key, len(data.y), data.weights)
    if by != "evidence":
        raise ValueError(f'by is {by!r}. Pass "evidence", "loo", a count of folds, or masks.')
    if key is not None:
        raise ValueError("key shuffles a count of folds, but by is not one. Leave key out.")
    if isinstance(prior, (priors.Flat, *terms.L1_PRIORS)):
        reason = "is not defined" if isinstance(prior, priors.Flat) else "has no smooth form"
        raise ValueError(
            f"The evidence {reason} under priors.{type(prior).__name__}. Pass by=5 to tune by "
            "cross-validation, or use priors.Normal."
        )
    return None


def _requirements(
    model: Model, init: Any, data: Data, folds: Folds | None, limits: Limits
) -> list[Requirement]:
    cure = "Hyperparameters are searched by their logarithms; close over any that are fixed."
    return [
        *(
            checks.require(_name(path), leaf, checks.POSITIVE, cure)
            for path, leaf in jax.tree.leaves_with_path(init)
        ),
        *checks.target_requirements(data),
        *model_requirements(model, data),
        *limit_requirements(limits),
        *([] if folds is None else fold_requirements(folds, data.weights)),
    ]
