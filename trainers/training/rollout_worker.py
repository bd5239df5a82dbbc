"""A rollout worker: the environments, the sampler and the agents with which one process plays episodes."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from agentgym.errors import InputError
from trainers.algorithms.base import create_algorithm
from trainers.config.eval_config import EvalConfig
from trainers.config.train_config import TrainConfig
from trainers.data.records import Task, Trajectory
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling import models
from trainers.modeling.policy import Policy
from trainers.modeling.weight_stream import WeightStream
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Agent, Collector, OnRound, open_collector
from trainers.rollout.environments import data_hash, with_member_splits, with_split
from trainers.rollout.mix import MIX, chats_in
from trainers.samplers.base import Sampler
from trainers.samplers.torch_backend.sampler import TorchSampler
from trainers.samplers.vllm_backend.opening import open_vllm

Job = list[tuple[Task, int]]  # rollouts for one process to play, each a task and an index in its group


@dataclass(frozen=True)
class Collectors:
    training: Collector
    evaluation: Collector | None
    eval_config: EvalConfig
    training_args: dict[str, Any]  # the environment's, with their split

    @classmethod
    def open(cls, config: TrainConfig, stack: ExitStack) -> "Collectors":
        args = with_split(config.env, config.env_args, "train")
        training = open_collector(config.env, args, config.chat, config.hardware, config.rollout)
        stack.enter_context(closing(training))
        eval_config = _eval_config(config, training.env.metadata.get("splits") or {})
        if not config.eval.episodes:
            return cls(training, None, eval_config, args)
        try:
            evaluation = open_collector(config.env, eval_config.env_args, config.chat, config.hardware)
        except InputError as error:
            raise InputError(
                f"{error} Set eval.split, or train without evaluation: --eval.episodes 0"
            ) from error
        return cls(training, stack.enter_context(closing(evaluation)), eval_config, args)

    def of(self, evaluating: bool) -> Collector:
        collector = self.evaluation if evaluating else self.training
        assert collector
        return collector

    def evaluates_on_training_tasks(self) -> bool:
        if not self.evaluation:
            return False
        arguments = [self.training_args, self.eval_config.env_args]
        pairs = [arguments]
        if self.eval_config.env == MIX:
            members = (with_member_splits(args).values() for args in arguments)
            pairs = [[trained.args, scored.args] for trained, scored in zip(*members, strict=False)]
        trained_on = {data_hash(chat) for chat in chats_in(self.training.env).values()} - {None}
        scored_on = {data_hash(chat) for chat in chats_in(self.evaluation.env).values()}
        return any(trained == scored for trained, scored in pairs) or bool(trained_on & scored_on)


@dataclass(frozen=True)
class RolloutWorker:
    collectors: Collectors
    sampler: Sampler
    training_agent: Agent
    evaluation_agent: Agent

    def play(self, jobs: Sequence[Job], evaluating: bool, on_round: OnRound) -> list[Trajectory]:
        agent = self.evaluation_agent if evaluating else self.training_agent
        return self.collectors.of(evaluating).play(agent, list(chain(*jobs)), on_round)

    def sync(self, version: int, weights: WeightStream | None) -> None:
        self.sampler.sync(version, weights)

    def rest(self) -> None:
        self.sampler.rest()


def open_worker(
    config: TrainConfig,
    collectors: Collectors,
    source: str,
    stack: ExitStack,
    policy: Policy | None = None,
    ranks: Ranks = ALONE,
    own_card: bool = False,
) -> RolloutWorker:
    """A worker that samples from the learner's `policy` if given, and else from its own copy of `source`."""
    if config.sampler == "vllm":
        settings = config.vllm, config.hardware, config.lora, config.vision, config.sampling.max_context
        sampler, encoder = open_vllm(source, *settings, config.chat.reasoning, ranks, own_card=own_card)
    else:
        lora = config.lora if config.lora.rank else None
        policy = policy or models.load_policy(source, config.hardware, lora, vision=config.vision)
        sampler = TorchSampler(policy, config.hardware.cuda_graphs, slots=config.hardware.sampler_slots)
        encoder = policy.encoder(config.chat.reasoning)
    stack.enter_context(closing(sampler))
    training_agent = create_algorithm(config.algorithm).agent(ModelAgent(sampler, encoder, config.sampling))
    evaluation_agent = ModelAgent(sampler, encoder, collectors.eval_config.sampling)
    return RolloutWorker(collectors, sampler, training_agent, evaluation_agent)


def _eval_config(config: TrainConfig, splits: dict[str, str]) -> EvalConfig:
    args = {key: value for key, value in config.env_args.items() if key != "split"}
    if config.eval.data:
        args["data"] = config.eval.data
    elif "validation" in splits:
        args["split"] = splits["validation"]
    if config.eval.split:
        args["split"] = config.eval.split
    if config.eval.data or config.eval.env_args:  # these may have other splits than the training data
        args = with_split(config.env, args | config.eval.env_args, "validation")
    return EvalConfig(
        env=config.env,
        model=config.model,
        sampler=config.sampler,
        vllm=config.vllm,
        env_args=args,
        limit=config.eval.episodes,
        chat=config.chat,
        sampling=replace(config.sampling, temperature=config.eval.temperature),
        hardware=config.hardware,
        vision=config.vision,
        repeats=config.eval.repeats,
    )
