"""Generated clips as MP4 files, with question files that `data=` reads."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from agentgym.common.files import atomic_folder
from agentgym.common.progress import count_progress
from agentgym.common.tasks import GENERATED_SPLITS, Selection, chosen_names, whole_number
from agentgym.errors import InputError, require
from agentgym.video import generator, scenes
from agentgym.video.mp4 import FRAME_RATE, write_mp4
from agentgym.video.records import LARGEST_FRAME_SIZE, Clip

QUESTION_FORMAT = 1
FRAME_SIZE = 192
_SPLITS = tuple(GENERATED_SPLITS.values())


def write_clips(
    folder: str | os.PathLike[str],
    count: int = 100,
    splits: Selection = _SPLITS,
    levels: Selection = generator.LEVELS,
    frame_size: int = FRAME_SIZE,
    progress: bool = False,
) -> Path:
    """Write the first `count` tasks of each split to a new folder, which appears whole or not at all."""
    require("av", "video")
    count = whole_number("count", count)
    splits = chosen_names("split", splits, _SPLITS)
    numbers = generator.task_numbers(chosen_names("level", levels, generator.LEVELS), count)
    if whole_number("frame_size", frame_size) > LARGEST_FRAME_SIZE:
        raise InputError(f"frame_size may be at most {LARGEST_FRAME_SIZE:,}, not {frame_size:,}.")
    target = Path(folder).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists already. Choose a new or empty folder.")
    with atomic_folder(target) as partial, count_progress(progress) as bars:
        for split in splits:
            (partial / split).mkdir()
            tracked = bars.track(numbers, description=split)
            rows = [json.dumps(_write_task(partial, split, number, frame_size)) for number in tracked]
            (partial / f"{split}.jsonl").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return target


def _write_task(folder: Path, split: str, number: int, frame_size: int) -> dict[str, int | Sequence[str]]:
    question, scene = generator.generate(split, number)
    times = tuple(tick / FRAME_RATE for tick in range(round(scenes.SECONDS * FRAME_RATE)))
    video = f"{split}/{number}.mp4"
    write_mp4(folder / video, Clip(tuple(scene.frames(times, frame_size)), times, scene.audio()))
    return {
        "format": QUESTION_FORMAT,
        "id": question.id,
        "video": video,
        "instructions": generator.RULES,
        "question": question.text,
        "options": question.options,
        "answer": question.answers[0],
        "category": question.category,
        "solution": question.solution,
    }
