"""A configuration with `[[stages]]`: several runs in a row, each from the model of the one before."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from agentgym.errors import InputError, unknown
from trainers.config import model_settings
from trainers.config.algorithm_settings import ALGORITHMS
from trainers.config.same_code import without_hashes
from trainers.config.settings import merge
from trainers.config.train_config import TrainConfig, check, for_env, layer_tables, merge_layers, options_of

NO_STAGES = "A stage is named, but there are none. Give a --config file with [[stages]]."

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")  # a folder's name, on any file system
_FOR_THE_WHOLE_RUN = ("model", "cluster")


@dataclass
class StagedConfig:
    """Each stage's settings, by name and in order. In all of them, `model` is what the first starts from."""

    stages: dict[str, TrainConfig]

    @property
    def first(self) -> TrainConfig:
        return next(iter(self.stages.values()))

    def tables(self) -> dict[str, Any]:
        """The TOML tables that resolve to this configuration."""
        stages = [{"name": name, **asdict(config)} for name, config in self.stages.items()]
        shared = {key: stage.pop(key) for stage in stages for key in _FOR_THE_WHOLE_RUN}
        return {**shared, "stages": stages}

    def check(self) -> None:
        for name, config in self.stages.items():
            with in_stage(name):
                check(config if config is self.first else replace(config, model="the last stage's"))


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


def in_stage(name: str) -> AbstractContextManager[None]:
    return about(f"Stage {name}")


def layer_stages(algorithm: str, from_file: dict[str, Any], settings: dict[str, Any]) -> StagedConfig:
    """For each stage: its entry in `settings["stages"]`, over `settings`, over its table, over the file."""
    shared, settings = dict(from_file), dict(settings)
    tables = _by_name(shared.pop("stages"))
    overrides, start = settings.pop("stages", {}), settings.pop("from_stage", None) or next(iter(tables))
    if not (isinstance(overrides, dict) and all(isinstance(table, dict) for table in overrides.values())):
        raise InputError('stages takes settings by stage, as in stages={"seen": {"updates": 10}}.')
    for name in (start, *overrides):
        if name not in tables:
            raise unknown("stage", name, tables)
    skipped = list(tables).index(start)

    stages: dict[str, TrainConfig] = {}
    inherited = None
    for name in list(tables)[skipped:]:
        with in_stage(name):
            table, override = _own_settings(tables[name]), _own_settings(overrides.get(name, {}))
            config = _layer_stage(algorithm, shared, table, settings, override, inherited)
        stages[name] = config
        inherited = model_settings.inherited(config.model, config.chat, config.sampling, config.vision)
    staged = StagedConfig(stages)
    if skipped and staged.first.model == "scratch":
        raise InputError(f"To start at stage {start}, give the model that it starts from: --model DIR")
    return staged


def _layer_stage(
    default: str,
    shared: dict[str, Any],
    table: dict[str, Any],
    settings: dict[str, Any],
    override: dict[str, Any],
    inherited: dict[str, Any] | None,
) -> TrainConfig:
    algorithm = merge(options_of(table), options_of(override)).get("name", default)
    if not isinstance(algorithm, str):
        raise InputError(f"algorithm.name must be text, not {algorithm!r}.")
    if without_hashes(algorithm) == without_hashes(default):
        algorithm = default  # only this one carries a class from a Python session
    else:
        shared, settings = _without_options(shared), _without_options(settings)
    if without_hashes(options_of(table).get("name", algorithm)) != without_hashes(algorithm):
        table = _without_options(table)
    env = merge(shared, table, settings, override).get("env")
    layers = (for_env(shared, env), for_env(table, env), settings, override)
    return layer_tables(algorithm, merge_layers(*layers), inherited)


def _without_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the plain [algorithm] options, which are for another algorithm. Keep [algorithm.NAME] tables."""
    tables = {key: value for key, value in options_of(settings).items() if key in ALGORITHMS}
    return {**settings, "algorithm": tables}


def _own_settings(table: dict[str, Any]) -> dict[str, Any]:
    for key in _FOR_THE_WHOLE_RUN:
        if key in table:
            raise InputError(f"{key} is set for the whole run, and not in a stage.")
    if isinstance(table.get("algorithm"), str):
        return {**table, "algorithm": {"name": table["algorithm"]}}
    return table


def _by_name(listed: object) -> dict[str, dict[str, Any]]:
    if not (isinstance(listed, list) and listed and all(isinstance(table, dict) for table in listed)):
        raise InputError("Each stage is a table that begins with [[stages]], in double brackets.")
    tables: dict[str, dict[str, Any]] = {}
    for number, table in enumerate(listed, 1):
        name = table.get("name", f"stage-{number}")
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InputError(f"A stage's name has lower-case letters, digits, - and _, so not {name!r}.")
        if name in tables:
            raise InputError(f"Two stages are called {name}.")
        tables[name] = {key: value for key, value in table.items() if key != "name"}
    return tables
