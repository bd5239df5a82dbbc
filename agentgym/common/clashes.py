"""What happens when a project has its own `wrappers` or `trainers`, which are also names of ours.

A process has one module of each name. Once it has ours, project code that wants its own is refused in a line.
If it has the project's, a script that wants ours ends in a line that says how to get it.
"""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from agentgym.errors import InputError

_NEEDS = {"trainers": ("trainers", "wrappers"), "wrappers": ("wrappers",)}
_ROOT = Path(__file__).parents[2]
_OURS = tuple(f"{_ROOT / name}{os.sep}" for name in ("agentgym", *_NEEDS))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

_NOT_FOUND = re.compile(
    r"(?:cannot import name '(?P<before>\w+)' from|No module named|module) '(?P<package>\w+)"
    r"(?:(?:\.|' has no attribute ')(?P<after>\w+))?"
)

_hidden: dict[str, Path] = {}  # the project's modules that ours take the place of
_claimed_with: list[str] = []  # sys.path, as it then was


class NameClash(InputError, ImportError):
    """A project's module and one of ours have the same name, and both are needed."""

    def __init__(self, name: str, theirs: Path, user: str = "this program") -> None:
        super().__init__(
            f"Name clash: {theirs} has the name of agentgym's package `{name}`, and {user} needs yours. "
            f"Rename yours to my_{theirs.name}, and refer to it as my_{name}."
        )
        _explain_on_exit()

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


class ClashFinder(MetaPathFinder, Loader):
    """Gives our packages as `agentgym.trainers` and `agentgym.wrappers`, and watches over any clash."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if re.match(r"agentgym\.(trainers|wrappers)($|\.)", name):
            return ModuleSpec(name, self)
        if name in _hidden:
            return PathFinder.find_spec(name, [str(_ROOT)])
        if name in _NEEDS and _own_module(name, sys.path):
            _explain_on_exit()
        if _hidden and (found := PathFinder.find_spec(name, path)):
            _check_file(found.origin)
        elif name.count(".") == 1:
            refuse_missing(*name.split("."))
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.removeprefix("agentgym.")
        claim(name.partition(".")[0])
        sys.modules[module.__name__] = import_module(name)


def claim(package: str) -> None:
    """Make `package`, and what it imports, ours. Raises `NameClash` if the project is using its own."""
    _claimed_with[:] = sys.path
    try:
        for name in _NEEDS[package]:
            _hidden.pop(name, None)
            loaded = sys.modules.get(name)
            if loaded and (theirs := _own_module(name, _folders_of(loaded))):
                raise NameClash(name, theirs)
            if theirs := _own_module(name, sys.path):
                _hidden[name] = theirs
        for module in list(sys.modules.values()) if _hidden else ():
            _check_file(getattr(module, "__dict__", {}).get("__file__"))
    except NameClash:
        _hidden.clear()
        _claimed_with.clear()
        raise


def renew_claim() -> None:
    """Look again if `sys.path` has changed. Nothing is claimed for a program that has imported neither."""
    for name in _NEEDS if sys.path != _claimed_with else ():
        if str(getattr(sys.modules.get(name), "__file__", "")).startswith(_OURS):
            return claim(name)


def refuse_if_hidden(path: str) -> None:
    """Raise `NameClash` if the `module:name` that was not found in our package may be in the project's."""
    if (name := re.split(r"[.:]", path)[0]) in _hidden:
        raise NameClash(name, _hidden[name], path)


def refuse_missing(package: str, name: str) -> None:
    """Raise `NameClash` if only the project's hidden module has this name. A notebook has no file to read."""
    theirs = None if name.startswith("_") else _hidden.get(package)
    if theirs and _may_have(theirs, name) and not PathFinder.find_spec(name, [str(_ROOT / package)]):
        raise NameClash(package, theirs, f"{package}.{name}")


def in_project(file: str) -> bool:
    """Whether this is a source file of the user's, and not of ours or of an installed package."""
    return (
        file.endswith(".py") and not file.startswith((*_OURS, _STANDARD_LIBRARY)) and "-packages" not in file
    )


def _explain_on_exit() -> None:
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _without_traceback


def _without_traceback(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """A clash ends a script in one line, as it does a command. Its traceback would only show imports."""
    if not (message := str(error) if isinstance(error, NameClash) else _ours_was_meant(error)):
        return sys.__excepthook__(kind, error, traceback)
    print(f"Error: {message}", file=sys.stderr)


def _ours_was_meant(error: BaseException) -> str:
    """The advice, if the project's module was asked for a name that only our package has."""
    found = _NOT_FOUND.match(str(error)) if isinstance(error, ImportError | AttributeError) else None
    if not (found and found["package"] in _NEEDS):
        return ""
    package, name = found["package"], found["before"] or found["after"]
    theirs = _own_module(package, _folders_of(sys.modules[package])) if package in sys.modules else None
    if not (theirs and name and _may_have(_ROOT / package, name)):
        return ""
    return (
        f"Name clash: {theirs} hides agentgym's package `{package}`, which has {name}. Import ours as "
        f"agentgym.{package}. If this program needs yours too, rename yours to my_{theirs.name}."
    )


def _folders_of(module: ModuleType) -> list[str]:
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return [os.path.dirname(place) for place in places if place]


def _own_module(name: str, folders: Sequence[str]) -> Path | None:
    """The first module or folder of modules with that name, outside any installation or checkout of ours."""
    for folder in map(Path, map(os.path.abspath, folders)):
        if os.path.isfile(folder / "agentgym" / "__init__.py"):
            continue
        if os.path.isdir(folder / name) and any((folder / name).rglob("*.py")):
            return folder / name
        if os.path.isfile(folder / f"{name}.py"):
            return folder / f"{name}.py"
    return None


def _check_file(file: object) -> None:
    """Raise `NameClash` if this is a file of the project's that imports from one of its hidden modules."""
    if not (isinstance(file, str) and in_project(file)):
        return
    for name, *inside in _imports(Path(file)):
        if name in _hidden and (not inside or _may_have(_hidden[name], inside[0])):
            raise NameClash(name, _hidden[name], file)


def _imports(file: Path) -> Iterator[list[str]]:
    """The parts of each dotted name that the file imports, in a function too."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # importing it says why
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}".removesuffix(".*").split(".") for alias in node.names)


def _may_have(module: Path, name: str) -> bool:
    """Whether the module has a submodule of that name, or its source has the name or a star import."""
    source = module / "__init__.py" if module.is_dir() else module
    text = source.read_text(errors="replace") if source.is_file() else ""
    submodule = module.is_dir() and ((module / name).is_dir() or (module / f"{name}.py").is_file())
    return submodule or bool(re.search(rf"^[^#\n]*\b{name}\b|import \*", text, re.MULTILINE))
