"""`agentgym/Prompts-v0`: a task made of prompts, a reward function and Python tools."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium
from gymnasium import spaces

from agentgym.common.episodic import checked_render_mode, started, state_key
from agentgym.common.tasks import chosen_task, whole_number
from agentgym.common.tool_calls import ToolCall, find_calls, without_calls
from agentgym.errors import EnvError, InputError
from agentgym.prompts.dataset import Prompt, demonstration, load_prompts
from agentgym.prompts.functions import call, functions_in
from agentgym.prompts.rewards import Played, Reward
from agentgym.prompts.tools import Tool, methods_of, run_call, toolbox
from agentgym.readers.cells import first
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity
from agentgym.sandbox.client import python_tool
from agentgym.spaces import UnicodeText

Observation = dict[str, Any]

_STEPS_WITH_TOOLS = 8
_GOLD_COLUMNS = ("reference", "answer", "solution", "ground_truth")


@dataclass
class _Episode:
    task_id: str
    prompt: Prompt
    played: Played
    steps: int = 0
    success: bool = False
    over: bool = False
    numbers: dict[str, float] = field(default_factory=dict)  # for `info`


class PromptsEnv(gymnasium.Env[Observation, str]):
    """The agent replies to a prompt, after any calls to tools, and the user's function gives the reward.

    Args:
        data: A file, a folder of split files, or a list of dicts. Each row has a `prompt`: text or messages.
        reward: A function or `module:name`. Of a list of them, the values are added.
        tools: Functions or their `module:name`. A class is made anew for each episode, and its public
            methods are the tools.
        split: A name in the `split` column, or with no such column "train", "valid" or "test", by a hash.
            By default every row is a task.
        max_steps: The most replies in an episode: by default 1, or 8 with tools.
        success_at: An episode is a success if the first reward function gives at least this.
        threads: Run slow tools and rewards side by side. They must then be safe to call from any thread.
        render_mode: "ansi" for the conversation as text.
        python: Add the tool `python`, which runs the agent's code in a sandbox.
        sandbox: False runs that code with no isolation, and with all your rights.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["ansi"],
        "render_fps": 1,
        "description": "Your own prompts, reward function and tools",
    }

    def __init__(
        self,
        data: Any = None,
        reward: Any = None,
        tools: Any = (),
        split: str | None = None,
        max_steps: int | None = None,
        success_at: float = 1.0,
        threads: bool = False,
        render_mode: str | None = None,
        python: bool = False,
        sandbox: bool = True,
    ) -> None:
        if data is None or reward is None or reward == []:
            raise InputError(
                "Prompts-v0 needs data, a file or list of rows that have a `prompt`, and reward, a function: "
                "--env-arg data=prompts.jsonl --env-arg reward=module:name"
            )
        if isinstance(success_at, bool) or not isinstance(success_at, int | float):
            raise InputError(f"success_at must be a number, not {success_at!r}.")
        self.render_mode = checked_render_mode(render_mode, "ansi")
        self._set, self._success_at = load_prompts(data, split), success_at
        self._rewards = [Reward(function, self._set.columns) for function in functions_in(reward, "reward")]
        given = functions_in(tools or (), "tools")
        if tool := python_tool(python, sandbox):
            given.append(tool.python)
        self._functions = [function for function in given if not inspect.isclass(function)]
        self._classes = [function for function in given if inspect.isclass(function)]
        if len(self._classes) > 1:
            raise InputError("tools may have one class, beside any number of functions.")
        _, self._tools = self._new_tools()
        usual_steps = _STEPS_WITH_TOOLS if self._tools else 1
        self.max_steps = whole_number("max_steps", usual_steps if max_steps is None else max_steps)
        self.action_space = UnicodeText()
        messages = spaces.Sequence(spaces.Dict(role=UnicodeText(), content=UnicodeText()))
        self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), messages=messages)
        deciding = self._rewards[0].name + " (or the next that applies)" * (len(self._rewards) > 1)
        self.metadata = {
            **self.metadata,
            "splits": self._set.splits,
            "instant": not threads,  # signals and sqlite3 connections work only on the thread that made them
            "own_thread": threads,  # an object of a tool class may hold such a connection too
            "reads_ids": True,  # the collector calls note_sample
            "tools": [tool.schema for tool in self._tools.values()],
            "success_rule": f"A success is {success_at:g} or more from {deciding}.",
        }
        self._started: _Episode | None = None

    @cached_property
    def task_ids(self) -> list[str]:
        """The rows' `task_id` or `id`, or else their positions in the data, from 0."""
        return list(self._set.prompts)

    def data_hash(self) -> str:
        return self._set.digest

    def check_data(self) -> list[str]:
        """A note if only some rows have a demonstration."""
        lacking = sum(not demonstration(prompt) for prompt in self._set.prompts.values())
        note = f"There is no `completion` in {lacking} of the rows, so sft learns nothing from them."
        return [note] if lacking and "completion" in self._set.columns else []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._started, task_id = None, chosen_task(options)
        if task_id is None:
            task_id = self.task_ids[self.np_random.integers(len(self.task_ids))]
        if task_id not in self._set.prompts:
            raise InputError(f"Unknown task id {task_id!r}. The first of this split is {self.task_ids[0]!r}.")
        prompt = self._set.prompts[task_id]
        played = Played(prompt.columns, [dict(message) for message in prompt.messages], bool(self._tools))
        if self._classes:
            played.environment, self._tools = self._new_tools()
            if greeting := _start(played.environment, copy.deepcopy(prompt.columns)):
                played.opening[-1]["content"] += greeting
        self._started = _Episode(task_id, prompt, played)
        return self._observe(played.opening, played.opening[-1]["content"])

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        episode = started(self._started)
        if not isinstance(action, str):
            raise InputError(f"An action is a reply, as a string, not {action!r}.")
        if episode.over:  # there is no second try
            observation, info = self._observe([], "The episode is over.")
            return observation, 0.0, True, False, info | validity(IMPOSSIBLE)
        episode.steps += 1
        calls = find_calls(action, self._tools) if self._tools else []
        episode.over = not calls or episode.steps >= self.max_steps
        if calls:
            results, reason = self._run(action, calls, episode)
            observation, info = self._observe(results, "\n".join(result["content"] for result in results))
            return observation, 0.0, False, episode.over, info | validity(reason)
        episode.played.turns.append({"role": "assistant", "content": action})
        reward = self._reward(episode)
        observation, info = self._observe([], "")
        return observation, reward, True, False, info | validity("" if action.strip() else MALFORMED)

    def render(self) -> Any:
        played = started(self._started).played
        lines = (f"{turn['role']}: {turn['content']}" for turn in played.opening + played.turns)
        return "\n".join(lines) if self.render_mode else None

    def note_sample(self, ids: Sequence[int], updates: int) -> None:
        """Take the token ids of the next reply, which some of TRL's reward functions read."""
        played = started(self._started).played
        played.ids, played.updates = [*(played.ids or ()), *ids], updates

    @property
    def reference(self) -> Any:
        """Privileged: call it for the row's gold answer. It is absent if no column holds one."""
        if not self._set.columns & {*_GOLD_COLUMNS, "completion"}:
            raise AttributeError(f"The data has none of the columns {', '.join(_GOLD_COLUMNS)}.")
        return self._reference

    @property
    def expert_action(self) -> Any:
        """Privileged: call it for the next reply in the row's `completion`. It is absent without one."""
        if "completion" not in self._set.columns:
            raise AttributeError("The data has no `completion` column.")
        return self._expert_action

    def _reference(self) -> str:
        prompt = started(self._started).prompt
        gold = first(prompt.columns, _GOLD_COLUMNS)
        return "\n".join(demonstration(prompt)) if gold is None else str(gold)

    def _expert_action(self, advice: str = "") -> str:
        """The demonstration's first reply that has not been given yet, so that a mistake skips none."""
        episode = started(self._started)
        replies = demonstration(episode.prompt)
        made = (turn["tool_calls"] for turn in episode.played.turns if "tool_calls" in turn)
        for reply in replies:
            if _listed(find_calls(reply, self._tools)) not in made:  # each search goes on from the last
                return reply
        return ""

    def _new_tools(self) -> tuple[object, dict[str, Tool]]:
        if not self._classes:
            return None, toolbox(self._functions)
        try:
            instance = self._classes[0]()
        except Exception as error:
            raise EnvError(f"{self._classes[0].__name__}() failed: {error!r}") from error
        return instance, toolbox(self._functions + methods_of(instance))

    def _run(self, reply: str, calls: list[ToolCall], episode: _Episode) -> tuple[list[dict[str, Any]], str]:
        """The results as messages, and why a call was invalid, if one was."""
        results = [run_call(tool_call, self._tools) for tool_call in calls]
        messages = [
            {"role": "tool", "name": tool_call.name, "content": result.text}
            for tool_call, result in zip(calls, results, strict=True)
        ]
        said = {"role": "assistant", "content": without_calls(reply, calls), "tool_calls": _listed(calls)}
        episode.played.turns += [said, *messages]
        for name, count in (
            ("tool_calls", len(calls)),
            ("tool_errors", sum(result.failed for result in results)),
        ):
            episode.numbers[name] = episode.numbers.get(name, 0) + count
        return messages, next((result.reason for result in results if result.reason), "")

    def _reward(self, episode: _Episode) -> float:
        values = [reward(episode.played) for reward in self._rewards]
        given = [
            (reward.name, value)
            for reward, value in zip(self._rewards, values, strict=True)
            if value is not None
        ]
        if not given:
            raise EnvError(f"Every reward function returned None for task {episode.task_id!r}.")
        episode.success = given[0][1] >= self._success_at
        parts = {f"reward_{name}": value for name, value in given} if len(values) > 1 else {}
        episode.numbers |= parts | episode.played.metrics
        return sum(value for _, value in given)

    def _observe(self, new: list[dict[str, Any]], text: str) -> tuple[Observation, dict[str, Any]]:
        episode = started(self._started)
        played = episode.played
        messages = tuple({"role": message["role"], "content": message["content"]} for message in new)
        info = {
            **({"tool_calls": 0, "tool_errors": 0} if self._tools else {}),
            **episode.numbers,
            "task_id": episode.task_id,
            "category": str(episode.prompt.columns.get("category") or "all"),
            "success": episode.success,
            "step": episode.steps,
            "state_key": state_key(*(turn["content"] for turn in played.opening), *map(repr, played.turns)),
        }
        return {"task": played.opening[-1]["content"], "text": text, "messages": messages}, info


def _listed(calls: list[ToolCall]) -> list[dict[str, Any]]:
    """The calls as a chat message has them."""
    return [{"type": "function", "function": {"name": name, "arguments": given}} for name, given, *_ in calls]


def _start(instance: Any, columns: dict[str, Any]) -> str:
    """Call the object's `reset`, if it has one, with the columns that it takes. Its text joins the prompt."""
    if not hasattr(instance, "reset"):
        return ""
    parameters = inspect.signature(instance.reset).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    try:
        greeting = call(
            instance.reset, {name: columns[name] for name in columns if takes_any or name in parameters}
        )
    except Exception as error:
        raise EnvError(f"{type(instance).__name__}.reset failed: {error!r}") from error
    return greeting if isinstance(greeting, str) else ""
