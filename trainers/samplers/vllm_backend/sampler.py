"""Sampling from vLLM, in this process or on a server. Token ids go in, and token ids come out."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainers.common.errors import TrainingStopped
from trainers.config.settings import LoraSettings, VllmSettings
from trainers.data.records import Media
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling.policy import Weights
from trainers.modeling.prefix_tree import common_prefix
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.base import Completion, Reply, Request, wait_for
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.staging import memory_folder, write_adapter, write_shards

Adapter = tuple[str, Path]  # a LoRA's name and folder. vLLM caches by them, so each version has its own

WAIT_SECONDS = 0.01  # the longest that an engine keeps the collector from its environments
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

    def start(self, prompt: Prompt, adapter: Adapter | None) -> Future[Generation]:
        """Hand vLLM a request. Cancelling the future aborts it."""

    def wait(self) -> None:
        """Return when a request has ended, or after about `WAIT_SECONDS`."""

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None: ...

    def reload_weights(self, folder: Path) -> None: ...

    def send_weights(self, weights: WeightStream) -> None:
        """Send weights without files."""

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
        self._running: dict[Future[Completion], tuple[Reply, Future[Generation]]] = {}

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return wait_for(self, requests)

    def submit(self, request: Request) -> Future[Completion]:
        future: Future[Completion] = Future()
        self._go_on(Reply(request, self.model.tokenizer), future)
        future.add_done_callback(self._abort)
        return future

    def advance(self) -> None:
        if not self._running:
            return
        try:
            self.engine.wait()
            for future, (reply, generation) in list(self._running.items()):
                if generation.done():
                    self._extend(reply, generation.result())
                    self._go_on(reply, future)
        except Exception as error:  # the caller may never look at the one future that failed
            for future in list(self._running):
                future.set_exception(error)
            raise

    def release(self, session: int) -> None:
        """Cancel the session's request. vLLM's prefix cache evicts by itself."""
        for future, (reply, _) in list(self._running.items()):
            if reply.request.session == session:
                future.cancel()

    def rest(self) -> None:
        self._cancel_all()
        self.engine.sleep()

    def sync(self, version: int, weights: Weights | WeightStream | None = None) -> None:
        assert weights is not None
        self._cancel_all()  # a reply has one version
        stream = WeightStream.of(weights)

        def load() -> Adapter | None:
            try:
                return self._load(stream)
            except (TrainingStopped, OSError):
                stream.drain()  # the other ranks are still gathering
                raise

        if not self.ranks.leads:
            stream.drain()
        self._adapter = self.ranks.by_leader(load)
        self._version = version

    def close(self) -> None:
        try:
            self._cancel_all()
            if self._adapter and self.ranks.leads:
                self.engine.swap_adapter(self._adapter, None)
        finally:
            self.engine.close()
            if self._staging:
                self._staging.cleanup()

    def _go_on(self, reply: Reply, future: Future[Completion]) -> None:
        """Resolve `future` if the reply has ended, and else ask vLLM for more of it."""
        if _past_forced_tokens(reply).stop_reason:
            future.set_result(reply.completion(self._version))
        else:
            self._running[future] = reply, self.engine.start(self._prompt(reply), self._adapter)

    def _abort(self, future: Future[Completion]) -> None:
        if running := self._running.pop(future, None):
            running[1].cancel()

    def _cancel_all(self) -> None:
        for future in list(self._running):
            future.cancel()

    def _prompt(self, reply: Reply) -> Prompt:
        parameters, vision = _parameters(reply), self.model.vision
        if vision:
            parameters["logit_bias"] = dict.fromkeys(vision.banned, _BANNED_BIAS)
        return Prompt(self.model.collapsed(reply.marked_context), parameters, reply.request.media)

    def _extend(self, reply: Reply, output: Generation) -> None:
        ours, theirs = reply.context, tuple(output.context)
        if theirs != ours:
            raise TrainingStopped(
                f"vLLM ran {len(theirs)} tokens that are not the learner's {len(ours)}: they part at token "
                f"{common_prefix(ours, theirs)}. It must have the same model and expand images in the same "
                "way. Give a server vision.processor as --mm-processor-kwargs, or use --sampler torch."
            )
        if not output.ids:  # asking again might never end
            raise TrainingStopped("vLLM ended a request without a token. Has it been paused or stopped?")
        reply.extend(output.ids, output.logprobs)

    def _load(self, weights: WeightStream) -> Adapter | None:
        adapter, transfer = None, self.settings.transfer
        if transfer == "auto" and self.settings.url:
            transfer = "files"
        with self.engine.awake():
            if self.lora.rank:  # vLLM takes an adapter only from a folder
                folder = self._new_folder(memory_folder(weights) if transfer == "auto" else None)
                write_adapter(weights, self.lora, folder)
                adapter = (folder.name, folder)
                self.engine.swap_adapter(self._adapter, adapter)
            elif transfer == "files":
                folder = self._new_folder()
                write_shards(self.model.as_checkpoint(weights, self.engine.untied_weights), folder)
                self.engine.reload_weights(folder)
            else:
                self.engine.send_weights(self.model.as_checkpoint(weights, self.engine.untied_weights))
        self.engine.reset_caches()
        return adapter

    def _new_folder(self, default: str | None = None) -> Path:
        if self._staging:
            self._staging.cleanup()
        self._staging = tempfile.TemporaryDirectory(prefix="agentgym-", dir=self.settings.staging or default)
        return Path(self._staging.name).resolve()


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
