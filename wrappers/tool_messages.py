"""Tools and their results in words, for a model whose chat template has no place for them.

A conversation's tools are the `tools` of its first message, as JSON schemas.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from agentgym.common.tool_calls import CLOSING, OPENING
from wrappers.messages import Message, Part


class Wording(NamedTuple):
    instructions: str  # they follow the list of tools
    result: str


CALLS = Wording(
    f'To call a tool, write {OPENING}{{"name": NAME, "arguments": {{...}}}}{CLOSING}. '
    "You may make several calls, and will then see their results.",
    "<tool_response>{}</tool_response>",
)
REACT = Wording(
    "To use a tool, write three lines and wait for the Observation:\n"
    "Thought: your reasoning\nAction: the tool's name\nAction Input: its arguments, as a JSON object\n"
    "When you are done, write\nFinal Answer: your answer",
    "Observation: {}",
)
RESULTS_ALONE = Wording("", "{}")


def in_words(messages: Sequence[Message], wording: Wording = CALLS) -> list[Message]:
    """`messages` with their tools described in the system message, and results given as the user's."""
    plain: list[Message] = []
    for are_results, group in groupby(messages, key=_is_loose_result):
        run = list(group)
        plain += [_as_user([message["content"] for message in run], wording)] if are_results else run
    if not (plain and "tools" in plain[0]):
        return plain
    first = dict(plain[0])
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in first.pop("tools"))
    text = f"You have these tools:\n{listing}\n{wording.instructions}"
    if not wording.instructions:
        return [first, *plain[1:]]
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{text}"}, *plain[1:]]
    return [{"role": "system", "content": text}, first, *plain[1:]]


def since_last_reply(messages: Sequence[Message]) -> list[Message]:
    """The messages that follow the assistant's last."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return list(messages[replies[-1] + 1 if replies else 0 :])


def _is_loose_result(message: Message) -> bool:
    """Whether this is a tool's result, and not one that an endpoint's own call is waiting for."""
    return message["role"] == "tool" and "tool_call_id" not in message


def _as_user(results: list[str | list[Part]], wording: Wording) -> Message:
    parts = [[{"type": "text", "text": result}] if isinstance(result, str) else result for result in results]
    texts = ("".join(part.get("text", "") for part in result) for result in parts)
    text = "\n".join(map(wording.result.format, texts))
    media = [part for result in parts for part in result if part["type"] != "text"]
    return {"role": "user", "content": [*media, {"type": "text", "text": text}] if media else text}
