"""Python objects in settings, which hold only what a file can store."""

import sys
from typing import Any, Self

IN_MEMORY = "<python>:"  # begins the name of an object that cannot be imported
IMPORTED = "<import>:"  # begins a path where a bare `module:name` would be taken for text


class Named(str):
    """An object's name, which carries the object through copying and pickling. Files get the name alone."""

    value: Any

    def __new__(cls, name: str, value: Any = None) -> Self:
        named = super().__new__(cls, name)
        named.value = value
        return named

    def __str__(self) -> str:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def in_memory(name: object) -> bool:
    """Whether this is the name of an object that cannot be imported, with or without the object."""
    return isinstance(name, str) and name.startswith(IN_MEMORY)


def stands_for_object(value: object) -> bool:
    return isinstance(value, Named) or (isinstance(value, str) and value.startswith((IN_MEMORY, IMPORTED)))


def import_path(value: Any) -> str | None:
    """The `module:name` by which another process would find this very object, if there is one."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module in ("__main__", "__mp_main__"):
        return None
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is value else None


def names_only(value: Any) -> Any:
    """Nested settings without the objects that their names carry."""
    if isinstance(value, dict):
        return {key: names_only(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(names_only, value))
    return str.__str__(value) if isinstance(value, Named) else value
