"""The sandbox's guards, tried on files, servers and processes that these tests make."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from agentgym import EnvError, InputError
from agentgym.sandbox import CodeFailed, Sandbox, client

BOX = Sandbox()


def run(source, box=BOX, stdin=""):
    return box.run(textwrap.dedent(source), stdin)


def refused(source):
    output, failure = run(source)
    return output == "" and "PermissionError" in str(failure)


def server():
    BOX.probe()
    return psutil.Process(client._pools[os.getpid()].servers[(), False, True].process.pid)


def test_a_function_gives_a_plain_value():
    assert BOX.call("builtins:divmod", 7, 2) == [3, 1]
    assert BOX.call("numpy:arange", 3) == [0, 1, 2]
    assert BOX.call("builtins:len", "x" * 10**6) == 10**6
    with pytest.raises(CodeFailed, match="object is not plain data"):
        BOX.call("builtins:object")
    with pytest.raises(CodeFailed, match="ZeroDivisionError"):
        BOX.call("builtins:divmod", 7, 0)


@pytest.mark.parametrize(
    "source",
    [
        "print(int(input()) * 2)",
        "print(int(open(0).read()) * 2)",
        "print(int(open('/dev/stdin').read()) * 2)",
        "import os; os.write(1, b'%d\\n' % (2 * int(os.read(0, os.fstat(0).st_size)))); os._exit(0)",
        "import sys; print(42); sys.exit(); print(43)",
        "print(42); exit(0)",
        "import atexit; atexit.register(print, 42)",
        "out = open(1, 'w'); out.write('42\\n')",
        "import threading, time; threading.Thread(target=lambda: (time.sleep(0.1), print(42))).start()",
        "import numpy as np; print(round(np.linalg.det(np.diag([6, 7])) + np.random.rand() / 9))",
        "import sqlite3, ssl, decimal, hashlib, zlib, unittest, fractions; print(42)",
        "import os; open('a', 'w').write('42'); os.rename('a', 'b'); print(open('b').read()); os.remove('b')",
        "import resource; resource.setrlimit(resource.RLIMIT_STACK, (-1, -1)); print(42)",
    ],
)
def test_ordinary_programs_run(source):
    assert run(source, stdin="21\n") == ("42\n", None)


@pytest.mark.parametrize(
    "start", ["main()", "threading.stack_size(1 << 29); threading.Thread(target=main).start()"]
)
def test_recursion_may_be_deep(start):
    source = f"""
        import functools, sys, threading
        sys.setrecursionlimit(10**6)
        depth = functools.cache(lambda n: n and 1 + depth(n - 1))
        main = lambda: print(depth(100_000 if sys.version_info < (3, 12) else 300))
        {start}
    """
    assert run(source) == ("100000\n" if sys.version_info < (3, 12) else "300\n", None)


@pytest.mark.parametrize(
    "action",
    [
        "open(path).read()",
        "open(path, 'a').write('x')",
        "open(path + '2', 'w')",
        "os.listdir(os.path.dirname(path))",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.chmod(path, 0o777)",
        "os.utime(path, (0, 0))",
        "os.link(path, 'mine')",
        "os.rename(path, 'mine')",
    ],
)
def test_the_users_files_are_out_of_reach(tmp_path, action):
    file = tmp_path / "tests.txt"
    file.write_text("secret")
    before = file.stat()
    assert refused(f"import os; path = {str(file)!r}; {action}")
    assert list(tmp_path.iterdir()) == [file] and file.stat() == before


def test_other_packages_and_the_users_variables_are_out_of_reach():
    assert refused(f"open({pytest.__file__!r})")
    assert refused(f"open({client.__file__!r})")
    assert run("import os; print(dict(os.environ))") == ("{}\n", None)
    assert Sandbox(all_packages=True).call("iniconfig:iscommentline", "# yes") is True


def test_one_process_cannot_read_anothers_folder():
    with BOX.session("secret") as other:
        home = other.call("os:getcwd")
        with BOX.session(beside=True) as session, pytest.raises(CodeFailed, match="PermissionError"):
            session.call("builtins:open", f"{home}/../stdin")


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_no_socket_opens(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else "socket")
        listener.listen()
        listener.setblocking(False)
        address = listener.getsockname() if family == "AF_INET" else str(tmp_path / "socket")
        assert refused(f"import socket; socket.socket(socket.{family}).connect({address!r})")
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_process_is_signalled_or_started():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert refused(f"import os; os.kill({other.pid}, 9)")
        assert refused(f"import fcntl; fcntl.fcntl(0, fcntl.F_SETOWN, {other.pid})")
        assert refused(f"open('/proc/{other.pid}/environ')")
        assert other.poll() is None
    assert refused("import os; os.fork()")
    assert refused("import subprocess; subprocess.run(['/bin/true'])")
    assert refused("import os; os.execv('/bin/true', ['true'])")


@pytest.mark.parametrize(
    "source",
    [
        "while True: pass",
        "import time; time.sleep(99)",
        "import os, time; os.closerange(0, 99); time.sleep(99)",
    ],
)
def test_time_runs_out(source):
    assert run(source, Sandbox(seconds=0.2))[1].kind == "time"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("bytearray(2**28)", "MemoryError"),
        (
            "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1)); bytearray(2**28)",
            "MemoryError",
        ),
        ("while True: print('x' * 2**20)", "Output limit"),
        ("import os\nwhile True: os.write(31, b'x' * 2**20)", "Output limit"),
        ("import os; os.write(31, b'[' * 10**5 + b'\\n')", "nested too deeply"),
        ("import os; os.write(31, b'[0,' + b'[' * 200 + b']' * 201 + b'\\n')", "nested too deeply"),
        ("for name in range(300): open(str(name), 'w')", "File limit"),
        ("for name in 'abc': open(name, 'w').truncate(2**24)", "File limit"),
        (
            "import threading as t, time; t.stack_size(2**16)\n"
            "for _ in range(70): t.Thread(target=time.sleep, args=[99]).start()",
            "Thread limit",
        ),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def f():\n    return 1 / 0\nf()", "Line 2, in f: return 1 / 0\nZeroDivisionError"),
    ],
)
def test_a_failure_is_named(source, message):
    assert message in str(run(source, Sandbox(memory_mb=128))[1])


def test_without_isolation_files_are_open_but_time_is_limited(tmp_path):
    (tmp_path / "file").write_text("open")
    source = f"print(open({str(tmp_path / 'file')!r}).read(), flush=True)\nwhile True: pass"
    output, failure = run(source, Sandbox(isolate=False, seconds=0.2))
    assert (output, failure.kind) == ("open\n", "time")


def test_threads_share_it_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(client, "_pools", {})
    assert tmp_path in Path(BOX.call("os:getcwd")).parents
    descriptors = psutil.Process().num_fds(), server().num_fds()
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda n: run(f"open('f', 'x'); print({n})"), range(12)))
    assert outputs == [(f"{n}\n", None) for n in range(12)]
    assert not server().children() and not list(tmp_path.iterdir())
    assert psutil.Process().num_fds() <= descriptors[0] and server().num_fds() == descriptors[1]


@pytest.mark.parametrize("victim", ["guest", "server"])
def test_a_kill_from_outside_is_an_env_error_and_the_next_call_works(victim):
    parent = server()
    with pytest.raises(EnvError), BOX.session() as session:
        folder = Path(session.call("os:getcwd")).parent
        os.kill(session.call("os:getpid") if victim == "guest" else parent.pid, signal.SIGKILL)
        session.call("time:sleep", 5)
    assert not folder.exists() and folder.parent.exists()
    assert BOX.call("builtins:abs", -1) == 1


def test_it_ends_with_its_owner(tmp_path):
    script = """
        from agentgym.sandbox import Sandbox
        with Sandbox(seconds=99).session() as session:
            print(session.call("os:getpid"), flush=True)
            session.call("time:sleep", 99)
    """
    command, environment = (
        [sys.executable, "-c", textwrap.dedent(script)],
        os.environ | {"TMPDIR": str(tmp_path)},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as owner:
        guest = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    for _ in range(600):
        if not (guest.is_running() or list(tmp_path.iterdir())):
            break
        time.sleep(0.1)
    assert not guest.is_running() and not list(tmp_path.iterdir())


def test_a_machine_without_landlock_is_refused_and_told_the_flag(tmp_path, monkeypatch):
    (tmp_path / "landlock.py").write_text("def landlock_abi_version(): raise OSError('not in this kernel')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(client, "_pools", {})
    with pytest.raises(EnvError, match=r"no sandbox: OSError: not in this kernel.*--env-arg sandbox=false"):
        BOX.probe()


@pytest.mark.parametrize("wrong", [{"seconds": 0}, {"seconds": "3"}, {"memory_mb": 1}, {"isolate": "no"}])
def test_a_wrong_setting_is_refused(wrong):
    with pytest.raises(InputError, match="must be"):
        Sandbox(**wrong)
