"""What the environments that ask questions share: tasks from a file or a generator, and the episode."""

import dataclasses
import hashlib
import json
import os
from abc import ABC, abstractmethod
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import gymnasium
from gymnasium import spaces

from agentgym.common.episodic import checked_render_mode, started, state_key
from agentgym.common.tasks import (
    FRESH_TASKS,
    GENERATED_SPLITS,
    chosen_task,
    listed_ids,
    task_number,
    whole_number,
)
from agentgym.errors import InputError, unknown
from agentgym.questions.answer_check import warn_of_unusable_golds
from agentgym.questions.fields.roles import Columns, Kind
from agentgym.questions.grading.choices import options_of
from agentgym.questions.records import Question, QuestionSet
from agentgym.questions.sets import hub_splits, load_questions
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity
from agentgym.spaces import UnicodeText

Observation = dict[str, Any]
Data = str | os.PathLike[str] | None

_HASHED_TASKS = 16


class Outcome(NamedTuple):
    """The result of an action. The episode goes on unless it is `final`."""

    text: str
    valid: bool = True
    final: bool = False
    correct: bool = False
    info: dict[str, Any] | None = None
    reason: str = MALFORMED  # why it is not valid, if it is not


@dataclasses.dataclass
class Attempt:
    """An episode so far: each action with the text that it brought."""

    question: Question
    text: str
    turns: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    success: bool = False
    over: bool = False


class QuestionEnv(gymnasium.Env[Observation, str], ABC):
    """The base of Math, SearchQA and VideoQA. A subclass generates questions and answers actions."""

    kind: ClassVar[Kind]
    # What `info` holds until an answer is graded, so that its keys never change.
    ungraded: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, data: Data, split: str | None, max_steps: int, render_mode: str | None, columns: Columns = None
    ) -> None:
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = checked_render_mode(render_mode, "ansi")
        self.action_space = UnicodeText()
        self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText())
        self._set: QuestionSet | None = None
        self.split = split or "train"
        if data is not None:
            self._set = load_questions(data, split, self.kind, columns)
            warn_of_unusable_golds(self._set, self.kind, data)
        elif columns is not None:
            raise InputError("columns chooses among the columns of a question file, so it needs data.")
        elif self.split not in GENERATED_SPLITS.values():
            raise unknown("split", split, GENERATED_SPLITS.values())
        splits = dict(self._set.splits if self._set else GENERATED_SPLITS)
        self.metadata = {**self.metadata, "splits": splits, "endless": self._set is None}
        self._started: Attempt | None = None

    @staticmethod
    def known_splits(data: Data = None, **_: Any) -> dict[str, str] | None:
        """Each role's split, or None if only reading `data` can tell. It reads and downloads nothing."""
        return GENERATED_SPLITS if data is None else hub_splits(data)

    @abstractmethod
    def _generate(self, split: str, number: int) -> Question: ...

    @abstractmethod
    def _opening(self, question: Question) -> str:
        """The first observation's text."""

    @abstractmethod
    def _act(self, action: str) -> Outcome: ...

    @cached_property
    def task_ids(self) -> list[str]:
        """The tasks of the split, or a fixed sample of them if it is endless."""
        return list(self._set.questions) if self._set else listed_ids(self.split)

    def data_hash(self) -> str:
        """A hash that differs when the split's questions do."""
        if self._set:
            return self._set.digest
        questions = (self._generate(self.split, number) for number in range(_HASHED_TASKS))
        sample = list(map(attrgetter("id", "text", "answers", "category", "options", "solution"), questions))
        return hashlib.sha256(json.dumps(sample).encode()).hexdigest()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._started = None  # a reset that fails must not leave the last episode playable
        task_id = chosen_task(options)
        question = self._question(self._draw_task() if task_id is None else task_id)
        self._started = Attempt(question, self._opening(question))
        return self._observe()

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        attempt = self._attempt
        if not isinstance(action, str):
            raise InputError(f"An action is a string such as '<answer>7</answer>', not {action!r}.")
        # An episode that has ended gives no second guess.
        over = Outcome("The episode is over.", valid=False, final=True, reason=IMPOSSIBLE)
        outcome = over if attempt.over else self._act(action)
        attempt.turns.append((action, outcome.text))
        attempt.text, attempt.success = outcome.text, attempt.success or outcome.correct
        attempt.over = outcome.final or len(attempt.turns) >= self.max_steps
        observation, info = self._observe()
        info |= validity("" if outcome.valid else outcome.reason) | (outcome.info or {})
        return observation, float(outcome.correct), outcome.final, attempt.over and not outcome.final, info

    def render(self) -> Any:
        return f"{_task_text(self._attempt.question)}\n{self._attempt.text}" if self.render_mode else None

    def reference(self) -> str:
        """Privileged: the gold answer."""
        return self._attempt.question.answers[0]

    def right_letters(self, task_id: str) -> tuple[str, ...]:
        """Privileged: the letters that win a task, or none if it is not multiple choice."""
        _, letters = options_of(self._question(task_id)) or ((), ())
        return letters

    @property
    def _attempt(self) -> Attempt:
        return started(self._started)

    def _draw_task(self) -> str:
        if self._set:
            return self.task_ids[self.np_random.integers(len(self.task_ids))]
        return f"{self.split}/{self.np_random.integers(FRESH_TASKS)}"

    def _question(self, task_id: str) -> Question:
        if not self._set:
            return self._generate(self.split, task_number(task_id, self.split, GENERATED_SPLITS.values()))
        if task_id not in self._set.questions:
            raise InputError(f"Unknown task id {task_id!r}. The first of this split is {self.task_ids[0]!r}.")
        return self._set.questions[task_id]

    def _graded(self, correct: bool, **info: Any) -> Outcome:
        return Outcome("Correct." if correct else "Wrong.", final=True, correct=correct, info=info)

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        attempt = self._attempt
        task = _task_text(attempt.question)
        pictures = [picture.digest for picture in attempt.question.pictures]
        info = {
            "task_id": attempt.question.id,
            "category": attempt.question.category or self.kind,
            "success": attempt.success,
            "step": len(attempt.turns),
            "state_key": state_key(task, attempt.text, *pictures),
            **self.ungraded,
        }
        return {"task": task, "text": attempt.text}, info


class AnswerEnv(QuestionEnv):
    """A question with no tools: the only action is to answer."""

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 1, "action_tags": ("answer",)}  # noqa: RUF012

    def expert_action(self, advice: str = "") -> str:
        """The gold answer. `advice` is ignored."""
        return self.reference()

    def expert_reasoning(self) -> str:
        """Privileged: the worked steps that lead to the gold answer, or "" if the question has none."""
        return self._attempt.question.solution

    def _unanswered(self) -> Outcome:
        """A reply with no answer may be tried again, within `max_steps`."""
        last_try = len(self._attempt.turns) + 1 == self.max_steps
        return Outcome("No answer was given.", valid=False, final=last_try)


def _task_text(question: Question) -> str:
    options = [f"{chr(ord('A') + index)}. {option}" for index, option in enumerate(question.options)]
    text = f"{question.context}\n\n{question.text}" if question.context else question.text
    return "\n".join([text, *options])
