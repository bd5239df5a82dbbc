"""Writing a clip as an MP4 file with sound."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from agentgym.errors import require
from agentgym.video.records import SAMPLE_RATE, Clip

FRAME_RATE = 20


def write_mp4(path: Path, clip: Clip) -> None:
    """Write `clip` to `path`. Each frame is shown from its time until the next, and the first from 0."""
    av = require("av", "video")
    with av.open(f"file:{path}", "w", format="mp4") as container:
        # Every stream has to exist before the first packet is written.
        picture = add_picture_stream(container, FRAME_RATE) if clip.frames else None
        sound = container.add_stream("aac", SAMPLE_RATE, layout="mono") if clip.audio.size else None
        if picture:
            ticks = [0, *(round(time * FRAME_RATE) for time in clip.times[1:])]
            shown = dict(zip(ticks, clip.frames, strict=True))
            shown[max(ticks[-1], round(len(clip.audio) / SAMPLE_RATE * FRAME_RATE) - 1)] = clip.frames[-1]
            picture.codec_context.max_b_frames = 0  # with uneven times they spoil the stated length
            for tick, pixels in shown.items():
                write_frame(picture, pixels, [tick])
            container.mux(picture.encode())
        if sound:
            samples = av.AudioFrame.from_ndarray(clip.audio[None].copy(), format="fltp", layout="mono")
            samples.sample_rate, samples.time_base, samples.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), 0
            container.mux(sound.encode(samples) + sound.encode())


def add_picture_stream(container: Any, rate: int) -> Any:
    codec = "libx264" if "libx264" in require("av", "video").codecs_available else "mpeg4"
    stream = container.add_stream(codec, rate, options={"crf": "18", "preset": "veryfast"})
    stream.pix_fmt = "yuv420p"
    return stream


def write_frame(stream: Any, pixels: np.ndarray, ticks: Iterable[int]) -> None:
    """Write an RGB array at each of `ticks` as yuv420p, which every player reads. Odd sides are padded."""
    even = np.pad(pixels, ((0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)), mode="edge")
    frame = require("av", "video").VideoFrame.from_ndarray(even, format="rgb24").reformat(format="yuv420p")
    for tick in ticks:
        if not tick:
            stream.width, stream.height = frame.width, frame.height
        frame.pts = tick
        stream.container.mux(stream.encode(frame))
