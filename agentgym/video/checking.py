"""Finding the questions whose media are missing or broken, before any is played."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from agentgym.common.progress import count_progress
from agentgym.errors import InputError, require
from agentgym.questions.records import ClipQuestion, Media, QuestionSet
from agentgym.video.decoding import decode
from agentgym.video.locating import locate
from agentgym.video.records import Sampling

_THREADS = 8
_BATCH = 256  # so that Ctrl-C does not wait for a long queue
_WORTH_A_BAR = 200


@dataclass(frozen=True)
class MediaReport:
    questions: int
    faults: dict[str, list[str]]  # what is wrong with a file, and the ids of the questions that need it
    soundless: int  # usable questions that have no sound track, where sound is wanted

    @property
    def broken(self) -> set[str]:
        return {task_id for task_ids in self.faults.values() for task_id in task_ids}

    def listing(self, most: int | None = None) -> str:
        """A line that counts the broken questions, and one for each of the first `most` faults."""
        lines = [f"{len(self.broken):,} of {self.questions:,} questions have missing or broken media:"]
        for fault, ids in list(self.faults.items())[:most]:
            others = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
            lines.append(f"  {fault} (question {ids[0]}{others})")
        if more := len(self.faults) + 1 - len(lines):
            lines.append(f"  and {more:,} more files, which `agentgym data check` lists.")
        return "\n".join(lines)


def check_media(questions: QuestionSet, root: Path | None, sampling: Sampling, thorough: bool) -> MediaReport:
    """Find the missing and broken clips. With `thorough` each is decoded whole, and else only its start."""
    require("av", "video")
    asked: dict[Media, list[str]] = defaultdict(list)
    for question in questions.questions.values():
        assert isinstance(question, ClipQuestion)
        asked[question.media].append(question.id)

    def attempt(media: Media) -> tuple[str, bool]:
        try:
            clip = decode(locate(media, root, sampling), sampling, glimpse=not thorough)
        except InputError as error:
            return str(error), False
        return "", sampling.hears and not clip.audio.size

    faults: dict[str, list[str]] = {}
    clips, soundless = list(asked), 0
    threads = min(_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool, count_progress(len(clips) >= _WORTH_A_BAR) as progress:
        bar = progress.add_task("Checking clips", total=len(clips))
        for first in range(0, len(clips), _BATCH):
            batch = clips[first : first + _BATCH]
            for media, (fault, is_soundless) in zip(batch, pool.map(attempt, batch), strict=True):
                if fault:
                    faults.setdefault(fault, []).extend(asked[media])
                soundless += is_soundless * len(asked[media])
                progress.advance(bar)
    return MediaReport(len(questions.questions), faults, soundless)
