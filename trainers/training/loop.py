"""The training loop, and one update of it. Every rank runs this on the same groups, and the leader writes."""

import time

from agentgym.errors import InputError
from trainers.algorithms.base import assign_credit
from trainers.common.signals import Poll, no_poll
from trainers.data.records import Task
from trainers.data.trajectory_files import write_groups
from trainers.distributed.ranks import poll_together
from trainers.learner.optimizer import learning_rate, takes_several_steps
from trainers.rewards.mixer import part_metrics
from trainers.rollout.mix import MIX
from trainers.rollout.tasks import training_tasks
from trainers.storage.wandb_copy import wandb_copy
from trainers.training.health import completions_in, member_metrics, rollout_metrics, success_rule_of
from trainers.training.outcome import TrainResult, finish
from trainers.training.overlap import staleness
from trainers.training.periodic_eval import evaluate_if_due
from trainers.training.setup import TrainingRun


def run_loop(run: TrainingRun, poll: Poll) -> TrainResult:
    """Make the run's remaining updates and export its model. `poll` raises if the run is asked to stop."""
    config, checkpointer = run.config, run.checkpointer
    # A rank that stopped alone would leave the others waiting, so several stop only between updates.
    inner_poll = poll if run.ranks.size == 1 else no_poll
    copy = wandb_copy(config.save, run.folder, run.display.say, run.ranks.leads)
    with copy as send_to_wandb, checkpointer.saving_on_stop():
        if checkpointer.holds_latest_weights:
            evaluate_if_due(run, inner_poll)
        send_to_wandb()
        for update in range(run.totals.updates + 1, config.updates + 1):
            poll_together(poll, run.ranks)
            run_update(run, update, inner_poll)
            if update == config.updates:
                checkpointer.save()
            else:
                checkpointer.save_if_due()
            evaluate_if_due(run, inner_poll)
            send_to_wandb()
    with run.phase("saving"):
        return finish(run)


def run_update(run: TrainingRun, update: int, poll: Poll) -> None:
    """Collect groups of rollouts and learn from them. Updates count from 1."""
    config, algorithm, context, totals = run.config, run.algorithm, run.context, run.totals
    context.update, context.metrics, context.scorer.poll = update, {}, poll
    started, on_round = time.monotonic(), run.progress_bar("rollouts", poll)
    version, drawn = update - 1, totals.tasks_drawn  # the weights' version counts the updates that they had

    # 1. Choose tasks, roll them out and reward them, for as long as the algorithm asks for more.
    with run.phase("rollouts"):
        groups = run.overlap.take(on_round)  # empty, unless the previous update started them
        if groups:
            run.rewards.apply(groups, context.metrics, poll)
            drawn += config.rollout.tasks
        while count := algorithm.more_tasks(groups) if groups else config.rollout.tasks:
            tasks = choose_tasks(run, drawn, count)
            new_groups = algorithm.written_rollouts(tasks) or run.rollouts.collect(tasks, version, on_round)
            run.rewards.apply(new_groups, context.metrics, poll)
            groups += new_groups
            drawn += count
    metrics = rollout_metrics(groups, config.rollout.max_error_rate) | part_metrics(groups)
    if config.env == MIX:
        metrics |= member_metrics(groups)
    run.watchdog.state_success_rule(success_rule_of(groups, run.env.metadata.get("success_rule")))

    # 2. The sampler starts on the next update's tasks, or else frees its memory for the learner.
    if config.rollout.overlap:
        metrics["staleness"] = staleness(groups, version)
    with run.phase("rollouts"):
        if config.rollout.overlap and update < config.updates:
            run.overlap.start(lambda: choose_tasks(run, drawn, config.rollout.tasks), version)
        else:
            run.rollouts.rest()
    metrics["rollout_seconds"] = time.monotonic() - started
    metrics["lr"] = learning_rate(config.learner, update, config.updates)

    # 3. Assign credit: the algorithm gives each step its advantage and its weight in the loss.
    credit_started = time.monotonic()
    with run.phase("credit"):
        samples = assign_credit(algorithm, context, groups)
        run.offloader.clear()
    metrics["credit_seconds"] = time.monotonic() - credit_started

    # 4. Learn.
    with run.phase("update"):
        run.checkpointer.prepare_rollback(takes_several_steps(config.learner))
        loss_metrics = run.learner.update(samples, metrics["lr"], f"{config.seed}/{update}", poll)
    if taken := loss_metrics.keys() & metrics.keys():
        raise InputError(f"The loss's metric {min(taken)!r} would replace the run's own. Rename it.")
    context.scorer.poll = no_poll  # the weights have changed, so the update must finish

    # 5. Advance the algorithm's state and the run's totals, and log.
    def log() -> None:
        if config.save.trajectories_every and update % config.save.trajectories_every == 0:
            write_groups(run.folder.trajectories(update), groups, credit=True)
        metrics["seconds"] = time.monotonic() - started
        run.folder.log(update, metrics)

    with run.phase("update"), run.checkpointer.completing_update():
        algorithm.after_update(groups)
        run.offloader.clear()
        totals.updates, totals.tasks_drawn = update, drawn
        totals.completions += completions_in(groups)
        metrics |= {**loss_metrics, **context.metrics, "completions": totals.completions}
        run.ranks.by_leader(log)
    if run.ranks.leads:
        run.display.update(update, config.updates, metrics)
    run.watchdog.check(update, metrics)


def choose_tasks(run: TrainingRun, drawn: int, count: int) -> list[Task]:
    """The algorithm's choice, given the `count` training tasks that follow the first `drawn`."""
    tasks = run.algorithm.choose_tasks(training_tasks(run.env, run.config.seed, drawn, count))
    run.offloader.clear()  # a model may have written hints
    if not tasks:
        raise InputError(f"{run.algorithm.name} chose no tasks for update {run.context.update}.")
    return tasks
