"""Questions about a stock list that only the tool can see. No two rows ask about the same item."""

import json
import random

import gymnasium as gym

WORDS = {"price": "cost fee charge value", "stock": "supply count quantity", "shelf": "place spot location"}
SPLITS = ["train"] * 4000 + ["valid"] * 500 + ["test"] * 500
rng = random.Random(0)
ITEMS = {item: {key: rng.randrange(100) for key in WORDS} for item in rng.sample(range(1000, 10000), 5000)}


def look_up(item: int, field: str) -> int:
    """Read an item's price, stock or shelf."""
    return ITEMS[item][field]


def correct(reply, answer):
    return float(reply.strip() == answer)


def question(item, split):
    field = rng.choice(list(WORDS))
    word = rng.choice([field, *WORDS[field].split()])
    prompt = f"What is the {word} of item {item}? Reply with a number."
    row = {"prompt": prompt, "answer": str(ITEMS[item][field]), "split": split}
    if word == field:  # only these questions have replies for `sft` to imitate
        call = json.dumps({"name": "look_up", "arguments": {"item": item, "field": field}})
        row["completion"] = [f"<tool_call>{call}</tool_call>", row["answer"]]
    return row


ROWS = list(map(question, ITEMS, SPLITS))


def make(split="train"):
    return gym.make("agentgym/Prompts-v0", data=ROWS, reward=correct, tools=[look_up], split=split)
