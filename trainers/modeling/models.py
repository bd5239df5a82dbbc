"""Finding and loading models, with their adapters, checkpoints, tokenizers and processors."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.utils import cached_file

from agentgym.errors import InputError, explaining
from trainers.config.model_settings import model_location
from trainers.config.settings import HardwareSettings, LoraSettings, VisionSettings, validate
from trainers.config.stored_settings import is_checkpoint, run_settings, starting_model
from trainers.distributed.ranks import ALONE, Ranks
from trainers.distributed.sharding import make_mesh, whole
from trainers.modeling.multimodal.processors import open_processor, sees
from trainers.modeling.multimodal.vision import Vision
from trainers.modeling.policy import Policy, stop_ids
from trainers.storage import checkpoints

transformers.utils.logging.disable_progress_bar()

LARGE_FOR_A_CPU = 50_000_000  # parameters
# The other weight format is a pickle. Kernels are code from the hub, chosen for inference alone.
LOADING = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from error


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if name == "bfloat16" or (name == "auto" and native) else torch.float32


def load_policy(
    name: str,
    hardware: HardwareSettings,
    lora: LoraSettings | None = None,
    seed: int = 0,
    ranks: Ranks = ALONE,
    vision: VisionSettings | None = None,
    prepare: Callable[[Any], None] = lambda model: None,
    keep_adapter: bool = False,
) -> Policy:
    """Load a shipped model, a folder or a hub name. With `lora` it is trainable: in full if the rank is 0.

    `prepare` may add to the model before it is placed on its device. With `keep_adapter`, a stored adapter
    is not merged into a bfloat16 base, which would round much of it away. Such a policy is not for training.
    """
    if hardware.threads or ranks.replicated:
        torch.set_num_threads(hardware.threads or max(1, (os.cpu_count() or 1) // ranks.size))
    device = choose_device(hardware.device)
    dtype = choose_dtype(hardware.dtype, device)
    make_mesh(ranks, device, hardware)
    if not lora or lora.rank:
        model, location = _open(name, dtype, merge=not keep_adapter or dtype == torch.float32)
    elif ranks.sharded and dtype == torch.bfloat16 and (mapped := _open_mapped(name)):
        model, location = mapped
    else:  # small updates vanish in bfloat16, so weights that are trained stay in float32
        model, location = _open(name, torch.float32)
    tokenizer, media_processor = _open_inputs(location, model.config, vision)
    model.requires_grad_(lora is not None)
    frozen = bool(media_processor and vision and vision.frozen)
    if frozen:
        _freeze_tower(model)
    if lora and lora.rank:
        model = _add_adapter(model, lora, seed, text_only=frozen)
    prepare(model)
    return Policy(model, tokenizer, dtype, device, ranks, media_processor)


def open_as_stored(name: str, vision: VisionSettings) -> tuple[Any, Any]:
    """A model on the CPU, in the precision of its files, and its tokenizer."""
    model, location = _open(name, "auto")
    return model, _open_inputs(location, model.config, vision)[0]


def fingerprint(policy: Policy) -> str:
    """A quick hash of a few values from each weight, the same on any device and in either precision."""
    return _fingerprint(policy.model)


def _fingerprint(model: Any) -> str:
    digest = hashlib.sha256()
    for name, weight in model.named_parameters():
        if "lora_" not in name:
            digest.update(str(whole(weight.detach()).flatten()[-256:].bfloat16().tolist()).encode())
    return digest.hexdigest()


def locate(name: str) -> str:
    """The folder or hub name that `from_pretrained` takes."""
    location = model_location(name)
    folder = Path(location)
    if not folder.is_dir():
        is_path = folder.parent.is_dir() and len(folder.parts) > 1
        if is_path or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
            raise InputError(f"There is no model folder at {name}.")
        return name
    if (folder / "model" / "config.json").is_file() and not (folder / "config.json").exists():
        raise InputError(f"{name} is a run folder. Its model is {folder / 'model'}.")
    return location


def base_of(name: str) -> str | None:
    """The base model of an adapter or a checkpoint. None for a model that has all its own weights."""
    folder = Path(locate(name))
    if is_checkpoint(folder):
        return starting_model(folder)
    if not (folder / "adapter_config.json").is_file():
        return None
    from peft import PeftConfig

    with _opening(name):
        return str(PeftConfig.from_pretrained(str(folder)).base_model_name_or_path)


def describe(location: str, vision: VisionSettings) -> tuple[Any, Any, list[int], Vision | None]:
    """A model's configuration, tokenizer, stop ids and `Vision`, without loading its weights."""
    config = _open_config(location)
    try:
        generation = GenerationConfig.from_pretrained(location)
    except OSError:
        generation = GenerationConfig.from_model_config(config)
    tokenizer, media_processor = _open_inputs(location, config, vision)
    return config, tokenizer, stop_ids(generation), media_processor


def model_class(config: Any) -> Any:
    return AutoModelForImageTextToText if sees(config) else AutoModelForCausalLM


def adapter_config(lora: LoraSettings, weights: Iterable[str] = ()) -> Any:
    """The peft configuration. Given the names of an adapter's `weights`, it targets just their layers."""
    from peft import LoraConfig

    layers = sorted({name.partition(".lora_")[0].rpartition(".")[2] for name in weights})
    modules = layers or list(lora.modules) or "all-linear"
    return LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=modules, task_type="CAUSAL_LM")


def _open(name: str, dtype: torch.dtype | str, merge: bool = True) -> tuple[Any, str]:
    """The model, and where its tokenizer is."""
    location = locate(name)
    with _opening(name):
        if base := base_of(name):
            opener = _open_checkpoint if is_checkpoint(Path(location)) else _open_adapter
            model, location = opener(Path(location), base, dtype)
            return model.merge_and_unload() if merge and hasattr(
                model, "merge_and_unload"
            ) else model, location
        config = _open_config(location)
        return model_class(config).from_pretrained(location, config=config, dtype=dtype, **LOADING), location


def _open_mapped(name: str) -> tuple[Any, str] | None:
    """`_open`, or None unless the files are all bfloat16. They are mapped, so ranks share the memory."""
    if base_of(name):
        return None
    model, location = _open(name, "auto")
    stored = set()
    for path in Path(str(cached_file(location, "config.json"))).parent.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            stored |= {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
    return (model, location) if stored == {"BF16"} and model.dtype == torch.bfloat16 else None


def _open_config(location: str) -> Any:
    """Of a whole Qwen2.5-Omni, only the thinker is opened. The rest turns its text into speech."""
    config = AutoConfig.from_pretrained(location, trust_remote_code=False)
    return config.thinker_config if config.model_type == "qwen2_5_omni" else config


def _open_inputs(location: str, config: Any, settings: VisionSettings | None) -> tuple[Any, Vision | None]:
    with _opening(location):
        if not sees(config):
            return AutoTokenizer.from_pretrained(location, trust_remote_code=False), None
        processor = open_processor(location, config)
        return processor.tokenizer, Vision(processor, config, settings.processor if settings else None)


def _opening(name: str) -> AbstractContextManager[None]:
    def cannot_open(error: Exception) -> str:
        cause = str(error).strip().partition("\n")[0]
        return f"Cannot open the model {name!r} (expected a shipped model, a folder or a hub name): {cause}"

    return explaining(cannot_open, Exception)  # the hub, transformers and safetensors share no error type


def _open_adapter(folder: Path, base_name: str, dtype: torch.dtype | str) -> tuple[Any, str]:
    from peft import PeftModel

    if not (folder / "adapter_model.safetensors").is_file():
        raise InputError(f"{folder} has no adapter_model.safetensors. Pickled weights are not loaded.")
    base, location = _open(base_name, dtype)
    return PeftModel.from_pretrained(base, folder), location


def _open_checkpoint(folder: Path, start: str, dtype: torch.dtype | str) -> tuple[Any, str]:
    settings, checkpoint = run_settings(folder), checkpoints.load(folder, with_algorithm=False)
    try:
        model, location = _open(start, dtype)
    except InputError as error:
        raise InputError(
            f"The checkpoint {folder} needs the model that its run started from. {error}"
        ) from error
    if _fingerprint(model) != checkpoint.origin["model"]:
        raise InputError(f"{start}, which the checkpoint {folder} was trained from, has changed since.")
    lora = validate(LoraSettings, settings["lora"], "lora.")
    if lora.rank:
        frozen = sees(model.config) and settings.get("vision", {}).get("frozen", False)
        model = _add_adapter(model, lora, 0, text_only=frozen)
    parameters = dict(model.named_parameters())
    with torch.no_grad():
        for path in checkpoint.learner:
            if path.startswith("weights/"):
                parameters[path.removeprefix("weights/")].copy_(checkpoint.learner[path])
    return model, location


def _freeze_tower(model: Any) -> None:
    tower = model.get_encoder(modality="image")
    if tower is model:
        raise InputError(f"vision.frozen: no vision tower was found in {type(model).__name__}.")
    tower.requires_grad_(False)
    if (audio_tower := model.get_encoder(modality="audio")) is not model:
        audio_tower.requires_grad_(False)


def _add_adapter(model: Any, lora: LoraSettings, seed: int, text_only: bool) -> Any:
    from peft import get_peft_model

    config = adapter_config(lora)
    if text_only:  # the projector is left out with the tower, as vLLM would ignore its adapter
        text = (model.get_decoder(), model.get_output_embeddings())
        names = [re.escape(name) for name, module in model.named_modules() if module in text]
        config.exclude_modules = rf"(?!({'|'.join(names)})(\.|$)).*"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        with explaining(lambda error: f"lora.modules does not fit this model: {error}", ValueError):
            return get_peft_model(model, config)
