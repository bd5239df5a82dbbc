"""Spaces for free text. Gymnasium's own `Text` needs a fixed alphabet and a longest length."""

from typing import Any

import numpy as np
from gymnasium import spaces

from agentgym.errors import InputError

_SAMPLE_ALPHABET = "abcdefghijklmnopqrstuvwxyzABC0123456789     .,<>/\néß中🙂"
_LONGEST_SAMPLE = 32


class UnicodeText(spaces.Space[str]):
    """Every string. Samples are short, and mix ASCII with other scripts."""

    def __init__(self, seed: int | np.random.Generator | None = None) -> None:
        super().__init__(dtype=str, seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise InputError("UnicodeText has no alphabet, so it takes no mask or probability.")
        length = self.np_random.integers(_LONGEST_SAMPLE + 1)
        picks = self.np_random.integers(len(_SAMPLE_ALPHABET), size=length)
        return "".join(_SAMPLE_ALPHABET[pick] for pick in picks)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnicodeText)

    def __repr__(self) -> str:
        return "UnicodeText()"


def text_tuple() -> spaces.Sequence:
    """The space of tuples of strings, such as the admissible commands."""
    return spaces.Sequence(UnicodeText())
