"""Playing any Gymnasium environment through text."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from agentgym.common.episodic import state_key
from agentgym.common.tasks import chosen_task, whole_number
from agentgym.common.terminal import without_codes
from agentgym.errors import EnvError, InputError, unknown
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity
from agentgym.spaces import UnicodeText, text_tuple

SPLITS = ("train", "validation", "test")
LISTED_TASKS = 200
_FRESH_TASKS = 2**29  # Keeps task seeds under 2**31, which some environments need.
_COLOUR_ONLY = (
    "Two of a TextAdapter's descriptions differ only in terminal codes, which are removed, so the agent "
    "cannot tell them apart. Have `describe` say in words what the colours mark."
)

Commands = Sequence[str] | Mapping[str, Any]


def _ended_with_reward(observation: Any, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
    return terminated and reward > 0


class TextAdapter(gym.Env[dict[str, Any], str]):
    """Gives another Gymnasium environment text observations, text commands, tasks and splits.

    Task `<split>/<n>` has the task seed `3 * n + i`, where i is 0 for train, 1 for validation and
    2 for test. The task seed fixes the start, and the seed given to `reset` the chance events after it.
    Terminal codes and control characters are removed from the task, the description and the commands.

    Args:
        env: The environment, or a function that builds one from a task seed.
        task: The goal, in words.
        describe: `describe(env, observation)` returns the text that the agent sees.
        actions: Names for the actions of a `Discrete` space in order, a mapping from command to
            action, or `actions(env, observation)` to give either at each step.
        success: `success(observation, reward, terminated, info)`. By default, ending with a
            positive reward. Success ends the episode.
        expert: `expert(env, observation)` gives a good command. It becomes `expert_action()`.
        split: "train", "validation" or "test".
        max_steps: The number of commands, valid or not, after which an episode is truncated.
        keep_reward: Use the environment's own reward. By default it is 1.0 on success, else 0.0.
        instant: Whether a step takes only microseconds, so that trainers should step it without threads.
        category: The name under which evaluations count these tasks.
        well_formed: `well_formed(command)` says whether a command that is not on offer is "impossible"
            rather than "malformed". By default, whether it was on offer earlier in the episode.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any] | Callable[[int], gym.Env[Any, Any]],
        *,
        task: str,
        describe: Callable[[Any, Any], str],
        actions: Commands | Callable[[Any, Any], Commands],
        success: Callable[[Any, float, bool, dict[str, Any]], bool] = _ended_with_reward,
        expert: Callable[[Any, Any], str] | None = None,
        split: str = "train",
        max_steps: int = 50,
        keep_reward: bool = False,
        instant: bool = False,
        category: str = "all",
        well_formed: Callable[[str], bool] | None = None,
    ) -> None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        task = without_codes(task)
        self.metadata = {
            "render_modes": [],
            "splits": {name: name for name in SPLITS},
            "endless": True,
            "instant": instant,
            "description": task,
        }
        self.observation_space = gym.spaces.Dict(
            task=UnicodeText(), text=UnicodeText(), admissible=text_tuple()
        )
        self.action_space = UnicodeText()
        self.split, self.max_steps = split, whole_number("max_steps", max_steps)
        self.task_ids = [f"{split}/{number}" for number in range(LISTED_TASKS)]
        self._build = None if isinstance(env, gym.Env) else env
        self.inner = env if isinstance(env, gym.Env) else env(SPLITS.index(split))
        self._task, self._category, self._keep_reward = task, category, keep_reward
        self._describe, self._actions, self._success, self._expert = describe, actions, success, expert
        self._commands = {} if callable(actions) else self._by_name(actions)
        self._well_formed = well_formed
        self._offered: set[str] = set()  # every command of this episode so far
        self._task_id, self._described, self._text, self._step = "", "", "", 0
        self._seen: Any = None
        self._won = self._terminated = False

    @property
    def expert_action(self) -> Callable[[], str]:
        """Call it for the expert's next command. The attribute is absent if there is no expert."""
        expert = self._expert
        if expert is None:
            raise AttributeError("This TextAdapter was given no expert.")
        return lambda: without_codes(expert(self.inner, self._seen))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        task_id = chosen_task(options)
        # Both are always drawn, so that naming the task a seed would pick gives the same episode.
        fresh_number, chance_seed = self.np_random.integers(_FRESH_TASKS, size=2).tolist()
        number = fresh_number if task_id is None else self._task_number(task_id)
        task_seed = len(SPLITS) * number + SPLITS.index(self.split)
        try:
            if self._build is not None:
                self.inner.close()
                self.inner = self._build(task_seed)
            observation, _ = self.inner.reset(seed=task_seed)
        except Exception as error:
            raise EnvError(f"The adapted environment failed to reset: {error!r}") from error
        self.inner.np_random = np.random.default_rng((task_seed, chance_seed))
        self._task_id, self._step = f"{self.split}/{number}", 0
        self._won = self._terminated = False
        self._offered.clear()
        self._look(observation)
        return self._observation(self._text), self._info()

    def step(self, action: str) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if not self._task_id:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._step += 1
        command = without_codes(action).strip()
        reason = self._why_refused(command)
        reward, cut_off = (0.0, False) if reason else self._perform(command)
        text = f"Nothing happens.\n{self._text}" if reason else self._text
        truncated = not self._terminated and (cut_off or self._step >= self.max_steps)
        return self._observation(text), reward, self._terminated, truncated, self._info() | validity(reason)

    def close(self) -> None:
        self.inner.close()

    def _why_refused(self, command: str) -> str:
        if command in self._commands:
            return IMPOSSIBLE if self._terminated else ""
        known = self._well_formed(command) if self._well_formed else command in self._offered
        return IMPOSSIBLE if known else MALFORMED

    def _perform(self, command: str) -> tuple[float, bool]:
        """Step the inner environment. Returns the reward, and whether the episode was truncated."""
        try:
            observation, reward, terminated, truncated, info = self.inner.step(self._commands[command])
        except Exception as error:
            raise EnvError(f"The adapted environment failed on {command!r}: {error!r}") from error
        self._won = bool(self._success(observation, float(reward), terminated, info))
        self._terminated = bool(terminated) or self._won
        self._look(observation)
        return float(reward if self._keep_reward else self._won), bool(truncated)

    def _look(self, observation: Any) -> None:
        described = self._describe(self.inner, observation)
        text = without_codes(described)
        if text == self._text and described != self._described:
            warnings.warn(_COLOUR_ONLY, stacklevel=1)
        self._seen, self._described, self._text = observation, described, text
        if callable(self._actions):
            self._commands = self._by_name(self._actions(self.inner, observation))
        self._offered.update(self._commands)

    def _by_name(self, commands: Commands) -> dict[str, Any]:
        space = self.inner.action_space
        if isinstance(commands, Mapping):
            named = dict(commands)
        elif isinstance(space, gym.spaces.Discrete) and len(set(commands)) == len(commands) == space.n:
            named = {name: action for action, name in enumerate(commands, start=int(space.start))}
        else:
            raise InputError(
                f"actions must name each action of a Discrete space once, or map commands to actions. "
                f"The space is {space}, and actions is {commands!r}."
            )
        for name in named:
            if not isinstance(name, str) or not name or name != name.strip():
                raise InputError(f"A command must be a string with no white space around it, not {name!r}.")
        plain = {without_codes(name).strip(): action for name, action in named.items()}
        if len(plain) < len(named) or "" in plain:
            raise InputError(f"Without their terminal codes, some of {list(named)} are the same or empty.")
        return plain

    def _task_number(self, task_id: object) -> int:
        match = re.fullmatch(rf"{self.split}/(0|[1-9][0-9]{{0,17}})", str(task_id))
        if not match:
            raise InputError(f"Unknown task id {task_id!r}. Ids in this split look like '{self.split}/7'.")
        return int(match[1])

    def _observation(self, text: str) -> dict[str, Any]:
        return {"task": self._task, "text": text, "admissible": tuple(self._commands)}

    def _info(self) -> dict[str, Any]:
        return {
            "task_id": self._task_id,
            "category": self._category,
            "success": self._won,
            "step": self._step,
            "state_key": state_key(self._text, *self._commands),
        }
