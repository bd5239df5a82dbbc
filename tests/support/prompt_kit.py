"""A small task with tools, for Prompts-v0."""

import gymnasium as gym

from agentgym.common.tool_calls import write_call

PRICES = {"tea": 3, "jam": 8, "oats": 5}
ROWS = [{"prompt": f"What do {a} and {b} cost?", "items": [a, b]} for a in PRICES for b in PRICES if a < b]


def price(item: str) -> int:
    """Look up a price.

    Args:
        item: What is
            for sale.
    """
    return PRICES[item]


def right_total(reply, items):
    return reply.strip() == str(sum(PRICES[item] for item in items))


def asks(*items):
    return "".join(write_call("price", {"item": item}) for item in items)


def shop(**changes):
    return gym.make(
        "agentgym/Prompts-v0", **{"data": ROWS, "reward": right_total, "tools": [price], **changes}
    )


def length(completion_ids, **columns):
    """TRL's kind, which a random model's replies differ in."""
    return [len(set(ids)) / 4 + ids[0] % 3 for ids in completion_ids]
