"""Setting up a run: each part is built here, from its own settings."""

from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import asdict, replace
from functools import partial

from agentgym.common.files import atomic_folder
from agentgym.common.objects import in_memory
from agentgym.errors import InputError
from trainers.algorithms.base import Algorithm, create_algorithm
from trainers.algorithms.run import Run
from trainers.common.console import Display
from trainers.common.out_of_memory import explaining_memory
from trainers.common.signals import Poll
from trainers.config.model_objects import write_once
from trainers.config.resolving import to_toml
from trainers.config.same_code import source_hashes
from trainers.config.train_config import TrainConfig
from trainers.distributed.ranks import Ranks
from trainers.learner.learner import Learner
from trainers.modeling import models, offloading, vocabulary
from trainers.modeling.scorer import Scorer
from trainers.rewards.mixer import RewardMixer, check_environment
from trainers.rollout.collector import OnRound
from trainers.rollout.environments import check_data, data_hash
from trainers.rollout.tasks import training_tasks
from trainers.scratch import building as scratch
from trainers.storage.run_folder import RunFolder
from trainers.storage.wandb_copy import check_wandb
from trainers.training.advice import Advisor
from trainers.training.background_writer import background_writer
from trainers.training.checkpointing import Checkpointer, Totals
from trainers.training.health import Watchdog
from trainers.training.overlap import Overlap
from trainers.training.rollout_worker import Collectors
from trainers.training.rollouts import open_rollouts


class TrainingRun:
    """One rank's parts of a run, which `stack` closes. `begin` readies them for the loop."""

    def __init__(
        self, config: TrainConfig, folder: RunFolder, ranks: Ranks, display: Display, stack: ExitStack
    ) -> None:
        self.config, self.folder, self.ranks, self.display = config, folder, ranks, display
        say, temperature = display.say, config.sampling.temperature
        self.algorithm = algorithm = create_algorithm(config.algorithm)
        self.collectors = checked_collectors(config, stack, display)
        self.env = self.collectors.training.env
        if self.collectors.evaluates_on_training_tasks():
            say("Note: evaluation is on the training tasks. eval.split or eval.data sets others.")

        stack.enter_context(closing(folder))
        self.source = self._prepare_starting_model()
        load = partial(models.load_policy, self.source, config.hardware, ranks=ranks, vision=config.vision)
        self.policy = load(config.lora, config.seed)
        self.rollouts = open_rollouts(config, self.collectors, self.source, self.policy, say, stack)
        exact, repeatable = self.rollouts.exact, bool(self.env.metadata.get("instant"))
        offloads = config.hardware.offload and offloading.is_card(self.policy.device)
        movable = not (self.rollouts.shares_weights or ranks.sharded)
        self.offloader = offloader = offloading.Offloader(offloads, self.policy if movable else None)
        if offloads:
            self.rollouts.rest()  # vLLM starts awake
        reference = offloader.add(load()) if config.learner.kl and not config.lora.rank else None
        offloader.clear()
        loss = algorithm.token_losses if type(algorithm).token_losses is not Algorithm.token_losses else None
        self.learner = Learner(
            self.policy,
            config.learner,
            temperature,
            reference,
            exact,
            loss,
            compile=config.hardware.compile,
            repeatable_sampler=repeatable,
        )
        self.learner.optimizer.offloads = offloads

        encoder = self.policy.encoder(config.chat.reasoning)
        scorer = Scorer(self.policy, temperature, config.learner.micro_batch_tokens, exact and repeatable)
        self.context = Run(config, self.env, encoder, scorer, say, source=self.source, offloader=offloader)
        algorithm.start(self.context)
        offloader.clear()
        self.learner.teacher = self.context.teacher
        self.overlap = stack.enter_context(closing(Overlap(self.rollouts, self.context)))
        self.rewards = RewardMixer(config.active_rewards, config.hardware, self.env, encoder, ranks, say)
        stack.enter_context(closing(self.rewards))

        self.totals = Totals()
        optimizer = self.learner.optimizer
        # On a CPU the copy would take the memory, and the thread the cores, that training needs.
        in_background = config.save.background and offloading.is_card(self.policy.device)
        writer = stack.enter_context(background_writer(ranks)) if in_background else None
        self.checkpointer = Checkpointer(
            config.save, folder, ranks, optimizer, algorithm, self.totals, say, writer
        )
        advisor = Advisor(
            config.updates, config.rollout, config.sampling, config.learner, algorithm.needs_groups
        )
        self.watchdog = Watchdog(advisor if algorithm.compares_rollouts else None, say)

    def begin(self) -> None:
        """Lock the run folder, and go back to its last checkpoint if it has one."""
        config, say = self.config, self.display.say
        self._claim_folder()
        origin = {
            "model": models.fingerprint(self.policy),
            "data": data_hash(self.env),
            "sources": source_hashes(asdict(config)),
        }
        self.checkpointer.restore(origin, config.updates, config.rollout.tasks)
        self.offloader.clear()
        self.ranks.by_leader(self._rewind_folder)
        self.checkpointer.find_best()
        if weights := config.reward_weights:
            say(f"Reward: {' + '.join(f'{weight:g} {part}' for part, weight in weights.items())}")
        if self.policy.device.type == "cpu" and self.policy.model.num_parameters() > models.LARGE_FOR_A_CPU:
            say("Note: on a CPU a model of this size is slow. --config laptop keeps updates small.")

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Inside this, running out of memory gives an error that says what to change for that phase."""
        config = self.config
        shares_card = config.sampler == "vllm" and not (config.vllm.url or config.cluster.rollout_workers)
        return explaining_memory(name, shares_card)

    def progress_bar(self, activity: str, poll: Poll) -> OnRound:
        """A collector's callback, which shows how many episodes have ended and lets a signal stop them."""

        def on_round(done: int, total: int) -> None:
            poll()
            self.display.episodes(activity, done, total)

        return on_round

    def _prepare_starting_model(self) -> str:
        """Its name or folder. One that is an object, is new or gains tokens goes in the run folder."""
        config, start = self.config, self.folder.start
        if in_memory(config.model):
            self._claim_folder()
            self.ranks.by_leader(partial(write_once, config.model, start))
            config = replace(config, model=str(start))
        if config.model == "scratch":
            self._claim_folder()
            self.ranks.by_leader(self._build_scratch)
            return str(self.folder.scratch)
        adds_tokens = getattr(self.algorithm, "add_tokens", False)
        if adds_tokens and (tokens := vocabulary.tokens_to_add(config.model, config.vision, self.env)):
            self._claim_folder()
            self.ranks.by_leader(
                lambda: vocabulary.write_with_tokens(config.model, config.vision, tokens, config.seed, start)
            )
            self.display.say(f"Added {len(tokens)} action tokens. The run starts from {start}.")
            return str(start)
        return config.model

    def _build_scratch(self) -> None:
        if not self.folder.scratch.exists():
            tasks = training_tasks(self.env, self.config.seed, 0, scratch.SAMPLE_EPISODES)
            with atomic_folder(self.folder.scratch) as staging:
                scratch.build(self.collectors.training, tasks, self.config.scratch, self.config.seed, staging)

    def _claim_folder(self) -> None:
        def claim() -> None:
            self.folder.claim()
            if not self.folder.config.exists():
                self.folder.write_config(to_toml(self.config))

        self.ranks.by_leader(claim)
        if not all(self.ranks.gather(self.folder.config.exists())):
            raise InputError(f"Not every rank can see {self.folder.path}. Put --out on a shared file system.")

    def _rewind_folder(self) -> None:
        unfinished = not self.checkpointer.had_finished
        if unfinished:
            self.folder.mark_unfinished()
        self.folder.write_config(to_toml(self.config))
        self.folder.rewind(self.totals.updates, self.config.save.tensorboard and unfinished)
        self.watchdog.record(self.folder.read_metrics())


def checked_collectors(config: TrainConfig, stack: ExitStack, display: Display) -> Collectors:
    """Open the run's environments, and check that their files are whole and that they suit its settings."""
    check_wandb(config.save)
    collectors = Collectors.open(config, stack)
    for collector in filter(None, (collectors.training, collectors.evaluation)):
        check_data(collector.env, display.say, scored=collector is collectors.evaluation)
    check_environment(config.active_rewards, collectors.training.env, config.env, config.seed)
    if not config.save.keep_best:
        return collectors
    if not collectors.evaluation:
        raise InputError("save.keep_best chooses by evaluation, so eval.episodes cannot be 0.")
    splits = collectors.evaluation.env.metadata.get("splits") or {}
    if (split := collectors.eval_config.env_args.get("split")) and split == splits.get("test"):
        raise InputError(
            f"save.keep_best would choose a checkpoint on the test split, {split}. "
            "Give validation tasks with eval.split or eval.data."
        )
    return collectors
