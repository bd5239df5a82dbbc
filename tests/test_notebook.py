"""The Python API in a real Jupyter kernel, where an event loop runs and all is defined in `__main__`."""

import json
import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

CHECKOUT = Path(__file__).resolve().parents[1]
DEFINITIONS = """
import asyncio
from dataclasses import dataclass
import gymnasium as gym
import trainers
from trainers.algorithms.grpo import Grpo

class Parity(gym.Env):
    def __init__(self, prize):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = int(self.np_random.integers(100))
        return {"task": "Even or odd?", "text": str(self.number), "admissible": ("even", "odd")}, {}

    def step(self, action):
        won = action == ("even", "odd")[self.number % 2]
        return {"task": "", "text": "", "admissible": ()}, self.prize * won, True, False, {"success": won}

def agent(messages, observation, format_reply):
    return format_reply(("even", "odd")[int(observation["text"]) % 2])

async def reward(reply, answer):
    await asyncio.sleep(0)
    return reply == answer

@dataclass
class Scaled(Grpo):
    scale: float = 1.0

    def advantages(self, rollouts):
        return [[self.scale * one for one in steps] for steps in super().advantages(rollouts)]

env = lambda: Parity(prize=3)
"""
START = """
from concurrent.futures import ThreadPoolExecutor
from trainer_kit import tiny_policy

assert asyncio.get_running_loop()
policy = tiny_policy(num_hidden_layers=1)

def train(out, updates, kind=None, **more):
    return trainers.train(
        (kind or Scaled)(scale=2), out, updates=updates,
        env=env, model=policy.model, tokenizer=policy.tokenizer,
        chat={"template": "compact"}, sampling={"constrained": True}, rollout={"tasks": 2, "group_size": 4},
        eval={"episodes": 4}, save={"tensorboard": False}, learner={"lr": 1e-3}, **more
    )
"""
CELLS = {
    "definitions": DEFINITIONS,
    "start": START,
    "here": 'trainers.evaluate(env=env, agent=agent, limit=6, concurrency=3)["mean_return"]',
    "in processes": """
trainers.evaluate(env=env, agent=agent, limit=2, hardware={"env_processes": True})["mean_return"]""",
    "async reward": """
rows = [{"prompt": "Say 1.", "answer": "1"}, {"prompt": "Say 2.", "answer": "2"}]
task = {"env": "agentgym/Prompts-v0", "env_args": {"data": rows, "reward": reward}}
trainers.evaluate(**task, agent=lambda messages: "1")["success_rate"]""",
    "whole": 'import torch; torch.set_grad_enabled(False)\ntrain("whole", 2)',
    "in a thread": 'ThreadPoolExecutor(1).submit(train, "parts", 1).result()',
    "definitions again": DEFINITIONS,
    "resumed": 'train("parts", 2, resume=True)',
    "two ranks": 'train("ranks", 1, hardware={"processes": 2})',
    "interrupted": """
import os, signal

class Interrupting(Scaled):
    def after_update(self, groups):
        os.kill(os.getpid(), signal.SIGINT)

try:
    train("stopped", 3, Interrupting)
except trainers.Interrupted:
    print("caught")""",
    "edited": DEFINITIONS.replace("self.prize * won", "self.prize * (not won)"),
    "refused": """
try:
    train("parts", 3, resume=True)
except ValueError as error:
    print(error)""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(folder):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    paths = [os.environ.get("PYTHONPATH", ""), str(CHECKOUT), str(CHECKOUT / "tests/support")]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "IPYTHONDIR": str(folder / "ipython")}
    NotebookClient(notebook, startup_timeout=300).execute(cwd=folder, env=variables)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def value(outputs):
    (result,) = (output for output in outputs if output.output_type == "execute_result")
    return result.data["text/plain"]


def printed(outputs):
    return "".join(output.text for output in outputs if output.get("name") == "stdout")


def test_a_cells_environment_agent_and_reward_are_evaluated(outputs):
    assert [value(outputs[name]) for name in ("here", "in processes", "async reward")] == [
        "3.0",
        "3.0",
        "0.5",
    ]


def test_training_prints_plain_lines_and_shows_a_short_result(outputs):
    assert "update 2/2" in printed(outputs["whole"]) and "\x1b" not in printed(outputs["whole"])
    assert {output.output_type for output in outputs["whole"]} == {"stream", "execute_result"}
    assert "after: " in value(outputs["whole"]) and len(value(outputs["whole"])) < 300


def test_a_run_from_a_thread_resumes_exactly_once_its_cell_is_run_again(outputs, folder):
    assert "Resuming after update 1" in printed(outputs["resumed"])
    files = ("whole/model", "parts/model", "parts/start")
    whole, parts, start = ((folder / name / "model.safetensors").read_bytes() for name in files)
    assert whole == parts != start


def test_interrupting_the_kernel_saves_the_run(outputs, folder):
    assert printed(outputs["interrupted"]).endswith("caught\n")
    assert [path.name for path in (folder / "stopped/checkpoints").iterdir()] == ["000001"]


def test_an_edited_cell_is_not_resumed(outputs):
    assert "have changed" in printed(outputs["refused"]) and "env (lambda)" in printed(outputs["refused"])


def test_a_second_process_gets_the_cells_objects(outputs, folder):
    first_rows = (
        (folder / name / "metrics.jsonl").read_text().splitlines()[0] for name in ("whole", "ranks")
    )
    one, two = map(json.loads, first_rows)
    assert two["grad_norm"] == pytest.approx(one["grad_norm"], rel=1e-3) and one["grad_norm"] > 0
