"""What one run holds in each phase of an update, in bytes, when every sequence is as long as it may be."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agentgym.errors import InputError
from trainers.algorithms.avatar import Avatar
from trainers.algorithms.distill import Distill
from trainers.algorithms.oppo import Oppo
from trainers.algorithms.ppo import Ppo
from trainers.algorithms.sdpo import Sdpo
from trainers.algorithms.stepopsd import StepOpsd
from trainers.algorithms.teaching import Distillation
from trainers.config.reward_settings import EXPERT
from trainers.config.settings import LoraSettings
from trainers.config.train_config import TrainConfig
from trainers.learner.optimizer import MUON_TEMPORARIES, takes_several_steps
from trainers.modeling.scorer import NO_GRAD_BUDGET_SCALE
from trainers.planning import passes
from trainers.planning.passes import Load
from trainers.planning.shapes import Shape
from trainers.samplers.torch_backend.prefill import prefill_tokens

Parts = dict[str, float]
ReadShape = Callable[[str, LoraSettings, bool], Shape]

GB = 1e9
# These depend on the lengths that the data really has. A run needs the other parts whatever its data.
BY_LENGTH = ("activations", "fragmentation", "logits", "KV cache", "casts", "workspace")

_PROCESS = 0.65 * GB  # Python with torch, transformers and a tokenizer
# The gaps that malloc leaves between activations, as a share of them. Fitted to SmolLM2-135M under glibc.
_GAPS, _GAPS_WITH_ADAPTER = 0.5, 1.5
_PROCESS_WITH_CUDA = 3 * GB
_CUDA = 1 * GB  # on the card: the context, cuBLAS's workspace and CUDA graphs. As much again for NCCL
_VLLM_ASLEEP = 1.5 * GB  # its own context and graphs
_ONE_STEP = {f"agentgym/{name}-v0" for name in ("Code", "Math", "Prompts", "Reasoning", "VideoQA")}


@dataclass(frozen=True)
class Machine:
    """`cards` of `memory` bytes each. On a CPU, a card stands for a machine."""

    device: str  # cpu or cuda
    cards: int
    memory: float
    bfloat16: bool = True  # whether hardware.dtype = auto would choose it on a card


class Budget:
    """The memory of the busiest card, which is the first rank's."""

    def __init__(self, config: TrainConfig, machine: Machine, read_shape: ReadShape) -> None:
        self.config, self.machine, self._read_shape = config, machine, read_shape
        hardware, cluster, on_card = config.hardware, config.cluster, machine.device == "cuda"
        self.shape = shape = read_shape(config.model, config.lora, config.vision.frozen)
        self.ranks = cluster.learner_ranks or machine.cards - cluster.rollout_workers
        if not 1 <= self.ranks <= machine.cards - cluster.rollout_workers:
            needed = max(self.ranks, 1) + cluster.rollout_workers
            raise InputError(f"The [cluster] settings take {needed} cards, and there are {machine.cards}.")
        self.shards = min(hardware.shard_size or self.ranks, self.ranks)
        if self.ranks % self.shards:
            raise InputError(f"hardware.shard_size must divide the learner's {self.ranks} ranks.")
        self.processes = config.local_processes if self.ranks == 1 else 1  # they share the card
        self.offloads = on_card and hardware.offload
        half = hardware.dtype == "bfloat16" or (hardware.dtype == "auto" and on_card and machine.bfloat16)
        self.width = 2 if half else 4
        self.adapter = bool(config.lora.rank)
        self.context = min(config.sampling.max_context, shape.max_context or config.sampling.max_context)
        self.reply = min(config.sampling.max_new_tokens, self.context - 1)

        self.trained = 4 * sum(shape.trained) / self.shards
        self.weights = (
            self._frozen(shape) + self.trained if self.adapter else 4 * shape.parameters / self.shards
        )
        self.muon = shape.matrices if config.learner.optimizer == "muon" else ()
        self.moments = 2 * self.trained - 4 * sum(self.muon) / self.shards
        self.samples_here = not (cluster.rollout_workers or config.vllm.url)
        self.vllm = self.samples_here and config.sampler == "vllm"
        takes_turns = self.samples_here and config.sampler == "torch" and not config.rollout.overlap
        self.shares_weights = takes_turns and self.ranks == 1 and (self.adapter or not half)
        self.teacher, self.judge, self.hints = self._other_shapes()
        self.others = self._other_models()

    def phases(self) -> dict[str, Parts]:
        config, algorithm = self.config, self.config.algorithm
        loaded = max(self.others, key=self.others.__getitem__, default="")
        phases = {"loading": self._phase(self._fetched(loaded, alone=self._policy_leaves))}
        if self.vllm:  # it starts awake, and then sleeps while the other models are loaded
            phases["loading"] = _larger(phases["loading"], self._phase({}, sampling=True))
        if self.hints:
            cache = passes.kv_cache(self.hints, 1, self.context, self.width)
            asking = self._scoring(self.hints, self.context, 1) | {"KV cache": cache}
            phases["hints"] = self._phase(self._fetched("hint model") | asking)
        judging = self._scoring(self.judge, 8192, 64) if self.judge else {}
        phases["rollouts"] = self._phase(judging, sampling=True)
        if credit := self._credit():
            phases["credit"] = self._phase(credit)
        taught = isinstance(algorithm, Distillation) and bool(algorithm.top_k) and "teacher" in self.others
        beside = self._fetched("reference") | (self._fetched("teacher") if taught else {})
        phases["update"] = self._phase(beside | _larger(self._backward(5 if taught else 3), self._step()))
        if "critic" in self.others:
            phases["critic"] = self._phase(self._fetched("critic") | _larger(self._backward(0), self._step()))
        phases["saving"] = self._phase({"workspace": 4 * max(self.shape.tensors)})
        if config.cluster.rollout_workers:
            phases["rollout worker"] = {
                "runtime": self._runtime(),
                **self._sampler(awake=True, own_card=True),
            }
        return phases

    def host(self) -> Parts:
        """What the ranks keep on their host at most, if all are on one machine. Nothing for a CPU run."""
        if self.machine.device == "cpu":
            return {}
        parts = {"runtime": _PROCESS_WITH_CUDA * (1 + self.vllm)}
        if self.offloads:
            parts |= {name: self._pinned(name, size) for name, size in self._idle().items()}
            parts["weights"] = self._pinned("weights", self.weights) * self._policy_leaves
        if self.vllm and self.config.vllm.sleep and (self.adapter or self.config.vision.frozen):
            parts["vLLM"] = self.width * self.shape.parameters
        # A model is loaded whole by each rank. Saving copies the weights, and the state that is on the card.
        loading = self.shards * max(self.weights, self.others.get("teacher", 0))
        parts["loading or saving"] = max(loading, self.trained + self.moments * (not self.offloads))
        parts["rollback copy"] = self._rollback()
        return {name: size * self.ranks * self.processes for name, size in parts.items() if size}

    def vllm_shortfall(self) -> float:
        """By how much an engine's share is too small for its weights and one sequence."""
        if self.config.sampler != "vllm" or self.config.vllm.url or self.machine.device == "cpu":
            return 0.0
        share = self._vllm_share(own_card=not self.samples_here)
        return max(self.vllm_need() - share, 0.0)

    def vllm_need(self) -> float:
        running = passes.forward(self.shape, self._prefill(), self.width) + self._sampled_logits()
        cache = passes.kv_cache(self.shape, 1, self.context, self.width)
        return self.width * self.shape.parameters + cache + running

    def _phase(self, own: Parts, sampling: bool = False) -> Parts:
        """A phase's `own` parts, with all that stays on the card."""
        parts = {"runtime": self._runtime(), "weights": self.weights}
        parts |= {} if self.offloads else self._idle()
        parts["judge"] = self.width * self.judge.parameters if self.judge else 0
        if self.machine.device == "cpu":
            parts["rollback copy"] = self._rollback()
        if self.samples_here:
            parts |= self._sampler(sampling or self.config.rollout.overlap)
        for name, size in own.items():
            parts[name] = parts.get(name, 0) + size
        return {name: size * self.processes for name, size in parts.items() if size}

    def _runtime(self) -> float:
        return _PROCESS if self.machine.device == "cpu" else _CUDA * (1 + (self.ranks > 1))

    def _idle(self) -> Parts:
        """What hardware.offload keeps on the host."""
        critic = {"critic's optimiser state": self.moments} if "critic" in self.others else {}
        return {"optimiser state": self.moments, **critic, **self.others}

    def _fetched(self, name: str, alone: bool = False) -> Parts:
        """The model `name`, if it comes to the card for a phase. With `alone`, the policy makes room."""
        if not (self.offloads and name in self.others):
            return {}
        if name == "teacher" and isinstance(self.config.algorithm, StepOpsd):
            return {}  # it changes places with the policy's weights, one tensor at a time
        return {name: self.others[name], "weights": -self.weights * alone}

    @property
    def _policy_leaves(self) -> bool:
        """Whether the policy leaves the card while OPPO's teacher is on it."""
        oracle = isinstance(self.config.algorithm, Oppo) and self.teacher is not None
        return self.offloads and oracle and self.ranks == 1 and not self.shares_weights

    def _other_shapes(self) -> tuple[Shape | None, Shape | None, Shape | None]:
        """Of the teacher, the judge and the model that writes hints, where they are models of their own."""
        algorithm, rewards = self.config.algorithm, self.config.active_rewards
        taught = isinstance(algorithm, Oppo) or (isinstance(algorithm, Distill) and algorithm.grpo_share < 1)
        teacher = vars(algorithm)["teacher"] if taught else ""
        if taught and isinstance(algorithm, Distill) and not teacher:
            raise InputError("distill needs a model to learn from. Give --algorithm.teacher.")
        judged = rewards.judge and rewards.judge_model != EXPERT and not rewards.judge_url
        hints = algorithm.hints if isinstance(algorithm, Avatar) and not algorithm.hint_url else ""

        def read(name: str, wanted: object) -> Shape | None:
            return self._read_shape(name, LoraSettings(), False) if wanted else None

        hinting = hints.startswith("model:")
        return (
            read(teacher, teacher),
            read(rewards.judge_model, judged),
            read(hints[len("model:") :], hinting),
        )

    def _other_models(self) -> Parts:
        algorithm, others = self.config.algorithm, {}
        if self.config.learner.kl and not self.adapter:
            others["reference"] = self._frozen(self.shape)
        if self.teacher:
            others["teacher"] = self._frozen(self.teacher)
        elif isinstance(algorithm, StepOpsd) and algorithm.mix:
            others["teacher"] = self.trained
        elif isinstance(algorithm, Sdpo) and algorithm.grpo_share < 1:
            others["teacher"] = self.weights if self.ranks > 1 else self.trained
        elif isinstance(algorithm, Ppo):
            others["critic"] = self.weights
        if self.hints:
            others["hint model"] = self.width * self.hints.parameters  # the first rank has all of it
        return others

    def _frozen(self, shape: Shape) -> float:
        return self.width * shape.parameters / self.shards

    def _sampler(self, awake: bool, own_card: bool = False) -> Parts:
        config, shape = self.config, self.shape
        if config.sampler == "vllm":
            if self.machine.device == "cpu":
                return {"vLLM": self.vllm_need() + _PROCESS}
            if not awake and config.vllm.sleep:
                return {"vLLM": _VLLM_ASLEEP}
            return {"vLLM": self._vllm_share(own_card), "workspace": self.width * max(shape.trained)}
        copy = self.width * shape.parameters + 4 * sum(shape.trained) * self.adapter
        parts: Parts = {} if self.shares_weights else {"sampler's weights": copy}
        if not awake:
            return parts
        cache = passes.kv_cache(shape, self.slots(), self.context, self.width)
        running = passes.forward(shape, self._prefill(), self.width)
        # While the cache grows, one of its tensors exists twice.
        growing = cache / (2 * shape.text.layers)
        return parts | {"KV cache": cache, "activations": running + growing, "logits": self._sampled_logits()}

    def _vllm_share(self, own_card: bool) -> float:
        return self.config.vllm.share_of_card(own_card) * self.machine.memory

    def slots(self) -> int:
        config = self.config
        sampled = config.rollout.tasks * config.rollout.group_size * config.algorithm.compares_rollouts
        episodes = max(sampled, config.eval.episodes * config.eval.repeats)
        players = 1 if config.cluster.rollout_workers else self.ranks * self.processes
        return min(config.hardware.sampler_slots, math.ceil(episodes / players))

    def _prefill(self) -> Load:
        prompt = self.context - self.reply
        tokens = min(max(prefill_tokens(self.machine.device), self.context), self.slots() * prompt)
        return Load(tokens, 0, 0, tokens)

    def _sampled_logits(self) -> float:
        return 4 * 4 * self.slots() * self.shape.vocabulary

    def load(self, budget: int, halved: bool = False) -> Load:
        """A pass of at most `budget` tokens, or one whole sequence. A small update may not fill it."""
        config, context, reply = self.config, self.context, self.reply
        tasks, group = config.rollout.tasks, config.rollout.group_size
        if halved and config.algorithm.compares_rollouts and not takes_several_steps(config.learner):
            tasks = math.ceil(tasks / 2)  # the learner runs the two halves of a minibatch apart
        tokens = max(budget, context)
        default = config.env in _ONE_STEP and not any(map(config.env_args.get, ("python", "tools")))
        steps = config.rollout.max_steps or config.env_args.get("max_steps") or int(default)
        if steps == 1 and config.algorithm.compares_rollouts:
            of_group = context + (group - 1) * reply  # a group's prompt is run once
            tokens = min(tokens, tasks * of_group)
            rows = min(math.ceil(tokens / of_group) * group, 1 + (tokens - context) // reply)
            return Load(tokens, max(tokens, min(rows * context, 8 * budget)), rows * reply, tokens - reply)
        if config.chat.history == "full":
            tokens = min(tokens, tasks * group * context)
        return Load(tokens, 2 * tokens, tokens, tokens)

    def _scoring(self, shape: Shape, budget: int, replies: float = math.inf) -> Parts:
        load = self.load(budget)
        rows = int(min(load.replies, replies))
        running = passes.forward(shape, load, self.width)
        return {"activations": running, "logits": passes.logits(shape, rows, self.machine.device, 3)}

    def _credit(self) -> Parts:
        algorithm, budget = self.config.algorithm, self.config.learner.micro_batch_tokens
        if isinstance(algorithm, Ppo):
            return self._fetched("critic") | self._scoring(self.shape, budget, 0) | self._gathered(self.shape)
        by_token = isinstance(algorithm, Distillation) and not algorithm.top_k
        taught = (by_token or isinstance(algorithm, StepOpsd)) and "teacher" in self.others
        if not (taught or isinstance(algorithm, Oppo)):
            return {}
        shape = self.teacher or self.shape
        parts = self._fetched("teacher", self._policy_leaves) | self._gathered(shape)
        if isinstance(algorithm, StepOpsd):
            parts["workspace"] = 4 * max(shape.trained) / self.shards
        return parts | self._scoring(shape, NO_GRAD_BUDGET_SCALE * budget)

    def _backward(self, copies_of_logits: int) -> Parts:
        shape, learner, width = self.shape, self.config.learner, self.width
        load, checkpointing = self.load(learner.micro_batch_tokens, True), learner.gradient_checkpointing
        towers = not self.config.vision.frozen
        parts = {
            "gradients": self.trained,
            "activations": passes.backward(
                shape, load, width, self.adapter, checkpointing, towers, self.machine.device
            ),
            "logits": passes.logits(shape, load.replies, self.machine.device, copies_of_logits),
            **self._gathered(shape, with_gradients=not self.adapter),
        }
        if self.machine.device == "cpu":
            parts["fragmentation"] = parts["activations"] * (_GAPS_WITH_ADAPTER if self.adapter else _GAPS)
        head = shape.vocabulary * shape.text.hidden
        # Each pass makes a gradient of the embedding's size, unless all of it can be added in place.
        if not (self.adapter or (self.machine.device == "cpu" and width == 4 and self.ranks == 1)):
            parts["workspace"] = 4 * head
        if width == 2 and not self.adapter and self.ranks == 1:
            layers = shape.text.layer_parameters if checkpointing else shape.parameters
            parts["casts"] = 2 * (layers + 2 * head)
        return parts

    def _step(self) -> Parts:
        """The optimiser's step, when the activations are gone."""
        moments = 2 * 4 * max(self.shape.trained) / self.shards * self.offloads
        averaging = 3 * self.trained * (self.processes > 1)
        return {
            "gradients": self.trained,
            "workspace": max(moments, averaging) + MUON_TEMPORARIES * 4 * max([0, *self.muon]),
        }

    def _gathered(self, shape: Shape, with_gradients: bool = False) -> Parts:
        """FSDP2 holds the embeddings and two layers whole, and reduces their gradients in float32."""
        if self.ranks == 1:
            return {}
        in_layers = sum(stack.layers * stack.layer_parameters for stack in (shape.text, *shape.towers))
        whole = max(shape.parameters - in_layers, 0) + 2 * shape.text.layer_parameters
        return {"workspace (FSDP2)": whole * (self.width + 4 if with_gradients else 2 * self.width)}

    def _rollback(self) -> float:
        """The copy of the last finished update, which is kept in case memory runs out."""
        if self.ranks > 1 or 1 in (self.config.save.checkpoint_every, self.config.updates):
            return 0.0
        copies = 2 if "critic" in self.others else takes_several_steps(self.config.learner)
        return copies * (self.trained + self.moments)

    def _pinned(self, name: str, size: float) -> float:
        """torch rounds each block of pinned memory up to a power of 2."""
        shape = {"teacher": self.teacher, "hint model": self.hints}.get(name) or self.shape
        if name == "hint model":
            size /= self.ranks  # only the first rank has it
        return size * sum(1 << (count - 1).bit_length() for count in shape.tensors) / shape.parameters


def total(parts: Parts, without: Iterable[str] = ()) -> float:
    return sum(size for name, size in parts.items() if not name.startswith(tuple(without)))


def _larger(first: Parts, second: Parts) -> Parts:
    return max(first, second, key=total)
