"""`agentgym eval`."""

import argparse
import os
from contextlib import closing
from pathlib import Path

import tyro

from agentgym.errors import InputError
from trainers.cli.arguments import given_flags, take_env_args, wants_help
from trainers.display import Display, category_table, rate
from trainers.evaluation import EvalConfig, evaluate, resolve_eval, write_evaluation
from trainers.settings import merge

_USAGE = """agentgym eval --env ID --out FILE.json (--model NAME_OR_DIR | --agent expert|random)

Besides the flags below:

--out FILE.json: where the result goes.

--overwrite: replace that file if it exists.

--env-arg KEY=VALUE: an argument for the environment, such as split=valid_seen."""


def main(argv: list[str]) -> None:
    env_args, argv = take_env_args(argv)
    parser = argparse.ArgumentParser("agentgym eval", add_help=False, allow_abbrev=False)
    for flag in ("--env", "--model", "--out"):
        parser.add_argument(flag)
    parser.add_argument("--overwrite", action="store_true")
    first, flags = parser.parse_known_args(argv)
    if not wants_help(flags) and not (first.env and first.out):
        raise InputError(f"Usage: {_USAGE.splitlines()[0]}")

    chosen = {"env": first.env or "ID", "model": first.model, "env_args": env_args}
    parsed = tyro.cli(
        EvalConfig, default=resolve_eval(**chosen), args=flags, prog="agentgym eval", description=_USAGE
    )
    config = resolve_eval(**merge(chosen, given_flags(parsed, flags)))
    out = Path(first.out).expanduser()
    _check_writable(out, first.overwrite)

    with closing(Display()) as display:
        result = evaluate(config, lambda done, total: display.episodes("episodes", done, total))
        write_evaluation(result, out)
        display.console.print(category_table({"success": result}))
        display.say(f"Success on {result['env_args'].get('split', 'the listed tasks')}: {rate(result)}")
        if cut := result["endings"].get("context_full"):
            display.say(f"{cut} episodes were cut short by the context limit, and count as played.")
        display.say(f"Written to {out}")


def _check_writable(out: Path, overwrite: bool) -> None:
    """Fail before the episodes are played, not after."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. --out takes a file name.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Add --overwrite, or choose another --out.")
    nearest = next(folder for folder in out.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write {out}: {nearest} is not a writable folder.")
