"""The order and the headings of the papers' columns."""

import re
from collections.abc import Iterable

from agentgym.questions.hub import find_set

_CATEGORIES = (
    *("Pick", "Look", "Clean", "Heat", "Cool", "Pick2"),
    *("Embodied", "GUI", "Combat"),
)
_BENCHMARKS = (
    *("NQ", "TriviaQA", "PopQA", "HotpotQA", "2Wiki", "MuSiQue", "Bamboogle"),
    *("GSM8K", "MATH-500", "AMC23", "AIME24"),
    *("OmniBench", "DailyOmni", "AV-Counting", "WorldSense", "MMVU", "Video-Holmes"),
)
_HEADINGS = (*_CATEGORIES, *_BENCHMARKS)


def in_order(names: Iterable[str]) -> dict[str, str]:
    """Each name's heading. The papers' come first, and the others follow by name, with 2 before 10."""
    known = {name: _heading(name) for name in names}
    headings = list(known.values())

    def place(name: str) -> tuple[int, list[tuple[int, str]], str]:
        parts = re.split(r"([0-9]+)", name.casefold())
        words = [(len(part) * (index % 2), part) for index, part in enumerate(parts)]
        return (*_HEADINGS, "").index(known[name]), words, name

    # Two spellings of one heading keep their own names.
    return {
        name: (headings.count(known[name]) == 1 and known[name]) or name for name in sorted(known, key=place)
    }


def is_benchmark(name: str) -> bool:
    return _heading(name) in _BENCHMARKS


def _heading(name: str) -> str:
    return next((heading for heading in _HEADINGS if _key(heading) == _key(name)), "")


def _key(name: str) -> str:
    name = found.name if (found := find_set(name)) else name
    return re.sub(r"[-_ ']", "", name.lower()).replace("picktwo", "pick2")
