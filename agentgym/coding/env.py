"""`agentgym/Code-v0`: write a Python program that passes a task's tests."""

import hashlib
from dataclasses import astuple, replace
from typing import Any, ClassVar, cast

from agentgym.coding import generator
from agentgym.coding.grading import GUEST, grade
from agentgym.coding.sets import load_tasks
from agentgym.coding.tasks import CodeTask
from agentgym.common.tasks import GENERATED_SPLITS
from agentgym.errors import InputError
from agentgym.questions.env import Data, Outcome, QuestionEnv
from agentgym.questions.records import Question
from agentgym.sandbox import Sandbox

_HASHED_TASKS = 16


class CodeEnv(QuestionEnv):
    """The action is Python source, bare or fenced. It earns 1.0 if it passes every test, in a sandbox.

    Args:
        data: A file or folder of HumanEval, MBPP, LiveCodeBench or standard-input problems. By default,
            tasks are generated.
        split: "train", "valid" or "test". By default "train", or all the rows of a single file.
        max_steps: The number of tries. After each that fails, the agent sees the failing public tests.
        seconds: The time limit for a test. By default 6, or 20 for MBPP.
        memory_mb: The memory limit.
        sandbox: False runs the code with no isolation, and with all your rights.
        since: Keep only the tasks whose `contest_date` is this day, such as "2025-02-01", or later.
        until: Keep only those of this day or earlier.
        render_mode: "ansi" makes `render()` return the task and the last text.
    """

    ungraded: ClassVar[dict[str, Any]] = {"feedback": ""}
    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["ansi"],
        "render_fps": 1,
        "action_help": "A command is your whole solution, as Python source.",
        "description": "Generated programming tasks, or HumanEval, MBPP, LiveCodeBench and your own files",
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int = 1,
        seconds: float | None = None,
        memory_mb: int = Sandbox.memory_mb,
        sandbox: bool = True,
        since: str | None = None,
        until: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(None, split if data is None else None, max_steps, render_mode)
        self._seconds, self._sandbox = seconds, Sandbox((GUEST,), memory_mb=memory_mb, isolate=sandbox)
        if seconds is not None:
            self._sandbox = replace(self._sandbox, seconds=seconds)
        if data is not None:
            self._set, self.split = load_tasks(data, split, since, until), split or self.split
            self.metadata |= {"splits": dict(self._set.splits), "endless": False}
        elif since or until:
            raise InputError("since and until choose among the tasks of a file, so they need data.")
        self._sandbox.probe()

    @staticmethod
    def known_splits(data: Data = None, **_: Any) -> dict[str, str] | None:
        """Each role's split, or None if only reading `data` can tell."""
        return GENERATED_SPLITS if data is None else None

    def data_hash(self) -> str:
        if self._set:
            return self._set.digest
        sample = [astuple(self._generate(self.split, number)) for number in range(_HASHED_TASKS)]
        return hashlib.sha256(ascii(sample).encode()).hexdigest()

    def check_data(self) -> list[str]:
        """A note if some tasks show all their tests."""
        shown = sum(task.hidden in ((), "[]") for task in self._tasks)
        note = f"Tasks with no hidden test, where repeating the examples earns the reward: {shown:,}."
        return [note] if shown else []

    @property
    def reference(self) -> Any:
        """Privileged: call it for the task's solution. It is absent if the data has no solutions."""
        if self._set and not any(task.answers[0] for task in self._tasks):
            raise AttributeError("The data has no solutions.")
        return self._solution

    expert_action = reference

    @property
    def _tasks(self) -> list[CodeTask]:
        return cast(list[CodeTask], list(self._set.questions.values())) if self._set else []

    def _solution(self, advice: str = "") -> str:
        return self._attempt.question.answers[0]

    def _generate(self, split: str, number: int) -> Question:
        return generator.generate(split, number)

    def _opening(self, question: Question) -> str:
        return "Give the whole solution in one ```python block."

    def _act(self, action: str) -> Outcome:
        task = cast(CodeTask, self._attempt.question)
        verdict = grade(action, task, replace(self._sandbox, seconds=self._seconds or task.seconds))
        if verdict.passed:
            return Outcome("All tests pass.", final=True, correct=True)
        last_try = len(self._attempt.turns) + 1 == self.max_steps
        text = verdict.feedback if last_try else f"{verdict.feedback}\n\nTry again."
        return Outcome(text, verdict.valid, final=last_try, info={"feedback": verdict.feedback})
