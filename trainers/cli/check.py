"""`agentgym check`."""

from functools import partial
from typing import Annotated, Any

import tyro
from rich.console import Console
from rich.text import Text

from agentgym.errors import EnvError
from trainers.cli.arguments import take_env_args
from trainers.common.terminal import visible
from trainers.rollout.checking import check_env

_COLOURS = {"ok": "green", "note": "yellow", "FAULT": "red", "skipped": "dim"}


def show_check(env: str, /, env_args: Annotated[dict[str, Any] | None, tyro.conf.Suppress] = None) -> None:
    """Test an environment against the contract in docs/environments.md. The exit status is 0 if it keeps it.

    --env-arg KEY=VALUE gives the environment an argument.

    Args:
        env: A registered id, or a factory as module:name or path/to/file.py:name.
    """
    report = check_env(env, env_args)
    console = Console(soft_wrap=True)

    def show(status: str, text: str) -> None:
        console.print(Text.assemble((f"{status:8}", _COLOURS[status]), visible(text)))

    for name, findings in report.results.items():
        for finding in findings:
            show("FAULT" if finding.fault else "note", f"{name}: {finding.text}")
        if not findings:
            show("ok", name)
    if report.skipped:
        show("skipped", f"until that is mended: {', '.join(report.skipped)}")
    if not report.ok:
        raise EnvError(f"{env} does not keep the contract, which docs/environments.md states.")
    console.print(Text(visible(f"{env} keeps the contract.")))


def main(argv: list[str]) -> None:
    env_args, rest = take_env_args(argv)
    tyro.cli(partial(show_check, env_args=env_args), prog="agentgym check", args=rest)
