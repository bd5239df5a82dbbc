"""The ways in which a reply gives its action: how each is read, and how a demonstration writes it."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentgym.common.imports import import_object
from agentgym.common.tool_calls import ToolCall, find_calls, write_call
from agentgym.errors import InputError, unknown
from wrappers import react
from wrappers.replies import ParsedReply, parse_bare, parse_tagged, parse_with, split_reasoning, stripped

Parser = Callable[[str], str | None]
Schema = dict[str, Any]

_TAG_ARGUMENTS = {"search": "query", "python": "code"}


@dataclass(frozen=True)
class Bare:
    """All that follows the reasoning is the command. The other formats build on this one.

    Attributes:
        own_tags: The tags that are part of the environment's commands, such as "search".
        tools: The schemas of the environment's own tools. It then reads calls itself.
    """

    own_tags: tuple[str, ...] = ()
    tools: Sequence[Schema] = ()

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return ()

    def read(self, reply: str) -> ParsedReply:
        return parse_bare(reply)

    def write(self, command: str) -> str:
        return command

    def cut(self, reply: str) -> str:
        """`reply` as far as a local sampler would have gone."""
        return reply

    @property
    def _tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.tools]

    def _in_own_tag(self, command: str) -> tuple[str, str] | None:
        """The tag and the text of a command such as `<search>x</search>`."""
        for tag in self.own_tags:
            if command and parse_tagged(command, (tag,)).command == command:
                return tag, command[len(tag) + 2 : -len(tag) - 3]
        return None


class Tagged(Bare):
    """`<action>command</action>`, or one of the environment's own tags."""

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(f"</{tag}>" for tag in (*self.own_tags, "action")))

    def read(self, reply: str) -> ParsedReply:
        return parse_tagged(reply, self.own_tags)

    def write(self, command: str) -> str:
        if self.own_tags and command and self.read(command).command == command:
            return command
        tag = self.own_tags[0] if len(self.own_tags) == 1 else "action"
        return f"<{tag}>{command}</{tag}>"

    def cut(self, reply: str) -> str:
        action = self.read(reply).action
        return reply[: reply.index(">", action[1]) + 1] if action else reply


class React(Bare):
    """`Thought: ...`, then `Action: command`. For a tag or a tool: `name[text]`, or `Action Input:`."""

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (react.STOP,)

    def read(self, reply: str) -> ParsedReply:
        return parse_with(reply, self._find)

    def write(self, command: str) -> str:
        if calls := find_calls(command, self._tool_names) if self.tools else ():
            return (
                f"Action: {calls[0].name}\nAction Input: {json.dumps(calls[0].arguments, ensure_ascii=False)}"
            )
        if tagged := self._in_own_tag(command):
            return "Action: {}[{}]".format(*tagged)
        return (
            f"Final Answer: {command}" if self.tools or self.own_tags == ("answer",) else f"Action: {command}"
        )

    def cut(self, reply: str) -> str:
        action = self.read(reply).action
        return reply[: action[1]] if action and react.STOP in reply[action[1] :] else reply

    def _find(self, reply: str) -> ParsedReply:
        reasoning, outside = split_reasoning(reply)
        start, end = outside[-1]
        found = react.read_react(reply[:end], start)
        if not (found and found.text):
            return ParsedReply("", reasoning, None)
        return ParsedReply(self._command(found), reasoning or stripped(reply, *found.thought), found.span)

    def _command(self, found: react.React) -> str:
        name = found.name.lower()
        tag = "answer" if name in ("finish", "final answer") else name
        if tag in self.own_tags:
            return f"<{tag}>{_single_value(found.argument)}</{tag}>"
        if not self.tools:
            return found.text
        if tag == "answer" and found.name not in self._tool_names:
            return found.argument
        arguments: object = found.argument
        with suppress(ValueError, RecursionError):
            arguments = json.loads(found.argument)
        for function in (tool["function"] for tool in self.tools if tool["function"]["name"] == found.name):
            names = list(function["parameters"]["properties"])
            if names and not isinstance(arguments, dict):
                arguments = {names[0]: arguments}
        return write_call(found.name or found.text, arguments)


class ToolCalls(Bare):
    """Tool calls. An environment without tools gets one for each of its tags, or else `act`."""

    def offered(self, action_help: str) -> list[Schema]:
        if self.own_tags:
            return [
                _schema(tag, _TAG_ARGUMENTS.get(tag, tag), f"Make the {tag} action.") for tag in self.own_tags
            ]
        return [_schema("act", "command", f"Perform one command, and see the result. {action_help}".strip())]

    def calls(self, reply: str) -> list[ToolCall]:
        return find_calls(reply, self._tool_names or self.own_tags or ("act",))

    def read(self, reply: str) -> ParsedReply:
        """The action runs from the first call to the last. With no call it is the final reply."""
        if not (calls := self.calls(reply)):
            final, tagged = parse_bare(reply), parse_tagged(reply, ("answer",))
            if not (final.command and "answer" in self.own_tags):
                return final._replace(command="")
            return tagged if tagged.command else final._replace(command=f"<answer>{final.command}</answer>")
        start, end = calls[0].span[0], calls[-1].span[1]
        reasoning = parse_bare(reply).reasoning or stripped(reply, 0, start)
        return ParsedReply(reply[start:end], reasoning, (start, end))

    def command(self, call: ToolCall) -> tuple[str, str]:
        """The command for an environment without tools, or "" and what is wrong with the call."""
        names = self.own_tags or ("act",)
        if call.error or call.name not in names:
            return "", call.error or str(unknown("tool", call.name, names))
        values = list(call.arguments.values())
        if len(values) != 1 or not isinstance(values[0], str | int | float) or not str(values[0]).strip():
            return "", f"{call.name} takes one argument, which is text."
        text = str(values[0]).strip()
        return f"<{call.name}>{text}</{call.name}>" if self.own_tags else text, ""

    def write(self, command: str) -> str:
        if self.tools:
            return command
        if not self.own_tags:
            return write_call("act", {"command": command})
        tag, text = self._in_own_tag(command) or (self.own_tags[-1], command)
        return write_call(tag, {_TAG_ARGUMENTS.get(tag, tag): text})


@dataclass(frozen=True)
class Parsed(Bare):
    """The user's `parser(reply)` gives the command, or None if the reply has none."""

    parser: Parser = str

    def read(self, reply: str) -> ParsedReply:
        try:
            command = self.parser(reply)
        except Exception as error:
            raise InputError(
                f"The reply parser raised {error!r} on {reply!r:.200}. If there is no action, return None."
            ) from error
        if not isinstance(command, str | None):
            raise InputError(f"The reply parser must return a string or None, not {command!r:.80}.")
        whole, command = parse_bare(reply), (command or "").strip()
        start = reply.rfind(command)
        action = (start, start + len(command)) if start >= 0 else whole.action
        return ParsedReply(command, whole.reasoning, action if command else None)

    def write(self, command: str) -> str:
        """By `parser.write` if there is one, and else in whichever built-in format the parser reads."""
        if writer := getattr(self.parser, "write", None):
            return str(writer(command))
        for kind in (Bare, Tagged, React):
            reply = kind(self.own_tags, self.tools).write(command)
            with suppress(InputError):
                if not command or self.read(reply).command == command.strip():
                    return reply
        raise InputError(
            "To write replies in your format, give the parser its inverse: parser.write = a function."
        )


FORMATS: dict[str, type[Bare]] = {"tagged": Tagged, "bare": Bare, "react": React, "tools": ToolCalls}


def action_format(given: str | Parser, metadata: Mapping[str, Any]) -> Bare:
    """The format of that name, or the user's parser, for the environment that has this `metadata`."""
    about = tuple(metadata.get("action_tags", ())), tuple(metadata.get("tools", ()))
    if isinstance(given, str) and ":" not in given:
        if given not in FORMATS:
            raise InputError(f"{unknown('reply format', given, FORMATS)} Or give a parser as module:name.")
        return FORMATS[given](*about)
    parser = import_object(given) if isinstance(given, str) else given
    if not callable(parser):
        raise InputError(f"A reply parser is a function, and {given} is a {type(parser).__name__}.")
    return Parsed(*about, parser)


def _schema(name: str, argument: str, description: str) -> Schema:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def _single_value(argument: str) -> str:
    """The text in `"text"` or `{"query": "text"}`. Anything else is left as it is."""
    with suppress(ValueError, RecursionError):
        value = json.loads(argument)
        (value,) = value.values() if isinstance(value, dict) else (value,)
        return value if isinstance(value, str) else argument
    return argument
