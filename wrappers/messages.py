"""Chat messages in the shape that `apply_chat_template` takes, and their space."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from agentgym.spaces import AnySize

Message = dict[str, Any]
Part = dict[str, Any]
SoundMode = Literal["keep", "mute", "drop"]

_ROLES = ("system", "user", "assistant", "tool")
_PART_TYPES = {"text": str, "image": np.ndarray, "video": tuple, "audio": np.ndarray}


def media_parts(observation: Mapping[str, Any], sound: SoundMode = "keep") -> list[Part]:
    """The images and sound of an observation, as parts of a message. Images with times are a video."""
    images, times = tuple(observation.get("images", ())), tuple(observation.get("frame_times", ()))
    parts: list[Part] = [{"type": "image", "image": image} for image in images]
    if is_video := bool(images and times):
        parts = [{"type": "video", "video": images, "times": times}]
    audio = observation.get("audio")
    if audio is not None and len(audio) and sound != "drop":
        heard = _silence(len(audio)) if sound == "mute" else audio
        parts.append({"type": "audio", "audio": heard, "in_video": is_video})
    return parts


@lru_cache(8)
def _silence(samples: int) -> np.ndarray:
    silence = np.zeros(samples, np.float32)
    silence.flags.writeable = False
    return silence


def user_message(text: str, media: list[Part], media_first: bool = True) -> Message:
    """A user message. Its content is a list of parts if there are media, and else the plain text."""
    words = {"type": "text", "text": text}
    parts = [*media, words] if media_first else [words, *media]
    return {"role": "user", "content": parts if media else text}


def message_text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def copy_messages(messages: list[Message]) -> list[Message]:
    """Copies of the messages that a caller may edit. Image and sound arrays are shared."""
    copies = [message.copy() for message in messages]
    for message in copies:
        if type(message["content"]) is list:
            message["content"] = [part.copy() for part in message["content"]]
    return copies


class Messages(AnySize[list[Message]]):
    """Lists of `{"role", "content"}` dicts, whose content is a string or a list of parts."""

    def sample(self, mask: Any = None, probability: Any = None) -> list[Message]:
        letters = self.np_random.integers(ord("a"), ord("z") + 1, size=8)
        return [user_message("".join(map(chr, letters)), [])]

    def contains(self, x: Any) -> bool:
        return isinstance(x, list) and all(map(_is_message, x))


def _is_message(message: object) -> bool:
    if not isinstance(message, dict) or message.get("role") not in _ROLES:
        return False
    content = message.get("content")
    return isinstance(content, str) or (isinstance(content, list) and all(map(_is_part, content)))


def _is_part(part: object) -> bool:
    return isinstance(part, dict) and any(
        part.get("type") == name and isinstance(part.get(name), kind) for name, kind in _PART_TYPES.items()
    )
