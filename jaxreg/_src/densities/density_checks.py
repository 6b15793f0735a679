"""Checks on one likelihood or prior: its type, its shapes and its values."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxreg._src import checks
from jaxreg._src.checks import Requirement, Rule, require
from jaxreg._src.densities import definite, likelihoods, priors
from jaxreg._src.inputs import Data, as_array, cast
from jaxreg._src.pytree import class_key

LIKELIHOODS = (
    likelihoods.Normal,
    likelihoods.StudentT,
    likelihoods.Bernoulli,
    likelihoods.Poisson,
)
PRIORS = (
    priors.Flat,
    priors.Normal,
    priors.Laplace,
    priors.ElasticNet,
    priors.MultivariateNormal,
)

_PROBABILITY = Rule(lambda y: (y >= 0) & (y <= 1), "between 0 and 1")
_STRENGTH = (checks.NON_NEGATIVE, "Use 0 for no penalty.")
_LIKELIHOOD_RULES = {
    "scale": (checks.POSITIVE, "It is the size of the noise, in the units of y."),
    "df": (checks.POSITIVE_OR_INFINITE, "Values from 3 to 7 suit most outliers."),
}
_PRIOR_RULES = {
    "scale": (checks.POSITIVE_OR_INFINITE, "Use inf to leave a coefficient free."),
    "loc": (checks.FINITE, "Leave it out to centre the prior on 0."),
    "l1": _STRENGTH,
    "l2": _STRENGTH,
}


def as_likelihood(likelihood: Any, n: int, dtype: DTypeLike) -> Any:
    """Check a likelihood against `n` rows, and cast its float leaves to `dtype`."""
    if type(likelihood) not in LIKELIHOODS:
        return _as_foreign_likelihood(likelihood, n, dtype)
    fields = _cast_fields("likelihood", likelihood, dtype)
    for name, value in fields.items():
        if value.shape not in ((), (n,)):
            raise ValueError(
                f"The likelihood's {name} has shape {value.shape}, but must be a "
                f"scalar or ({n},), one for each row. Use jax.vmap or jaxreg.sweep to "
                "try several."
            )
    return type(likelihood)(**fields)


def as_prior(prior: Any, p: int, dtype: DTypeLike) -> Any:
    """Check a prior against `p` features, and cast its float leaves to `dtype`."""
    if type(prior) not in PRIORS:
        return _as_foreign_prior(prior, p, dtype)
    if isinstance(prior, priors.MultivariateNormal):
        priors.given_matrix(prior)
    fields = _cast_fields("prior", prior, dtype)
    for name, value in fields.items():
        if name in ("cov", "precision"):
            priors.check_square(name, value.shape, p)
        else:
            priors.check_per_feature(name, value.shape, p)
    return type(prior)(**fields)


def hyperparameter_requirements(likelihood: Any, weights: Array | None = None) -> list[Requirement]:
    """A built-in likelihood's fields are valid in every row of non-zero weight."""
    if type(likelihood) not in LIKELIHOODS:
        return []
    return [
        require(f"likelihood.{name}", value, *_LIKELIHOOD_RULES[name], weights=weights)
        for name, value in _fields(likelihood).items()
    ]


def likelihood_requirements(likelihood: Any, data: Data) -> list[Requirement]:
    """The likelihood's fields are valid, and y is in its support."""
    if isinstance(likelihood, likelihoods.Bernoulli):
        cure = "Under a Bernoulli likelihood, code the two classes as 0 and 1."
        return [require("y", data.y, _PROBABILITY, cure, weights=data.weights)]
    if isinstance(likelihood, likelihoods.Poisson):
        cure = "A Poisson likelihood is for counts; use Normal for signed targets."
        return [require("y", data.y, checks.NON_NEGATIVE, cure, weights=data.weights)]
    return hyperparameter_requirements(likelihood, data.weights)


def prior_requirements(prior: Any) -> list[Requirement]:
    """A built-in prior's fields are valid."""
    if type(prior) not in PRIORS:
        return []
    requirements = []
    for name, value in _fields(prior).items():
        if name in _PRIOR_RULES:
            requirements.append(require(f"prior.{name}", value, *_PRIOR_RULES[name]))
        else:
            requirements += _matrix_requirements(name, value)
    return requirements


def _matrix_requirements(name: str, matrix: Array) -> list[Requirement]:
    asymmetric = f"prior.{name} is not symmetric. Pass ({name} + {name}.T) / 2."
    if name == "cov":
        positive = definite.is_definite(matrix)
        indefinite = (
            "prior.cov is not positive definite. If it is only singular, add a small "
            "multiple of the identity."
        )
    else:
        positive = definite.is_semidefinite(matrix)
        indefinite = (
            "prior.precision is not positive semidefinite: it has a negative "
            "eigenvalue. Build it as D.T @ D, from the combinations D to penalise."
        )
    cure = "For free directions, use a singular precision."
    return [
        require(f"prior.{name}", matrix, checks.FINITE, cure),
        Requirement(definite.is_symmetric(matrix), lambda: asymmetric),
        Requirement(positive, lambda: indefinite),
    ]


def _fields(density: Any) -> dict[str, Any]:
    """A built-in density's hyperparameters, without the matrix that was not given."""
    return {
        field.name: getattr(density, field.name)
        for field in dataclasses.fields(density)
        if getattr(density, field.name) is not None or field.default is not None
    }


def _cast_fields(role: str, density: Any, dtype: DTypeLike) -> dict[str, Any]:
    return {
        name: cast(as_array(f"{role}.{name}", value), dtype)
        for name, value in _fields(density).items()
    }


def _as_foreign_likelihood(likelihood: Any, n: int, dtype: DTypeLike) -> Any:
    if not all(callable(getattr(likelihood, m, None)) for m in ("log_prob", "mean")):
        raise ValueError(
            f"The likelihood is a {_kind(likelihood)}, which lacks the methods "
            "log_prob(y, eta) and mean(eta). Use one from jaxreg.likelihoods, such as "
            "likelihoods.Normal(scale=1.0), or a pytree with both."
        )
    likelihood = _cast_leaves("likelihood", likelihood, dtype)
    rows = jax.ShapeDtypeStruct((n,), dtype)
    shape = _log_prob_shape(likelihood, rows, rows)
    if shape != (n,):
        raise ValueError(
            f"The likelihood's log_prob(y, eta) has shape {shape}, but must be ({n},). "
            "Return one value for each row, without summing."
        )
    return likelihood


def _as_foreign_prior(prior: Any, p: int, dtype: DTypeLike) -> Any:
    if isinstance(prior, priors.InverseGamma):
        raise ValueError(
            "InverseGamma is a prior for a variance, not for coefficients. Pass it to "
            "posterior as variance_prior."
        )
    if type(prior) in LIKELIHOODS or not callable(getattr(prior, "log_prob", None)):
        raise ValueError(
            f"The prior is a {_kind(prior)}, which lacks the method log_prob(coef). "
            "Use one from jaxreg.priors, such as priors.Flat() for none, or a pytree "
            "with that method."
        )
    prior = _cast_leaves("prior", prior, dtype)
    _check_unbounded(prior)
    # A batch of multivariate distributions would otherwise be summed in silence.
    declared = (*getattr(prior, "batch_shape", ()), *getattr(prior, "event_shape", ()))
    priors.check_per_feature("distribution", declared, p)
    coef = jax.ShapeDtypeStruct((p,), dtype)
    shape = _log_prob_shape(prior, coef)
    priors.check_per_feature("log_prob(coef)", shape, p)
    return prior


def _log_prob_shape(density: Any, *args: jax.ShapeDtypeStruct) -> tuple[int, ...]:
    return tuple(jax.eval_shape(_call_log_prob, class_key(density), density, *args).shape)


def _call_log_prob(_classes: Any, density: Any, *args: Array) -> Array:
    return density.log_prob(*args)


def _check_unbounded(prior: Any) -> None:
    """Refuse a NumPyro distribution whose support is not the whole real line."""
    support = getattr(prior, "support", None)
    while hasattr(support, "base_constraint"):
        support = support.base_constraint  # type: ignore[union-attr]
    is_constraint = hasattr(support, "feasible_like")
    if is_constraint and type(support).__name__.lstrip("_") != "Real":
        raise ValueError(
            f"The prior's support is {support}, but the solvers search all real "
            "coefficients. Use a prior with unbounded support."
        )


def _cast_leaves(role: str, density: Any, dtype: DTypeLike) -> Any:
    """Cast the float leaves of a user's density; its integers may be indices."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array | np.ndarray | np.generic | numbers.Real):
            is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
            return cast(leaf, dtype) if is_float else leaf
        if leaf is density:
            raise ValueError(
                f"The {role} is a {_kind(leaf)}, which is not a pytree. Pass an "
                "instance of a NamedTuple, of an Equinox module, or of a dataclass "
                "under jax.tree_util.register_dataclass."
            )
        raise ValueError(
            f"The {role} holds a {_kind(leaf)}, but its leaves must be numbers or "
            "arrays. Mark that field as static."
        )

    return jax.tree.map(convert, density)


def _kind(value: Any) -> str:
    if isinstance(value, type):
        return f"class ({value.__name__}, not {value.__name__}(...))"
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
