"""Sampling from a transformers model in this process."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from statistics import fmean

import torch
from torch import Tensor

from trainers.common.errors import TrainingStopped
from trainers.modeling.logits import restrict
from trainers.modeling.policy import Policy, Weights
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.base import Completion, Reply, Request, wait_for
from trainers.samplers.torch_backend.caches import choose_cache

_LONGEST_BURST = 16
_BURSTS_A_REPLY = 8  # a reply ends halfway through a burst on average, so its slot idles for a 16th of it


class TorchSampler:
    """Continuous batching: a reply joins the batch when a slot is free, and leaves it when it ends.

    Attributes:
        slot_steps: How many tokens every slot together could have sampled so far.
        busy_slot_steps: How many they did.
    """

    def __init__(self, policy: Policy, graphs: bool = True, burst: int = 0, slots: int = 0) -> None:
        """`slots` is the most replies in a batch, and in the KV cache. 0 is no limit.

        `burst` is how many tokens are sampled before the host reads any. 0 chooses it by device: reading
        stalls a GPU, and sampling past a reply's end wastes a CPU's time.
        """
        self.max_context = policy.max_context
        self.slot_steps = self.busy_slot_steps = 0
        self._policy, self._slots = policy, slots
        self._cache = choose_cache(policy, graphs, slots)
        accelerated = policy.device.type != "cpu" and policy.takes_layouts
        self._burst = burst or (0 if accelerated else 1)
        self._version = 0
        self._futures: dict[int, Future[Completion]] = {}  # these three are by session
        self._queued: dict[int, Reply] = {}
        self._running: dict[int, Reply] = {}
        self._lengths: deque[int] = deque(maxlen=64)  # of the latest replies

    def sync(self, version: int, weights: Weights | WeightStream | None = None) -> None:
        self._version = version
        self._cancel_all()
        self._cache.clear()
        self._policy.load_weights(weights or {})

    def rest(self) -> None:
        self._cancel_all()
        self._cache.free()

    close = rest

    def release(self, session: int) -> None:
        if future := self._futures.pop(session, None):
            future.cancel()
        self._queued.pop(session, None)
        self._running.pop(session, None)
        self._cache.release(session)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return wait_for(self, requests)

    def submit(self, request: Request) -> Future[Completion]:
        if request.session in self._futures:
            raise ValueError(f"Session {request.session} already has an unfinished request.")
        self._queued[request.session] = Reply(request, self._policy.tokenizer)
        return self._futures.setdefault(request.session, Future())

    @torch.inference_mode()
    def advance(self) -> None:
        try:
            self._admit()
            if replies := list(self._running.values()):
                self._draw_burst(replies)
        except BaseException:
            self.rest()  # the cache may be half written
            raise
        for reply in replies:
            if reply.stop_reason:
                del self._running[reply.request.session]
                self._lengths.append(len(reply.ids))
                self._futures.pop(reply.request.session).set_result(reply.completion(self._version))

    def _admit(self) -> None:
        room = self._slots - len(self._running) if self._slots else len(self._queued)
        if not (room and self._queued):
            return
        # A session that still has its slot goes first, or another would take it and its history be run again.
        for session in sorted(self._queued, key=lambda session: not self._cache.holds(session))[:room]:
            self._running[session] = self._queued.pop(session)
        requests = [reply.request for reply in self._running.values()]
        longest = max(len(request.context) + request.max_new_tokens for request in requests)
        limit = max(request.max_context for request in requests) or self.max_context or 0
        self._cache.reserve(list(self._running), longest, limit)

    def _cancel_all(self) -> None:
        for session in list(self._futures):
            self.release(session)
        self._lengths.clear()

    def _burst_length(self, replies: list[Reply]) -> int:
        typical = fmean(self._lengths or [max(len(reply.ids) for reply in replies)])
        burst = self._burst or min(max(int(typical) // _BURSTS_A_REPLY, 1), _LONGEST_BURST)
        return min(burst, *(reply.tokens_left for reply in replies))

    def _draw_burst(self, replies: list[Reply]) -> None:
        allowed = [reply.allowed() for reply in replies]
        # What a constrained reply allows next depends on its last token, which the host must see.
        count = 1 if any(allowed) else self._burst_length(replies)
        rows = [
            (reply.request.temperature, reply.request.top_p, *(reply.rng.random() for _ in range(count)))
            for reply in replies
        ]
        settings = torch.tensor(rows, dtype=torch.float32, device=self._policy.device)  # [batch, 2 + count]
        top_p = settings[:, 1:2] if any(reply.request.top_p < 1 for reply in replies) else None
        logprobs: list[Tensor] = []

        def choose(logits: Tensor) -> Tensor:
            uniform = settings[:, 2 + len(logprobs), None]
            logits = restrict(logits, allowed, self._policy.banned)
            tokens, chosen = draw(logits, settings[:, :1], top_p, uniform)
            logprobs.append(chosen)
            return tokens

        sessions = [reply.request.session for reply in replies]
        drawn = self._cache.decode(sessions, [reply.marked_context for reply in replies], count, choose)
        for reply, tokens, values in zip(replies, drawn, torch.stack(logprobs, 1).tolist(), strict=True):
            if not math.isfinite(sum(values)):
                raise TrainingStopped(
                    "The model's logits are not finite. Its weights have diverged or are damaged."
                )
            before = len(reply.ids)
            reply.extend(tokens, values)
            self.busy_slot_steps += len(reply.ids) - before
        self.slot_steps += count * (self._slots or len(replies))


def draw(
    logits: Tensor, temperatures: Tensor, top_p: Tensor | None, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """Sample each row of `logits`, [batch, vocab], by inverting its CDF at its `uniform` number.

    The other arguments are [batch, 1]. Returns the tokens and their log-probabilities, both [batch].
    """
    greedy = temperatures == 0
    logprobs = (logits / temperatures.masked_fill(greedy, 1.0)).log_softmax(-1)
    if top_p is not None:
        logprobs = _nucleus(logprobs, top_p)
    cumulative = logprobs.exp().cumsum_(-1)
    # Staying under the total keeps the draw off tokens that have no probability.
    point = uniform.clamp(max=1 - 1e-6) * cumulative[:, -1:]
    sampled = torch.searchsorted(cumulative, point, right=True).clamp_(max=logits.shape[1] - 1)
    # A GPU's running sum is not quite monotonic, so a ruled-out token can still get a sliver of it.
    take_argmax = greedy | logprobs.gather(-1, sampled).isneginf()
    tokens = torch.where(take_argmax, logprobs.max(-1, keepdim=True).indices, sampled)
    return tokens[:, 0], logprobs.gather(-1, tokens)[:, 0]


def _nucleus(logprobs: Tensor, top_p: Tensor) -> Tensor:
    ranked, order = logprobs.exp().sort(-1, descending=True)
    dropped = (ranked.cumsum(-1) - ranked >= top_p) & (top_p < 1)
    return logprobs.masked_fill(dropped.scatter(-1, order, dropped), -torch.inf).log_softmax(-1)
