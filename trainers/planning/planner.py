"""`plan`: whether a run fits its cards, and which settings would make it fit."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from agentgym.common.files import write_atomic
from agentgym.errors import InputError
from trainers.common.out_files import check_writable
from trainers.config.presets import load_settings
from trainers.config.resolving import AnyConfig, resolve
from trainers.config.settings import LoraSettings
from trainers.config.stages import StagedConfig, in_stage
from trainers.config.train_config import TrainConfig
from trainers.modeling import models
from trainers.planning.phases import BY_LENGTH, GB, Budget, Machine, Parts, total
from trainers.planning.shapes import read_shape

PLAN_FORMAT = 1
ANY_ENV = "unspecified"

_USUAL_CARD_GB = 80.0
_LORA_RANK = 32
_MOST_CARDS = 1024

Changes = dict[str, Any]  # new values by dotted name. "cards" is the count of cards


def plan(
    config: Any,
    preset: str | Path | None = None,
    *,
    cards: int = 1,
    card_gb: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Work out a training run's peak memory in each phase, from its models' config.json files alone.

    Every sequence is taken to be as long as the settings allow. A GB is 10^9 bytes.

    Args:
        config: What `resolve` returned, or an algorithm: a name, a class or an object.
        preset: With an algorithm, a preset's name or a TOML file.
        cards: How many GPUs the run has. Those that Ray's rollout workers do not take are FSDP2 ranks.
        card_gb: The memory of each. By default this machine's GPU's, or else 80. With `hardware.device`
            at cpu, it is the machine's memory.
        out: A JSON file for the result. An earlier plan is replaced.
        overwrite: Replace `out` even if it is not a plan.
        **settings: With an algorithm, the settings as `resolve` takes them.

    Returns:
        `fits`, `peak_gb` of the busiest card, `phases` with their parts, `host_gb`, and, if it does not
        fit, `advice`: sets of changed settings, each with its own `peak_gb`, any one of which fits.
    """
    if isinstance(cards, bool) or not isinstance(cards, int) or cards < 1:
        raise InputError(f"The number of cards must be 1 or more, not {cards!r}.")
    if card_gb is not None and not (isinstance(card_gb, int | float) and 0 < card_gb < math.inf):
        raise InputError(f"A card's memory must be a positive number of GB, not {card_gb!r}.")
    if out is not None:
        out = Path(out).expanduser()
        check_writable(out, overwrite or _is_a_plan(out))
    if not isinstance(config, TrainConfig | StagedConfig):
        config = resolve(config, preset, **with_any_env(preset, settings))
    elif preset or settings:
        extra = min(settings, default="the preset")
        raise InputError(f"This configuration is resolved already. Give {extra} to resolve.")
    result = _Planner(config, _machine(config, cards, card_gb)).result()
    if out is not None:
        write_atomic(out, json.dumps(result, indent=2) + "\n")
    return result


def with_any_env(preset: str | Path | None, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with a stand-in for the environment if none is named, as a plan does not open it."""
    tables = load_settings(preset) if preset else {}
    return settings if "env" in tables or "stages" in tables else {"env": ANY_ENV, **settings}


def check_memory(config: AnyConfig, ranks: int, say: Callable[[str], None]) -> None:
    """On a GPU, refuse a run that cannot fit whatever its data, and warn of one that may not fit."""
    first = _stages(config)[0][1]
    if not first.hardware.check_memory or not (card := _this_card(first.hardware.device)):
        return
    planner = _Planner(config, replace(card, cards=ranks + first.cluster.rollout_workers))
    try:
        result, least = planner.result(), planner.least()
    except InputError:  # a model that cannot be planned may still train, and a bad one fails as it loads
        return
    if result["fits"]:
        return
    advice = [f"{flags(option['changes'])} ({option['peak_gb']:.1f} GB)" for option in result["advice"]]
    ending = f" Any one of these would fit: {'; '.join(advice)}." if advice else ""
    card_has = f"and the card has {result['card_gb']:.1f} GB."
    if least > card.memory:
        raise InputError(
            f"This run needs at least {least / GB:.1f} GB of each card, {card_has}{ending} "
            "`agentgym plan` shows the parts, and --hardware.no-check-memory starts the run anyway."
        )
    say(f"Warning: at the longest lengths that it allows, {shortage(result)}{ending}")


def shortage(result: dict[str, Any]) -> str:
    """Why a plan does not fit, as the end of a sentence."""
    if result["peak_gb"] <= result["card_gb"]:
        return f"vllm.memory_share gives vLLM {result['vllm_short_gb']:.1f} GB too little."
    needed = f"{result['peak_gb']:.1f} GB in its phase '{result['peak_phase']}'"
    return f"the run needs {needed}, and there is {result['card_gb']:.1f} GB."


def flags(changes: Changes) -> str:
    """Changed settings as the flags that make them."""

    def flag(name: str, value: Any) -> str:
        section, dot, key = name.replace("_", "-").rpartition(".")
        if isinstance(value, bool):
            return f"--{section}{dot}{'' if value else 'no-'}{key}"
        return f"{value} cards" if name == "cards" else f"--{section}{dot}{key} {value}"

    return " ".join(flag(*change) for change in changes.items())


@dataclass
class _Planner:
    config: AnyConfig
    machine: Machine

    def __post_init__(self) -> None:
        read = cache(lambda name, lora, frozen: read_shape(name, LoraSettings(*lora), frozen))
        self._read_shape = lambda name, lora, frozen: read(name, astuple(lora), frozen)

    def result(self) -> dict[str, Any]:
        budgets, phases, fits = self._budgets({}), self._phases({}), not self._excess({})
        peak_phase = max(phases, key=lambda name: total(phases[name]))
        host = max((budget.host() for budget in budgets.values()), key=total)
        return {
            "format": PLAN_FORMAT,
            "fits": fits,
            "peak_gb": _in_gb(total(phases[peak_phase])),
            "peak_phase": peak_phase,
            "device": self.machine.device,
            "cards": self.machine.cards,
            "card_gb": _in_gb(self.machine.memory),
            "parameters": next(iter(budgets.values())).shape.parameters,
            "phases": {name: _described(parts) for name, parts in phases.items()},
            "host_gb": _in_gb(total(host or phases[peak_phase])),
            "host_parts_gb": _described(host or phases[peak_phase])["parts_gb"],
            "vllm_short_gb": _in_gb(max(budget.vllm_shortfall() for budget in budgets.values())),
            "advice": [] if fits else self._advice(),
        }

    def least(self) -> float:
        """The bytes that the run needs even with short sequences, and with no image to train a tower."""
        phases = self._phases({"vision.frozen": True})
        # A rollout worker's card may be of another kind.
        return max(total(parts, BY_LENGTH) for name, parts in phases.items() if "worker" not in name)

    def _budgets(self, changes: Changes) -> dict[str, Budget]:
        machine = replace(self.machine, cards=changes.get("cards", self.machine.cards))
        budgets = {}
        for stage, config in _stages(self.config):
            with in_stage(stage) if stage else nullcontext():
                budgets[stage] = Budget(_changed(config, changes), machine, self._read_shape)
        return budgets

    def _phases(self, changes: Changes) -> dict[str, Parts]:
        return {
            f"{stage}: {name}" if stage else name: parts
            for stage, budget in self._budgets(changes).items()
            for name, parts in budget.phases().items()
        }

    def _excess(self, changes: Changes) -> float:
        """The bytes too many, summed over the phases, so that a gain in any of them shows."""
        over = sum(max(total(parts) - self.machine.memory, 0) for parts in self._phases(changes).values())
        return over + sum(budget.vllm_shortfall() for budget in self._budgets(changes).values())

    def _advice(self) -> list[dict[str, Any]]:
        """Changes that fit. If those that leave the results as they are suffice, no others are given."""
        found = [self._fitted({})]
        if not found[0]:
            config, cards = _stages(self.config)[0][1], self.machine.cards
            if self.machine.device == "cuda" and not config.cluster.learner_ranks:
                counts = (1 << power for power in range(cards.bit_length(), _MOST_CARDS.bit_length()))
                found.append(next(filter(None, (self._fitted({"cards": count}) for count in counts)), None))
            if not 0 < config.lora.rank <= _LORA_RANK:
                found.append(self._fitted({"lora.rank": _LORA_RANK}))
            others = list(_other_changes([config for _, config in _stages(self.config)]))
            found += map(self._fitted, others)
            if not any(found):
                found += (self._fitted({"lora.rank": _LORA_RANK} | changes) for changes in others)
        peaks = ((changes, max(map(total, self._phases(changes).values()))) for changes in found if changes)
        return [{"changes": changes, "peak_gb": _in_gb(peak)} for changes, peak in peaks]

    def _fitted(self, changes: Changes) -> Changes | None:
        """`changes`, with the fewest steps towards less memory that make the run fit. None if none do."""
        try:
            excess = self._excess(changes)
        except InputError:  # as when hardware.shard_size does not divide the cards
            return None
        while excess:
            options = [changes | step for step in _steps(list(self._budgets(changes).values()))]
            less, best = min(
                ((self._excess(option), at) for at, option in enumerate(options)), default=(excess, 0)
            )
            if less >= excess:
                return None
            excess, changes = less, options[best]
        return changes


def _steps(budgets: list[Budget]) -> Iterator[Changes]:
    """Changes that can save memory and leave the results as they are, and so suit a resumed run too."""
    for budget in budgets:
        config, memory = budget.config, budget.machine.memory
        yield {"hardware.offload": True}
        yield {"learner.gradient_checkpointing": True}
        yield {"hardware.shard_size": 0}
        yield {"hardware.processes": 1}
        yield {"vllm.sleep": True}
        yield {"hardware.slots": max(budget.slots() // 2, 1)}
        tokens = config.learner.micro_batch_tokens
        while (tokens := tokens // 2) >= 64:  # a small update may fill neither this size nor its half
            yield {"learner.micro_batch_tokens": tokens}
            if budget.load(tokens, True) != budget.load(config.learner.micro_batch_tokens, True):
                break
        if config.sampler == "vllm":
            yield {"vllm.memory_share": min(math.ceil(20 * budget.vllm_need() / memory + 1) / 20, 1.0)}


def _other_changes(configs: list[TrainConfig]) -> Iterator[Changes]:
    """Changes that make it another run, or need a server."""
    if any(config.rollout.overlap for config in configs):
        yield {"rollout.overlap": False}
    if any(str(getattr(config.algorithm, "hints", "")).startswith("model:") for config in configs):
        yield {"algorithm.hint_url": "URL"}
    if any(config.active_rewards.judge for config in configs):
        yield {"rewards.judge_url": "URL"}
    sampling = configs[0].sampling
    if (context := sampling.max_context // 2) > 1:
        shorter = {"sampling.max_new_tokens": context // 2} if sampling.max_new_tokens >= context else {}
        yield {"sampling.max_context": context, **shorter}


def _changed(config: TrainConfig, changes: Changes) -> TrainConfig:
    for name, value in changes.items():
        section, _, key = name.partition(".")
        table: Any = getattr(config, section, None)
        if hasattr(table, key):
            config = replace(config, **{section: replace(table, **{key: value})})
    return config


def _stages(config: AnyConfig) -> list[tuple[str, TrainConfig]]:
    return list(config.stages.items()) if isinstance(config, StagedConfig) else [("", config)]


def _machine(config: AnyConfig, cards: int, card_gb: float | None) -> Machine:
    name = _stages(config)[0][1].hardware.device
    kind = name.partition(":")[0]
    if kind not in ("auto", "cuda", "cpu", "mps"):
        raise InputError(f"Memory can be planned for cuda, cpu or mps, and hardware.device is {name!r}.")
    if kind in ("cpu", "mps"):  # both use the host's memory
        memory = card_gb * GB if card_gb else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Machine("cpu", cards, memory)
    if not card_gb and (card := _this_card(name)):
        return replace(card, cards=cards)
    return Machine("cuda", cards, (card_gb or _USUAL_CARD_GB) * GB)


def _this_card(name: str) -> Machine | None:
    if not torch.cuda.is_available() or (device := models.choose_device(name)).type != "cuda":
        return None
    bfloat16 = models.choose_dtype("auto", device) == torch.bfloat16
    return Machine("cuda", 1, torch.cuda.get_device_properties(device).total_memory, bfloat16)


def _described(parts: Parts) -> dict[str, Any]:
    return {"peak_gb": _in_gb(total(parts)), "parts_gb": {name: _in_gb(size) for name, size in parts.items()}}


def _in_gb(size: float) -> float:
    return round(size / GB, 3)


def _is_a_plan(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return path.is_file() and {"fits", "peak_gb", "phases"} <= set(json.loads(path.read_bytes()))
    return False
