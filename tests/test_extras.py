import importlib
import sys

import pytest


@pytest.mark.parametrize(("extra", "library"), [("plot", "matplotlib"), ("estimators", "sklearn")])
def test_a_missing_extra_names_the_install_command(extra, library, monkeypatch):
    importlib.import_module(f"jaxreg.{extra}")
    for name in list(sys.modules):
        if name.startswith((f"jaxreg.{extra}", f"jaxreg._src.{extra}")):
            monkeypatch.delitem(sys.modules, name)
        elif name.partition(".")[0] == library:
            monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf'needs {library}.*pip install "\.\[{extra}\]"'):
        importlib.import_module(f"jaxreg.{extra}")


@pytest.mark.parametrize("extra", ["plot", "estimators"])
def test_only_the_listed_names_look_public(extra):
    module = importlib.import_module(f"jaxreg.{extra}")
    assert [name for name in dir(module) if not name.startswith("_")] == module.__all__
