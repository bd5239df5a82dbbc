"""Choosing a KV cache: our batched one if the architecture allows, else the model's own."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import Cache

from trainers.data.media import marks
from trainers.data.records import Tokens
from trainers.modeling.policy import Policy
from trainers.samplers.torch_backend.graphs import cuda_recorder
from trainers.samplers.torch_backend.slot_cache import ChooseTokens, SlotCache, reusable_prefix

log = logging.getLogger(__name__)


class NativeCache:
    """As `SlotCache`, but one session at a time, in transformers' own cache or, without `keep`, in none."""

    def __init__(self, policy: Policy, keep: bool, capacity: int = 0) -> None:
        self._policy, self._keep, self._capacity = policy, keep, capacity
        self._sessions: dict[int, tuple[Tokens, dict[str, Cache]]] = {}

    def clear(self) -> None:
        self._sessions.clear()

    free = clear

    def holds(self, session: int) -> bool:
        return session in self._sessions

    def release(self, session: int) -> None:
        self._sessions.pop(session, None)

    def reserve(self, sessions: Sequence[int], length: int, max_context: int = 0) -> None:
        """Drop idle sessions that are over the capacity. transformers' cache grows by itself."""
        idle = [session for session in self._sessions if session not in sessions]
        while idle and 0 < self._capacity < len(idle) + len(sessions):
            self.release(idle.pop(0))

    def decode(
        self, sessions: Sequence[int], contexts: Sequence[Tokens], count: int, choose: ChooseTokens
    ) -> list[list[int]]:
        drawn: list[list[int]] = [[] for _ in sessions]
        for _ in range(count):
            so_far = [(*context, *reply) for context, reply in zip(contexts, drawn, strict=True)]
            logits = torch.stack(list(map(self.next_logits, sessions, so_far)))
            for reply, token in zip(drawn, choose(logits).tolist(), strict=True):
                reply.append(token)
        return drawn

    def next_logits(self, session: int, context: Tokens) -> Tensor:
        cached, cache = self._sessions.pop(session, ((), {}))
        # Architectures differ in whether they take an image after a cache.
        if reusable_prefix(cached, context) < len(cached) or marks(context[len(cached) :]):
            cached, cache = (), {}
        inputs = self._policy.inputs.of([(context, len(cached))], with_positions=False)
        inputs |= {"use_cache": self._keep, **cache}
        output = self._policy.forward_through(lambda hidden: hidden[:, -1:], **inputs)
        # Architectures differ in what they call their cache.
        if cache := {name: value for name, value in output.items() if isinstance(value, Cache)}:
            self._sessions[session] = (context, cache)
        return output.logits[0, -1].float()  # [vocab]


def choose_cache(policy: Policy, graphs: bool = True, capacity: int = 0) -> SlotCache | NativeCache:
    """The fastest cache whose logits equal those of a plain forward pass."""
    if policy.takes_layouts:
        recorded = graphs and policy.device.type == "cuda"
        return SlotCache(policy, partial(cuda_recorder, policy.device) if recorded else None, capacity)
    log.warning("This architecture is sampled one episode at a time, which is slower.")
    native = NativeCache(policy, True, capacity)
    return native if _matches_plain_pass(native, policy) else NativeCache(policy, keep=False)


@torch.no_grad()
def _matches_plain_pass(cache: NativeCache, policy: Policy) -> bool:
    tokens = tuple(range(40, 49))
    try:
        found = [cache.next_logits(0, tokens[:length]) for length in (5, 6, 9)]
    except Exception as error:  # an architecture that does not fit can fail in any way
        log.debug("This model's own cache cannot be used: %r", error)
        return False
    finally:
        cache.clear()
    plain = policy.forward(input_ids=torch.tensor([tokens], device=policy.device)).logits
    return policy.agree(torch.stack(found), plain[0, [4, 5, 8]].float())
