"""A conversation as one line of JSON: TRL's `messages`, with its media as data URIs in columns beside it."""

import io
from base64 import b64decode
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import wavfile

from agentgym.errors import require
from agentgym.video.records import SAMPLE_RATE
from trainers.data.inline_media import data_url
from trainers.data.media import to_png
from wrappers.messages import Message, Part

CHAT_FORMAT = 1
MEDIA_COLUMNS = {"image": "images", "video": "videos", "audio": "audios"}


def to_columns(messages: list[Message]) -> dict[str, Any]:
    """A line's `messages`, and its `images`, `videos` and `audios` if it has any."""
    if all(isinstance(message["content"], str) for message in messages):
        return {"messages": messages}
    columns: dict[str, list[Any]] = {}

    def stored(part: Part) -> Part:
        kind = part["type"]
        if kind in MEDIA_COLUMNS:
            columns.setdefault(MEDIA_COLUMNS[kind], []).append(_to_uri(kind, part[kind]))
        return {key: value for key, value in part.items() if key not in MEDIA_COLUMNS}

    # Arrow, and so `datasets`, needs every content to be a list if one is.
    listed = [{**message, "content": list(map(stored, parts_of(message)))} for message in messages]
    return {"messages": listed, **columns}


def with_media(messages: list[Message], columns: dict[str, list[Any]], folder: Path) -> list[Message]:
    """The messages as `wrappers.Chat` gives them. A medium that is no data URI is a file under `folder`."""
    sources = {kind: iter(columns[name]) for kind, name in MEDIA_COLUMNS.items()}

    def opened(part: Part) -> Part:
        kind = part["type"]
        return {**part, kind: _from_source(kind, next(sources[kind]), folder)} if kind in sources else part

    return [{**message, "content": list(map(opened, parts_of(message)))} for message in messages]


def parts_of(message: Message) -> list[Part]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _to_uri(kind: str, value: Any) -> Any:
    if kind == "video":
        return [_to_uri("image", frame) for frame in value]
    if kind == "image":
        return data_url("image/png", to_png(value))
    file = io.BytesIO()
    wavfile.write(file, SAMPLE_RATE, value)
    return data_url("audio/wav", file.getvalue())


def _from_source(kind: str, source: Any, folder: Path) -> Any:
    if kind == "video":
        if not isinstance(source, list):
            raise ValueError("a video is a list of frames")
        return tuple(_from_source("image", frame, folder) for frame in source)
    if not isinstance(source, str) or source.startswith(("http://", "https://")):
        raise ValueError(f"an {kind} is a data URI or the path of a local file, not {str(source)[:40]}")
    inline = source.startswith("data:")
    file = io.BytesIO(b64decode(source.partition(",")[2]) if inline else (folder / source).read_bytes())
    if kind == "image":
        image = require("PIL.Image", "train").open(file, formats=["PNG", "JPEG", "WEBP", "GIF", "BMP"])
        return np.asarray(image.convert("RGB"))
    rate, samples = wavfile.read(file)
    if rate != SAMPLE_RATE or samples.ndim != 1 or samples.dtype not in (np.float32, np.int16):
        raise ValueError(f"sound must be one channel at {SAMPLE_RATE} Hz, in 16 bits or as 32-bit floats")
    return samples.astype(np.float32) / (2**15 if samples.dtype == np.int16 else 1)
