"""Continuous batching: slots are refilled, shared and capped, and none of it changes a reply."""

import random
from contextlib import closing
from dataclasses import replace

import pytest
from coin_envs import Coin
from trainer_kit import COIN, HOUSEHOLD, naive_logprobs, steps_of, tiny_policy

from trainers.config.settings import ChatSettings, SamplingSettings
from trainers.data.records import Step, Task
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, make_chat
from trainers.samplers.base import Request
from trainers.samplers.torch_backend import slot_cache
from trainers.samplers.torch_backend.sampler import TorchSampler

COMPACT = ChatSettings("compact", "full")


@pytest.fixture(scope="module")
def policy():
    return tiny_policy("qwen2")


@pytest.fixture
def passes(policy):
    """How many tokens each forward pass runs."""
    counts = []
    embeddings = policy.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
        yield counts


class Ragged(TorchSampler):
    """Its replies are from 3 to 30 tokens long. It notes how many it holds at each step."""

    def __init__(self, policy, **options):
        super().__init__(policy, **options)
        self.submitted, self.held = 0, []

    def submit(self, request):
        self.submitted += 1
        length = random.Random(request.seed).randint(3, 30)
        return super().submit(replace(request, max_new_tokens=length, stop_ids=frozenset()))

    def advance(self):
        before = self.busy_slot_steps
        super().advance()
        self.held.append((self.submitted, self.busy_slot_steps - before))


def play(sampler, policy, env, args, live, tasks, group_size, **callbacks):
    agent = ModelAgent(sampler, policy.encoder(), SamplingSettings(max_new_tokens=30))
    with closing(Collector(lambda: make_chat(env, args, COMPACT), live)) as collector:
        return collector.collect(agent, [Task(task, 0) for task in tasks], group_size, **callbacks)


def test_every_slot_is_full_until_the_queue_is_empty(policy):
    sampler = Ragged(policy, slots=4)
    groups = play(sampler, policy, COIN, {}, 4, "01234", 4)
    lengths = [len(step.ids) for step in steps_of(groups)]
    assert max(lengths) >= 7 * min(lengths) and sampler.busy_slot_steps == sum(lengths)
    assert {busy for submitted, busy in sampler.held if submitted < 20} == {4}
    assert len(sampler.held) <= sum(lengths) / 4 + 30


def test_a_stuck_grader_holds_up_no_reply_and_keeps_no_slot(policy):
    Coin.gate.clear()
    sampler = Ragged(policy, slots=1)

    def open_once_the_rest_have_ended(done, total):
        if done == total - 2:
            Coin.gate.set()

    args = {"instant": False, "slow": ["0"]}
    groups = play(sampler, policy, COIN, args, 3, "012", 2, on_round=open_once_the_rest_have_ended)
    assert len(steps_of(groups)) == 6 and sampler._cache._kv_cache.slots == 1


def test_a_short_reply_is_graded_while_a_long_one_is_being_sampled(policy):
    sampler, ended_at = Ragged(policy), []
    groups = play(sampler, policy, COIN, {}, 8, "0", 8, on_end=lambda _: ended_at.append(len(sampler.held)))
    assert ended_at == sorted(len(step.ids) for step in steps_of(groups))


@pytest.mark.parametrize("architecture", ["qwen2", "bloom"])
def test_episodes_are_the_same_whatever_the_slots(architecture):
    policy = tiny_policy(architecture)

    def steps(live, slots):
        sampler = Ragged(policy, slots=slots)
        return steps_of(play(sampler, policy, HOUSEHOLD, {"max_steps": 2}, live, ["train/0", "train/1"], 2))

    alone = steps(1, 0)
    for others in (steps(3, 3), steps(4, 2)):
        assert [step.ids for step in others] == [step.ids for step in alone]
        for found, expected in zip(others, alone, strict=True):
            assert found.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_requests_equals_plain_passes(seed, monkeypatch):
    """Contexts branch from one another, arrive at any time, and outnumber the slots."""
    monkeypatch.setattr(slot_cache, "prefill_tokens", lambda _: 90)
    policy, rng = tiny_policy("mistral", sliding_window=50 if seed % 2 else 500), random.Random(seed)
    sampler = TorchSampler(policy, slots=5, burst=1 + seed // 2)
    contexts, futures, asked = [()], {}, []
    while len(asked) < 40:
        for session in rng.sample(range(8), rng.randint(0, 5)):
            if session in futures and not futures[session].done():
                continue
            if rng.random() < 0.3:
                sampler.release(session)
            stem = rng.choice(contexts[-6:])[: rng.choice([20, 45, 70, 200])]
            context = stem + tuple(rng.choices(range(5, 9), k=rng.choice([0, 1, 25]) if stem else 30))
            futures[session] = sampler.submit(Request(session, context, len(asked), rng.randint(1, 5)))
            contexts.append(context)
            asked.append((context, futures[session]))
        sampler.advance()
    while not all(future.done() for _, future in asked):
        sampler.advance()
    for context, future in asked:
        naive = naive_logprobs(policy.model, Step("", context, future.result().ids))
        assert naive.tolist() == pytest.approx(future.result().logprobs, abs=1e-4)


def test_a_prompt_is_run_once_though_its_group_starts_at_different_times(policy, passes):
    prompt = tuple(range(10, 110))
    TorchSampler(policy, slots=2).generate([Request(n, prompt, n, 1 + n) for n in range(5)])
    assert passes[0] == 100 and max(passes[1:]) == 2


def test_each_branch_of_a_prefill_is_run_once(policy, passes):
    opening, tasks = tuple(range(10, 60)), [tuple(range(start, start + 30)) for start in (100, 200)]
    contexts = [(*opening, *task, last, 7) for task in tasks for last in (1, 2)]
    TorchSampler(policy).generate([Request(n, context, n, 1) for n, context in enumerate(contexts)])
    assert passes == [50 + 2 * 30 + 4 * 2]


def test_the_cache_stops_at_its_limits_and_is_freed_at_rest(policy):
    sampler = TorchSampler(policy, slots=3)
    for length in (120, 250, 310):
        context = tuple(range(5, 5 + length))
        sampler.generate([Request(n, context, n, 4, max_context=320) for n in range(length // 40)])
    tensors = sampler._cache._kv_cache.tensors()
    assert {tuple(tensor.shape) for tensor in tensors} == {(3, 2, 320, 8)}
    sampler.rest()
    assert sum(tensor.untyped_storage().nbytes() for tensor in tensors) == 0


def test_a_released_request_is_cancelled_and_a_failed_pass_leaves_nothing_cached(policy):
    sampler, request = TorchSampler(policy), Request(0, tuple(range(10, 60)), 0, 3)
    future = sampler.submit(request)
    sampler.release(0)
    assert future.cancelled()
    last = policy.model.model.layers[-1]
    with last.register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        sampler.generate([request])
    assert sampler.generate([request]) == TorchSampler(policy).generate([request])


def test_an_agent_that_overrides_act_is_not_passed_over(policy):
    class Shouting(ModelAgent):
        def act(self, episodes):
            return [replace(step, reply="a") for step in super().act(episodes)]

    agent = Shouting(TorchSampler(policy), policy.encoder(), SamplingSettings(max_new_tokens=2))
    with closing(Collector(lambda: make_chat(COIN, {}, COMPACT), 2)) as collector:
        groups = collector.collect(agent, [Task("0", 0)], 3)
    assert [step.action for step in steps_of(groups)] == ["a"] * 3


def test_nor_is_a_sampler_that_overrides_generate(policy):
    class Terse(TorchSampler):
        def generate(self, requests):
            return super().generate([replace(request, max_new_tokens=1) for request in requests])

    assert [len(step.ids) for step in steps_of(play(Terse(policy), policy, COIN, {}, 2, "0", 3))] == [1] * 3
