"""Where on this machine the media that a question names are."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from agentgym.errors import InputError
from agentgym.questions.records import Media
from agentgym.readers.streams import FileStamp, stamp
from agentgym.video.records import Sampling

# Where the benchmarks unpack their media.
_FOLDERS = ("", "videos", "Videos", "video", "videos_cropped", "cg_videos_720p")
_PICTURE_FOLDERS = (*_FOLDERS, "mm_data/image", "images", "image")
_SOUND_FOLDERS = (*_FOLDERS, "mm_data/audio", "audios", "audio")
_VIDEO_SUFFIXES = (".mp4", ".webm", ".mkv", ".mov", ".avi")
_HUB_FILE = re.compile(r"https://huggingface\.co/datasets/[^/]+/[^/]+/resolve/[^/]+/([^?]+)(?:\?.*)?")
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")


class Source(NamedTuple):
    """The files to decode. One file is usually both. A modality that is left out is None."""

    picture: FileStamp | None
    sound: FileStamp | None
    interval: tuple[float, float] | None = None
    sound_is_apart: bool = False


def locate(media: Media, root: Path | None, sampling: Sampling) -> Source:
    """The files that `sampling` needs. Relative names start from `root`, else from the question file."""
    root = root or media.folder
    picture = sound = None
    if media.picture and (sampling.sees or (sampling.hears and not media.sound)):
        picture = sound = _find(media.picture, root, _PICTURE_FOLDERS)
    if media.sound and sampling.hears:
        sound = _find(media.sound, root, _SOUND_FOLDERS)
    picture, sound = picture if sampling.sees else None, sound if sampling.hears else None
    return Source(picture, sound, media.interval, sound_is_apart=bool(media.sound))


def _find(name: str, root: Path, folders: tuple[str, ...]) -> FileStamp:
    if on_hub := _HUB_FILE.fullmatch(name):  # MMVU names its videos by their place in its repository
        name = unquote(on_hub[1])
    elif _URL.match(name):
        raise InputError(f"{name} is a URL, and only local files are read. Download it and give its path.")
    if "\0" in name:
        raise InputError(f"{name!r} is not the name of a file.")
    for path in _candidates(name, root, folders):
        if os.path.isfile(path):  # not a pipe or a device, whose reader could wait for ever
            return stamp(path)
    path = root / os.path.expanduser(name)
    if os.path.exists(path):
        raise InputError(f"{path} is not a media file: it is a folder, a pipe or a device.")
    raise InputError(f"{path} is missing{'' if path.suffix else ', also as .mp4 and under videos/'}.")


def _candidates(name: str, root: Path, folders: tuple[str, ...]) -> Iterator[Path]:
    yield root / os.path.expanduser(name)
    name = name.replace("\\", "/")
    forms = (name, *(name + suffix for suffix in _VIDEO_SUFFIXES), f"{name}/{name}_video.mp4")
    for folder in folders:
        if os.path.isdir(root / folder):
            yield from (root / folder / form for form in forms)
