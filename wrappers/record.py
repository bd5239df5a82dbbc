"""The wrapper that writes finished episodes to a file."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from agentgym.common.files import writing_to
from agentgym.errors import InputError
from wrappers.episodes import Episode, EpisodeStep, append_episode, check_appendable


class Record(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Appends each finished episode to a JSON Lines file, which `read_episodes` reads.

    It records bare commands and the environment's own text, whether it is inside `Chat` or outside.
    A reset without a seed is given one, so that every episode can be replayed.

    Args:
        env: An environment whose actions are text.
        path: The file, which is created if need be. Several processes may share it.
    """

    def __init__(self, env: gym.Env[Any, Any], path: str | os.PathLike[str]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, path=path)
        super().__init__(env)
        if isinstance(env.action_space, gym.spaces.Dict):
            raise InputError("A recording holds actions as text. Use action_format='text' or 'jarvis'.")
        self.path = Path(path).expanduser().absolute()
        # Fail now, and not after someone has played a whole episode.
        with writing_to(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
            check_appendable(self.path)
        spec = env.unwrapped.spec
        self._env_name = spec.id if spec else type(env.unwrapped).__name__
        self._seeds = np.random.default_rng()
        self._episode: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._episode = None
        episode_seed = int(self._seeds.integers(2**31)) if seed is None else seed
        observation, info = self.env.reset(seed=episode_seed, options=options)
        if seed is not None:
            self._seeds = np.random.default_rng(seed).spawn(1)[0]
        self._episode = Episode(
            env=self._env_name,
            task_id=str(info["task_id"]),
            seed=int(episode_seed),
            category=str(info["category"]),
            success=False,
            text=self._text_of(observation),
            steps=(),
        )
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        # An episode with a step that raised cannot be replayed, so it is dropped.
        episode, self._episode = self._episode, None
        observation, reward, terminated, truncated, info = self.env.step(action)
        if episode is not None:
            command = action if isinstance(observation, Mapping) else info["action"]
            valid = bool(info.get("valid", True))
            step = EpisodeStep(command, self._text_of(observation), float(reward), valid)
            episode = dataclasses.replace(episode, steps=(*episode.steps, step))
            if terminated or truncated:
                append_episode(self.path, dataclasses.replace(episode, success=bool(info["success"])))
            else:
                self._episode = episode
        return observation, reward, terminated, truncated, info

    def _text_of(self, observation: Any) -> str:
        if not isinstance(observation, Mapping):
            observation = self.env.get_wrapper_attr("observation")
        return str(observation["text"])
