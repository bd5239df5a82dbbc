"""`agentgym train`."""

import argparse
import os
import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

import tyro

from agentgym.errors import InputError, require
from trainers.algorithms import ALGORITHMS
from trainers.cli.arguments import early_parser, given_flags, parse_pair, take_env_args, wants_help, with_envs
from trainers.common.console import Display
from trainers.config.resolving import AnyConfig, layer, resolve
from trainers.config.settings import merge
from trainers.config.train_config import TrainConfig
from trainers.storage.run_folder import RunFolder

_REPORT_GROUPS = 12
_USAGE = f"""agentgym train ALGORITHM --env ID --model NAME_OR_DIR --out DIR

ALGORITHM is {", ".join(ALGORITHMS)} or module:Class. Besides the flags below:

--out DIR: the run folder.

--config FILE_OR_PRESET: settings, which flags override.

--env-arg KEY=VALUE: an argument for the environment.

--env may be repeated, to train on a mix. Then --env-arg takes NAME.KEY=VALUE, such as math.weight=2.

--resume: continue from the last checkpoint in DIR, with its settings.

--report: at the end, write DIR/report.html.

If the file has [[stages]], ALGORITHM is for those that name none, and flags apply to every stage.

--stage NAME.SETTING=VALUE: a setting for one stage, such as seen.learner.lr=1e-5.

--from-stage NAME: leave out the stages before it, and start from --model.

--until-stage NAME: stop after it."""


def main(argv: list[str]) -> None:
    env_args, argv = take_env_args(argv)
    parser = run_parser("train", ["--until-stage"], ["--resume", "--report"])
    named = bool(argv) and not argv[0].startswith("-")
    early, flags = parser.parse_known_args(argv[named:])
    helping = wants_help(flags)
    if not helping and not (named and early.out):
        raise InputError(f"Usage: {_USAGE.splitlines()[0]}. The algorithms are {', '.join(ALGORITHMS)}.")

    for module in ("torch", "transformers"):
        require(module, "train")

    algorithm = argv[0] if named else "grow"
    chosen = early_settings(early, env_args)
    if helping:
        chosen = {"env": "ID", "model": "NAME_OR_DIR", **chosen}
    source = early.config
    if early.resume and not source and not helping:
        stored = RunFolder(Path(early.out).expanduser()).config
        if not stored.is_file() and chosen.keys() <= {"env_args", "stages"}:
            raise InputError(f"There is no run to resume in {early.out}.")
        source = stored if stored.is_file() else None
    config = resolve_flags(algorithm, source, chosen, flags, _USAGE)

    from trainers.training.launching import train

    train(config, early.out, resume=early.resume, until_stage=early.until_stage)
    if os.environ.get("RANK", "0") == "0":
        _show_report(Path(early.out).expanduser(), early.report)


def run_parser(command: str, options: list[str], switches: list[str]) -> argparse.ArgumentParser:
    """An `early_parser` for a command that takes a training run's settings."""
    parser = early_parser(command, ["--model", "--config", "--out", "--from-stage", *options], switches)
    parser.add_argument("--env", action="append")
    parser.add_argument("--stage", action="extend", nargs="+", default=[])
    return parser


def early_settings(early: argparse.Namespace, env_args: dict[str, Any]) -> dict[str, Any]:
    """The settings among the flags that `run_parser` took."""
    chosen = {key: getattr(early, key) for key in ("model", "from_stage") if getattr(early, key)}
    if early.stage:
        chosen["stages"] = merge(*map(_stage_setting, early.stage))
    return chosen | with_envs(early.env, env_args)


def resolve_flags(
    algorithm: str, source: str | Path | None, chosen: dict[str, Any], flags: list[str], usage: str
) -> AnyConfig:
    # The model and the file decide the defaults that the remaining flags are parsed against.
    base = layer(algorithm, source, chosen)
    if not isinstance(base, TrainConfig):
        matching = (stage for stage in base.stages.values() if stage.algorithm.name == algorithm)
        base = next(matching, base.first)
    command = " ".join(usage.split()[:2])
    parsed = tyro.cli(type(base), default=base, args=flags, prog=command, description=usage)
    return resolve(algorithm, source, **merge(chosen, given_flags(parsed, flags)))


def _show_report(run: Path, write: bool) -> None:
    page = run / "report.html"
    with closing(Display()) as display:
        if not write:
            command = shlex.join(["agentgym", "report", str(run), "--out", str(page)])
            return display.say(f"For curves and each token's credit: {command}")
        from trainers.report.building import write_report

        write_report(run, out=page, groups=_REPORT_GROUPS, on_progress=display.episodes)
        display.say(f"Open the report in a browser: {page.absolute().as_uri()}")


def _stage_setting(pair: str) -> dict[str, Any]:
    """NAME.TABLE.KEY=VALUE as nested tables."""
    path, equals, text = pair.partition("=")
    stage, *keys = path.split(".")
    if not (equals and keys and all(keys)):
        raise InputError(f"--stage takes NAME.SETTING=VALUE, not {pair!r}.")
    _, value = parse_pair(f"{keys[-1]}={text}")
    for key in reversed(keys):
        value = {key.replace("-", "_"): value}
    return {stage: value}
