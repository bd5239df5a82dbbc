"""`agentgym plan` against the peak resident memory of real runs on a CPU.

Each run is a process of its own, and makes two updates, saves a checkpoint and exports its model. The plan
is for the longest lengths that the settings allow, so every prompt and reply here is that long.
"""

import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import tyro
from transformers import AutoTokenizer

from benchmarks.gpu_meters import peak_bytes
from trainers import plan, read_groups, resolve, train
from trainers.config.settings import merge
from trainers.data.records import steps_of
from trainers.rollout.collector import make_chat

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
CASES: dict[str, dict[str, Any]] = {
    "full": {},
    "lora": {"lora": {"rank": 16}},
    "checkpointing": {"learner": {"gradient_checkpointing": True}},
    "kl-minibatches": {"learner": {"kl": 0.01, "minibatches": 2, "micro_batch_tokens": 256}},
}


def reward(reply: str) -> float:
    """No group is flat, so the learner runs every rollout."""
    return zlib.crc32(reply.encode()) / 2**32


def measure(model: str, case: str, tasks: int, words: int, reply: int) -> tuple[float, float]:
    """The plan's peak and the measured one, in GB."""
    rows = [{"prompt": f"{chr(97 + task % 26)}{' apple' * words}"} for task in range(tasks)]
    settings = {
        "env": "agentgym/Prompts-v0",
        "env_args": {"data": rows, "reward": reward},
        "model": model,
        "updates": 2,
        "sampling": {"max_new_tokens": reply, "temperature": 20.0},  # so hot that no reply ends early
        "rollout": {"tasks": tasks, "group_size": 4},
        "eval": {"episodes": 0},
        "hardware": {"device": "cpu"},
        "save": {"tensorboard": False},
    }
    chat = make_chat(settings["env"], settings["env_args"], resolve("grpo", **settings).chat)
    tokens = AutoTokenizer.from_pretrained(model).apply_chat_template(
        chat.reset()[0], add_generation_prompt=True
    )
    context = len(tokens["input_ids"]) + reply
    config = resolve("grpo", **merge(settings, CASES[case], {"sampling": {"max_context": context}}))
    with tempfile.TemporaryDirectory() as out:
        train(config, out, quiet=True)
        peak = peak_bytes(torch.device("cpu"))
        groups = read_groups(Path(out) / "trajectories/000002.jsonl.gz")
    lengths = {len(step.context) + len(step.ids) for group in groups for step in steps_of(group.completed)}
    if max(lengths) != context:
        raise RuntimeError(f"The sequences have {lengths} tokens, and the plan is for {context}.")
    return plan(config)["peak_gb"], peak / 1e9


def main(
    models: tuple[str, ...] = MODELS,
    cases: tuple[str, ...] = tuple(CASES),
    tasks: int = 2,
    words: int = 240,
    reply: int = 16,
    tolerance: float = 0.15,
) -> None:
    """It fails if a plan is further than `tolerance` from the measured peak."""
    print("| model | settings | plan, GB | measured, GB | error |\n|---|---|---|---|---|")
    errors = []
    for model in models:
        for case in cases:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                planned, measured = process.submit(measure, model, case, tasks, words, reply).result()
            errors.append(planned / measured - 1)
            print(f"| {model} | {case} | {planned:.2f} | {measured:.2f} | {errors[-1]:+.0%} |", flush=True)
    if max(map(abs, errors)) > tolerance:
        sys.exit(f"A plan is more than {tolerance:.0%} from the measured peak.")


if __name__ == "__main__":
    tyro.cli(main)
