"""What each species is like, and a mob that wanders, flees when it is hit, or attacks."""

import math
import random

import numpy as np

from agentgym.blocks import facts
from agentgym.voxelcraft.body import Body
from agentgym.voxelcraft.geometry import Bounds, bearing, heading
from agentgym.voxelcraft.player import HURT_TICKS, KNOCK_BACK, Player
from agentgym.voxelcraft.scene import Figure, Point

# Health, and damage on normal difficulty, which the `minecraft-data` package does not have.
_HEALTH = {
    3: "cod pufferfish rabbit salmon tropical_fish",
    4: "chicken snow_golem",
    6: "bat parrot",
    8: "endermite sheep silverfish wolf",
    10: "bee cat cow dolphin fox ghast mooshroom ocelot pig squid",
    12: "cave_spider",
    14: "vex",
    15: "skeleton_horse zombie_horse",
    16: "magma_cube piglin slime spider",
    22: "donkey horse llama mule trader_llama",
    24: "evoker pillager vindicator",
    26: "witch",
    30: "guardian polar_bear shulker turtle",
    32: "illusioner",
    40: "enderman hoglin zoglin",
    50: "piglin_brute",
    80: "elder_guardian",
    100: "giant iron_golem ravager",
    200: "ender_dragon",
    300: "wither",
}
_DAMAGE = {
    1: "llama silverfish trader_llama",
    2: "bee cave_spider endermite phantom spider",
    3: "dolphin",
    4: "magma_cube pillager shulker slime wolf",
    6: "blaze evoker ghast guardian hoglin panda polar_bear witch zoglin",
    7: "enderman",
    8: "elder_guardian piglin wither wither_skeleton zombified_piglin",
    9: "vex",
    10: "ender_dragon",
    12: "ravager",
    13: "piglin_brute vindicator",
    15: "iron_golem",
}
_HEALTH_OF = {name: health for health, names in _HEALTH.items() for name in names.split()}
_DAMAGE_OF = {name: damage for damage, names in _DAMAGE.items() for name in names.split()}
_USUAL_HEALTH, _USUAL_DAMAGE = 20, 3
_NEUTRAL = ("enderman", "zombified_piglin")
_FLIERS = ("bat", "bee", "blaze", "ender_dragon", "ghast", "parrot", "phantom", "vex", "wither")
_FISH = ("cod", "dolphin", "elder_guardian", "guardian", "pufferfish", "salmon", "squid", "tropical_fish")
_QUICK = ("bee", "cave_spider", "enderman", "piglin_brute", "spider", "vex", "vindicator", "wolf")
_SLOW = (*_FISH, "shulker", "turtle")
_STEADY = ("ender_dragon", "iron_golem", "ravager", "shulker")

_STROLL = 0.4  # of its full speed
_ROAMING = 3.0  # further than this from home, it strolls back
_FLIGHT_TICKS = 30
_NOTICE = 16.0
_REACH, _ATTACK_TICKS = 1.1, 20
_FUSE_REACH, _FUSE_TICKS, _BLAST_DAMAGE = 1.7, 30, 22
_FLOP_CHANCE = 0.04


class Mob:
    def __init__(self, name: str, feet: Point, yaw: float) -> None:
        self.name, self.yaw, self.home = name, yaw, feet
        species = facts.mobs()[name]
        self.width, self.height = float(species.width), float(species.height)
        # The largest would not fit between the trees.
        self.body = Body(feet, min(self.width / 2, 0.7), min(self.height, 2.9))
        self.health: float = _HEALTH_OF.get(name, _USUAL_HEALTH)
        # One that does no damage flees when it is hit.
        self.damage = _DAMAGE_OF.get(name, _USUAL_DAMAGE if species.hostile else 0)
        # Of a chase or a flight, in blocks a tick. The player walks at 0.216.
        self.speed = 0.16 if name in _QUICK else 0.05 if name in _SLOW else 0.115
        self.hover = 0.8 if name in _FLIERS else 0.0  # above the ground
        self.angry = species.hostile and name not in _NEUTRAL
        self.hurt_ticks = 0
        self._stride = 0.0
        self._strolling = False
        self._mood_ticks = self._flight_ticks = self._fuse_ticks = 0
        self._rest_ticks = _ATTACK_TICKS

    def bounds(self) -> Bounds:
        (x, y, z), half, hover = self.body.feet, self.width / 2, self.hover
        return x - half, y + hover, z - half, x + half, y + hover + self.height, z + half

    def figure(self) -> Figure:
        x, y, z = self.body.feet
        position = (x, y + self.hover, z)
        return Figure(self.name, position, self.yaw, hurt=self.hurt_ticks > 0, stride=self._stride)

    def suffer(self, damage: float, source: Point) -> None:
        if self.hurt_ticks:
            return
        self.health -= damage
        self.hurt_ticks = HURT_TICKS
        self.angry = self.damage > 0
        self._flight_ticks = _FLIGHT_TICKS
        if self.name not in _STEADY:
            self.body.knock(source, KNOCK_BACK)

    def tick(self, cells: np.ndarray, player: Player, rng: random.Random) -> None:
        self.hurt_ticks -= self.hurt_ticks > 0
        (x, y, z), (player_x, player_y, player_z) = self.body.feet, player.body.feet
        east, south = player_x - x, player_z - z
        distance = math.hypot(east, south) - self.width / 2
        if self.angry and distance < _NOTICE:
            self.yaw = bearing(east, south)
            speed = self.speed if distance > _REACH else 0.0
            is_level = -player.body.height < player_y - y < self.height + 1
            self._attack(player, distance if is_level else math.inf)
        elif self._flight_ticks:
            self._flight_ticks -= 1
            self.yaw, speed = bearing(-east, -south), self.speed
        else:
            speed = self._wander(rng)
        ahead_x, _, ahead_z = heading(self.yaw)
        jump = self.body.blocked or (self.name in _FISH and rng.random() < _FLOP_CHANCE)
        self.body.advance(cells, ahead_x * speed, ahead_z * speed, jump)
        self._stride += speed

    def _attack(self, player: Player, distance: float) -> None:
        self._rest_ticks -= self._rest_ticks > 0
        if self.name == "creeper":
            self._fuse_ticks = max(self._fuse_ticks + (1 if distance < _FUSE_REACH else -1), 0)
            if self._fuse_ticks == _FUSE_TICKS:
                player.suffer(_BLAST_DAMAGE, self.body.feet)
                self.health = 0
        elif distance <= _REACH and not self._rest_ticks and not self.hurt_ticks:
            self._rest_ticks = _ATTACK_TICKS
            player.suffer(self.damage, self.body.feet)

    def _wander(self, rng: random.Random) -> float:
        if not self._mood_ticks:
            self._mood_ticks, self._strolling = rng.randint(20, 60), rng.random() < 0.4
            east, south = self.home[0] - self.body.feet[0], self.home[2] - self.body.feet[2]
            if self._strolling:
                self.yaw = bearing(east, south) if math.hypot(east, south) > _ROAMING else rng.uniform(0, 360)
        self._mood_ticks -= 1
        return self.speed * _STROLL * self._strolling
