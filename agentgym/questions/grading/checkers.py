"""math-verify in a pool of worker processes.

Its own time limit uses signals, which reach only the main thread and cannot stop one long multiplication.
A process can always be ended.
"""

import os
import threading
from pathlib import Path

from agentgym.common.processes import WorkerError, WorkerProcess
from agentgym.errors import EnvError

PROGRAM = Path(__file__).with_name("checker_process.py")
DEADLINE_SECONDS = 5.0
START_SECONDS = 120.0
MOST_WORKERS = min(4, os.cpu_count() or 1)
_VARIABLES = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# Slots and idle workers by process: a fork has neither its parent's workers nor the threads that held slots.
_pools: dict[int, tuple[threading.Semaphore, list[WorkerProcess]]] = {}


class Overrun(Exception):
    """A comparison took more time or memory than it may."""


def equivalent(gold: str, answer: str) -> bool:
    """Whether two LaTeX answers mean the same. Waiting for a worker does not count towards the deadline."""
    slots, idle = _pools.setdefault(os.getpid(), (threading.Semaphore(MOST_WORKERS), []))
    with slots:
        # A worker may have been killed from outside, so only a second death is blamed on the answer.
        for is_retry in (False, True):
            try:
                worker = _new_worker() if is_retry else idle.pop()
            except IndexError:
                worker = _new_worker()
            try:
                verdict = worker.request(gold, answer, seconds=DEADLINE_SECONDS)
            except WorkerError as error:
                worker.stop()
                if error.timed_out:
                    break
            else:
                idle.append(worker)
                return verdict
    raise Overrun


def _new_worker() -> WorkerProcess:
    worker = WorkerProcess("math-verify", PROGRAM, environment=os.environ | _VARIABLES)
    try:
        worker.receive(START_SECONDS)  # it says when it is ready
    except WorkerError as error:
        worker.stop()
        raise EnvError(f"Cannot start a process for math-verify: {error}") from None
    return worker
