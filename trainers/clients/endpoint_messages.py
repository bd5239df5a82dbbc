"""Chat messages in the form that OpenAI's protocol takes."""

import json
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainers.clients.endpoint_replies import Answer
from trainers.data.inline_media import data_url, to_wav
from trainers.data.media import to_png, unchanging_clip
from wrappers.messages import Message, Part, message_text
from wrappers.tool_messages import in_words


def for_endpoint(messages: list[Message], answers: Mapping[int, Answer] | None = None) -> list[Message]:
    """`messages` with their images, audio and video frames encoded inline.

    `answers` has, by its place in `messages`, each reply whose tool calls go back as the server gave them.
    The results of any other calls are sent as the user's words.
    """
    sent: list[Message] = []
    call_ids: list[str] = []
    media: list[Part] = []
    for place, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if answer := (answers or {}).get(place):
            calls = [_sendable(call, f"call{place:03}{at:02}") for at, call in enumerate(answer.tool_calls)]
            sent.append({"role": role, "content": answer.text, "tool_calls": calls})
            call_ids, media = [call["id"] for call in calls], []
        elif role == "tool" and call_ids:
            sent.append({"role": role, "content": message_text(message), "tool_call_id": call_ids.pop(0)})
            media += [] if isinstance(content, str) else [part for part in content if part["type"] != "text"]
            if media and not call_ids:  # a result may hold only text
                sent.append({"role": "user", "content": media})
        else:
            sent.append({"role": role, "content": content})
    return [{**message, "content": _content(message["content"])} for message in in_words(sent)]


def _sendable(call: dict[str, Any], spare_id: str) -> dict[str, Any]:
    """Some servers give no id, or the arguments as an object, and accept neither back."""
    arguments = call["function"].get("arguments") or {}
    function = {
        **call["function"],
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }
    return {**call, "id": call.get("id") or spare_id, "type": "function", "function": function}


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
