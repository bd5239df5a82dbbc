"""Our calls, against the newest official vLLM that the extra allows.

Its Python files are enough: argument classes, routes and their validation are real. What would run a model
is a mock with the real signatures.
"""

import inspect
import os
import re
import shlex
import tomllib
from contextlib import closing
from dataclasses import fields
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, create_autospec

import httpx
import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from pydantic import ConfigDict, TypeAdapter
from vision_kit import save_tiny_vlm

from trainers.config.settings import HardwareSettings, LoraSettings, VisionSettings, VllmSettings
from trainers.modeling import models
from trainers.samplers.base import Request
from trainers.samplers.vllm_backend.opening import open_vllm
from trainers.samplers.vllm_backend.weight_pipe import WeightReceiver

pytestmark = pytest.mark.vllm
vllm = pytest.importorskip("vllm")

ROOT = Path(__file__).parents[3]
OPTIONS = {"do_image_splitting": False}


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vlm")
    save_tiny_vlm("idefics3", folder)
    return str(folder)


def opened(model, rank=0, own_card=False, **settings):
    hardware, vision = HardwareSettings(slots=5), VisionSettings(frozen=True, processor=OPTIONS)
    vllm_settings, lora = VllmSettings(**settings), LoraSettings(rank=rank)
    return closing(open_vllm(model, vllm_settings, hardware, lora, vision, 512, False, own_card=own_card)[0])


def request_for(sampler):
    vision = sampler.model.vision
    if not vision:
        return Request(0, (5, 6), 0, 1, stop_ids=frozenset([2]), stop_strings=("</a>",))
    media = (vision.hold(np.zeros((32, 32, 3), np.uint8)),)
    return Request(0, vision.expand((5, vision.marker, 6), media), 0, 1, media=media, choices=((7,), (8,)))


def weights_for(model, rank):
    policy = models.load_policy(model, HardwareSettings("cpu"), LoraSettings(rank=rank))
    return policy.whole_weights()


def test_this_is_the_newest_release_that_the_extra_allows():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["vllm"]
    allowed, (major, minor, *_) = Requirement(extra[-1]).specifier, vllm.__version_tuple__
    assert vllm.__version__ in allowed and f"{major}.{minor + 1}" not in allowed


@pytest.fixture
def llm(monkeypatch):
    """An engine that starts on a card, and answers each request with token 7."""
    from vllm.logprobs import Logprob
    from vllm.renderers import BaseRenderer
    from vllm.v1.engine.llm_engine import LLMEngine
    from vllm.v1.worker.gpu_worker import Worker

    def start(model, **options):
        llm.arguments, llm.environment = vllm.EngineArgs(model, **options), dict(os.environ)
        for each in fields(llm.arguments):
            if each.name in options and not isinstance(each.type, str) and each.name != "dtype":
                kind = TypeAdapter(tuple[each.type], config=ConfigDict(arbitrary_types_allowed=True))
                kind.validate_python([options[each.name]])
        return llm

    def step():
        name, _, parameters = llm.llm_engine.add_request.call_args.args
        assert isinstance(parameters, vllm.SamplingParams)
        output = vllm.CompletionOutput(0, "", [7], None, [{7: Logprob(-0.5)}])
        return [vllm.RequestOutput(name, None, list(llm.context), None, [output], True)]

    def call_worker(method, args=(), kwargs=None):
        function = partial(WeightReceiver.receive_weights, worker) if method == "receive_weights" else None
        (function or getattr(worker, method))(*args, **kwargs or {})

    def reload_weights(weights_iterator=(), weights_path=None):
        llm.loaded = weights_path or dict(weights_iterator)

    assert {"llm_engine", "renderer"} <= set(re.findall(r"self\.(\w+) = ", inspect.getsource(vllm.LLM)))
    assert not hasattr(Worker, "receive_weights")
    llm, worker = (create_autospec(kind, instance=True) for kind in (vllm.LLM, Worker))
    llm.llm_engine, llm.renderer = (
        create_autospec(kind, instance=True) for kind in (LLMEngine, BaseRenderer)
    )
    llm.renderer.render_cmpl.side_effect = lambda prompts: prompts
    llm.llm_engine.step.side_effect = step
    llm.collective_rpc.side_effect = call_worker
    worker.reload_weights.side_effect = reload_weights
    monkeypatch.setattr(vllm, "LLM", start)
    return llm


@pytest.fixture
def on_a_card(monkeypatch):
    monkeypatch.setattr(
        models, "choose_device", lambda name: torch.device("cpu" if name == "cpu" else "cuda:0")
    )
    monkeypatch.setattr(models, "choose_dtype", lambda *_: torch.bfloat16)


@pytest.mark.parametrize(("rank", "transfer"), [(4, "auto"), (0, "auto"), (0, "files")])
def test_an_engine_takes_our_arguments_requests_and_weights(rank, transfer, vlm, llm, on_a_card):
    from vllm.inputs import TokensPrompt
    from vllm.utils.import_utils import resolve_obj_by_qualname

    weights = weights_for(vlm, rank)
    with opened(vlm, rank, transfer=transfer) as sampler:
        sampler.rest()
        sampler.sync(1, weights)
        request = request_for(sampler)
        llm.context = request.context
        (reply,) = sampler.generate([request])
        assert (reply.ids, reply.logprobs) == ((7,), (-0.5,))
        sampler.submit(request)
        sampler.release(0)
        added = llm.llm_engine.add_request.call_args
        llm.llm_engine.abort_request.assert_called_once_with([added.args[0]])
        assert added.args[1].keys() <= TokensPrompt.__annotations__.keys()
        if rank:
            assert Path(added.kwargs["lora_request"].lora_path, "adapter_model.safetensors").exists()
        elif transfer == "files":
            assert list(Path(llm.loaded).glob("*.safetensors"))
        else:
            assert resolve_obj_by_qualname(llm.arguments.worker_extension_cls) is WeightReceiver
            torch.testing.assert_close(llm.loaded, weights)
    assert (llm.arguments.max_num_seqs, llm.arguments.gpu_memory_utilization) == (5, 0.4)
    assert (llm.sleep.call_count, llm.wake_up.call_count) == (1, 2)


def test_an_engine_knows_our_variables_and_takes_most_of_a_card_of_its_own(vlm, llm, on_a_card, monkeypatch):
    with opened(vlm, own_card=True, transfer="ipc") as sampler:
        sampler.rest()
    assert llm.arguments.gpu_memory_utilization == 0.85 and not llm.sleep.called
    assert llm.arguments.weight_transfer_config.backend == "ipc"
    ours = {name: value for name, value in llm.environment.items() if name.startswith("VLLM_")}
    for name, value in ours.items():
        monkeypatch.setenv(name, value)
    assert {name: getattr(vllm.envs, name) for name in ours}["VLLM_RELOAD_MODE"] == "layerwise"


@pytest.fixture
def app(monkeypatch):
    """The server's own application, with the variables and flags that our page gives, answering token 7."""
    from vllm.engine.protocol import EngineClient
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.entrypoints.launchers.app import build_app
    from vllm.entrypoints.openai.completion.protocol import CompletionResponse
    from vllm.entrypoints.scale_out.token_in_token_out.protocol import GenerateTokensResponse
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    page = (ROOT / "docs/vllm.md").read_text().replace("\\\n", "")
    variables, flags = re.search(r"^(.*) vllm serve (.*)$", page, re.M).groups()
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    more = re.findall(r"`(--(?:enable-|no-mm|model-impl|weight-transfer)[^`]*)`", page)
    monkeypatch.setattr(type(current_platform), "device_type", "cuda")  # the defaults need one
    args = make_arg_parser(FlexibleArgumentParser()).parse_args(shlex.split(" ".join([flags, *more])))
    assert args.mm_processor_kwargs == OPTIONS and args.weight_transfer_config.backend == "nccl"
    app = build_app(args, ("generate",))
    state = app.state

    def known(request):
        assert request.model_fields_set <= type(request).model_fields.keys()

    async def complete(request, _):
        known(request)
        choice = {"token_ids": [7], "prompt_token_ids": request.prompt, "logprobs": {"token_logprobs": [0.0]}}
        return CompletionResponse(model="m", choices=[{"index": 0, "text": "", **choice}], usage={})

    async def generate(request, raw):
        sent = await raw.json()
        assert sent.keys() <= type(request).model_fields.keys()
        assert sent["sampling_params"].keys() <= set(vllm.SamplingParams.__struct_fields__)
        choice = {"index": 0, "token_ids": [7], "logprobs": {"content": [{"token_id": 7, "logprob": 0.0}]}}
        return GenerateTokensResponse(choices=[choice], prompt_token_ids=state.context)

    state.context = [5, 6]
    state.engine_client = create_autospec(EngineClient, instance=True)
    state.engine_client.collective_rpc.return_value = None
    state.openai_serving_completion = SimpleNamespace(create_completion=complete)
    state.serving_tokens = SimpleNamespace(serve_tokens=generate)
    state.openai_serving_models = AsyncMock(
        **{f"{verb}_lora_adapter.return_value": "" for verb in ("load", "unload")}
    )
    card = {"id": "m", "max_model_len": 512}
    state.openai_serving_models.show_available_models.return_value = Mock(model_dump=lambda: {"data": [card]})
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=httpx.ASGITransport(app)))
    return app


@pytest.mark.parametrize("rank", [4, 0])
@pytest.mark.parametrize("sees", [False, True])
def test_a_server_has_our_routes_and_takes_our_bodies(sees, rank, vlm, app):
    model, state = vlm if sees else "nano", app.state
    hardware, vision = HardwareSettings("cpu"), VisionSettings(frozen=True)
    settings = VllmSettings(url="http://127.0.0.1"), hardware, LoraSettings(rank=rank), vision
    with closing(open_vllm(model, *settings, 512, False)[0]) as sampler:
        sampler.sync(1, weights_for(model, rank))
        request = request_for(sampler)
        state.context = request.context
        assert sampler.generate([request])[0].ids == (7,)
    state.engine_client.reset_prefix_cache.assert_called_with(True, False)
    assert state.engine_client.reset_encoder_cache.called == sees
    adapters = state.openai_serving_models
    if rank:
        (loaded,), (unloaded,) = (
            adapters.load_lora_adapter.call_args.args,
            adapters.unload_lora_adapter.call_args.args,
        )
        assert Path(loaded.lora_path).name == loaded.lora_name == unloaded.lora_name
    else:
        assert state.engine_client.collective_rpc.call_args.kwargs["method"] == "reload_weights"


def test_the_server_has_every_route_and_setting_that_we_name(app):
    from vllm.config import MultiModalConfig
    from vllm.entrypoints.serve.engine.protocol import ModelCard

    source = (ROOT / "trainers/samplers/vllm_backend/server.py").read_text()
    named = set(re.findall(r'"(/[\w/]+)[?"]', source)) - {"/v1"}
    assert len(named) == 10 and named <= {route.path for route in app.routes}
    assert {"mm_processor_kwargs", "mm_device_do_normalize"} <= {
        each.name for each in fields(MultiModalConfig)
    }
    assert {"id", "parent", "max_model_len"} <= ModelCard.model_fields.keys()
