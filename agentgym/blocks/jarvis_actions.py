"""JARVIS-VLA's action tokens, written out as `<|reserved_special_token_N|>`."""

import math
import re

from agentgym.blocks.game import HOTBAR, Controls
from agentgym.errors import InputError

CAMERA_BINS = 21
_MIDDLE_BIN = 10
_LARGEST_TURN = 10.0
_MU = 20

_BEGIN, _END, _CAMERA_FLAG, _PITCH, _YAW = 178, 179, 207, 209, 230
# A group's first token says that none of its buttons is down, and the next ones name one each.
_GROUPS = {
    180: HOTBAR,
    190: ("forward", "back"),
    193: ("left", "right"),
    196: ("sprint", "sneak"),
    199: ("use",),
    201: ("drop",),
    203: ("attack",),
    205: ("jump",),
    176: ("inventory",),
}
_SIZES = {first: len(buttons) + 1 for first, buttons in _GROUPS.items()}
_SIZES |= {_CAMERA_FLAG: 2, _PITCH: CAMERA_BINS, _YAW: CAMERA_BINS}
_FIRST_OF = {first + step: first for first, size in _SIZES.items() for step in range(size)}
TOKENS = tuple(f"<|reserved_special_token_{number}|>" for number in sorted({_BEGIN, _END, *_FIRST_OF}))
_TOKEN = re.compile(r"<\|reserved_special_token_([0-9]{3})\|>")


def camera_bin(degrees: float) -> int:
    """The nearest of the mu-law bins, which are finest around 0."""
    share = min(abs(degrees) / _LARGEST_TURN, 1.0)
    return _MIDDLE_BIN + round(math.copysign(_MIDDLE_BIN * math.log(1 + _MU * share, 1 + _MU), degrees))


def bin_degrees(number: int) -> float:
    level = (number - _MIDDLE_BIN) / _MIDDLE_BIN
    return math.copysign(_LARGEST_TURN * ((1 + _MU) ** abs(level) - 1) / _MU, level)


def parse_jarvis(text: str) -> list[Controls] | None:
    """One action for each run of tokens from begin to end, or None if `text` holds anything else."""
    pieces = _TOKEN.split(text)
    *runs, unfinished = " ".join(pieces[1::2]).split(str(_END))
    if unfinished or "".join(pieces[::2]).strip():
        return None
    actions = []
    for run in runs:
        tokens = list(map(int, run.split()))
        if tokens[:1] != [_BEGIN] or not all(token in _FIRST_OF for token in tokens[1:]):
            return None
        actions.append(_controls(tokens[1:]))
    return actions or None


def to_jarvis(controls: Controls) -> str:
    """`controls` as tokens, with the move rounded to a bin. Buttons with no token raise `InputError`."""
    tokens = [
        first + 1 + place
        for first, buttons in _GROUPS.items()
        for place, button in enumerate(buttons)
        if button in controls.buttons
    ]
    tokens += [_PITCH + camera_bin(controls.pitch), _YAW + camera_bin(controls.yaw)]
    text = "".join(f"<|reserved_special_token_{token}|>" for token in (_BEGIN, *tokens, _END))
    if [parsed.buttons for parsed in parse_jarvis(text) or ()] != [controls.buttons]:
        raise InputError(f"JARVIS-VLA's tokens cannot express {' with '.join(sorted(controls.buttons))}.")
    return text


def _controls(tokens: list[int]) -> Controls:
    chosen = {_FIRST_OF[token]: token - _FIRST_OF[token] for token in tokens}  # by a group's first token
    down = {buttons[chosen[first] - 1] for first, buttons in _GROUPS.items() if chosen.get(first)}
    if "inventory" in down:
        down = {"inventory"}  # as in JARVIS-VLA's decoder
    pitch, yaw = (bin_degrees(chosen.get(axis, _MIDDLE_BIN)) for axis in (_PITCH, _YAW))
    return Controls(frozenset(down), pitch, yaw)
