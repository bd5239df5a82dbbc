"""Writing frames to an MP4 or a GIF file as they come, so that none are kept in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from agentgym.blocks.game import TICKS_PER_SECOND
from agentgym.errors import require
from agentgym.video.mp4 import add_picture_stream, write_frame

# Takes a frame, and the number of ticks for which it is shown.
AddFrame = Callable[[np.ndarray, int], None]

_LONGEST_GIF_FRAME = 655_350  # milliseconds


@contextmanager
def mp4_writer(path: Path) -> Iterator[AddFrame]:
    av = require("av", "minecraft")
    with av.open(str(path), "w", format="mp4") as container:
        stream = add_picture_stream(container, TICKS_PER_SECOND)
        written = 0

        def add(frame: np.ndarray, ticks: int) -> None:
            nonlocal written
            write_frame(stream, frame, range(written, written + ticks))
            written += ticks

        yield add
        container.mux(stream.encode())


@contextmanager
def gif_writer(path: Path) -> Iterator[AddFrame]:
    # Pillow's `save` would hold every frame until the last has come.
    image, gif = require("PIL.Image", "minecraft"), require("PIL.GifImagePlugin", "minecraft")
    with path.open("wb") as file:
        shown: np.ndarray | None = None

        def add(frame: np.ndarray, ticks: int) -> None:
            nonlocal shown
            rows, columns = _changed_area(shown, frame)
            patch = image.fromarray(frame[rows, columns]).quantize(method=image.Quantize.FASTOCTREE)
            if shown is None:
                file.writelines(gif.getheader(patch, info={"loop": 0})[0])
            duration = min(ticks * 1000 // TICKS_PER_SECOND, _LONGEST_GIF_FRAME)
            corner = (columns.start, rows.start)
            file.writelines(
                gif.getdata(patch, corner, duration=duration, disposal=1, include_color_table=True)
            )
            shown = frame

        yield add
        file.write(b";")


def _changed_area(before: np.ndarray | None, after: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns around all that differs; one pixel if nothing does."""
    if before is None:
        return slice(0, None), slice(0, None)
    rows, columns = np.nonzero((before != after).any(axis=2))
    if not rows.size:
        return slice(0, 1), slice(0, 1)
    return slice(int(rows.min()), int(rows.max()) + 1), slice(int(columns.min()), int(columns.max()) + 1)
