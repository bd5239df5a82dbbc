"""Giving a pretrained model the tokens that an environment's actions are written in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from agentgym.common.files import atomic_folder
from trainers.config.settings import VisionSettings
from trainers.modeling import models
from trainers.modeling.multimodal.processors import copy_processor, sees
from wrappers import Chat


def lacking_tokens(tokenizer: Any, env: Chat) -> list[str]:
    """Those of the environment's `action_tokens` that the tokenizer splits into several tokens."""
    wanted: Sequence[str] = env.metadata.get("action_tokens", ())
    return [token for token in wanted if len(tokenizer.encode(token, add_special_tokens=False)) > 1]


def tokens_to_add(model: str, vision: VisionSettings, env: Chat) -> list[str]:
    """The `lacking_tokens` of a model, given by its name or folder."""
    while base := models.base_of(model):
        model = base
    return lacking_tokens(models.describe(models.locate(model), vision)[1], env)


def write_with_tokens(
    name: str, vision: VisionSettings, tokens: Sequence[str], seed: int, folder: Path
) -> None:
    """Write the model `name` to `folder` with these special tokens added, unless that has been done."""
    if folder.exists() and name != str(folder):
        return
    model, tokenizer = models.open_as_stored(name, vision)
    known = len(tokenizer)
    tokenizer.add_tokens(list(tokens), special_tokens=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:  # Qwen's have spare rows
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        # transformers would start all new rows at the mean, and an adapter could never tell those apart.
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            old, new = layer.weight.data[:known], layer.weight.data[known : len(tokenizer)]  # [ids, hidden]
            new.normal_().mul_(old.std(0)).add_(old.mean(0))
    with atomic_folder(folder) as staging:
        model.save_pretrained(staging)
        tokenizer.save_pretrained(staging)
        if sees(model.config):
            copy_processor(tokenizer.name_or_path, staging)
