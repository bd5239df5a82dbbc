"""A transformers causal model, run so that logits exist only where they are wanted."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from agentgym.errors import InputError
from trainers.data.media import marked
from trainers.data.records import Tokens
from trainers.distributed import sharding
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling.attention import ATTENTION, choose_attention_kernels, own_attention, shows_its_windows
from trainers.modeling.encoding import Encoder
from trainers.modeling.logits import chosen_logprobs, likeliest, logits_per_chunk, logprobs_at, tempered
from trainers.modeling.model_inputs import ModelInputs
from trainers.modeling.multimodal.vision import TRIAL_SIZE, Vision, noise
from trainers.modeling.packing import Batch, PackedSequence, micro_batches
from trainers.modeling.recomputing import recomputes, recomputing_elementwise
from trainers.modeling.shared_prefix import SharedPrefix
from trainers.modeling.upcasting import InFloat32
from trainers.modeling.weight_stream import WeightStream

Weights = dict[str, Tensor]
ReadLogits = Callable[[Tensor, slice], tuple[Tensor, ...]]

log = logging.getLogger(__name__)


def context_limit(config: Any) -> int | None:
    """The most tokens that a model takes, if its configuration says."""
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def stop_ids(generation_config: Any) -> list[int]:
    ends = getattr(generation_config, "eos_token_id", None)
    return [ends] if isinstance(ends, int) else ends or []


class _Root(torch.nn.Module):
    """The FSDP root. The output layer is gathered only during its forward pass, so `work` runs in that."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class Policy:
    """A model and its tokenizer, as the learner, the scorer and the torch sampler run them.

    Where `takes_layouts`, sequences are packed as a prefix tree. Other architectures get padded rows.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        dtype: torch.dtype = torch.float32,
        device: torch.device | None = None,
        ranks: Ranks = ALONE,
        vision: Vision | None = None,
    ) -> None:
        """Move the model to `device`. With sharded ranks, only this rank's shard moves."""
        self.model = model.eval()  # dropout would make the learner and the sampler disagree
        self.tokenizer = tokenizer
        self.dtype = dtype
        self.device: torch.device = device or model.device
        self.ranks = ranks
        self.vision = vision
        self.inputs = ModelInputs(model, vision, self.device)
        self.banned = torch.tensor(vision.banned, device=self.device) if vision else None  # never sampled
        self.max_context = context_limit(model.config)
        self._head = model.get_output_embeddings()
        self._root = _Root(model)
        self._one_token = torch.ones(1, 1, dtype=torch.long, device=self.device)
        self._prefix: SharedPrefix | None = None
        self._recomputes = recomputes(self.device.type, model.num_parameters())
        choose_attention_kernels(self.device)
        if ranks.sharded:
            sharding.shard(self._root, self.device, dtype, ranks)
        else:
            model.to(self.device)
        with torch.no_grad():
            self._head_is_last = self._root(self._probe_head)
            self.takes_layouts: bool = self._root(self._probe_attention)
            if not self.takes_layouts and dtype == torch.bfloat16:
                self.takes_layouts = self._root(self._probe_attention_in_float32)

    def encoder(self, reasoning: bool = False) -> Encoder:
        ends = stop_ids(getattr(self.model, "generation_config", None))
        return Encoder(self.tokenizer, ends, reasoning, self.vision)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def whole_weights(self, dtype: torch.dtype | None = None) -> Weights:
        """The trainable weights by name, as `dtype`. Shards are gathered on the CPU."""
        device = "cpu" if self.ranks.sharded else self.device
        return {name: weight.to(device) for name, weight in self.stream_weights(dtype).items()}

    def stream_weights(self, dtype: torch.dtype | None = None) -> WeightStream:
        """The trainable weights as `dtype`, on this device. If they are sharded, every rank must read all."""
        weights = {name: weight.detach() for name, weight in self.trainable().items()}
        specs = {name: (tuple(weight.shape), dtype or weight.dtype) for name, weight in weights.items()}
        # Casting comes first, so that half as many bytes are gathered.
        return WeightStream(specs, (sharding.whole(weights[name].to(specs[name][1])) for name in specs))

    @torch.no_grad()
    def load_weights(self, weights: Weights | WeightStream) -> None:
        parameters = dict(self.model.named_parameters())
        for name, weight in weights.items():
            parameters[name].copy_(sharding.placed_like(weight, parameters[name]))

    def batches(self, rows: Sequence[PackedSequence], token_budget: int) -> list[Batch]:
        batches = micro_batches(rows, token_budget, self.device, self.takes_layouts, self.ranks)
        self.inputs.expect([batch.sequences for batch in batches])
        return batches

    def running_batches(self) -> AbstractContextManager[None]:
        """Run batches inside this, and their backward pass too, as that reruns checkpointed layers."""
        return own_attention(self.model) if self.takes_layouts else nullcontext()

    @contextmanager
    def sharing(self, prefix: Tokens) -> Iterator[None]:
        """Passes with a gradient inside this skip `prefix`, whose own gradient is added at the end.

        The model must take layouts, and be neither sharded nor checkpointed.
        """
        inputs = self.inputs.as_tree([prefix])
        shared = inputs["token_layout"] = SharedPrefix(len(prefix), inputs["token_layout"])
        with self.running_batches():
            self._root(lambda: self._states_at(self._one_token[0, :0], **inputs))
            self._prefix = shared
            try:
                yield
            finally:
                self._prefix = None
            shared.backward()

    def logprobs(self, batch: Batch, temperature: float) -> tuple[Tensor, Tensor]:
        """The log-probabilities of a batch's sampled tokens and the entropies there, both [tokens]."""

        def read(logits: Tensor, part: slice) -> tuple[Tensor, ...]:
            return chosen_logprobs(logits, batch.targets[part], batch.allowed[part], temperature, self.banned)

        logprobs, entropy = self.read_logits(batch, read)
        return logprobs, entropy

    def top_logprobs(self, batch: Batch, temperature: float, count: int) -> tuple[Tensor, ...]:
        """`logprobs`, then the log-probabilities and ids of the likeliest tokens, both [tokens, count]."""

        def read(logits: Tensor, part: slice) -> tuple[Tensor, ...]:
            logits = tempered(logits, batch.allowed[part], temperature, self.banned)
            ids = likeliest(logits, count)
            return *chosen_logprobs(logits, batch.targets[part], (), 1.0), logprobs_at(logits, ids), ids

        return self.read_logits(batch, read)

    def read_logits(self, batch: Batch, read: ReadLogits) -> tuple[Tensor, ...]:
        """Apply `read` to the logits that predict the sampled tokens, chunk by chunk, and join its results.

        `read` takes a chunk's logits, [rows, vocab], and its slice of the batch's tokens.
        """
        with self.running_batches():
            return self._root(lambda: self._read_logits(batch, read))

    def read_states(self, batch: Batch, head: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `head` to the last hidden states, [tokens, hidden], that predict the sampled tokens."""
        with self.running_batches():
            return self._root(lambda: head(self._states_at(batch.positions, **self._inputs_of(batch))))

    def forward(self, **inputs: Any) -> Any:
        with self._autocast():
            return self.model(**{"use_cache": False, **inputs})

    def forward_through(self, replace: Callable[[Tensor], Tensor], **inputs: Any) -> Any:
        """`forward`, with the output layer's input, [batch, length, hidden], passed through `replace`."""
        with self._head.register_forward_pre_hook(lambda _, arguments: (replace(arguments[0]),)):
            return self.forward(**inputs)

    def logits_at(self, positions: Tensor, **inputs: Any) -> Tensor:
        """The logits, [positions, vocab], at these positions of the flattened batch."""
        output = self.forward_through(lambda hidden: hidden.flatten(0, 1)[positions][None], **inputs)
        return output.logits[0].float()

    def agree(self, found: Tensor, expected: Tensor) -> bool:
        """Whether two sets of logits differ by no more than rounding."""
        tolerance = 1e-4 if self.dtype == torch.float32 else 5e-2
        return bool((found - expected).norm() <= tolerance * expected.norm())

    def _read_logits(self, batch: Batch, read: ReadLogits) -> tuple[Tensor, ...]:
        def score(states: Tensor, part: slice) -> tuple[Tensor, ...]:
            return read(self._logits(states), part)

        inputs = self._inputs_of(batch)
        # Here each chunk would rerun the model, and sharded ranks must all run it equally often.
        if self.ranks.sharded and not self._head_is_last:
            return read(self.logits_at(batch.positions, **inputs), slice(None))
        skipped = 0
        if self._prefix and torch.is_grad_enabled():
            skipped, tree = self._prefix.length, inputs["token_layout"]
            inputs = self.inputs.of([(tree.pieces[0][0], skipped), *tree.pieces[1:]])
            inputs["token_layout"] = self._prefix.before(tree)
        hidden = self._states_at(batch.positions - skipped, **inputs)
        size = max(1, logits_per_chunk(self.device.type) // self._head.weight.shape[0])
        if len(hidden) <= size:
            return score(hidden, slice(None))
        # The backward pass recomputes each chunk's logits, so only one chunk's are in memory at a time.
        scored = [
            checkpoint(score, states, slice(index * size, (index + 1) * size), use_reentrant=False)
            for index, states in enumerate(hidden.split(size))
        ]
        return tuple(map(torch.cat, zip(*scored, strict=True)))

    def _inputs_of(self, batch: Batch) -> dict[str, Any]:
        return (self.inputs.as_tree if self.takes_layouts else self.inputs.as_rows)(batch.sequences)

    def _states_at(self, positions: Tensor, **inputs: Any) -> Tensor:
        """The output layer's input, [positions, hidden], at these positions of the flattened batch."""
        captured = []

        def capture(hidden: Tensor) -> Tensor:
            captured.append(hidden)
            return hidden[:1, :0]

        with recomputing_elementwise() if self._recomputes else nullcontext():
            self.forward_through(capture, **inputs)
        return captured[0].flatten(0, 1).index_select(0, positions)

    def _logits(self, hidden: Tensor) -> Tensor:  # from [tokens, hidden] to [tokens, vocab]
        if self._head_is_last:
            with self._autocast():
                return self._head(hidden).float()
        # The model scales or caps its logits. Run it on a dummy token, and swap in `hidden` at the head.
        laid_out = self.model.config.get_text_config()._attn_implementation == ATTENTION
        inputs = self.inputs.as_tree([(1,)]) if laid_out else {"input_ids": self._one_token}
        return self.forward_through(lambda _: hidden[None], **inputs).logits[0].float()

    def _probe_head(self) -> bool:
        """Whether the output layer's result is the model's logits, with nothing done after it."""
        hidden = self._states_at(self._one_token[0] - 1, input_ids=self._one_token)
        extreme = torch.linspace(-100, 100, hidden.shape[-1]).to(hidden)[None]
        self._head_is_last = False
        through_model = self._logits(extreme)
        self._head_is_last = True
        return torch.equal(through_model, self._logits(extreme))

    def _probe_attention(self) -> bool:
        """Whether sequences packed as a prefix tree get the same hidden states as they do unpacked."""
        texts = [(40, 41, 42, 43, 44, 45), (40, 41, 42, 43, 70, 69), (71, 50, 51, 52, 53, 54)]
        trials: list[Sequence[Tokens]] = [texts]
        if self.vision:
            image = self.vision.hold(noise(TRIAL_SIZE))
            trials.append([marked((72, *self.vision.image_tokens(TRIAL_SIZE), 55, 56), [image])])
        inputs = self.inputs.as_tree([sequence for trial in trials for sequence in trial])
        tree = inputs["token_layout"]
        expected = []
        for trial in trials:
            everywhere = torch.arange(len(trial) * len(trial[0]), device=self.device)
            try:
                expected.append(self._states_at(everywhere, **self.inputs.as_rows(trial)).float())
            except (ValueError, RuntimeError) as error:
                if not (self.vision and self.vision.options):
                    raise
                options = self.vision.options
                raise InputError(f"The model fails with vision.processor = {options}: {error}") from error
        in_tree = torch.tensor(np.concatenate(tree.paths), device=self.device)
        try:
            with own_attention(self.model):
                found = self._states_at(in_tree, **inputs)
        except Exception as error:  # an architecture that does not fit can fail in any way
            log.debug("This model takes no token layout: %r", error)
            return False
        pairs = zip(found.float().split(list(map(len, expected))), expected, strict=True)
        return all(self.agree(*pair) for pair in pairs) and shows_its_windows(self.model, tree.windows)

    def _probe_attention_in_float32(self) -> bool:
        """A deep model's rounding alone can fail the probe, and sampling would then be many times slower."""
        dtype, self.dtype = self.dtype, torch.float32
        try:
            with InFloat32():
                return self._probe_attention()
        except (RuntimeError, InputError) as error:
            log.debug("This model cannot be probed in float32: %r", error)
            return False
        finally:
            self.dtype = dtype

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.dtype != torch.bfloat16:
            return nullcontext()
        # A pass uses each weight once, and a CUDA graph cannot hold the cache of casts.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
