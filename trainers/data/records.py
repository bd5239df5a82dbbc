"""The records of a rollout. Plain data, so it can be stored, replayed or sent to another process."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agentgym.video.records import Clip

if TYPE_CHECKING:
    from torch import Tensor

Tokens = tuple[int, ...]
Span = tuple[int, int]
StopReason = Literal["end", "stop_string", "length"]
Ending = Literal["terminated", "max_steps", "invalid_streak", "context_full", "error"]
Author = Literal["policy", "demonstrator", "noise"]

NUMBER_PREFIX = "env/"  # of an environment's own numbers, among a run's metrics


@dataclass(frozen=True)
class Task:
    """A task id and a seed fix an episode. The rollouts of a group share both."""

    task_id: str
    seed: int
    hint: str = ""  # shown to the policy in a block; never set in evaluation


@dataclass(frozen=True)
class Media:
    """An image, a video or a sound in a context. The steps that were given it share this record."""

    kind: Literal["image", "video", "audio"]  # a video may have its sound in it
    key: str  # a hash of the pixels, times and samples
    size: tuple[int, int]  # width and height
    token: int  # the id of its first placeholder
    length: int  # how many tokens lie from its first placeholder to its last
    data: bytes = field(default=b"", compare=False, repr=False)  # an image, as a PNG file
    clip: Clip | None = field(default=None, compare=False, repr=False)  # a video or a sound


@dataclass
class Step:
    """One reply and its result. Training reads `ids`; `reply` is their text and is never tokenised again.

    In `reply`, reasoning lies in `<think>...</think>`, however the model and its chat template mark it.
    """

    reply: str
    context: Tokens = ()  # the prompt's token ids
    ids: Tokens = ()  # the reply's
    logprobs: tuple[float, ...] | None = None  # the sampler's; None where no model chose the reply
    allowed: tuple[Tokens, ...] | None = None  # under constrained decoding, the choices at each token
    media: tuple[Media, ...] = ()  # the images and clips in `context`, in order
    version: int = 0  # how many updates the sampler's weights had had
    stop_reason: StopReason = "end"
    author: Author = "policy"  # who chose the reply; noise is a mistake injected into a demonstration
    # The collector fills in the rest.
    observation: str = ""
    state_key: str = ""  # of the state that the reply was given in
    action: str = ""
    spans: dict[str, Span] = field(default_factory=dict)  # "reasoning" and "action", as ranges of `ids`
    reward: float = 0.0
    penalty: float = 0.0  # what was taken from `reward` because the action was wasted
    valid: bool = True
    feedback: str = field(default="", kw_only=True)  # the environment's `info["feedback"]` on this reply
    # The algorithm's credit: a number or [tokens], and None for a step that is not trained on.
    advantage: "float | Tensor | None" = field(default=None, kw_only=True, compare=False, repr=False)
    traces: "dict[str, Tensor]" = field(default_factory=dict, kw_only=True, compare=False, repr=False)

    @property
    def unpenalised_reward(self) -> float:
        return self.reward + self.penalty

    @property
    def wasted(self) -> bool:
        """Whether the action was invalid or penalised."""
        return bool(self.penalty) or not self.valid


@dataclass
class RemoteStep(Step):
    """An endpoint's reply. It has no ids, only the server's counts of them, if it gave any."""

    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    reasoning: str = ""  # what the server gave apart from the reply
    failure: str = ""  # why the reply is empty, if the server said
    changes: tuple[str, ...] = ()  # how the request departed from the settings
    prompt_cut: bool = False  # the server seems to have read only part of the prompt


@dataclass
class Trajectory:
    """One rollout: the steps of an episode, and how it ended."""

    task: Task
    category: str = ""
    steps: list[Step] = field(default_factory=list)
    success: bool = False
    ending: Ending | None = None
    error: str | None = None
    grader_timed_out: bool = False
    answer: str = ""  # to a question, in the form that equal answers share
    reward_parts: dict[str, float] = field(default_factory=dict)  # unweighted, where the reward has parts
    instruction: str = ""  # the task in words
    last_observation: str = ""  # what followed the last step
    success_inferred: bool = False  # from the return, as the environment did not say
    metrics: dict[str, float] = field(default_factory=dict)  # the last value of each number in `info`

    @property
    def reward(self) -> float:
        return sum(step.reward for step in self.steps)

    @property
    def reply_lengths(self) -> list[int]:
        return [len(step.ids) for step in self.steps]


@dataclass
class Group:
    """The rollouts of one task."""

    task: Task
    trajectories: list[Trajectory]

    @property
    def completed(self) -> list[Trajectory]:
        """The rollouts that count in baselines and losses: those with steps and no environment error."""
        return [trajectory for trajectory in self.trajectories if trajectory.steps and not trajectory.error]

    survivors = completed  # its older name


def steps_of(rollouts: Iterable[Trajectory]) -> list[Step]:
    """Every step, rollout after rollout."""
    return [step for rollout in rollouts for step in rollout.steps]
