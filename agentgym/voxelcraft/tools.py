"""What the thing in the hand does to blocks and mobs, and what they leave. None is a bare hand."""

import math
import random
from functools import cache
from typing import Any

from agentgym.blocks import facts
from agentgym.voxelcraft.scene import Stack

_TIERS = ("wooden", "golden", "stone", "iron", "diamond", "netherite")
_DAMAGE_AND_SWINGS_A_SECOND = {
    "sword": ((4, 4, 5, 6, 7, 8), (1.6,) * 6),
    "axe": ((7, 7, 9, 9, 9, 10), (0.8, 1.0, 0.8, 0.9, 1.0, 1.0)),
    "pickaxe": ((2, 2, 3, 4, 5, 6), (1.2,) * 6),
    "shovel": ((2.5, 2.5, 3.5, 4.5, 5.5, 6.5), (1.0,) * 6),
    "hoe": ((1,) * 6, (1.0, 1.0, 2.0, 3.0, 4.0, 4.0)),
}
# Where the package's material is missing or wrong.
_MATERIALS = {"coarse_dirt": "dirt", "podzol": "dirt", "bamboo": "plant"}

# The package's loot tables list alternatives without conditions, so the game's odds and counts are here.
_SHEARED = ("_leaves", "grass", "fern", "vine", "dead_bush", "cobweb")
_UNSHEARED_CHANCES = {"string": 1.0, "wheat_seeds": 0.125, "stick": 0.02, "apple": 0.005}
_SAPLING_CHANCE, _FLINT_CHANCE = 0.05, 0.1
_COUNTS = {
    "glowstone": (2, 4),
    "lapis_ore": (4, 9),
    "melon": (3, 7),
    "nether_gold_ore": (2, 6),
    "redstone_ore": (4, 5),
    "sea_pickle": (1, 1),
}


def blow(item: str | None, rested_ticks: int) -> float:
    """The damage of a blow so long after the last."""
    tier, _, kind = (item or "").partition("_")
    damage, swings = (9.0, 1.1) if item == "trident" else (1.0, 4.0)
    if tier in _TIERS and kind in _DAMAGE_AND_SWINGS_A_SECOND:
        damage, swings = (row[_TIERS.index(tier)] for row in _DAMAGE_AND_SWINGS_A_SECOND[kind])
    charge = min((rested_ticks + 0.5) / (20 / swings), 1.0)
    return damage * (0.2 + 0.8 * charge * charge)


def harvests(item: str | None, block: str) -> bool:
    """Whether the block leaves its drops."""
    needed = facts.blocks()[block].harvest_tools
    return not needed or item in needed


@cache
def breaking_ticks(item: str | None, block: str) -> float:
    """For a player who stands on the ground; inf where the block cannot be broken."""
    hardness = facts.blocks()[block].hardness
    if hardness is None:
        return math.inf
    speed = _speeds().get(_material(block), {}).get(item or "", 1)
    return max(math.ceil(round(hardness * (30 if harvests(item, block) else 100) / speed, 6)), 1)


def _material(block: str) -> str:
    if block.endswith("_leaves"):
        return "leaves"
    return _MATERIALS.get(block) or facts.blocks()[block].material or ""


@cache
def _speeds() -> dict[str, dict[str, float]]:
    names = facts.item_names()
    return {
        material: {names[int(tool)]: speed for tool, speed in tools.items()}
        for material, tools in facts.table("materials").items()
    }


def block_drops(block: str, tool: str | None, rng: random.Random) -> list[Stack]:
    table = _tables("block")
    entries = table.get(block) or table.get(block.replace("wall_", ""), [])
    entries = [entry for entry in entries if not entry.get("silkTouch")]
    if not entries or not harvests(tool, block):
        return []
    if block == "gravel":
        return [("flint" if rng.random() < _FLINT_CHANCE else "gravel", 1)]
    if block.startswith("potted_"):
        return [(entry["item"], 1) for entry in entries]
    if block.endswith(_SHEARED) and tool != "shears":
        others = [entry["item"] for entry in entries[1:]]
        return [(item, 1) for item in others if rng.random() < _UNSHEARED_CHANCES.get(item, _SAPLING_CHANCE)]
    if block in _COUNTS:
        return [(entries[0]["item"], rng.randint(*_COUNTS[block]))]
    return [(entries[0]["item"], 1 if block.endswith("_slab") else _least(entries[0]))]


def mob_drops(mob: str, rng: random.Random) -> list[Stack]:
    entries = _tables("entity").get(mob, [])
    return [(entry["item"], _least(entry)) for entry in entries if rng.random() < entry["dropChance"]]


def _least(entry: dict[str, Any]) -> int:
    """The top of a range is for enchanted tools."""
    return max(entry["stackSizeRange"][0] or 1, 1)


@cache
def _tables(kind: str) -> dict[str, list[dict[str, Any]]]:
    return {
        row[kind]: [entry for entry in row["drops"] if entry["item"] in facts.items()]
        for row in facts.table(f"{kind}Loot")
    }
