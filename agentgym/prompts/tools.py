"""Python functions as tools: their JSON schemas, and running a model's call."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from agentgym.common.threads import is_thread_error
from agentgym.common.tool_calls import ToolCall
from agentgym.errors import EnvError, InputError, unknown
from agentgym.prompts.functions import Function, call, name_of
from agentgym.reasons import MALFORMED

_SECTION = re.compile(r"^(?:Args|Arguments|Returns|Raises|Examples?):\s*$", re.MULTILINE)
_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Result(NamedTuple):
    text: str
    failed: bool = False
    reason: str = ""  # why the call itself was invalid, if it was


class Tool:
    """A function, described by its name, its type annotations and its docstring."""

    def __init__(self, function: Function) -> None:
        self.name, self._function = name_of(function), function
        if not re.fullmatch(r"[\w-]{1,64}", self.name):
            raise InputError(f"A tool needs a name, so write {self.name} with `def`.")
        docstring = inspect.getdoc(getattr(function, "func", function)) or ""
        try:
            self._parameters = tuple(_parameters(function, docstring))
            schema = _schema(self._parameters)
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            raise InputError(f"The arguments of the tool {self.name} must be JSON values: {error}") from error
        description = _SECTION.split(docstring)[0].strip()
        self.schema = {
            "type": "function",
            "function": {"name": self.name, "description": description, "parameters": schema},
        }

    def run(self, arguments: dict[str, Any]) -> Result:
        """What the agent is shown, which may be the tool's exception. An `EnvError` ends the episode."""
        try:
            checked = self._checked(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            return Result(f"Error: wrong arguments for {self.name}. {'; '.join(faults)}.", True, MALFORMED)
        try:
            value = call(self._function, checked)
        except EnvError:
            raise
        except (Exception, SystemExit) as error:
            if is_thread_error(error):  # no fault of the agent's
                raise EnvError(
                    f"The tool {self.name} ran on another thread than it needs: {error} Open connections "
                    "inside it, or do without `async`, threads=True and rollout.overlap."
                ) from error
            return Result(f"Error: {type(error).__name__}: {error}", True)
        if not isinstance(value, str):
            with suppress(TypeError, ValueError):
                return Result(json.dumps(value, ensure_ascii=False))
        return Result(str(value))

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        model = _model(self._parameters)
        try:
            values = model.model_validate(arguments)
        except ValidationError as error:
            # Some models' own layouts give every value as text, a list too.
            spelt = {fault["loc"][0] for fault in error.errors() if isinstance(fault["input"], str)}
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                arguments = arguments | {name: json.loads(arguments[str(name)]) for name in map(str, spelt)}
            values = model.model_validate(arguments)
        given = values.model_fields_set
        return {
            str(field.alias): getattr(values, key)
            for key, field in model.model_fields.items()
            if key in given
        }


def toolbox(functions: list[Function]) -> dict[str, Tool]:
    """The tools by name."""
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise InputError(f"Two tools are called {tool.name}.")
    return tools


def methods_of(instance: object) -> list[Function]:
    """An object's public methods, but for `reset`, which are its tools."""
    members = inspect.getmembers(type(instance), inspect.isfunction)
    return [getattr(instance, name) for name, _ in members if name[0] != "_" and name != "reset"]


def run_call(tool_call: ToolCall, tools: dict[str, Tool]) -> Result:
    if tool_call.error or tool_call.name not in tools:
        return Result(f"Error: {tool_call.error or unknown('tool', tool_call.name, tools)}", True, MALFORMED)
    return tools[tool_call.name].run(tool_call.arguments)


class _Parameter(NamedTuple):
    name: str
    annotation: Any
    required: bool
    description: str


def _parameters(function: Function, docstring: str) -> Iterator[_Parameter]:
    bound = getattr(function, "keywords", {})  # what a partial has fixed is not the model's to change
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{name} cannot be given by name")
        if name not in bound and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described = re.search(rf"^( +){name}(?: \(.*?\))?:(.*(?:\n\1 +.*)*)", docstring, re.MULTILINE)
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            description = " ".join(described[2].split()) if described else ""
            yield _Parameter(name, annotation, parameter.default is parameter.empty, description)


@lru_cache(maxsize=256)  # building one takes a millisecond, and an object's tools are new in each episode
def _model(parameters: tuple[_Parameter, ...]) -> type[BaseModel]:
    # Aliases, as an argument may be called `json` or `_id`, which a model's field may not.
    fields: dict[str, Any] = {
        f"argument_{index}": (
            annotation,
            Field(... if required else None, alias=name, description=text or None),
        )
        for index, (name, annotation, required, text) in enumerate(parameters)
    }
    return create_model("Arguments", __config__=_CONFIG, **fields)


@lru_cache(maxsize=256)
def _schema(parameters: tuple[_Parameter, ...]) -> dict[str, Any]:
    schema = _model(parameters).model_json_schema()
    properties = {
        name: {key: value for key, value in entry.items() if key not in ("title", "default")}
        for name, entry in schema["properties"].items()
    }
    rest: dict[str, Any] = {key: schema[key] for key in ("required", "$defs") if key in schema}
    return {"type": "object", "properties": properties, **rest}
