"""Agents that take chat messages and give text: a model at an endpoint, and a Python function."""

import copy
import inspect
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from agentgym.common.tags import END_THINK, THINK
from agentgym.common.tool_calls import find_calls, write_call
from agentgym.errors import EnvError, InputError
from trainers.clients.chat_endpoint import RequestFailed
from trainers.clients.endpoint_messages import for_endpoint
from trainers.clients.endpoint_replies import Answer
from trainers.config.endpoint_settings import EndpointSettings
from trainers.config.settings import EvalSettings, SamplingSettings
from trainers.data.records import RemoteStep, Step
from trainers.modeling.encoding import Encoder
from trainers.rollout.collector import Episode, Move
from wrappers import load_template
from wrappers.messages import copy_messages

_FAILURES_IN_A_ROW = 16  # this many consecutive failed requests, after their retries, stop the evaluation
_WRONG_SETUP = (401, 403, 404, 405)
_INLINE_TURNS = "the one assistant turn was sent as a conversation"


class EndpointAgent:
    encoder: Encoder | None = None

    def __init__(
        self,
        model: str,
        url: str,
        settings: EndpointSettings,
        sampling: SamplingSettings,
        template: str,
        concurrency: int,
    ) -> None:
        self._sampling = sampling
        self._endpoint = replace(settings, model=settings.model or model).connect(url)
        self._greedy = settings.extra_fields().get("temperature", sampling.temperature) == 0
        self._min_tokens = min(settings.min_reply_tokens, sampling.max_new_tokens)
        # The fields to drop if the server refuses them: never a value that the user chose. top_p is
        # sent even at 1, or vLLM would use the model's default.
        self._optional = [
            "seed",
            *(["top_p"] if sampling.top_p == 1 else []),
            *(["temperature"] if sampling.temperature in (EvalSettings.temperature, 1) else []),
        ]
        self._template_changes = (_INLINE_TURNS,) if load_template(template).inline_turns else ()
        if self._template_changes:
            self._endpoint.warn_once(
                f"{_INLINE_TURNS}, as an endpoint cannot continue it. --sampler vllm can."
            )
        self._opens_reasoning = False
        self._max_failures = max(_FAILURES_IN_A_ROW, 2 * concurrency)
        self._failures = 0
        self._calls: dict[Episode, dict[int, Answer]] = {}  # the replies that had tool calls, by their place

    def act(self, episodes: Sequence[Episode]) -> list[Future[Move]]:
        return [_in_background(self._move, episode) for episode in episodes]

    def finish(self, episode: Episode) -> None:
        self._calls.pop(episode, None)

    def close(self) -> None:
        self._endpoint.close()

    def _move(self, episode: Episode) -> Move:
        sampling = self._sampling
        fields: dict[str, Any] = {"max_tokens": sampling.max_new_tokens, "temperature": sampling.temperature}
        if not self._greedy:
            fields |= {"top_p": sampling.top_p, "seed": episode.rng.getrandbits(31)}
        if tools := episode.messages[0].get("tools"):
            fields["tools"] = tools
        messages = for_endpoint(episode.messages, self._calls.get(episode))
        try:
            answer = self._endpoint.complete(messages, fields, self._optional, self._min_tokens)
        except RequestFailed as failure:
            return None if failure.context_full else self._error(failure, episode)
        self._failures = 0
        if not self._fits(answer):
            return None
        text = self._with_think_tag(answer)
        if answer.tool_calls:
            text = self._with_calls(text, answer, episode)
        # Cut here, as a server's `stop` would also match inside the reasoning.
        reply = episode.chat.cut_reply(text)
        if answer.cut_short and reply == text:
            self._endpoint.warn_once("a reply was cut short. If many are, raise --sampling.max-new-tokens.")
        return RemoteStep(
            reply,
            stop_reason="stop_string" if reply != text else "length" if answer.cut_short else "end",
            prompt_tokens=answer.prompt_tokens,
            reply_tokens=answer.reply_tokens,
            reasoning=answer.reasoning,
            failure="" if answer.tool_calls and tools else answer.failure,
            changes=answer.changes + self._template_changes,
            prompt_cut=answer.prompt_cut,
        )

    def _with_calls(self, text: str, answer: Answer, episode: Episode) -> str:
        """The reply with its `tool_calls` written out, as a local model's would be."""
        functions = (call["function"] for call in answer.tool_calls)
        reply = text + "".join(write_call(one.get("name"), _arguments(one)) for one in functions)
        calls = find_calls(reply)
        if "tools" not in episode.messages[0]:
            self._endpoint.warn_once("a reply has tool calls. To act on them: --chat.reply-format tools")
        # A server would refuse to be sent back a call that is not well-formed.
        elif episode.chat.append_only and [call.error for call in calls] == [""] * len(answer.tool_calls):
            self._calls.setdefault(episode, {})[len(episode.messages)] = answer
        return reply

    def _fits(self, answer: Answer) -> bool:
        """Only the server can count its tokens, so the limit that a local model has is applied afterwards."""
        room = self._sampling.max_new_tokens
        if self._min_tokens:
            room = max(self._min_tokens, min(answer.reply_tokens or 0, room))
        return (answer.prompt_tokens or 0) + room <= self._sampling.max_context

    def _with_think_tag(self, answer: Answer) -> str:
        """Restore `<think>` on a cut-off reply, once a `</think>` has shown that the template opens it."""
        before, closing, _ = answer.text.partition(END_THINK)
        if THINK in before or answer.reasoning:
            return answer.text
        self._opens_reasoning |= bool(closing)
        unfinished = self._opens_reasoning and answer.cut_short and not closing
        return THINK + answer.text if unfinished else answer.text

    def _error(self, failure: RequestFailed, episode: Episode) -> EnvError:
        """The error that ends this episode. Raises it if every episode would fail in the same way."""
        if failure.status in _WRONG_SETUP:
            raise InputError(str(failure))
        if failure.no_credit:
            raise failure
        content, message = episode.messages[-1]["content"], str(failure)
        kinds = set() if isinstance(content, str) else {part["type"] for part in content}
        if failure.bad_request and "audio" in kinds:
            message += " The request had sound, which --chat.sound drop leaves out."
        self._failures += 1
        if self._failures >= self._max_failures:
            raise EnvError(f"{self._max_failures} requests in a row failed. The last: {message}")
        return EnvError(message)


class FunctionAgent:
    """Calls `function(messages)`. A class is made anew for each episode, and its instance is called."""

    encoder: Encoder | None = None

    def __init__(self, function: Any, name: str, threaded: bool) -> None:
        if not callable(function):
            raise InputError(f"{name} is not a function or a class.")
        self._function, self._name, self._threaded = function, name, threaded
        self._callables: dict[Episode, Callable[..., Any]] = {}

    def act(self, episodes: Sequence[Episode]) -> list[Move | Future[Move]]:
        move = partial(_in_background, self._move) if self._threaded else self._move
        return list(map(move, episodes))

    def finish(self, episode: Episode) -> None:
        self._callables.pop(episode, None)

    def _move(self, episode: Episode) -> Move:
        try:
            if episode not in self._callables:
                self._callables[episode] = self._new_callable()
            reply = self._call(self._callables[episode], episode)
        except EnvError as error:
            return error
        if not isinstance(reply, str):
            if inspect.iscoroutine(reply):
                reply.close()
            raise InputError(f"{self._name} must return its reply as a string, not a {type(reply).__name__}.")
        return Step(reply)

    def _new_callable(self) -> Any:
        if not inspect.isclass(self._function):
            return self._function
        try:
            inspect.signature(self._function).bind()
        except TypeError as error:
            raise InputError(f"{self._name} is made with no arguments: {error}.") from None
        return self._function()

    def _call(self, function: Callable[..., Any], episode: Episode) -> Any:
        chat = episode.chat
        offered = {
            "observation": dict(chat.observation),
            "rng": episode.rng,
            "format_reply": chat.format_reply,
            "tools": copy.deepcopy(episode.messages[0].get("tools", [])),
        }
        try:
            signature = inspect.signature(function)
            wanted = {name: offered[name] for name in list(signature.parameters)[1:] if name in offered}
            signature.bind(episode.messages, **wanted)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._name} must take the messages, and then any of {', '.join(offered)}: {error}."
            ) from None
        return function(copy_messages(episode.messages), **wanted)


def _in_background(work: Callable[[Episode], Move], episode: Episode) -> Future[Move]:
    """Run `work` in a daemon thread. A pool's thread would make Ctrl-C wait for a stalled server."""
    future: Future[Move] = Future()

    def run() -> None:
        try:
            future.set_result(work(episode))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _arguments(function: dict[str, Any]) -> object:
    """A call's arguments, which servers give as a JSON text. One that is not JSON stays as it is."""
    arguments = function.get("arguments") or {}
    try:
        return json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments
