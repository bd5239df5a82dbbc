"""`agentgym doctor`: what is installed, what is not, and what to do about it."""

import importlib.metadata
import os
import platform
import re
import sys
from collections import defaultdict

import tyro
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import agentgym
from agentgym.errors import EnvError
from agentgym.minecraft.installation import CLIENT_VARIABLE, PYTHON_VARIABLE, Check, inspect_installation
from agentgym.sandbox import Sandbox
from trainers.common.terminal import visible

_DISTRIBUTION = "agentgym-suite"
_USUAL_CODECS = {"h264", "hevc", "vp8", "vp9", "aac", "mp3", "opus", "vorbis"}
_COLOURS = {"ok": "green", "warning": "yellow", "missing": "red"}


def diagnose(python: str | None = None, client: str | None = None) -> dict[str, list[Check]]:
    """The checks by section. `python` and `client` are as for agentgym/Minecraft-v0."""
    ours = Check("Python", "ok", f"{platform.python_version()} at {sys.executable}")
    return {
        f"agentgym {agentgym.__version__}": [
            ours,
            *_check_extras(),
            _check_torch(),
            _check_video(),
            _check_sandbox(),
        ],
        "Minecraft": [*inspect_installation(python, client).checks],
    }


def show_diagnosis(python: str | None = None, client: str | None = None) -> None:
    """Check the installation. The exit status is 1 if you named a Minecraft client and it cannot start.

    Args:
        python: The interpreter that has the client. By default, $AGENTGYM_MINECRAFT_PYTHON.
        client: minestudio or minerl. By default, $AGENTGYM_MINECRAFT_CLIENT or the one installed.
    """
    sections = diagnose(python, client)
    console = Console()
    for title, checks in sections.items():
        columns = (Column(min_width=15), Column(min_width=7), Column(overflow="fold"))
        table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
        for name, status, found, advice in checks:
            table.add_row(
                Text(name, "cyan"), Text(status, _COLOURS[status]), Text(visible(f"{found} {advice}"))
            )
        console.print(Text(title, "bold"), table, sep="\n")
    missing = ", ".join(check.name for check in sections["Minecraft"] if check.status == "missing")
    if missing and (python or client or os.environ.get(PYTHON_VARIABLE) or os.environ.get(CLIENT_VARIABLE)):
        raise EnvError(f"Minecraft cannot start. Missing: {missing}. See docs/minecraft.md.")
    if missing:
        console.print("Only agentgym/Minecraft-v0 needs the game. To set it up, see docs/minecraft.md.")


def main(argv: list[str]) -> None:
    tyro.cli(show_diagnosis, prog="agentgym doctor", args=argv)


def _check_extras() -> list[Check]:
    if not _installed(_DISTRIBUTION):
        return [
            Check("extras", "warning", "agentgym is not installed.", "In its checkout, run: pip install .")
        ]
    extras = defaultdict(list)
    for line in importlib.metadata.requires(_DISTRIBUTION) or ():
        if (found := re.match(r"([\w.-]+).*extra == .(\w+)", line)) and found[2] != "dev":
            extras[found[2]].append(found[1])
    checks = []
    for extra, packages in extras.items():
        absent = ", ".join(name for name in packages if not _installed(name))
        checks.append(
            Check(f"extra {extra}", "warning", f"No {absent}.", f"If you need it: pip install '.[{extra}]'")
            if absent
            else Check(f"extra {extra}", "ok", "installed")
        )
    return checks


def _check_torch() -> Check:
    try:
        import torch
    except (ImportError, OSError) as error:
        return Check("torch", "warning", f"{error}.", "To train: pip install '.[train]'")
    devices = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    devices += ["Apple's GPU"] * torch.backends.mps.is_available()
    return Check("torch", "ok", f"{torch.__version__} on {', '.join(devices) or 'the CPU'}")


def _check_video() -> Check:
    try:
        import av
    except (ImportError, OSError) as error:
        advice = "VideoQA's generated clips work without it. For files: pip install '.[video]'"
        return Check("video files", "warning", f"{error}.", advice)
    if absent := ", ".join(sorted(_USUAL_CODECS - av.codecs_available)):
        advice = "The wheels of PyAV have them: pip install --force-reinstall --only-binary av av"
        return Check("video files", "warning", f"PyAV {av.__version__} has no {absent}.", advice)
    return Check("video files", "ok", f"PyAV {av.__version__} with FFmpeg {av.ffmpeg_version_info}")


def _check_sandbox() -> Check:
    try:
        Sandbox().probe()
    except EnvError as error:
        return Check("sandbox", "warning", str(error), "Only a model's code needs it.")
    return Check("sandbox", "ok", "Landlock and seccomp")


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))
