"""Sampling from the learner's own transformers model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from trainers.errors import TrainingStopped
from trainers.policy import Policy, restrict
from trainers.records import StopReason, Tokens
from trainers.samplers.base import Completion, Request
from trainers.samplers.caches import choose_cache


@dataclass
class _Reply:
    request: Request
    rng: random.Random
    choices: Sequence[Tokens] | None  # those that still match
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    allowed: list[Tokens] = field(default_factory=list)
    stop_reason: StopReason | None = None


class TorchSampler:
    def __init__(self, policy: Policy) -> None:
        self.max_context = policy.max_context
        self._tokenizer = policy.tokenizer
        self._cache = choose_cache(policy)
        self._version = 0

    def sync(self, version: int) -> None:
        self._version = version
        self._cache.clear()

    def release(self, session: int) -> None:
        self._cache.release(session)

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        replies = [_Reply(request, random.Random(request.seed), request.choices) for request in requests]
        unfinished = replies
        while unfinished:
            logits = self._cache.logits(
                [reply.request.session for reply in unfinished],
                [reply.request.context + tuple(reply.ids) for reply in unfinished],
            )
            for reply, token, logprob in zip(unfinished, *_draw(logits, unfinished), strict=True):
                self._append(reply, token, logprob)
            unfinished = [reply for reply in unfinished if not reply.stop_reason]
        return [
            Completion(
                tuple(reply.ids),
                tuple(reply.logprobs),
                tuple(reply.allowed) or None,
                reply.stop_reason or "length",
                self._version,
            )
            for reply in replies
        ]

    def _append(self, reply: _Reply, token: int, logprob: float) -> None:
        request = reply.request
        if reply.choices:
            reply.choices = [choice for choice in reply.choices if choice[len(reply.ids)] == token]
        reply.ids.append(token)
        reply.logprobs.append(logprob)
        if token in request.stop_ids:
            reply.stop_reason = "end"
        elif request.stop_strings and self._ends_action(reply):
            reply.stop_reason = "stop_string"
        elif len(reply.ids) >= request.max_new_tokens:
            reply.stop_reason = "length"

    def _ends_action(self, reply: _Reply) -> bool:
        stops = reply.request.stop_strings
        tail = self._tokenizer.decode(reply.ids[-max(map(len, stops)) :])
        if not any(stop in tail for stop in stops):
            return False
        # A tag that is only quoted in the reasoning ends nothing.
        text = self._tokenizer.decode(reply.ids).rpartition("</think>")[2]
        return "<think>" not in text and any(stop in text for stop in stops)


def _draw(logits: Tensor, replies: list[_Reply]) -> tuple[list[int], list[float]]:
    """One token for each reply, from the reply's own random stream, with its log-probability."""
    for reply in replies:
        if reply.choices:
            reply.allowed.append(tuple(sorted({choice[len(reply.ids)] for choice in reply.choices})))
    logits = restrict(logits, [reply.allowed[-1] if reply.choices else None for reply in replies])
    temperatures, top_p, uniform = logits.new_tensor(
        [(reply.request.temperature, reply.request.top_p, reply.rng.random()) for reply in replies]
    ).T[:, :, None]
    greedy = temperatures == 0
    logprobs = (logits / temperatures.masked_fill(greedy, 1.0)).log_softmax(-1)
    if any(reply.request.top_p < 1 for reply in replies):
        logprobs = _nucleus(logprobs, top_p)
    cumulative = logprobs.exp().cumsum(-1)
    if not cumulative[:, -1].isfinite().all():
        raise TrainingStopped("The model's logits are not finite. Its weights have diverged or are damaged.")
    # Staying under the total keeps the draw off tokens that have no probability.
    point = uniform.clamp(max=1 - 1e-6) * cumulative[:, -1:]
    tokens = torch.where(
        greedy, logprobs.argmax(-1, keepdim=True), (cumulative <= point).sum(-1, keepdim=True)
    )
    return tokens[:, 0].tolist(), logprobs.gather(-1, tokens)[:, 0].tolist()


def _nucleus(logprobs: Tensor, top_p: Tensor) -> Tensor:
    ranked, order = logprobs.exp().sort(-1, descending=True)
    dropped = (ranked.cumsum(-1) - ranked >= top_p) & (top_p < 1)
    return logprobs.masked_fill(dropped.scatter(-1, order, dropped), -torch.inf).log_softmax(-1)
