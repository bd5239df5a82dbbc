"""Continuous batching against waves that each wait for their longest reply, in the torch sampler.

Replies are from `shortest` to ten times as many tokens, and there are more episodes than slots.
"""

import random
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace

import tyro

from trainers.config.settings import ChatSettings, HardwareSettings, SamplingSettings
from trainers.data.records import Step, Task
from trainers.modeling.models import load_policy
from trainers.modeling.policy import Policy
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, Episode, make_chat
from trainers.samplers.base import Completion, Request
from trainers.samplers.torch_backend.sampler import TorchSampler

GROUP = 8


class Ragged(TorchSampler):
    """A reply's length follows from its seed. `while_queued` counts slots until the last reply has one."""

    def __init__(self, policy: Policy, slots: int, shortest: int, episodes: int) -> None:
        super().__init__(policy, slots=slots)
        self._shortest, self._unasked, self.while_queued = shortest, episodes, (0, 1)

    def submit(self, request: Request) -> Future[Completion]:
        self._unasked -= 1
        length = round(self._shortest * 10 ** random.Random(request.seed).random())
        return super().submit(replace(request, max_new_tokens=length, stop_ids=frozenset(), stop_strings=()))

    def advance(self) -> None:
        super().advance()
        if self._unasked or self._queued:
            self.while_queued = self.busy_slot_steps, self.slot_steps


class InWaves(ModelAgent):
    def act(self, episodes: Sequence[Episode]) -> list[Step | None]:
        """The collector waits for an agent's own `act`."""
        return super().act(episodes)


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    episodes: int = 96,
    slots: int = 16,
    shortest: int = 8,
    device: str = "auto",
) -> None:
    """Print the seconds, and the share of slots that were full until the queue was empty."""
    policy, replies = load_policy(model, HardwareSettings(device)), []
    rows = [{"prompt": f"Tell a story of {number} cats."} for number in range(episodes // GROUP)]
    args = {"data": rows, "reward": lambda reply: 0.0}
    for name, kind in {"waves": InWaves, "continuous": ModelAgent}.items():
        sampler = Ragged(policy, slots, shortest, len(rows) * GROUP)
        agent = kind(sampler, policy.encoder(), SamplingSettings(max_new_tokens=10 * shortest))
        with closing(
            Collector(lambda: make_chat("agentgym/Prompts-v0", args, ChatSettings()), slots)
        ) as collector:
            tasks = [Task(task_id, 0) for task_id in collector.env.get_wrapper_attr("task_ids")]
            started = time.perf_counter()
            groups = collector.collect(agent, tasks, GROUP)
            seconds = time.perf_counter() - started
        replies.append([rollout.steps[0].ids for group in groups for rollout in group.trajectories])
        busy, offered = sampler.while_queued
        print(f"{name}: {seconds:.1f} s, {sampler.busy_slot_steps} tokens, slots {busy / offered:.1%} full")
    lengths, same = list(map(len, replies[0])), sum(a == b for a, b in zip(*replies, strict=True))
    print(
        f"Replies of {min(lengths)} to {max(lengths)} tokens. {same} of {len(lengths)} are the same in both."
    )


if __name__ == "__main__":
    tyro.cli(main)
