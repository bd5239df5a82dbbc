"""An environment of a user's own for vector tests, in a module that a spawned process can import."""

import gymnasium as gym
import numpy as np

from agentgym.spaces import Frames, Sound, Times, UnicodeText, text_tuple

TEXTS = {"empty": "", "odd": "a\0b \ud83d 中🙂\r\n\0", "long": "é" * 1_500_000, "any": "any"}


class Parrot(gym.Env):
    """Each task shows a text of TEXTS, with media that grow with it. An action is added to the text."""

    def __init__(self, infos=None):
        self.observation_space = gym.spaces.Dict(
            task=UnicodeText(),
            text=UnicodeText(),
            admissible=text_tuple(),
            words=gym.spaces.Sequence(UnicodeText()),
            images=Frames(),
            frame_times=Times(),
            audio=Sound(),
            size=gym.spaces.Box(0, np.inf, (1,)),
        )
        self.action_space = UnicodeText()
        self.infos, self.resets = infos or {}, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task, self.resets = (options or {}).get("task_id", "any"), self.resets + 1
        self.text = TEXTS[self.task]
        return self.observation(), {"task_id": self.task, **self.infos.get(self.task, {})}

    def step(self, action):
        self.text += action
        return self.observation(), float(action == "stop"), action == "stop", False, {"task_id": self.task}

    def observation(self):
        count = len(self.text) % 5
        side = 1 + len(self.text) // 3000
        return {
            "task": self.task,
            "text": self.text,
            "admissible": tuple(self.text[:count]),
            "words": tuple(self.text.split()),
            "images": tuple(self.np_random.integers(256, size=(count, side, 7, 3), dtype=np.uint8)),
            "frame_times": tuple(map(float, range(count))),
            "audio": self.np_random.random(len(self.text), np.float32),
            "size": np.array([len(self.text)], np.float32),
        }
