"""The ways in which a run ends early."""

from agentgym.errors import EnvError, InputError, MissingExtra


class ContractError(InputError):
    """A user's environment breaks the contract. The message says what to change."""


class TrainingStopped(RuntimeError):
    """The run cannot go on: a health check failed, a process was lost or the disk is full."""


class OutOfMemory(TrainingStopped, MemoryError):
    """An allocation failed, on the GPU or the host. The message names the setting to lower."""


class Interrupted(Exception):
    """A signal asked the run to stop. Its checkpoint is written before this reaches the caller."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


# These explain themselves in a line. Any other error is a bug, and keeps its traceback.
EXPECTED_ERRORS = (EnvError, InputError, MissingExtra, TrainingStopped, OSError)
