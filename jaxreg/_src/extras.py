"""Importing the libraries of an optional extra."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the install command to the error for a library that is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"jaxreg.{extra} needs {error.name}, which is not installed. In jaxreg's source "
            f'folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
