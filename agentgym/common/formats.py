"""The version number that every stored format carries."""

from pathlib import Path
from tomllib import TOMLDecodeError, loads
from typing import Any

from agentgym.common.files import read_text
from agentgym.errors import InputError, explaining


def check_format(place: Path | str, found: object, newest: int) -> None:
    """Raise InputError, naming `place`, unless the version `found` is from 1 to `newest`."""
    if type(found) is not int or found < 1:
        raise InputError(f"In {place}, format must be a whole number from 1, not {found!r}.")
    if found > newest:
        raise InputError(f"{place} has format {found}; this release of agentgym reads up to {newest}.")


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    """A TOML file's tables, without the version, which a file written by hand may leave out."""
    with explaining(lambda error: f"{path} is not valid TOML: {error}.", TOMLDecodeError, RecursionError):
        tables = loads(read_text(path))
    check_format(path, tables.pop("format", newest), newest)
    return tables
