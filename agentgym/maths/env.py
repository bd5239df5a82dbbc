"""Problems with an answer that can be checked."""

import re
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from agentgym.common.tags import after_reasoning, first_pair
from agentgym.maths import generator
from agentgym.questions.env import AnswerEnv, Columns, Data, Observation, Outcome
from agentgym.questions.fields.pictures import pixels
from agentgym.questions.grading.maths import grade, shared_form
from agentgym.questions.records import Question
from agentgym.sandbox.client import python_tool
from agentgym.spaces import Frames, UnicodeText

_STEPS_WITH_PYTHON = 8
_TAGS = ("python", "answer")
_PYTHON_HELP = "<python>code</python> runs a Python program, with numpy and sympy, and shows what it prints."


class MathEnv(AnswerEnv):
    """Problems with a checkable answer. The action is the answer, and a right one earns 1.0.

    Args:
        data: A question file, a folder, or a set's name such as "gsm8k". By default, problems are generated.
        split: "train", "valid" or "test". By default "train", or all the rows of a single file.
        max_steps: The number of replies allowed: by default 1, or 8 with `python`. An answer is the last.
        render_mode: "ansi" makes `render()` return the problem and the last text.
        columns: The roles of the file's columns, as in "question:Frage,answer:Antwort". By default, by name.
        python: Allow `<python>code</python>`, which runs in a sandbox and shows what it prints.
        sandbox: False runs that code with no isolation, and with all your rights.
    """

    kind = "math"
    ungraded: ClassVar[dict[str, Any]] = {"timed_out": False, "answer": ""}
    metadata: dict[str, Any] = {  # noqa: RUF012
        **AnswerEnv.metadata,
        "keywords": (),  # a scratch tokenizer needs only its numbers kept apart
        "description": "Generated multi-step problems, or GSM8K, MATH-500 and your own files",
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int | None = None,
        render_mode: str | None = None,
        columns: Columns = None,
        python: bool = False,
        sandbox: bool = True,
    ) -> None:
        self._sandbox = python_tool(python, sandbox)
        if max_steps is None:
            max_steps = _STEPS_WITH_PYTHON if python else 1
        super().__init__(data, split, max_steps, render_mode, columns)
        self._images: tuple[np.ndarray, ...] = ()
        if self._set and self._set.has_pictures:
            self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), images=Frames())
        self.metadata["instant"] = data is None  # whole numbers are compared without the grader's process
        if python:
            self.metadata |= {"instant": False, "action_tags": _TAGS, "action_help": _PYTHON_HELP}

    def expert_action(self, advice: str = "") -> str:
        """The gold answer. `advice` is ignored."""
        return f"<answer>{self.reference()}</answer>" if self._sandbox else self.reference()

    def hint(self) -> str:
        """Privileged: a strategy for the problem, with none of its numbers."""
        if self._set:
            return "Write down what is known and what is asked. Take one step at a time, and check each."
        signs = re.findall(r" ([-+*/]) ", self._attempt.question.solution)
        return f"First {', then '.join(generator.OPERATIONS[sign] for sign in signs)}."

    def _generate(self, split: str, number: int) -> Question:
        return generator.generate(split, number)

    def _opening(self, question: Question) -> str:
        self._images = tuple(map(pixels, question.pictures))
        return "Give the letter of the right option." if question.options else "Give the final answer."

    def _act(self, action: str) -> Outcome:
        reply = after_reasoning(action)
        if self._sandbox and (pair := first_pair(reply, _TAGS, 0, len(reply))) and pair[0] == "python":
            return Outcome(self._sandbox.python(reply[pair[1].end() : pair[2].start()]))
        verdict = grade(action, self._attempt.question)
        if not (verdict.answer or verdict.timed_out):
            return self._unanswered()
        return self._graded(verdict.correct, timed_out=verdict.timed_out, answer=shared_form(verdict.answer))

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observation, info = super()._observe()
        if self._set and self._set.has_pictures:  # they are part of the task, so a second try has them too
            observation["images"] = tuple(image.copy() for image in self._images)
        return observation, info
