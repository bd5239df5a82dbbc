"""Bursts and graphs. On a CPU a trace stands in for a CUDA graph, as it too runs no Python on replay."""

from dataclasses import replace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from trainer_kit import naive_logprobs, tiny_policy

from trainers.common.errors import TrainingStopped
from trainers.data.records import Step
from trainers.modeling.models import choose_device
from trainers.modeling.policy import Policy
from trainers.samplers.base import Request
from trainers.samplers.torch_backend.graphs import cuda_recorder
from trainers.samplers.torch_backend.sampler import TorchSampler
from trainers.samplers.torch_backend.slot_cache import SlotCache

pytestmark = pytest.mark.gpu

STOPS = frozenset(range(0, 2000, 9))  # so that replies end at many lengths


@pytest.fixture
def policy():
    tiny = tiny_policy("qwen2")
    return Policy(tiny.model, tiny.tokenizer, device=choose_device("auto"))


def two_turns(sampler):
    first = [Request(n, (*range(10, 40), *range(50, 51 + n % 3)), n, 20, stop_ids=STOPS) for n in range(11)]
    replies = sampler.generate(first)
    second = [replace(a, context=(*a.context, *b.ids, 5, 6)) for a, b in zip(first, replies, strict=True)]
    return list(zip(first + second[2:], replies + sampler.generate(second[2:]), strict=True))


def assert_as_plain_decoding(policy, sampler):
    found = two_turns(sampler)
    expected = two_turns(TorchSampler(policy, graphs=False, burst=1))
    assert [reply.ids for _, reply in found] == [reply.ids for _, reply in expected]
    assert len({len(reply.ids) for _, reply in found}) > 3
    for request, reply in found:
        naive = naive_logprobs(policy.model, Step("", request.context, reply.ids))
        assert naive.tolist() == pytest.approx(reply.logprobs, abs=1e-3)


def recording(policy, recorder):
    sampler = TorchSampler(policy, burst=4)
    sampler._cache = SlotCache(policy, recorder)
    return sampler


def test_a_burst_draws_the_same_replies(policy):
    assert_as_plain_decoding(policy, TorchSampler(policy, graphs=False, burst=8))


def test_the_host_reads_twice_a_burst_however_long(policy):
    reads = []

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in {
                "tolist",
                "item",
                "__bool__",
                "__int__",
                "__float__",
                "cpu",
                "numpy",
                "nonzero",
            }:
                reads.append(function.__name__)
            return function(*args, **kwargs or {})

    sampler = TorchSampler(policy, graphs=False, burst=16)
    with Reads():
        sampler.generate([Request(n, (5, 6, 7 + n), n, 32, top_p=0.9) for n in range(3)])
    assert reads == ["tolist"] * 4


def test_recorded_steps_draw_the_same_replies(policy, caplog):
    recorded = []

    def recorder():
        real = cuda_recorder(policy.device) if policy.device.type == "cuda" else lambda work: make_fx(work)()
        return lambda work: recorded.append(work) or real(work)

    assert_as_plain_decoding(policy, recording(policy, recorder))
    assert 2 <= len(recorded) <= 4 and "without CUDA graphs" not in caplog.text


def test_graphs_outlive_an_update_and_read_its_weights_but_not_a_move_of_them(policy):
    recorded = []

    def recorder():
        real = cuda_recorder(policy.device) if policy.device.type == "cuda" else lambda work: make_fx(work)()
        return lambda work: recorded.append(work) or real(work)

    sampler, request = recording(policy, recorder), Request(0, tuple(range(10, 40)), 0, 12)
    (before,), norm = sampler.generate([request]), policy.model.model.norm.weight
    count = len(recorded)
    sampler.sync(1, {"model.norm.weight": 3 * norm.detach()})
    (after,) = sampler.generate([request])
    naive = naive_logprobs(policy.model, Step("", request.context, after.ids))
    assert after.logprobs == pytest.approx(naive.tolist(), abs=1e-3)
    assert after.logprobs != pytest.approx(before.logprobs, abs=1e-2) and len(recorded) == count > 0
    norm.data = norm.data.clone()
    sampler.sync(2)
    assert sampler.generate([request])[0].ids == after.ids and len(recorded) == 2 * count


def test_a_recording_that_is_wrong_is_dropped(policy, caplog):
    assert_as_plain_decoding(policy, recording(policy, lambda: lambda work: lambda: None))
    assert caplog.text.count("without CUDA graphs") == 1


def test_an_opening_that_all_share_is_run_once(policy):
    sampler, counts = TorchSampler(policy), []
    policy.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: counts.append(ids[0].numel())
    )
    sampler.generate([Request(n, (*range(10, 110), 200 + n, 7), n, 1) for n in range(8)])
    assert counts == [100 + 8 * 2]


def test_logits_that_are_not_finite_stop_the_run(policy):
    sampler = TorchSampler(policy, graphs=False, burst=4)
    policy.model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(TrainingStopped, match="not finite"):
        sampler.generate([Request(0, (5, 6), 0, 8)])
