"""Images and clips as they are stored: as text in a trajectory file, and as bytes in a checkpoint."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np

from agentgym.video.records import Clip
from trainers.data.media import from_png, to_png
from trainers.data.records import Media, Trajectory

Plain = dict[str, Any]

_HEADER = ("kind", "key", "size", "token", "length")
_SAMPLE = np.dtype("<f4")


def media_of(trajectories: Iterable[Trajectory]) -> dict[str, Media]:
    """All the images and clips in these rollouts, by key."""
    return {media.key: media for rollout in trajectories for step in rollout.steps for media in step.media}


def size_of(media: Media) -> int:
    return media.clip.nbytes if media.clip else len(media.data)


def to_text(media: Media) -> Plain:
    clip = media.clip
    if not clip:
        return {**_header(media), "data": _encoded(media.data)}
    frames = [_encoded(to_png(frame)) for frame in clip.frames]
    return {**_header(media), "frames": frames, "audio": _encoded(_sound_bytes(clip))}


def from_text(stored: Plain) -> Media:
    if stored["kind"] == "image":
        return _record(stored, data=_decoded(stored["data"]))
    frames = tuple(np.asarray(from_png(_decoded(frame))) for frame in stored["frames"])
    audio = np.frombuffer(_decoded(stored["audio"]), _SAMPLE)
    return _record(stored, clip=Clip(frames, tuple(stored["times"]), audio))


def to_bytes(media: Iterable[Media]) -> tuple[list[Plain], bytearray]:
    """Headers and concatenated content. Frames stay raw, as PNG would slow every checkpoint."""
    headers, content = [], bytearray()
    for medium in media:
        headers.append({**_header(medium), "bytes": size_of(medium)})
        content += medium.data
        if medium.clip:
            content += b"".join(frame.tobytes() for frame in medium.clip.frames)
            content += _sound_bytes(medium.clip)
    return headers, content


def from_bytes(headers: Iterable[Plain], content: np.ndarray) -> list[Media]:
    media, start = [], 0
    for header in headers:
        data = content[start : start + header["bytes"]].tobytes()
        start += len(data)
        if header["kind"] == "image":
            media.append(_record(header, data=data))
            continue
        (width, height), times = header["size"], tuple(header["times"])
        pixels = np.frombuffer(data, np.uint8, len(times) * height * width * 3)
        audio = np.frombuffer(data[pixels.size :], _SAMPLE)
        frames = tuple(pixels.reshape(len(times), height, width, 3))
        media.append(_record(header, clip=Clip(frames, times, audio)))
    return media


def _header(media: Media) -> Plain:
    header = {name: getattr(media, name) for name in _HEADER}
    return {**header, "times": media.clip.times} if media.clip else header


def _record(header: Plain, data: bytes = b"", clip: Clip | None = None) -> Media:
    kind, key, (width, height), token, length = (header[name] for name in _HEADER)
    return Media(kind, key, (width, height), token, length, data, clip)


def _sound_bytes(clip: Clip) -> bytes:
    return clip.audio.astype(_SAMPLE, copy=False).tobytes()


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decoded(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
