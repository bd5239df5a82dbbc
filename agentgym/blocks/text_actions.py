"""OpenHA's text actions, such as `move(3, -18) and press(w) and click(left)`."""

import math
import re
from functools import lru_cache

from agentgym.blocks.game import DEGREES_PER_UNIT, HOTBAR, Controls, bounded_turn

KEYS = {
    **{"w": "forward", "s": "back", "a": "left", "d": "right"},
    **{"space": "jump", "left.shift": "sneak", "left.control": "sprint"},
    **{"q": "drop", "e": "inventory", "f": "swapHands", "escape": "ESC"},
    **{button[-1]: button for button in HOTBAR},
}
CLICKS = {"left": "attack", "right": "use", "middle": "pickItem"}

_LONGEST_ACTION = 500  # characters; every key and button at once takes about 160
_BETWEEN_ACTIONS = re.compile(r"[\n;]|action:")
_PART = re.compile(r"(?:(move|press|click)\s*\(([^()]*)\)|no_op)\s*(?:,\s*)?(?:and\s*(?!$))?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?")


def parse_text(text: str) -> list[Controls] | None:
    """The actions in `text`, or None unless all of it is actions."""
    actions = []
    for piece in filter(None, map(str.strip, _BETWEEN_ACTIONS.split(text.lower()))):
        controls = _parse_action(piece) if len(piece) <= _LONGEST_ACTION else None
        if controls is None:
            return None
        actions.append(controls)
    return actions or None


def to_text(controls: Controls) -> str:
    """The bare action, with the move rounded to whole mouse units."""
    dx, dy = (round(bounded_turn(turn) / DEGREES_PER_UNIT) for turn in (controls.yaw, controls.pitch))
    parts = [f"move({dx}, {dy})"] if dx or dy else []
    if keys := [key for key, button in KEYS.items() if button in controls.buttons]:
        parts.append(f"press({', '.join(keys)})")
    parts += [f"click({side})" for side, button in CLICKS.items() if button in controls.buttons]
    return " and ".join(parts) or "no_op"


@lru_cache(maxsize=4096)
def _parse_action(action: str) -> Controls | None:
    if _PART.sub("", action):
        return None
    buttons: set[str] = set()
    move: list[float] = []
    for verb, inside in _PART.findall(action):
        arguments = [word.strip().strip("'\"") for word in inside.split(",")] if inside.strip() else []
        if verb == "move":
            if move or len(arguments) != 2 or not all(map(_NUMBER.fullmatch, arguments)):
                return None
            move = [float(argument) for argument in arguments]
        else:
            names = KEYS if verb == "press" else CLICKS
            if not all(argument in names for argument in arguments):
                return None
            buttons.update(names[argument] for argument in arguments)
    if not all(map(math.isfinite, move)):
        return None
    yaw, pitch = (bounded_turn(units * DEGREES_PER_UNIT) for units in move or (0.0, 0.0))
    return Controls(frozenset(buttons), pitch, yaw)
