"""Weights on their way to vLLM. Its worker is a stand-in here, and is real in test_vllm.py."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from cluster_kit import wait_until
from safetensors.torch import load_file
from trainer_kit import save_policy, tiny_policy

from trainers import TrainingStopped
from trainers.config.settings import LoraSettings, VllmSettings
from trainers.distributed.ranks import Ranks
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.vllm_backend import staging, weight_pipe
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.sampler import VllmSampler
from trainers.samplers.vllm_backend.weight_pipe import WeightReceiver, pipe_weights


class Counted:
    """A stream of copies of `weights`, which counts those made, and the most that were alive at once."""

    def __init__(self, weights):
        self.made, self.most = [], 0
        self.stream = WeightStream(WeightStream.of(weights).specs, map(self._copy, weights.values()))

    def _copy(self, weight):
        self.made.append(weakref.ref(copy := weight.clone()))
        self.most = max(self.most, sum(each() is not None for each in self.made))
        return copy


def some_weights(count=12):
    return {f"w{number}": torch.full((100,), float(number)) for number in range(count)}


def worker_that(loads):
    worker = SimpleNamespace(reload_weights=lambda weights_iterator: loads(weights_iterator))
    return lambda method, args: getattr(WeightReceiver, method)(worker, *args)


def stored_in(folder):
    return {
        name: weight for path in folder.rglob("*.safetensors") for name, weight in load_file(path).items()
    }


def test_the_pipe_carries_every_kind_of_tensor_one_at_a_time(monkeypatch):
    monkeypatch.setattr(weight_pipe, "_PIECE_BYTES", 1000)
    odd = {"large": torch.randn(500, 300).bfloat16(), "turned": torch.randn(3, 5).T, "one": torch.tensor(2.0)}
    weights, loaded = some_weights() | odd, {}
    sent = Counted(weights)
    pipe_weights(sent.stream, worker_that(loaded.update))
    torch.testing.assert_close(loaded, weights, rtol=0, atol=0)
    assert sent.most <= 3


@pytest.mark.parametrize(
    ("call_worker", "cause"),
    [
        (Mock(side_effect=RuntimeError("no such method")), "no such method"),
        (worker_that(Mock(side_effect=RuntimeError("no such weight"))), "no such weight"),
        (worker_that(next), "stopped loading before large"),
    ],
)
def test_the_workers_failure_is_raised_here(call_worker, cause):
    weights = {"small": torch.ones(2), "large": torch.ones(2**20), "last": torch.ones(2**20)}
    with pytest.raises(RuntimeError, match=cause):
        pipe_weights(WeightStream.of(weights), call_worker)


def test_a_worker_does_not_take_half_of_a_stream_for_the_whole():
    def tensors():
        yield torch.ones(100)
        raise MemoryError

    ended = Mock()

    def load(weights):
        try:
            dict(weights)
        except EOFError as error:
            ended(str(error))

    with pytest.raises(MemoryError):
        pipe_weights(WeightStream(WeightStream.of(some_weights()).specs, tensors()), worker_that(load))
    wait_until(lambda: ended.called)
    ended.assert_called_once_with("The weights ended inside w1.")


def test_files_are_written_a_shard_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_SHARD_BYTES", 2000)
    staging.write_shards(WeightStream.of(some_weights()), tmp_path)
    assert [len(load_file(path)) for path in sorted(tmp_path.iterdir())] == [5, 5, 2]
    torch.testing.assert_close(stored_in(tmp_path), some_weights())
    with pytest.raises(TrainingStopped, match=r"vllm\.staging"):
        staging.write_shards(WeightStream.of(some_weights()), tmp_path / "gone")


@pytest.mark.parametrize(("free", "chosen"), [(10**6, True), (6000, False)])
def test_an_adapter_stays_off_the_disk_if_there_is_room(free, chosen, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_IN_MEMORY", str(tmp_path))
    monkeypatch.setattr(staging.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    engine, weight = Mock(awake=nullcontext), torch.ones(2, 1000)
    sampler = VllmSampler(engine, None, VllmSettings(transfer="auto"), LoraSettings(rank=2))
    sampler.sync(1, {"model.q_proj.lora_A.default.weight": weight})
    _, (_, folder) = engine.swap_adapter.call_args.args
    torch.testing.assert_close(stored_in(folder), {"model.q_proj.lora_A.weight": weight})
    assert folder.is_relative_to(tmp_path.resolve()) == chosen
    sampler.close()
    assert not folder.exists()


@pytest.mark.parametrize(
    ("architecture", "shape", "at_once"),
    [
        ("qwen2", {}, 3),
        ("mixtral", {"num_local_experts": 2}, 3),  # its files have each expert apart
        ("hrm_text", {"num_key_value_heads": 4, "H_cycles": 1, "L_cycles": 1}, 7),  # and these join layers
    ],
)
def test_a_stream_becomes_the_checkpoints_tensors_as_it_is_read(architecture, shape, at_once, tmp_path):
    policy = tiny_policy(architecture, **shape)
    policy.model.requires_grad_()  # as a run does
    model = VllmModel(save_policy(policy, tmp_path), policy.model.config, policy.tokenizer, None)
    sent = Counted(dict(policy.stream_weights().items()))
    converted = model.as_checkpoint(sent.stream, {})
    assert not sent.made and converted.specs == WeightStream.of(stored_in(tmp_path)).specs
    torch.testing.assert_close({name: each.clone() for name, each in converted.items()}, stored_in(tmp_path))
    assert sent.most <= at_once < len(sent.made) / 2


def test_a_tied_output_layer_is_sent_as_a_copy_of_the_embedding(tmp_path):
    policy = tiny_policy(tie_word_embeddings=True)
    model = VllmModel(save_policy(policy, tmp_path / "tied"), policy.model.config, policy.tokenizer, None)
    untied = model.save_untied(tmp_path / "untied")
    staging.write_shards(model.as_checkpoint(policy.stream_weights(), untied), tmp_path / "tied")
    (shard,) = (tmp_path / "tied").glob("model-*")
    torch.testing.assert_close(load_file(shard), stored_in(tmp_path / "untied"))


@pytest.mark.parametrize(("rank", "fails"), [(0, False), (0, True), (1, False)])
def test_every_rank_reads_its_whole_stream_before_it_waits_for_the_others(rank, fails):
    def exchange(value):
        assert len(sent.made) == 12
        return [value, value]

    def send(weights):
        for name, _ in weights.items():
            if fails and name == "w3":
                raise TrainingStopped("it is gone")

    sent, engine = Counted(some_weights()), Mock(awake=nullcontext, send_weights=Mock(side_effect=send))
    model = SimpleNamespace(as_checkpoint=lambda weights, _: weights)
    settings = VllmSettings("http://127.0.0.1", transfer="nccl")
    with pytest.raises(TrainingStopped) if fails else nullcontext():
        VllmSampler(engine, model, settings, LoraSettings(), Ranks(rank, 2, exchange)).sync(1, sent.stream)
    assert engine.send_weights.called == (rank == 0)
