"""The metrics of an update's rollouts, and the watchdog that warns about a failing run or stops it."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

from trainers.common.errors import TrainingStopped
from trainers.data.records import Group, steps_of
from trainers.evaluation.evaluating import refuse_if_no_prompt_fits
from trainers.evaluation.scores import episode_row, mean_metrics, success_rule
from trainers.rollout.mix import member_of
from trainers.training.advice import Advisor

_SKIPPED_UPDATES_BEFORE_STOP = 10
_ADVISED_ON = {"success_rate", "reward", "flat_groups"}


class Watchdog:
    """Stops a run whose gradients stay non-finite, and prints the advisor's warnings."""

    def __init__(self, advisor: Advisor | None, say: Callable[[str], None]) -> None:
        self._advisor, self._say = advisor, say
        self._skipped = 0  # updates in a row
        self._stated = ""

    def state_success_rule(self, rule: str | None) -> None:
        """Say what counts as a success, once."""
        if rule and rule not in self._stated:
            self._stated += rule
            self._say(rule)

    def check(self, update: int, metrics: dict[str, float]) -> None:
        self._skipped = self._skipped + 1 if metrics.get("skipped_steps") else 0
        if self._skipped:
            self._say(f"Warning: update {update} met a reward or gradient that is not finite: skipped.")
        if self._skipped >= _SKIPPED_UPDATES_BEFORE_STOP:
            raise TrainingStopped(f"{self._skipped} updates in a row had non-finite rewards or gradients.")
        if self._advisor and not self._skipped:
            self.record([metrics])
            for text in self._advisor.new_advice():
                self._say(f"Warning: {text}")

    def record(self, rows: list[dict[str, Any]]) -> None:
        """Pass updates' metrics to the advisor, such as those from before a resume."""
        for row in rows:
            if self._advisor and not row.get("skipped_steps") and row.keys() >= _ADVISED_ON:
                self._advisor.record({key: math.nan if row[key] is None else row[key] for key in row})


def success_rule_of(groups: list[Group], declared: str | None) -> str:
    return success_rule(
        declared, any(played.success_inferred for group in groups for played in group.completed)
    )


def member_metrics(groups: list[Group]) -> dict[str, float]:
    """For each member of a mix that had tasks in this update, the metrics of its own rollouts."""
    metrics: dict[str, float] = {}
    for name in dict.fromkeys(member_of(group.task.task_id) for group in groups):
        own = [group for group in groups if member_of(group.task.task_id) == name]
        failed = sum(bool(rollout.error) for group in own for rollout in group.trajectories)
        values = rollout_metrics(own, 1) if any(group.completed for group in own) else {"errors": failed}
        metrics |= {f"mix/{name}/{key}": value for key, value in {"tasks": len(own), **values}.items()}
    return metrics


def completions_in(groups: list[Group]) -> int:
    """How many replies the policy wrote, whether or not they are learnt from."""
    return sum(step.author == "policy" for group in groups for step in steps_of(group.trajectories))


def rollout_metrics(groups: list[Group], max_error_rate: float) -> dict[str, float]:
    """The metrics of an update's rollouts. Raises `TrainingStopped` if too many of them ended in errors."""
    played = [rollout for group in groups for rollout in group.trajectories]
    errors = [rollout.error for rollout in played if rollout.error]
    if len(errors) > max_error_rate * len(played) or len(errors) == len(played):
        raise TrainingStopped(
            f"{len(errors)} of {len(played)} rollouts ended in an error, over the limit "
            f"rollout.max_error_rate = {max_error_rate}. The first: {errors[0]}"
        )
    scored = [rollout for rollout in played if not rollout.error]
    refuse_if_no_prompt_fits(map(episode_row, scored))
    steps = steps_of(scored)
    unaided = [rollout for rollout in scored if not rollout.task.hint] or scored
    demonstrated = bool(steps) and all(step.author != "policy" for step in steps)
    distinct_rewards = ({round(rollout.reward, 6) for rollout in group.completed} for group in groups)
    return {
        **({"demonstrated": 1} if demonstrated else {}),
        "success_rate": fmean(rollout.success for rollout in unaided),
        "reward": fmean(rollout.reward for rollout in unaided),
        "episode_steps": len(steps) / len(scored),
        "reply_tokens": fmean(len(step.ids) for step in steps),
        "cut_share": fmean(step.stop_reason == "length" for step in steps),
        "invalid_share": fmean(not step.valid for step in steps),
        "flat_groups": fmean(len(rewards) < 2 for rewards in distinct_rewards),
        "context_full": sum(rollout.ending == "context_full" for rollout in scored),
        "errors": len(errors),
        "grader_timeouts": sum(rollout.grader_timed_out for rollout in scored),
        **mean_metrics([rollout.metrics for rollout in unaided]),
    }
