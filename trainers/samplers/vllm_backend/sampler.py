"""Sampling from vLLM, in this process or on a server. Token ids go in, and token ids come out."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from safetensors.torch import save_file

from trainers.common.errors import TrainingStopped
from trainers.config.settings import LoraSettings, VllmSettings
from trainers.data.records import Media
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling.models import adapter_config
from trainers.modeling.policy import Weights
from trainers.modeling.prefix_tree import common_prefix
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.base import Completion, Reply, Request
from trainers.samplers.vllm_backend.model import VllmModel

Adapter = tuple[str, Path]  # a LoRA's name and folder. vLLM caches by them, so each version has its own

_BANNED_BIAS = -1e9  # JSON has no infinity


class Prompt(NamedTuple):
    ids: list[int]  # with one marker for each image
    parameters: dict[str, Any]  # for vLLM's `SamplingParams`
    media: tuple[Media, ...] = ()


class Generation(NamedTuple):
    context: Sequence[int]  # the prompt as vLLM ran it, with images expanded
    ids: Sequence[int]
    logprobs: Sequence[float]


class Engine(Protocol):
    max_context: int
    untied_weights: dict[str, str]  # the name of each weight that it unties, and of the weight copied to it

    def complete(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Generation]: ...

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None: ...

    def reload_weights(self, folder: Path) -> None: ...

    def send_weights(self, weights: Weights) -> None:
        """Send weights from GPU to GPU."""

    def reset_caches(self) -> None:
        """Empty the KV cache and the image features. Cached pixels do not depend on weights, and may stay."""

    def sleep(self) -> None:
        """Free the GPU's memory, if the learner shares it. A server has GPUs of its own."""
        return None

    def awake(self) -> AbstractContextManager[None]:
        """A context in which new weights can be loaded."""
        return nullcontext()

    def close(self) -> None: ...


@dataclass(eq=False)
class VllmSampler:
    engine: Engine
    model: VllmModel
    settings: VllmSettings
    lora: LoraSettings
    ranks: Ranks = ALONE  # those that share this engine. Only their leader changes its weights

    def __post_init__(self) -> None:
        self.max_context: int | None = self.engine.max_context
        self._staging: tempfile.TemporaryDirectory[str] | None = None
        self._adapter: Adapter | None = None
        self._version = 0

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        replies = [Reply(request, self.model.tokenizer) for request in requests]
        while unfinished := [reply for reply in map(_past_forced_tokens, replies) if not reply.stop_reason]:
            prompts = [self._prompt(reply) for reply in unfinished]
            for reply, output in zip(unfinished, self.engine.complete(prompts, self._adapter), strict=True):
                self._check_context(reply, output)
                reply.extend(output.ids, output.logprobs)
        return [reply.completion(self._version) for reply in replies]

    def release(self, session: int) -> None:
        """Nothing to do: vLLM's prefix cache evicts by itself."""

    def rest(self) -> None:
        self.engine.sleep()

    def sync(self, version: int, weights: Weights | WeightStream | None = None) -> None:
        assert weights is not None
        stream = WeightStream.of(weights)
        if not self.ranks.leads:
            stream.drain()
        self._adapter = self.ranks.by_leader(lambda: self._load({n: w.cpu() for n, w in stream.items()}))
        self._version = version

    def close(self) -> None:
        try:
            if self._adapter and self.ranks.leads:
                self.engine.swap_adapter(self._adapter, None)
        finally:
            self.engine.close()
            if self._staging:
                self._staging.cleanup()

    def _prompt(self, reply: Reply) -> Prompt:
        parameters, vision = _parameters(reply), self.model.vision
        if vision:
            parameters["logit_bias"] = dict.fromkeys(vision.banned, _BANNED_BIAS)
        return Prompt(self.model.collapsed(reply.marked_context), parameters, reply.request.media)

    def _check_context(self, reply: Reply, output: Generation) -> None:
        ours, theirs = reply.context, tuple(output.context)
        if theirs != ours:
            raise TrainingStopped(
                f"vLLM ran {len(theirs)} tokens that are not the learner's {len(ours)}: they part at token "
                f"{common_prefix(ours, theirs)}. It must have the same model and expand images in the same "
                "way. Give a server vision.processor as --mm-processor-kwargs, or use --sampler torch."
            )

    def _load(self, weights: Weights) -> Adapter | None:
        adapter = None
        with self.engine.awake():
            if self.lora.rank:
                peft_weights = {name.replace(".default.", "."): weight for name, weight in weights.items()}
                folder = self._stage(peft_weights, "adapter_model.safetensors")
                adapter_config(self.lora, weights).save_pretrained(str(folder))
                adapter = (folder.name, folder)
                self.engine.swap_adapter(self._adapter, adapter)
            elif self.settings.transfer == "files":
                untied = self.engine.untied_weights
                copies = {name: weights[source].clone() for name, source in untied.items()}
                named = self.model.as_checkpoint(weights | copies)
                self.engine.reload_weights(self._stage(named, "model.safetensors"))
            else:
                self.engine.send_weights(self.model.as_checkpoint(weights))
        self.engine.reset_caches()
        return adapter

    def _stage(self, weights: Weights, name: str) -> Path:
        if self._staging:
            self._staging.cleanup()
        self._staging = tempfile.TemporaryDirectory(prefix="agentgym-", dir=self.settings.staging or None)
        folder = Path(self._staging.name).resolve()
        save_file({key: weight.contiguous() for key, weight in weights.items()}, folder / name)
        return folder


def _past_forced_tokens(reply: Reply) -> Reply:
    """Append the tokens for which the constraint leaves one choice, as those need no model."""
    while not reply.stop_reason and len(allowed := reply.allowed() or ()) == 1:
        reply.extend(allowed, [0.0])
    return reply


def _parameters(reply: Reply) -> dict[str, Any]:
    """vLLM's sampling parameters. All filters are set, or generation_config.json could add its own."""
    request, allowed = reply.request, reply.allowed()
    return {
        "max_tokens": 1 if allowed else reply.tokens_left,
        "allowed_token_ids": list(allowed) if allowed else None,
        "seed": reply.rng.getrandbits(48),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": 0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "stop_token_ids": sorted(request.stop_ids),
        # vLLM also stops at a tag that is only quoted in the reasoning. The reply is then sent again.
        "stop": list(request.stop_strings),
        "skip_special_tokens": False,
        "logprobs": 0,
    }
