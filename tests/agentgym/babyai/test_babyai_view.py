import re
from collections import deque

import gymnasium as gym
import pytest
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Door, Key

from agentgym.babyai.view import describe


def test_the_text_places_what_is_in_view_and_hides_the_rest():
    world = gym.make("BabyAI-OneRoomS12-v0").unwrapped
    world.reset(seed=0)
    world.grid = Grid(12, 12)
    world.grid.wall_rect(0, 0, 12, 12)
    world.grid.vert_wall(6, 0)
    world.agent_pos, world.agent_dir, world.carrying = (3, 2), 0, Key("blue")  # facing east
    door = Door("red", is_locked=True)
    things = {(6, 3): door, (4, 1): Ball("green"), (3, 5): Box("grey", Key("red"))}
    hidden = {(2, 2): Ball("purple"), (7, 3): Ball("yellow"), (4, 6): Box("purple")}
    for place, thing in (things | hidden).items():
        world.grid.set(*place, thing)
    assert describe(world.gen_obs()["image"]) == (
        "You see: green ball 1 ahead 1 left, grey box 3 right, locked red door 3 ahead 1 right, "
        "wall 3 ahead, wall 2 left.\nYou carry a blue key."
    )
    door.is_locked, door.is_open = False, True
    assert "open red door 3 ahead 1 right, yellow ball 4 ahead 1 right" in describe(world.gen_obs()["image"])


class Reader:
    """Plays from the task and the text alone, on a map of its own. Places are complex numbers."""

    def __init__(self, env, seen):
        self.env, self.place, self.heading, self.things, self.faced = env, 0j, 1 + 0j, {}, set()
        self.won = False
        self.read(seen["text"])

    def read(self, text):
        self.faced.add(self.place + self.heading)
        self.things.pop(self.place + self.heading, None)
        for name, offsets in re.findall(r"[:,] ([a-z ]+?)((?: \d \w+)+)", text):
            ways = {"ahead": 1, "left": 1j, "right": -1j}
            offset = sum(int(cells) * ways[way] for cells, way in re.findall(r"(\d) (\w+)", offsets))
            self.things[self.place + self.heading * offset] = name

    def do(self, command):
        seen, _, self.won, truncated, info = self.env.step(command)
        assert info["valid"] and not truncated
        self.place += self.heading * (command == "go forward")
        self.heading *= {"turn left": 1j, "turn right": -1j}.get(command, 1)
        self.read(seen["text"])

    def first_move_to_face(self, wanted):
        queue, reached = deque([(self.place, self.heading, "")]), set()
        while queue:
            place, heading, first = queue.popleft()
            if wanted(place + heading):
                return first
            moves = {"turn left": (place, heading * 1j), "turn right": (place, heading * -1j)}
            if self.things.get(place + heading, "open").startswith("open") and abs(place) < 25:
                moves["go forward"] = (place + heading, heading)
            queue.extend((*pose, first or move) for move, pose in moves.items() if pose not in reached)
            reached.update(moves.values())

    def face(self, name):
        """Walk to a thing, and explore, opening doors, while there is no known way to it."""
        while not self.won and name not in self.things.get(self.place + self.heading, ""):
            move = None
            if any(name in thing for thing in self.things.values()):
                move = self.first_move_to_face(lambda cell: name in self.things.get(cell, ""))
            if self.things.get(self.place + self.heading, "").startswith("closed"):
                move = "toggle"
            self.do(move or self.first_move_to_face(lambda cell: cell not in self.faced))


@pytest.mark.parametrize("level", ["GoToLocal", "PickupDist", "UnlockLocal", "GoToObjMazeS4R2"])
def test_the_text_is_enough_to_win(level):
    env = gym.make("agentgym/BabyAI-v0", data=level, max_steps=500)
    for seed in range(6):
        seen, _ = env.reset(seed=seed)
        reader = Reader(env, seen)
        verb, target = re.fullmatch(
            r"(go to|pick up|open) (?:a|the) (.+?)(?: object)?", seen["task"]
        ).groups()
        if verb == "open":
            reader.face("key")
            reader.do("pick up")
        reader.face(target)
        if verb != "go to":
            reader.do("toggle" if verb == "open" else verb)
        assert reader.won
