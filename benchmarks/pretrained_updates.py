"""StepOPSD and OPPO on a pretrained model and real questions, small enough for a CPU.

A few updates of SFT teach the reply format, without which a 135M model wins nothing. The RL updates
have no penalty, so a gradient can only come from a group in which a rollout was really right.
"""

import json
from pathlib import Path
from typing import Any

import tyro

from trainers import resolve, train

SHOWN = ("success_rate", "teacher_steps", "gap_mean", "evidence_mean", "grad_norm", "logprob_gap", "seconds")


def main(
    env: str,
    data: Path,
    out: Path,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    updates: int = 2,
    tasks: int = 8,
    threads: int = 0,
) -> None:
    short_passages = {"top_k": 1, "passage_characters": 200, "max_steps": 2} if "Search" in env else {}
    common: dict[str, Any] = {
        "env": env,
        "env_args": {"data": str(data), **short_passages},
        "chat": {"template": "compact", "history": "full"},
        "sampling": {"max_new_tokens": 40 if short_passages else 5},
        "lora": {"rank": 8},
        "eval": {"episodes": 0},
        "hardware": {"threads": threads},
    }
    settings = {"updates": 8, "rollout": {"tasks": 2}, "learner": {"lr": 1e-3}}
    start = train(resolve("sft", model=model, **common, **settings), out / "sft", resume=True).model
    for method, options in (("stepopsd", {"decay_share": 0.0}), ("oppo", {})):
        rollout = {"tasks": tasks, "group_size": 8, "invalid_penalty": 0.0}
        settings = {"updates": updates, "seed": 1, "algorithm": options, "rollout": rollout}
        train(resolve(method, model=str(start), **common, **settings), out / method, resume=True)
        for row in map(json.loads, (out / method / "metrics.jsonl").read_text().splitlines()):
            print(method, {name: float(f"{row[name]:.3g}") for name in SHOWN if name in row})


if __name__ == "__main__":
    tyro.cli(main)
