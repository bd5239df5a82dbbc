"""Whether a change to the code leaves training exactly as it was.

    python -m benchmarks.same_weights --record before.json    # on the old code
    python -m benchmarks.same_weights --check before.json     # on the new, on the same machine

Each case is a seeded run of three updates, whose weights, metrics and stored credit must not change by a bit.
"""

import argparse
import gzip
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import torch

from trainers import resolve, train
from trainers.algorithms import ALGORITHMS

SHARED = {
    "env": "agentgym/Household-v0",
    "model": "nano-200",
    "updates": 3,
    "rollout": {"tasks": 3, "group_size": 4, "max_steps": 12, "invalid_penalty": 0.1, "revisit_penalty": 0.1},
    "sampling": {"temperature": 1.2},
    "eval": {"episodes": 0},
    "save": {"trajectories_every": 1, "tensorboard": False},
}
SCRATCH = {"model": "scratch", "rollout": {"tasks": 2, "max_steps": 4}}
CASES = {name: (name, {}) for name in ALGORITHMS} | {
    "distill": ("distill", {"algorithm": {"teacher": "nano", "shuffle_prompts": True}}),
    "kl": ("grpo", {"learner": {"kl": 0.05, "minibatches": 2}, "lora": {"rank": 4}}),
    "overlap": ("grow", {"rollout": {**SHARED["rollout"], "overlap": True}}),
    "search": ("sft", {**SCRATCH, "env": "agentgym/SearchQA-v0"}),
    "clips": ("sft", {**SCRATCH, "env": "agentgym/VideoQA-v0"}),
}


def fingerprint(method, settings):
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        train(resolve(method, **(SHARED | settings)), run, quiet=True)
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        metrics = [{key: value for key, value in row.items() if "second" not in key} for row in rows]
        stored = b"".join(gzip.decompress(path.read_bytes()) for path in sorted(run.glob("trajectories/*")))
        return {
            "weights": hashlib.sha256((run / "model/model.safetensors").read_bytes()).hexdigest(),
            "trajectories": hashlib.sha256(stored).hexdigest(),
            "metrics": metrics,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--record", type=Path)
    action.add_argument("--check", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of: {', '.join(CASES)}")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    found = {name: fingerprint(*CASES[name]) for name in arguments.cases}
    if arguments.record:
        arguments.record.write_text(json.dumps(found, indent=1))
        return
    recorded = json.loads(arguments.check.read_text())
    changed = [
        f"{name}: {part}"
        for name in found
        for part in found[name]
        if found[name][part] != recorded[name][part]
    ]
    print("\n".join(changed) or f"All {len(found)} runs are the same.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
