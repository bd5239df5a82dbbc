"""Hashes of Python objects, which tell two objects apart and are the same in a new process."""

import copyreg
import dis
import hashlib
import pickle
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from agentgym.common.clashes import in_project
from agentgym.common.objects import import_path

_DIGITS = 10
_PICKLED_AS_THEY_ARE = (type(None), bool, int, float, bytes, list, dict)


def fingerprint(value: Any) -> str:
    """A hash of the object's data and code, and of the variables that the code reads."""
    digest = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=digest.update)).dump(value)
    except Exception:  # any object may be reached. One that cannot be read passes for no other.
        digest.update(secrets.token_bytes())
    return digest.hexdigest()[:_DIGITS]


def source_hash(file: str | Path | None) -> str | None:
    """The hash of one of the user's own source files. None for any other file."""
    if not (file and in_project(str(file)) and Path(file).is_file()):
        return None
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:_DIGITS]


class _Describer(pickle.Pickler):
    """A pickler whose output is only hashed. It describes what has no pickle, or none that repeats."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self._seen: dict[Any, int] = {}

    def persistent_id(self, value: Any) -> Any:
        """What is pickled in place of `value`, or None to pickle it as it is."""
        kind = type(value)
        if kind in _PICKLED_AS_THEY_ARE or kind in copyreg.dispatch_table:
            return None
        # Copies, as a pickle also records which equal strings and tuples are one object.
        if kind is str:
            return value.encode(errors="surrogatepass")
        if kind is tuple:
            return list(value)
        if kind is MappingProxyType:
            return dict(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):  # its file and its lines do not count
            return [value.co_code.hex(), value.co_names, value.co_varnames, value.co_consts]
        if isinstance(value, FunctionType | type | ModuleType):
            return self._definition(value)
        if isinstance(value, property):
            return [value.fget]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            return f"{value.dtype} {value.shape} {hashlib.sha256(flat.numpy()).hexdigest()}"
        if (dataset := getattr(sys.modules.get("datasets"), "Dataset", None)) and isinstance(value, dataset):
            return list(map(fingerprint, value.iter(1000)))
        if isinstance(value, staticmethod | classmethod) or hasattr(kind, "cache_info"):
            return [value.__wrapped__]
        try:
            value.__reduce_ex__(4)
        except Exception:  # such as a lock or a connection
            return [kind, getattr(value, "__dict__", None)]
        return None

    def _definition(self, value: Any) -> Any:
        """A module, class or function. One that can be imported counts by its path and its file."""
        if value in self._seen:
            return self._seen[value]
        self._seen[value] = len(self._seen)
        if isinstance(value, ModuleType):
            return [value.__name__, source_hash(vars(value).get("__file__"))]
        if path := import_path(value):
            return [path, sys.modules[value.__module__]]
        if isinstance(value, type):
            own = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            }
            return [value.__name__, value.__bases__, own]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__name__, value.__code__, defaults, vars(value), _variables_of(value)]


def _variables_of(function: FunctionType) -> dict[str, Any]:
    """The globals that the function reads, and the variables that it closes over."""
    code = function.__code__
    variables = {name: function.__globals__.get(name) for name in _globals_read(code)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
