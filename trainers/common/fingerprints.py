"""Hashes of Python objects, which tell two objects apart and are the same in a new process."""

import dis
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from agentgym.common.objects import import_path

DIGITS = 10

_CONSTANTS = (type(None), int, float, complex, str, bytes, range, PurePath, Enum, re.Pattern)
_CONTAINERS = (list, tuple, dict)
_STATE = re.compile(rf"(<python>:[^@]*@[0-9a-f]{{{DIGITS}}})\+[0-9a-f]{{{DIGITS}}}")


def fingerprint(value: Any) -> str:
    """A hash of the object's code and constants. If it reads data that can change, "+" and a hash of that."""
    found = _Fingerprint()
    found.add(value, attributes=True)
    code = found.digest.hexdigest()[:DIGITS]
    if not found.mutable:
        return code
    while found.mutable:  # it may hold more functions, which read more data
        _Hasher(found).add(found.mutable.pop())
    return f"{code}+{found.digest.hexdigest()[:DIGITS]}"


def data_fingerprint(values: Iterable[Any]) -> str:
    """A hash of all that the values hold."""
    found = _Fingerprint()
    hasher = _Hasher(found)
    hasher.fast = True  # else equal rows would differ by which strings they share
    for value in values:
        hasher.add(value)
    return found.digest.hexdigest()[:DIGITS]


def without_state(text: str) -> str:
    """`text` with the second hash taken off the names in it. Playing may change the data behind that one."""
    return _STATE.sub(r"\1", text)


class _Fingerprint:
    """Hashes code and constants, and sets all else aside in `mutable`. Files and lines do not count."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.mutable: list[Any] = []
        self._seen: set[Any] = set()

    def add(self, value: Any, attributes: bool = False) -> None:
        """With `attributes`, those of an instance count as constants unless its methods set them."""
        if isinstance(value, _CONSTANTS):
            self._note(value)
        elif isinstance(value, frozenset):
            self._note(sorted(map(repr, value)))
        elif isinstance(value, ModuleType):
            self._note(value.__name__)
        elif isinstance(value, tuple):
            self._note(len(value))
            for item in value:
                self.add(item, attributes)
        elif isinstance(value, CodeType):
            self.add((value.co_code, value.co_names, value.co_varnames, value.co_consts))
        elif isinstance(value, partial):
            self.add((value.func, value.args, *sorted(value.keywords.items())), attributes)
        elif isinstance(value, MethodType):
            self.add((value.__func__, value.__self__), attributes)
        elif isinstance(value, property):
            self.add(value.fget)
        elif path := import_path(value):
            self._note(path)
        elif isinstance(value, FunctionType | type):
            self._note(value.__qualname__)
            if value not in self._seen:
                self._seen.add(value)
                self._add_class(value) if isinstance(value, type) else self._add_function(value)
        elif callable(value) and hasattr(value, "__wrapped__"):  # such as a static method, or a cache
            self.add(value.__wrapped__)
        else:
            self.add(type(value))
            self.mutable.append(value)
            if attributes:
                self._add_variables(getattr(value, "__dict__", {}), _set_by_methods(type(value)))

    def _add_function(self, function: FunctionType) -> None:
        code, steps = function.__code__, list(_instructions(function.__code__))
        read = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
        variables = {name: function.__globals__[name] for name in read if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                variables[name] = cell.cell_contents
        self.add((code, function.__defaults__, *(function.__kwdefaults__ or {}).items()))
        self._add_variables(
            variables, {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        )

    def _add_class(self, kind: type) -> None:
        own = {
            name: value
            for name, value in vars(kind).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        self.add(kind.__bases__)
        self._add_variables(own, _set_by_methods(kind, with_init=True))

    def _add_variables(self, variables: dict[str, Any], changing: set[str]) -> None:
        for name, value in variables.items():
            if name in changing:
                self.mutable.append(value)
            else:
                self.add((name, value))

    def _note(self, value: Any) -> None:
        self.digest.update(f"{value!r}\n".encode(errors="backslashreplace"))


class _Hasher(pickle.Pickler):
    """Pickles into a hash. What has no pickle, or none that is the same in a new process, is described."""

    def __init__(self, into: _Fingerprint) -> None:
        super().__init__(SimpleNamespace(write=into.digest.update), protocol=4)
        self._into = into

    def add(self, value: Any) -> None:
        with suppress(Exception):  # any object may be reached, and the part before it still counts
            self.dump(value)

    def persistent_id(self, value: Any) -> str | None:
        kind = type(value)
        if kind in _CONSTANTS[:6] or kind in _CONTAINERS:
            return None
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        if isinstance(value, FunctionType | type | ModuleType | re.Pattern):
            self._into.add(value)
            return ""
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            return f"{value.dtype} {value.shape} {hashlib.sha256(flat.numpy()).hexdigest()}"
        if (datasets := sys.modules.get("datasets")) and isinstance(value, getattr(datasets, "Dataset", ())):
            return data_fingerprint(value.iter(1000))
        try:
            value.__reduce_ex__(4)
        except Exception:  # such as a lock or a connection
            return kind.__qualname__
        return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _set_by_methods(kind: type, with_init: bool = False) -> set[str]:
    """The names of the attributes that the class's methods assign to."""
    return {
        step.argval
        for name, method in inspect.getmembers_static(kind, inspect.isfunction)
        if with_init or name != "__init__"
        for step in _instructions(method.__code__)
        if step.opname == "STORE_ATTR"
    }
