"""Python's plain values as JSON, and back. A subclass arrives as its base, without its own `__eq__`."""

import re
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_AS_TEXT: dict[str, Any] = {kind.__name__: kind for kind in (complex, Decimal, Fraction)}


class Match:
    """Stands for a `re.Match`, of which tests ask only that it is true."""

    def __repr__(self) -> str:
        return "<re.Match object>"


_DECODERS: dict[str, Any] = {
    **_AS_TEXT,
    **{name: lambda items, kind=kind: kind(map(decode, items)) for name, kind in _CONTAINERS.items()},
    "int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "range": lambda ends: range(*ends),
    "dict": lambda pairs: dict(map(decode, pairs)),
    "iterator": lambda items: iter(decode(items)),
    "match": lambda _: Match(),
}


def encode(value: Any) -> Any:
    """A JSON scalar, or a pair of a type's name and the contents. Raises TypeError for any other object."""
    if isinstance(value, np.generic | np.ndarray):
        return encode(value.tolist())
    if value is None or isinstance(value, bool | float | str):
        return value
    if isinstance(value, int):
        return ["int", hex(value)]  # decimal text is limited to 4,300 digits
    if isinstance(value, bytes | bytearray):
        return ["bytes", value.hex()]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    if isinstance(value, Mapping):
        return ["dict", list(map(encode, value.items()))]
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
        return ["iterator", encode(list(value))]
    if isinstance(value, re.Match):
        return ["match", None]
    for name, kind in (_CONTAINERS | _AS_TEXT).items():
        if isinstance(value, kind):
            return [name, str(value) if name in _AS_TEXT else list(map(encode, value))]
    raise TypeError(
        f"The function returned an object of type {type(value).__name__}, which is not plain data."
    )


def decode(data: Any) -> Any:
    return _DECODERS[data[0]](data[1]) if isinstance(data, list) else data
