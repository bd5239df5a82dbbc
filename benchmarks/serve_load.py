"""Many clients on one `agentgym serve`: are episodes lost or crossed, and what does killing the server do?

Each client plays seeded random commands, with the expert's plan on every other task. Every observation,
reward, ending and `info` is then compared with a local replay.

    python benchmarks/serve_load.py
"""

import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import tyro

from agentgym import EnvError

ENV = "agentgym/Household-v0"
CLIENT = "agentgym/OpenEnv-v0"


@contextmanager
def server(sessions: int) -> Iterator[tuple[subprocess.Popen[str], str]]:
    command = [sys.executable, "-m", "trainers", "serve", ENV, "--port", "0", "--max-sessions", str(sessions)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def start(number: int) -> dict[str, Any]:
    return {"seed": number, "options": {"task_id": f"train/{number}"}}


def local_episode(env: gym.Env[Any, Any], number: int) -> tuple[list[str], list[Any]]:
    """The actions of episode `number`, and all that the environment returns for them."""
    rng, actions, outcomes = random.Random(number), [], [env.reset(**start(number))]
    while len(outcomes) == 1 or not any(outcomes[-1][2:4]):
        expert = env.get_wrapper_attr("expert_action")
        actions.append(expert() if number % 2 else rng.choice(outcomes[-1][0]["admissible"]))
        outcomes.append(env.step(actions[-1]))
    return actions, outcomes


def on_each_client(clients: int, url: str, play: Callable[[gym.Env[Any, Any], int], Any]) -> list[Any]:
    def run(client: int) -> Any:
        with gym.make(CLIENT, url=url, disable_env_checker=True) as env:
            return play(env, client)

    with ThreadPoolExecutor(clients) as threads:
        return list(threads.map(run, range(clients)))


def load(clients: int, episodes: int) -> None:
    with gym.make(ENV) as local:
        expected = [local_episode(local, number) for number in range(clients * episodes)]
    all_in, waits = threading.Barrier(clients, timeout=120), []

    def play(env: gym.Env[Any, Any], client: int) -> list[str]:
        verdicts = []
        for number in range(client, len(expected), clients):
            actions, outcomes = expected[number]
            try:
                seen: list[Any] = [env.reset(**start(number))]
                if number == client:
                    all_in.wait()  # so every client holds a session at the same moment
                for action in actions:
                    asked = time.perf_counter()
                    seen.append(env.step(action))
                    waits.append(time.perf_counter() - asked)
                verdicts.append("same" if seen == outcomes else "crossed")
            except EnvError:
                verdicts.append("lost")
        return verdicts

    with server(clients) as (process, url):
        began = time.perf_counter()
        verdicts = [verdict for some in on_each_client(clients, url, play) for verdict in some]
        seconds, memory = time.perf_counter() - began, psutil.Process(process.pid).memory_info().rss
    median, slow = 1000 * np.percentile(waits, [50, 99])
    wins = sum(outcomes[-1][4]["success"] for _, outcomes in expected)
    print(
        f"{clients} clients: {len(verdicts):,} episodes ({wins:,} won), {len(waits):,} steps, "
        f"{verdicts.count('lost')} lost, {verdicts.count('crossed')} crossed, "
        f"{len(waits) / seconds:,.0f} steps/s, a step {median:.1f} ms (median) and {slow:.1f} ms "
        f"(99th percentile), server {memory / 1e6:.0f} MB"
    )
    if set(verdicts) != {"same"}:
        sys.exit("Some episodes differ from their local replay.")


def kill(clients: int) -> None:
    with server(clients) as (process, url):
        mid_episode = threading.Barrier(clients, lambda: (process.kill(), process.wait()), timeout=120)

        def play(env: gym.Env[Any, Any], client: int) -> bool:
            env.reset(**start(client))
            env.step("look")
            mid_episode.wait()
            try:
                env.step("look")
            except EnvError:
                return True
            return False

        errors = sum(on_each_client(clients, url, play))
    print(f"Killed with {clients} episodes under way: {errors} errors, {clients - errors} scored steps")
    if errors < clients:
        sys.exit("A dead server gave a reward.")


def main(clients: int = 64, episodes: int = 20) -> None:
    """Load the server with one client and with `clients`, each playing `episodes`, and then kill it."""
    load(1, episodes)
    load(clients, episodes)
    kill(clients)


if __name__ == "__main__":
    tyro.cli(main)
