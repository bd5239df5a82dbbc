"""From presets, files and keyword arguments to a checked configuration, with or without stages."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from agentgym.common.objects import Named, in_memory
from agentgym.errors import InputError
from trainers.config.algorithm_settings import algorithm_class
from trainers.config.naming import named_algorithm, named_settings
from trainers.config.presets import CONFIG_FORMAT, load_settings
from trainers.config.same_code import without_hashes
from trainers.config.settings import merge
from trainers.config.stages import NO_STAGES, StagedConfig, layer_stages
from trainers.config.train_config import TrainConfig, check, for_env, layer_tables, merge_layers, options_of

AnyConfig = TrainConfig | StagedConfig


def resolve(algorithm: Any, config: str | Path | None = None, /, **settings: Any) -> AnyConfig:
    """Build and check the configuration of a training run.

    `settings` override `config`, which overrides the model's own settings, which override the defaults.

    Args:
        algorithm: A built-in name such as "grpo", module:Class, a class, or an object, all of whose fields
            then count as settings. Stages that name none use it.
        config: A TOML file, or the name of a preset.
        **settings: Settings by name, with a dict for a section: `model="nano", learner={"lr": 1e-4}`.
            `stages={NAME: {...}}` sets one stage's alone, and `from_stage=NAME` skips the stages before it.
            `env`, `model` (with `tokenizer`), `learner.loss`, `chat.reply_format` and the values of
            `env_args` may be Python objects.

    Returns:
        A `TrainConfig`, or a `StagedConfig` if the file has stages. `train` takes either.
    """
    (algorithm, options), settings = named_algorithm(algorithm), named_settings(settings)
    if options:
        settings["algorithm"] = {**options, **options_of(settings)}
    if isinstance(model := settings.get("model"), Named) and (lora := model.value.lora_settings()):
        settings = merge({"lora": lora}, settings)
    resolved = layer(algorithm, config, settings)
    if isinstance(resolved, TrainConfig):
        check(resolved)
        return resolved
    used = dict.fromkeys(stage.algorithm.name for stage in resolved.stages.values())
    if algorithm not in used:
        raise InputError(f"The stages of {config} use {' and '.join(used)}, and none uses {algorithm}.")
    resolved.check()
    return resolved


def layer(algorithm: str, config: str | Path | None, settings: dict[str, Any]) -> AnyConfig:
    """`resolve` without the checks between settings, for when more settings are still to come."""
    algorithm_class(algorithm)
    from_file = load_settings(config) if config else {}
    options = from_file.get("algorithm", {})
    if not isinstance(options, dict):
        raise InputError(f'In {config}, algorithm must be a table: [algorithm] with name = "{options}".')
    if without_hashes(name := options.get("name", algorithm)) != without_hashes(algorithm):
        advice = " That was a class in a Python session. Give it again from Python."
        raise InputError(f"{config} is for {name}, not for {algorithm}.{advice * in_memory(name)}")
    if "stages" in from_file:
        return layer_stages(algorithm, from_file, settings)
    if "stages" in settings or "from_stage" in settings:
        raise InputError(NO_STAGES)
    from_file = for_env(from_file, settings.get("env", from_file.get("env")))
    return layer_tables(algorithm, merge_layers(from_file, settings))


def to_toml(config: AnyConfig) -> str:
    """The text of a config.toml that resolves to `config` again."""
    tables = asdict(config) if isinstance(config, TrainConfig) else config.tables()
    return tomli_w.dumps({"format": CONFIG_FORMAT, **tables})
