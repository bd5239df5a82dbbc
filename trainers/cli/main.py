"""The `agentgym` command. Each subcommand is imported only when it is run."""

import importlib
import os
import signal
import sys

import agentgym
from agentgym.common.writing import writing
from agentgym.errors import InputError, MissingExtra, unknown
from trainers.common.errors import EXPECTED_ERRORS, Interrupted
from trainers.common.terminal import escape_diagnostics, escaping_usage_errors, plain_warnings, visible

_COMMANDS = {
    "list": ("listing", "show the environments, algorithms and presets"),
    "play": ("play", "play an environment in the terminal or a window"),
    "check": ("check", "test your own environment against the contract"),
    "data": ("data", "install a data set, write generated clips, or check a file's answers or media"),
    "index": ("index", "build a search index of a corpus"),
    "serve": ("serve", "serve an environment by OpenEnv's protocol"),
    "serve-search": ("serve_search", "serve a corpus by Search-R1's /retrieve protocol"),
    "plan": ("plan", "work out whether a training run fits its GPUs' memory"),
    "train": ("train", "train a model"),
    "eval": ("evaluate", "score a model, an endpoint or a function, on tasks or a suite"),
    "sweep": ("sweep", "train and evaluate several methods on several seeds"),
    "compare": ("compare", "compare evaluations, runs or a sweep's methods, with 95% intervals"),
    "audit": ("audit", "measure each method's credit against the true advantage of each step"),
    "export": ("export", "write episodes as chat JSON Lines"),
    "report": ("report", "write an HTML page on runs: curves, and each token's credit"),
    "doctor": ("doctor", "check the installation, and what Minecraft needs"),
}


def main(argv: list[str] | None = None) -> int:
    """Run a command. Returns 0, or 2 for bad input, 1 for a failure, and 128 + N after signal N."""
    escape_diagnostics()
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command == "--version":
        print(agentgym.__version__)
        return 0
    if command in ("-h", "--help"):
        print("Usage: agentgym COMMAND [--help]\n")
        print("\n".join(f"  {name:13} {summary}" for name, (_, summary) in _COMMANDS.items()))
        return 0
    try:
        if command not in _COMMANDS:
            raise unknown("command", command, _COMMANDS)
        with plain_warnings(), writing(), escaping_usage_errors(rest):
            importlib.import_module(f"trainers.cli.{_COMMANDS[command][0]}").main(rest)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except EXPECTED_ERRORS as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError | MissingExtra) else 1
    except Interrupted as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
