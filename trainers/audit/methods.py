"""The credit that each method gives the audited steps, from the class that training uses."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agentgym.errors import InputError
from trainers.algorithms.base import assign_credit, create_algorithm
from trainers.algorithms.run import Run
from trainers.algorithms.teaching import Distillation
from trainers.config.algorithm_settings import AlgorithmSettings, algorithm_class
from trainers.config.presets import load_settings
from trainers.config.settings import merge
from trainers.config.train_config import TrainConfig, check, for_env, layer_tables, options_of
from trainers.data.records import Group, Step


def method_config(name: str, file: str | Path | None, settings: dict[str, Any]) -> TrainConfig:
    """What `agentgym train NAME` would run. A file's settings for one named algorithm go to that alone."""
    tables = load_settings(file) if file else {}
    if "stages" in tables:
        raise InputError(f"{file} has stages. Give the config.toml of one of a run's stages.")
    tables = merge(for_env(tables, settings.get("env", tables.get("env"))), settings)
    options = options_of(tables)
    if options.get("name", name) != name:
        options = {key: value for key, value in options.items() if key == "min_std"}
    known = {name, *(setting.name for setting in fields(algorithm_class(name)))}
    options = {key: value for key, value in options.items() if key in known}
    config = layer_tables(name, {**tables, "algorithm": options})
    check(config)
    if not config.algorithm.compares_rollouts:
        raise InputError(f"{name} imitates, so it gives no credit to audit.")
    return config


def credit(
    settings: AlgorithmSettings,
    run: Run,
    groups: list[Group],
    steps: Sequence[Step],
    critic_batches: Callable[[], Sequence[list[Group]]],
) -> np.ndarray:
    """[steps]: the mean advantage of each step's tokens in a first update on `groups`, or 0 if it has none.

    A method with a learnt baseline first fits it, in one update for each of `critic_batches()`.
    """
    algorithm = create_algorithm(settings)
    if isinstance(algorithm, Distillation) and algorithm.top_k:
        raise InputError(
            "Its loss is a divergence, which gives a step no advantage. "
            "With algorithm.top_k = 0 it has one: log teacher - log policy."
        )
    updates = () if algorithm.needs_groups or isinstance(algorithm, Distillation) else critic_batches()
    run = replace(run, config=replace(run.config, updates=len(updates) + 1), metrics={}, traces={})
    algorithm.start(run)
    for other_groups in updates:
        algorithm.samples(other_groups)
        algorithm.after_update(other_groups)
        run.update += 1
    assign_credit(algorithm, run, groups)
    advantages = [0.0 if step.advantage is None else step.advantage for step in steps]
    values = np.array([torch.as_tensor(value, dtype=torch.float64).mean().item() for value in advantages])
    if not np.isfinite(values).all():
        raise InputError("Some of its advantages are not finite.")
    return values
