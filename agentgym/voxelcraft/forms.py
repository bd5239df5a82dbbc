"""The shape of each block, which the art, the renderer and the simulation share."""

from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from agentgym.blocks import facts
from agentgym.errors import check_known

Box = tuple[int, int, int, int, int, int]  # the low and the high corner, in sixteenths of a block

CUBE: Box = (0, 0, 0, 16, 16, 16)


class Form(NamedTuple):
    """Boxes or, for a plant, two crossed upright pictures. With neither, it is not there."""

    boxes: tuple[Box, ...] = ()
    crossed: bool = False


def _post(width: int, bottom: int, top: int) -> Box:
    """Square, in the middle of the cell."""
    return _panel(width, bottom, top, thickness=width)


def _panel(width: int, bottom: int, top: int, thickness: int = 2) -> Box:
    """In the middle of the cell, with its broad side towards -z."""
    edge, front = (16 - width) // 2, (16 - thickness) // 2
    return edge, bottom, front, 16 - edge, top, 16 - front


# The first pattern that fits a name gives its boxes. Blocks do not turn, so each shows its front to -z.
_BOXES: dict[str, tuple[Box, ...]] = {
    "air *_air": (),
    "water lava bubble_column nether_portal end_gateway moving_piston": (CUBE,),
    "*_slab": (_post(16, 0, 8),),
    "*_stairs": (_post(16, 0, 8), (0, 8, 8, 16, 16, 16)),
    "*_carpet *rail redstone_wire lily_pad tripwire": (_post(16, 0, 1),),
    "*_pressure_plate": (_post(14, 0, 1),),
    "*_button": ((5, 0, 6, 11, 3, 10),),
    "*_fence": ((1, 0, 6, 5, 16, 10), (11, 0, 6, 15, 16, 10), _panel(16, 6, 9), _panel(16, 12, 15)),
    "*_fence_gate": ((0, 3, 7, 2, 16, 9), (14, 3, 7, 16, 16, 9), _panel(12, 6, 15)),
    "*_wall": (_post(8, 0, 16), _panel(16, 0, 13, 6)),
    "*_pane iron_bars ladder vine *_door": (_panel(16, 0, 16),),
    "*_trapdoor": (_post(16, 0, 3),),
    "*_bed": (_post(16, 3, 9), (0, 0, 0, 3, 3, 16), (13, 0, 0, 16, 3, 16)),
    "*torch": (_post(2, 0, 8), _post(4, 8, 12)),
    "*_wall_sign": (_panel(16, 4, 12),),
    "*_sign": (_post(2, 0, 7), _panel(16, 7, 16)),
    "*_banner": (_post(2, 0, 2), _panel(10, 2, 15), _panel(12, 15, 16)),
    "*chest": (_post(14, 0, 14),),
    "*anvil": (_post(12, 0, 4), _panel(6, 4, 10, 4), _panel(16, 10, 16, 10)),
    "piston_head": (_post(4, 0, 12), _post(16, 12, 16)),
    "*_skull *_head": (_post(8, 0, 8),),
    "flower_pot": (_post(6, 0, 6),),
    "snow": (_post(16, 0, 2),),
    "farmland grass_path": (_post(16, 0, 15),),
    "cactus": (_post(14, 0, 16),),
    "cake": (_post(14, 0, 8),),
    "repeater": (_post(16, 0, 2), (7, 2, 2, 9, 7, 4), (7, 2, 9, 9, 7, 11)),
    "comparator": (_post(16, 0, 2), (7, 2, 2, 9, 6, 4), (3, 2, 11, 5, 7, 13), (11, 2, 11, 13, 7, 13)),
    "daylight_detector": (_post(16, 0, 6),),
    "lever": (_panel(8, 0, 3, 6), _post(2, 3, 12)),
    "enchanting_table": (_post(16, 0, 12), _panel(8, 13, 15, 6)),
    "end_portal end_portal_frame": (_post(16, 0, 13),),
    "brewing_stand": (_post(14, 0, 2), _panel(14, 2, 14)),
    "hopper": (_post(4, 0, 4), _post(8, 4, 10), _post(16, 10, 16)),
    "dragon_egg": (_post(10, 0, 13), _post(14, 2, 9), _post(6, 13, 16)),
    "turtle_egg": (_post(6, 0, 7), (1, 0, 2, 5, 5, 6)),
    "cocoa": (_post(8, 3, 12), _post(2, 12, 16)),
    "sea_pickle": (_post(4, 0, 8), (2, 0, 3, 6, 5, 7)),
    "conduit": (_post(8, 4, 12),),
    "bamboo": (_post(4, 0, 16),),
    "end_rod": (_post(6, 0, 2), _post(2, 2, 16)),
    "chorus_plant": (_post(8, 0, 16), _panel(16, 5, 11, 6)),
    "chorus_flower": (_post(12, 0, 14),),
    "grindstone": (_panel(8, 4, 16, 12), (2, 0, 6, 4, 12, 10), (12, 0, 6, 14, 12, 10)),
    "lectern": (_post(16, 0, 2), _post(8, 2, 12), (0, 11, 1, 16, 14, 8), (0, 12, 8, 16, 16, 15)),
    "stonecutter": (_post(16, 0, 9), _panel(14, 9, 16)),
    "bell": (_post(10, 2, 4), _post(6, 4, 13), _panel(16, 13, 15)),
    "lantern soul_lantern": (_post(6, 0, 8), _post(4, 8, 10), _post(2, 10, 13)),
    "*campfire": (_post(16, 0, 4), _panel(12, 4, 16), (7, 4, 2, 9, 16, 14)),
}


@cache
def form(block: str) -> Form:
    check_known("block", block, facts.blocks())
    for patterns, boxes in _BOXES.items():
        if any(fnmatchcase(block, pattern) for pattern in patterns.split()):
            return Form(boxes)
    if block == "chain" or block.startswith("potted_") or not facts.blocks()[block].solid:
        return Form(crossed=True)
    return Form((CUBE,))
