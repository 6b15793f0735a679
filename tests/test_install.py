"""The package works once installed, away from the checkout. Nothing is downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import slow

ROOT = Path(__file__).resolve().parents[1]

PROGRAM = """
import jaxreg
print(jaxreg.__file__)
print(jaxreg.l1_grid([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0], num=1)[0])
"""


def run(*command, cwd, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    (wheel,) = (source / "dist").iterdir()
    return wheel


def as_git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run("git", *settings, "commit", "--message=Test", cwd=source)
    return f"git+{source.as_uri()}"


def files(package):
    return {path.relative_to(package) for path in package.rglob("*.py")}


@pytest.mark.parametrize("publish", [as_wheel, slow(as_git_url)])
def test_the_installed_package_is_whole_and_runs(publish, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ["jaxreg", "benchmarks"]:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ["pyproject.toml", "README.md", ".gitignore"]:
        shutil.copy(ROOT / name, source)

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--no-compile", "--target", site]
    run(*install, publish(source), cwd=tmp_path)

    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["jaxreg"]
    assert files(site / "jaxreg") == files(source / "jaxreg")
    assert (site / "jaxreg" / "py.typed").exists()
    printed = run(sys.executable, "-c", PROGRAM, cwd=tmp_path, PYTHONPATH=str(site))
    assert printed.splitlines() == [str(site / "jaxreg" / "__init__.py"), "4.0"]
