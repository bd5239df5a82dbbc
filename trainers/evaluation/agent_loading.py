"""Opening the agent that an evaluation's settings name."""

import hashlib
import inspect
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from agentgym.common.imports import import_object
from agentgym.common.objects import in_memory
from agentgym.errors import require
from trainers.config.eval_config import EvalConfig
from trainers.config.model_objects import model_object
from trainers.config.model_settings import model_location
from trainers.rollout.agents import ModelAgent, ScriptedAgent, expert_command, random_command
from trainers.rollout.collector import Agent
from trainers.rollout.message_agents import EndpointAgent, FunctionAgent


class LoadedAgent(NamedTuple):
    agent: Agent
    identity: dict[str, Any]  # hashes, device and precision, which the evaluation file records


@contextmanager
def open_agent(config: EvalConfig) -> Iterator[LoadedAgent]:
    """Open the endpoint, local model, function or scripted agent that `config` names."""
    with ExitStack() as stack:
        if config.base_url:
            settings = config.endpoint, config.sampling, config.chat.template, config.live_episodes
            endpoint = EndpointAgent(str(config.model), config.base_url, *settings)
            yield LoadedAgent(stack.enter_context(closing(endpoint)), {})
        elif config.model:
            yield _local_model(config.model, config, stack)
        elif config.calls_a_function:
            function = import_object(str(config.agent))
            agent = FunctionAgent(function, str(config.agent), threaded=config.live_episodes > 1)
            # The name of an object in memory has its hash, which does not change with the rest of a script.
            module = None if in_memory(config.agent) else inspect.getmodule(function)
            source = getattr(module, "__file__", None)
            yield LoadedAgent(agent, {"agent_hash": _hash_of([Path(source)] if source else [])})
        else:
            yield LoadedAgent(
                ScriptedAgent(expert_command if config.agent == "expert" else random_command), {}
            )


def _local_model(model: str, config: EvalConfig, stack: ExitStack) -> LoadedAgent:
    require("torch", "train"), require("transformers", "train")
    from trainers.modeling import models
    from trainers.samplers.torch_backend.sampler import TorchSampler
    from trainers.samplers.vllm_backend.opening import open_vllm

    if in_memory(model):
        given, model = model_object(model), stack.enter_context(tempfile.TemporaryDirectory())
        given.write(Path(model))
    base = models.base_of(model)
    if config.sampler == "vllm":
        settings = config.vllm, config.hardware, config.lora, config.vision
        sampler, encoder = open_vllm(
            base or model, *settings, config.sampling.max_context, config.chat.reasoning
        )
        stack.enter_context(closing(sampler))
        if base or config.vllm.url:  # a server has whatever weights it was last sent
            on_the_host = replace(config.hardware, device="cpu")
            sampler.sync(0, models.load_policy(model, on_the_host, config.lora).stream_weights())
    else:
        policy = models.load_policy(model, config.hardware, vision=config.vision)
        sampler = TorchSampler(policy, config.hardware.cuda_graphs, slots=config.hardware.sampler_slots)
        encoder = policy.encoder(config.chat.reasoning)
    device = models.choose_device(config.hardware.device)
    identity = {
        "model_hash": _model_hash(model),
        "device": str(device),
        "dtype": str(models.choose_dtype(config.hardware.dtype, device)).removeprefix("torch."),
    }
    if base:
        identity |= {"base_model": base, "base_model_hash": _model_hash(base)}
    if config.vllm.url:  # the server has its own
        identity |= {"device": None, "dtype": None}
    return LoadedAgent(ModelAgent(sampler, encoder, config.sampling), identity)


def _model_hash(model: str) -> str | None:
    """The hash of a folder's weight files, or a hub model's commit in the cache."""
    from huggingface_hub import try_to_load_from_cache

    folder = Path(model_location(model))
    if folder.is_dir():
        return _hash_of(folder.glob("*.safetensors"))
    cached = try_to_load_from_cache(model, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else None


def _hash_of(paths: Iterable[Path]) -> str | None:
    files, digest = sorted(paths), hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest() if files else None
