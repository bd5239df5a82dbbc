import math
import random

import pytest

pytest.importorskip("numba")
pytest.importorskip("minecraft_data")

from voxel_kit import game_with, hold, look, tap

from agentgym.blocks import facts
from agentgym.blocks.task import Goal
from agentgym.voxelcraft.pack import tally
from agentgym.voxelcraft.stage import CLEARING, GROUND, SPAWN, WIDTH, landscape
from agentgym.voxelcraft.tools import block_drops, mob_drops

AT_EYE_LEVEL = (0, 1, 2)


def travelled(game):
    """To the right, up and ahead."""
    x, y, z = game.world.player.body.feet
    return SPAWN[0] + 0.5 - x, y - GROUND, z - SPAWN[2] - 0.5


def test_a_seed_fixes_the_hills_and_leaves_the_clearing_bare():
    cells, ground = landscape(-7)
    assert (cells == landscape(-7)[0]).all()
    assert (ground != landscape(8)[1]).any()
    near = CLEARING * 2 // 3
    clearing = cells[SPAWN[0] - near : SPAWN[0] + near, :, SPAWN[2] - near : SPAWN[2] + near]
    assert clearing[:, :GROUND].all() and not clearing[:, GROUND:].any()


@pytest.mark.parametrize(("keys", "speed"), [((), 4.317), (("sprint",), 5.612), (("sneak",), 1.295)])
def test_the_player_moves_at_the_games_speeds(keys, speed):
    game = game_with()
    hold(game, "forward", *keys, ticks=10)
    before = travelled(game)[2]
    hold(game, "forward", *keys, ticks=20)
    assert travelled(game)[2] - before == pytest.approx(speed, abs=0.01)


def test_strafing_and_turning_agree_on_which_way_is_right():
    strafing, turning = game_with(), game_with()
    hold(strafing, "right", ticks=10)
    look(turning, yaw=90)
    hold(turning, "forward", ticks=10)
    assert travelled(strafing) == pytest.approx(travelled(turning), abs=1e-9)
    assert travelled(strafing)[0] > 1


def test_a_jump_rises_a_block_and_a_quarter():
    game, heights = game_with(), []
    for tick in range(20):
        hold(game, *["jump"] * (tick == 0))
        heights.append(travelled(game)[1])
    assert max(heights) == pytest.approx(1.252, abs=0.001)
    assert heights[-1] == pytest.approx(0)


@pytest.mark.parametrize(
    ("wall", "keys", "passes"),
    [
        (["stone"], (), False),
        (["stone"], ("jump",), True),
        (["stone", "stone"], ("jump",), False),
        (["stone_slab"], (), True),
        (["poppy"], (), True),
    ],
)
def test_walls_stop_the_player_and_low_blocks_do_not(wall, keys, passes):
    game = game_with(blocks={(0, up, 2): block for up, block in enumerate(wall)})
    hold(game, "forward", *keys, ticks=40)
    assert travelled(game)[2] > 3 if passes else travelled(game)[2] == pytest.approx(1.2)


def test_the_player_cannot_leave_the_world():
    game = game_with()
    game.world.cells[:, GROUND:] = 0
    hold(game, "forward", "sprint", ticks=150)
    assert game.world.player.body.feet == pytest.approx((SPAWN[0] + 0.5, GROUND, WIDTH - 0.3))


def test_sneaking_stops_at_an_edge():
    game = game_with(blocks={(0, -1, 1): "air", (0, -1, 2): "air"})
    hold(game, "forward", "sneak", ticks=40)
    assert travelled(game)[1] == pytest.approx(0)
    hold(game, "forward", ticks=10)
    assert travelled(game)[1] == pytest.approx(-1)


@pytest.mark.parametrize(("height", "health"), [(3, 20), (4, 19), (10, 13), (30, 0)])
def test_a_long_fall_hurts(height, health):
    game = game_with()
    game.world.player.body.feet = (SPAWN[0] + 0.5, float(GROUND + height), SPAWN[2] + 0.5)
    hold(game, ticks=45)
    assert (game.world.player.health, game.player_died()) == (health, health == 0)


@pytest.mark.parametrize(
    ("block", "tool", "seconds", "drop"),
    [
        ("oak_log", None, 3.0, "oak_log"),
        ("oak_log", "iron_axe", 0.5, "oak_log"),
        ("stone", None, 7.5, None),
        ("stone", "wooden_pickaxe", 1.15, "cobblestone"),
        ("iron_ore", "wooden_pickaxe", 7.5, None),
        ("diamond_ore", "iron_pickaxe", 0.75, "diamond"),
        ("obsidian", "diamond_pickaxe", 9.4, "obsidian"),
        ("glass", None, 0.45, None),
        ("poppy", None, 0.05, "poppy"),
    ],
)
def test_mining_takes_the_games_time_and_leaves_its_drop(block, tool, seconds, drop):
    game = game_with({0: (tool, 1)} if tool else {}, {AT_EYE_LEVEL: block})
    look(game, pitch=5)
    hold(game, "attack", ticks=round(seconds * 20) - 1)
    assert game.counter("mine_block", block) == 0
    hold(game, "attack")
    assert game.counter("mine_block", block) == 1
    hold(game, ticks=15)
    hold(game, "forward", ticks=20)
    assert set(tally(game.world.player.pack.slots)) - {tool} == {drop} - {None}


def test_mining_starts_again_after_a_release_and_stops_at_reach_and_bedrock():
    game = game_with(blocks={AT_EYE_LEVEL: "dirt"})
    for _ in range(3):
        hold(game, "attack", ticks=14)
        hold(game)
    assert game.counter("mine_block", "dirt") == 0
    for offset, block in (((0, 1, 6), "dirt"), (AT_EYE_LEVEL, "bedrock")):
        game = game_with(blocks={offset: block})
        hold(game, "attack", ticks=100)
        assert game.counter("mine_block", block) == 0


def test_all_loot_is_made_of_real_items():
    rng, tools = random.Random(0), (None, "shears", "diamond_pickaxe")
    stacks = [stack for block in facts.blocks() for tool in tools for stack in block_drops(block, tool, rng)]
    stacks += [stack for mob in facts.mobs() for stack in mob_drops(mob, rng)]
    assert all(1 <= count <= facts.items()[item].stack_size for item, count in stacks)


def test_a_block_is_placed_against_the_aimed_face_but_never_in_the_player():
    game = game_with({2: ("bricks", 2)})
    tap(game, "hotbar.3")
    look(game, pitch=90)
    tap(game, "use")
    assert game.world.player.pack.slots[2] == ("bricks", 2)
    look(game, pitch=40)
    tap(game, "use")
    assert game.world.block((SPAWN[0], GROUND, SPAWN[2] + 2)) == "bricks"
    assert game.world.player.pack.slots[2] == ("bricks", 1)


def test_a_dropped_item_lies_ahead_until_it_is_fetched():
    game = game_with({0: ("apple", 3)})
    hold(game, "drop", ticks=60)
    assert game.world.player.pack.slots[0] == ("apple", 2)
    assert [(figure.name, figure.is_item) for figure in game.world.figures()] == [("apple", True)]
    hold(game, "forward", ticks=15)
    assert game.world.player.pack.slots[0] == ("apple", 3)


@pytest.mark.parametrize(
    ("block", "entry", "screen"),
    [
        ("crafting_table", "interact_with_crafting_table", "crafting_table"),
        ("furnace", "interact_with_furnace", "furnace"),
        ("brewing_stand", "interact_with_brewingstand", None),
    ],
)
def test_using_a_station_is_counted(block, entry, screen):
    game = game_with(blocks={AT_EYE_LEVEL: block})
    tap(game, "use")
    assert (game.counter("custom", entry), game.menu and game.menu.screen) == (1, screen)


def test_what_a_task_does_not_place_is_placed_ahead():
    game = game_with(goal=Goal("kill_entity", ("cow",), 2), commands=("/time set night",))
    assert [mob.name for mob in game.world.mobs] == ["cow", "cow"]
    assert all(3 <= mob.body.feet[2] - SPAWN[2] - 0.5 <= 7 for mob in game.world.mobs)
    assert game.world.night and not game_with().world.night


def distance(game):
    return math.dist(game.world.mobs[0].body.feet, game.world.player.body.feet)


def test_a_cow_flees_from_a_blow():
    game = game_with(mobs={(0, 0, 2): "cow"})
    look(game, pitch=20)
    tap(game, "attack")
    assert game.world.mobs[0].health == 9 and game.world.figures()[0].hurt
    hold(game, ticks=30)
    assert distance(game) > 5


def test_a_zombie_kills_an_idle_player_and_a_wolf_waits_to_be_provoked():
    zombie, wolf = game_with(mobs={(0, 0, 6): "zombie"}), game_with(mobs={(0, 0, 2): "wolf"})
    hold(zombie, ticks=400)
    hold(wolf, ticks=100)
    assert zombie.player_died() and wolf.world.player.health == 20
    wolf.world.mobs[0].suffer(1, wolf.world.player.body.feet)
    hold(wolf, ticks=60)
    assert wolf.world.player.health < 20


def test_a_creeper_that_blows_up_is_no_kill():
    game = game_with(mobs={(0, 0, 3): "creeper"})
    hold(game, ticks=80)
    assert game.player_died() and game.counter("kill_entity", "creeper") == 0


@pytest.mark.parametrize(("pause", "health"), [(5, 93), (10, 87.65), (13, 86)])
def test_a_blow_needs_a_rested_arm_and_a_mob_that_has_recovered(pause, health):
    game = game_with({0: ("diamond_sword", 1)}, mobs={(0, 0, 3): "iron_golem"})
    hold(game, "attack")
    hold(game, ticks=pause - 1)
    hold(game, "attack", ticks=15)  # holding the button strikes once
    assert game.world.mobs[0].health == pytest.approx(health, abs=0.01)


def test_a_kill_is_counted_once_and_leaves_loot():
    game = game_with({0: ("diamond_axe", 1)}, mobs={(0, 0, 2): "sheep"})
    look(game, pitch=20)
    tap(game, "attack")
    tap(game, "attack")
    assert game.counter("kill_entity", "sheep") == 1
    assert [figure.name for figure in game.world.figures()] == ["mutton"]
