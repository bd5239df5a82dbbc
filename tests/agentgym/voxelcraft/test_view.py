import copy
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("numba")
pytest.importorskip("minecraft_data")

from agentgym.blocks import facts
from agentgym.errors import InputError
from agentgym.voxelcraft.art.icons import icon
from agentgym.voxelcraft.env import VoxelCraftEnv
from agentgym.voxelcraft.layout import slots
from agentgym.voxelcraft.scene import Figure, HudView, ScreenView, WorldView
from agentgym.voxelcraft.view import quads
from agentgym.voxelcraft.view.canvas import Canvas
from agentgym.voxelcraft.view.library import library
from agentgym.voxelcraft.view.renderer import Renderer
from agentgym.voxelcraft.view.world import DAY, WorldPainter

INDEX = {name: index for index, name in enumerate(facts.blocks())}
HUD = HudView((None,) * 9, 0, 20)
SCREENS = ("inventory", "crafting_table", "furnace")
FULL = (640, 360)


def world(blocks=(), **changes):
    """A plain whose surface is at y = 8, seen from its middle towards +z."""
    cells = np.zeros((48, 32, 48), np.uint16)
    cells[:, :8] = INDEX["stone"]
    for cell, name in dict(blocks).items():
        cells[cell] = INDEX[name]
    return replace(WorldView(cells, 0, (24.5, 9.62, 24.5), 0.0, 0.0), **changes)


def screen(name="crafting_table", stacks=(), cursor=(5, 5), **changes):
    held = tuple(dict(stacks).get(index) for index in range(len(slots(name))))
    return ScreenView(name, held, cursor, **changes)


def scenery(view, size=(160, 90)):
    return WorldPainter(size).picture(view, None)


def frame(view, hud=HUD, opened=None, size=FULL, gui_scale=1):
    return Renderer(size, gui_scale).frame(view, hud, opened)


def changed(first, second):
    return (first != second).any(axis=-1)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.mark.parametrize(
    ("yaw", "on_the_right"), [(0, (21, 9, 30)), (90, (18, 9, 21)), (180, (27, 9, 18)), (-90, (30, 9, 27))]
)
def test_what_is_right_of_the_player_is_drawn_on_the_right(yaw, on_the_right):
    plain = scenery(world(yaw=yaw))
    assert extent(changed(plain, scenery(world({on_the_right: "gold_block"}, yaw=yaw))))[0] > 90
    for figure in (Figure("pig", on_the_right), Figure("apple", on_the_right, is_item=True)):
        assert extent(changed(plain, scenery(world(yaw=yaw, figures=(figure,)))))[0] > 90


@pytest.mark.parametrize("size", [FULL, (96, 96)])
def test_the_vertical_field_of_view_is_70_degrees(size):
    eye = (24.5, 20.5, 27.0)
    mask = changed(scenery(world(eye=eye), size), scenery(world({(24, 20, 29): "dirt"}, eye=eye), size))
    half = size[1] / 2 / math.tan(math.radians(35)) * 0.5 / 2
    expected = (size[0] / 2 - half, size[1] / 2 - half, size[0] / 2 + half, size[1] / 2 + half)
    assert extent(mask) == pytest.approx(expected, abs=0.51)


def test_pixels_show_the_block_that_their_rays_meet_first():
    chance = np.random.default_rng(0)
    cells = chance.choice([0, INDEX["gold_block"], INDEX["lapis_block"]], (9, 9, 9), p=[0.84, 0.08, 0.08])
    cells[[0, -1]] = cells[:, [0, -1]] = cells[:, :, [0, -1]] = INDEX["lapis_block"]
    cells[4, 4, 4] = 0
    for _ in range(6):
        eye, yaw, pitch = chance.uniform(4.05, 4.95, 3), chance.uniform(-180, 180), chance.uniform(-90, 90)
        turn, dip = np.radians([yaw, pitch])
        ahead = np.array([-np.sin(turn) * np.cos(dip), -np.sin(dip), np.cos(turn) * np.cos(dip)])
        right = np.array([-np.cos(turn), 0, -np.sin(turn)])
        rows, columns = (np.mgrid[:32, :32, :1][:2] - 15.5) / 16 * math.tan(math.radians(35))
        rays = ahead + columns * right + rows * np.cross(ahead, right)
        points = (eye + rays[:, :, None] * np.arange(0, 8, 0.01)[:, None]).clip(0, 8).astype(int)
        along = cells[points[..., 0], points[..., 1], points[..., 2]]
        met = np.take_along_axis(along, (along > 0).argmax(axis=-1)[..., None], axis=-1)[..., 0]

        picture = scenery(WorldView(cells.astype(np.uint16), 0, tuple(eye), yaw, pitch), (32, 32))
        assert np.mean((picture[..., 0] > picture[..., 2]) == (met == INDEX["gold_block"])) > 0.99


@pytest.mark.parametrize(("yaw", "pitch"), [(0, 90), (45, 90), (0, 60), (90, 50), (33, 71)])
def test_no_sky_shows_between_blocks(yaw, pitch):
    picture = scenery(world(eye=(24.0, 10.0, 24.0), yaw=yaw, pitch=pitch), (161, 91))
    assert changed(picture, DAY.horizon).all()


def test_a_wall_hides_what_is_behind_it_and_glass_does_not():
    hidden = {"figures": (Figure("pig", (24.5, 8, 29)),), "aimed": (24, 8, 31), "damage": 0.5}
    for material, shows in (("stone", False), ("glass", True)):
        wall = {(x, y, 27): material for x in range(22, 27) for y in range(8, 12)}
        behind = scenery(world(wall | {(24, 8, 31): "gold_block"}, **hidden))
        assert changed(scenery(world(wall)), behind).any() == shows


def test_the_aimed_block_is_outlined_and_cracks_around_the_crosshair():
    whole = world({(24, 9, 27): "gold_block"})
    block = extent(changed(scenery(world(), FULL), scenery(whole, FULL)))
    stages = [replace(whole, aimed=(24, 9, 27), damage=damage) for damage in (0, 0.3, 0.9)]
    marks = [changed(scenery(whole, FULL), scenery(stage, FULL)) for stage in stages]
    assert extent(marks[0]) == pytest.approx(block, abs=1)
    assert block[0] < 320 < block[2] and block[1] < 180 < block[3]
    assert marks[0].sum() < marks[1].sum() < marks[2].sum()


def test_fog_hides_the_edge_of_the_world():
    column = scenery(world(), FULL)[:, 320].astype(int)
    last_of_the_ground = np.nonzero(changed(column[180:], DAY.horizon))[0][0] + 180
    assert np.abs(column[last_of_the_ground] - DAY.horizon).max() < 16


def test_distant_ground_does_not_shimmer():
    first, second = (scenery(world(eye=(x, 9.62, 24.5)), (64, 64)).astype(int) for x in (24.5, 24.53))
    assert np.abs(first - second)[37:41].mean() < 1


def test_night_is_darker_but_leaves_things_visible():
    day, night = (scenery(world(night=night)) for night in (False, True))
    assert night[:20].mean() < 0.25 * day[:20].mean()
    assert 0.5 * day[-20:].mean() < night[-20:].mean() < 0.8 * day[-20:].mean()


def test_a_mob_turns_walks_and_reddens():
    cow = Figure("cow", (24.5, 8, 28), yaw=90)
    plain, still = scenery(world()), scenery(world(figures=(cow,)))
    body = changed(plain, still)
    ahead = changed(plain, scenery(world(figures=(replace(cow, yaw=180),))))
    assert np.ptp(extent(body)[::2]) > 1.3 * np.ptp(extent(ahead)[::2])
    assert np.nonzero(body[extent(body)[1]])[0].mean() > 80  # its head points to -x
    legs = changed(still, scenery(world(figures=(replace(cow, stride=0.4),))))
    assert extent(legs)[1] > extent(body)[1] + 5
    hurt = scenery(world(figures=(replace(cow, hurt=True),)))
    assert hurt[body][:, 0].mean() > still[body][:, 0].mean()
    assert hurt[body][:, 1].mean() < still[body][:, 1].mean()


@pytest.mark.parametrize("name", SCREENS)
def test_icons_are_drawn_in_their_slots(name):
    every = dict.fromkeys(range(len(slots(name))), ("apple", 1))
    picture, apple = frame(world(), opened=screen(name, every)), icon("apple")
    solid = apple[..., 3] == 255
    for slot in slots(name):
        x, y = map(int, slot.centre)
        assert np.array_equal(picture[y - 8 : y + 8, x - 8 : x + 8][solid], apple[solid][:, :3])


def test_a_tooltip_shows_only_while_nothing_is_carried():
    slot = slots("inventory")[9]
    hovering = screen("inventory", {9: ("diamond_pickaxe", 1)}, slot.centre)
    away = frame(world(), opened=replace(hovering, cursor=(5, 5)))
    for carried, least, most in ((None, 80, 130), (("stick", 2), 16, 30)):
        mask = changed(away, frame(world(), opened=replace(hovering, carried=carried)))[50:]
        left, _, right, _ = extent(mask)
        assert least <= right - left <= most


def test_the_furnace_shows_its_flame_and_arrow():
    cold = frame(world(), opened=screen("furnace"))
    for gauge in ("fuel", "progress"):
        lit = [frame(world(), opened=screen("furnace", **{gauge: share})) for share in (0.3, 1.0)]
        assert 0 < changed(cold, lit[0]).sum() < changed(cold, lit[1]).sum()


@pytest.mark.parametrize(("size", "gui_scale"), [(FULL, 1), (FULL, 2), ((64, 64), 2)])
def test_the_hud_shows_the_selection_health_and_counts(size, gui_scale):
    hud = replace(HUD, hotbar=(None, None, ("apple", 1)) + (None,) * 6)
    more = replace(hud, hotbar=(None, None, ("apple", 12)) + (None,) * 6)
    usual = frame(world(), hud, None, size, gui_scale)
    for other in (replace(hud, selected=8), replace(hud, health=13), more):
        assert extent(changed(usual, frame(world(), other, None, size, gui_scale)))[1] > 0.75 * size[1]
    for other in (replace(hud, selected=2), replace(hud, swing=0.4)):
        assert changed(usual, frame(world(), other, None, size, gui_scale))[: size[1] * 4 // 5].any()


def test_a_small_screen_is_the_mean_of_the_large_one():
    opened = screen(stacks={3: ("redstone_block", 9), 40: ("diamond", 1)})
    large = frame(world(), opened=opened)[90:270, 230:410]
    small = frame(world(), opened=opened, size=(60, 60), gui_scale=2)
    assert np.abs(large.reshape(60, 3, 60, 3, 3).mean(axis=(1, 3)) - small)[4:-4, 4:-4].max() <= 2


@pytest.mark.parametrize("size", [(64, 64), (45, 77), (700, 500)])
def test_drawing_keeps_a_pictures_light_at_any_scale(size):
    target, picture = np.zeros((size[1], size[0], 3), np.uint8), np.full((20, 30, 4), 255, np.uint8)
    Canvas(size, 2).draw(target, picture, 301.3, 170.6)
    assert target.max() == 255
    assert target[..., 0].sum() / 255 == pytest.approx(600 * (2 * size[1] / 360) ** 2, rel=0.01)


@pytest.mark.parametrize("gui_scale", [1, 2])
def test_the_cursor_and_the_crosshair_show_on_a_small_frame(gui_scale):
    renderer, view = Renderer((64, 64), gui_scale), world(pitch=60.0)
    away, here, there = (
        renderer.frame(view, HUD, screen(cursor=cursor)).astype(int)
        for cursor in ((5, 5), (385, 110), (387, 110))
    )
    assert np.abs(here - away).max() > 80
    assert np.abs(here - there).max() > 20
    crosshair = renderer.frame(view, HUD, None).astype(int) - scenery(view, (64, 64))
    assert crosshair[31:33, 31:33].min() > 50


def test_caches_never_change_pixels():
    chance = np.random.default_rng(1)
    renderer, view, hud, opened = Renderer((96, 54), 2), world(pitch=20.0), HUD, screen("furnace")

    def some_stack():
        return str(chance.choice(["dirt", "stick", "apple"])), int(chance.integers(1, 4))

    for step in range(400):
        share = float(chance.random())
        match chance.integers(5):
            case 0:
                view.cells[24, 8, 27] = 0 if view.cells[24, 8, 27] else INDEX["dirt"]
                view = replace(view, edits=view.edits + 1)
            case 1:
                view = replace(view, cells=world({(int(chance.integers(22, 27)), 8, 28): "oak_log"}).cells)
            case 2:
                choices = {"yaw": 20 * share, "pitch": 30 * share, "eye": (24 + share, 9.62, 24.5)}
                choices |= {"night": not view.night, "damage": share, "aimed": (24, 7, 26 + step % 3)}
                choices |= {"figures": (Figure("pig", (24 + share, 8, 29)),)}
                view = with_one_change(view, choices, chance)
            case 3:
                choices = {"hotbar": (some_stack(),) * 9, "selected": step % 9, "health": 20 * share}
                hud = with_one_change(hud, choices | {"swing": share}, chance)
            case 4:
                choices = {"stacks": (some_stack(),) * 39, "cursor": (240 + 150 * share, 190)}
                choices |= {"carried": some_stack(), "fuel": share, "progress": share}
                opened = with_one_change(opened, choices, chance)
        shown = opened if step // 20 % 3 else None
        picture = renderer.frame(view, hud, shown)
        assert np.array_equal(picture, frame(view, hud, shown, (96, 54), 2))
        picture[:] = 0


def with_one_change(view, choices, chance):
    field = str(chance.choice(list(choices)))
    return replace(view, **{field: choices[field]})


def test_the_tables_have_room_for_every_model():
    models = library()
    for make, names in (
        (quads.block_quads, facts.blocks()),
        (quads.held_block_quads, facts.blocks().keys() & facts.items()),
        (quads.item_quads, facts.items()),
        (quads.mob_quads, facts.mobs()),
        (quads.arm_quads, [""]),
    ):
        assert max(models.model(make, name)[1] for name in names) <= len(models.quads)


def test_copies_draw_the_same():
    renderer, view = Renderer((64, 48), 2), world({(24, 9, 27): "furnace"})
    expected = renderer.frame(view, HUD, screen())
    for other in (copy.deepcopy(renderer), pickle.loads(pickle.dumps(renderer))):
        assert np.array_equal(other.frame(view, HUD, screen()), expected)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (200, 3), (67, 41)])
def test_any_size_and_any_eye_give_a_frame(size):
    renderer = Renderer(size, 2)
    blocks = {(0, 8, 0): "poppy", (47, 31, 47): "glass", (24, 8, 24): "oak_stairs", (0, 0, 0): "air"}
    view = world(blocks, aimed=(24, 8, 24), damage=1.0, figures=(Figure("zombie", (24, 8, 24)),))
    eyes = [(24, 8, 24), (24.5, 3.5, 24.5), (0, 9, 0), (48, 32, 48), (-3, 9, 24), (24, 500, 24), (1e9, 0, 0)]
    for eye in eyes:
        for yaw, pitch in ((0, 0), (45, 90), (-135, -90), (90, 30)):
            for opened in (None, screen(cursor=(0, 0)), screen(cursor=(640, 360), carried=("dirt", 64))):
                picture = renderer.frame(replace(view, eye=eye, yaw=yaw, pitch=pitch), HUD, opened)
                assert picture.shape == (size[1], size[0], 3) and picture.dtype == np.uint8


@pytest.mark.parametrize(("size", "gui_scale"), [((0, 64), 1), ((64.5, 64), 1), (64, 1), ((64, 64), 3)])
def test_a_bad_size_or_scale_is_refused(size, gui_scale):
    with pytest.raises(InputError, match=r"size|gui_scale"):
        VoxelCraftEnv(frame_size=size, gui_scale=gui_scale)
