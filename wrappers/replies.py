"""Finding the reasoning and the command in a model's raw reply."""

from collections.abc import Callable
from typing import NamedTuple

from agentgym.common.tags import END_THINK, THINK, first_pair
from wrappers.reply_format import ReplyFormat, Span


class ParsedReply(NamedTuple):
    """A reply's command ("" if it has none), and the character ranges of its parts (None if empty)."""

    command: str
    reasoning: Span | None
    action: Span | None


def parse_tagged(reply: str, own_tags: tuple[str, ...] = ()) -> ParsedReply:
    """Read the first complete `<action>`, or one of `own_tags`, that lies outside the reasoning."""
    return parse_with(reply, lambda text: _find_tagged(text, own_tags))


def parse_bare(reply: str) -> ParsedReply:
    """Read all that follows the reasoning as the command."""
    return parse_with(reply, _find_bare)


def parse_with(reply: str, find: Callable[[str], ParsedReply]) -> ParsedReply:
    """Parse a reply in any model family's reasoning marks. The spans index the original `reply`."""
    reply_format = ReplyFormat.of(reply)
    command, reasoning, action = find(reply_format.read(reply))
    spans = (span and reply_format.source_span(reply, span) for span in (reasoning, action))
    return ParsedReply(command, *spans)


def _find_tagged(reply: str, own_tags: tuple[str, ...]) -> ParsedReply:
    reasoning, outside = split_reasoning(reply)
    for start, end in outside:
        if pair := first_pair(reply, ("action", *own_tags), start, end):
            name, opening, closing = pair
            action = stripped(reply, opening.end(), closing.start())
            command = reply[opening.start() : closing.end()] if name in own_tags else _text_at(reply, action)
            return ParsedReply(command, reasoning, action)
    return ParsedReply("", reasoning, None)


def _find_bare(reply: str) -> ParsedReply:
    reasoning, outside = split_reasoning(reply)
    action = stripped(reply, *outside[-1])
    return ParsedReply(_text_at(reply, action), reasoning, action)


def split_reasoning(reply: str) -> tuple[Span | None, list[Span]]:
    """The span of the first reasoning, and the spans of the text outside all reasoning."""
    reasoning, outside, position = None, [], 0
    closing = reply.find(END_THINK)
    if closing >= 0 and reply.find(THINK, 0, closing) < 0:
        # Some chat templates open the block themselves, in the prompt.
        reasoning, position = stripped(reply, 0, closing), closing + len(END_THINK)
    while (opening := reply.find(THINK, position)) >= 0:
        outside.append((position, opening))
        closing = reply.find(END_THINK, opening)
        if closing < 0:
            closing = len(reply)
        reasoning = reasoning or stripped(reply, opening + len(THINK), closing)
        position = min(closing + len(END_THINK), len(reply))
    outside.append((position, len(reply)))
    return reasoning, outside


def stripped(reply: str, start: int, end: int) -> Span | None:
    """The range without the white space at its ends, or None if nothing is left."""
    content = reply[start:end].lstrip()
    start = end - len(content)
    return (start, start + len(content.rstrip())) if content else None


def _text_at(reply: str, span: Span | None) -> str:
    return reply[span[0] : span[1]] if span else ""
