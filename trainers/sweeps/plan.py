"""From a sweep's file to its jobs, with all that can be checked before any of them starts."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym.errors import InputError, unknown
from trainers.algorithms import ALGORITHMS
from trainers.config import model_settings
from trainers.config.eval_config import check_eval, resolve_eval
from trainers.config.presets import load_settings
from trainers.config.resolving import AnyConfig, resolve
from trainers.config.settings import merge
from trainers.config.stages import about
from trainers.config.train_config import TrainConfig, for_env, options_of
from trainers.modeling import models
from trainers.rewards.mixer import check_environment
from trainers.rollout.collector import open_collector
from trainers.rollout.environments import check_data, with_split
from trainers.storage.sweep_folder import NAME, Contents, SweepFolder
from trainers.storage.wandb_copy import check_wandb
from trainers.sweeps.jobs import Job, stages_of
from trainers.training.rollout_worker import Collectors

Tables = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]  # seed by seed, so that a sweep that is cut short has run every method
    contents: Contents

    def check_inputs(self) -> None:
        """Open each environment that a job will, so that a wrong path does not show hours from now."""
        opened: set[str] = set()
        for job in {job.method: job for job in self.jobs if not job.is_done()}.values():
            with about(f"Method {job.method}"):
                _check_inputs(job, opened)


def read_plan(file: str | Path, folder: SweepFolder) -> Plan:
    """The jobs of a sweep's file or preset, with their settings resolved and their places in `folder`."""
    shared = load_settings(file)
    methods, evaluations = _tables(shared, "methods"), _tables(shared, "evaluations")
    if not methods:
        raise InputError(f"{file} lists no methods. Each is a table, such as [methods.grpo].")
    seeds = shared.pop("seeds", [0, 1, 2])
    jobs: list[Job] = []
    listed: dict[str, list[int | None]] = {}
    for method, own in methods.items():
        with about(f"Method {method}"):
            table = merge(_with_algorithm_table(shared), _with_algorithm_table(own))
            listed[method] = _seeds(table.pop("seeds", seeds), table.pop("train", True))
            for seed in listed[method]:
                config = _config(method, table, seed)
                *_, last = stages_of(config).values()
                if not evaluations and (seed is None or not last.eval.episodes):
                    raise InputError("It would have no score. Add a table such as [evaluations.test].")
                finals = {name: _evaluation(name, final, last) for name, final in evaluations.items()}
                jobs.append(Job(method, seed, config, finals, folder.run(method, seed)))
    jobs.sort(key=lambda job: listed[job.method].index(job.seed))
    return Plan(jobs, Contents(listed, list(evaluations)))


def _tables(settings: dict[str, Any], key: str) -> Tables:
    tables = settings.pop(key, {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise InputError(f"{key} holds a table for each name, as in [{key}.NAME].")
    for name in tables:
        if not NAME.fullmatch(name) or name.lower() == "sweep.json":
            raise InputError(f"A name in {key} has letters, digits and . _ + -, so not {name!r}.")
    if len({name.lower() for name in tables}) < len(tables):
        raise InputError(
            f"Two names in {key} differ only in case, and would share their files on some disks."
        )
    return tables


def _with_algorithm_table(table: dict[str, Any]) -> dict[str, Any]:
    name = table.get("algorithm")
    return {**table, "algorithm": {"name": name}} if isinstance(name, str) else table


def _seeds(seeds: object, trained: object) -> list[int | None]:
    if not isinstance(trained, bool):
        raise InputError(f"train is true or false, not {trained!r}.")
    if not (isinstance(seeds, list) and seeds and all(type(seed) is int and seed >= 0 for seed in seeds)):
        raise InputError(f"seeds is a list of whole numbers, such as [0, 1, 2], not {seeds!r}.")
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds lists one twice: {seeds}.")
    return list(seeds) if trained else [None]


def _config(method: str, table: dict[str, Any], seed: int | None) -> AnyConfig:
    if "seed" in table:
        raise InputError("A sweep takes a list, seeds = [0, 1, 2], in place of seed.")
    if isinstance(table.get("stages"), list):
        raise InputError('Put [[stages]] in a file of their own, and name it: config = "FILE.toml"')
    settings = dict(table)
    base = settings.pop("config", None)
    if not isinstance(base, str | None):
        raise InputError(f"config is the name of a file or preset, not {base!r}.")
    from_base = load_settings(base) if base else {}
    settings = for_env(settings, settings.get("env", from_base.get("env")))
    name = str(options_of(settings).get("name", options_of(from_base).get("name", method)))
    if seed is not None:
        if name == method and name not in ALGORITHMS:
            raise InputError(f'{unknown("algorithm", name, ALGORITHMS)} In its table: algorithm = "NAME"')
        return resolve(name, base, **settings, seed=seed)
    # Nothing is trained, so any algorithm will do to resolve how the model is prompted.
    config = resolve(options_of(from_base).get("name", "grpo"), base, **{**settings, "algorithm": {}})
    if next(iter(stages_of(config).values())).model == "scratch":
        raise InputError("A scratch model is untrained, so it cannot go with train = false.")
    return config


def _evaluation(name: str, table: dict[str, Any], run: TrainConfig) -> dict[str, Any]:
    """An evaluation's settings: its table, with the run's environment, prompts and hardware as defaults."""
    inherited = model_settings.inherited(run.model, run.chat, run.sampling, run.vision)
    del inherited["presets"]
    if table.get("env", run.env) == run.env:
        inherited["env_args"] = {key: value for key, value in run.env_args.items() if key != "split"}
    settings = merge({"env": run.env, "hardware": vars(run.hardware), **inherited}, table)
    with about(f"Evaluation {name}"):
        if taken := {"model", "agent", "base_url"} & table.keys():
            raise InputError(f"It scores each run's own model, so it takes no {min(taken)}.")
        check_eval(resolve_eval(**settings, model="the run's"))
    return settings


def _check_inputs(job: Job, opened: set[str]) -> None:
    def is_new(*settings: object) -> bool:
        new = repr(settings) not in opened
        opened.add(repr(settings))
        return new

    if job.first.model != "scratch":
        models.locate(job.first.model)
    for stage in stages_of(job.config).values() if job.seed is not None else ():
        check_wandb(stage.save)
        if is_new(stage.env, stage.env_args, stage.chat, stage.eval, stage.reward_weights):
            with ExitStack() as stack:
                env = Collectors.open(stage, stack).training.env
                check_data(env, scored=False)
                check_environment(stage.active_rewards, env, stage.env, stage.seed)
    for name, settings in job.evaluations.items():
        config = resolve_eval(**settings)
        if is_new(config.env, config.env_args, config.chat):
            with about(f"Evaluation {name}"):
                arguments = with_split(config.env, config.env_args, "test")
                collector = open_collector(config.env, arguments, config.chat, config.hardware)
                with closing(collector):
                    check_data(collector.env)
