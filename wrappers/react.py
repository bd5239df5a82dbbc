"""Reading ReAct replies: `Thought: ...`, then `Action: ...` or `Final Answer: ...`."""

import re
from typing import NamedTuple

from wrappers.reply_format import Span

STOP = "\nObservation:"  # the model is about to make up the result

_FLAGS = re.IGNORECASE | re.MULTILINE
_LABEL = r"[ \t>#*_-]*+(?:{})[ \t]*+\d*+[ \t*_]*+:(?:\*\*|__)?"  # perhaps numbered, or in bold
_ACTION = re.compile("^" + _LABEL.format("action|(final answer)"), _FLAGS)
_ACTION_IN_A_LINE = re.compile(r"(?<=\s)(?:Action|(Final Answer)):")
_INPUT = re.compile(r"\s*" + _LABEL.format("action input"), _FLAGS)
_THOUGHT = re.compile(r"\s*" + _LABEL.format("thought"), _FLAGS)
_NEXT = re.compile("^" + _LABEL.format("observation|thought|action|action input|final answer"), _FLAGS)
_FENCED = re.compile(r"```(?:\w*\n)?(.*?)```|`([^`\n]+)`(?=[ .]*(?:\n|\Z))", re.DOTALL)
_BRACKETS = re.compile(r"([\w-]+) ?\[(.*)\]\.?")


class React(NamedTuple):
    """A reply's first action. `name` is set for `name[argument]`, `Action Input:` and `Final Answer:`."""

    text: str  # all of the action, as a command
    name: str
    argument: str
    thought: Span
    span: Span


def read_react(reply: str, start: int = 0) -> React | None:
    """The first action after `start`, or None.

    An action is one line, unless it is in a code fence. An input or a final answer runs to the next label.
    """
    label = _ACTION.search(reply[start:]) or _ACTION_IN_A_LINE.search(reply[start:])
    if not label:
        return None
    opening = _THOUGHT.match(reply, start)
    thought = opening.end() if opening else start, start + label.start()
    text, span = _value(reply, start + label.end(), one_line=not label[1])
    if label[1]:
        return React(text, "finish", text, thought, span)
    if given := _INPUT.match(reply, span[1]):
        argument, (_, end) = _value(reply, given.end(), one_line=False)
        return React(f"{text} {argument}".strip(), text, argument, thought, (span[0], end))
    called = _BRACKETS.fullmatch(text)
    return React(text, called[1] if called else "", called[2].strip() if called else "", thought, span)


def _value(reply: str, start: int, one_line: bool) -> tuple[str, Span]:
    """The text from `start` to the next label, without a code fence around it, and its range."""
    following = _NEXT.search(reply, start)
    text = reply[start : following.start() if following else len(reply)]
    start, text = start + len(text) - len(text.lstrip()), text.strip()
    if fenced := _FENCED.match(text):
        return (fenced[1] or fenced[2] or "").strip(), (start, start + fenced.end())
    text = text.partition("\n")[0].rstrip() if one_line else text
    return text, (start, start + len(text))
