"""The public names and signatures are a promise: public_api.txt may grow, and never shrink."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import jaxreg

SUBMODULES = ["bases", "estimators", "likelihoods", "plot", "priors"]
MODULES = [jaxreg, *(importlib.import_module(f"jaxreg.{name}") for name in SUBMODULES)]


def is_public(name):
    return not name.startswith("_")


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def describe_class(name, cls):
    if issubclass(cls, enum.Enum):
        return [f"{name}.{member.name} = {member.value}" for member in cls]
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    members = dict.fromkeys(fields)
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("jaxreg"):
            members |= vars(base)
    # Users never construct a result, so its constructor is no part of the promise.
    is_result = cls.__module__ == "jaxreg" and cls not in (jaxreg.Model, jaxreg.Params)
    return [name + ("" if is_result else signature(cls))] + [
        f"{name}.{key}{signature(member) if callable(member) else ''}"
        for key, member in sorted(members.items())
        # scikit-learn adds its own `set_*_request` methods to each subclass.
        if is_public(key) and not key.endswith("_request")
    ]


def describe_api():
    for module in MODULES:
        for key in sorted(module.__all__):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value):
                yield from describe_class(name, value)
            elif not inspect.ismodule(value):
                yield name + signature(value)


def test_the_public_names_and_signatures_are_the_promised_ones():
    promised = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8")
    assert list(describe_api()) == promised.splitlines()


def test_no_other_module_looks_public():
    found = [module.name for module in pkgutil.iter_modules(jaxreg.__path__)]
    assert sorted(filter(is_public, found)) == SUBMODULES


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_no_other_name_looks_public(module):
    assert set(filter(is_public, vars(module))) - set(SUBMODULES) <= set(module.__all__)


def test_every_public_name_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    listed = {line.removeprefix("::: jaxreg.") for line in reference.splitlines() if ":::" in line}
    assert listed == {*jaxreg.__all__, *SUBMODULES}
