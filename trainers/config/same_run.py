"""Which settings a resumed run must keep."""

from dataclasses import asdict
from pathlib import Path

from agentgym.errors import InputError
from trainers.config.naming import named_settings
from trainers.config.resolving import layer
from trainers.config.same_code import without_hashes
from trainers.config.settings import differing
from trainers.config.train_config import TrainConfig

# These change where and how fast a run goes, or how a judge or a teacher is asked.
_FREE_ON_RESUME = (
    *("updates", "save", "hardware", "sampler", "vllm", "cluster", "rollout.max_error_rate"),
    *(f"learner.{key}" for key in ("micro_batch_tokens", "gradient_checkpointing", "max_logprob_gap")),
    *(f"rewards.judge_{key}" for key in ("url", "timeout", "retries", "requests", "tokens")),
    *(f"rewards.judge_{key}" for key in ("key_variable", "extra")),
    *(
        f"algorithm.hint_{key}"
        for key in ("url", "timeout", "retries", "tokens", "key_variable", "extra", "media")
    ),
)


def changed_settings(old: TrainConfig, new: TrainConfig) -> list[str]:
    """The settings that differ, of those that a resumed run must keep. `check_same_objects` reads hashes."""
    # Rows that a file spells out are the same as those rows given from Python.
    before, after = (without_hashes(named_settings(asdict(config))) for config in (old, new))
    return differing(before, after, _FREE_ON_RESUME)


def check_same_run(config: TrainConfig, stored: Path) -> None:
    """Refuse to resume under other settings than those in the file `stored`, if there is one."""
    old = layer(config.algorithm.name, stored, {}) if stored.exists() else config
    if not isinstance(old, TrainConfig):
        raise InputError(f"The run in {stored.parent} has stages, so it cannot go on without them.")
    if names := changed_settings(old, config):
        raise InputError(
            f"A resumed run keeps its settings, but these differ from {stored}: {', '.join(names)}."
        )
