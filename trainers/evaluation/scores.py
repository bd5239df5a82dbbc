"""An evaluation's episodes as rows, and the figures that follow from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import comb
from statistics import fmean
from typing import Any

from trainers.data.records import RemoteStep, Step, Trajectory
from trainers.evaluation.intervals import wilson_interval
from trainers.rollout.contract import SUCCESS_RULE
from trainers.storage.evaluation_files import Episode, outcomes_by_task, shortened

_LONGEST_TEXT = 2000


def episode_row(played: Trajectory) -> Episode:
    """An episode as the evaluation file lists it."""
    counts = [_token_counts(step) for step in played.steps]
    return {
        "task_id": played.task.task_id,
        "seed": played.task.seed,
        "category": played.category,
        "success": None if played.error else played.success,
        "return": None if played.error else sum(step.reward + step.penalty for step in played.steps),
        "steps": len(played.steps),
        "invalid_steps": sum(not step.valid for step in played.steps),
        "cut_replies": sum(step.stop_reason == "length" for step in played.steps),
        "prompt_tokens": _total([prompt for prompt, _ in counts]),
        "reply_tokens": _total([reply for _, reply in counts]),
        "ending": played.ending,
        "error": played.error,
        "grader_timed_out": played.grader_timed_out,
        "replies": [step.reply for step in played.steps],
        **(_transcript(played) if played.error or played.success_inferred or not played.success else {}),
        **({"success_inferred": True} if played.success_inferred else {}),
        **({"metrics": played.metrics} if played.metrics else {}),
        **_endpoint_fields([step for step in played.steps if isinstance(step, RemoteStep)]),
    }


def with_one_success_rule(rows: list[Episode]) -> list[Episode]:
    """An environment that reports its wins means a loss where it says nothing, whatever the return."""
    if not any(row["success"] and not row.get("success_inferred") for row in rows):
        return rows
    loss = {"success": False, "success_inferred": False}
    return [row | loss if row.get("success_inferred") and not row["error"] else row for row in rows]


def commonest_letter(right_letters: Sequence[Sequence[str]]) -> dict[str, Any] | None:
    """The `letter` that wins most of these episodes, and its `success_rate` if it is always the answer.

    `right_letters` has each episode's. Returns None unless at least half of them are multiple choice.
    """
    wins = Counter(letter for own in right_letters for letter in set(own) if len(letter) == 1)
    if not wins or 2 * sum(map(bool, right_letters)) < len(right_letters):
        return None
    letter = max(sorted(wins), key=wins.__getitem__)
    return {"letter": letter, "success_rate": wins[letter] / len(right_letters)}


def success_rule(declared: str | None, inferred: bool) -> str:
    """What counted as a success, in words, or "" if it goes without saying."""
    return " ".join(filter(None, (declared, SUCCESS_RULE if inferred else None)))


def mean_metrics(episodes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each of the environment's own numbers, over the episodes that have it."""
    names = sorted({name for metrics in episodes for name in metrics})
    return {name: fmean(metrics[name] for metrics in episodes if name in metrics) for name in names}


def figures(rows: Sequence[Episode], repeats: int) -> dict[str, Any]:
    """The summary of all the rows, and of each category."""
    categories = sorted({row["category"] for row in rows if not row["error"]})
    return {
        **summarise(rows, repeats),
        "by_category": {
            name: summarise([row for row in rows if row["category"] == name], repeats) for name in categories
        },
        "endings": dict(Counter(row["ending"] for row in rows)),
        "grader_timeouts": sum(row["grader_timed_out"] for row in rows),
        "cut_replies": sum(row["cut_replies"] for row in rows),
        "cut_prompts": sum(row.get("cut_prompts", 0) for row in rows),
        "request_changes": sorted({change for row in rows for change in row.get("request_changes", ())}),
    }


def summarise(rows: Sequence[Episode], repeats: int) -> dict[str, Any]:
    """The success rate and other means over episodes. Those that ended in errors are not counted in `n`."""
    scored = [row for row in rows if not row["error"]]
    won = [row for row in scored if row["success"]]
    guess = commonest_letter([row.get("right_letters", ()) for row in scored])
    return {
        "n": len(scored),
        "errors": len(rows) - len(scored),
        "successes": len(won),
        "success_rate": len(won) / len(scored),
        "ci95": wilson_interval(len(won), len(scored)),
        **({"commonest_letter": guess} if guess else {}),
        "mean_return": fmean(map(_return_of, scored)),
        "metrics": mean_metrics([row.get("metrics", {}) for row in scored]),
        "pass_at_k": _pass_rates(scored, repeats),
        "mean_steps": fmean(row["steps"] for row in scored),
        "mean_steps_to_success": fmean(row["steps"] for row in won) if won else None,
        "prompt_tokens": _total([row["prompt_tokens"] for row in rows]),
        "reply_tokens": _total([row["reply_tokens"] for row in rows]),
    }


def pass_at_k(tries: int, wins: int, k: int) -> float:
    """The unbiased estimate of pass@k: the share of the ways to pick k tries that include a win."""
    return 1 - comb(tries - wins, k) / comb(tries, k)


def _pass_rates(scored: Sequence[Episode], repeats: int) -> dict[str, dict[str, float]]:
    """pass@k for the powers of 2 and `repeats`, over the tasks that have at least k scored tries."""
    outcomes, rates = outcomes_by_task(scored).values(), {}
    for k in sorted({repeats, *(2**power for power in range(repeats.bit_length()))}):
        if chances := [pass_at_k(len(tries), sum(tries), k) for tries in outcomes if len(tries) >= k]:
            rates[str(k)] = {"rate": fmean(chances), "tasks": len(chances)}
    return rates


def _return_of(row: Episode) -> float:
    """An older file's rows have only their success."""
    return float(row["return"] if "return" in row else row["success"])


def _transcript(played: Trajectory) -> Episode:
    """What the report shows of a failure, beside its replies. An inferred success may yet count as one."""
    seen = [*(step.observation for step in played.steps), played.last_observation]
    return {
        "task": shortened(played.instruction, _LONGEST_TEXT),
        "observations": [shortened(text, _LONGEST_TEXT) for text in seen],
        "invalid": [index for index, step in enumerate(played.steps) if not step.valid],
    }


def _endpoint_fields(steps: list[RemoteStep]) -> Episode:
    """The fields that only endpoints have. Empty ones are left out, as in a local model's row."""
    by_step = {"reasoning": [step.reasoning for step in steps], "failures": [step.failure for step in steps]}
    fields = {
        **{name: texts for name, texts in by_step.items() if any(texts)},
        "request_changes": sorted({change for step in steps for change in step.changes}),
        "cut_prompts": sum(step.prompt_cut for step in steps),
    }
    return {name: value for name, value in fields.items() if value}


def _token_counts(step: Step) -> tuple[int | None, int | None]:
    if isinstance(step, RemoteStep):
        return step.prompt_tokens, step.reply_tokens
    return (len(step.context), len(step.ids)) if step.ids else (None, None)


def _total(counts: list[int | None]) -> int | None:
    """The sum, or None if any count is unknown."""
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None
