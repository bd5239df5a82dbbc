"""`agentgym.toml`, the file in which a model folder says how it is prompted and trained."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from agentgym.common.objects import Named
from trainers.config.presets import CONFIG_FORMAT, assets_folder, load_settings
from trainers.config.settings import ChatSettings, SamplingSettings, VisionSettings, validate
from trainers.config.stored_settings import is_checkpoint, run_settings

FILE_NAME = "agentgym.toml"
SHIPPED = ("nano", "nano-200")

_OWN_TEMPLATE = "template.toml"
OWN_FILES = (FILE_NAME, _OWN_TEMPLATE)
_TEXT_GAMES = ("agentgym/Household-v0", "agentgym/ALFWorld-v0", "agentgym/SearchQA-v0", "agentgym/BabyAI-v0")
_BLOCK_WORLDS = ("agentgym/VoxelCraft-v0", "agentgym/Minecraft-v0")
_SHORT = {"max_new_tokens": 16}
_ONE_FRAME = {"template": "frames", "history": "none"}
_SCRATCH = {
    "chat": {"template": "compact", "history": "full"},
    "presets": {"sft": "small-sft", "rl": "small-rl"},
    # A small model can do arithmetic only one written step at a time.
    "per_env": {
        "agentgym/Math-v0": {"chat": {"reasoning": True}, "sampling": {"max_new_tokens": 48}},
        "agentgym/VideoQA-v0": {
            "chat": {"template": "brief", "reasoning": True},
            "sampling": {"max_new_tokens": 24},
            "vision": {
                "processor": {"do_resize": True, "size": {"shortest_edge": 1, "longest_edge": 64 * 64}}
            },
        },
        **{name: {"sampling": _SHORT} for name in _TEXT_GAMES},
        **{name: {"sampling": _SHORT, "chat": _ONE_FRAME} for name in _BLOCK_WORLDS},
    },
}


def model_location(name: str) -> str:
    return str(assets_folder() / name) if name in SHIPPED else str(Path(name).expanduser())


def read(model: str) -> dict[str, Any]:
    """The model's `chat`, `sampling` and `vision` tables, and the `presets` that suit its size."""
    if model == "scratch":
        return dict(_SCRATCH)
    if isinstance(model, Named):  # an object has the settings of the folder that it was loaded from
        loaded_from = model.value.base.name_or_path
        return read(loaded_from) if loaded_from and Path(loaded_from, FILE_NAME).is_file() else {}
    path = Path(model_location(model)) / FILE_NAME
    if is_checkpoint(path.parent):
        run = run_settings(path.parent)
        chat, sampling = validate(ChatSettings, run["chat"]), validate(SamplingSettings, run["sampling"])
        return inherited(run["model"], chat, sampling, validate(VisionSettings, run.get("vision", {})))
    settings = load_settings(path) if path.is_file() else {}
    if settings.get("chat", {}).get("template") == _OWN_TEMPLATE:
        settings["chat"]["template"] = str(path.with_name(_OWN_TEMPLATE))
    return settings


def inherited(
    parent: str, chat: ChatSettings, sampling: SamplingSettings, vision: VisionSettings
) -> dict[str, Any]:
    """The settings of a model that is trained from `parent`, and is prompted like this."""
    settings: dict[str, Any] = {
        "chat": asdict(chat),
        "sampling": {key: getattr(sampling, key) for key in ("max_new_tokens", "max_context", "constrained")},
        "presets": read(parent).get("presets", {}),
    }
    del settings["chat"]["max_invalid_streak"]  # a rule of one run, which would change later scores
    if vision.processor:
        settings["vision"] = {"processor": vision.processor}
    return settings


def write(
    folder: Path, parent: str, chat: ChatSettings, sampling: SamplingSettings, vision: VisionSettings
) -> None:
    """Record how a model trained from `parent` was prompted."""
    settings: dict[str, Any] = {"format": CONFIG_FORMAT, **inherited(parent, chat, sampling, vision)}
    if Path(chat.template).is_file():
        (folder / _OWN_TEMPLATE).write_bytes(Path(chat.template).read_bytes())
        settings["chat"]["template"] = _OWN_TEMPLATE
    (folder / FILE_NAME).write_text(tomli_w.dumps(settings), encoding="utf-8")
