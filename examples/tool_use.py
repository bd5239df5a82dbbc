# Questions about a stock list that only the tool can see. No two rows ask about the same item.
import json
import random
from functools import cache

import gymnasium as gym

WORDS = {"price": "price cost fee charge", "stock": "stock supply count units", "shelf": "shelf bay spot row"}
SPLITS = ["train"] * 4000 + ["valid"] * 500 + ["test"] * 500
rng = random.Random(0)
ITEMS = {item: {field: rng.randrange(100) for field in WORDS} for item in rng.sample(range(1000, 9999), 5000)}


def look_up(item: int, field: str) -> int:
    """Read an item's price, stock or shelf."""
    return ITEMS[item][field]


def correct(reply, answer):
    return float(reply.strip() == answer)


def question(item, split, synonyms):
    pick = random.Random(item).choice
    field = pick(list(WORDS))
    word = pick(WORDS[field].split()) if synonyms else field
    prompt, answer = f"What is the {word} of item {item}? Reply with a number.", str(ITEMS[item][field])
    call = json.dumps({"name": "look_up", "arguments": {"item": item, "field": field}})
    completion = [f"<tool_call>{call}</tool_call>", answer]  # the replies that `sft` imitates
    return {"prompt": prompt, "answer": answer, "completion": completion, "split": split}


@cache  # many environments run at once, and share the rows
def rows(synonyms):
    return [question(item, split, synonyms) for item, split in zip(ITEMS, SPLITS, strict=True)]


def make(split="train", synonyms=True):
    return gym.make("agentgym/Prompts-v0", data=rows(synonyms), reward=correct, tools=[look_up], split=split)
