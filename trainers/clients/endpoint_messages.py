"""Chat messages in the form that OpenAI's protocol takes."""

from base64 import b64encode

import numpy as np

from trainers.data.inline_media import data_url, to_wav
from trainers.data.media import to_png, unchanging_clip
from wrappers.messages import Message, Part


def for_endpoint(messages: list[Message]) -> list[Message]:
    """`messages` with their images, audio and video frames encoded inline."""
    return [{"role": message["role"], "content": _content(message["content"])} for message in messages]


def _content(content: str | list[Part]) -> str | list[Part]:
    return content if isinstance(content, str) else [sent for part in content for sent in _parts(part)]


def _parts(part: Part) -> list[Part]:
    if part["type"] == "image":
        return [_image(part["image"])]
    if part["type"] == "audio":
        data = b64encode(to_wav(unchanging_clip((), (), part["audio"]).audio)).decode()
        return [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]
    if part["type"] == "video":  # the protocol has no video
        clip = unchanging_clip(part["video"], part["times"], None)
        return [
            sent
            for time, frame in zip(clip.times, clip.frames, strict=True)
            for sent in ({"type": "text", "text": f"Frame at {time:.2f} s:"}, _image(frame))
        ]
    return [part]


def _image(pixels: np.ndarray) -> Part:
    return {"type": "image_url", "image_url": {"url": data_url("image/png", to_png(pixels))}}
