"""Pick the largest of four numbers: a Prompts-v0 task short enough to train a pretrained model on a CPU."""

import random
from functools import cache
from typing import Any

import gymnasium

_SIZES = {"test": 300, "valid": 200, "train": 4000}
_WORKED = ((59, 63, 15, 43), (75, 72, 61, 48), (37, 55, 27, 84))


def make(split: str = "train") -> gymnasium.Env[Any, str]:
    """The environment of a split: "train", "valid" or "test"."""
    return gymnasium.make("agentgym/Prompts-v0", data=rows(), reward=exact, split=split)


def exact(reply: str, answer: str) -> bool:
    """Whether the reply is the answer and nothing else."""
    return reply.strip() == answer


@cache
def rows() -> list[dict[str, Any]]:
    """Every task. No two have the same four numbers, in any order."""
    # The worked examples show the form of a reply, so that training has little to gain from it.
    opening = [{"role": "system", "content": "Answer briefly."}]
    for example in _WORKED:
        opening += [_question(example), {"role": "assistant", "content": str(max(example))}]
    rng, seen = random.Random("largest"), set(map(frozenset, _WORKED))
    tasks = []
    for split, size in _SIZES.items():
        for index in range(size):
            while frozenset(numbers := tuple(rng.sample(range(10, 100), 4))) in seen:
                pass
            seen.add(frozenset(numbers))
            prompt, answer = [*opening, _question(numbers)], str(max(numbers))
            tasks.append({"id": f"{split}/{index}", "split": split, "prompt": prompt, "answer": answer})
    return tasks


def _question(numbers: tuple[int, ...]) -> dict[str, str]:
    return {"role": "user", "content": f"max{numbers} ="}
