"""Score models on the task of the `pretrained` preset by forced choice, where form counts for nothing.

A model's choice is whichever of the four numbers it finds likeliest as the start of its reply.
"""

import re
from collections import Counter
from typing import Any, Literal

import numpy as np
import tyro

from agentgym.prompts import largest
from trainers.algorithms.sdpo import Sdpo
from trainers.config.settings import HardwareSettings
from trainers.data.records import Step
from trainers.evaluation.intervals import difference, rate
from trainers.modeling.encoding import Block
from trainers.modeling.models import load_policy
from trainers.modeling.scorer import Scorer

Row = dict[str, Any]

# What the teachers of OPPO, StepOPSD and SDPO are shown.
BLOCKS: dict[str, tuple[Block, str]] = {
    "oppo": ("answer", "{text}"),
    "stepopsd": ("hindsight", "{text}"),
    "sdpo": ("hindsight", Sdpo.solution_template),
}


def options(row: Row) -> list[str]:
    return re.findall(r"\d+", row["prompt"][-1]["content"])


def chosen_rightly(scorer: Scorer, rows: list[Row], block: str = "") -> np.ndarray:
    """1 or 0 for each task, as [1, tasks]. With `block`, the answer is shown as that method shows it."""
    encoder, steps = scorer.policy.encoder(False), []
    for row in rows:
        context = encoder.prompt(row["prompt"]).ids
        if block:
            kind, template = BLOCKS[block]
            context = encoder.with_block(context, kind, template.format(text=row["answer"]))
        steps += [Step(number, context, encoder.unended(encoder.reply(number))) for number in options(row)]
    choices = np.reshape([tokens.sum().item() for tokens in scorer.logprobs(steps)], (len(rows), -1)).argmax(
        1
    )
    return np.array(
        [[options(row)[at] == row["answer"] for row, at in zip(rows, choices, strict=True)]], float
    )


def main(
    models: tyro.conf.Positional[list[str]],
    tasks: int = 300,
    blocks: bool = False,
    dtype: Literal["float32", "bfloat16"] = "float32",
) -> None:
    """Print each model's score on test tasks, and its gain over the first. `blocks` adds the answer."""
    rows = [row for row in largest.rows() if row["split"] == "test"][:tasks]
    for name, guesses in {
        "answer": [row["answer"] for row in rows],
        "position": [str(options(row).index(row["answer"]) + 1) for row in rows],
    }.items():
        [(guess, count)] = Counter(guesses).most_common(1)
        print(f"The best constant {name}, {guess}: {count / len(rows):.1%}")
    scores = []
    for model in models:
        scorer = Scorer(load_policy(model, HardwareSettings(dtype=dtype)), token_budget=512)
        scores.append(chosen_rightly(scorer, rows))
        print("{}: {:.1%} ({:.1%} to {:.1%})".format(model, *rate(scores[-1])))
        if len(scores) > 1:
            print("  over the first: {:+.1%} ({:+.1%} to {:+.1%})".format(*difference(scores[-1], scores[0])))
        for block in BLOCKS if blocks else ():
            print(f"  with the block of {block}: {chosen_rightly(scorer, rows, block).mean():.1%}")


if __name__ == "__main__":
    tyro.cli(main)
