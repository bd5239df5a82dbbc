"""Finding tags in a reply."""

import re

Tag = re.Match[str]

THINK, END_THINK = "<think>", "</think>"


def after_reasoning(reply: str) -> str:
    """The text after the last `</think>`, up to any `<think>` that is left open."""
    return reply.rpartition(END_THINK)[2].partition(THINK)[0]


def first_pair(text: str, names: tuple[str, ...], start: int, end: int) -> tuple[str, Tag, Tag] | None:
    """The first of these tags to close between `start` and `end`: its name, its opening and its closing."""
    opened: dict[str, Tag] = {}
    pattern = re.compile(f"<(/?)({'|'.join(map(re.escape, names))})>")
    for tag in pattern.finditer(text, start, end):
        closing, name = tag.groups()
        if not closing:
            opened[name] = tag
        elif name in opened:
            return name, opened[name], tag
    return None
