"""A stand-in for a GPU: the CPU plays both card and host, and each tensor's memory belongs to one of them.

A move makes a real copy, and an operation that mixes the two sides fails, as it would with CUDA.
"""

import sys
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from weakref import WeakSet

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from trainers import resolve, train
from trainers.distributed.ranks import joined_ranks
from trainers.modeling import offloading
from trainers.training.rollouts import Rollouts

CASES = {
    "reference": ("grpo", {"learner": {"kl": 0.5, "minibatches": 2, "optimizer": "muon"}}),
    "stepopsd": ("stepopsd", {"algorithm": {"mix": 1.0, "clip": 0.5, "decay_share": 0, "teacher_every": 2}}),
    "ppo": ("ppo", {"learner": {"kl": 0.5}}),
    "sdpo": ("sdpo", {"algorithm": {"top_k": 5, "teacher_rate": 0.5}}),
    "sdpo with an adapter": ("sdpo", {"algorithm": {"top_k": 5, "teacher_rate": 0.5}, "lora": {"rank": 2}}),
    "distill": ("distill", {"algorithm": {"top_k": 0}}),
    # With overlap the sampler has weights of its own, so the policy too leaves the card, for the teacher.
    "oppo": ("oppo", {"rollout": {"overlap": True}}),
}


def _memory(tensor):
    return getattr(tensor, "_local_tensor", tensor).untyped_storage()


def on_host(tensor):
    return getattr(_memory(tensor), "on_host", False)


def _moved(tensor, to_the_host):
    if on_host(tensor) == to_the_host:
        return tensor
    copy = tensor.clone()
    _memory(copy).on_host = to_the_host
    return copy


class _TwoSides(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.used = WeakSet()  # the memory that any operation has read or written
        self.in_rollouts = {}  # by version of the weights, the bytes on the card as they began to play

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        given = chain.from_iterable(each if isinstance(each, list) else [each] for each in args)
        memories = [_memory(each) for each in given if isinstance(each, torch.Tensor) and each.ndim]
        self.used.update(memories)
        sides = {getattr(memory, "on_host", False) for memory in memories}
        if True in sides and operation is not torch.ops.aten.copy_.default:
            assert len(sides) == 1, f"{operation} was given tensors on the host and on the card"
            if isinstance(result, torch.Tensor):
                _memory(result).on_host = True
        return result

    def bytes_on_card(self):
        real = (memory for memory in self.used if memory.device.type != "meta")
        return sum(memory.nbytes() for memory in real if not getattr(memory, "on_host", False))


@contextmanager
def stand_in_card():
    def send_weights(rollouts, version, real=Rollouts.send_weights):
        card.in_rollouts.setdefault(version, card.bytes_on_card())
        real(rollouts, version)

    with pytest.MonkeyPatch.context() as patch, _TwoSides() as card:
        patch.setattr(offloading, "is_card", lambda device: True)
        patch.setattr(offloading, "to_host", lambda tensor: _moved(tensor, True))
        patch.setattr(offloading, "to_card", lambda tensor, device: _moved(tensor, False))
        patch.setattr(Rollouts, "send_weights", send_weights)
        yield card


def case_config(case, folder, **changes):
    """A run of the model in `folder / "policy"`. Any teacher is `folder / "teacher"`."""
    name, settings = CASES[case]
    teacher = {"teacher": str(folder / "teacher")} if name in ("distill", "oppo") else {}
    return resolve(
        name,
        env="ladder_envs:Ladder" if name == "oppo" else "coin_envs:Coin",
        model=str(folder / "policy"),
        chat={"template": "compact", "history": "full"},
        sampling={"constrained": True, "temperature": 10.0, "max_new_tokens": 4},
        rollout={"tasks": 2, "group_size": 4, **settings.get("rollout", {})},
        algorithm=settings.get("algorithm", {}) | teacher,
        learner={"lr": 1e-3, **settings.get("learner", {})},
        lora=settings.get("lora", {}),
        eval={"episodes": 0},
        save={"tensorboard": False},
        **{"updates": 3, "hardware": {"device": "cpu", "threads": 1}, **changes},
    )


def train_offloaded(case, folder):
    """Stop after two updates and resume. Returns the most bytes that were on the card in rollouts."""
    sizes = []
    for updates in (2, 3):
        with stand_in_card() as card:
            train(case_config(case, folder, updates=updates), folder / f"{case} offloaded", True, quiet=True)
        sizes += card.in_rollouts.values()
    return max(sizes)


if __name__ == "__main__":
    with joined_ranks("cpu") as ranks:
        root = Path(sys.argv[1])
        for case in sys.argv[2:]:
            train(case_config(case, root), root / f"{case} resident", quiet=True)
            (root / f"{case}.{ranks.rank}").write_text(str(train_offloaded(case, root)))
