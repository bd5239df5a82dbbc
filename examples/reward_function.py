"""Pick the largest digit. The two reward functions are written as for TRL's GRPOTrainer."""

import itertools
import re

import gymnasium as gym

ROWS = [
    {"prompt": f"Which is the largest of {a}, {b} and {c}?", "solution": str(max(a, b, c))}
    for a, b, c in itertools.permutations(range(10), 3)
]


def accuracy_reward(completions, solution, **kwargs):
    """1 if the first digit of a completion is the solution."""
    digits = [re.findall(r"\d", completion) for completion in completions]
    return [float(found[:1] == [right]) for found, right in zip(digits, solution, strict=True)]


def length_penalty(completions, **kwargs):
    """A small charge for each character."""
    return [-0.005 * len(completion) for completion in completions]


def make(split="train"):
    # The rewards are added, and the first decides success. Rows with no `split` column are split 80/10/10.
    return gym.make("agentgym/Prompts-v0", data=ROWS, reward=[accuracy_reward, length_penalty], split=split)
