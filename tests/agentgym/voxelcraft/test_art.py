import os
import string
import subprocess
import sys
from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest

pytest.importorskip("minecraft_data")

from agentgym.blocks import facts
from agentgym.errors import InputError
from agentgym.voxelcraft.art import sprites
from agentgym.voxelcraft.art.blocks import block_faces
from agentgym.voxelcraft.art.icons import icon
from agentgym.voxelcraft.art.mobs import model
from agentgym.voxelcraft.art.sprites import text_mask
from agentgym.voxelcraft.forms import CUBE, form

SLOT_GREY = 139
VISIBLE_STEP = 20  # out of 255, in at least one channel
DYES = [name.removesuffix("_wool") for name in facts.blocks() if name.endswith("_wool")]


def too_alike(pictures, least_pixels):
    """The pairs that differ visibly in fewer pixels than that, when laid over a slot."""
    names, rgba = list(pictures), np.stack(list(pictures.values())).reshape(len(pictures), -1, 4)
    opacity = rgba[..., 3:] / 255
    channels = (
        (rgba[..., :3] * opacity + SLOT_GREY * (1 - opacity)).astype(np.int16).transpose(2, 0, 1).copy()
    )
    pairs = []
    for index, name in enumerate(names):
        visible = abs(channels[:, :index] - channels[:, index : index + 1]).max(axis=0) >= VISIBLE_STEP
        pairs += [(names[other], name) for other in np.flatnonzero(visible.sum(axis=1) < least_pixels)]
    return pairs


def is_twin(block):
    mounted = "wall_" in block and not block.endswith("_sign")
    return mounted or block.startswith("infested_") or block.endswith("_air")


def seen_texels(block):
    """The top and side, without the parts that none of its boxes shows."""
    shown = np.full((2, 16, 16, 1), form(block).crossed)
    for x0, y0, z0, x1, y1, z1 in form(block).boxes:
        shown[0, z0:z1, x0:x1] = shown[1, 16 - y1 : 16 - y0, x0:x1] = True
    return block_faces(block)[:2] * shown


def mean_colour(picture):
    return picture[picture[..., 3] > 0][:, :3].mean(axis=0)


def test_any_two_icons_differ_visibly_in_twelve_pixels():
    icons = {item: icon(item) for item in facts.items()}
    assert {(picture.shape, picture.dtype.name) for picture in icons.values()} == {((16, 16, 4), "uint8")}
    assert too_alike(icons | {"an empty slot": np.zeros((16, 16, 4))}, 12) == []


def test_any_two_blocks_of_one_shape_differ_visibly_in_sixteen_texels():
    by_form = defaultdict(dict)
    for block in facts.blocks():
        assert block_faces(block).shape == (3, 16, 16, 4)
        if not is_twin(block):
            by_form[form(block)][block] = seen_texels(block)
    assert [pair for group in by_form.values() for pair in too_alike(group, 16)] == []


def test_twins_look_the_same():
    for twin in filter(is_twin, facts.blocks()):
        original = "air" if twin.endswith("_air") else twin.replace("wall_", "").removeprefix("infested_")
        assert form(twin) == form(original)
        assert np.array_equal(block_faces(twin), block_faces(original))


@pytest.mark.parametrize(
    "family",
    [
        [f"{dye}_wool" for dye in DYES],
        [block for block in facts.blocks() if block.endswith("_planks")],
        ["stone", *(f"{ore}_ore" for ore in ("coal", "iron", "gold", "diamond", "redstone", "lapis"))],
        ["dirt", "sand", "stone", "pumpkin", "melon", "oak_log", "birch_log", "oak_leaves", "oak_planks"],
    ],
)
def test_common_blocks_differ_even_as_one_pixel(family):
    for first, second in combinations(family, 2):
        gap = mean_colour(block_faces(first)[1]) - mean_colour(block_faces(second)[1])
        assert np.linalg.norm(gap) >= 15, (first, second)


def test_forms_are_at_most_four_boxes_inside_the_cell_and_only_air_is_unseen():
    for block in facts.blocks():
        boxes = np.array(form(block).boxes).reshape(-1, 2, 3)
        assert len(boxes) <= 4
        assert ((boxes[:, 0] >= 0) & (boxes[:, 0] < boxes[:, 1]) & (boxes[:, 1] <= 16)).all(), block
        assert (seen_texels(block)[..., 3] >= 128).any() != (block.split("_")[-1] == "air"), block
    assert form("stone").boxes == (CUBE,)
    assert form("poppy").crossed
    assert len(form("oak_stairs").boxes) == 2


def test_every_mob_has_its_own_model_of_the_right_height():
    looks = set()
    for name, mob in facts.mobs().items():
        parts = model(name)
        assert max(part.high[1] for part in parts) == pytest.approx(mob.height)
        assert all(np.less(part.low, part.high).all() and part.low[1] >= 0 for part in parts), name
        assert {part.faces.shape for part in parts} == {(6, 16, 16, 4)}
        looks.add(tuple((part.low, part.faces.tobytes()) for part in parts))
    assert len(looks) == len(facts.mobs())


def test_a_cow_faces_forwards_and_swings_its_diagonal_legs_together():
    head, *parts = model("cow")
    assert head.low[2] > 0
    assert not np.array_equal(head.faces[5], head.faces[4])
    legs = [part for part in parts if part.swing]
    assert len(legs) == 4
    assert len({leg.swing * np.sign(leg.low[0] * leg.low[2]) for leg in legs}) == 1


def test_every_printable_character_has_its_own_glyph():
    characters = string.ascii_letters + string.digits + string.punctuation + " é"
    assert len({str(text_mask(character).tolist()) for character in characters}) == len(characters)
    assert np.array_equal(text_mask("é"), text_mask("\n"))
    assert text_mask("").shape == (8, 0)
    assert text_mask("64").shape == (8, text_mask("6").shape[1] + 1 + text_mask("4").shape[1])


def test_the_cursor_points_to_its_top_left_and_hearts_fill_by_halves():
    assert sprites.cursor().shape == (15, 10, 4)
    assert np.flatnonzero(sprites.cursor()[0, :, 3]).tolist() == [0]
    empty, half, full = (int(sprites.heart(fill)[..., 0].sum()) for fill in (0, 0.5, 1))
    assert empty < half < full


def test_another_process_draws_the_same_pixels():
    code = "from agentgym.voxelcraft.art.icons import icon; print(icon('cobblestone').tobytes().hex())"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert bytes.fromhex(output.decode()) == icon("cobblestone").tobytes()


def test_a_cached_picture_cannot_be_written_to():
    with pytest.raises(ValueError, match="read-only"):
        icon("stick")[0, 0] = 0


@pytest.mark.parametrize(
    ("draw", "name"), [(icon, "stick"), (block_faces, "stone"), (form, "stone"), (model, "sheep")]
)
def test_an_unknown_name_is_refused_with_the_nearest(draw, name):
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        draw(name + name[-1])
