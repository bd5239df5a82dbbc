"""What every sampler shares. Requests and completions are plain data, so a sampler may run elsewhere."""

import random
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from agentgym.common.tags import after_reasoning
from trainers.data.media import marked
from trainers.data.records import Media, StopReason, Tokens
from wrappers.reply_format import ReplyFormat

if TYPE_CHECKING:  # evaluating an endpoint needs no torch
    from trainers.modeling.policy import Weights
    from trainers.modeling.weight_stream import WeightStream


@dataclass(frozen=True)
class Request:
    session: int  # requests of one episode share it, so that their common prefix can stay cached
    context: Tokens
    seed: int
    max_new_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    stop_ids: frozenset[int] = frozenset()
    stop_strings: tuple[str, ...] = ()  # they count only outside the reasoning
    choices: tuple[Tokens, ...] | None = None  # the reply must be one of these
    media: tuple[Media, ...] = ()
    reply_format: ReplyFormat = field(default_factory=ReplyFormat)  # how the reply marks its reasoning
    max_context: int = 0  # the longest that the session can become, if that is known


@dataclass(frozen=True)
class Completion:
    """A sampled reply. Each field becomes the `Step` field of its name."""

    ids: Tokens
    logprobs: tuple[float, ...]  # after temperature, top-p and constraints
    allowed: tuple[Tokens, ...] | None  # under constrained decoding, the choices at each token
    stop_reason: StopReason
    version: int  # how many updates the weights had had


class Sampler(Protocol):
    max_context: int | None

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        """Sample these replies, and wait for them all."""

    def release(self, session: int) -> None:
        """Free a session's part of the KV cache, and cancel its unfinished request."""

    def rest(self) -> None:
        """Free GPU memory for the learner, until the next `sync`."""

    def sync(self, version: int, weights: "Weights | WeightStream | None" = None) -> None:
        """Load `weights` and empty the KV cache. Give none if the sampler shares the learner's model."""

    def close(self) -> None: ...


class ContinuousSampler(Sampler, Protocol):
    """A sampler that takes new requests while it works on others. One thread makes all the calls."""

    def submit(self, request: Request) -> Future[Completion]:
        """Queue a request. A session has at most one unfinished."""

    def advance(self) -> None:
        """Sample a few tokens, and resolve the futures of the replies that end. It soon returns."""


def is_continuous(sampler: Sampler) -> bool:
    """Whether it takes requests singly. A `generate` that overrides such a sampler's must still be called."""
    for holder in (sampler, *type(sampler).__mro__):
        if names := {"submit", "generate"} & getattr(holder, "__dict__", {}).keys():
            return "submit" in names
    return False


def wait_for(sampler: ContinuousSampler, requests: Sequence[Request]) -> list[Completion]:
    """`Sampler.generate`, for a continuous sampler."""
    futures = [sampler.submit(request) for request in requests]
    for future in futures:
        while not future.done():
            sampler.advance()
    return [future.result() for future in futures]


class Reply:
    """A reply being sampled. Every sampler adds its tokens here, so all stop at the same place."""

    def __init__(self, request: Request, tokenizer: Any) -> None:
        self.request = request
        self.rng = random.Random(request.seed)
        self.ids: list[int] = []
        self.stop_reason: StopReason | None = None
        self._tokenizer = tokenizer
        self._marked = marked(request.context, request.media)
        self._choices: Sequence[Tokens] = request.choices or ()  # those that still match
        self._logprobs: list[float] = []
        self._allowed: list[Tokens] = []

    @property
    def context(self) -> Tokens:
        """The prompt and the tokens sampled so far."""
        return self.request.context + tuple(self.ids)

    @property
    def marked_context(self) -> Tokens:
        return self._marked + tuple(self.ids)

    @property
    def tokens_left(self) -> int:
        return self.request.max_new_tokens - len(self.ids)

    def allowed(self) -> Tokens | None:
        """The ids that may come next under constrained decoding, or None if any may."""
        return tuple(sorted({choice[len(self.ids)] for choice in self._choices})) or None

    def extend(self, tokens: Iterable[int], logprobs: Iterable[float]) -> None:
        """Append tokens until the reply ends, and drop any that were sampled past its end."""
        for token, logprob in zip(tokens, logprobs, strict=True):
            if self.stop_reason:
                return
            if allowed := self.allowed():
                self._allowed.append(allowed)
                self._choices = [choice for choice in self._choices if choice[len(self.ids)] == token]
            self.ids.append(token)
            self._logprobs.append(logprob)
            if token in self.request.stop_ids:
                self.stop_reason = "end"
            elif self.request.stop_strings and self._ends_action():
                self.stop_reason = "stop_string"
            elif not self.tokens_left:
                self.stop_reason = "length"

    def completion(self, version: int) -> Completion:
        assert self.stop_reason
        allowed = tuple(self._allowed) or None
        return Completion(tuple(self.ids), tuple(self._logprobs), allowed, self.stop_reason, version)

    def _ends_action(self) -> bool:
        stops = self.request.stop_strings
        tail = self._tokenizer.decode(self.ids[-max(map(len, stops)) :])
        if not any(stop in tail for stop in stops):
            return False
        # A tag that is only quoted in the reasoning ends nothing.
        text = after_reasoning(self.request.reply_format.read(self._tokenizer.decode(self.ids)))
        return any(stop in text for stop in stops)
