"""The TOML files beside this one."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from agentgym.errors import unknown


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))


def recipes(table_name: str, name: str) -> list[str]:
    """The recipes under `name`, or else under the first key with a `*` that fits it.

    In a recipe, `$` stands for what the `*` matched.
    """
    rows = table(table_name)
    if name in rows:
        return _listed(rows[name])
    for key, row in rows.items():
        start, star, end = key.partition("*")
        if star and name.startswith(start) and name.endswith(end):
            matched = name.removeprefix(start).removesuffix(end)
            return [recipe.replace("$", matched) for recipe in _listed(row)]
    raise unknown(f"entry of {table_name}.toml", name, rows)


def _listed(row: str | list[str]) -> list[str]:
    return [row] if isinstance(row, str) else row
