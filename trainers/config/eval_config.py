"""The settings of an evaluation. Imports no torch."""

import json
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Suppress

from agentgym.common.files import read_text
from agentgym.common.objects import in_memory
from agentgym.errors import InputError
from trainers.clients.chat_endpoint import check_url
from trainers.clients.endpoint_requests import LIMIT_FIELDS
from trainers.config import model_settings
from trainers.config.endpoint_settings import REPLY_TOKENS, EndpointSettings
from trainers.config.naming import named_settings
from trainers.config.settings import (
    ChatSettings,
    Count,
    CountOrZero,
    EvalSettings,
    HardwareSettings,
    LoraSettings,
    SamplingSettings,
    Section,
    VisionSettings,
    VllmSettings,
    check_prompting,
    merge,
    validate,
)
from wrappers.templates import Template

SCRIPTED = ("expert", "random")

_ENDPOINT_CONCURRENCY = 8


@dataclass
class EvalConfig(Section):
    """Score a model, an endpoint, a Python function, the expert or a random agent."""

    env: str
    """The environment: a registered id, or module:factory."""
    model: str | None = None
    """nano, nano-200, the folder of a model, adapter or checkpoint, or a name on the hub or --base-url."""
    agent: str | None = None
    """In place of a model: expert, random, or a function or class as module:name."""
    base_url: str | None = None
    """An OpenAI-compatible server that has the model, such as http://127.0.0.1:8000/v1."""
    sampler: Literal["torch", "vllm"] = "torch"
    """What runs a local model."""
    concurrency: Count | None = None
    """Episodes at once, for an endpoint (by default 8) or a function (by default 1)."""
    env_args: Suppress[dict[str, Any]] = field(default_factory=dict)
    limit: Count | None = None
    """Play this many tasks, not all."""
    repeats: Count = 1
    """Play each task this often, on seeds that count up from --seed. It gives pass@k."""
    seed: CountOrZero = 0
    """The seed of each task's first episode."""
    chat: ChatSettings = field(default_factory=ChatSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    vision: Suppress[VisionSettings] = field(default_factory=VisionSettings)
    hardware: HardwareSettings = field(default_factory=HardwareSettings)
    endpoint: EndpointSettings = field(default_factory=EndpointSettings)
    vllm: VllmSettings = field(default_factory=VllmSettings)

    @property
    def lora(self) -> LoraSettings:
        """No adapter: an evaluation trains none, and merges the model's own into its weights."""
        return LoraSettings()

    @property
    def calls_a_function(self) -> bool:
        return self.agent not in (None, *SCRIPTED)

    @property
    def live_episodes(self) -> int:
        if self.base_url is not None:
            return self.concurrency or _ENDPOINT_CONCURRENCY
        return (self.concurrency or 1) if self.calls_a_function else self.hardware.live_episodes


def resolve_eval(**settings: Any) -> EvalConfig:
    """Build the configuration of an evaluation.

    Args:
        **settings: `EvalConfig`'s fields, with a dict for a section: `model="nano", chat={"history": 4}`.
            They override the model's own prompt settings, which override the defaults.
            `env`, `model` (with `tokenizer`), `agent`, `chat.reply_format` and the values of `env_args`
            may be Python objects.

    Returns:
        The configuration that `evaluate` takes.
    """
    return layer_eval({}, settings)


def layer_eval(defaults: dict[str, Any], settings: dict[str, Any]) -> EvalConfig:
    """As `resolve_eval`, with `defaults` for what neither `settings` nor the model says."""
    settings = named_settings(settings)
    own = model_settings.read(str(settings["model"])) if settings.get("model") else {}
    own = {key: own[key] for key in ("chat", "sampling", "vision") if key in own}
    usual = {"sampling": {"temperature": EvalSettings.temperature}}
    chosen = merge(usual, defaults, own, settings)
    config = validate(EvalConfig, chosen)
    sampling = chosen["sampling"]
    if config.base_url is None or not isinstance(sampling, dict) or "max_new_tokens" in sampling:
        return config
    if config.endpoint.extra_fields().keys() & LIMIT_FIELDS:
        return config
    return _with_room_to_think(config, keep_context="max_context" in sampling)


def _with_room_to_think(config: EvalConfig, keep_context: bool) -> EvalConfig:
    """Raise an endpoint's reply limit. Any prompt that fits beside a local model's reply still fits."""
    least = config.endpoint.min_reply_tokens or config.sampling.max_new_tokens
    context = config.sampling.max_context + (0 if keep_context else REPLY_TOKENS)
    return _with_limits(config, max(least, min(REPLY_TOKENS, context - least)), context, least)


def with_stored_limits(config: EvalConfig, *files: Path) -> EvalConfig:
    """`config` with the reply limit of the first of `files` that exists, if that limit was a fixed one."""
    path = next(filter(Path.exists, files), None)
    if not (path and config.endpoint.min_reply_tokens):
        return config
    try:
        stored, _ = json.JSONDecoder().raw_decode(read_text(path).lstrip())
        if stored["endpoint"].get("min_reply_tokens"):
            return config
        sampling = validate(SamplingSettings, stored["sampling"])
    except (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return config  # resuming will say what is wrong with the file
    chosen = config.sampling.max_context != SamplingSettings.max_context + REPLY_TOKENS
    return _with_limits(
        config, sampling.max_new_tokens, (config.sampling if chosen else sampling).max_context, 0
    )


def _with_limits(config: EvalConfig, limit: int, context: int, least: int) -> EvalConfig:
    return replace(
        config,
        sampling=replace(config.sampling, max_new_tokens=limit, max_context=context),
        endpoint=replace(config.endpoint, min_reply_tokens=least),
    )


def with_later_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored evaluation, with each field that its version lacked filled in by the value that then held."""
    prompt = {field.name: field.default for field in fields(Template) if field.default is not MISSING}
    defaults = {**asdict(EvalConfig(env="")), "prompt": prompt}
    sections = {
        name: {**defaults[name], **section}
        for name, section in stored.items()
        if isinstance(section, dict) and isinstance(defaults.get(name), dict)
    }
    return {"grading": 1, "request_changes": [], **stored, **sections}


def check_eval(config: EvalConfig) -> None:
    """Refuse settings that contradict one another, or that would have no effect."""
    if (config.model is None) == (config.agent is None):
        raise InputError("Give either --model or --agent.")
    if config.model == "scratch":
        raise InputError("A scratch model is untrained. Train one, then evaluate its model folder.")
    if config.calls_a_function and ":" not in str(config.agent):
        raise InputError(f"--agent takes expert, random or module:name, not {config.agent!r}.")
    check_prompting(config.chat, config.sampling)
    if config.base_url is not None:
        check_url(config.base_url, "--base-url")
        if not config.model or in_memory(config.model):
            raise InputError("--base-url needs --model, the name of the model there.")
        config.endpoint.check()
    elif config.endpoint != EndpointSettings():
        raise InputError("The endpoint settings need --base-url.")
    reads_messages = config.base_url is not None or config.calls_a_function
    if reads_messages and config.sampling.constrained:
        raise InputError("Only a local model's decoding can be constrained. Set --sampling.no-constrained.")
    if config.concurrency and not reads_messages:
        raise InputError("--concurrency is for an endpoint or a function. Set --hardware.live-episodes.")
    if config.sampler == "vllm" and (config.base_url is not None or config.agent):
        raise InputError("--sampler vllm runs a local model, so it cannot go with --base-url or --agent.")
    if config.vllm.url:
        check_url(config.vllm.url, "vllm.url")
        if config.sampler != "vllm":
            raise InputError("vllm.url needs --sampler vllm. For a server's chat route, give --base-url.")
    if config.vllm.transfer in ("ipc", "nccl"):
        raise InputError("An evaluation sends weights to vLLM only once. Leave vllm.transfer at auto.")
