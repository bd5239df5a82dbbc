"""A vLLM engine that this process starts and owns."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch
from transformers import AutoModelForCausalLM

from agentgym.errors import InputError, require
from trainers import models
from trainers.errors import TrainingStopped
from trainers.policy import Weights, context_limit
from trainers.samplers.vllm_sampler import Adapter, Drawn, Prompt

if TYPE_CHECKING:
    from trainers.config import TrainConfig

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class LocalEngine:
    def __init__(self, config: "TrainConfig", location: str, architecture: Any) -> None:
        self._vllm = require("vllm", "vllm")
        settings, rank = config.vllm, config.lora.rank
        self._device = models.choose_device(config.hardware.device)
        self._dtype = models.choose_dtype(config.hardware.dtype, self._device)
        longest = config.sampling.max_context
        self.max_context = min(longest, context_limit(architecture) or longest)
        if settings.transfer != "files" and self._device.type != "cuda":
            raise InputError(f"vllm.transfer = {settings.transfer} needs a CUDA card. Use files.")
        options: dict[str, Any] = {
            "dtype": str(self._dtype).removeprefix("torch."),
            "max_model_len": self.max_context,
            "max_num_seqs": config.hardware.live_episodes,
            "gpu_memory_utilization": settings.memory_share,
            "enable_prefix_caching": True,
            "enable_sleep_mode": settings.sleep and self._device.type == "cuda",
            "enforce_eager": not (config.hardware.cuda_graphs and self._device.type == "cuda"),
            "logprobs_mode": "processed_logprobs",
            "generation_config": "vllm",
            "load_format": "safetensors",
        }
        if architecture.model_type == "qwen3" and architecture.attention_bias:
            options["model_impl"] = "transformers"  # vLLM's own Qwen3 drops the output bias that nano has
        if rank:
            fitting = min((each for each in _LORA_RANKS if each >= rank), default=rank)
            options |= {"enable_lora": True, "max_lora_rank": fitting}
        elif settings.transfer == "ipc":
            options["weight_transfer_config"] = require("vllm.config", "vllm").WeightTransferConfig(
                backend="ipc"
            )
        self.copies: dict[str, str] = {}
        try:
            with ExitStack() as stack:
                # On a CPU, vLLM packs a copy of a tied output layer, which a reload leaves as it was.
                if self._device.type == "cpu" and not rank and architecture.tie_word_embeddings:
                    untied = stack.enter_context(TemporaryDirectory(dir=settings.staging or None))
                    self.copies = _save_untied(location, untied)
                    options["tokenizer"], location = location, untied
                stack.enter_context(_engine_environment(self._device, ipc=settings.transfer == "ipc"))
                self._llm: Any = self._vllm.LLM(location, **options)
        except (RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"vLLM could not start, and its log is above: {cause}") from error
        # Level 2 also drops the weights, which only a full sync brings back.
        self._sleep_level = (1 if rank else 2) if settings.sleep else 0
        self._asleep = False
        self._adapters = 0
        self._transfer: Any = None

    def complete(self, prompts: Sequence[Prompt], adapter: Adapter | None) -> list[Drawn]:
        from vllm.lora.request import LoRARequest

        results = self._llm.generate(
            [{"prompt_token_ids": list(context)} for context, _ in prompts],
            [self._vllm.SamplingParams(**parameters) for _, parameters in prompts],
            lora_request=LoRARequest(adapter[0], self._adapters, str(adapter[1])) if adapter else None,
            use_tqdm=False,
        )
        outputs = [result.outputs[0] for result in results]
        return [
            (
                each.token_ids,
                [top[token].logprob for token, top in zip(each.token_ids, each.logprobs, strict=True)],
            )
            for each in outputs
        ]

    def swap_adapter(self, old: Adapter | None, new: Adapter | None) -> None:
        """A request with a new number loads its adapter, and evicts the last."""
        self._adapters += 1

    def reload_weights(self, folder: Path) -> None:
        self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})

    def send_weights(self, weights: Weights) -> None:
        from trainers.samplers.vllm_transfer import CardTransfer

        self._transfer = self._transfer or CardTransfer.to_engine(self._llm, self._device, self._dtype)
        self._transfer.send(weights)

    def reset_prefix_cache(self) -> None:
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
            self._llm.wake_up()  # the cache comes back last, to leave the transfer room
            self._asleep = False

    def close(self) -> None:
        self._llm = self._transfer = None
        gc.collect()  # vLLM ends its processes when it is collected


def _save_untied(location: str, folder: str) -> dict[str, str]:
    """Gives the name of the output layer's weight, with that of the embedding that it copies."""
    model: Any = AutoModelForCausalLM.from_pretrained(location, use_safetensors=True)
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    head.weight = torch.nn.Parameter(embedding.weight.detach().clone())
    model.config.tie_word_embeddings = False
    model.save_pretrained(folder)
    names = {module: f"{name}.weight" for name, module in model.named_modules()}
    return {names[head]: names[embedding]}


@contextmanager
def _engine_environment(device: torch.device, ipc: bool) -> Iterator[None]:
    """The engine's process must take this rank's card, and not mistake torchrun's world for its own."""
    usual = dict(os.environ)
    for name in usual:
        if name in _LAUNCHER_VARIABLES or name.startswith("TORCHELASTIC_"):
            del os.environ[name]
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # a fork would inherit torch's threads
    if device.type == "cuda":
        visible = usual.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = (
            visible.split(",")[device.index] if visible else str(device.index)
        )
    if ipc:
        os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # for memory handles, to our own child
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(usual)
