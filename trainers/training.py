"""The training loop: collect, give credit, learn, and keep the run folder whole."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from agentgym.errors import InputError
from agentgym.files import atomic_folder, write_atomic
from trainers import checkpoints, model_settings, models, scratch
from trainers.agents import ModelAgent
from trainers.algorithms.run import Run
from trainers.collector import Collector, make_chat
from trainers.config import TrainConfig, differences, resolve, to_toml
from trainers.display import Display, category_table, rate
from trainers.environments import data_hash, with_split
from trainers.errors import Interrupted, TrainingStopped
from trainers.evaluation import EvalConfig, refuse_if_no_prompt_fits, score, write_evaluation
from trainers.learner import Learner
from trainers.optimizer import learning_rate
from trainers.records import Group
from trainers.run_folder import RunFolder
from trainers.samplers.torch_sampler import TorchSampler
from trainers.scorer import Scorer
from trainers.settings import RolloutSettings
from trainers.signals import deferred_signals
from trainers.tasks import training_tasks
from trainers.trajectory_files import write_groups

_FLAT_UPDATES_BEFORE_WARNING = 3
_SKIPPED_UPDATES_BEFORE_STOP = 10
_LARGE_FOR_A_CPU = 50_000_000
_FREE_ON_RESUME = {"updates", "save", "hardware"}
_MEMORY_SETTINGS = {"micro_batch_tokens", "gradient_checkpointing", "max_logprob_gap"}


@dataclass(frozen=True)
class TrainResult:
    """Where the model is, and the first and last evaluations (None where one was not run)."""

    model: Path
    before: dict[str, Any] | None
    after: dict[str, Any] | None


def train(config: TrainConfig, out: str | Path, resume: bool = False, quiet: bool = False) -> TrainResult:
    """Run `config` in the folder `out`. With `resume`, go on from that folder's last checkpoint."""
    folder = RunFolder(Path(out).expanduser())
    folder.check_free(resume)
    if folder.config.exists():
        _check_same_run(config, folder)
    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(quiet)))
        run = _Run(config, folder, display, stack)
        with deferred_signals() as poll:
            return run.finish(poll)


class _Run:
    def __init__(self, config: TrainConfig, folder: RunFolder, display: Display, stack: ExitStack) -> None:
        self.config, self.folder, self.display = config, folder, display
        self.algorithm = replace(config.algorithm)  # its state belongs to this run
        self.done = self.saved = self.tasks_drawn = self.flat_updates = self.skipped_updates = 0

        train_args = with_split(config.env, config.env_args, "train")
        self.collector = stack.enter_context(closing(self._collector(train_args, config.rollout)))
        self.eval_config = _eval_config(config, self.collector.env.metadata.get("splits") or {})
        self.eval_collector = None
        if config.eval.episodes:
            try:
                self.eval_collector = stack.enter_context(closing(self._collector(self.eval_config.env_args)))
            except InputError as error:
                raise InputError(
                    f"{error} Set eval.split, or train without evaluation: --eval.episodes 0"
                ) from error
            hashes = {data_hash(each.env) for each in (self.collector, self.eval_collector)}
            if self.eval_config.env_args == train_args or (len(hashes) == 1 and None not in hashes):
                display.say("Note: evaluation is on the training tasks. eval.split or eval.data sets others.")

        stack.enter_context(closing(folder))
        if config.model == "scratch":
            self._claim_folder()
            self._build_scratch()
        source = str(folder.scratch) if config.model == "scratch" else config.model
        self.policy = models.load_policy(source, config.hardware, config.lora, config.seed)
        self.encoder = self.policy.encoder(config.chat.reasoning)
        self.sampler = TorchSampler(self.policy)
        self.learner = Learner(self.policy, config.learner, config.sampling.temperature)
        self.agent = self.algorithm.agent(ModelAgent(self.sampler, self.encoder, config.sampling))
        scorer = Scorer(self.policy, config.sampling.temperature, config.learner.micro_batch_tokens)
        self.run = Run(config, self.collector.env, self.encoder, scorer, display.say)
        self.algorithm.start(self.run)
        self._claim_folder()
        self.origin = self._origin()
        self._restore()
        if self.policy.device.type == "cpu" and self.policy.model.num_parameters() > _LARGE_FOR_A_CPU:
            display.say("Note: on a CPU a model of this size is slow. --config laptop keeps updates small.")

    def finish(self, poll: Callable[[], None]) -> TrainResult:
        config = self.config
        try:
            self._evaluate_if_due(poll)
            while self.done < config.updates:
                self._update(self.done + 1, poll)
                if self.done % config.save.checkpoint_every == 0 or self.done == config.updates:
                    self._checkpoint()
                self._evaluate_if_due(poll)
        except Interrupted:
            self._checkpoint()
            self.display.say(f"Stopped with {self.done} updates saved. Add --resume to go on.")
            raise
        self._export()
        before, after = self._evaluation(0), self._evaluation(self.done)
        if after:
            results = {"before": before, "after": after} if before else {"after": after}
            self.display.console.print(category_table(results))
            split = self.eval_config.env_args.get("split", "the listed tasks")
            for moment, result in results.items():
                self.display.say(f"Success on {split} {moment} training: {rate(result)}")
        self.display.say(f"The model is in {self.folder.model}")
        return TrainResult(self.folder.model, before, after)

    def _update(self, update: int, poll: Callable[[], None]) -> None:
        config, started = self.config, time.monotonic()
        self.run.update, self.run.metrics, self.run.scorer.poll = update, {}, poll
        groups, drawn = self._collect(poll)
        metrics = _rollout_metrics(groups, config.rollout.max_error_rate)
        metrics["rollout_seconds"] = time.monotonic() - started

        self.sampler.sync(self.done)  # frees the cache while the learner needs the memory
        metrics["lr"] = learning_rate(config.learner, update, config.updates)
        credit_started = time.monotonic()
        samples = self.algorithm.samples(groups)
        metrics["credit_seconds"] = time.monotonic() - credit_started
        metrics |= self.learner.update(samples, metrics["lr"], f"{config.seed}/{update}", poll)
        self.run.scorer.poll = lambda: None  # the weights have changed, so the update must finish
        self.algorithm.after_update(groups)
        self.sampler.sync(update)
        self.done, self.tasks_drawn = update, drawn
        metrics |= self.run.metrics

        if config.save.trajectories_every and update % config.save.trajectories_every == 0:
            write_groups(self.folder.trajectories(update), groups)
        metrics["seconds"] = time.monotonic() - started
        self.folder.log(update, metrics)
        self.display.update(update, config.updates, metrics)
        self._warn(metrics)

    def _collect(self, poll: Callable[[], None]) -> tuple[list[Group], int]:
        """The update's groups, and how many tasks the run has then drawn."""
        config, drawn = self.config, self.tasks_drawn
        groups: list[Group] = []
        while count := self.algorithm.more_tasks(groups) if groups else config.rollout.tasks:
            fresh = training_tasks(self.collector.env, config.seed, drawn, count)
            drawn += count
            tasks, watch = self.algorithm.choose_tasks(fresh), self._watch("rollouts", poll)
            if not tasks:
                raise InputError(f"{config.algorithm.name} chose no tasks for update {self.run.update}.")
            groups += self.collector.collect(self.agent, tasks, config.rollout.group_size, watch)
        return groups, drawn

    def _warn(self, metrics: dict[str, float]) -> None:
        self.skipped_updates = self.skipped_updates + 1 if metrics.get("skipped_steps") else 0
        if self.skipped_updates:
            self.display.say(
                f"Warning: update {self.done} met a reward or gradient that is not finite: skipped."
            )
        if self.skipped_updates >= _SKIPPED_UPDATES_BEFORE_STOP:
            raise TrainingStopped(
                f"{self.skipped_updates} updates in a row had non-finite rewards or gradients."
            )
        flat = (
            self.algorithm.compares_rollouts and metrics["flat_groups"] == 1 and metrics["success_rate"] < 1
        )
        self.flat_updates = self.flat_updates + 1 if flat else 0
        if self.flat_updates == min(_FLAT_UPDATES_BEFORE_WARNING, self.config.updates):
            self.display.say(
                f"Warning: for {self.flat_updates} updates no rollout beat another of its group, so "
                "there is little to learn from. Give the model a cold start with `agentgym train sft`."
            )

    def _evaluate_if_due(self, poll: Callable[[], None]) -> None:
        config, update = self.config, self.done
        due = update in (0, config.updates) or (config.eval.every and update % config.eval.every == 0)
        untrained = update == 0 and config.model == "scratch"
        if untrained or not (self.eval_collector and due) or self.folder.evaluation(update).exists():
            return
        agent = ModelAgent(self.sampler, self.encoder, self.eval_config.sampling)
        result = score(self.eval_config, self.eval_collector, agent, self._watch("evaluating", poll))
        self.sampler.sync(update)
        write_evaluation({**result, "update": update}, self.folder.evaluation(update))
        by_category = {name: each["success_rate"] for name, each in result["by_category"].items()}
        self.folder.plot("eval", update, {"success_rate": result["success_rate"], **by_category})
        self.display.say(f"Evaluation after {update} updates: {rate(result)}")

    def _evaluation(self, update: int) -> dict[str, Any] | None:
        path = self.folder.evaluation(update)
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None

    def _watch(self, activity: str, poll: Callable[[], None]) -> Callable[[int, int], None]:
        def on_round(done: int, total: int) -> None:
            poll()
            self.display.episodes(activity, done, total)

        return on_round

    def _collector(self, args: dict[str, Any], rollout: RolloutSettings | None = None) -> Collector:
        config = self.config
        make = partial(make_chat, config.env, args, config.chat, rollout)
        return Collector(make, config.hardware.live_episodes, rollout.max_steps if rollout else 0)

    def _claim_folder(self) -> None:
        self.folder.claim()
        if not self.folder.config.exists():
            write_atomic(self.folder.config, to_toml(self.config))

    def _build_scratch(self) -> None:
        if not self.folder.scratch.exists():
            tasks = training_tasks(self.collector.env, self.config.seed, 0, scratch.SAMPLE_EPISODES)
            with atomic_folder(self.folder.scratch) as staging:
                scratch.build(self.collector, tasks, self.config.scratch, self.config.seed, staging)

    def _origin(self) -> dict[str, Any]:
        return {"model": models.fingerprint(self.policy), "data": data_hash(self.collector.env)}

    def _restore(self) -> None:
        if checkpoint := checkpoints.load_latest(self.folder.checkpoints):
            for name, fingerprint in self.origin.items():
                if checkpoint.origin[name] != fingerprint:
                    raise InputError(
                        f"The {name} that this run started from has changed, so it cannot be resumed."
                    )
            if checkpoint.update > self.config.updates:
                raise InputError(
                    f"The run has had {checkpoint.update} updates, more than --updates asks for."
                )
            self.learner.optimizer.load_state(checkpoint.learner)
            self.algorithm.load_state(checkpoint.algorithm)
            self.done = self.saved = checkpoint.update
            self.tasks_drawn = checkpoint.tasks_drawn or self.done * self.config.rollout.tasks
            self.sampler.sync(self.done)
            self.display.say(f"Resuming after update {self.done}.")
        write_atomic(self.folder.config, to_toml(self.config))
        self.folder.rewind(self.done, self.config.save.tensorboard)

    def _checkpoint(self) -> None:
        if self.saved != self.done or not self.folder.checkpoints.exists():
            checkpoint = checkpoints.Checkpoint(
                self.done,
                self.learner.optimizer.state(),
                self.algorithm.state(),
                self.origin,
                self.tasks_drawn,
            )
            checkpoints.save(self.folder.checkpoints, checkpoint, self.config.save.keep_checkpoints)
            self.saved = self.done

    def _export(self) -> None:
        config = self.config
        targets = [(self.folder.adapter, models.save_adapter)] if config.lora.rank else []
        for target, save in (*targets, (self.folder.model, models.save_model)):
            with atomic_folder(target) as staging:
                save(self.policy, staging)
                model_settings.write(staging, config.model, config.chat, config.sampling)


def _eval_config(config: TrainConfig, splits: dict[str, str]) -> EvalConfig:
    args = {key: value for key, value in config.env_args.items() if key != "split"}
    if config.eval.data:
        args["data"] = config.eval.data
    elif "validation" in splits:
        args["split"] = splits["validation"]
    if config.eval.split:
        args["split"] = config.eval.split
    return EvalConfig(
        env=config.env,
        model=config.model,
        env_args=with_split(config.env, args, "validation"),
        limit=config.eval.episodes,
        chat=config.chat,
        sampling=replace(config.sampling, temperature=config.eval.temperature),
        hardware=config.hardware,
    )


def _rollout_metrics(groups: list[Group], max_error_rate: float) -> dict[str, float]:
    played = [each for group in groups for each in group.trajectories]
    errors = [each.error for each in played if each.error]
    if len(errors) > max_error_rate * len(played) or len(errors) == len(played):
        raise TrainingStopped(
            f"{len(errors)} of {len(played)} rollouts ended in an environment error, over the limit "
            f"rollout.max_error_rate = {max_error_rate}. The first: {errors[0]}"
        )
    scored = [each for each in played if not each.error]
    refuse_if_no_prompt_fits(scored)
    steps = [step for each in scored for step in each.steps]
    unaided = [each for each in scored if not each.task.hint] or scored
    return {
        "success_rate": fmean(each.success for each in unaided),
        "reward": fmean(each.reward for each in unaided),
        "episode_steps": len(steps) / len(scored),
        "reply_tokens": fmean(len(step.ids) for step in steps),
        "invalid_share": fmean(not step.valid for step in steps),
        "flat_groups": fmean(
            len({round(each.reward, 6) for each in group.survivors}) < 2 for group in groups
        ),
        "context_full": sum(each.ending == "context_full" for each in scored),
        "errors": len(errors),
        "grader_timeouts": sum(each.grader_timed_out for each in scored),
    }


def _check_same_run(config: TrainConfig, folder: RunFolder) -> None:
    changed = differences(resolve(config.algorithm.name, folder.config), config)
    names = [
        f"{section}.{key}" if key else section
        for section, value in changed.items()
        for key in (value if isinstance(value, dict) and value else [""])
        if section not in _FREE_ON_RESUME and key not in _MEMORY_SETTINGS
    ]
    if names:
        raise InputError(
            f"A resumed run keeps its settings, but these differ from {folder.config}: {', '.join(names)}."
        )
