"""vLLM's own senders, given our source and client. Only their lowest calls, which need a card, are replaced.

`make test-vllm` runs this on the oldest and the newest release that the extra allows, which differ here.
"""

from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import pytest
import torch

from trainers.modeling.weight_stream import WeightStream

pytestmark = pytest.mark.vllm
vllm = pytest.importorskip("vllm")

CPU = torch.device("cpu")


@pytest.fixture
def packed(monkeypatch):
    """What vLLM would have packed into buffers on the card, and the size of those, for each update."""
    from vllm.distributed.weight_transfer import ipc_engine, nccl_engine

    updates = []

    def pack(iterator, buffer_size_bytes, **_):
        updates.append((dict(iterator), buffer_size_bytes))
        return ()

    monkeypatch.setattr(ipc_engine, "packed_ipc_producer", pack)
    monkeypatch.setattr(nccl_engine, "packed_nccl_broadcast_producer", pack)
    monkeypatch.setattr(nccl_engine, "open_trainer_endpoint", Mock(return_value=Mock(rank=0)))
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="none"))
        monkeypatch.setattr(torch.cuda, "ipc_collect", lambda: None)
    return updates


def weights(value):
    return {"a": torch.full((2, 3), value), "b": torch.full((4,), -value)}


def assert_two_updates_arrive(transfer, packed):
    for value in (1.0, 2.0):
        transfer.send(WeightStream.of(weights(value)))
        wanted = {name: weight.bfloat16() for name, weight in weights(value).items()}
        torch.testing.assert_close(packed.pop()[0], wanted)


def test_ipc_sends_each_updates_stream(packed):
    from trainers.samplers.vllm_backend.transfer import EngineClient, GpuTransfer, Source

    llm = create_autospec(vllm.LLM, instance=True)
    transfer = GpuTransfer.to_engine(llm, Source(WeightStream.of(weights(0.0)), CPU, torch.bfloat16))
    llm.init_weight_transfer_engine.assert_called_once_with({"init_info": {"packed": True}})
    assert_two_updates_arrive(transfer, packed)
    assert llm.start_weight_update.call_count == llm.finish_weight_update.call_count == 2
    EngineClient(llm).update_weights({"names": []})
    llm.update_weights.assert_called_once_with({"update_info": {"names": []}})


def test_an_ipc_buffer_holds_a_7b_qwens_embedding(packed):
    from trainers.samplers.vllm_backend.transfer import GpuTransfer, Source

    stream = WeightStream.of({"embedding": torch.empty(152064, 3584, device="meta")})
    source = Source(stream, torch.device("meta"), torch.bfloat16)
    GpuTransfer.to_engine(create_autospec(vllm.LLM, instance=True), source).send(stream)
    ((sent, buffer),) = packed
    assert 2**30 < sent["embedding"].nbytes <= buffer


def test_nccl_tells_the_server_what_it_then_broadcasts(packed, monkeypatch):
    from vllm.distributed.weight_transfer import HTTPVLLMWeightSyncClient

    from trainers.samplers.vllm_backend.transfer import GpuTransfer, Source

    posts = []
    monkeypatch.setattr(HTTPVLLMWeightSyncClient, "_post", lambda _, path, json=None: posts.append(json))
    source = Source(WeightStream.of(weights(0.0)), CPU, torch.bfloat16)
    assert_two_updates_arrive(GpuTransfer.to_server("http://127.0.0.1", 2, source), packed)
    opened, first, *_ = filter(None, posts)
    assert opened["init_info"].items() >= {"master_address": "127.0.0.1", "world_size": 3}.items()
    told = {"names": ["a", "b"], "dtype_names": ["bfloat16"] * 2, "shapes": [[2, 3], [4]]}
    assert first["update_info"].items() >= told.items()
