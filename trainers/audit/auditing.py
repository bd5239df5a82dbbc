"""One audit: play groups, branch from their states, and compare each method's credit with the result."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agentgym.common.files import write_atomic
from agentgym.errors import EnvError, InputError
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.base import completed_rollouts
from trainers.algorithms.run import Run
from trainers.audit import methods
from trainers.audit.branching import Copier, State, check_copies, copy_env, true_advantages
from trainers.audit.correlations import Steps
from trainers.audit.files import AUDIT_FORMAT
from trainers.audit.settings import AuditSettings
from trainers.config.settings import LoraSettings, merge, validate
from trainers.config.train_config import TrainConfig
from trainers.data.records import Group
from trainers.modeling import models
from trainers.modeling.scorer import Scorer
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, open_collector
from trainers.rollout.environments import check_data, with_split
from trainers.rollout.tasks import training_tasks
from trainers.samplers.torch_backend.sampler import TorchSampler
from trainers.training.health import rollout_metrics

OnProgress = Callable[[str, int, int], None]
Correlate = Callable[[np.ndarray], dict[str, Any]]  # from credit, [steps], to its figures

_TASKS_PER_CRITIC_UPDATE = 32


def audit_credit(
    config: str | Path | None = None,
    /,
    *,
    out: str | Path | None = None,
    on_progress: OnProgress = lambda activity, done, total: None,
    **settings: Any,
) -> dict[str, Any]:
    """Measure how well each method's credit correlates with the true advantage of each step.

    Args:
        config: A preset or a configuration file for training.
        out: A JSON file to write the result to.
        on_progress: Called with the activity, how much of it is done, and its total.
        **settings: Those of `AuditSettings`, and training settings that override `config`.

    Returns:
        The correlations by method, their ceiling, and the true advantage of each step.
    """
    started = time.monotonic()
    given = {name: settings.pop(name) for name in AuditSettings.__dataclass_fields__ if name in settings}
    plan = validate(AuditSettings, given)
    if plan.episodes > plan.group_size:
        raise InputError(f"episodes cannot be more than the {plan.group_size} rollouts of group_size.")
    settings = merge(settings, {"rollout": {"tasks": plan.tasks, "group_size": plan.group_size}})
    names = plan.methods or [name for name in ALGORITHMS if name != "sft"]
    configs = {name: methods.method_config(name, config, settings) for name in names}
    shared = next(iter(configs.values()))
    if shared.model == "scratch":
        raise InputError("A scratch model is untrained. Train one, then audit its model folder.")
    if shared.reward_weights:
        raise InputError("The audit measures the environment's own reward. Leave the rewards settings out.")
    args = with_split(shared.env, shared.env_args, "train")
    with closing(open_collector(shared.env, args, shared.chat, shared.hardware, shared.rollout)) as collector:
        check_data(collector.env, scored=False)
        figures = _Audit(plan, shared, collector, on_progress).measure(configs)
    sections = {name: asdict(getattr(shared, name)) for name in ("chat", "sampling", "rollout")}
    result = {
        "format": AUDIT_FORMAT,
        "env": shared.env,
        "env_args": args,
        "model": shared.model,
        "seed": shared.seed,
        "settings": {**asdict(plan), **sections},
        "seconds": time.monotonic() - started,
        **figures,
    }
    if out:
        write_atomic(Path(out).expanduser(), json.dumps(result, indent=1, default=str) + "\n")
    return result


class _Audit:
    def __init__(
        self, plan: AuditSettings, config: TrainConfig, collector: Collector, on_progress: OnProgress
    ) -> None:
        self._plan, self._config, self._collector, self._on_progress = plan, config, collector, on_progress
        self._tasks = training_tasks(collector.env, config.seed, 0, plan.tasks)
        collector.env.reset(seed=self._tasks[0].seed, options={"task_id": self._tasks[0].task_id})
        copy_env(collector.env)  # to fail before the model is loaded
        self._policy = models.load_policy(config.model, config.hardware, LoraSettings(), vision=config.vision)
        encoder = self._policy.encoder(config.chat.reasoning)
        sampler = TorchSampler(self._policy, config.hardware.cuda_graphs, slots=config.hardware.sampler_slots)
        self._agent = ModelAgent(sampler, encoder, config.sampling)
        self._critic_batches = cache(self._play_for_critics)

    def measure(self, configs: dict[str, TrainConfig]) -> dict[str, Any]:
        groups, episodes = self._play()
        states = [state for episode in episodes for state in episode]
        check_copies(states)
        on_round = partial(self._on_progress, "branches")
        estimates = true_advantages(episodes, self._collector, self._agent, self._plan, on_round)
        truth = estimates.mean(1)
        if not np.isfinite(truth).all():
            raise EnvError("The environment gave a reward that is not finite.")
        if np.ptp(truth) < 1e-12:
            raise InputError(
                "No step changed what its episode went on to earn, so there is no credit to compare. "
                "Audit a model that both wins and loses here."
            )
        numbers = [number for number, episode in enumerate(episodes) for _ in episode]
        tasks = [self._tasks.index(state.rollout.task) for state in states]
        correlations = Steps(np.array(tasks), np.array(numbers))
        against_truth = partial(correlations.compare, truth=truth)
        ceiling, within = correlations.ceilings(estimates)
        compared, skipped = {}, {}
        for done, (name, config) in enumerate(configs.items()):
            self._on_progress("methods", done, len(configs))
            try:
                compared[name] = self._compare(config, groups, states, against_truth)
            except InputError as error:
                if self._plan.methods:
                    raise InputError(f"{name} cannot be audited. {error}") from error
                skipped[name] = str(error)
        return {
            "success_rate": fmean(rollout.success for rollout in completed_rollouts(groups)),
            "episodes": len(episodes),
            "ceiling": ceiling["correlation"],
            "ceiling_ci95": ceiling["ci95"],
            "ceiling_within_episodes": within,
            "methods": compared,
            "skipped": skipped,
            "steps": list(map(_step_row, states, numbers, truth.tolist())),
        }

    def _play(self) -> tuple[list[Group], list[list[State]]]:
        """The groups, and for each episode that is audited, its states."""
        copier = Copier(self._agent, range(self._plan.episodes))
        on_round = partial(self._on_progress, "rollouts")
        groups = self._collector.collect(copier, self._tasks, self._plan.group_size, on_round)
        rollout_metrics(groups, self._config.rollout.max_error_rate)
        played = completed_rollouts(groups)
        copied = ([state for state in copier.states if state.rollout is rollout] for rollout in played)
        return groups, list(filter(None, copied))

    def _compare(
        self, config: TrainConfig, groups: list[Group], states: list[State], against_truth: Correlate
    ) -> dict[str, Any]:
        scorer = Scorer(self._policy, config.sampling.temperature, config.learner.micro_batch_tokens)
        run = Run(config, self._collector.env, self._agent.encoder, scorer, say=lambda text: None)
        steps, settings = [state.step for state in states], config.algorithm
        credit = methods.credit(settings, run, groups, steps, self._critic_batches)
        figures = against_truth(credit)
        if hasattr(settings, "shuffle_blocks"):
            control = validate(type(settings), {**asdict(settings), "shuffle_blocks": True})
            control_credit = methods.credit(control, run, groups, steps, self._critic_batches)
            figures["shuffled_blocks"] = against_truth(control_credit)
        rounded = [float(f"{value:.5g}") for value in credit]
        return {**figures, "settings": asdict(settings), "credit": rounded}

    def _play_for_critics(self) -> list[list[Group]]:
        size, updates = _TASKS_PER_CRITIC_UPDATE, self._plan.critic_updates
        tasks = training_tasks(self._collector.env, self._config.seed, self._plan.tasks, size * updates)
        on_round = partial(self._on_progress, "critic's rollouts")
        groups = self._collector.collect(self._agent, tasks, 1, on_round)
        return [groups[start : start + size] for start in range(0, len(groups), size)]


def _step_row(state: State, episode: int, advantage: float) -> dict[str, Any]:
    return {
        "task_id": state.rollout.task.task_id,
        "episode": episode,
        "step": len(state.episode.trajectory.steps),
        "action": state.step.action,
        "valid": state.step.valid,
        "success": state.rollout.success,
        "advantage": advantage,
    }
