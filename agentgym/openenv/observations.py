"""Reading the observations of a server that was not written for our contract."""

import base64
import io
import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from agentgym.errors import EnvError, require

_TASK_FIELDS = ("task", "instruction", "instructions", "goal", "mission", "question", "problem", "prompt")
_COMMAND_FIELDS = ("admissible", "admissible_commands", "legal_actions", "valid_actions", "available_actions")
_PICTURE_FIELD = re.compile(r"(.*_)?(image|screenshot|frame|pixels)s?(_.*)?")
_ENCODED_PICTURE = re.compile(r"(?:data:image/\w+;base64,)?((?:iVBORw0KGgo|/9j/).*)", re.DOTALL)  # PNG, JPEG
# The protocol's own fields, and those whose names say that they are for the grader.
_HIDDEN = re.compile(
    r"done|terminated|truncated|info|answer|solution|reference|(correct|expected|reference|true)_(answer|solution)s?"
    r"|(.*_)?(rewards?|metadata|rubric|ground_truth)(_.*)?|gold_(answer|label|solution)s?",
    re.IGNORECASE,
)


class ObservationReader:
    """Makes `task`, `text` and the rest. `declared` are the schema's fields, and `chosen` the user's."""

    def __init__(
        self, declared: Collection[str], chosen: Collection[str] | None, plain_actions: bool
    ) -> None:
        self._chosen = chosen
        names = [name for name in declared if self._shows(name)]
        self.hidden = [name for name in declared if name not in (*names, "done", "reward", "metadata")]
        self._commands = next((name for name in _COMMAND_FIELDS if name in names and plain_actions), None)
        self._pictures = [name for name in names if _PICTURE_FIELD.fullmatch(name)]
        self.keys = [
            "task",
            "text",
            *["admissible"] * bool(self._commands),
            *["images"] * bool(self._pictures),
        ]

    def task(self, result: dict[str, Any]) -> str:
        """The task that a reset states, or "" if it states none."""
        fields = self._visible(result)
        stated = (fields[name] for name in _TASK_FIELDS if isinstance(fields.get(name), str))
        # Environments made by `openenv import` have their prompt in the metadata, beside the answer.
        return next(stated, "") or _words(metadata_of(result).get("prompt") or "")

    def read(self, result: dict[str, Any], task: str) -> dict[str, Any]:
        """All of an observation but its task, which is left out of the text."""
        fields = self._visible(result)
        observation: dict[str, Any] = {}
        if self._commands:
            commands = fields.pop(self._commands, [])
            observation["admissible"] = tuple(
                map(_words, commands if isinstance(commands, list) else [commands])
            )
        if self._pictures:
            found = {name: _images(fields.get(name)) for name in self._pictures}
            observation["images"] = tuple(image for images in found.values() for image in images)
            fields = {name: value for name, value in fields.items() if not found.get(name)}
        texts = {
            name: _words(value) for name, value in fields.items() if name not in _TASK_FIELDS or value != task
        }
        alone = len(texts) == 1 and isinstance(fields[next(iter(texts))], str)
        lines = texts.values() if alone else (f"{name}: {text}" for name, text in texts.items())
        return {"text": "\n".join(lines), **observation}

    def _visible(self, result: dict[str, Any]) -> dict[str, Any]:
        observation = result["observation"]
        if not isinstance(observation, dict):
            return {"text": observation}
        return {
            name: value if self._chosen else _without_hidden(value)
            for name, value in observation.items()
            if self._shows(name) and value not in (None, "", [], {})
        }

    def _shows(self, name: str) -> bool:
        return name in self._chosen if self._chosen else not _HIDDEN.fullmatch(name)


def metadata_of(result: dict[str, Any]) -> dict[str, Any]:
    """Servers put it beside the observation, inside it, or both."""
    observation = result["observation"]
    metadata = result.get("metadata") or (isinstance(observation, dict) and observation.get("metadata"))
    return metadata if isinstance(metadata, dict) else {}


def _without_hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_hidden(inner) for name, inner in value.items() if not _HIDDEN.fullmatch(name)}
    return [_without_hidden(inner) for inner in value] if isinstance(value, list) else value


def _words(value: Any) -> str:
    """Text as it is, the text of chat messages or of a tool's result, and anything else as JSON."""
    match value:
        case str():
            return value
        case {"type": "text", "text": str(text)}:
            return text
        case {"role": _, "content": content} | {"is_error": _, "content": [_, *_] as content}:
            return _words(content)
        case [{"type": "text"} | {"role": _, "content": _}, *_]:
            return "\n".join(map(_words, value))
    return json.dumps(value, ensure_ascii=False)


def _images(value: Any) -> list[np.ndarray]:
    """The pictures in a field: base64 PNG or JPEG, or rows of RGB pixels."""
    try:
        match value:
            case str() if encoded := _ENCODED_PICTURE.fullmatch(value):
                picture = require("PIL.Image", "openenv").open(io.BytesIO(base64.b64decode(encoded[1])))
                return [np.array(picture.convert("RGB"))]
            case [[[int(), int(), int()], *_], *_]:
                return [np.array(value, np.uint8)]
            case [str() | list(), *_]:
                return [image for inner in value for image in _images(inner)]
    except (ValueError, OSError, OverflowError) as error:
        raise EnvError(f"The server sent an image that cannot be read: {error}") from None
    return []
