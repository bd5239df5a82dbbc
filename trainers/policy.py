"""A transformers causal model, run so that logits exist only where they are wanted."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from trainers.encoding import Encoder
from trainers.records import Tokens

_LOGITS_PER_CHUNK = 2**25


def restrict(logits: Tensor, allowed: Sequence[Tokens | None]) -> Tensor:
    """Rule out all but each row's allowed tokens. Sampler and learner both call this."""
    if not any(allowed):
        return logits
    keep = torch.tensor([not tokens for tokens in allowed], device=logits.device)
    keep = keep[:, None].repeat(1, logits.shape[1])
    rows = [row for row, tokens in enumerate(allowed) for _ in tokens or ()]
    keep[rows, list(itertools.chain.from_iterable(tokens or () for tokens in allowed))] = True
    return logits.masked_fill(~keep, -torch.inf)


class Policy:
    def __init__(self, model: Any, tokenizer: Any, dtype: torch.dtype = torch.float32) -> None:
        self.model = model.eval()  # dropout would part the learner's probabilities from the sampler's
        self.tokenizer = tokenizer
        self.dtype = dtype
        self.device: torch.device = model.device
        self.max_context: int | None = getattr(
            model.config.get_text_config(), "max_position_embeddings", None
        )
        self._head = model.get_output_embeddings()
        self._one_token = torch.ones(1, 1, dtype=torch.long, device=self.device)
        self._head_is_last = self._probe_head()

    def encoder(self, reasoning: bool = False) -> Encoder:
        ends = getattr(getattr(self.model, "generation_config", None), "eos_token_id", None)
        return Encoder(self.tokenizer, [ends] if isinstance(ends, int) else ends or [], reasoning)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def forward(self, **inputs: Any) -> Any:
        with self._autocast():
            return self.model(**inputs)

    @contextmanager
    def head_input(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Change the hidden states on their way into the output layer, in any architecture."""
        hook = self._head.register_forward_pre_hook(lambda _, inputs: (replace(inputs[0]),))
        try:
            yield
        finally:
            hook.remove()

    def logits_at(self, positions: Tensor, **inputs: Any) -> Tensor:
        """Logits at these positions of the flattened batch."""
        with self.head_input(lambda hidden: hidden.flatten(0, 1)[positions][None]):
            return self.forward(**inputs).logits[0].float()

    def logprobs(
        self,
        ids: Tensor,
        positions: Tensor,
        targets: Tensor,
        allowed: Sequence[Tokens | None],
        temperature: float,
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities of the `targets` that follow `positions`, and the entropies there.

        Rows are padded on the right, where causal attention never looks, so no mask is needed.
        """
        hidden = self.states_at(positions, input_ids=ids, use_cache=False)
        return self.logprobs_of_states(hidden, targets, allowed, temperature)

    def states_at(self, positions: Tensor, **inputs: Any) -> Tensor:
        """What goes into the output layer at these positions of the flattened batch."""
        captured = []

        def capture(hidden: Tensor) -> Tensor:
            captured.append(hidden)
            return hidden[:1, :1]

        with self.head_input(capture):
            self.forward(**inputs)
        return captured[0].flatten(0, 1).index_select(0, positions)

    def logprobs_of_states(
        self, hidden: Tensor, targets: Tensor, allowed: Sequence[Tokens | None], temperature: float
    ) -> tuple[Tensor, Tensor]:
        def score(hidden: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            logprobs = (restrict(self._logits(hidden), allowed[part]) / temperature).log_softmax(-1)
            entropy = -(logprobs.detach().exp() * logprobs.detach().nan_to_num()).sum(-1)
            return logprobs.gather(-1, targets[part, None])[:, 0], entropy

        size = max(1, _LOGITS_PER_CHUNK // self._head.weight.shape[0])
        if len(targets) <= size:
            return score(hidden, slice(None))
        # Each chunk's logits are made again in the backward pass, so one chunk's exist at a time.
        parts = [slice(start, start + size) for start in range(0, len(targets), size)]
        scored = [checkpoint(score, hidden[part], part, use_reentrant=False) for part in parts]
        return torch.cat([each[0] for each in scored]), torch.cat([each[1] for each in scored])

    def _logits(self, hidden: Tensor) -> Tensor:
        if self._head_is_last:
            with self._autocast():
                return self._head(hidden).float()
        # The model scales or caps its logits, so let it: one throwaway token carries the states in.
        with self.head_input(lambda _: hidden[None]):
            output = self.forward(input_ids=self._one_token, use_cache=False)
        return output.logits[0].float()

    @torch.no_grad()
    def _probe_head(self) -> bool:
        """Whether the output layer's result is the model's logits, with nothing done after it."""
        hidden = self.states_at(self._one_token[0] - 1, input_ids=self._one_token, use_cache=False)
        loud = torch.linspace(-100, 100, hidden.shape[-1]).to(hidden)[None]
        self._head_is_last = False
        through_model = self._logits(loud)
        self._head_is_last = True
        return torch.equal(through_model, self._logits(loud))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)
