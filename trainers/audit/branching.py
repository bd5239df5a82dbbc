"""The true advantage of a step, Q(s, a) - V(s), estimated by playing on from checked copies of its state."""

import copy
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from agentgym.errors import EnvError, InputError, explaining
from trainers.audit.settings import AuditSettings
from trainers.data.records import Step, Trajectory
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, Episode, OnRound
from wrappers import Chat


@dataclass(frozen=True)
class State:
    """An episode as it stood before one of its steps."""

    episode: Episode  # a copy, which is never played
    rollout: Trajectory  # how the original went on

    @property
    def step(self) -> Step:
        return self.rollout.steps[len(self.episode.trajectory.steps)]

    def branch(self, seed: str) -> Episode:
        """A copy to play on. The policy's random generator and the environment's are reseeded."""
        rng = random.Random(seed)
        return _copy_episode(self.episode, rng, copy_env(self.episode.chat, rng))

    def repeats(self, seed: str | None = None) -> bool:
        """Whether the step does on a copy what it did in the original. A `seed` reseeds the copy."""
        chat = copy_env(self.episode.chat, None if seed is None else random.Random(seed))
        _, reward, terminated, _, info = chat.step(self.step.reply)
        later = self.rollout.steps[len(self.episode.trajectory.steps) + 1 :]
        if later:
            same_state = later[0].state_key == str(info.get("state_key", ""))
            same = same_state and later[0].observation == chat.observation["text"]
        else:
            same = self.rollout.last_observation == chat.observation["text"]
        ended = not later and self.rollout.ending == "terminated"
        return same and (float(reward), bool(terminated)) == (self.step.reward, ended)


class Copier:
    """Plays as `agent` does, and copies each state of the rollouts whose index in the group is chosen."""

    def __init__(self, agent: ModelAgent, members: Collection[int]) -> None:
        self.encoder = agent.encoder
        self.states: list[State] = []
        self._agent, self._members = agent, members

    def act(self, episodes: Sequence[Episode]) -> list[Step | None]:
        steps = self._agent.act(episodes)
        self.states += [
            State(_copy_episode(episode, episode.rng, copy_env(episode.chat)), episode.trajectory)
            for episode, step in zip(episodes, steps, strict=True)
            if step and episode.member in self._members
        ]
        return steps

    def finish(self, episode: Episode) -> None:
        self._agent.finish(episode)


def true_advantages(
    episodes: Sequence[Sequence[State]],
    collector: Collector,
    agent: ModelAgent,
    settings: AuditSettings,
    on_round: OnRound,
) -> np.ndarray:
    """[steps, branches]: for each state of each episode, estimates that are independent of one another.

    Where every step is deterministic, Q is the reward plus the next state's V, which halves the work.
    """
    states = [state for episode in episodes for state in episode]
    stochastic = not all(state.repeats(f"{number}") for number, state in enumerate(states))
    starts = list(product((False, True) if stochastic else (False,), states, range(settings.branches)))
    played: list[Trajectory] = []

    def start(number: int) -> Episode:
        takes_the_step, state, _ = starts[number]
        episode = state.branch(f"{state.rollout.task.seed}/{number}")
        if takes_the_step:
            collector.advance(episode, replace(state.step), agent.encoder)
        played.append(episode.trajectory)
        return episode

    collector.play_on(agent, map(start, range(len(starts))), len(starts), on_round)
    if errors := [rollout.error for rollout in played if rollout.error]:
        raise EnvError(f"{len(errors)} of {len(played)} branches ended in an error. The first: {errors[0]}")
    returns = [
        _discounted(rollout.steps[len(state.episode.trajectory.steps) :], settings.gamma)
        for (_, state, _), rollout in zip(starts, played, strict=True)
    ]
    values, *action_values = np.reshape(returns, (-1, len(states), settings.branches))
    if action_values:
        return action_values[0] - values
    next_values = np.roll(values, -1, axis=0)
    next_values[np.cumsum(list(map(len, episodes))) - 1] = 0
    rewards = np.array([_discounted([state.step], settings.gamma) for state in states])
    return rewards[:, None] + settings.gamma * next_values - values


def _discounted(steps: Sequence[Step], gamma: float) -> float:
    """The discounted return, without penalties: those shape training and are not part of the task."""
    return sum(gamma**delay * step.unpenalised_reward for delay, step in enumerate(steps))


def copy_env(chat: Chat, rng: random.Random | None = None) -> Chat:
    """A deep copy. With `rng`, every random generator inside the copy is seeded anew from it."""
    copied: dict[int, Any] = {}
    with explaining(partial(_fails, "copy.deepcopy"), Exception):
        twin = copy.deepcopy(chat, copied)
    if twin.unwrapped is chat.unwrapped:
        raise cannot_copy("copy.deepcopy gives the same object back")
    if rng:
        for value in copied.values():
            _reseed(value, rng)
    return twin


def check_copies(states: Sequence[State]) -> None:
    """Raise unless each copy repeats its step. One that shares state with its original will not."""
    for state in states:
        with explaining(partial(_fails, "a copy's step"), Exception):
            faithful = state.repeats()
        if not faithful:
            raise cannot_copy(
                f"a copy of task {state.rollout.task.task_id!r} did not go on as the original had. "
                "Its state and its random generator (self.np_random) must be inside the object"
            )


def cannot_copy(cause: str) -> InputError:
    return InputError(
        f"The audit branches from copies of the environment, and this one cannot be copied: {cause}. "
        "A __deepcopy__ method can say how it is done."
    )


def _fails(work: str, error: Exception) -> InputError:
    """Whatever holds a lock, a socket or a process fails in its own way."""
    return cannot_copy(f"{work} fails with {type(error).__name__}: {error}")


def _copy_episode(episode: Episode, rng: random.Random, chat: Chat) -> Episode:
    trajectory = replace(episode.trajectory, steps=list(episode.trajectory.steps))
    return replace(episode, chat=chat, trajectory=trajectory, rng=rng)


def _reseed(value: Any, rng: random.Random) -> None:
    if isinstance(value, random.Random | np.random.RandomState):
        value.seed(rng.getrandbits(32))
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = type(value.bit_generator)(rng.getrandbits(32)).state
