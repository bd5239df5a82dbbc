"""Tool calls in a reply, as the common model families write them."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from agentgym.common.tags import END_THINK, THINK

OPENING, CLOSING = "<tool_call>", "</tool_call>"

_MISTRAL = "[TOOL_CALLS]"
_MARK = re.compile(f"{THINK}|{OPENING}|{re.escape(_MISTRAL)}")
_JSON = json.JSONDecoder(strict=False)  # models put raw line ends inside strings
_MISTRAL_NAME = re.compile(r"\s*([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]")
_JSON_START = re.compile(r"\s*(?:<\|python_tag\|>|```(?:json)?)?\s*")
_JSON_END = re.compile(rf"\s*(?:```\s*)?(?:{CLOSING}|\Z)")
# Qwen3-Coder's layout and GLM's: a pattern for the name, and one for each argument.
_XML_LAYOUTS = (
    (r"\s*<function=([^>]+)>", r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>"),
    (r"\s*([\w.-]+)\s*(?:<arg_key>|\Z)", r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>"),
)
_HOW = f'Write a call as {OPENING}{{"name": "...", "arguments": {{...}}}}{CLOSING}.'


class ToolCall(NamedTuple):
    """A call, and its range of characters in the reply. One that cannot be read has an `error`."""

    name: str
    arguments: dict[str, Any]
    span: tuple[int, int]
    error: str = ""


def write_call(name: object, arguments: object) -> str:
    return f"{OPENING}{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}{CLOSING}"


def find_calls(reply: str, tool_names: Collection[str] = ()) -> list[ToolCall]:
    """The calls outside the reasoning, in order.

    Llama writes a call as bare JSON, which a final answer can be too. So that counts only if it is the
    whole reply, and names one of `tool_names`.
    """
    before, closed, _ = reply.partition(END_THINK)
    # Some chat templates open the reasoning themselves, in the prompt.
    was_open = closed and THINK not in before and before.count(OPENING) <= before.count(CLOSING)
    start = position = len(before + closed) if was_open else 0
    calls: list[ToolCall] = []
    while mark := _MARK.search(reply, position):
        if mark[0] == THINK:
            start = position = _after(reply, END_THINK, mark.end())
        else:
            calls += _tagged(reply, mark) if mark[0] == OPENING else _mistral(reply, mark)
            position = calls[-1].span[1]
    if calls:
        return calls
    value, end = _json_at(reply, start)
    bare = _from_json(value, (start, end))
    return [bare] if bare.name in tool_names and not bare.error and not reply[end:].strip(" \n`") else []


def without_calls(reply: str, calls: list[ToolCall]) -> str:
    """The text around `calls`."""
    cuts = [0, *(edge for call in calls for edge in call.span), len(reply)]
    return "".join(reply[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)).strip()


def _tagged(reply: str, mark: re.Match[str]) -> Iterator[ToolCall]:
    # JSON is read first, as a string in it may hold the closing tag.
    value, end = _json_at(reply, mark.end())
    if value is not None and (closing := _JSON_END.match(reply, end)):
        yield from _each_of(value, (mark.start(), closing.end()))
        return
    span = mark.start(), _after(reply, CLOSING, mark.end())
    body = reply[mark.end() : span[1]]
    for name_pattern, argument_pattern in _XML_LAYOUTS if body.endswith(CLOSING) else ():
        if name := re.match(name_pattern, body.removesuffix(CLOSING)):
            yield ToolCall(name[1], dict(re.findall(argument_pattern, body, re.DOTALL)), span)
            return
    yield ToolCall("", {}, span, f"The call is not valid JSON. {_HOW}")


def _mistral(reply: str, mark: re.Match[str]) -> Iterator[ToolCall]:
    name = _MISTRAL_NAME.match(reply, mark.end())
    value, end = _json_at(reply, (name or mark).end())
    return _each_of(
        {"name": name[1], "arguments": value} if name and value is not None else value, (mark.start(), end)
    )


def _each_of(value: object, span: tuple[int, int]) -> Iterator[ToolCall]:
    """The calls of a list have no ranges of their own, so the first takes the whole."""
    first, *rest = value if isinstance(value, list) and value else [value]
    yield _from_json(first, span)
    yield from (_from_json(item, (span[1], span[1])) for item in rest)


def _from_json(value: object, span: tuple[int, int]) -> ToolCall:
    if not (isinstance(value, dict) and isinstance(name := value.get("name"), str)):
        return ToolCall("", {}, span, f"The call has no name. {_HOW}")
    arguments = value.get("arguments", value.get("parameters"))
    if isinstance(arguments, str) and arguments.strip():  # as OpenAI's protocol has them
        arguments = _json_at(arguments, 0)[0] if arguments.rstrip().endswith("}") else None
        arguments = [] if arguments is None else arguments
    if arguments not in (None, "") and not isinstance(arguments, dict):
        return ToolCall(name, {}, span, f"The arguments of {name} are not a JSON object. {_HOW}")
    return ToolCall(name, arguments or {}, span)


def _json_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value that begins at `start` and where it ends, or None and `start`."""
    opening = _JSON_START.match(text, start)
    try:
        return _JSON.raw_decode(text, opening.end() if opening else start)
    except (ValueError, RecursionError):
        return None, start


def _after(text: str, closing: str, start: int) -> int:
    found = text.find(closing, start)
    return len(text) if found < 0 else found + len(closing)
