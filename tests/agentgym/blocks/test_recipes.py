import pytest

pytest.importorskip("minecraft_data")

from agentgym.blocks import facts
from agentgym.blocks.recipes import crafted, fuel_ticks, recipes, smelting

PLANKS, STICK = "oak_planks", "stick"


def test_every_recipe_makes_its_result():
    for variants in recipes().values():
        for recipe in variants:
            assert crafted(recipe.shape or (recipe.ingredients,)) == (recipe.result, recipe.count)


@pytest.mark.parametrize(
    ("grid", "made"),
    [
        (((None, None, None), (None, None, PLANKS), (None, None, PLANKS)), ("stick", 4)),
        (((PLANKS, None), ("birch_planks", None)), ("stick", 4)),
        (((PLANKS, PLANKS, None), (STICK, PLANKS, None), (STICK, None, None)), ("wooden_axe", 1)),
        ((("red_dye", None), (None, "yellow_dye")), ("orange_dye", 2)),
        (((PLANKS, None), ("bamboo", None)), None),
        (((PLANKS, "birch_planks", PLANKS),), None),
        (((STICK,), ("coal",)), None),
        (((None, None), (None, None)), None),
    ],
)
def test_a_shape_may_be_moved_mirrored_or_mixed_but_not_turned_over(grid, made):
    assert crafted(grid) == made


def test_only_large_recipes_need_a_table():
    needs = {item: recipes()[item][0].needs_table for item in ("stick", "book", "oak_slab", "rabbit_stew")}
    assert needs == {"stick": False, "book": False, "oak_slab": True, "rabbit_stew": True}


def test_the_furnace_knows_only_the_games_items():
    assert {*smelting(), *smelting().values()} <= facts.items().keys()
    fuels = ("coal", "oak_planks", "stick", "crimson_planks", "stone")
    assert [fuel_ticks(item) for item in fuels] == [1600, 300, 100, 0, 0]
