"""Questions and passages, whatever file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentgym.common.episodic import Shared


@dataclass(frozen=True, slots=True)
class Passage:
    id: str
    title: str
    text: str

    @property
    def contents(self) -> str:
        """Search-R1's form: the title in quotes, a newline, the text."""
        return f'"{self.title}"\n{self.text}'


@dataclass(frozen=True, slots=True)
class Picture:
    source: bytes | Path = field(repr=False)  # an image file, or its contents
    digest: str


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str
    answers: tuple[str, ...]  # any one is right; for multiple choice, the option's letter
    category: str = ""
    options: tuple[str, ...] = ()  # A, B, C and so on
    solution: str = ""  # worked steps, which no prompt may show
    context: str = ""  # shown above the text: instructions, a passage, a table, earlier turns
    pictures: tuple[Picture, ...] = ()


@dataclass(frozen=True, slots=True)
class Media:
    """A question's files, as its row names them."""

    folder: Path  # of the question file
    picture: str  # a video or a still image
    sound: str = ""  # takes the place of the video's own
    interval: tuple[float, float] | None = None  # in seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipQuestion(Question):
    media: Media
    instructions: str = ""


@dataclass(frozen=True, eq=False)
class QuestionSet(Shared):
    """The tasks of one split. Environments share it, so copying an environment does not copy it."""

    questions: Mapping[str, Question]  # by id, in file order
    digest: str
    splits: Mapping[str, str] = field(default_factory=dict)  # by role: train, validation, test
    passages: tuple[Passage, ...] = ()  # those that the file carries beside its questions
    unshown: tuple[str, ...] = ()  # columns that are neither shown nor the gold, id, category or solution
    has_pictures: bool = False  # in any split of its file
