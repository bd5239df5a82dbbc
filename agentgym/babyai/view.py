"""Words for minigrid's observation: cells [x, y, (kind, colour, state)], seen from the bottom centre."""

import numpy as np
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT, STATE_TO_IDX

SIZE = 7
X, Y = SIZE // 2, SIZE - 1  # the agent's cell, which shows what it carries
ITEMS = ("ball", "box", "key")
DOOR_STATES = {index: state for state, index in STATE_TO_IDX.items()}

_NEAREST_FIRST = sorted(np.ndindex(SIZE, SIZE), key=lambda cell: abs(cell[0] - X) + Y - cell[1])[1:]
_SIGHT_LINES = (
    [(X, y) for y in reversed(range(Y))],
    [(x, Y) for x in reversed(range(X))],
    [(x, Y) for x in range(X + 1, SIZE)],
)


def describe(view: np.ndarray) -> str:
    """The objects and doors in view, the first wall ahead and to each side, and what is carried."""
    cells = view.tolist()
    shown = [(x, y) for x, y in _NEAREST_FIRST if IDX_TO_OBJECT[cells[x][y][0]] in (*ITEMS, "door")]
    for line in _SIGHT_LINES:
        shown += [(x, y) for x, y in line if IDX_TO_OBJECT[cells[x][y][0]] == "wall"][:1]
    things = [f"{_name(*cells[x][y])}{_place(x, y)}" for x, y in shown]
    carried = f"\nYou carry a {_name(*cells[X][Y])}." if IDX_TO_OBJECT[cells[X][Y][0]] in ITEMS else ""
    return f"You see: {', '.join(things) or 'nothing'}.{carried}"


def admissible(view: np.ndarray) -> tuple[str, ...]:
    """The commands that would change something."""
    kind, colour, state = view[X, Y - 1].tolist()
    front, carried = IDX_TO_OBJECT[kind], IDX_TO_OBJECT[view[X, Y, 0]]
    door = DOOR_STATES[state] if front == "door" else None
    has_key = carried == "key" and view[X, Y, 1] == colour
    possible = {
        "turn left": True,
        "turn right": True,
        "go forward": front == "empty" or door == "open",
        "pick up": front in ITEMS and carried == "empty",
        "drop": front == "empty" and carried != "empty",
        "toggle": front == "box" or (front == "door" and (door != "locked" or has_key)),
    }
    return tuple(command for command, works in possible.items() if works)


def _name(kind: int, colour: int, state: int) -> str:
    thing = IDX_TO_OBJECT[kind]
    if thing == "wall":
        return thing
    name = f"{IDX_TO_COLOR[colour]} {thing}"
    return f"{DOOR_STATES[state]} {name}" if thing == "door" else name


def _place(x: int, y: int) -> str:
    offsets = ((Y - y, "ahead"), (X - x, "left"), (x - X, "right"))
    return "".join(f" {cells} {way}" for cells, way in offsets if cells > 0)
