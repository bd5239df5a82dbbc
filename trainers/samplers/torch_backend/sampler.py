"""Sampling from a transformers model in this process."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trainers.common.errors import TrainingStopped
from trainers.modeling.logits import restrict
from trainers.modeling.policy import Policy, Weights
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.base import Completion, Reply, Request
from trainers.samplers.torch_backend.caches import choose_cache

_ACCELERATOR_BURST = 16


class TorchSampler:
    def __init__(self, policy: Policy, graphs: bool = True, burst: int = 0, slots: int = 0) -> None:
        """`burst` is how many tokens are sampled before the host reads any. 0 chooses it by device.

        Reading stalls a GPU, so its bursts are long. Sampling past a reply's end wastes a CPU's time.
        """
        self.max_context = policy.max_context
        self._policy = policy
        self._cache = choose_cache(policy, graphs)
        accelerated = policy.device.type != "cpu" and policy.takes_layouts
        self._burst = burst or (_ACCELERATOR_BURST if accelerated else 1)
        self._version = 0

    def sync(self, version: int, weights: Weights | WeightStream | None = None) -> None:
        self._version = version
        self._cache.clear()
        self._policy.load_weights(weights or {})

    def rest(self) -> None:
        self._cache.clear()

    def release(self, session: int) -> None:
        self._cache.release(session)

    def close(self) -> None:
        self._cache.clear()

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        replies = [Reply(request, self._policy.tokenizer) for request in requests]
        longest = max((len(request.context) + request.max_new_tokens for request in requests), default=0)
        self._cache.reserve([request.session for request in requests], longest)
        unfinished = replies
        while unfinished:
            self._draw_burst(unfinished)
            unfinished = [reply for reply in unfinished if not reply.stop_reason]
        return [reply.completion(self._version) for reply in replies]

    def _draw_burst(self, replies: list[Reply]) -> None:
        allowed = [reply.allowed() for reply in replies]
        # What a constrained reply allows next depends on its last token, which the host must see.
        count = 1 if any(allowed) else min(self._burst, *(reply.tokens_left for reply in replies))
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
            reply.extend(tokens, values)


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
