"""The `agentgym` command. It starts here, as a project may have a `trainers` of its own."""

import importlib
import sys


def main() -> int:
    return int(importlib.import_module("agentgym.trainers.cli.main").main())


if __name__ == "__main__":
    sys.exit(main())
