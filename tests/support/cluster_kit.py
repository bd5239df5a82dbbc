"""Starting other processes in tests, and making sure that none is left."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SUPPORT = Path(__file__).parent
_TAG = "AGENTGYM_TEST_TAG"


def wait_until(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s"
        time.sleep(0.05)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def children_where(condition):
    """This process's live children that meet `condition`. One of an earlier test may end at any moment."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if is_alive(child) and condition(child):
                found.append(child)
    return found


def tagged(environment):
    """The live processes that were started under `environment`, however they have since been adopted."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_TAG) == environment[_TAG] and is_alive(process):
                found.append(process)
    return found


@contextmanager
def own_processes(**variables):
    """An environment for child processes. Any that outlive the block are ended."""
    environment = {
        **os.environ,
        _TAG: uuid.uuid4().hex,
        "SPT_NOENV": "1",  # a process that renames itself would otherwise overwrite its tag
        "RES_OPTIONS": "attempts:0",  # torch would ask a name server about loopback addresses
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")])),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        **variables,
    }
    try:
        yield environment
    finally:
        for process in tagged(environment):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def free_port():
    from trainers.distributed.ranks import free_endpoint

    return free_endpoint("127.0.0.1")[1]


def torchrun(ranks, *program):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *address]
    with own_processes() as environment:
        done = subprocess.run(
            [*command, *map(str, program)], env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr[-6000:]
        wait_until(lambda: not tagged(environment), 20, "the end of the ranks' processes")
    return done
