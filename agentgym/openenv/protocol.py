"""What both ends agree on: OpenEnv's error codes, and how arrays travel in JSON."""

import base64
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

INVALID_JSON = "INVALID_JSON"
UNKNOWN_TYPE = "UNKNOWN_TYPE"
VALIDATION_ERROR = "VALIDATION_ERROR"
EXECUTION_ERROR = "EXECUTION_ERROR"
CAPACITY_REACHED = "CAPACITY_REACHED"
FACTORY_ERROR = "FACTORY_ERROR"
SESSION_ERROR = "SESSION_ERROR"

ACTION_FIELD = "action"
CONTRACT_ROUTE = "/agentgym"  # what our contract has and OpenEnv's lacks
CONTRACT_FORMAT = 1

_ARRAY_KEYS = {"dtype", "shape", "base64"}


class Refusal(Exception):
    """An error message of the protocol. `details` are its other fields."""

    def __init__(self, code: str, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.code, self.details = code, details or {}

    def as_json(self) -> str:
        return to_json({"type": "error", "data": {"message": str(self), "code": self.code, **self.details}})


def to_json(value: Any) -> str:
    """An array becomes its type, shape and bytes. An object that JSON has no form for becomes its text."""
    return json.dumps(_plain(value))


def from_json(text: str | bytes) -> Any:
    """The reverse of `to_json`. Raises ValueError for anything else."""
    try:
        return json.loads(text, object_hook=_array_or_dict)
    except (RecursionError, TypeError) as error:
        raise ValueError(str(error)) from None


def is_reward(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        data = base64.b64encode(value.tobytes()).decode()
        return {"dtype": value.dtype.str, "shape": value.shape, "base64": data}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(entry) for entry in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _array_or_dict(fields: dict[str, Any]) -> Any:
    if fields.keys() != _ARRAY_KEYS:
        return fields
    return np.frombuffer(bytearray(base64.b64decode(fields["base64"])), fields["dtype"]).reshape(
        fields["shape"]
    )
