"""Turning a failed allocation into an error that names the setting to lower."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from agentgym.errors import InputError
from trainers.common.errors import OutOfMemory

# torch has an error type for CUDA's allocator alone. The CPU's, Metal's and cuBLAS's are RuntimeErrors.
_ON_THE_HOST = re.compile(r"DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory")
_ON_A_GPU = re.compile(r"out of memory|_STATUS_ALLOC_FAILED")
_FEWER_SLOTS = "Lower hardware.slots or hardware.live_episodes."
_SMALLER_PASSES = "Lower learner.micro_batch_tokens"

# For each phase, when it is and what to do. But for lora.rank, a resumed run may change these settings.
_PHASES = {
    "loading": ("while loading", "Use more cards or a smaller model, or train an adapter with lora.rank."),
    "rollouts": ("in the rollouts", _FEWER_SLOTS),
    "evaluation": ("in evaluation", _FEWER_SLOTS),
    "credit": ("while assigning credit", f"{_SMALLER_PASSES}."),
    "update": ("in the update", f"{_SMALLER_PASSES}, or turn on learner.gradient_checkpointing."),
    "step": (
        "in the optimiser's step",
        "Its state is as large whatever learner.micro_batch_tokens is. Use more cards, keep "
        "hardware.offload on, or start a run with lora.rank.",
    ),
    "saving": ("while saving", "Free some memory on this machine."),
}


@contextmanager
def explaining_memory(phase: str, vllm: bool = False) -> Iterator[None]:
    """Raise `OutOfMemory` in place of a failed allocation. `vllm` is whether an engine shares the card."""
    try:
        yield
    except (RuntimeError, MemoryError, InputError) as error:
        cause = error.__cause__ if isinstance(error, InputError) else error  # opening a model wraps any error
        if isinstance(error, OutOfMemory) or not (whose := _whose_memory(cause)):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the activations, and saving needs room
        when, advice = _PHASES[phase]
        if vllm and phase in ("loading", "rollouts", "evaluation"):
            advice = f"Lower vllm.memory_share. Or: {advice}"
        raise OutOfMemory(f"{whose} ran out of memory {when}. {advice}") from error


def _whose_memory(error: BaseException | None) -> str:
    """What failed to allocate, as the subject of a sentence. Empty for any other error."""
    kind = type(error)
    # Our own errors may quote an environment's or a server's words, which are about other memory.
    text = str(error) if issubclass(kind, RuntimeError) and kind.__module__ in ("builtins", "torch") else ""
    if isinstance(error, MemoryError) or _ON_THE_HOST.search(text):
        return "The host"
    # By name, as evaluating an endpoint imports no torch.
    return "The GPU" if kind.__name__ == "OutOfMemoryError" or _ON_A_GPU.search(text) else ""
