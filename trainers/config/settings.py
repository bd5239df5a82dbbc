"""The typed sections of a configuration, and their validation. Imports no torch."""

import dataclasses
import json
import typing
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from tyro.conf import Suppress

from agentgym.common.objects import Named
from agentgym.errors import InputError, unknown

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

T = TypeVar("T")


class Section:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


@dataclass
class ChatSettings(Section):
    """How observations become prompts."""

    template: str = "default"
    """A TOML file, or a built-in: default, compact, brief, boxed, code, frames, jarvis or search-r1."""
    history: CountOrZero | Literal["full", "none"] = 2
    """How many past steps the prompt shows. full keeps the whole episode as one conversation."""
    reasoning: bool = False
    """Ask for <think>...</think> before each action."""
    blank_images: bool = False
    """An ablation: every image is shown as black."""
    sound: Literal["keep", "mute", "drop"] = "keep"
    """mute is an ablation: silence of the same length. drop is for a model that cannot hear."""
    max_invalid_streak: CountOrZero = 0
    """End an episode, in training or evaluation, after this many invalid steps in a row. 0 never does."""
    reply_format: str = ""
    """tagged, bare, react, tools, or your own parser as module:name. By default, the template's."""


@dataclass
class SamplingSettings(Section):
    """How replies are sampled."""

    temperature: NonNegative = 1.0
    """The sampling temperature. 0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Nucleus sampling, for evaluation only: training refuses a value under 1."""
    max_new_tokens: Count = 64
    """The most tokens in a reply."""
    max_context: Count = 8192
    """The most tokens in a prompt and its reply. An episode ends at this, or at the model's own limit."""
    constrained: bool = False
    """Allow only the commands that the environment lists as admissible."""


@dataclass
class HardwareSettings(Section):
    """Where the model runs."""

    device: str = "auto"
    """A torch device. auto picks cuda, then mps, then cpu."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto is bfloat16 on a GPU that supports it, else float32."""
    threads: CountOrZero = 0
    """CPU threads for torch. 0 leaves the choice to torch."""
    live_episodes: Count = 128
    """How many episodes run at once."""
    slots: CountOrZero = 0
    """How many replies are sampled at once, which caps the KV cache. 0 is one for each live episode."""
    cuda_graphs: bool = True
    """On a GPU, speed up decoding with CUDA graphs."""
    compile: bool = False
    """Compile the learner's norms and MLPs with torch.compile. It needs a C++ compiler or Triton."""
    offload: bool = True
    """On a GPU, keep the optimiser's state, and any teacher, critic or reference, on the host when idle."""
    check_memory: bool = True
    """On a GPU, refuse at the start a run that `agentgym plan` says will not fit."""
    env_processes: bool = False
    """Give each live episode's environment a process, so that it can neither hang nor crash the run."""
    env_deadline: Positive = 60.0
    """With env_processes, the seconds that a reset or a step may take."""
    processes: Count = 1
    """Processes that share training, each with the whole model. Not used with Ray, torchrun or vLLM."""
    shard_size: CountOrZero = 0
    """FSDP2 ranks that share one copy of the weights, such as one machine's. 0 is all of them."""
    rank_timeout: Positive = 1800.0
    """The seconds that a rank waits for the others inside a forward or backward pass."""

    @property
    def sampler_slots(self) -> int:
        return min(self.slots or self.live_episodes, self.live_episodes)


@dataclass
class VllmSettings(Section):
    """For --sampler vllm."""

    url: str = ""
    """A running vLLM server. By default, each rank or rollout worker starts an engine on its own GPU."""
    memory_share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the GPU's memory that a local engine takes while it samples."""
    sleep: bool = True
    """A local engine frees its memory while the learner runs."""
    transfer: Literal["auto", "files", "ipc", "nccl"] = "auto"
    """How weights reach vLLM. auto streams them to a local engine, and gives a server files.
    ipc is for an engine on the learner's GPU, and nccl for a server."""
    staging: str = ""
    """The folder for transferred weights, which a server must see too. By default, the temporary one."""

    def share_of_card(self, own_card: bool) -> float:
        """An engine takes most of a card of its own. The rest is for weights on their way in."""
        return max(self.memory_share, 0.85) if own_card else self.memory_share


@dataclass
class ClusterSettings(Section):
    """Training on a Ray cluster. With both counts at 0, Ray is not used."""

    rollout_workers: CountOrZero = 0
    """Processes that play the episodes, with a GPU each. With 0, the learner's ranks play them."""
    learner_ranks: CountOrZero = 0
    """FSDP2 ranks, with a GPU each. With 0, the learner is this process, or torchrun's."""
    address: str = "auto"
    """The cluster's head, as HOST:PORT. auto finds one that this machine belongs to."""


@dataclass
class RolloutSettings(Section):
    """What each update collects."""

    tasks: Count = 16
    """Tasks per update."""
    group_size: Count = 8
    """Rollouts per task."""
    max_steps: CountOrZero = 0
    """Cut training rollouts short after this many steps. Evaluation, and 0, keep the environment's limit."""
    invalid_penalty: NonNegative = 0.01
    """Taken from the reward for each invalid action. Success is worth 1."""
    revisit_penalty: NonNegative = 0.0
    """Taken from the reward for each step that leads to a state already seen in the episode."""
    max_error_rate: Share = 0.25
    """Stop when more of an update's rollouts than this end in an environment error."""
    overlap: bool = False
    """Collect the next update's rollouts while this one learns. Their weights are then one update old."""
    patience: CountOrZero = 0
    """Cut a training rollout short after this many penalised or invalid steps in a row. 0 never does."""


@dataclass
class LearnerSettings(Section):
    """How weights are updated."""

    optimizer: Literal["adamw", "muon"] = "adamw"
    """muon applies to the hidden matrices, and leaves the other weights to AdamW."""
    lr: Positive = 1e-6
    """The peak learning rate."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """The learning rate's schedule. linear and cosine fall to 0 over the run."""
    warmup: CountOrZero = 0
    """Updates over which the learning rate rises from 0."""
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """AdamW's second-moment decay."""
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0
    """The gradient is clipped to this norm."""
    minibatches: Count = 1
    """Optimiser steps per pass over an update's samples."""
    minibatch_size: CountOrZero = 0
    """In place of minibatches, the sequences in each: steps, or whole episodes under full history."""
    epochs: Count = 1
    """Passes over an update's samples."""
    micro_batch_tokens: Count = 4096
    """Tokens per forward pass. It changes memory and speed, never the gradient."""
    clip_low: Share = 0.2
    """The probability ratio is clipped below at 1 - clip_low."""
    clip_high: NonNegative = 0.2
    """The probability ratio is clipped above at 1 + clip_high."""
    kl: NonNegative = 0.0
    """Weight of the KL penalty to the starting model."""
    gradient_checkpointing: bool = False
    """Save memory by recomputing activations in the backward pass."""
    max_logprob_gap: Positive = 0.2
    """Stop when sampler and learner log-probabilities differ by more than this, on average."""
    loss: str = "clipped"
    """clipped (PPO's objective), gspo, cross_entropy, or your own as module:function."""
    entropy_bonus: NonNegative = 0.0
    """Weight of a bonus for entropy."""
    unlikelihood: NonNegative = 0.0
    """Weight of -log(1 - p) on each invalid or penalised reply. It moves a policy that is sure and wrong."""


@dataclass
class LoraSettings(Section):
    """Train a low-rank adapter in place of the full weights."""

    rank: CountOrZero = 0
    """The adapter's rank. 0 trains the full weights."""
    alpha: Count = 32
    """The adapter's output is scaled by alpha / rank."""
    modules: tuple[str, ...] = ()
    """Names of the layers to adapt. By default, every linear layer but the output."""


@dataclass
class VisionSettings(Section):
    """For models that take images, video or sound."""

    frozen: bool = False
    """Leave the vision and audio towers as they are. An adapter then goes on the text model alone."""
    processor: Suppress[dict[str, Any]] = field(default_factory=dict)
    """Arguments for the model's processor, such as do_image_splitting. Set them in a configuration file."""


@dataclass
class ScratchSettings(Section):
    """The shape of the model that --model scratch builds."""

    layers: Annotated[int, Field(ge=2)] = 4
    width: Annotated[int, Field(ge=64, multiple_of=64)] = 128
    vocabulary: Annotated[int, Field(ge=259)] = 1536
    """The most tokens that the tokenizer may have."""
    image_size: Count = 64
    """Where there are images, they are resized to a square with this side."""
    patch: Count = 8
    """The side of the vision tower's patches."""
    merge: Count = 4
    """This many patches each way make one token."""
    vision_layers: CountOrZero = 2
    """The vision tower's layers. An audio tower has the same layers and width."""
    vision_width: Annotated[int, Field(ge=32, multiple_of=32)] = 64
    find_keywords: bool = False
    """Keep words that vary between episodes out of longer tokens, if no keywords or commands are listed."""
    words: tuple[Annotated[str, Field(pattern=r"^\w+$")], ...] = ()
    """Words that each get a token, such as those that only a later stage shows."""


@dataclass
class EvalSettings(Section):
    """Evaluation before, during and after training."""

    episodes: CountOrZero = 128
    """The most tasks to play. 0 turns evaluation off."""
    repeats: Count = 1
    """How often each task is played, on a new seed each time."""
    every: CountOrZero = 25
    """Updates between evaluations. With 0, only the first and the last are run."""
    split: str = ""
    """The split to evaluate on. By default, the environment's validation split."""
    data: str = ""
    """A question file or set to evaluate on, in place of the one that is trained on."""
    env_args: Suppress[dict[str, Any]] = field(default_factory=dict)
    """Laid over the environment's arguments, for evaluation alone. Set them in a configuration file."""
    temperature: NonNegative = 0.4
    """The sampling temperature in evaluation."""


@dataclass
class SaveSettings(Section):
    """What the run folder keeps."""

    checkpoint_every: Count = 10
    """Updates between checkpoints."""
    keep_checkpoints: Count = 2
    """How many of the latest checkpoints to keep."""
    trajectories_every: CountOrZero = 1
    """Store the rollouts of every Nth update. 0 stores none."""
    tensorboard: bool = True
    keep_best: bool = False
    """Also keep the checkpoint with the best evaluation, and write it as the model folder best/."""
    wandb: bool = False
    """Send the settings, metrics and evaluations to Weights & Biases."""
    wandb_project: str = ""
    """By default $WANDB_PROJECT, or else agentgym."""
    background: bool = True
    """On a GPU, write periodic checkpoints from a copy on the host while training goes on."""


def validate(kind: type[T], values: dict[str, Any], prefix: str = "") -> T:
    """Build the dataclass `kind`, or raise an error that names the setting at fault."""
    _check_keys(kind, values, prefix)
    try:
        return _keeping_objects(TypeAdapter(kind).validate_python(values), values)
    except ValidationError as error:
        first = error.errors()[0]
        name = prefix + ".".join(str(part) for part in first["loc"][:2])
        if first["type"] == "missing":
            raise InputError(f"The setting {name} is required: give --{name}.") from None
        causes = [fault["msg"] for fault in error.errors() if fault["loc"][:2] == first["loc"][:2]]
        raise InputError(
            f"The setting {name} cannot be {first['input']!r}. {'; or: '.join(causes)}."
        ) from None


def _keeping_objects(valid: Any, given: Any) -> Any:
    """`valid` with the names that carry objects, which pydantic has turned into plain text."""
    if isinstance(given, Named):
        return given
    if dataclasses.is_dataclass(valid) and isinstance(given, dict):
        for key, value in given.items():
            if (kept := _keeping_objects(getattr(valid, key), value)) is not getattr(valid, key):
                object.__setattr__(valid, key, kept)  # it may be frozen
    elif type(valid) in (list, tuple) and isinstance(given, list | tuple) and len(valid) == len(given):
        return type(valid)(map(_keeping_objects, valid, given))
    return valid


def merge(*layers: dict[str, Any]) -> dict[str, Any]:
    """Nested tables laid over one another. Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables' values under names such as learner.lr. 1.0 is given as 1, which means the same."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, int(value) if isinstance(value, float) and value.is_integer() else value


def differing(old: dict[str, Any], new: dict[str, Any], ignored: Container[str]) -> list[str]:
    """The dotted names at which nested tables differ. A tuple equals the list that a file makes of it."""

    def names(before: Any, after: Any, name: str) -> Iterator[str]:
        if before == after or name in ignored:
            return
        if isinstance(before, dict) and isinstance(after, dict):
            for key in before | after:
                yield from names(before.get(key), after.get(key), f"{name}.{key}" if name else key)
        else:
            yield name

    stored_old, stored_new = json.loads(json.dumps([old, new], default=str))
    return list(names(stored_old, stored_new, ""))


def _check_keys(kind: Any, values: dict[str, Any], prefix: str) -> None:
    hints = typing.get_type_hints(kind)
    types = {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    sections = {name: hint for name, hint in types.items() if dataclasses.is_dataclass(hint)}
    for key, value in values.items():
        if isinstance(value, bool) and key in types and types[key] is not bool:
            raise InputError(f"The setting {prefix + key} cannot be {value}. It is not a switch.")
        if key not in types:
            homes = [name for name, section in sections.items() if key in section.__dataclass_fields__]
            if homes:
                raise InputError(f"Unknown setting {prefix + key!r}. Did you mean '{homes[0]}.{key}'?")
            raise unknown("setting", prefix + key, [prefix + name for name in types])
        if key in sections and isinstance(value, dict):
            _check_keys(sections[key], value, f"{prefix}{key}.")


def check_prompting(chat: ChatSettings, sampling: SamplingSettings) -> None:
    if sampling.constrained and chat.reasoning:
        raise InputError("sampling.constrained allows a command alone, so it cannot go with chat.reasoning.")
    if sampling.max_new_tokens >= sampling.max_context:
        raise InputError("sampling.max_new_tokens leaves no room for a prompt within sampling.max_context.")
