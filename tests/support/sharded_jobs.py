"""What the FSDP2 tests run on each rank. They call the same functions in one process, to compare."""

import shutil
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from trainer_kit import COIN, HOUSEHOLD, steps_of

from agentgym import InputError
from trainers import read_groups, resolve, train
from trainers.algorithms.run import Run
from trainers.algorithms.sdpo import Sdpo
from trainers.config.settings import HardwareSettings, LearnerSettings, LoraSettings
from trainers.distributed.ranks import ALONE, current_ranks, joined_ranks
from trainers.distributed.sharding import make_mesh, sharded_from, whole
from trainers.learner.learner import Learner
from trainers.learner.teacher import Teacher
from trainers.modeling.models import choose_device, load_policy
from trainers.modeling.packing import Sample
from trainers.modeling.scorer import Scorer
from trainers.rollout.collector import make_chat

STRONG_TEACHER = {"mix": 1.0, "clip": 0.5}
GRADIENT_CASES = {
    "grow": ("grow", {}),
    "stepopsd": ("stepopsd", {"algorithm": STRONG_TEACHER}),
    "lora and kl": ("stepopsd", {"algorithm": STRONG_TEACHER, "lora": {"rank": 4}, "learner": {"kl": 0.5}}),
    "checkpointed": ("grow", {"learner": {"kl": 0.5, "minibatches": 2, "gradient_checkpointing": True}}),
    "scaled logits": ("grow", {"model": "granite"}),
    "sdpo": ("sdpo", {"algorithm": {"top_k": 10}, "learner": {"gradient_checkpointing": True}}),
    "one rank is taught": (
        "sdpo",
        {"algorithm": {"solutions": False, "grpo_share": 0.1}, "lora": {"rank": 4}},
    ),
    "distill": ("distill", {"model": "granite"}),
    "bfloat16": ("grow", {"lora": {"rank": 4}, "hardware": {"dtype": "bfloat16"}}),
    "bfloat16 files": ("grow", {"model": "half", "hardware": {"dtype": "bfloat16"}}),
}
HYBRID_CASES = ("checkpointed", "lora and kl", "sdpo")
# How many steps with images, and how many without.
IMAGE_CASES = {"uneven shares": (5, 2), "one rank sees": (1, 6), "an idle rank": (1, 0), "no image": (0, 3)}
CLIP_CASES = {
    "one rank hears": ("no track", "short"),
    "a sense each": ("still", "no track", "no picture"),
    "an idle rank": ("loud",),
}
SEEING = ("qwen2_vl", "gemma3")  # one runs as a tree of prefixes, and the other row by row


def gradient(case, folder, ranks=ALONE):
    """Of the recorded groups, with a stale teacher and a reference that both differ from the policy."""
    name, changes = GRADIENT_CASES[case]
    model = str(folder / changes.get("model", "qwen2"))
    if name == "distill":
        changes = {**changes, "algorithm": {"teacher": model}}
    config = resolve(name, env=HOUSEHOLD, **{**changes, "model": model})
    settings = replace(config.learner, micro_batch_tokens=300, max_grad_norm=1e9, max_logprob_gap=1e9)
    policy = load_policy(model, config.hardware, config.lora, ranks=ranks)
    reference = (
        load_policy(model, config.hardware, ranks=ranks) if settings.kl and not config.lora.rank else None
    )
    run = Run(
        config, make_chat(HOUSEHOLD, {}, config.chat), policy.encoder(), Scorer(policy, token_budget=300)
    )
    config.algorithm.start(run)
    noise = torch.Generator().manual_seed(0)
    weights = policy.whole_weights().items()
    policy.load_weights({key: w.cpu() + 0.02 * torch.randn(w.shape, generator=noise) for key, w in weights})

    loss = config.algorithm.token_losses if run.teacher else None
    learner = Learner(policy, settings, reference=reference, loss=loss, teacher=run.teacher)
    metrics = learner.update(config.algorithm.samples(read_groups(folder / "groups.jsonl.gz")), lr=0.0)
    numbers = [metrics["loss"], metrics["grad_norm"], metrics["entropy"], run.metrics.get("teacher_steps", 0)]
    return {case: _first_moment(learner), f"{case}/metrics": torch.tensor(numbers)}


def image_gradients(family, folder, ranks=ALONE):
    policy = load_policy(str(folder / family), HardwareSettings(dtype="float32"), LoraSettings(), ranks=ranks)
    steps = steps_of(read_groups(folder / f"{family}.jsonl.gz"))
    seeing, blind = ([step for step in steps if bool(step.media) == sees] for sees in (True, False))
    found = {}
    for case, (some, others) in IMAGE_CASES.items():
        chosen = seeing[:some] + blind[:others]
        learner = Learner(policy, LearnerSettings(micro_batch_tokens=100, max_grad_norm=1e9))
        learner.update([Sample(step, (-1.0) ** at, 0.1) for at, step in enumerate(chosen)], lr=0.0)
        found[f"{family}/{case}"] = _first_moment(learner)
    # The teacher sees an image on one rank alone, and reads the reply in another step's context.
    teacher = Teacher(load_policy(str(folder / family), HardwareSettings(dtype="float32"), ranks=ranks), 5)
    shown = replace(blind[0], ids=seeing[0].ids), replace(seeing[0], ids=seeing[1].ids)
    pairs = zip_longest(seeing[:2] + blind[:4], shown)
    samples = [Sample(step, 0.1, 0.1, extras={"scale": bool(at)}, teacher_step=at) for step, at in pairs]
    settings = LearnerSettings(micro_batch_tokens=100, max_grad_norm=1e9)
    learner = Learner(policy, settings, loss=Sdpo().token_losses, teacher=teacher)
    learner.update(samples, lr=0.0)
    found[f"{family}/a teacher"] = _first_moment(learner)
    return found


def clip_gradients(folder, ranks=ALONE):
    policy = load_policy(str(folder / "omni"), HardwareSettings(dtype="float32"), LoraSettings(), ranks=ranks)
    steps = {group.task.task_id: steps_of([group])[0] for group in read_groups(folder / "omni.jsonl.gz")}
    found = {}
    for case, tasks in CLIP_CASES.items():
        learner = Learner(policy, LearnerSettings(micro_batch_tokens=100, max_grad_norm=1e9))
        learner.update([Sample(steps[task], (-1.0) ** at, 0.1) for at, task in enumerate(tasks)], lr=0.0)
        found[f"omni/{case}"] = _first_moment(learner)
    return found


def _first_moment(learner):
    """A tenth of the gradient."""
    state = learner.optimizer.state()
    assert {tensor.dtype for tensor in state.values()} == {torch.float32}
    names = [key.partition("/")[2] for key in state if key.startswith("weights/")]
    moments = [state.get(f"exp_avg/{name}", 0 * state[f"weights/{name}"]) for name in names]
    return torch.cat([whole(each).flatten().cpu() for each in moments])


def run_config(**changes):
    return resolve(
        "stepopsd",
        env=COIN,
        model="nano",
        **{
            "updates": 4,
            "algorithm": {**STRONG_TEACHER, "decay_share": 0, "teacher_every": 3},
            "rollout": {"tasks": 3, "group_size": 4},
            "sampling": {"constrained": True, "temperature": 3.0},
            "learner": {"optimizer": "muon", "lr": 1e-4, "schedule": "constant", "minibatches": 3},
            "eval": {"episodes": 5},
            "save": {"tensorboard": False},
            **changes,
        },
    )


def ladder_config(name, **changes):
    settings = {
        "updates": 3,
        "rollout": {"tasks": 5, "group_size": 2},
        "sampling": {"constrained": True, "temperature": 3.0},
        "learner": {"optimizer": "muon", "lr": 1e-4, "schedule": "constant", "minibatches": 2},
        "eval": {"episodes": 0},
        "save": {"tensorboard": False},
    }
    return resolve(name, env="ladder_envs:Ladder", model="nano", **{**settings, **changes})


def stop_on_one_rank(folder):
    """Only the second rank's environment fails, and both must save."""
    trigger, out = folder / "trigger", folder / "failed"
    trigger.write_text(str(out / "trajectories/000002.jsonl.gz"))
    config = run_config(env_args={"trigger": str(trigger), "rank": 1})
    with pytest.raises(InputError, match="the lever broke"):
        train(replace(config, env="failing_envs:Fragile"), out)


def with_mesh(**hardware):
    ranks = current_ranks()
    make_mesh(ranks, choose_device("auto"), HardwareSettings(**hardware))
    return ranks


def wait_for_a_late_rank(folder):
    """It is waited for between passes, but not inside one. NCCL would end the process, so this uses gloo."""
    ranks = current_ranks()
    make_mesh(ranks, torch.device("cpu"), HardwareSettings(rank_timeout=5))
    weight = sharded_from(lambda rows: torch.ones(4)[rows], (4,), ranks.mesh)
    time.sleep(0 if ranks.leads else 7)
    assert ranks.gather(bytes(100_000 * ranks.rank)) == [b"", bytes(100_000)]
    if ranks.leads:
        with pytest.raises(RuntimeError, match="Timed out") as caught:
            whole(weight).sum()
        (folder / "timeout").write_text(str(caught.value))
    ranks.gather(None)


def on_four_ranks(folder):
    """Two copies of two shards each, and runs that go on from the checkpoints of two ranks."""
    with pytest.raises(InputError, match="shard_size = 3 does not divide the 4 ranks"):
        with_mesh(shard_size=3)
    ranks = with_mesh(shard_size=2)
    found = {key: value for case in HYBRID_CASES for key, value in gradient(case, folder, ranks).items()}
    if ranks.leads:
        save_file(found, folder / "hybrid.safetensors")
    for size in (1, 2, 4):
        out = folder / f"shards of {size}"
        ranks.by_leader(partial(shutil.copytree, folder / "ppo stopped", out))
        train(ladder_config("ppo", hardware={"shard_size": size}), out, resume=True)


def on_two_ranks(folder, ranks):
    found = {key: value for case in GRADIENT_CASES for key, value in gradient(case, folder, ranks).items()}
    for family in SEEING:
        found |= image_gradients(family, folder, ranks)
    found |= clip_gradients(folder, ranks)
    if ranks.leads:
        save_file(found, folder / "gradients.safetensors")
    train(run_config(), folder / "whole")
    train(run_config(updates=2), folder / "stopped")
    train(run_config(updates=2), folder / "resumed")
    train(run_config(), folder / "resumed", resume=True)
    train(run_config(), folder / "grown", resume=True)
    stop_on_one_rank(folder)
    for name in ("ppo", "sdpo"):
        train(ladder_config(name), folder / name)
        for updates in (2, 3):
            train(ladder_config(name, updates=updates), folder / f"{name} resumed", resume=True)
    train(ladder_config("ppo", updates=2), folder / "ppo stopped")
    wait_for_a_late_rank(folder)


if __name__ == "__main__":
    with joined_ranks("auto") as world:
        on_two_ranks(Path(sys.argv[1]), world) if world.size == 2 else on_four_ranks(Path(sys.argv[1]))
