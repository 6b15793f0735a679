"""A user's function from hyperparameters to a model, as a pytree that can enter `jax.jit`.

The function is traced anew on every call. Arrays that it closes over become leaves, so they can be
differentiated, and a compiled search is reused exactly when the arithmetic is the same.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend import core

from jaxreg._src.densities.model import Model
from jaxreg._src.pytree import class_key, pytree, static


@dataclasses.dataclass(frozen=True)
class _Program:
    jaxpr: core.Jaxpr = dataclasses.field(compare=False)
    text: str
    structure: Any
    classes: Any = dataclasses.field(hash=False)  # which equal structures may not share


@pytree()
class Recipe:
    """A function from hyperparameters, shaped as when it was traced, to a model."""

    constants: list[Array]
    program: _Program = static()

    def __call__(self, value: Any) -> Model:
        leaves = _run(self.program.jaxpr, self.constants, jax.tree.leaves(value))
        model: Model = jax.tree.unflatten(self.program.structure, leaves)
        return model

    def varies(self) -> Any:
        """A `Model` with a flag for each leaf: whether it may depend on the hyperparameters."""
        jaxpr = self.program.jaxpr
        reached = set(map(id, jaxpr.invars))
        for equation in jaxpr.eqns:
            if not reached.isdisjoint(map(id, equation.invars)):
                reached.update(map(id, equation.outvars))
        flags = [id(leaf) in reached for leaf in jaxpr.outvars]
        return jax.tree.unflatten(self.program.structure, flags)


def as_recipe(make_model: Callable[[Any], Model], like: Any) -> Recipe:
    """Trace `make_model` on hyperparameters shaped like these."""
    traced, shapes = jax.make_jaxpr(make_model, return_shape=True)(like)
    # A jaxpr's own text would leave out the constants of any jitted function inside it.
    lowered = jax.jit(lambda *args: _run(traced.jaxpr, *args), keep_unused=True).lower(
        *jax.tree.map(_placeholder, (list(traced.consts), jax.tree.leaves(like)))
    )
    program = _Program(
        traced.jaxpr, lowered.as_text(), jax.tree.structure(shapes), class_key(shapes)
    )
    return Recipe(list(traced.consts), program)


def _run(jaxpr: core.Jaxpr, constants: list[Array], values: list[Array]) -> list[Array]:
    leaves: list[Array] = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*values)
    return leaves


def _placeholder(array: Array) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
