"""A model's configuration, and the model on the meta device, with no weights read."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from agentgym.errors import InputError, explaining
from trainers.config.presets import assets_folder
from trainers.modeling import models


def shipped_shapes() -> dict[str, Path]:
    """The hub names of the models that the presets name, each with the file of its dimensions."""
    return {f"Qwen/{path.stem}": path for path in sorted((assets_folder() / "model_shapes").glob("*.json"))}


def model_config(name: str) -> Any:
    """The transformers configuration of a folder or a hub name. The presets' models need no network."""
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


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
