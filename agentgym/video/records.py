"""A clip as an agent is given it, and the settings for taking it from a file or a scene."""

from dataclasses import dataclass

import numpy as np

from agentgym.common.episodic import Shared
from agentgym.errors import InputError

SAMPLE_RATE = 16_000
LARGEST_FRAME_SIZE = 2048
MOST_FRAME_BYTES = 2**31  # of one clip
TIMEOUT = 300

NO_SOUND = np.zeros(0, np.float32)
NO_SOUND.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Clip(Shared):
    """Frames and sound. The arrays are read-only, so episodes and copies of an environment can share them."""

    frames: tuple[np.ndarray, ...]  # uint8, height x width x 3
    times: tuple[float, ...]  # of each frame, in seconds from the start of the sound
    audio: np.ndarray  # float32, mono; empty where there is no sound track

    def __post_init__(self) -> None:
        for array in (*self.frames, self.audio):
            array.flags.writeable = False

    def copy(self) -> "Clip":
        return Clip(tuple(frame.copy() for frame in self.frames), self.times, self.audio.copy())

    @property
    def nbytes(self) -> int:
        return sum(frame.nbytes for frame in self.frames) + self.audio.nbytes


@dataclass(frozen=True)
class Sampling:
    frames: int
    frame_size: int  # of the longer side
    max_seconds: float
    sees: bool = True
    hears: bool = True
    timeout: float = TIMEOUT  # seconds for one decode

    def __post_init__(self) -> None:
        if self.frame_size > LARGEST_FRAME_SIZE:
            raise InputError(f"frame_size may be at most {LARGEST_FRAME_SIZE:,}, not {self.frame_size:,}.")
        if self.frames * max(self.frame_size, 64) ** 2 * 3 > MOST_FRAME_BYTES:
            raise InputError(
                f"{self.frames:,} frames of {self.frame_size} pixels could take over "
                f"{MOST_FRAME_BYTES // 2**30} GiB a clip. Lower frames or frame_size."
            )


def even_times(seconds: float, count: int) -> tuple[float, ...]:
    """The middles of `count` equal stretches. A clip's very first and last frames are often black."""
    return tuple((index + 0.5) * seconds / count for index in range(count))
