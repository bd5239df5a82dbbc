"""The wrapper that turns an environment into a conversation."""

import os
from typing import Any, Literal, SupportsFloat, get_args

import gymnasium as gym

from agentgym.common.tags import END_THINK, THINK
from agentgym.errors import InputError, unknown
from agentgym.reasons import NO_ACTION, UNSTATED, validity
from agentgym.spaces import UnicodeText
from wrappers import tool_messages
from wrappers.action_formats import Parser, React, ToolCalls, action_format
from wrappers.messages import Message, Messages, Part, SoundMode, copy_messages, media_parts, user_message
from wrappers.replies import ParsedReply, parse_bare
from wrappers.templates import PastStep, Template, Variables, for_reply_format, load_template

Transition = tuple[SupportsFloat, bool, bool, dict[str, Any]]  # the reward, terminated, truncated and info


class Chat(gym.Wrapper[list[Message], str, Any, Any], gym.utils.RecordConstructorArgs):
    """Observations become chat messages, and actions are a model's raw replies.

    After a step, `info["action"]` is the command that was sent, and `info["spans"]` gives the
    character ranges of the reasoning and the action in the reply. An environment whose observations have
    `messages`, such as Prompts-v0, writes the conversation itself: `template` and `history` do not apply.

    Args:
        env: An environment whose observations have `task` and `text`.
        template: A built-in name such as "default", the path of a TOML file, or a `Template`.
        history: "full" for a conversation that grows by a turn at each step, a number k for a single
            user message with the last k steps, or "none" for the current step alone.
        reasoning: Whether the prompt asks for `<think>...</think>` first.
        sound: "keep", "mute" for silence of the same length, or "drop" for none.
        reply_format: "tagged", "bare", "react", "tools", or a function (or its `module:name`) from a reply
            to its command. By default, the template's. The first message has the `tools`, if there are any.

    Attributes:
        append_only: Whether each observation starts with the one before.
        observation: The latest observation of the wrapped environment.
        stop_strings: The texts, such as closing tags, after which generation may stop.
        template: The template in use.
    """

    env: gym.Env[Any, Any]

    def __init__(
        self,
        env: gym.Env[Any, Any],
        template: Template | str | os.PathLike[str] = "default",
        history: Literal["full", "none"] | int = "full",
        reasoning: bool = False,
        sound: SoundMode = "keep",
        reply_format: str | Parser = "",
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            template=template,
            history=history,
            reasoning=reasoning,
            sound=sound,
            reply_format=reply_format,
        )
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Dict) or not {"task", "text"} <= space.keys():
            raise InputError(
                f"Chat needs observations with 'task' and 'text', and {env.unwrapped} gives {space}. "
                "wrappers.TextAdapter describes other environments in words."
            )
        if sound not in get_args(SoundMode):
            raise unknown("sound", sound, get_args(SoundMode))
        if sound == "mute" and "audio" not in space.spaces:
            raise InputError(f"{env.unwrapped} has no sound, so there is none to mute.")
        self.observation_space = Messages()
        self.action_space = UnicodeText()
        self.template = load_template(template)
        self._conversational = "messages" in space.spaces
        if self._conversational:
            reply_format, history = reply_format or "tools", "full"
        if reply_format:
            self.template = for_reply_format(
                self.template, reply_format if isinstance(reply_format, str) else ""
            )
        self._format = action_format(reply_format or self.template.reply_format, env.metadata)
        self.reasoning = reasoning
        self.sound = sound
        self.append_only = history == "full"
        if self.template.inline_turns and not self.append_only:
            raise InputError(
                "This template keeps an episode in one assistant turn, so history must be 'full', "
                f"not {history!r}. On the command line: --chat.history full"
            )
        self.observation: dict[str, Any] = {}
        self._window = 0 if self.append_only else _window_size(history)
        self.stop_strings = self._format.stop_strings
        self._step, self._valid = 0, True
        self._past: list[PastStep] = []
        self._past_media: list[list[Part]] = []
        self._messages: list[Message] = []

    def format_reply(self, action: str, reasoning: str = "") -> str:
        """The reply that a model would write to perform the command `action`, after any `reasoning`."""
        if self._conversational and isinstance(self._format, ToolCalls):
            written = action
        else:
            written = self._format.write(action)
        return THINK + reasoning + END_THINK + written if reasoning else written

    def cut_reply(self, reply: str) -> str:
        """`reply` as far as `stop_strings` would have let a model write."""
        return self._format.cut(reply)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[list[Message], dict[str, Any]]:
        self.observation, info = self.env.reset(seed=seed, options=options)
        self._step, self._valid, self._past, self._past_media = 0, True, [], []
        if self._conversational:
            opening, tools = list(map(dict, self.observation["messages"])), list(self._format.tools)
        else:
            system = self.template.system and self.template.render("system", self._variables())
            opening = [{"role": "system", "content": system}] if system.strip() else []
            opening.append(self._user_message("prompt"))
            tools = self._offered_tools()
        if tools:
            opening[0]["tools"] = tools
        self._messages = self._worded(opening)
        return copy_messages(self._messages), info

    def step(self, action: str) -> tuple[list[Message], SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._messages:
            raise gym.error.ResetNeeded("Call reset() before step().")
        reply = self._format.read(action)
        if self._conversational:
            reply, new, (reward, terminated, truncated, info) = self._converse(action, reply)
        elif isinstance(self._format, ToolCalls) and self._format.calls(action):
            new, (reward, terminated, truncated, info) = self._run_calls(self._format, action)
        else:
            reward, terminated, truncated, info = self._perform(reply.command)
            new = [self._user_message("turn")] if self.append_only else []
        if self.append_only:
            self._messages += ({"role": "assistant", "content": action}, *new)
        else:
            self._messages[-1] = self._messages[-1] | self._user_message("prompt")
        info["spans"] = {"reasoning": reply.reasoning, "action": reply.action}
        return copy_messages(self._messages), reward, terminated, truncated, info

    def _perform(self, command: str) -> Transition:
        """Step the environment, and keep what the template may show of the step."""
        previous, shown = self.observation, self._shown_text()
        self.observation, reward, terminated, truncated, info = self.env.step(command)
        refusal = "" if info.get("valid", True) else info.get("reason") or UNSTATED
        verdict = validity(refusal if command else NO_ACTION)
        self._step, self._valid = self._step + 1, verdict["valid"]
        self._past.append(PastStep(shown, command))
        if not self.append_only:
            self._past_media.append(media_parts(previous, self.sound))
            if len(self._past) > self._window:
                del self._past[0], self._past_media[0]
        return reward, terminated, truncated, {**info, **verdict, "action": command}

    def _converse(self, action: str, reply: ParsedReply) -> tuple[ParsedReply, list[Message], Transition]:
        """Such an environment reads calls itself. A reply with no action is its final one."""
        if not reply.command:
            reply = parse_bare(action)._replace(command=action)
        transition = self._perform(action if isinstance(self._format, ToolCalls) else reply.command)
        return reply, self._worded(list(map(dict, self.observation["messages"]))), transition

    def _run_calls(self, calls: ToolCalls, action: str) -> tuple[list[Message], Transition]:
        """Take a step for each call, until the episode ends. The rewards and the penalties add up."""
        results, transitions = [], []
        for call in calls.calls(action):
            command, error = calls.command(call)
            transitions.append(self._perform(command))
            content = f"Error: {error}" if error else self._user_message("turn")["content"]
            results.append({"role": "tool", "content": content})
            if any(transitions[-1][1:3]):
                break
        rewards, _, _, infos = zip(*transitions, strict=True)
        info = infos[-1] | validity(next((info["reason"] for info in infos if info["reason"]), ""))
        info["action"] = "\n".join(info["action"] for info in infos)
        if any("penalty" in info for info in infos):
            info["penalty"] = sum(info.get("penalty", 0.0) for info in infos)
        return results, (sum(map(float, rewards)), *transitions[-1][1:3], info)

    def _offered_tools(self) -> list[dict[str, Any]]:
        calls = self._format
        return calls.offered(self.env.metadata.get("action_help", "")) if isinstance(calls, ToolCalls) else []

    def _worded(self, messages: list[Message]) -> list[Message]:
        """Only the tools format leaves tools and their results to the model's chat template."""
        if isinstance(self._format, ToolCalls) or not self._conversational:
            return messages
        is_react = isinstance(self._format, React)
        return tool_messages.in_words(
            messages, tool_messages.REACT if is_react else tool_messages.RESULTS_ALONE
        )

    def _shown_text(self) -> str:
        """A plain string's first observation is also its task, and is shown once."""
        repeats = self._step == 0 and self.env.metadata.get("plain_text")
        return "" if repeats else str(self.observation["text"])

    def _user_message(self, part: str) -> Message:
        media = [item for parts in self._past_media for item in parts]
        media += media_parts(self.observation, self.sound)
        text = self.template.render(part, self._variables())
        message = user_message(text, media, self.template.media_first)
        return {**message, "inline": True} if part == "turn" and self.template.inline_turns else message

    def _variables(self) -> Variables:
        return {
            "task": self.observation["task"],
            "text": self._shown_text(),
            "admissible": self.observation.get("admissible", ()),
            "history": self._past,
            "step": self._step,
            "valid": self._valid,
            "reasoning": self.reasoning,
            "action_tags": self._format.own_tags,
            "action_help": self.env.metadata.get("action_help", ""),
            "append_only": self.append_only,
        }


def _window_size(history: object) -> int:
    if history == "none":
        return 0
    if type(history) is not int or history < 0:
        raise InputError(f"history must be 'full', 'none' or a number of steps from 0, not {history!r}.")
    return history
