"""Checks on values, which raise when they can and mark a lane when they cannot.

A `Requirement` serves twice. Inside a compiled verb, `all_hold` turns it into a status
and `poison` into NaN. Outside, `report` turns that status back into its message.
"""

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._src.inputs import Data
from jaxreg._src.linalg.lanes import lane_max
from jaxreg._src.placement import verb
from jaxreg._src.status import Status
from jaxreg._src.tracing import is_concrete

Tree = TypeVar("Tree")

MAX_ELEMENTS = 10**11
"""The most numbers in a basis or points in a grid: 400 GB of float32."""


class Requirement(NamedTuple):
    """A scalar condition on the input, and what to say if it fails."""

    holds: Array
    message: Callable[[], str]


class Rule(NamedTuple):
    """An elementwise test, and the words that finish "x must be ..."."""

    test: Callable[[Array], Array]
    wording: str


FINITE = Rule(jnp.isfinite, "finite")
POSITIVE = Rule(lambda x: (x > 0) & (x < jnp.inf), "positive and finite")
POSITIVE_OR_INFINITE = Rule(lambda x: x > 0, "positive")
NON_NEGATIVE = Rule(lambda x: (x >= 0) & (x < jnp.inf), "finite and non-negative")

_MISSING_CURE = "Fill in missing values, drop those rows, or give them weight 0."


def require(
    name: str, value: Any, rule: Rule, cure: str, *, weights: Array | None = None
) -> Requirement:
    """Require `rule` of each entry of `value`, but for rows whose weight is zero."""

    def message() -> str:
        index, found = _first_violation(*jax.lax.stop_gradient((value, weights)), rule=rule)
        entry = f"{name}[{', '.join(map(str, index))}]" if index else name
        shown = f"{float(found):g}" if is_concrete(found) else "invalid"
        return f"{entry} is {shown}, but must be {rule.wording}. {cure}"

    return Requirement(_obeys(value, weights, rule), message)


def _violations(value: Array, weights: Array | None, rule: Rule) -> Array:
    broken = ~rule.test(jnp.asarray(value))
    if weights is None or broken.ndim == 0:
        return broken
    return broken & jnp.expand_dims(weights != 0, range(1, broken.ndim))


@functools.partial(jax.jit, static_argnames="rule")
def _obeys(value: Array, weights: Array | None, rule: Rule) -> Array:
    return ~jnp.any(_violations(value, weights, rule))


@verb(static=["rule"])
def _first_violation(
    value: Array, weights: Array | None, *, rule: Rule
) -> tuple[tuple[Array, ...], Array]:
    broken = _violations(value, weights, rule)
    index = jnp.unravel_index(jnp.argmax(broken), broken.shape)
    return index, value[index]


def feature_requirements(data: Data) -> list[Requirement]:
    """X is finite in every row of non-zero weight."""
    return [require("X", data.X, FINITE, _MISSING_CURE, weights=data.weights)]


def target_requirements(data: Data, *, allow_empty: bool = False) -> list[Requirement]:
    """The weights are valid, and y is finite in every row of non-zero weight."""
    finite = require("y", data.y, FINITE, _MISSING_CURE, weights=data.weights)
    if data.weights is None:
        return [finite]
    cure = "A weight counts copies of its row; use 0 to leave a row out."
    requirements = [require("weights", data.weights, NON_NEGATIVE, cure), finite]
    if not allow_empty:
        empty = "The weights are all zero. Give at least one row a positive weight."
        requirements.append(Requirement(jnp.any(data.weights), lambda: empty))
    return requirements


def all_hold(requirements: Iterable[Requirement]) -> Array:
    """Whether every requirement holds, as a scalar array."""
    flags = (requirement.holds for requirement in requirements)
    return functools.reduce(jnp.logical_and, flags, jnp.asarray(True))


def enforce(requirements: Callable[[], Iterable[Requirement]]) -> None:
    """Raise `ValueError` for the first requirement that is concrete and fails."""
    # Without this, concrete data that a jit closed over would be traced as well.
    with jax.ensure_compile_time_eval():
        for requirement in requirements():
            if is_concrete(requirement.holds) and not requirement.holds:
                raise ValueError(requirement.message())


def report(
    status: Array,
    requirements: Callable[[], Iterable[Requirement]],
    advice: Mapping[Status, str],
) -> None:
    """Raise for bad concrete input, and warn of any other concrete status but OK."""
    if not is_concrete(status):
        # Under a `vmap` with no `jit` around it, this spares a second pass over the data.
        invalid = _any_invalid(status)
        if not is_concrete(invalid) or invalid:
            enforce(requirements)
        return
    worst = Status(status.item() if status.ndim == 0 else max(status.ravel().tolist()))
    if worst == Status.INVALID_INPUT:
        enforce(requirements)
    if worst != Status.OK:
        warn(f"The status is {worst.name}. {advice.get(worst, '')}".strip())


@verb()
def _any_invalid(status: Array) -> Array:
    return lane_max(jnp.any(status == int(Status.INVALID_INPUT)))  # type: ignore[no-any-return]


def warn(message: str | Warning) -> None:
    """Warn, blaming the nearest line outside jaxreg and JAX."""
    frame, level = inspect.currentframe(), 1
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("jaxreg", "jax", "contextlib"):
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def poison(tree: Tree, valid: Array) -> Tree:
    """Turn every float leaf to NaN unless `valid`."""

    def spoil(leaf: Any) -> Any:
        dtype = jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.floating):
            return leaf
        # Selecting NaN with `where` would leave a plausible gradient of zero.
        return leaf * jnp.where(valid, jnp.ones((), dtype), jnp.nan)

    return jax.tree.map(spoil, tree)


def check_size(what: str, size: int, cure: str, *, limit: int = MAX_ELEMENTS) -> None:
    """Refuse a request that is too large, before anything is allocated."""
    if size > limit:
        raise ValueError(
            f"There would be at least 10^{math.floor(math.log10(size))} {what}, past "
            f"the size limit of {limit:,}. {cure}"
        )
