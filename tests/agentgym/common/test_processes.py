"""Worker processes, with a program that evaluates what it is sent."""

import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentgym.common.processes import WorkerLost, WorkerProcess, WorkerRaised, last_output

psutil = pytest.importorskip("psutil")
cluster_kit = pytest.importorskip("cluster_kit")
is_alive, wait_until = cluster_kit.is_alive, cluster_kit.wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and process groups")
PROGRAM = """
import os, subprocess, time
print("noise at import")

def main(parent):
    parent.serve(lambda code: eval(code, {**globals(), "parent": parent}))
"""
START_A_CHILD = "subprocess.Popen(['sleep', '600']).pid"


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


@pytest.fixture
def worker(program):
    worker = WorkerProcess("a test", program)
    yield worker
    worker.stop()


def run(worker, code, seconds=60):
    return worker.request(code, seconds=seconds)


def test_values_and_bytes_arrive_whole_and_each_thread_gets_its_own_reply(worker):
    assert run(worker, "print('agentgym:value 1') or {'é': [1, None]}") == {"é": [1, None]}
    assert run(worker, "bytes(range(256)) * 9000") == bytes(range(256)) * 9000
    with ThreadPoolExecutor(4) as threads:
        doubles = threads.map(lambda number: run(worker, f"2 * {number}" + " " * 99_000), range(40))
        assert list(doubles) == list(range(0, 80, 2))


def test_an_error_comes_with_its_classes_and_the_worker_goes_on(worker):
    with pytest.raises(WorkerRaised, match=r"(?s)KeyError: 'lever'.*noise at import.*Traceback") as caught:
        run(worker, "print(flush=True) or {}['lever']")
    assert type(caught.value.as_one_of([OSError, LookupError])) is LookupError
    unexpected = caught.value.as_one_of([OSError])
    assert type(unexpected) is RuntimeError and "program.py" in str(unexpected)
    assert run(worker, "3") == 3


def test_a_warning_is_given_by_the_parent(worker):
    with pytest.warns(UserWarning, match="loose lever"):
        assert run(worker, "parent.send_warning('loose lever') or 4") == 4


@pytest.mark.parametrize(
    ("fault", "seconds", "cause"),
    [("time.sleep(600)", 1, "no reply in 1 s"), ("os._exit(3)", 60, "its process ended")],
)
def test_a_lost_worker_is_quoted_and_takes_its_children_along(worker, fault, seconds, cause):
    child = psutil.Process(run(worker, START_A_CHILD))
    with pytest.raises(WorkerLost, match=rf"(?s){cause}\. Its last output:.*last words") as caught:
        run(worker, f"print('last words', flush=True) or {fault}", seconds)
    assert worker.stopped and caught.value.timed_out == (seconds == 1)
    wait_until(lambda: not is_alive(child), 20)
    with pytest.raises(WorkerLost, match="has been stopped"):
        run(worker, "1")


def test_another_thread_can_stop_a_busy_worker(worker, tmp_path):
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(run, worker, f"open('{tmp_path}/busy', 'w') and time.sleep(600)")
        wait_until((tmp_path / "busy").exists)
        worker.stop()
        assert isinstance(reply.exception(), WorkerLost) and not reply.exception().timed_out


def test_a_log_that_is_closed_as_it_is_read_gives_no_output(tmp_path):
    class ClosedByAnotherThread(io.FileIO):
        def fileno(self):
            with self:
                return super().fileno()

    (log := tmp_path / "log").write_text("last words")
    with io.FileIO(log) as still_open:
        assert last_output(still_open).endswith("last words")
    assert last_output(ClosedByAnotherThread(log)) == ""


def test_a_dropped_worker_ends(program):
    process = WorkerProcess("a test", program).process
    assert process.poll() is not None


def test_a_pickle_is_not_loaded_from_a_worker_that_was_not_given_pickles(worker):
    with pytest.raises(WorkerLost):
        run(worker, f"parent._write('value', {pickle.dumps(Path('lever'))!r})")


def test_what_a_wrapper_of_the_interpreter_prints_is_skipped(program, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nprintf "Activated\\nno newline"\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    assert run(WorkerProcess("a test", program, python=str(wrapper)), "5") == 5


def test_a_fork_leaves_its_parents_worker_alone(worker):
    if not (fork := os.fork()):
        was_stopped = worker.stopped
        worker.stop()
        os._exit(0 if was_stopped else 1)
    assert os.waitpid(fork, 0)[1] == 0
    assert run(worker, "6") == 6


def test_a_busy_worker_and_its_child_end_with_a_killed_parent(program):
    script = (
        "import sys; from agentgym.common.processes import WorkerProcess\n"
        "worker = WorkerProcess('a test', sys.argv[1])\n"
        "child = worker.request(sys.argv[2], seconds=60)\n"
        "worker.send([600, ['time.sleep(600)']])\n"
        "print(worker.process.pid, child, flush=True); input()"
    )
    command = [sys.executable, "-c", script, program, START_A_CHILD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        started = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
    assert len(started) == 2
    wait_until(lambda: not any(map(is_alive, started)), 20)
