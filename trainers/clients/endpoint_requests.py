"""A request to a chat endpoint, and how it changes when a server refuses part of it.

No one request suits every server: Ollama ignores `max_completion_tokens`, which OpenAI's reasoning models
demand, and vLLM needs the `top_p` that Anthropic refuses. So a request changes only after a refusal.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from wrappers.messages import Message, Part

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
NO_SYSTEM_ROLE = re.compile(
    r"\bsystem\W+(role|message|prompt|instruction)|\broles?\b.{0,60}\bsystem\b"
    r"|developer instruction|roles must alternate|only user and assistant",
    re.I,
)
CONTEXT_FULL = re.compile(
    r"context[ _](length|size|window)|maximum model length|max_model_len|prompt is too long"
    r"|input token count.{0,30}exceeds|tokens \+ .max_new_tokens",
    re.I,
)

_UNSUPPORTED = re.compile(r"unsupported|not supported|deprecated|instead", re.I)
_EMPTY_TURN = "(empty)"  # Anthropic refuses a turn without text


@dataclass(frozen=True)
class ChatRequest:
    """`messages` are in OpenAI's form, and `extra` overrides `fields`."""

    messages: list[Message]
    fields: dict[str, Any]
    extra: dict[str, Any]
    optional: Collection[str] = ()  # the fields that may be left out, least important first
    least_tokens: int = 0  # how far the token limit may be lowered. 0 keeps it
    refused: frozenset[str] = frozenset()  # "system", and names of fields
    lowered_limit: int = 0

    def sent_fields(self) -> dict[str, Any]:
        fields = {name: value for name, value in self.fields.items() if name not in self.refused}
        if "max_tokens" in self.fields:
            fields[LIMIT_FIELDS["max_tokens" in self.refused]] = self._limit
        return {name: value for name, value in (fields | self.extra).items() if value is not None}

    def sent_messages(self) -> list[Message]:
        first, *rest = messages = self.messages
        if self._folds_system:
            messages = [_with_preface(rest[0], first["content"]), *rest[1:]]
        return [{**message, "content": _content(message) or _in_place_of(message)} for message in messages]

    def changes(self) -> tuple[str, ...]:
        """How what is sent differs from `messages` and `fields`."""
        sent, changes = self.sent_fields(), []
        for name, value in self.fields.items():
            if name == "max_tokens" and (renamed := sent.get("max_completion_tokens")):
                other_value = "" if renamed == value else f" {renamed}"
                changes.append(f"max_tokens was sent as max_completion_tokens{other_value}")
            elif name not in sent:
                changes.append(f"{name} was left out")
            elif sent[name] != value:
                changes.append(f"{name} was {json.dumps(sent[name])}")
        if self._folds_system:
            changes.append("the system message opened the first user message")
        if not all(_content(message) or "tool_calls" in message for message in self.messages):
            changes.append(f"an empty turn was sent as {_EMPTY_TURN}")
        return tuple(changes)

    def after_refusal(self, error_text: str) -> "ChatRequest | None":
        """The next request to try, given the server's error. None if there is nothing left to change."""
        changeable = set(self.named_in(error_text)) - self.extra.keys() - self.refused
        too_long = bool(CONTEXT_FULL.search(error_text))
        if not too_long:
            if self.sends_system and NO_SYSTEM_ROLE.search(error_text):
                return self._without("system")
            if "max_tokens" in changeable and _UNSUPPORTED.search(error_text):
                return self._without("max_tokens")
            if droppable := [name for name in self.optional if name in changeable]:
                return self._without(droppable[0])
        about_the_limit = too_long or any(_mentions(error_text, name) for name in LIMIT_FIELDS)
        may_lower = 0 < self.least_tokens < self._limit and self.extra.keys().isdisjoint(LIMIT_FIELDS)
        if about_the_limit and may_lower:
            return replace(self, lowered_limit=max(self._limit // 2, self.least_tokens))
        return None

    def named_in(self, error_text: str) -> list[str]:
        """The fields of this request that `error_text` mentions."""
        return [name for name in self.sent_fields() if _mentions(error_text, name)]

    @property
    def sends_system(self) -> bool:
        return self._has_system and "system" not in self.refused

    @property
    def _has_system(self) -> bool:
        return len(self.messages) > 1 and self.messages[0]["role"] == "system"

    @property
    def _folds_system(self) -> bool:
        return self._has_system and "system" in self.refused

    @property
    def _limit(self) -> int:
        return self.lowered_limit or int(self.fields.get("max_tokens", 0))

    def _without(self, name: str) -> "ChatRequest":
        return replace(self, refused=self.refused | {name})


def _mentions(error_text: str, field: str) -> bool:
    """Whether `error_text` names `field`, in snake case or in Gemini's camel case."""
    spelling = "_?".join(map(re.escape, field.split("_")))
    return bool(re.search(rf"\b{spelling}\b", error_text, re.I))


def _content(message: Message) -> str | list[Part]:
    """The content of `message`, without any text that is only white space."""
    content = message["content"]
    if isinstance(content, str):
        return content if content.strip() else ""
    return [part for part in content if part["type"] != "text" or part["text"].strip()]


def _in_place_of(empty: Message) -> str | None:
    return None if "tool_calls" in empty else _EMPTY_TURN


def _with_preface(message: Message, preface: str) -> Message:
    """`message` with `preface` before its content, as for a local model with no system role."""
    content = message["content"]
    if isinstance(content, str):
        return {**message, "content": f"{preface}\n\n{content}"}
    return {**message, "content": [{"type": "text", "text": f"{preface}\n\n"}, *content]}
