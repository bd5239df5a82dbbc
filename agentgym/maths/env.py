"""Problems with an answer that can be checked."""

import re
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from agentgym.maths import generator
from agentgym.questions.env import AnswerEnv, Columns, Data, Observation, Outcome
from agentgym.questions.fields.pictures import pixels
from agentgym.questions.grading.maths import grade, shared_form
from agentgym.questions.records import Question
from agentgym.spaces import Frames, UnicodeText


class MathEnv(AnswerEnv):
    """Problems with a checkable answer. The action is the answer, and a right one earns 1.0.

    Args:
        data: A question file, a folder, or a set's name such as "gsm8k". By default, problems are generated.
        split: "train", "valid" or "test". By default "train", or all the rows of a single file.
        max_steps: The number of replies allowed. Only a reply with no answer in it may be tried again.
        render_mode: "ansi" makes `render()` return the problem and the last text.
        columns: The roles of the file's columns, as in "question:Frage,answer:Antwort". By default, by name.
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
        max_steps: int = 1,
        render_mode: str | None = None,
        columns: Columns = None,
    ) -> None:
        super().__init__(data, split, max_steps, render_mode, columns)
        self._images: tuple[np.ndarray, ...] = ()
        if self._set and self._set.has_pictures:
            self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), images=Frames())
        self.metadata["instant"] = data is None  # whole numbers are compared without the grader's process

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
        verdict = grade(action, self._attempt.question)
        if not (verdict.answer or verdict.timed_out):
            return self._unanswered()
        return self._graded(verdict.correct, timed_out=verdict.timed_out, answer=shared_form(verdict.answer))

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observation, info = super()._observe()
        if self._set and self._set.has_pictures:  # they are part of the task, so a second try has them too
            observation["images"] = tuple(image.copy() for image in self._images)
        return observation, info
