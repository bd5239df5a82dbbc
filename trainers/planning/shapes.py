"""A model's sizes, from its config.json alone. It is built on the meta device, so no weights are read."""

import json
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from agentgym.common.objects import in_memory
from agentgym.errors import InputError, explaining
from trainers.config.model_objects import model_object
from trainers.config.presets import assets_folder
from trainers.config.settings import LoraSettings
from trainers.distributed.sharding import decoder_layers
from trainers.modeling import models
from trainers.modeling.multimodal.processors import sees
from trainers.modeling.policy import context_limit


@dataclass(frozen=True)
class Stack:
    """Transformer layers of one kind: the decoder's, or a tower's. Widths count values for one position."""

    layers: int
    hidden: int
    mlp: int
    queries: int
    keys: int
    layer_parameters: int
    normalises_heads: bool = False  # as Qwen3 does its queries and keys
    positions: int = 1  # for each token of the context; a tower has several patches to a token


@dataclass(frozen=True)
class Shape:
    """What decides a model's memory."""

    tensors: tuple[int, ...]  # the size of each weight, without any adapter
    trained: tuple[int, ...]  # the size of each weight that is trained
    matrices: tuple[int, ...]  # of those, the ones that Muon would take
    text: Stack
    towers: tuple[Stack, ...]
    vocabulary: int
    max_context: int | None

    @property
    def parameters(self) -> int:
        return sum(self.tensors)


def shipped_shapes() -> dict[str, Path]:
    """The hub names of the models that the presets name, each with the file of its dimensions."""
    return {f"Qwen/{path.stem}": path for path in sorted((assets_folder() / "model_shapes").glob("*.json"))}


def model_config(name: str) -> Any:
    """The transformers configuration of a folder or a hub name. The presets' models need no network."""
    if name == "scratch":
        raise InputError("A scratch model has no config.json until a run builds it. Give RUN/scratch.")
    if in_memory(name):
        config = deepcopy(model_object(name).base.config)
        return getattr(config, "thinker_config", config)
    if name in shipped_shapes() and not Path(name).is_dir():
        return AutoConfig.for_model(**json.loads(shipped_shapes()[name].read_text(encoding="utf-8")))
    if base := models.base_of(name):
        return model_config(base)
    location = models.locate(name)
    if Path(location).is_dir() and not Path(location, "config.json").is_file():
        raise InputError(f"There is no config.json in {name}.")
    with explaining(lambda error: f"Cannot read the config.json of {name!r}: {_cause(error)}", Exception):
        config = AutoConfig.from_pretrained(location, trust_remote_code=False)
    return config.thinker_config if config.model_type == "qwen2_5_omni" else config


def empty_model(name: str) -> Any:
    """The model that training would load, on the meta device."""
    config = model_config(name)
    cannot = f"The config.json of {name!r} is not of a causal language model that transformers can build"
    with explaining(lambda error: f"{cannot}: {_cause(error)}", Exception), torch.device("meta"):
        return models.model_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def read_shape(name: str, lora: LoraSettings, frozen_towers: bool) -> Shape:
    """The shape of a model that is trained with these settings."""
    model = empty_model(name)
    config, tensors = model.config, tuple(weight.numel() for weight in model.parameters())
    vocabulary = model.get_output_embeddings().weight.shape[0]
    text, towers = _decoder_stack(model), _tower_stacks(model) if sees(config) else ()
    if frozen := frozen_towers and sees(config):
        models._freeze_tower(model)
    if lora.rank:
        with torch.device("meta"):
            model = models._add_adapter(model, lora, 0, text_only=frozen)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    matrices = [weight.numel() for weight in trained if weight.ndim == 2 and len(weight) != vocabulary]
    sizes = tuple(weight.numel() for weight in trained)
    return Shape(tensors, sizes, tuple(matrices), text, towers, vocabulary, context_limit(config))


def _decoder_stack(model: Any) -> Stack:
    config, decoder = model.config.get_text_config(), model.get_decoder()

    def size(*names: str) -> int:
        """The first of these that the configuration gives. Some give one for each layer."""
        value = next(filter(None, (getattr(config, name, None) for name in names)), 0)
        return max(value) if isinstance(value, Sequence) else value

    hidden, heads, layers = size("hidden_size"), size("num_attention_heads"), size("num_hidden_layers")
    if not (hidden and heads and layers):
        raise InputError(f"The memory of a {config.model_type} model cannot be planned: it has no attention.")
    head_dim = size("head_dim") or hidden // heads
    mlp = size("intermediate_size", "n_inner", "ffn_dim") or 4 * hidden
    if experts := size("num_experts_per_tok"):
        mlp = experts * (size("moe_intermediate_size") or mlp)
    return Stack(
        layers,
        hidden,
        mlp,
        heads * head_dim,
        (size("num_key_value_heads") or heads) * head_dim,
        max(map(_parameters, decoder_layers(decoder)), default=_parameters(decoder) // layers),
        any(name.endswith("q_norm") for name, _ in decoder.named_modules()),
    )


def _tower_stacks(model: Any) -> tuple[Stack, ...]:
    """Towers' configurations share no names, so their widths are read from their layers."""
    config, stacks = model.config, []
    vision = getattr(config, "vision_config", None)
    patches = (getattr(vision, "spatial_merge_size", 0) or getattr(config, "scale_factor", 1)) ** 2
    if vision and (tokens := getattr(config, "mm_tokens_per_image", 0)):
        patches = math.ceil((vision.image_size // vision.patch_size) ** 2 / tokens)
    for modality, positions in (("image", patches), ("audio", 2)):
        tower = model.get_encoder(modality=modality)
        if tower is not model and (layers := decoder_layers(tower)):
            widths = [part.in_features for part in layers[0].modules() if isinstance(part, torch.nn.Linear)]
            hidden, size = min(widths), _parameters(layers[0])
            stacks.append(Stack(len(layers), hidden, max(widths), hidden, hidden, size, positions=positions))
    return tuple(stacks)


def _parameters(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
