"""agentgym/Reasoning-v0: puzzles from reasoning-gym's generators."""

import hashlib
import importlib.util
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar, cast

from agentgym.common.tags import after_reasoning, first_pair
from agentgym.common.tasks import FRESH_TASKS, GENERATED_SPLITS, LISTED_TASKS
from agentgym.errors import EnvError, InputError, check_known, require
from agentgym.questions.env import AnswerEnv, Outcome
from agentgym.questions.records import Question
from agentgym.sandbox import CodeFailed, Sandbox

MIX = (
    *("basic_arithmetic", "simple_equations", "countdown", "base_conversion"),
    *("word_sorting", "knights_knaves", "mini_sudoku", "maze"),
)

_LIBRARY = "agentgym.reasoning.library"
_GENERATING_SECONDS = 600.0
_SCORING_SECONDS = 10.0
_HASHED_TASKS = 2  # of each generator
_SEEDS = 2**32 - 2**16  # generators add an index to the seed, and numpy takes only 32 bits


@dataclass(frozen=True, slots=True, kw_only=True)
class Puzzle(Question):
    entry: str = field(repr=False)  # opaque: only the sandbox reads it


class ReasoningEnv(AnswerEnv):
    """Generated puzzles. The action is the answer, which earns 1.0 if reasoning-gym gives it a score of 1.

    Args:
        data: A generator such as "countdown", or several in a list or with commas. By default, a mix.
        split: "train", "valid" or "test". A task id is `<split>/<generator>/<number>`, for any number.
        max_steps: The number of replies allowed. Only a reply with no answer in it may be tried again.
        render_mode: "ansi" makes `render()` return the puzzle and the last text.
        sandbox: False runs the scorers, some of which execute the answer, with all your rights.
    """

    ungraded: ClassVar[dict[str, Any]] = {"timed_out": False, "answer": "", "score": 0.0}
    metadata: dict[str, Any] = {  # noqa: RUF012
        **AnswerEnv.metadata,
        "description": "reasoning-gym's generated puzzles: arithmetic, logic, words, graphs and games",
    }

    def __init__(
        self,
        data: str | Sequence[str] | None = None,
        split: str | None = None,
        max_steps: int = 1,
        render_mode: str | None = None,
        sandbox: bool = True,
    ) -> None:
        super().__init__(None, split, max_steps, render_mode)
        if not importlib.util.find_spec("reasoning_gym"):  # it is slow to import, and only the sandbox has to
            require("reasoning_gym", "reasoning")
        self._sandbox = Sandbox((_LIBRARY,), all_packages=True, seconds=_GENERATING_SECONDS, isolate=sandbox)
        self.generators = _chosen(MIX if data is None else data, _names(self._sandbox))

    @staticmethod
    def known_splits(data: object = None, **_: Any) -> dict[str, str]:
        return GENERATED_SPLITS

    @cached_property
    def task_ids(self) -> list[str]:
        """A fixed sample of the split, in which the generators take turns."""
        turns = (divmod(index, len(self.generators)) for index in range(LISTED_TASKS))
        return [f"{self.split}/{self.generators[place]}/{number}" for number, place in turns]

    def data_hash(self) -> str:
        """A hash that differs when the split's puzzles do, as they may in a new reasoning-gym."""
        puzzles = map(self._question, self.task_ids[: _HASHED_TASKS * len(self.generators)])
        sample = [(puzzle.id, puzzle.text, puzzle.answers) for puzzle in puzzles]
        return hashlib.sha256(json.dumps(sample).encode()).hexdigest()

    def right_letters(self, task_id: str) -> tuple[str, ...]:
        return ()

    def _generate(self, split: str, number: int) -> Question:
        """Only for `AnswerEnv`'s sake: a number alone names a task of the first generator."""
        return self._question(f"{split}/{self.generators[0]}/{number}")

    def _draw_task(self) -> str:
        name = self.generators[self.np_random.integers(len(self.generators))]
        return f"{self.split}/{name}/{self.np_random.integers(FRESH_TASKS)}"

    def _question(self, task_id: str) -> Question:
        found = re.fullmatch(r"(train|valid|test)/(\w+)/(?:0|[1-9][0-9]{0,999})", task_id)
        if not found or found[2] not in _names(self._sandbox):
            raise InputError(f"Unknown task id {task_id!r}. They are like {self.task_ids[0]!r}.")
        split, name = found.groups()
        if split != self.split:
            raise InputError(f"Task {task_id!r} is not in the split {self.split!r}. Pass split={split!r}.")
        if name not in self.generators:
            raise InputError(
                f"Task {task_id!r} is of a generator that data does not name. Pass data={name!r}."
            )
        return _puzzle(self._sandbox, task_id)

    def _opening(self, question: Question) -> str:
        return "Give the final answer."

    def _act(self, action: str) -> Outcome:
        answer = after_reasoning(action)
        if pair := first_pair(answer, ("answer",), 0, len(answer)):
            answer = answer[pair[1].end() : pair[2].start()]
        if not (answer := answer.strip()):
            return self._unanswered()
        puzzle = cast(Puzzle, self._attempt.question)
        with self._sandbox.session() as session:
            try:
                session.call(f"{_LIBRARY}:load_scorer", puzzle.category)
            except CodeFailed as error:
                raise EnvError(f"reasoning-gym cannot score {puzzle.category}: {error}") from None
            session.allow(_SCORING_SECONDS)
            try:
                score = session.call(f"{_LIBRARY}:score", puzzle.category, answer, puzzle.entry)
            except CodeFailed as error:
                return self._graded(False, answer=answer, timed_out=error.kind == "time")
        score = score if isinstance(score, float) and math.isfinite(score) else 0.0
        return self._graded(math.isclose(score, 1), answer=answer, score=score)


@cache
def _names(sandbox: Sandbox) -> list[str]:
    return sandbox.call(f"{_LIBRARY}:names")


@lru_cache(maxsize=256)  # a group's rollouts share a task
def _puzzle(sandbox: Sandbox, task_id: str) -> Puzzle:
    split, name, _ = task_id.split("/")
    seed = int.from_bytes(hashlib.sha256(task_id.encode()).digest()) % _SEEDS
    try:
        text, solution, entry = sandbox.call(f"{_LIBRARY}:generate", name, split, seed)
    except CodeFailed as error:
        raise EnvError(f"reasoning-gym cannot generate {task_id}: {error}") from None
    return Puzzle(task_id, text, (solution,), name, entry=entry)


def _chosen(data: object, known: list[str]) -> tuple[str, ...]:
    """The generators that `data` names, each once."""
    given = data.split(",") if isinstance(data, str) else data
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"data names one generator or several, such as 'countdown', not {data!r}.")
    names = tuple(dict.fromkeys(str(name).strip() for name in given))
    for name in names:
        check_known("reasoning-gym generator", name, known)
    return names
