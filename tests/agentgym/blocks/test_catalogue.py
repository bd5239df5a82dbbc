from collections import Counter

import pytest

from agentgym.blocks import facts, wording
from agentgym.blocks.catalogue import catalogue
from agentgym.blocks.recipes import fuel_ticks, smelting
from agentgym.blocks.task import draw_start
from agentgym.blocks.task_set import split_of

pytest.importorskip("minecraft_data")


def of_kind(kind):
    return [task for name, task in catalogue().items() if name.startswith(f"{kind}/")]


def test_there_are_over_800_each_with_its_own_instruction():
    assert len({task.instruction for task in catalogue().values()}) == len(catalogue()) > 800
    assert not {"mine/bedrock", "mine/water", "mine/air", "kill/ender_dragon"} & set(catalogue())


@pytest.mark.parametrize(
    ("name", "instruction", "split"),
    [
        ("mine/oak_log", "Mine an oak log.", "train"),
        ("mine/gold_block", "Mine a block of gold.", "test"),
        ("craft/oak_planks", "Craft oak planks.", "train"),
        ("smelt/glass", "Smelt glass.", "train"),
        ("kill/endermite", "Kill an endermite.", "train"),
        ("use/brewing_stand", "Use a brewing stand.", "train"),
    ],
)
def test_ids_keep_their_wording_and_split(name, instruction, split):
    assert (catalogue()[name].instruction, split_of(name)) == (instruction, split)


@pytest.mark.parametrize("kind", ["mine", "use", "craft", "smelt", "kill"])
def test_about_a_tenth_of_each_kind_is_in_each_held_out_split(kind):
    counts = Counter(split_of(task.task_id) for task in of_kind(kind))
    assert all(0.07 < counts[split] / counts.total() < 0.17 for split in ("valid", "test"))


def test_the_target_stands_ahead_among_two_decoys():
    for seed, task in enumerate(of_kind("mine") + of_kind("use") + of_kind("kill")):
        start = draw_start(task, seed)
        placed = start.blocks | start.mobs
        assert (len(placed), [*placed.values()].count(task.task_id.split("/")[1])) == (3, 1)
        assert all(abs(right) <= 3 and up == 0 and 3 <= ahead <= 7 for right, up, ahead in placed)


def test_the_tool_in_hand_harvests_the_block():
    for task in of_kind("mine"):
        needed = facts.blocks()[task.goal.names[0]].harvest_tools
        assert not needed or draw_start(task, 0).inventory[0][0] in needed


@pytest.mark.parametrize(("block", "tool"), [("oak_slab", "iron_axe"), ("blackstone_stairs", "iron_pickaxe")])
def test_blocks_that_the_data_misfiles_get_the_right_tool(block, tool):
    assert draw_start(catalogue()[f"mine/{block}"], 0).inventory[0][0] == tool


def test_a_craft_has_its_ingredients_the_smallest_grid_and_decoys():
    for seed, task in enumerate(of_kind("craft")):
        held = Counter()
        for item, count in draw_start(task, seed).inventory.values():
            held[item] += count
        recipe = wording.usable_recipe(
            task.goal.names[0], {supply.items[0] for supply in task.inventory[:-2]}
        )
        assert Counter(recipe.ingredients) <= held
        assert task.screen == ("crafting_table" if recipe.needs_table else "inventory")
        decoys = set(held) - set(recipe.ingredients)
        assert 1 <= len(decoys) <= 2
        assert not set("_".join(decoys).split("_")) & set("_".join(recipe.ingredients).split("_"))


def test_a_smelt_has_its_input_and_fuel():
    for task in of_kind("smelt"):
        held = [item for item, _ in draw_start(task, 0).inventory.values()]
        assert task.goal.names[0] in map(smelting().get, held)
        assert max(map(fuel_ticks, held)) >= 200
        assert "upper slot" in wording.hint(task)
