"""A question's files as a clip: which stretch of them is taken, and its frames and sound."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, groupby
from pathlib import Path
from typing import Any

import numpy as np

from agentgym.errors import EnvError, InputError, require
from agentgym.readers.streams import FileStamp
from agentgym.video.containers import DECODER_OPTIONS, MediaInfo, examine, opened, packets
from agentgym.video.deadlines import within
from agentgym.video.locating import Source
from agentgym.video.records import NO_SOUND, SAMPLE_RATE, Clip, Sampling, even_times

_GLIMPSE = 0.02  # seconds
_ROUNDING = 1e-6  # seconds
_RUN_UP = 1.0  # seconds: a decoder needs the packets before the first that counts
_JITTER = SAMPLE_RATE // 50  # time stamps are rounded, so only a larger step is a gap in the sound

# A used resampler waits for the garbage collector. A forked child that freed it, as a vector environment's
# lane would, would wait for ever for its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=gc.collect)


class BrokenClip(EnvError, InputError):
    """A question's media cannot be read. It is a fault of the data, and leaves only that episode unscored."""


def decode(source: Source, sampling: Sampling, glimpse: bool = False) -> Clip:
    """Decode `source` to a clip. With `glimpse`, only its first moment, as a quick check of the file."""
    try:
        return within(sampling.timeout, lambda: _decode(source, sampling, glimpse))
    except TimeoutError:
        names = " and ".join(dict.fromkeys(str(file.path) for file in (source.picture, source.sound) if file))
        raise InputError(
            f"{names} took over {sampling.timeout:g} s to decode. Raise timeout, or lower frames."
        ) from None


def _decode(source: Source, sampling: Sampling, glimpse: bool) -> Clip:
    frames: tuple[np.ndarray, ...] = ()
    times: tuple[float, ...] = ()
    audio = NO_SOUND
    if glimpse:
        sampling = replace(sampling, frames=1, frame_size=16)
    if (file := source.picture) and (contents := examine(file)).still:
        frames = (read_still(file.path, sampling.frame_size),)
    elif file and contents.picture is not None:
        start, end = _stretch(file, contents, source, sampling)
        if start < contents.picture_end:  # the sound may go on for longer
            end = min(end, contents.picture_end)
        wanted = [start + time for time in even_times(0 if glimpse else end - start, sampling.frames)]
        found = read_frames(file.path, contents.picture, wanted, sampling.frame_size)
        frames, times = tuple(found.values()), tuple(max(0.0, round(time - start, 6)) for time in found)
    if (file := source.sound) and (contents := examine(file)).sound is not None:
        start, end = _stretch(file, contents, source, sampling)
        audio = read_sound(file.path, contents.sound, start, start + _GLIMPSE if glimpse else end)
    elif file and source.sound_is_apart:
        raise InputError(f"{file.path} is given as a question's sound, and has no sound track.")
    return Clip(frames, times, audio)


def _stretch(file: FileStamp, contents: MediaInfo, source: Source, sampling: Sampling) -> tuple[float, float]:
    """The start and end of what is asked about, on the file's own clock."""
    length = contents.end - contents.start
    start, end = source.interval or (0, length)
    if start >= length:
        raise InputError(f"{file.path} lasts {length:.1f} s, and query_interval starts at {start:g} s.")
    end = min(end, length)
    if round(end - start, 1) > sampling.max_seconds:
        raise InputError(
            f"{file.path} gives {end - start:,.1f} s, over the limit of {sampling.max_seconds:,g} s. "
            "Raise max_seconds, or give the question a query_interval."
        )
    return contents.start + start, contents.start + end


def read_still(path: Path, longer_side: int) -> np.ndarray:
    with opened(path) as container:
        stream = container.streams.video[0]
        # Otherwise the missing part of a cut JPEG is painted over.
        stream.codec_context.options = DECODER_OPTIONS | {"err_detect": "explode"}
        for frame in container.decode(stream):
            return _converter(frame, stream, longer_side)(frame)
    raise _no_picture(path)


def read_frames(path: Path, index: int, times: Sequence[float], longer_side: int) -> dict[float, np.ndarray]:
    """The frames that are showing at these ascending `times`, keyed by the time at which each appears."""
    found: dict[float, np.ndarray] = {}
    with opened(path) as container, opened(path) as scout:
        stream = container.streams[index]
        stream.codec_context.options = dict(DECODER_OPTIONS)
        # One thread, since episodes decode side by side, and each thread would hold frames of its own.
        stream.codec_context.thread_count = 1
        frames = _decoded(container, stream)
        shown = coming = convert = None
        for time in times:
            point, key_time = _keyframe_before(scout, scout.streams[index], time)
            # A seek to a keyframe that has been passed would decode the same frames again.
            if point is not None and (coming.time < key_time if coming else shown is None):
                container.seek(point, stream=stream)
                frames, shown, coming = _decoded(container, stream), None, None
            coming = coming or next(frames, None)
            while coming and (shown is None or coming.time <= time + _ROUNDING):
                shown, coming = coming, next(frames, None)
            if shown is None:
                raise _no_picture(path)
            if shown.time not in found:
                convert = convert or _converter(shown, stream, longer_side)
                found[shown.time] = convert(shown)
    return found


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    remaining = packets(container, stream)
    for packet in dropwhile(lambda packet: packet.size and not packet.is_keyframe, remaining):
        for frame in packet.decode():
            if frame.pts is None:
                frame.pts = frame.dts
            if frame.pts is not None:
                frame.time_base = stream.time_base
                yield frame


def _keyframe_before(container: Any, stream: Any, time: float) -> tuple[int | None, float]:
    """Where to seek for the last keyframe up to `time`, and its time. None if that is the file's start."""
    early = 0.0
    # Seeks go by decoding order, and in a file with no index they land between keyframes.
    while (point := int((time - early) / stream.time_base)) > (stream.start_time or 0):
        container.seek(point, stream=stream)
        for packet in packets(container, stream):
            if packet.pts is None or (key_time := float(packet.pts * stream.time_base)) > time + _ROUNDING:
                break
            if packet.is_keyframe:
                return point, key_time
        early = 2 * early or 0.5
    return None, 0.0


def _converter(first: Any, stream: Any, longer_side: int) -> Callable[[Any], np.ndarray]:
    """A function that turns a frame into an upright RGB array, sized and oriented like `first`."""
    width, height = first.width * float(stream.sample_aspect_ratio or 1), first.height
    scale = min(1, longer_side / max(width, height))
    size = {"width": max(1, round(width * scale)), "height": max(1, round(height * scale))}
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)

    def convert(frame: Any) -> np.ndarray:
        pixels = frame.to_ndarray(format="rgb24", interpolation="AREA", **size)
        # The matrix takes (x, y) to (ax + cy, bx + dy), which covers mirror images as well as turns.
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1].copy()

    return convert


def _no_picture(path: Path) -> InputError:
    return InputError(f"{path} is damaged: none of its frames can be decoded.")


def read_sound(path: Path, index: int, start: float, end: float) -> np.ndarray:
    """Stream `index` from `start` to `end` seconds, as float32 [samples]. Gaps in the track are silence."""
    track = np.zeros(round((end - start) * SAMPLE_RATE), np.float32)
    with opened(path) as container:
        stream = container.streams[index]
        if (point := int((start - _RUN_UP) / stream.time_base)) > (stream.start_time or 0):
            container.seek(point, stream=stream)
        at = None
        for frame in _resampled(frame for packet in packets(container, stream) for frame in packet.decode()):
            stamped = (at or 0) if frame.time is None else round((frame.time - start) * SAMPLE_RATE)
            if at is None or abs(stamped - at) > _JITTER:
                at = stamped
            if at >= len(track):
                break
            samples = frame.to_ndarray().reshape(frame.samples, -1)[max(-at, 0) : len(track) - at]
            # FFmpeg's own mix to one channel makes stereo 1.4 times as loud.
            track[max(at, 0) :][: len(samples)] = np.nan_to_num(samples.mean(axis=1))
            at += frame.samples
    return np.clip(track, -1, 1, out=track)


def _resampled(frames: Iterator[Any]) -> Iterator[Any]:
    av = require("av", "video")
    # A broadcast may change its rate or its channels midway, and a resampler takes only one kind.
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)
