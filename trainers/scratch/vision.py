"""A small model that sees: SmolVLM's architecture around the small text model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    Idefics3ImageProcessorPil,
    Idefics3Processor,
)

from trainers.config.settings import ScratchSettings
from trainers.scratch.weights import HEAD, new_model

TOKENS = ("<image>", "<fake_token_around_image>", "<global-img>")  # the processor's own names
MARKS = {"image": "<image>"}

_LEAST_VARIANCE = 0.1


@torch.no_grad()
def save_model(tokenizer: Any, settings: ScratchSettings, frames: list[np.ndarray], folder: Path) -> None:
    """Write a new model and its processor to `folder`. `frames` are sample inputs, to scale its tower."""
    processor = _processor(tokenizer, settings)
    text_model = new_model(tokenizer, settings.layers, settings.width)
    width = settings.vision_width
    tower = {
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": settings.vision_layers,
        "num_attention_heads": width // HEAD,
        "image_size": settings.image_size,
        "patch_size": settings.patch,
        "hidden_act": "gelu",
    }
    config = Idefics3Config(
        text_config=text_model.config.to_dict(),
        vision_config=tower,
        image_token_id=processor.image_token_id,
        scale_factor=settings.merge,
    )
    model: Any = Idefics3ForConditionalGeneration(config)
    model.model.text_model.load_state_dict(text_model.model.state_dict())
    model.lm_head.load_state_dict(text_model.lm_head.state_dict())
    keep_scale(model.model.vision_model, model.model.connector)
    for layer in model.model.vision_model.encoder.layers:
        layer.self_attn.out_proj.weight.mul_(0.3)
    embeddings = model.model.vision_model.embeddings
    embeddings.position_embedding.weight.copy_(_sinusoids(settings.image_size // settings.patch, width))
    pixels = processor.image_processor([frames], return_tensors="pt")["pixel_values"][0]
    unfolded = nn.functional.unfold(pixels, settings.patch, stride=settings.patch)
    patches = unfolded.transpose(1, 2).flatten(0, 1)  # [patches, patch_values]
    weight, embedding = whitening(patches, width), embeddings.patch_embedding
    embedding.weight.copy_(weight.view_as(embedding.weight))
    embedding.bias.copy_(-weight @ patches.mean(0))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def _processor(tokenizer: Any, settings: ScratchSettings) -> Any:
    square = {"longest_edge": settings.image_size}
    images = Idefics3ImageProcessorPil(
        size=square, max_image_size=square, do_image_splitting=False, do_pad=False
    )
    tokens = (settings.image_size // (settings.patch * settings.merge)) ** 2
    return Idefics3Processor(images, tokenizer, image_seq_len=tokens, chat_template=tokenizer.chat_template)


def keep_scale(*towers: nn.Module) -> None:
    """Draw weights under which each layer's output is about as large as its input."""
    for layer in nn.ModuleList(towers).modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)


def whitening(patches: Tensor, width: int) -> Tensor:
    """A [width, patch_values] weight that whitens `patches`, so brightness does not drown out detail."""
    variances, directions = torch.linalg.eigh(patches.T.cov(correction=0))
    main = (directions / (variances + _LEAST_VARIANCE).sqrt()).T[-width:]
    weight = nn.init.orthogonal_(torch.empty(width, len(main))) @ main
    return weight / ((patches - patches.mean(0)) @ weight.T).std().clamp(min=0.1)


def _sinusoids(side: int, width: int) -> Tensor:
    """Position embeddings for a square grid, [side * side, width], in which neighbours are similar."""
    places = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)
    angles = (places[:, :, None] * math.pi / 2 * torch.linspace(0.5, side / 2, width // 4)).flatten(1)
    return 0.5 * torch.cat([angles.sin(), angles.cos()], dim=1)
