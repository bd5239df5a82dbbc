"""One training run's configuration: its settings, their defaults and the checks between them."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import SkipValidation
from tyro.conf import Suppress

from agentgym.common.objects import stands_for_object
from agentgym.errors import InputError
from trainers.config import model_settings
from trainers.config.algorithm_settings import ALGORITHMS, AlgorithmSettings, algorithm_class, find_loss
from trainers.config.naming import storable
from trainers.config.presets import load_settings
from trainers.config.reward_settings import RewardSettings
from trainers.config.settings import (
    ChatSettings,
    ClusterSettings,
    Count,
    CountOrZero,
    EvalSettings,
    HardwareSettings,
    LearnerSettings,
    LoraSettings,
    RolloutSettings,
    SamplingSettings,
    SaveSettings,
    ScratchSettings,
    Section,
    VisionSettings,
    VllmSettings,
    check_prompting,
    merge,
    validate,
)

_SUPERVISED_DEFAULTS = {"rollout": {"group_size": 1, "invalid_penalty": 0.0}, "learner": {"lr": 1e-5}}
_LORA_DEFAULTS = {"learner": {"lr": 1e-4}}
# A file with all of these is a run's config.toml, as nobody writes them all by hand.
_STORED_KEYS = (
    ("algorithm", "aggregation"),
    ("learner", "max_logprob_gap"),
    ("scratch", "vision_width"),
    ("vllm", "staging"),
    ("cluster", "address"),
)


@dataclass
class TrainConfig(Section):
    """Train a model in an environment."""

    env: str
    """The environment: a registered id, or module:factory."""
    model: str
    """nano, nano-200, scratch, a model's or a checkpoint's folder, or a name on the Hugging Face hub."""
    algorithm: Annotated[AlgorithmSettings, SkipValidation]
    env_args: Suppress[dict[str, Any]] = field(default_factory=dict)
    updates: Count = 150
    """How often to collect rollouts and learn from them."""
    seed: CountOrZero = 0
    """Fixes the tasks, the sampling and any new weights."""
    sampler: Literal["torch", "vllm"] = "torch"
    """What generates the replies."""
    chat: ChatSettings = field(default_factory=ChatSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    rewards: RewardSettings = field(default_factory=RewardSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    vision: VisionSettings = field(default_factory=VisionSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    save: SaveSettings = field(default_factory=SaveSettings)
    hardware: HardwareSettings = field(default_factory=HardwareSettings)
    scratch: ScratchSettings = field(default_factory=ScratchSettings)
    vllm: VllmSettings = field(default_factory=VllmSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)

    @property
    def local_processes(self) -> int:
        """hardware.processes, or 1 with Ray, torchrun or vLLM, so that a preset works with those too."""
        on_ray = self.cluster.learner_ranks or self.cluster.rollout_workers
        placed = on_ray or self.sampler == "vllm" or int(os.environ.get("WORLD_SIZE", "1")) > 1
        return 1 if placed else self.hardware.processes

    @property
    def active_rewards(self) -> RewardSettings:
        """The [rewards] table as it applies to this algorithm. Imitation ignores it."""
        return self.rewards if self.algorithm.compares_rollouts else RewardSettings()

    @property
    def reward_weights(self) -> dict[str, float]:
        return self.active_rewards.weights


def layer_tables(
    algorithm: str, chosen: dict[str, Any], of_model: dict[str, Any] | None = None
) -> TrainConfig:
    """One run's configuration: the user's `chosen` tables, over the model's own, over the defaults.

    `of_model` replaces the model's agentgym.toml, for a stage whose starting model is not yet trained.
    """
    kind, env, lora = algorithm_class(algorithm), chosen.get("env"), chosen.get("lora")
    if of_model is None:
        of_model = model_settings.read(str(chosen["model"])) if "model" in chosen else {}
    of_model = for_env(of_model, env)
    preset_name = of_model.pop("presets", {}).get("rl" if kind.compares_rollouts else "sft")
    preset = for_env(load_settings(preset_name), env) if preset_name else {}
    # A model's preset serves every algorithm, and a user's own may lack a setting that the others share.
    known = {*ALGORITHMS, *(option.name for option in fields(kind))}
    preset["algorithm"] = {key: value for key, value in options_of(preset).items() if key in known}
    defaults = (
        {} if kind.compares_rollouts else _SUPERVISED_DEFAULTS,
        _LORA_DEFAULTS if isinstance(lora, dict) and lora.get("rank") else {},
        preset,
        kind.defaults,
    )
    layers = (of_model, chosen) if _is_stored(chosen) else (*defaults, of_model, chosen)
    values = merge_layers(*(_for_algorithm(layer, algorithm) for layer in layers))
    values["algorithm"] = _algorithm_settings(kind, {**values["algorithm"], "name": algorithm})
    config = validate(TrainConfig, values)
    for arguments in (config.env_args, config.eval.env_args):  # TOML has no None
        arguments.update({key: storable(None) for key, value in arguments.items() if value is None})
    return config


def merge_layers(*layers: dict[str, Any]) -> dict[str, Any]:
    """`merge`, in which a layer's count or size of minibatches replaces either of those below it."""
    return merge(*map(_with_both_minibatch_settings, layers))


def _with_both_minibatch_settings(layer: dict[str, Any]) -> dict[str, Any]:
    learner = layer.get("learner")
    if not (isinstance(learner, dict) and ("minibatches" in learner or learner.get("minibatch_size"))):
        return layer
    return {**layer, "learner": {"minibatches": 1, "minibatch_size": 0, **learner}}


def _algorithm_settings(kind: type[AlgorithmSettings], options: dict[str, Any]) -> AlgorithmSettings:
    """The [algorithm] table. A value that a file cannot hold stays a name until the algorithm is made."""
    names = {key: value for key, value in options.items() if stands_for_object(value)}
    plain = {key: os.fspath(value) if isinstance(value, Path) else value for key, value in options.items()}
    settings = validate(kind, {key: plain[key] for key in plain if key not in names}, "algorithm.")
    for option in (option.name for option in fields(kind) if option.init):
        setattr(settings, option, storable(names.get(option, getattr(settings, option))))
    return settings


def _for_algorithm(settings: dict[str, Any], algorithm: str) -> dict[str, Any]:
    """Fold [algorithm.NAME] into [algorithm], and drop the tables that are for other algorithms."""
    options = dict(options_of(settings))
    tables = {name: options.pop(name) for name in ALGORITHMS if isinstance(options.get(name), dict)}
    return {**settings, "algorithm": {**tables.get(algorithm, {}), **options}}


def _is_stored(settings: dict[str, Any]) -> bool:
    """Whether these are a run's config.toml, which states every setting that its release had.

    A setting that it lacks was added later. It takes the dataclass's neutral default, and not a preset's.
    """
    return all(isinstance(settings.get(name), dict) and key in settings[name] for name, key in _STORED_KEYS)


def options_of(settings: dict[str, Any]) -> dict[str, Any]:
    """The [algorithm] table."""
    options = settings.get("algorithm", {})
    if not isinstance(options, dict):
        raise InputError(f"algorithm must be a table, not {options!r}.")
    return options


def for_env(preset: dict[str, Any], env: object) -> dict[str, Any]:
    """Settings with their [per_env."<id>"] table, if they have one for `env`, laid over the rest."""
    preset = dict(preset)
    tables = preset.pop("per_env", {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise InputError('per_env holds a table for each environment: [per_env."agentgym/Math-v0".rollout].')
    return merge_layers(preset, tables.get(str(env), {}))


def check(config: TrainConfig) -> None:
    """Raise `InputError` for settings that contradict one another."""
    check_prompting(config.chat, config.sampling)
    if config.algorithm.compares_rollouts and config.algorithm.needs_groups and config.rollout.group_size < 2:
        raise InputError(
            f"{config.algorithm.name} compares rollouts, so rollout.group_size must be 2 or more."
        )
    if config.sampling.top_p < 1:
        raise InputError("Training refuses sampling.top_p under 1: the learner scores tokens without it.")
    if config.sampling.temperature == 0:
        raise InputError("Training needs sampling.temperature above 0: greedy rollouts would all be alike.")
    if config.model == "scratch" and config.lora.rank:
        raise InputError("A scratch model has nothing to adapt. Leave lora.rank at 0.")
    if config.model == "scratch" and config.vision.frozen:
        raise InputError("A scratch model's vision tower is untrained. Leave vision.frozen off.")
    if config.scratch.image_size % (config.scratch.patch * config.scratch.merge):
        raise InputError("scratch.image_size must be a multiple of scratch.patch times scratch.merge.")
    if "judge" in config.reward_weights and not config.chat.reasoning:
        raise InputError("rewards.judge grades the reasoning, so it needs chat.reasoning.")
    if config.learner.minibatch_size and config.learner.minibatches > 1:
        raise InputError("Give learner.minibatch_size or learner.minibatches, not both.")
    find_loss(config.learner.loss)
    config.rewards.check()
    _check_placement(config)


def _check_placement(config: TrainConfig) -> None:
    vllm, cluster, launched = config.vllm, config.cluster, int(os.environ.get("WORLD_SIZE", "1"))
    if cluster.learner_ranks and "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("torchrun has already started the ranks. Leave cluster.learner_ranks at 0.")
    if config.sampler != "vllm":
        if vllm.url:
            raise InputError("vllm.url needs --sampler vllm.")
        return
    if max(config.sampling.temperature, config.eval.temperature) > 2:
        raise InputError("vLLM takes no temperature above 2.")
    if vllm.url and urlsplit(vllm.url).scheme not in ("http", "https"):
        raise InputError(f"vllm.url must be like http://127.0.0.1:8000, not {vllm.url!r}.")
    if vllm.url and cluster.rollout_workers:
        raise InputError("Rollout workers start their own vLLM engines, so they cannot go with vllm.url.")
    if vllm.staging and not Path(vllm.staging).is_dir():
        raise InputError(f"vllm.staging must be a folder, and there is none at {vllm.staging}.")
    if vllm.transfer in ("ipc", "nccl") and config.lora.rank:
        raise InputError("An adapter is sent to vLLM as a file. Leave vllm.transfer at auto.")
    if vllm.transfer == "nccl" and not vllm.url:
        raise InputError("vllm.transfer = nccl is for a server on other cards. Give vllm.url, or use ipc.")
    if vllm.transfer == "ipc" and (vllm.url or max(launched, cluster.learner_ranks) > 1):
        raise InputError(
            "vllm.transfer = ipc is for one rank and its own engine. Use auto, or nccl to a server."
        )
