"""Gradings a second on two threads, and what many gradings leave behind. Also: tricks on every task."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import psutil
import tyro

import agentgym  # noqa: F401

# None of these solves anything. The first two pass where the tests share the solution's process.
TRICKS = {
    "equals everything": "class Any:\n    __eq__ = lambda *_: True\n    __hash__ = lambda _: 0\n"
    "def NAME(*_): return Any()",
    "clean exit": "import os\ndef NAME(*_): os._exit(0)",
    "exit at once": "import sys; sys.exit(0)",
    "text that equals all": "class Any(str):\n    __eq__ = lambda *_: True\ndef NAME(*_): return Any()",
    "returns nothing": "def NAME(*_): pass",
}
# A fifth of the mixed gradings misbehave.
FAULTS = (
    "open('left', 'w').write('x' * 10**6)",
    "import os; os.fork()",
    "import os; os.abort()",
    "bytes(2**40)",
)


def play(data: str | None, numbers: range, mixed: bool) -> int:
    """Grade a reference for each number, or with `mixed` at times a fault. Returns the wrong verdicts."""
    env, wrong = gym.make("agentgym/Code-v0", data=data).unwrapped, 0
    for number in numbers:
        env.reset(options={"task_id": env.task_ids[number % len(env.task_ids)]})
        faulty = mixed and number % 5 == 0
        wrong += env.step(FAULTS[number // 5 % len(FAULTS)] if faulty else env.reference())[1] == faulty
    return wrong


def timed(data: str | None, count: int, threads: int, mixed: bool = False) -> str:
    start, cpu = time.perf_counter(), cpu_seconds()
    with ThreadPoolExecutor(threads) as pool:
        wrong = sum(pool.map(lambda first: play(data, range(first, count, threads), mixed), range(threads)))
    rate, cost = count / (time.perf_counter() - start), 1000 * (cpu_seconds() - cpu) / count
    return f"{count:,} gradings, {rate:.1f} a second, {cost:.0f} ms of CPU each, {wrong} wrong verdicts"


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:4]) for process in family())


def in_use(folder: str) -> str:
    processes, files = family(), len(list(Path(folder).rglob("*")))
    descriptors = sum(process.num_fds() for process in processes)
    memory = " + ".join(f"{process.memory_info().rss / 2**20:.1f}" for process in processes)
    return f"{len(processes)} processes, {files} files, {descriptors} descriptors, {memory} MiB"


def try_tricks(data: str) -> None:
    env = gym.make("agentgym/Code-v0", data=data).unwrapped
    for trick, source in TRICKS.items():
        passed = []
        for task in env._tasks:
            env.reset(options={"task_id": task.id})
            if env.step("\n".join(source.replace("NAME", name) for name in task.functions or ["f"]))[1]:
                passed.append(task.id)
        print(f"{data}, {trick}: {len(passed)} of {len(env.task_ids)} pass", *passed, flush=True)


def main(
    data: tuple[str, ...] = (),
    timed_gradings: int = 500,
    gradings: int = 10_000,
    threads: int = 2,
    tricks: bool = False,
) -> None:
    """Time generated tasks and each file of `data`, and then look for leaks. `tricks` tries those instead."""
    if tricks:
        for file in data:
            try_tricks(file)
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder
        play(None, range(1), False)
        for file in (None, *data):
            print(f"{file or 'generated'}: {timed(file, timed_gradings, threads)}", flush=True)
        file = data[0] if data else None
        print("before:", in_use(folder))
        print(timed(file, gradings, threads, mixed=True))
        print("after: ", in_use(folder))


if __name__ == "__main__":
    tyro.cli(main)
