"""Replacing the environment's reward by a weighted sum of parts."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from agentgym.common.tags import after_reasoning
from agentgym.errors import EnvError, InputError
from agentgym.questions.grading.quantities import read_amount
from trainers.clients.chat_endpoint import RequestFailed
from trainers.common.errors import TrainingStopped
from trainers.common.signals import Poll, no_poll
from trainers.config.reward_settings import EXPERT, RewardSettings
from trainers.config.settings import HardwareSettings
from trainers.data.records import Group, Step, Task, Trajectory
from trainers.distributed.ranks import Ranks
from trainers.modeling.encoding import Encoder
from trainers.rewards import rules
from trainers.rewards.judges import Case, Judge, Verdict, open_judge
from trainers.rollout.mix import MIX
from trainers.rollout.tasks import training_tasks
from wrappers import Chat
from wrappers.replies import parse_bare

_SAMPLED_TASKS = 8
_Score = dict[str, float] | str  # the parts of a rollout's reward, or why it has none


def check_environment(settings: RewardSettings, env: Chat, env_name: str, seed: int) -> None:
    """Raise `InputError` for a part of the reward that this environment cannot give."""
    if settings.weights and env_name == MIX:
        raise InputError("A mix keeps each environment's own reward, so it cannot go with [rewards].")
    if settings.majority:
        (task,) = training_tasks(env, seed, 0, 1)
        if "answer" not in env.reset(seed=task.seed, options={"task_id": task.task_id})[1]:
            raise InputError(f'rewards.majority is for questions, and {env_name} gives no info["answer"].')
    if settings.judge and settings.judge_model == EXPERT:
        tasks = training_tasks(env, seed, 0, _SAMPLED_TASKS)
        if not any(_case(env, task).expert_reasoning for task in tasks):
            raise InputError(
                "rewards.judge_model = expert needs worked solutions, and these tasks have none. "
                "Name a model as the judge."
            )


def part_metrics(groups: list[Group]) -> dict[str, float]:
    """The mean of each part, over the rollouts that `success_rate` counts."""
    scored = [rollout for group in groups for rollout in group.completed]
    unaided = [rollout for rollout in scored if not rollout.task.hint] or scored
    names = unaided[0].reward_parts if unaided else ()
    return {f"reward_{name}": fmean(rollout.reward_parts[name] for rollout in unaided) for name in names}


@dataclass
class RewardMixer:
    """Every rank makes the same calls. The leader alone scores, so that a judge is asked once."""

    settings: RewardSettings
    hardware: HardwareSettings  # for a local judge
    env: Chat  # a spare one, from which tasks are read
    encoder: Encoder
    ranks: Ranks
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._weights = self.settings.weights
        own_tags = self.env.metadata.get("action_tags", ())
        self._tags = (*own_tags, "action") if self.env.template.reply_format == "tagged" else ()
        self._judge: Judge | None = None
        if "judge" in self._weights:
            self.ranks.by_leader(self._open_judge)

    def apply(self, groups: list[Group], metrics: dict[str, float], poll: Poll = no_poll) -> None:
        """Give each rollout its parts and their sum, or else an error, which is counted in `metrics`."""
        if not self._weights:
            return
        rollouts = [rollout for group in groups for rollout in group.completed]
        scores = self.ranks.by_leader(lambda: self._score(groups, poll))
        for rollout, score in zip(rollouts, scores, strict=True):
            if isinstance(score, str):
                rollout.error, rollout.ending = score, "error"
                continue
            rollout.reward_parts = score
            for step in rollout.steps:
                step.reward = -step.penalty
            rollout.steps[-1].reward += sum(self._weights[name] * part for name, part in score.items())
        failures = [score for score in scores if isinstance(score, str)]
        metrics["reward_failures"] = metrics.get("reward_failures", 0) + len(failures)
        if failures:
            self.say(f"Warning: {len(failures)} rollouts are left out. {failures[0]}")

    def close(self) -> None:
        if self._judge:
            self._judge.close()

    def _open_judge(self) -> None:
        self._judge = open_judge(self.settings, self.hardware, self.say)

    def _score(self, groups: list[Group], poll: Poll) -> list[_Score]:
        scores: list[_Score] = []
        to_judge: list[tuple[int, dict[str, float], Case]] = []  # index in `scores`, parts so far, case
        for group in groups:
            rollouts = group.completed
            try:
                case = _case(self.env, group.task) if self._needs_the_task(rollouts) else Case()
            except EnvError as error:
                scores += [f"The task could not be read again. {error}"] * len(rollouts)
                continue
            votes = rules.agreement([rollout.answer for rollout in rollouts])
            for rollout, majority in zip(rollouts, votes, strict=True):
                parts = self._rule_parts(rollout, case.right_answer, majority)
                to_judge.append((len(scores), parts, case._replace(student_reasoning=_reasoning(rollout))))
                scores.append(parts)
        if self._judge:
            cases = list(dict.fromkeys(case for _, _, case in to_judge if case.student_reasoning))
            verdicts = dict(zip(cases, self._judge.grade(cases, poll), strict=True))
            for index, parts, case in to_judge:
                scores[index] = _with_grade(parts, verdicts.get(case, 0.0))  # no reasoning earns nothing
        return scores

    def _needs_the_task(self, rollouts: list[Trajectory]) -> bool:
        """Reading a task costs a reset, which may have to decode a clip."""
        if "judge" in self._weights:
            return bool(rollouts)
        relative = "accuracy" in self._weights and self.settings.numbers == "relative"
        return relative and any(not rollout.success and read_amount(rollout.answer) for rollout in rollouts)

    def _rule_parts(self, rollout: Trajectory, gold: str, majority: float) -> dict[str, float]:
        closeness = rules.closeness(rollout.answer, gold) if self.settings.numbers == "relative" else 0.0
        parts = {
            "format": 1.0 if all(map(self._well_formed, rollout.steps)) else -1.0,
            "accuracy": 1.0 if rollout.success else closeness,
            "majority": majority,
        }
        return {name: part for name, part in parts.items() if name in self._weights}

    def _well_formed(self, step: Step) -> bool:
        # Any text is a bare reply, so there the environment must also have been able to read it.
        if step.stop_reason == "length" or not (self._tags or step.valid):
            return False
        asked = self.env.reasoning
        excused = not asked and self.encoder.format.reasons_unasked
        return rules.well_formed(after_reasoning(step.reply) if excused else step.reply, asked, self._tags)


def _case(env: Chat, task: Task) -> Case:
    env.reset(seed=task.seed, options={"task_id": task.task_id})
    answer, solution = (
        str(env.get_wrapper_attr(name)()) if env.has_wrapper_attr(name) else ""
        for name in ("reference", "expert_reasoning")
    )
    return Case(env.observation["task"], answer, solution)


def _reasoning(rollout: Trajectory) -> str:
    spans = ((step.reply, parse_bare(step.reply).reasoning) for step in rollout.steps)
    return "\n".join(reply[slice(*span)] for reply, span in spans if span)


def _with_grade(parts: dict[str, float], verdict: Verdict) -> _Score:
    if isinstance(verdict, RequestFailed) and verdict.no_credit:
        raise TrainingStopped(f"The judge cannot go on. {verdict}")
    if isinstance(verdict, EnvError):
        return f"The judge gave no grade. {verdict}"
    return {**parts, "judge": verdict}
