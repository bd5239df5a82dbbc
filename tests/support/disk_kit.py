"""A program that runs commands with too little room, and prints what came of each as JSON.

Its argument is a folder. If its `disk` is a small file system, that is filled. The process's limit
on the size of a file is tried too.
"""

import io
import itertools
import json
import re
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trainer_kit import COIN, metrics_of, save_policy, tiny_policy, weights_of

from agentgym.common.writing import NoRoom
from trainers.cli.main import main
from trainers.storage.tensorboard import Board

PAGE = 4096
_BAR = re.compile(r" \d+/(\d+|\?) ")
TRAIN = f"""
    --env {COIN} --updates 3 --rollout.tasks 2 --rollout.group-size 4 --sampling.constrained
    --sampling.temperature 5 --learner.lr 0.01 --eval.episodes 2
    --save.checkpoint-every 1 --hardware.device cpu
"""
SWEEP = f"""
    env = "{COIN}"
    model = "MODEL"
    updates = 1
    seeds = [4, 5]
    rollout = {{ tasks = 1, group_size = 2 }}
    sampling.constrained = true
    eval.episodes = 2
    [methods.rloo]
"""


def run(*words):
    errors = io.StringIO()
    with redirect_stdout(io.StringIO()), redirect_stderr(errors):
        status = main(list(map(str, words)))
    return status, [line for line in errors.getvalue().splitlines() if not _BAR.search(line)]


@contextmanager
def free_space(disk, room):
    filler = disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(disk).free - room))
    yield
    filler.unlink()


@contextmanager
def file_size(disk, room):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def size_of(path):
    return sum(-(-each.stat().st_size // PAGE) * PAGE for each in path.rglob("*") if each.is_file())


class Trials:
    def __init__(self, folder):
        self.disk, self.whole = folder / "disk", folder / "whole"
        model = save_policy(tiny_policy(), folder / "tiny")
        (folder / "sweep.toml").write_text(SWEEP.replace("MODEL", model))
        passages = (json.dumps({"id": n, "contents": f"word{n} and term{n % 50} here"}) for n in range(900))
        (folder / "corpus.jsonl").write_text("\n".join(passages))
        self.commands = {
            "train": ["train", "grpo", "--model", model, *TRAIN.split(), "--resume"],
            "eval": ["eval", "--env", COIN, "--agent", "expert", "--repeats", 20, "--resume"],
            "sweep": ["sweep", folder / "sweep.toml", "--jobs", 0, "--resume"],
            "export": ["export", self.whole, "--failures"],
            "report": ["report", self.whole],
            "audit": ["audit", "--config", self.whole / "config.toml", "--tasks", 4, "--methods", "grpo"],
            "index": ["index", folder / "corpus.jsonl"],
        }
        assert run(*self.commands["train"], "--out", self.whole) == (0, [])
        self.out = self.disk / "results/out"

    def with_too_little(self, name, limit, room, *flags):
        with limit(self.disk, room):
            status, errors = run(*self.commands[name], *flags, "--out", self.out)
        trial = {"command": name, "status": status, "errors": errors}
        trial["leftovers"] = list(map(str, self.disk.rglob("*.partial")))
        for log in (*self.disk.rglob("metrics.jsonl"), *self.disk.rglob("*.progress")):
            list(map(json.loads, log.read_text().splitlines()))
        trial["with_room"] = run(*self.commands[name], "--out", self.out)[0]
        if name == "train":
            trial["same"] = weights_of(self.out) == weights_of(self.whole) and len(metrics_of(self.out)) == 3
        shutil.rmtree(self.out.parent)
        return trial

    def full(self, limit):
        for name in self.commands:
            yield self.with_too_little(name, limit, 0)
        yield self.with_too_little("eval", limit, 3 * PAGE)
        yield self.with_too_little("train", file_size, 3 * PAGE)
        yield self.with_too_little("sweep", file_size, 3 * PAGE, "--jobs", 1)

    def filling_midway(self):
        for room in (3 * PAGE, 4 * PAGE, 5 * PAGE, size_of(self.whole) // 2):
            yield self.with_too_little("train", free_space, room)
        # The weights of the final model fit, and its tokenizer does not.
        shutil.copytree(self.whole, self.out, ignore=shutil.ignore_patterns("model"))
        yield self.with_too_little("train", free_space, len(weights_of(self.whole)) // PAGE * PAGE + 7 * PAGE)
        for room in itertools.count(PAGE, 4 * PAGE):
            if not (trial := self.with_too_little("index", free_space, room))["status"]:
                break
            yield trial

    def board(self):
        board = Board(self.disk / "board", 0)
        with free_space(self.disk, 0), pytest.raises(NoRoom) as caught:
            for update in itertools.count():
                board.plot(update, {"loss": 1.0})
        board.plot(update, {"loss": 1.0})
        points = EventAccumulator(str(self.disk / "board")).Reload().Scalars("loss")
        return str(caught.value), update, [point.step for point in points]

    def read_only(self):
        subprocess.run(["mount", "-o", "remount,bind,ro", self.disk], check=True)
        return [run(*command, "--out", self.out) for command in self.commands.values()]


if __name__ == "__main__":
    trials = Trials(Path(sys.argv[1]))
    if trials.disk.is_mount():
        found = {"full": list(trials.full(free_space)), "midway": list(trials.filling_midway())}
        found["board"] = trials.board()
        found["read_only"] = trials.read_only()
    else:
        found = {"full": list(trials.full(file_size))}
    print(json.dumps(found))
