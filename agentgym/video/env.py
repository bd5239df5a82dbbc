"""Questions on clips with sound."""

import hashlib
import math
import numbers
import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

from gymnasium import spaces

from agentgym.common.episodic import state_key
from agentgym.common.tasks import FRESH_TASKS, LISTED_TASKS, Selection, chosen_names, whole_number
from agentgym.errors import InputError, require
from agentgym.questions.env import AnswerEnv, Columns, Data, Observation, Outcome
from agentgym.questions.grading.clips import grade
from agentgym.questions.records import ClipQuestion, Question
from agentgym.readers.limits import MIB
from agentgym.spaces import Frames, Sound, Times, UnicodeText
from agentgym.video import generator, scenes
from agentgym.video.cache import shared_cache
from agentgym.video.checking import MediaReport, check_media
from agentgym.video.decoding import BrokenClip, decode
from agentgym.video.locating import locate
from agentgym.video.records import NO_SOUND, TIMEOUT, Clip, Sampling, even_times

MODALITIES = ("video", "audio")
MAX_SECONDS = 900
_FILE_FRAMES, _FILE_FRAME_SIZE = 16, 448
_GENERATED_CACHE = 32 * MIB  # they are quick to make, and training never sees one again
_NOTHING = Clip((), (), NO_SOUND)
_FAULTS_SHOWN = 20
_FILE_HINT = "Find the moment that the question is about. Note what is seen and heard then, and compare."

# The environments of a process share one check of a file's clips.
_checked_once = lru_cache(maxsize=8)(check_media)


class VideoQAEnv(AnswerEnv):
    """Questions on clips with sound. The first observation has the clip, and the action is the answer.

    Args:
        data: A question file, or a folder with one for each split. By default, clips are generated.
        split: "train", "valid" or "test". By default "train", or all the rows of a single file.
        max_steps: The number of replies allowed. Only a reply with no answer in it may be tried again.
        modalities: What the agent is given: "video", "audio", both, or "none".
        frames: The most frames taken from a clip. By default 16 from a file, and 2 from a generated clip.
        frame_size: A frame's longer side in pixels. By default 448 from a file, and 48 from a generated clip.
        max_seconds: The longest clip allowed. A longer one is an error, and is not cut.
        levels: Which generated questions to ask, among "seen", "both" and "where". By default all.
        media_root: The folder that relative file names start from. By default the question file's.
        skip_broken: Whether to leave out the questions whose media are missing or broken.
        cache_mib: The most memory, in MiB, that a process keeps decoded clips in.
        render_mode: "ansi" makes `render()` return the question and the last text.
        columns: The roles of the file's columns, as in "question:Frage,answer:Antwort". By default, by name.
        timeout: The seconds that decoding one clip may take before it counts as broken.
    """

    kind = "video"
    ungraded: ClassVar[dict[str, Any]] = {"answer": ""}
    metadata: dict[str, Any] = {  # noqa: RUF012
        **AnswerEnv.metadata,
        "keywords": generator.KEYWORDS,
        "description": "Questions on clips with sound: generated, or Daily-Omni, WorldSense and your own",
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int = 1,
        modalities: Selection = MODALITIES,
        frames: int | None = None,
        frame_size: int | None = None,
        max_seconds: float = MAX_SECONDS,
        levels: Selection | None = None,
        media_root: Data = None,
        skip_broken: bool = False,
        cache_mib: int = 512,
        render_mode: str | None = None,
        columns: Columns = None,
        timeout: float = TIMEOUT,
    ) -> None:
        if data is not None and levels is not None:
            raise InputError("levels chooses among generated clips, so it cannot go with data.")
        if data is None and media_root is not None:
            raise InputError("media_root says where a question file's clips are, so it needs data.")
        if not isinstance(skip_broken, bool):
            raise InputError(f"skip_broken must be true or false, not {skip_broken!r}.")
        if data is not None:
            require("av", "video")
        self._root, self._skip_broken = _folder(media_root), skip_broken
        self.modalities = chosen_names("modality", modalities, MODALITIES, or_none=True)
        self.levels = generator.LEVELS if levels is None else chosen_names("level", levels, generator.LEVELS)
        usual = (scenes.FRAMES, scenes.FRAME_SIZE) if data is None else (_FILE_FRAMES, _FILE_FRAME_SIZE)
        self._sampling = Sampling(
            frames=whole_number("frames", usual[0] if frames is None else frames),
            frame_size=whole_number("frame_size", usual[1] if frame_size is None else frame_size),
            max_seconds=_seconds("max_seconds", max_seconds),
            sees="video" in self.modalities,
            hears="audio" in self.modalities,
            timeout=_seconds("timeout", timeout),
        )
        self._cache_bytes = whole_number("cache_mib", cache_mib) * MIB
        super().__init__(data, split, max_steps, render_mode, columns)
        self.observation_space = spaces.Dict(
            task=UnicodeText(), text=UnicodeText(), images=Frames(), frame_times=Times(), audio=Sound()
        )
        self.metadata["instant"] = data is None
        self._cached = self._clip = _NOTHING

    @cached_property
    def task_ids(self) -> list[str]:
        """The tasks of the split, or a fixed sample of the chosen levels if it is endless."""
        if not self._set:
            return [f"{self.split}/{number}" for number in generator.task_numbers(self.levels, LISTED_TASKS)]
        skipped = self._skipped()
        return [task_id for task_id in self._set.questions if task_id not in skipped]

    def data_hash(self) -> str:
        narrowed = tuple(sorted(self._skipped())) if self._set else self.levels
        if narrowed in ((), generator.LEVELS):
            return super().data_hash()
        return hashlib.sha256(f"{super().data_hash()}{narrowed}".encode()).hexdigest()

    def media_report(self, thorough: bool = False) -> MediaReport:
        """Which questions have missing or broken media. `thorough` decodes all of each clip."""
        if not self._set:
            return MediaReport(len(self.task_ids), {}, 0)
        return check_media(self._set, self._root, self._sampling, thorough)

    def check_data(self) -> list[str]:
        """Notes to show before a run. Raises `InputError` for broken media, unless `skip_broken`."""
        if not self._set:
            return []
        report = self._first_report() if self._skip_broken else self.media_report()
        if report.faults and not self._skip_broken:
            raise InputError(
                f"{report.listing(_FAULTS_SHOWN)}\nIf the clips are in another folder, give media_root. "
                "To leave these questions out: --env-arg skip_broken=true"
            )
        notes = [f"{report.listing(_FAULTS_SHOWN)}\nThey are left out."] if self._skipped() else []
        if report.soundless:
            notes.append(f"{report.soundless:,} of {report.questions:,} questions have no sound track.")
        return notes

    def _first_report(self) -> MediaReport:
        return _checked_once(self._set, self._root, self._sampling, False)

    def _skipped(self) -> set[str]:
        if not self._skip_broken:
            return set()
        report = self._first_report()
        if len(report.broken) == report.questions:
            raise InputError(f"No question is left. {report.listing(_FAULTS_SHOWN)}")
        return report.broken

    def hint(self) -> str:
        """Privileged: a strategy that gives no answer away."""
        if self._set:
            return _FILE_HINT
        return generator.HINTS[generator.level_of(_number(self._attempt.question))]

    def _generate(self, split: str, number: int) -> Question:
        return generator.generate(split, number)[0]

    def _draw_task(self) -> str:
        if self._set:
            return super()._draw_task()
        while generator.level_of(number := int(self.np_random.integers(FRESH_TASKS))) not in self.levels:
            pass
        return f"{self.split}/{number}"

    def _opening(self, question: Question) -> str:
        last, self._cached = self._cached, self._load(question)
        # Gymnasium's checker wants new arrays when one environment repeats a task, even read-only ones.
        self._clip = last.copy() if last is self._cached else self._cached
        if not isinstance(question, ClipQuestion):
            return generator.RULES
        if question.instructions:
            return question.instructions
        return "Give the letter of the right option." if question.options else "Give a short answer."

    def _load(self, question: Question) -> Clip:
        if isinstance(question, ClipQuestion):
            try:
                source = locate(question.media, self._root, self._sampling)
                cache = shared_cache(self._cache_bytes)
                return cache.get((source, self._sampling), lambda: decode(source, self._sampling))
            except InputError as error:
                raise BrokenClip(str(error)) from error
        cache = shared_cache(min(self._cache_bytes, _GENERATED_CACHE))
        return cache.get((question.id, self._sampling), lambda: self._generated_clip(_number(question)))

    def _generated_clip(self, number: int) -> Clip:
        scene, sampling = generator.generate(self.split, number)[1], self._sampling
        times = even_times(scenes.SECONDS, sampling.frames) if sampling.sees else ()
        frames = tuple(scene.frames(times, sampling.frame_size)) if times else ()
        return Clip(frames, times, scene.audio() if sampling.hears else NO_SOUND)

    def _act(self, action: str) -> Outcome:
        correct, answer = grade(action, self._attempt.question)
        return self._graded(correct, answer=answer) if answer else self._unanswered()

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observation, info = super()._observe()
        # Two clips may come with the same words.
        info["state_key"] = state_key(info["state_key"] + info["task_id"])
        clip = _NOTHING if self._attempt.turns else self._clip
        return observation | {"images": clip.frames, "frame_times": clip.times, "audio": clip.audio}, info


def _number(generated: Question) -> int:
    return int(generated.id.rpartition("/")[2])


def _folder(media_root: Data) -> Path | None:
    if media_root is None:
        return None
    if not isinstance(media_root, str | os.PathLike) or not os.path.isdir(os.path.expanduser(media_root)):
        raise InputError(f"media_root must be a folder, and {media_root} is not one.")
    return Path(media_root).expanduser().absolute()


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)
