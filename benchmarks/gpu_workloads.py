"""What `benchmarks.gpu` plays: an environment of random words and pixels, in each preset's lengths."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np

from agentgym.spaces import Frames, Sound, Times, UnicodeText

Media = Literal["", "frame", "clip"]

WORDS = 256  # that the environment uses. Each is one token, and every vocabulary has them


@dataclass(frozen=True)
class Workload:
    """An update of a preset, with fewer tasks and steps. The lengths are means in tokens, and are guesses."""

    algorithm: str
    tasks: int
    steps: int
    task: int
    observation: int
    reply: int
    media: Media = ""
    bare: bool = True  # whether the template lets the environment be given a reply with no tags

    def shrunk(self) -> "Workload":
        lengths = {name: 4 + getattr(self, name) // 50 for name in ("task", "observation", "reply")}
        return replace(self, tasks=1, steps=min(self.steps, 2), **lengths)


WORKLOADS = {
    "alfworld-published": Workload("grpo", 16, 3, task=20, observation=200, reply=100),
    "stepopsd-alfworld-published": Workload("stepopsd", 8, 3, task=20, observation=200, reply=100),
    "searchqa-published": Workload("grpo", 8, 3, task=20, observation=400, reply=100, bare=False),
    "oppo-published": Workload("oppo", 4, 1, task=120, observation=0, reply=600),
    "sciknoweval-published": Workload("sdpo", 4, 1, task=200, observation=0, reply=400),
    "minecraft-published": Workload("grow", 2, 6, task=20, observation=0, reply=24, media="frame"),
    "avatar-published": Workload("avatar", 4, 1, task=80, observation=0, reply=200, media="clip"),
}


class Noise(gym.Env[dict[str, Any], str]):
    """Each text is from half to one and a half times its mean length. Half of the episodes succeed."""

    metadata: ClassVar = {"instant": True}

    def __init__(self, max_steps: int, task: int, observation: int, media: Media, small: bool) -> None:
        self.max_steps, self._lengths, self._media = max_steps, (task, observation), media
        # GROW's frame, and AVATAR's 16 frames of 224 by 224.
        self._pixels = (2, 56, 56) if small else (1, 360, 640) if media == "frame" else (16, 224, 224)
        spaces = {"task": UnicodeText(), "text": UnicodeText()}
        spaces |= {"images": Frames()} if media else {}
        spaces |= {"frame_times": Times(), "audio": Sound()} if media == "clip" else {}
        self.observation_space, self.action_space = gym.spaces.Dict(spaces), UnicodeText()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._task = 0, self._words(self._lengths[0])
        return self._observe(), {}

    def step(self, action: str) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        # A group's rollouts part here, as they do in a real game.
        self.np_random = np.random.default_rng([self.np_random.integers(2**32), zlib.crc32(action.encode())])
        self._steps += 1
        ended = self._steps == self.max_steps
        success = ended and bool(self.np_random.integers(2))
        return self._observe(), float(success), ended, False, {"success": success}

    def reference(self) -> str:
        return "w0"

    def _observe(self) -> dict[str, Any]:
        observation: dict[str, Any] = {"task": self._task, "text": self._words(self._lengths[1])}
        count, height, width = self._pixels
        if self._media:
            shape = (count if self._media == "clip" else 1, height // 8, width // 8, 3)
            blocks = self.np_random.integers(256, size=shape, dtype=np.uint8)
            observation["images"] = tuple(blocks.repeat(8, axis=1).repeat(8, axis=2))
        if self._media == "clip":
            observation["frame_times"] = tuple(frame / 2 for frame in range(count))
            observation["audio"] = self.np_random.uniform(-1, 1, 8000 * count).astype(np.float32)
        return observation

    def _words(self, mean: int) -> str:
        count = round(mean * self.np_random.uniform(0.5, 1.5))
        return " ".join(f"w{word}" for word in self.np_random.integers(WORDS, size=count))
