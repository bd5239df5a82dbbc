"""From scored steps to the batches that the model runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trainers.records import Step, Tokens

PerToken = float | Tensor  # one value for the whole step, or one for each sampled token


@dataclass(frozen=True)
class Sample:
    """A step as an algorithm hands it to the learner. The token weights of fresh samples sum to 1."""

    step: Step
    advantage: PerToken
    weight: PerToken
    replayed: bool = False  # sampled by earlier weights, so its ratio is to its stored log-probabilities


@dataclass
class Row:
    """A token sequence, and the samples whose context and reply are a prefix of it."""

    tokens: Tokens
    samples: list[Sample]


@dataclass(frozen=True)
class Batch:
    """`ids` is [rows, length]. The other fields have an entry for each sampled token."""

    ids: Tensor
    positions: Tensor  # in the flattened `ids`, of the token before
    targets: Tensor
    allowed: list[Tokens | None]
    advantages: Tensor
    weights: Tensor
    sampler_logprobs: Tensor | None
    replayed: Tensor


def pack(samples: Sequence[Sample]) -> list[Row]:
    """Merge steps that continue one another, so that an append-only episode is run as one sequence."""
    rows: list[Row] = []
    sequences = [(sample.step.context + sample.step.ids, sample) for sample in samples]
    # In descending order, a sequence comes right after those that extend it.
    for tokens, sample in sorted(sequences, key=lambda pair: pair[0], reverse=True):
        last = rows[-1] if rows else None
        if last and last.tokens[: len(tokens)] == tokens and _same_media(last.samples[0].step, sample.step):
            last.samples.append(sample)
        else:
            rows.append(Row(tokens, [sample]))
    return rows


def micro_batches(rows: Sequence[Row], token_budget: int, device: torch.device) -> Iterator[Batch]:
    """Rows of like length, as many as fit the budget with their padding. A longer row goes alone."""
    chosen: list[Row] = []
    for row in sorted(rows, key=lambda row: -len(row.tokens)):
        width = len(chosen[0].tokens) if chosen else 0
        # Padding is computed like any token, so a much shorter row starts a batch of its own.
        if chosen and (width * (len(chosen) + 1) > token_budget or len(row.tokens) < 0.75 * width - 16):
            yield _batch(chosen, device)
            chosen = []
        chosen.append(row)
    if chosen:
        yield _batch(chosen, device)


def _same_media(longer: Step, shorter: Step) -> bool:
    return longer.media[: len(shorter.media)] == shorter.media


def _batch(rows: list[Row], device: torch.device) -> Batch:
    width = len(rows[0].tokens) - 1  # the last token predicts nothing
    positions: list[int] = []
    for index, row in enumerate(rows):
        for sample in row.samples:
            start = index * width + len(sample.step.context) - 1
            positions += range(start, start + len(sample.step.ids))
    samples = [sample for row in rows for sample in row.samples]
    steps = [sample.step for sample in samples]

    def per_token(values: list[PerToken]) -> Tensor:
        flat: list[float] = []
        for value, step in zip(values, steps, strict=True):
            count = len(step.ids)
            flat += value.expand(count).tolist() if isinstance(value, Tensor) else [value] * count
        return torch.tensor(flat, dtype=torch.float32, device=device)

    sampled = all(step.logprobs is not None for step in steps)
    logprobs = [logprob for step in steps for logprob in step.logprobs or ()]
    return Batch(
        ids=torch.tensor([(row.tokens + (0,) * width)[:width] for row in rows], device=device),
        positions=torch.tensor(positions, device=device),
        targets=torch.tensor([token for step in steps for token in step.ids], device=device),
        allowed=[tokens for step in steps for tokens in step.allowed or [None] * len(step.ids)],
        advantages=per_token([sample.advantage for sample in samples]),
        weights=per_token([sample.weight for sample in samples]),
        sampler_logprobs=torch.tensor(logprobs, device=device) if sampled else None,
        replayed=per_token([sample.replayed for sample in samples]).bool(),
    )
