"""Turning an agent's text into the action that a server's JSON schema describes."""

import json
import re
from collections.abc import Collection
from typing import Any

from agentgym.openenv.protocol import Refusal

Schema = dict[str, Any]

_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_TOOL_ACTIONS = ("CallToolAction", "ListToolsAction")


class Malformed(ValueError):
    """The text is not an action. The message is for the agent."""


class ActionFormat:
    """How to write an action. The text fills `field` if there is one, and is otherwise a JSON object.

    `observed` are the names of the observation's fields.
    """

    def __init__(self, schema: Schema, observed: Collection[str]) -> None:
        self._schema, self._observed = schema, observed
        self._fields = {
            name: self._resolved(field)
            for name, field in schema.get("properties", {}).items()
            if (name != "metadata" and "const" not in field) or name in schema.get("required", ())
        }
        self.calls_tools = schema.get("title") in _TOOL_ACTIONS or not (self._fields or "$defs" in schema)
        self.tools: list[Any] | None = None  # set once the server has listed them
        texts = [name for name, field in self._fields.items() if "string" in self._types(field)]
        candidates = schema.get("required") or texts or list(self._fields)
        single = len(candidates) == 1 and "object" not in self._types(self._fields.get(candidates[0], {}))
        self.field: str | None = candidates[0] if single and not self.calls_tools else None
        self._verbatim = self.field in texts

    def help(self) -> str:
        """What the agent must be told, which is nothing if any text will do."""
        if self.tools:
            call = '{"tool_name": ..., "arguments": {...}}'
            return f"An action is a tool call in JSON: {call}. The tools: {_compact(self.tools)}"
        schema = {
            key: value
            for key, value in self._schema.items()
            if key in ("required", "$defs", "oneOf", "anyOf")
        }
        whole = f"a JSON object with this schema: {_compact({'properties': self._fields, **schema})}"
        if self.field is None:
            return f"An action is {whole}"
        field = {key: value for key, value in self._fields.get(self.field, {}).items() if key != "title"}
        if len(self._fields) > 1:
            return f"An action is the value of `{self.field}` alone, or {whole}"
        if field.keys() <= {"type", "description", "default"} and self._verbatim:
            return f"An action is text: {field['description']}" if "description" in field else ""
        return f"An action is one value with this schema: {_compact(field)}"

    def parse(self, text: str) -> dict[str, Any]:
        text = text.encode(errors="replace").decode()  # servers cannot echo half a surrogate pair
        fenced = _FENCED.fullmatch(text.strip())
        try:
            value = json.loads(fenced[1] if fenced else text)
        except (ValueError, RecursionError):
            value = text
        if self.field is None:
            if not isinstance(value, dict):
                raise Malformed("An action must be one JSON object.")
            return {"type": "call_tool", **value} if self.tools else value
        whole = isinstance(value, dict) and self.field in value and value.keys() <= self._fields.keys()
        return value if whole else {self.field: text if self._verbatim else value}

    def complaint(self, refusal: Refusal, sent: dict[str, Any]) -> str | None:
        """What a validation error says of the action `sent`, or None if it is about something else.

        OpenEnv gives the same code when an environment builds an observation that is not valid.
        """
        errors = [error for error in refusal.details.get("errors") or () if isinstance(error, dict)]
        if not all(self._is_about(sent, error) for error in errors):
            return None
        causes = [f"{'.'.join(map(str, error.get('loc', ())))}: {error.get('msg')}" for error in errors]
        return "; ".join(causes) or str(refusal)

    def _is_about(self, sent: dict[str, Any], error: dict[str, Any]) -> bool:
        name, *inner = error.get("loc") or [None]
        given = error.get("input")
        if name not in sent:  # a missing field, a rule on the whole action, or one kind of several
            return given == sent or (bool(inner) and name in sent.values())
        return bool(inner) or given == sent[name] or name not in self._observed

    def _resolved(self, field: Schema) -> Schema:
        target = self._schema.get("$defs", {}).get(field.get("$ref", "").rpartition("/")[2], {})
        return {key: value for key, value in {**target, **field}.items() if key != "$ref"}

    def _types(self, field: Schema) -> set[str]:
        options = [self._resolved(option) for option in field.get("anyOf") or field.get("oneOf") or [field]]
        kinds = [option.get("type", "string") for option in options]
        return {name for kind in kinds for name in (kind if isinstance(kind, list) else [kind])}


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
