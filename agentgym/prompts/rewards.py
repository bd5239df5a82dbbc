"""Calling a reward function, ours or TRL's kind, with what it asks for by name."""

import copy
import inspect
import math
import traceback
from collections.abc import Collection
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from agentgym.errors import EnvError, InputError, unknown
from agentgym.prompts.functions import Function, call, name_of
from agentgym.readers.cells import field_name

_OURS = ("reply", "messages", "environment")
_TRL_LISTS = ("prompts", "completions", "completion_ids", "environments")
_TRL_OTHERS = ("trainer_state", "log_metric", "log_extra")


@dataclass
class Played:
    """A finished episode, as reward functions may see it."""

    columns: dict[str, Any]
    opening: list[dict[str, Any]]
    has_tools: bool
    turns: list[dict[str, Any]] = field(default_factory=list)  # the replies, and the tools' results
    environment: object = None  # the object whose methods are the tools, if there is one
    ids: list[int] | None = None  # of the replies, if a local model sampled them
    updates: int = 0  # that the model had had
    metrics: dict[str, float] = field(default_factory=dict)  # what the functions log


class Reward:
    """One reward function. `columns` are the names of the data's columns."""

    def __init__(self, function: Function, columns: Collection[str]) -> None:
        self.name, self._function, self._columns = name_of(function), function, columns
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        fixed = getattr(function, "keywords", {})  # by a partial
        named = (parameter for parameter in parameters if "VAR" not in parameter.kind.name)
        self._asked = {parameter.name: parameter for parameter in named if parameter.name not in fixed}
        self._fixed = set(fixed)
        self._is_trl = bool({"completions", "completion_ids", "environments"} & self._asked.keys())
        offered = {*columns, *((*_TRL_LISTS, *_TRL_OTHERS) if self._is_trl else _OURS)}
        for name, parameter in self._asked.items():
            if parameter.default is parameter.empty and not {name, field_name(name)} & offered:
                raise InputError(f"The reward function {self.name}: {unknown('argument', name, offered)}")

    def __call__(self, played: Played) -> float | None:
        """The reward, or None where TRL's kind says that it does not apply. A failure is an `EnvError`."""
        try:
            value = call(self._function, self._arguments(played))
        except EnvError:
            raise
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename}, line {frame.lineno}"
            raise EnvError(f"The reward function {self.name} raised {error!r} at {place}.") from error
        return self._number(value)

    def _arguments(self, played: Played) -> dict[str, Any]:
        # Copies, so that a function cannot change the data or what the next function sees.
        columns, opening, turns = copy.deepcopy((played.columns, played.opening, played.turns))
        values = {name: columns.get(name) for name in self._columns}
        for name in self._asked.keys() - values.keys():
            if field_name(name) in values:  # a file's columns are read as snake_case
                values[name] = values[field_name(name)]
        if not self._is_trl:
            values |= {"reply": turns[-1]["content"], "messages": opening + turns}
            values |= {} if played.environment is None else {"environment": played.environment}
        else:
            values = {name: [value] for name, value in values.items() if name not in ("prompt", "completion")}
            values |= self._trl_arguments(played, opening, turns)
        wanted = values.keys() - self._fixed if self._takes_any else self._asked.keys() & values.keys()
        return {name: values[name] for name in wanted}

    def _trl_arguments(
        self, played: Played, opening: list[dict[str, Any]], turns: list[dict[str, Any]]
    ) -> dict[str, Any]:
        ids = self._asked.get("completion_ids")
        if played.ids is None and ids and ids.default is ids.empty:
            raise EnvError(f"{self.name} needs completion_ids, which only a local model's replies have.")
        # As in TRL, a prompt that is text gets text, unless there are tools.
        is_text = isinstance(played.columns["prompt"], str) and not played.has_tools
        return {
            "prompts": [played.columns["prompt"] if is_text else opening],
            "completions": [turns[0]["content"] if is_text else turns],
            **({} if played.ids is None else {"completion_ids": [list(played.ids)]}),
            **({} if played.environment is None else {"environments": [played.environment]}),
            "trainer_state": SimpleNamespace(global_step=played.updates),
            "log_metric": lambda name, value: played.metrics.update({str(name): float(value)}),
            "log_extra": lambda column, values: None,
        }

    def _number(self, returned: Any) -> float | None:
        wanted = "a list with one finite number" if self._is_trl else "a finite number"
        try:
            (value,) = returned if self._is_trl else [returned]
            if value is None and self._is_trl:
                return None
            if not isinstance(value, str | bytes) and math.isfinite(value):
                return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
        raise EnvError(f"The reward function {self.name} must return {wanted}, not {returned!r:.80}.")
