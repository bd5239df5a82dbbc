"""Servers on loopback for as long as a block runs, and an environment that misbehaves on request."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import contextmanager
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
    with subprocess.Popen(command, env=variables, **pipes) as process:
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
