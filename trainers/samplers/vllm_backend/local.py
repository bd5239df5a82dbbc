"""A vLLM engine that this process starts and owns."""

import gc
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from agentgym.errors import InputError, require
from trainers.common.errors import TrainingStopped
from trainers.config.settings import HardwareSettings, VllmSettings
from trainers.data.media import open_image
from trainers.modeling import models
from trainers.modeling.policy import context_limit
from trainers.modeling.weight_stream import WeightStream
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.sampler import WAIT_SECONDS, Adapter, Generation, Prompt
from trainers.samplers.vllm_backend.weight_pipe import WORKER_EXTENSION, pipe_weights

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class LocalEngine:
    def __init__(
        self,
        model: VllmModel,
        settings: VllmSettings,
        hardware: HardwareSettings,
        max_context: int,
        lora_rank: int,
        frozen_tower: bool,
        own_card: bool = False,
    ) -> None:
        self._vllm = require("vllm", "vllm")
        self._device = models.choose_device(hardware.device)
        self._dtype = models.choose_dtype(hardware.dtype, self._device)
        self.max_context = min(max_context, context_limit(model.architecture) or max_context)
        if settings.transfer in ("ipc", "nccl") and self._device.type != "cuda":
            raise InputError(f"vllm.transfer = {settings.transfer} needs a CUDA card. Use files.")
        if own_card and self._device.type == "cuda":
            settings = replace(settings, memory_share=settings.share_of_card(own_card), sleep=False)
        self._ipc = settings.transfer == "ipc"
        options: dict[str, Any] = {
            "dtype": str(self._dtype).removeprefix("torch."),
            "max_model_len": self.max_context,
            "max_num_seqs": hardware.sampler_slots,
            "gpu_memory_utilization": settings.memory_share,
            "enable_prefix_caching": True,
            "enable_sleep_mode": settings.sleep and self._device.type == "cuda",
            "enforce_eager": not (hardware.cuda_graphs and self._device.type == "cuda"),
            "logprobs_mode": "processed_logprobs",
            "generation_config": "vllm",
            "load_format": "safetensors",
        }
        if model.architecture.model_type == "qwen3" and model.architecture.attention_bias:
            options["model_impl"] = "transformers"  # vLLM's own Qwen3 drops the output bias that nano has
        if model.vision:
            options["mm_processor_kwargs"] = dict(model.vision.options)
            options["mm_device_do_normalize"] = False  # it would ignore the processor's options
            options["limit_mm_per_prompt"] = {"image": self.max_context, "video": 0, "audio": 0}
        if lora_rank:
            fitting = min((rank for rank in _LORA_RANKS if rank >= lora_rank), default=lora_rank)
            options |= {"enable_lora": True, "max_lora_rank": fitting}
        elif self._ipc:
            transfer = require("vllm.config", "vllm").WeightTransferConfig(backend="ipc")
            options["weight_transfer_config"] = transfer
        elif settings.transfer == "auto":
            options["worker_extension_cls"] = WORKER_EXTENSION
        self.untied_weights: dict[str, str] = {}
        self._files, location = ExitStack(), model.location
        try:
            # On a CPU, vLLM packs a copy of a tied output layer, which a reload leaves as it was.
            if self._device.type == "cpu" and not lora_rank and model.is_tied:
                location = self._files.enter_context(TemporaryDirectory(dir=settings.staging or None))
                self.untied_weights = model.save_untied(Path(location))
            with _engine_environment(self._device, self._ipc, frozen_tower):
                self._llm: Any = self._vllm.LLM(location, **options)
        except (RuntimeError, ValueError, ImportError) as error:
            self._files.close()
            raise InputError(f"vLLM could not start, and its log is above: {_cause(error)}") from error
        # Level 2 also frees the weights, so it suits only a run that sends all of them at each sync.
        self._sleep_level = (1 if lora_rank or frozen_tower else 2) if settings.sleep else 0
        self._asleep = False
        self._adapter_number = 0
        self._transfer: Any = None
        self._running: dict[str, Future[Generation]] = {}
        self._request_ids = map(str, count())

    def start(self, prompt: Prompt, adapter: Adapter | None) -> Future[Generation]:
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind

        name, engine, given = next(self._request_ids), self._llm.llm_engine, _as_input(prompt)
        lora = LoRARequest(adapter[0], self._adapter_number, str(adapter[1])) if adapter else None
        with _failing_to("take a request"):
            wanted = self._vllm.SamplingParams(**prompt.parameters, output_kind=RequestOutputKind.FINAL_ONLY)
            (rendered,) = self._llm.renderer.render_cmpl([given])
            engine.add_request(name, rendered, wanted, lora_request=lora)
        future = self._running[name] = Future()
        future.add_done_callback(partial(self._abort, name))
        return future

    def wait(self) -> None:
        """The engine decodes in its own process. Each `step` here only reads the results of one there."""
        deadline = time.monotonic() + WAIT_SECONDS
        ended: list[Any] = []
        while self._running and not ended:  # with nothing running, `step` would never return
            with _failing_to("sample"):
                ended = self._llm.llm_engine.step()
            for result in ended:
                self._running.pop(result.request_id).set_result(_generation(result))
            if time.monotonic() > deadline:
                return

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None:
        """vLLM loads an adapter, and evicts the last, when a request has a new adapter number."""
        self._adapter_number += 1

    def reload_weights(self, folder: Path) -> None:
        self._call_worker("reload_weights", kwargs={"weights_path": str(folder)})

    def send_weights(self, weights: WeightStream) -> None:
        if self._ipc:
            from trainers.samplers.vllm_backend.transfer import GpuTransfer, Source

            source = Source(weights, self._device, self._dtype)
            self._transfer = self._transfer or GpuTransfer.to_engine(self._llm, source)
            self._transfer.send(weights)
        else:
            pipe_weights(weights, self._call_worker)

    def reset_caches(self) -> None:
        self._llm.llm_engine.reset_encoder_cache()
        if not self._llm.reset_prefix_cache():
            raise TrainingStopped("vLLM could not empty its prefix cache, which the old weights filled.")

    def sleep(self) -> None:
        if self._sleep_level and not self._asleep:
            self._llm.sleep(self._sleep_level)
            self._asleep = True

    @contextmanager
    def awake(self) -> Iterator[None]:
        if self._asleep:
            torch.cuda.empty_cache()  # the learner's allocator keeps what it has freed
            self._llm.wake_up(["weights"])
        yield
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up()  # the KV cache comes back last, to leave the transfer room
            self._asleep = False

    def close(self) -> None:
        self._llm = self._transfer = None
        gc.collect()  # vLLM ends its processes when it is collected
        self._files.close()

    def _abort(self, name: str, _: Future[Generation]) -> None:
        if self._running.pop(name, None):
            with suppress(TrainingStopped), _failing_to("abort"):  # a dead engine has nothing to abort
                self._llm.llm_engine.abort_request([name])

    def _call_worker(self, method: str, **arguments: Any) -> None:
        with _failing_to("load the new weights"):
            self._llm.collective_rpc(method, **arguments)


@contextmanager
def _failing_to(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # what its processes raise arrives as a plain Exception
        raise TrainingStopped(f"vLLM failed to {action}, and its log is above: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _as_input(prompt: Prompt) -> dict[str, Any]:
    request: dict[str, Any] = {"prompt_token_ids": prompt.ids}
    if prompt.media:
        request["multi_modal_data"] = {"image": [open_image(image) for image in prompt.media]}
        request["multi_modal_uuids"] = {"image": [image.key for image in prompt.media]}  # spares rehashing
    return request


def _generation(result: Any) -> Generation:
    (output,) = result.outputs
    logprobs = [top[token].logprob for token, top in zip(output.token_ids, output.logprobs, strict=True)]
    return Generation(result.prompt_token_ids, output.token_ids, logprobs)


@contextmanager
def _engine_environment(device: torch.device, ipc: bool, frozen_tower: bool) -> Iterator[None]:
    """The engine's process must take this rank's GPU, and not mistake torchrun's world for its own."""
    original = dict(os.environ)
    for name in original:
        if name in _LAUNCHER_VARIABLES or name.startswith("TORCHELASTIC_"):
            del os.environ[name]
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # a fork would inherit torch's threads
    if device.type == "cuda":
        visible, card = original.get("CUDA_VISIBLE_DEVICES"), device.index
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[card] if visible else str(card)
    if ipc:
        os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # for memory handles, to our own child
    if frozen_tower:
        os.environ["VLLM_RELOAD_MODE"] = "layerwise"  # from 0.34, the default refuses part of the weights
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)
