"""Finding what the real game needs, without starting it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agentgym.common.processes import WorkerProcess
from agentgym.errors import EnvError, unknown

PYTHON_VARIABLE = "AGENTGYM_MINECRAFT_PYTHON"
CLIENT_VARIABLE = "AGENTGYM_MINECRAFT_CLIENT"
CLIENTS = {
    "minestudio": "pip install minestudio==1.1.6 'numpy<2'",
    "minerl": "pip install git+https://github.com/minerllabs/minerl@v1.0.2 'numpy<1.24'",
}
_NUMPY_BELOW = {"minestudio": (2,), "minerl": (1, 24)}
_CLIENTS_IMPORT = ("numpy", "gym", "psutil", "Pyro4", "lxml", "cv2", "jinja2", "xmltodict", "coloredlogs")
_WAIT_SECONDS = 10.0


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "missing"]
    found: str
    advice: str = ""


@dataclass(frozen=True)
class Installation:
    python: str
    client: str
    home: Path  # the folder that holds the engine
    checks: tuple[Check, ...]

    def require(self) -> None:
        """Raise an `EnvError` that names all that is missing."""
        missing = [f"{check.found} {check.advice}" for check in self.checks if check.status == "missing"]
        if missing:
            raise EnvError(f"Minecraft cannot start. {' '.join(missing)} See docs/minecraft.md.")


def inspect_installation(python: str | Path | None = None, client: str | None = None) -> Installation:
    """Check the interpreter, client, engine, Java and display, and return what was found.

    The arguments default to their environment variables, and then `client` to the one installed.
    """
    named = os.path.expanduser(str(python or os.environ.get(PYTHON_VARIABLE, "")))
    client = client or os.environ.get(CLIENT_VARIABLE)
    if client and client not in tuple(CLIENTS):
        raise unknown("Minecraft client", client, CLIENTS)
    program = shutil.which(named)
    program = os.path.abspath(program) if program else ""  # not resolved: a venv's interpreter is a link
    interpreter, modules = _check_interpreter(named, program)
    client = client or next((name for name in CLIENTS if name in modules), "minestudio")
    home = Path(os.environ.get("MINESTUDIO_DIR") or Path(tempfile.gettempdir(), "MineStudio")).absolute()
    if client == "minerl" and client in modules:
        home = Path(modules[client]["folder"])
    checks = [interpreter]
    if interpreter.status == "ok":
        checks.append(_check_client(client, modules, program))
    if client in modules:
        checks.append(_check_engine(client, home, program))
    environment = environment_for(program)
    checks += [_check_java(environment), _check_display(client, environment)]
    return Installation(program, client, home, tuple(checks))


def environment_for(python: str) -> dict[str, str]:
    """The variables to run `python` with: none of our packages, and its folder on PATH for conda's Java."""
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    folders = (os.path.dirname(python), os.environ.get("PATH", os.defpath))
    return {**kept, "PATH": os.pathsep.join(filter(None, folders)), "PYTHONUNBUFFERED": "1"}


def _check_interpreter(named: str, program: str) -> tuple[Check, dict[str, Any]]:
    advice = (
        "Install MineStudio or MineRL 1.0 in a Python environment of its own, "
        f"and name its interpreter in python= or ${PYTHON_VARIABLE}."
    )
    if os.name != "posix":
        return Check("interpreter", "missing", "The worker needs Linux or macOS.", "On Windows, use WSL."), {}
    if not program:
        found = f"{named} is not a program." if named else "No interpreter is named for the client."
        return Check("interpreter", "missing", found, advice), {}
    probe = Path(__file__).with_name("probe.py")
    try:
        worker = WorkerProcess("Minecraft", probe, python=program, environment=environment_for(program))
        version, modules = worker.request(*CLIENTS, *_CLIENTS_IMPORT, seconds=_WAIT_SECONDS)
        worker.stop()
        return Check("interpreter", "ok", f"Python {version} at {program}"), modules
    except EnvError:
        return Check("interpreter", "missing", f"{program} does not run as Python 3.8 or later.", advice), {}


def _check_client(client: str, modules: dict[str, Any], python: str) -> Check:
    advice = f"Run: {python} -m {CLIENTS[client]}"
    if absent := next((name for name in (client, *_CLIENTS_IMPORT) if name not in modules), None):
        return Check("client", "missing", f"{absent} is not installed for {python}.", advice)
    version, numpy = modules[client]["version"], modules["numpy"]["version"]
    if version and _numbers(version) < (1,):
        return Check("client", "missing", f"{client} {version} is too old: 1.0 or later is needed.", advice)
    if _numbers(numpy) >= _NUMPY_BELOW[client]:
        return Check("client", "missing", f"{client} does not work with numpy {numpy}.", advice)
    return Check("client", "ok", f"{client} {version}, numpy {numpy}")


def _check_engine(client: str, home: Path, python: str) -> Check:
    jar = home / ("engine" if client == "minestudio" else "MCP-Reborn") / "build" / "libs" / "mcprec-6.13.jar"
    if jar.is_file():
        return Check("engine", "ok", str(jar))
    advice = (
        f"Set $MINESTUDIO_DIR to a lasting folder, and run: {python} -m minestudio.simulator.entry -y"
        if client == "minestudio"
        else "MineRL builds it as it installs: install it again, with JDK 8 as `java`."
    )
    return Check("engine", "missing", f"The engine is not at {jar}.", advice)


def _check_java(environment: dict[str, str]) -> Check:
    advice = "Install Java 8, such as conda-forge's openjdk=8 or Ubuntu's openjdk-8-jdk."
    java = shutil.which("java", path=environment["PATH"])
    if not java:
        return Check("Java", "missing", "Java is not on PATH.", advice)
    version = None
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.check_output(
            [java, "-version"], input=b"", stderr=subprocess.STDOUT, env=environment, timeout=_WAIT_SECONDS
        )
        version = re.search(r'version "([^"]+)"', printed.decode(errors="replace"))
    if not version:
        return Check("Java", "missing", f"{java} does not run.", advice)
    if _numbers(version[1])[:2] != (1, 8):
        return Check("Java", "warning", f"{java} is Java {version[1]}, and the engines are for 8.", advice)
    return Check("Java", "ok", f"{version[1]} at {java}")


def _check_display(client: str, environment: dict[str, str]) -> Check:
    if sys.platform != "linux":
        return Check("display", "ok", "the desktop")
    xvfb, virtualgl = (shutil.which(name, path=environment["PATH"]) for name in ("xvfb-run", "vglrun"))
    install = "Install Xvfb (apt-get install xvfb)."
    if client == "minerl":
        if display := environment.get("DISPLAY"):
            return Check("display", "ok", f"DISPLAY is {display}")
        advice = f"{'' if xvfb else install} Put `xvfb-run -a` before your command.".strip()
        return Check("display", "missing", "There is no display: $DISPLAY is not set.", advice)
    if not xvfb:  # MineStudio uses it even where there is a screen
        return Check("display", "missing", "There is no virtual display: xvfb-run is not on PATH.", install)
    if environment.get("MINESTUDIO_GPU_RENDER") == "1" and not virtualgl:
        found = "$MINESTUDIO_GPU_RENDER is 1, but vglrun is not on PATH."
        return Check("display", "warning", found, "Install VirtualGL, or unset the variable.")
    return Check("display", "ok", ", ".join(filter(None, (xvfb, virtualgl))))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))
