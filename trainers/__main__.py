"""`python -m trainers` is the `agentgym` command, in the form that torchrun takes."""

import sys

from trainers.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
