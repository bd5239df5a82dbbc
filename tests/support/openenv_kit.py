"""Servers on loopback for as long as a block runs, and an environment that misbehaves on request."""

import itertools
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium as gym
import httpx
import numpy as np
from websockets.sync.client import connect

from agentgym.openenv.server import OpenEnvServer
from agentgym.spaces import Frames, Sound, UnicodeText
from trainers.cli.serve import served

SUPPORT = Path(__file__).parent
CLIENT = "agentgym/OpenEnv-v0"
VAULT = "openenv_kit:Vault"


class Vault(gym.Env):
    """Say "open" to win. It uses sqlite3, which works only on the thread that connected."""

    closed = threading.Semaphore(0)
    entered, resume = threading.Event(), threading.Event()
    metadata = {"password": "swordfish"}  # noqa: RUF012

    def __init__(self, split="train"):
        self.task_ids = [f"{split}-{number}" for number in range(6)]
        self.action_space = UnicodeText()
        self.observation_space = gym.spaces.Dict(
            task=UnicodeText(), text=UnicodeText(), images=Frames(), audio=Sound()
        )
        self.database, self.played = sqlite3.connect(":memory:"), False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played = True
        return self._observe("Locked."), {"task_id": (options or {}).get("task_id", self.task_ids[0])}

    def step(self, action):
        self.database.execute("select 1")
        if action == "hang":
            Vault.entered.set()
            Vault.resume.wait()
        if action == "crash":
            raise KeyError("the hinge")
        if action == "exit":
            sys.exit(3)
        won = action == "open"
        info = {"success": won, "noise": np.float32(0.5), "where": np.arange(3), "notes": {"a": [1, None]}}
        reward = float("nan") if action == "nan" else float(won)
        return self._observe(action), reward, won, action == "leave", info

    def reference(self):
        return "swordfish"

    def close(self):
        self.database.close()
        if self.played:
            Vault.closed.release()

    def _observe(self, text):
        image = self.np_random.integers(256, size=(5, 7, 3), dtype=np.uint8)
        audio = self.np_random.random(9, np.float32)
        return {"task": "Get in.", "text": text, "images": (image[::-1],), "audio": audio}


class Doomed(gym.Env):
    """Every episode is won at its second step, until the process kills itself in its `last_step`."""

    steps_in_all = itertools.count(1)

    def __init__(self, last_step):
        self.last_step = last_step

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return "Say anything twice.", {}

    def step(self, action):
        if next(self.steps_in_all) == self.last_step:
            os.kill(os.getpid(), signal.SIGKILL)
        self.steps += 1
        return "Heard.", float(self.steps == 2), self.steps == 2, False, {}


class Deaf(gym.Env):
    """It lists tasks, but lets the seed choose among them."""

    task_ids = ("a", "b", "c")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return f"Task {self.np_random.integers(10**6)}", {}


DATABASE = sqlite3.connect(":memory:")


def query(sql: str) -> str:
    """Run a query on a connection that only the importing thread can use."""
    if sql == "hang":
        print("hanging", flush=True)
        threading.Event().wait()
    return str(DATABASE.execute(sql).fetchone()[0])


def is_answer(reply, answer):
    return reply == answer


@contextmanager
def running(server, app):
    thread = threading.Thread(target=server.run, args=(app,), daemon=True)
    thread.start()
    try:
        httpx.get(f"{server.url}/health", trust_env=False, timeout=60)
        yield server.url
    finally:
        server.close()
        thread.join(10)


@contextmanager
def serving(env, env_args=None, **options):
    """The URL of our server, on a thread of this process."""
    server = OpenEnvServer(port=0, **options)
    with running(server, server.make_app(served(env, env_args or {}))) as url:
        yield url


@contextmanager
def serve_command(*words):
    """`agentgym serve` as a process, with its address as `url`."""
    command = [sys.executable, "-m", "trainers", "serve", *words, "--port", "0"]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [SUPPORT, SUPPORT.parents[1]]))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, env=variables, preexec_fn=heed_ctrl_c, **pipes) as process:
        try:
            process.url = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.kill()


def session(url, **options):
    return connect(f"{url.replace('http', 'ws')}/ws", proxy=None, **options)


def ask(socket, kind, **data):
    socket.send(json.dumps({"type": kind, "data": data}))
    return json.loads(socket.recv(30))["data"]
