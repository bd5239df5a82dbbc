"""The pictures of a question: where a row keeps them, and their pixels."""

import base64
import hashlib
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from agentgym.errors import EnvError, InputError, explaining, require
from agentgym.questions.fields.prompts import Prompt
from agentgym.questions.fields.reading import Reading
from agentgym.questions.records import Picture, Question
from agentgym.readers.cells import first, is_blank, named, unpacked

_PLACEHOLDER = re.compile(r"<image(?:[ _]?(\d+))?>")
_AT_AN_END = re.compile(r"\A(?:\s*<image>)+|<image>\s*\Z")
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_BASE64 = re.compile(r"data:[^,]*;base64,|(?=iVBORw0KGgo|/9j/)")  # a data URI, or a bare PNG or JPEG


class _NoPicture(Exception):
    """A cell names a picture that is missing or remote."""


def with_pictures(question: Question, cells: list[Any], prompt: Prompt, reading: Reading) -> Question:
    texts = [question.context, question.text, *question.options]
    # A part of a message holds its picture, or marks the place of one from a column.
    cells = [cell for cell in prompt.images if cell] or cells
    if not cells and not prompt.images and not any("<image" in text for text in texts):
        return question
    try:
        if reading.kind != "math":
            raise _NoPicture("this environment shows none")
        pictures = tuple(_read_pictures(cells, reading.folder))
        wanted = max(len(prompt.images), *(text.count("<image>") for text in texts))
        if len(pictures) < wanted or (not pictures and any(map(_PLACEHOLDER.search, texts))):
            raise _NoPicture("the row has fewer pictures than its question refers to")
    except _NoPicture as cause:
        reading.doubt("picture", f"the question is asked without its picture: {cause}.")
        return replace(question, text=_without_outer_placeholders(question.text))
    context, text, *options = _without_placeholders(texts, len(pictures))
    return replace(question, context=context, text=text, options=tuple(options), pictures=pictures)


def _read_pictures(cell: Any, folder: Path) -> Iterator[Picture]:
    """The pictures that a cell holds or names. File names start from `folder`."""
    cell = unpacked(cell)
    if isinstance(cell, list):
        for item in cell:
            yield from _read_pictures(item, folder)
    elif isinstance(cell, dict):
        yield from _read_pictures(
            first(named(cell), ("bytes", "data", "image", "path", "url", "src")), folder
        )
    elif not is_blank(cell):
        yield _checked(cell if isinstance(cell, bytes) else _source(str(cell).strip(), folder))


def pixels(picture: Picture) -> np.ndarray:
    """The picture as uint8 [height, width, 3], upright, and white where it is transparent."""
    pillow, operations = require("PIL.Image", "video"), require("PIL.ImageOps", "video")
    try:
        with _opened(picture.source) as file:
            image = operations.exif_transpose(pillow.open(file, formats=_FORMATS))
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        name = picture.source if isinstance(picture.source, Path) else "A picture in the question file"
        raise EnvError(f"{name} cannot be decoded: {error}") from error
    if image.mode.startswith("I;16"):  # Pillow would clip these values, not scale them
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = pillow.new("RGBA", image.size, "white")
    return np.array(pillow.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def _without_placeholders(texts: list[str], count: int) -> list[str]:
    """The texts of a task with `count` pictures, with each `<image>` removed or made `[picture N]`."""
    numbers = itertools.count(1)
    if count < 2:
        texts = list(map(_without_outer_placeholders, texts))
    return [_PLACEHOLDER.sub(lambda found: f"[picture {found[1] or next(numbers)}]", text) for text in texts]


def _without_outer_placeholders(text: str) -> str:
    return _AT_AN_END.sub("", text).strip() or text


def _source(text: str, folder: Path) -> bytes | Path:
    if found := _BASE64.match(text):
        with explaining(lambda error: f"its picture is not valid base64: {error}.", ValueError):
            return base64.b64decode(text[found.end() :])
    if text.startswith(("http://", "https://")):
        raise _NoPicture(f"{text[:80]!r} is an address, and nothing is downloaded")
    name = text.removeprefix("file://").replace("\\", "/")
    for path in (folder / name, folder / "images" / name):
        if os.path.isfile(path):  # `Path.is_file` raises for text too long to be a name
            return path
    raise _NoPicture(f"there is no file {text[:80]!r} in {folder}")


def _checked(source: bytes | Path) -> Picture:
    """The picture with its hash. Only its header is decoded, so that a set of thousands opens quickly."""
    pillow = require("PIL.Image", "video")
    name = f"the picture {source}" if isinstance(source, Path) else "its picture"
    try:
        with _opened(source) as file:
            pillow.open(file, formats=_FORMATS)
            file.seek(0)
            return Picture(source, hashlib.sha256(file.read()).hexdigest())
    except pillow.UnidentifiedImageError as error:
        raise InputError(f"{name} is damaged, or is none of {', '.join(_FORMATS)}.") from error
    except (OSError, ValueError, pillow.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read: {error}") from error


def _opened(source: bytes | Path) -> IO[bytes]:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
