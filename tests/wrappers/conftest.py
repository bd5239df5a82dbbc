import gymnasium as gym
import numpy as np
import pytest

from agentgym.spaces import UnicodeText


class Corridor(gym.Env):
    """Three commands `go` win. With `media`, each observation has a picture, and the first has sound."""

    def __init__(self, intro="Room 0.", action_tags=(), media=False):
        self.metadata = {"render_modes": [], "action_tags": action_tags}
        self.observation_space = gym.spaces.Dict(task=UnicodeText(), text=UnicodeText())
        self.action_space = UnicodeText()
        self.intro, self.media = intro, media

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.received = 0, []
        return self.observe(self.intro), self.info()

    def step(self, action):
        self.received.append(action)
        valid = action == "go"
        self.room += valid
        text = f"Room {self.room}." if valid else "Nothing happens."
        return self.observe(text), float(self.room == 3), self.room == 3, False, self.info(valid=valid)

    def observe(self, text):
        observation = {"task": "Leave.", "text": text, "admissible": ("go", "wait")}
        if self.media:
            observation["images"] = (np.full((2, 2, 3), self.room, np.uint8),)
            observation["audio"] = np.zeros(0 if self.room else 16, np.float32)
        return observation

    def info(self, **more):
        return {"task_id": "hall", "category": "walk", "success": self.room == 3, **more}


@pytest.fixture(scope="session")
def corridor():
    return Corridor
