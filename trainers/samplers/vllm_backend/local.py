"""A vLLM engine that this process starts and owns."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from agentgym.errors import InputError, require
from trainers.common.errors import TrainingStopped
from trainers.config.settings import HardwareSettings, VllmSettings
from trainers.data.media import open_image
from trainers.modeling import models
from trainers.modeling.policy import Weights, context_limit
from trainers.samplers.vllm_backend.model import VllmModel
from trainers.samplers.vllm_backend.sampler import Adapter, Generation, Prompt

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
    ) -> None:
        self._vllm = require("vllm", "vllm")
        self._device = models.choose_device(hardware.device)
        self._dtype = models.choose_dtype(hardware.dtype, self._device)
        self.max_context = min(max_context, context_limit(model.architecture) or max_context)
        if settings.transfer != "files" and self._device.type != "cuda":
            raise InputError(f"vllm.transfer = {settings.transfer} needs a CUDA card. Use files.")
        options: dict[str, Any] = {
            "dtype": str(self._dtype).removeprefix("torch."),
            "max_model_len": self.max_context,
            "max_num_seqs": hardware.live_episodes,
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
        elif settings.transfer == "ipc":
            transfer = require("vllm.config", "vllm").WeightTransferConfig(backend="ipc")
            options["weight_transfer_config"] = transfer
        self.untied_weights: dict[str, str] = {}
        self._files, location = ExitStack(), model.location
        try:
            # On a CPU, vLLM packs a copy of a tied output layer, which a reload leaves as it was.
            if self._device.type == "cpu" and not lora_rank and model.is_tied:
                location = self._files.enter_context(TemporaryDirectory(dir=settings.staging or None))
                self.untied_weights = model.save_untied(Path(location))
            with _engine_environment(self._device, ipc=settings.transfer == "ipc"):
                self._llm: Any = self._vllm.LLM(location, **options)
        except (RuntimeError, ValueError, ImportError) as error:
            self._files.close()
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"vLLM could not start, and its log is above: {cause}") from error
        # Level 2 also frees the weights, so it suits only a run that sends all of them at each sync.
        self._sleep_level = (1 if lora_rank or frozen_tower else 2) if settings.sleep else 0
        self._asleep = False
        self._adapter_number = 0
        self._transfer: Any = None

    def complete(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Generation]:
        from vllm.lora.request import LoRARequest

        results = self._llm.generate(
            [_as_input(prompt) for prompt in prompts],
            [self._vllm.SamplingParams(**prompt.parameters) for prompt in prompts],
            lora_request=LoRARequest(adapter[0], self._adapter_number, str(adapter[1])) if adapter else None,
            use_tqdm=False,
        )
        return [_generation(result) for result in results]

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None:
        """vLLM loads an adapter, and evicts the last, when a request has a new adapter number."""
        self._adapter_number += 1

    def reload_weights(self, folder: Path) -> None:
        self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})

    def send_weights(self, weights: Weights) -> None:
        from trainers.samplers.vllm_backend.transfer import GpuTransfer

        self._transfer = self._transfer or GpuTransfer.to_engine(self._llm, self._device, self._dtype)
        self._transfer.send(weights)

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
def _engine_environment(device: torch.device, ipc: bool) -> Iterator[None]:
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
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)
