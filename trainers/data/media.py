"""Images and clips as rollouts hold them, and their places among a context's tokens."""

import hashlib
import io
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from agentgym.errors import InputError, require
from agentgym.video.records import SAMPLE_RATE, Clip
from trainers.data.records import Media, Tokens


class Mark(int):
    """Replaces the first token of an image or a clip with a negative number derived from its content.

    All images have the same placeholder ids, so prefix sharing and KV caches compare marked tokens.
    A common prefix then holds an image whole or not at all.
    """

    media: Media


def marked(tokens: Tokens, media: Sequence[Media]) -> Tokens:
    """`tokens` with a `Mark` at the start of each of their `media`."""
    if not media:
        return tokens
    result, at = list(tokens), 0
    for medium in media:
        at = tokens.index(medium.token, at)
        mark = result[at] = Mark(-1 - int(medium.key, 16))
        mark.media = medium
        at += medium.length
    return tuple(result)


def marks(tokens: Sequence[int]) -> list[tuple[int, Media]]:
    """The images and clips among marked tokens, each with its position."""
    if min(tokens, default=0) >= 0:
        return []
    return [(at, token.media) for at, token in enumerate(tokens) if type(token) is Mark]


def unmarked(tokens: Sequence[int]) -> list[int]:
    ids = list(tokens)
    for at, media in marks(tokens):
        ids[at] = media.token
    return ids


class Shape(NamedTuple):
    """All that decides which tokens a clip takes up, and their positions."""

    size: tuple[int, int]  # width and height
    times: tuple[float, ...] = ()
    samples: int = 0

    def __str__(self) -> str:
        seen = [f"{len(self.times)} frames of {self.size[0]}x{self.size[1]}"] if self.times else []
        heard = [f"{self.samples / SAMPLE_RATE:.3g} s of sound"] if self.samples else []
        return " with ".join(seen + heard)


def cannot_hear_error() -> InputError:
    return InputError(
        "This environment has sound, and the model cannot hear. Choose one that can, such as "
        "Qwen/Qwen2.5-Omni-3B or --model scratch, or leave the sound out with --chat.sound drop."
    )


def shape_of(clip: Clip) -> Shape:
    height, width = clip.frames[0].shape[:2] if clip.frames else (0, 0)
    return Shape((width, height), clip.times, len(clip.audio))


def blank_clip(shape: Shape) -> Clip:
    frame = np.zeros((*shape.size[::-1], 3), np.uint8)
    return Clip((frame,) * len(shape.times), shape.times, np.zeros(shape.samples, np.float32))


def unchanging_clip(frames: Sequence[np.ndarray], times: Sequence[float], audio: np.ndarray | None) -> Clip:
    """A validated `Clip`. Arrays that the environment could still write to are copied."""
    for frame in frames:
        _check_image(frame)
    if len({frame.shape for frame in frames}) > 1:
        raise InputError("The frames of a video must all have one size.")
    times = tuple(map(float, times))
    if len(times) != len(frames) or not all(0 <= a <= b < math.inf for a, b in pairwise((0, *times))):
        raise InputError(f"{len(frames)} frames need as many frame_times, in order from 0, not {times}.")
    if audio is None:
        audio = np.zeros(0, np.float32)
    if audio.dtype != np.float32 or audio.ndim != 1:
        raise InputError(f"Sound must be one channel of float32 samples, not {audio.dtype} {audio.shape}.")
    if not np.isfinite(audio).all():
        raise InputError("The sound has samples that are not finite.")
    *frames, audio = (array.copy() if array.flags.writeable else array for array in (*frames, audio))
    return Clip(tuple(frames), times, audio)


def clip_key(clip: Clip) -> str:
    digest = hashlib.sha256(repr(tuple(shape_of(clip))).encode())
    for array in (*clip.frames, clip.audio):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def image_key(image: np.ndarray) -> str:
    _check_image(image)
    digest = hashlib.blake2b(str(image.shape).encode(), digest_size=16)
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()


def to_png(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    require("PIL.Image", "train").fromarray(image).save(file, "PNG", compress_level=1)
    return file.getvalue()


def open_image(media: Media) -> Any:
    """The Pillow image that the policy saw."""
    if media.clip:
        raise InputError(f"This is {media.kind}, not an image. Its frames, times and audio are in `.clip`.")
    return from_png(media.data)


def from_png(data: bytes) -> Any:
    return require("PIL.Image", "train").open(io.BytesIO(data), formats=["PNG"])


def _check_image(image: np.ndarray) -> None:
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"An image must be uint8, height x width x 3, not {image.dtype} {image.shape}.")
