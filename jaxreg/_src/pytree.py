"""Immutable dataclasses that JAX can transform."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a field that belongs to the tree's structure and is not a leaf."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def public(module: str) -> Callable[[Class], Class]:
    """Make a class print and pickle as a member of the public `module`."""

    def rename(cls: Class) -> Class:
        # doctest skips a method whose module is not that of its class.
        for member in vars(cls).values():
            if inspect.isfunction(member) and member.__module__ == cls.__module__:
                member.__module__ = module
        cls.__module__ = module
        return cls

    return rename


@dataclass_transform(
    eq_default=False, frozen_default=True, field_specifiers=(static, dataclasses.field)
)
def pytree(module: str | None = None, *, kw_only: bool = False) -> Callable[[Class], Class]:
    """Make a class a frozen dataclass and a pytree.

    JAX calls the constructor with tracers, axes and placeholders for leaves, so it
    must neither check nor convert them: the verbs do that.

    Args:
        module: The public module that exports the class, or None if it is private.
        kw_only: Whether the constructor takes its fields by keyword only.
    """

    def register(cls: Class) -> Class:
        dataclasses.dataclass(frozen=True, eq=False, kw_only=kw_only)(cls)
        _register(cls)
        return cls if module is None else public(module)(cls)

    return register


def _register(cls: type) -> None:
    """As `register_dataclass`, whose structures in jax 0.10 compare equal across classes.

    `jit` would then, on a collision of hashes, run Bernoulli's program for a Poisson model.
    """
    fields = dataclasses.fields(cls)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    names = [field.name for field in fields if field.name not in fixed]
    keys = [jax.tree_util.GetAttrKey(name) for name in names]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in names], tuple(getattr(node, name) for name in fixed)

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, statics = flatten(node)
        return list(zip(keys, children, strict=True)), statics

    def unflatten(statics: tuple[Any, ...], children: Any) -> Any:
        return cls(**dict(zip(names + fixed, (*children, *statics), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def class_key(tree: Any) -> dict[int, None]:
    """A tree with no leaves, to pass beside `tree` so that JAX's caches tell its classes apart.

    A user's density may come from `register_dataclass`. Only the hash of its structure is sure to
    depend on its class.
    """
    return {hash(jax.tree.structure(tree)): None}
