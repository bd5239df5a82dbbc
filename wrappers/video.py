"""The wrapper that films episodes."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from agentgym.common.files import writing_to
from agentgym.errors import InputError
from agentgym.video.mp4 import write_mp4
from agentgym.video.records import Clip
from wrappers.file_series import FileSeries
from wrappers.video_files import AddFrame, gif_writer, mp4_writer

_WRITERS = {".mp4": mp4_writer, ".gif": gif_writer}
_LAST_FRAME_TICKS = 10  # long enough to see how it ended


class Video(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Writes the frames that the agent sees to a video file, at the game's speed.

    The file appears when the episode ends, or at the next `reset` or `close`. In VideoQA it is the clip with
    its sound, and appears at `reset`. A task that starts with no picture gives no file.

    Args:
        env: An environment whose observations have `images`.
        path: An .mp4 or .gif file. `{episode}` in its name becomes the next free number from 0. Without it,
            each episode replaces the last. Other files are never overwritten: a taken name gets -1, -2...
    """

    def __init__(self, env: gym.Env[Any, Any], path: str | os.PathLike[str]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, path=path)
        super().__init__(env)
        self.path = Path(path).expanduser().absolute()
        if self.path.suffix.lower() not in _WRITERS or self.path.is_dir():
            raise InputError(f"A video is a file whose name ends in .mp4 or .gif, not {self.path}.")
        space = env.unwrapped.observation_space
        if not isinstance(space, gym.spaces.Dict) or "images" not in space.spaces:
            raise InputError("This environment shows no images, so there is nothing to film.")
        self._shows_clips = "frame_times" in space.spaces
        if self._shows_clips and self.path.suffix.lower() != ".mp4":
            raise InputError(f"A clip with sound needs an .mp4 file, not {self.path}.")
        # Fail now, and not after someone has played a whole episode.
        with writing_to(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
            self._series = FileSeries(self.path)
        self._file = ExitStack()
        self._add: AddFrame | None = None
        # A frame is written when the next one comes, since only then is its length known.
        self._frame, self._tick = np.empty(0), 0

    @property
    def latest_video(self) -> Path | None:
        """The last file that this wrapper wrote, if any."""
        return self._series.latest

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._finish()
        observation, info = self.env.reset(seed=seed, options=options)
        if self._shows_clips:
            self._write_clip(self._own(observation))
        elif (frame := self._frame_of(observation)) is not None:
            self._start_film(frame)
        return observation, info

    def _write_clip(self, observation: Mapping[str, Any]) -> None:
        if not (observation["images"] or len(observation["audio"])):
            raise InputError("This clip has neither picture nor sound, so there is nothing to film.")
        with self._series.new_file() as partial:
            write_mp4(partial, Clip(observation["images"], observation["frame_times"], observation["audio"]))

    def _start_film(self, frame: np.ndarray) -> None:
        self._frame, self._tick = frame, 0
        with ExitStack() as opening:
            partial = opening.enter_context(self._series.new_file())
            self._add = opening.enter_context(_WRITERS[self.path.suffix.lower()](partial))
            self._file = opening.pop_all()

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._add and (frame := self._frame_of(observation)) is not None:
            tick = info.get("ticks", self._tick + 1)
            self._write(tick - self._tick)
            self._frame, self._tick = frame, tick
        if terminated or truncated:
            self._finish()
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self._finish()
        finally:
            super().close()

    def _write(self, ticks: int) -> None:
        if self._add is None or ticks < 1:
            return
        add, self._add = self._add, None
        with self._file as file:  # a failure removes the partial file
            add(self._frame, ticks)
            self._file, self._add = file.pop_all(), add

    def _finish(self) -> None:
        self._write(_LAST_FRAME_TICKS)
        self._add = None
        self._file.close()

    def _frame_of(self, observation: Any) -> np.ndarray | None:
        images = [observation] if isinstance(observation, np.ndarray) else self._own(observation)["images"]
        return np.array(images[-1]) if len(images) else None

    def _own(self, observation: Any) -> Mapping[str, Any]:
        """The environment's own observation, even if `Chat` lies between it and this wrapper."""
        return observation if isinstance(observation, Mapping) else self.env.get_wrapper_attr("observation")
