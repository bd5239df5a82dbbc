"""Supervised training: cross-entropy on the replies of the expert, of recorded episodes or of a chat file."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import wrappers
from agentgym.errors import InputError
from trainers.algorithms.base import Aggregation, Algorithm, completed_rollouts
from trainers.algorithms.run import Run
from trainers.chats.dataset import ChatDataset
from trainers.config.settings import CountOrZero, Share
from trainers.data.records import Group, Task, Trajectory
from trainers.modeling.encoding import Block
from trainers.modeling.packing import Sample
from trainers.modeling.vocabulary import lacking_tokens
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Agent
from trainers.rollout.demonstrations import USUAL_BLOCKS, Demonstrator
from trainers.rollout.environments import env_attribute
from trainers.rollout.renaming import name_tokens, renamed
from trainers.rollout.tasks import in_epochs, training_tasks


@dataclass
class _Material:
    """All that a run reads at its start."""

    chats: ChatDataset | None = None
    tasks: list[Task] = field(default_factory=list)  # the recorded ones, or the expert's budget
    names: list[list[int]] = field(default_factory=list)  # the tokens that may be swapped, by kind


@dataclass
class Sft(Algorithm):
    """The settings of supervised training."""

    aggregation: Aggregation = "token"
    """What counts equally in the loss."""
    episodes: str = ""
    """A file from wrappers.Record, whose successful episodes are imitated in place of the expert."""
    chats: str = ""
    """A file of conversations, as from `agentgym export`, to imitate in place of the expert."""
    noise: Share = 0.0
    """Share of the expert's steps replaced by a mistake. The recovery is learnt, and the mistake is not."""
    blocks: Share = 0.0
    """Share of episodes in which the expert is shown, and follows, a hindsight, answer or hint block."""
    block_kinds: tuple[Block, ...] = USUAL_BLOCKS
    """What such a block is drawn from. A kind that is listed twice is shown twice as often."""
    demonstrations: CountOrZero = 0
    """A budget: the expert plays this many tasks, which are then gone through again. 0 sets no limit."""
    rename: Share = 0.0
    """Share of episodes in which the names of things are swapped at random, anew on each pass."""
    add_tokens: bool = False
    """Add the environment's action tokens, such as JARVIS-VLA's, to a model that lacks them."""

    compares_rollouts: ClassVar[bool] = False

    def advantages(self, rollouts: list[Trajectory]) -> list[list[float]]:
        """1 for a step to imitate, and 0 for an injected mistake or an invalid step."""
        return [
            [float(step.author != "noise" and step.valid) for step in rollout.steps] for rollout in rollouts
        ]

    def start(self, run: Run) -> None:
        super().start(run)
        self._material, tokenizer = _Material(), run.scorer.policy.tokenizer
        if self.blocks and not self.block_kinds:
            raise InputError("algorithm.blocks needs at least one kind in algorithm.block_kinds.")
        if self.rename:
            self._material.names = name_tokens(run.env.metadata.get("interchangeable", ()), tokenizer)
        spelt_out = lacking_tokens(tokenizer, run.env)
        if spelt_out and not self.add_tokens and run.config.model != "scratch":
            run.say(
                f"Note: this model spells out {len(spelt_out)} action tokens, such as {spelt_out[0]}, "
                "so its replies are long. --algorithm.add-tokens makes each one token."
            )
        if self.chats:
            self._material.chats = self._read_chats()
        elif self.episodes:
            self._material.tasks = list(_read_recordings(self.episodes))
        else:
            env_attribute(run.env, "expert_action", "The expert")
            # A task and its seed fix a demonstration, mistakes and blocks included.
            self._material.tasks = training_tasks(run.env, run.config.seed, 0, self.demonstrations)
        if self.episodes and (self.noise or self.blocks):
            raise InputError("algorithm.noise and algorithm.blocks need the expert, not algorithm.episodes.")

    def samples(self, groups: list[Group]) -> list[Sample]:
        if not self.rename:
            return super().samples(groups)
        rng = self.run.rng("rename")
        rollouts = [
            renamed(rollout, self._material.names, rng) if rng.random() < self.rename else rollout
            for rollout in completed_rollouts(groups)
        ]
        return self.weigh(rollouts, self.advantages(rollouts))

    def agent(self, policy: ModelAgent) -> Agent:
        if self.demonstrations and (self.chats or self.episodes):
            raise InputError("algorithm.demonstrations limits the expert, so it cannot go with a file.")
        if not self.episodes:
            return Demonstrator(policy.encoder, policy.max_context, self.noise, self.blocks, self.block_kinds)
        return Demonstrator(policy.encoder, policy.max_context, recordings=_read_recordings(self.episodes))

    def choose_tasks(self, fresh: list[Task]) -> list[Task]:
        material, seed, start = self._material, self.run.config.seed, (self.run.update - 1) * len(fresh)
        if material.chats:
            return material.chats.tasks(seed, start, len(fresh))
        if self.demonstrations:
            return in_epochs(material.tasks, seed, range(start, start + len(fresh)))
        if self.episodes:
            return random.Random(fresh[0].seed).sample(material.tasks, min(len(fresh), len(material.tasks)))
        return fresh

    def written_rollouts(self, tasks: list[Task]) -> list[Group]:
        return list(map(self._material.chats.group, tasks)) if self._material.chats else []

    def state(self) -> dict[str, Any]:
        return {"chats": self._material.chats.hash} if self._material.chats else {}

    def load_state(self, state: dict[str, Any]) -> None:
        if self.chats and state != self.state():
            raise InputError(f"{self.chats} has changed since this run started, so it cannot be resumed.")

    def _read_chats(self) -> ChatDataset:
        config = self.run.config
        if self.episodes or self.noise or self.blocks or config.rollout.overlap:
            raise InputError(
                "With algorithm.chats nothing is played, so it cannot go with algorithm.episodes, "
                "algorithm.noise, algorithm.blocks or rollout.overlap."
            )
        limit = config.sampling.max_context
        room = min(limit, self.run.scorer.policy.max_context or limit)
        lessons = ChatDataset(Path(self.chats).expanduser(), self.run.encoder, room, config.chat.reasoning)
        passes = config.updates * config.rollout.tasks / len(lessons)
        self.run.say(f"{len(lessons)} conversations, which this run goes through {passes:.3g} times.")
        if lessons.left_out:
            self.run.say(f"Note: {lessons.left_out} more are failures or have no reply to learn.")
        if lessons.unlearnt_reasoning:
            cause = "the chat template closes the block" if config.chat.reasoning else "chat.reasoning is off"
            self.run.say(f"Note: {lessons.unlearnt_reasoning} replies lose their reasoning, as {cause}.")
        return lessons


def _read_recordings(file: str) -> dict[Task, list[wrappers.Episode]]:
    recordings: dict[Task, list[wrappers.Episode]] = {}
    for episode in wrappers.read_episodes(Path(file)):
        if episode.success:
            recordings.setdefault(Task(episode.task_id, episode.seed or 0), []).append(episode)
    if not recordings:
        raise InputError(f"{file} holds no successful episode to imitate.")
    return recordings
