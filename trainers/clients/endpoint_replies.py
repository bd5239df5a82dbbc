"""Reading a chat endpoint's replies: a model's answer or failure to give one, or the server's error."""

import json
import re
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from agentgym.common.http_replies import Failure

_SERVER_FAULTS = ("error", "abort", "insufficient_system_resource")
# Gemini passes on its own names for a filter.
_WITHHELD = re.compile(r"content_filter|refusal|safety|recitation|blocklist|prohibited|spii", re.I)
_ERROR_KEYS = ("error", "errors", "message", "detail", "loc", "msg", "metadata", "raw", "param", "code")
_LONGEST_ERROR = 2000


class Answer(NamedTuple):
    """A model's reply. A refusal, or a reply that is all reasoning, has no text."""

    text: str
    cut_short: bool
    prompt_tokens: int | None
    reply_tokens: int | None
    reasoning: str = ""  # if the server returns it apart from the text
    failure: str = ""  # why there is no text
    changes: tuple[str, ...] = ()  # how the request that was sent differs from the caller's
    prompt_cut: bool = False
    tool_calls: tuple[dict[str, Any], ...] = ()  # as the server gave them, each with a `function`


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    thinking: "str | list[_Part] | None" = None
    refusal: str | None = None


class _Message(BaseModel):
    content: str | list[_Part | str] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    refusal: str | None = None
    tool_calls: Any = None
    function_call: Any = None  # the older protocol's one call


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Any = None
    error: Any = None


def read_answer(body: str) -> Answer:
    """The first choice of a chat completion. Raises `Failure` where the fault is not the model's."""
    try:
        completion = _Completion.model_validate(_json(body))
    except ValidationError:
        raise Failure(f"the reply is not a chat completion. {read_error(body)}") from None
    choice = completion.choices[0]
    reason = (choice.finish_reason or "").lower()
    if reason in _SERVER_FAULTS or choice.error or completion.error:
        explanation = _texts_in([choice.error, completion.error])
        raise Failure(f"the reply ended with {reason or 'error'}. {explanation}")
    cut_short, withheld = reason in ("length", "max_tokens"), bool(_WITHHELD.search(reason))
    if choice.message is None and not (cut_short or withheld or "function_call" in reason):
        raise Failure("the reply has no message")

    message = choice.message or _Message()
    parts = _parts(message.content)
    shown = [] if withheld else [part for part in parts if part.type in ("text", "output_text")]
    text = "".join(part.text or "" for part in shown)
    refusal = message.refusal or "".join(part.refusal or "" for part in parts)
    calls = () if withheld else _tool_calls(message)
    if text.strip():
        failure = ""
    elif refusal:
        failure = f"refusal: {refusal}"
    else:
        failure = "tool_calls" if calls else reason if reason not in ("", "stop") else "empty"
    usage = completion.usage if isinstance(completion.usage, dict) else {}
    counts = {name: count for name, count in usage.items() if type(count) is int}
    prompt_tokens, reply_tokens = counts.get("prompt_tokens"), counts.get("completion_tokens")
    return Answer(
        text, cut_short, prompt_tokens, reply_tokens, _reasoning(message), failure, tool_calls=calls
    )


def read_error(body: str) -> str:
    """What an error body says, on one line, whether it is JSON of any shape, a web page or plain text."""
    opening = body[:_LONGEST_ERROR].strip()
    text = _texts_in(_json(body)) or (re.sub(r"<[^<>]*>", " ", opening) if opening[:1] == "<" else opening)
    return " ".join(text[:_LONGEST_ERROR].split())


def _json(body: str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _texts_in(value: Any, depth: int = 8) -> str:
    if isinstance(value, dict):
        value = [value.get(key) for key in _ERROR_KEYS]
    if isinstance(value, list) and depth:
        return " ".join(filter(None, (_texts_in(item, depth - 1) for item in value)))
    return value if isinstance(value, str) else ""


def _parts(content: str | list[_Part | str] | list[_Part] | None) -> list[_Part]:
    listed = content if isinstance(content, list) else [content or ""]
    return [_Part.model_construct(text=part) if isinstance(part, str) else part for part in listed]


def _tool_calls(message: _Message) -> tuple[dict[str, Any], ...]:
    calls = message.tool_calls or ([{"function": message.function_call}] if message.function_call else [])
    if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        raise Failure("the reply's tool_calls are not a list of objects")
    return tuple(call if isinstance(call.get("function"), dict) else {"function": call} for call in calls)


def _reasoning(message: _Message) -> str:
    """The reasoning, from the first field that has it: some servers repeat it under two names."""
    for given in (message.reasoning_content, message.reasoning):
        if given and isinstance(given, str):
            return given
    thoughts = (part for part in _parts(message.content) if part.type in ("thinking", "reasoning"))
    return "".join(piece.text or "" for part in thoughts for piece in _parts(part.thinking or part.text))
