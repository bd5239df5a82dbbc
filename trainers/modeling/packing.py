"""From samples to the micro-batches that the model runs."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.data.media import marked, marks
from trainers.data.records import Media, Step, Task, Tokens
from trainers.distributed.ranks import ALONE, Ranks
from trainers.modeling.prefix_tree import common_prefix, tree_paths

PerToken = float | Tensor  # one value for the whole step, or [tokens] for its reply

_KEYS_PER_TOKEN = 8  # attention copies each sequence's keys, even of a shared prefix, so those have a limit


@dataclass(frozen=True)
class Sample:
    """A step as an algorithm hands it to the learner."""

    step: Step
    advantage: PerToken
    weight: PerToken  # of each token in the loss; those of an update's fresh samples sum to 1
    replayed: bool = False  # sampled by earlier weights, so its ratio is to its stored log-probabilities
    extras: Mapping[str, PerToken] = field(default_factory=dict)  # for a loss, as `LossInputs.extras`
    task: Task | None = None  # whose rollout the step is in
    teacher_step: Step | None = None  # the same reply in the context that `Run.teacher` is to read it in


@dataclass
class PackedSequence:
    """A token sequence with its media marked, and the samples whose context and reply are a prefix of it."""

    tokens: Tokens
    samples: list[Sample] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)  # of the samples, in what `pack` was given


@dataclass(frozen=True)
class Batch:
    """One forward pass. In a shape, [tokens] is the reply tokens of `samples`, end to end.

    The model's inputs are made only when it runs, so an update holds one batch's pixels at a time.
    """

    samples: list[Sample]
    indices: list[int]  # of the samples, in what `pack` was given
    sequences: list[Tokens]
    tokens: int  # how many the model runs, prompts included
    positions: Tensor  # [tokens]: where in the flattened input the token before each lies
    targets: Tensor  # [tokens]
    allowed: list[Tokens | None]  # under constrained decoding, the choices at each token

    @cached_property
    def sampler_logprobs(self) -> Tensor:
        """[tokens], with 0 for a demonstrated token."""
        steps = [sample.step for sample in self.samples]
        logprobs = [logprob for step in steps for logprob in step.logprobs or (0.0,) * len(step.ids)]
        return torch.tensor(logprobs, device=self.targets.device)

    def per_token(self, values: Iterable[PerToken]) -> Tensor:
        """Spread a value for each sample over its tokens, as [tokens]."""
        flat: list[float] = []
        for value, sample in zip(values, self.samples, strict=True):
            count = len(sample.step.ids)
            if isinstance(value, Tensor) and value.shape not in ((), (1,), (count,)):
                raise InputError(f"A step of {count} tokens was given a tensor of shape {list(value.shape)}.")
            flat += value.expand(count).tolist() if isinstance(value, Tensor) else [value] * count
        return torch.tensor(flat, dtype=torch.float32, device=self.targets.device)


def pack(samples: Sequence[Sample]) -> list[PackedSequence]:
    """Merge steps that continue one another, so that an append-only episode is run as one sequence."""
    rows: list[PackedSequence] = []
    tokens = [marked(sample.step.context, sample.step.media) + sample.step.ids for sample in samples]
    # In descending order, a sequence comes right after those that extend it.
    for index, prefix in sorted(enumerate(tokens), key=lambda pair: pair[1], reverse=True):
        if not rows or rows[-1].tokens[: len(prefix)] != prefix:
            rows.append(PackedSequence(prefix))
        rows[-1].samples.append(samples[index])
        rows[-1].indices.append(index)
    return rows


def minibatches(samples: Sequence[Sample], count: int, rng: random.Random) -> list[list[PackedSequence]]:
    """The samples, packed, shuffled and dealt into at most `count` minibatches."""
    rows = pack(samples)
    rng.shuffle(rows)
    return [rows[start::count] for start in range(min(count, len(rows)))]


def minibatches_of_size(steps: Sequence[Step], size: int, rng: random.Random) -> list[list[int]]:
    """The steps' indices, shuffled and dealt evenly into the fewest minibatches of at most `size` sequences.

    A sequence is a step with those after it that extend it. Equal sequences each count, unlike in `pack`.
    """
    sequences: list[list[int]] = []
    before: Tokens = ()
    for index, step in enumerate(steps):
        if not before or step.context[: len(before)] != before:
            sequences.append([])
        sequences[-1].append(index)
        before = step.context + step.ids
    rng.shuffle(sequences)
    count = math.ceil(len(sequences) / size)
    return [list(chain(*sequences[start::count])) for start in range(count)]


def micro_batches(
    rows: Sequence[PackedSequence],
    token_budget: int,
    device: torch.device,
    as_trees: bool,
    ranks: Ranks = ALONE,
) -> list[Batch]:
    """This rank's share of `rows`, in batches of at most `token_budget` tokens. A longer row goes alone.

    With `as_trees`, a batch runs each shared prefix once. Otherwise its rows are padded to one length.
    """
    by_rank = _split(rows, token_budget, as_trees, ranks.size)
    examples = _media_examples(list(chain(*chain(*by_rank)))) if ranks.size > 1 else {}
    return _in_step(by_rank[ranks.rank], max(map(len, by_rank)), examples, device, as_trees)


def batches_beside(
    batch: Batch, rows: Sequence[PackedSequence], token_budget: int, as_trees: bool, ranks: Ranks
) -> list[Batch]:
    """`micro_batches` of rows that this rank alone has, for a second model to run beside `batch`."""
    (parts,), device = _split(rows, token_budget, as_trees, 1), batch.targets.device
    if not ranks.sharded:
        return _in_step(parts, len(parts), {}, device, as_trees)
    examples = _media_examples(list(map(PackedSequence, batch.sequences)))  # it has every rank's modalities
    return _in_step(parts, max(ranks.gather(len(parts))), examples, device, as_trees)


def _split(
    rows: Sequence[PackedSequence], token_budget: int, as_trees: bool, shares: int
) -> list[list[list[PackedSequence]]]:
    """For each share, the rows of each of its batches."""
    rows = sorted(rows, key=lambda row: row.tokens if as_trees else -len(row.tokens))
    split = _sharing_prefixes if as_trees else _of_like_length
    if not as_trees and any(marks(row.tokens) for row in rows):
        token_budget = 0  # processors differ in how they batch rows, so each goes alone
    return [list(split(share, token_budget)) for share in _even_shares(rows, shares)]


def _in_step(
    parts: list[list[PackedSequence]],
    count: int,
    examples: dict[str, Tokens],
    device: torch.device,
    as_trees: bool,
) -> list[Batch]:
    """`count` batches. Sharded passes are collective, so every rank must make as many as the busiest."""
    fillers = [[PackedSequence((0, 0))]] * (count - len(parts))
    return [_batch(_with_every_modality(part, examples), device, as_trees) for part in parts + fillers]


def _new_tokens(rows: list[PackedSequence]) -> list[int]:
    """How many of each row's tokens are not shared with the row before."""
    neighbours = pairwise([(), *(row.tokens for row in rows)])
    return [len(tokens) - common_prefix(before, tokens) for before, tokens in neighbours]


def _even_shares(rows: list[PackedSequence], count: int) -> list[list[PackedSequence]]:
    """Split the rows among `count` ranks by cost. Neighbours stay together, as they share prefixes."""
    if count == 1:
        return [rows]
    shares: list[list[PackedSequence]] = [[] for _ in range(count)]
    costs, spent = _new_tokens(rows), 0
    total = sum(costs) + 1
    for row, cost in zip(rows, costs, strict=True):
        shares[(spent + cost // 2) * count // total].append(row)
        spent += cost
    return shares


def _sharing_prefixes(rows: list[PackedSequence], token_budget: int) -> Iterator[list[PackedSequence]]:
    new, start = _new_tokens(rows), 0
    while start < len(rows):
        tokens = keys = len(rows[start].tokens)
        for end in range(start + 1, len(rows)):
            tokens, keys = tokens + new[end], keys + len(rows[end].tokens)
            if tokens > token_budget or keys > _KEYS_PER_TOKEN * token_budget:
                # A cut costs the prefix that is run again, so it falls where the least is shared.
                nearby = range(end, (start + end) // 2, -1)
                cut = min(nearby, key=lambda at: len(rows[at].tokens) - new[at])
                break
        else:
            cut = len(rows)
        yield rows[start:cut]
        start = cut


def _of_like_length(rows: list[PackedSequence], token_budget: int) -> Iterator[list[PackedSequence]]:
    chosen: list[PackedSequence] = []
    for row in rows:
        width = len(chosen[0].tokens) if chosen else 0
        # Padding is computed like any token, so a much shorter row starts a batch of its own.
        if chosen and (width * (len(chosen) + 1) > token_budget or len(row.tokens) < 0.75 * width - 16):
            yield chosen
            chosen = []
        chosen.append(row)
    if chosen:
        yield chosen


def _with_every_modality(batch: list[PackedSequence], examples: dict[str, Tokens]) -> list[PackedSequence]:
    """Append any missing modality, as all ranks must run each tower equally often. No real token sees it."""
    present = _media_examples(batch) if examples else {}
    added = dict.fromkeys(tokens for modality, tokens in examples.items() if modality not in present)
    if not added:
        return batch
    return [replace(batch[0], tokens=batch[0].tokens + sum(added, ()) + (0,)), *batch[1:]]


def _media_examples(rows: Sequence[PackedSequence]) -> dict[str, Tokens]:
    """For each modality in the rows, the tokens of its shortest image or clip."""
    found = [(media, row.tokens[at : at + media.length]) for row in rows for at, media in marks(row.tokens)]
    found.sort(key=lambda pair: -pair[0].length)
    return {modality: tokens for media, tokens in found for modality in _modalities(media)}


def _modalities(media: Media) -> list[str]:
    if not media.clip:
        return ["image"]
    return [modality for modality in ("frames", "audio") if len(getattr(media.clip, modality))]


def _batch(rows: list[PackedSequence], device: torch.device, as_tree: bool) -> Batch:
    sequences = [row.tokens[:-1] for row in rows]  # the last token predicts nothing
    if as_tree:
        paths = tree_paths(sequences)
    else:  # padding is on the right, where causal attention never looks, so no mask is needed
        width = len(sequences[0])
        sequences = [sequence + (0,) * (width - len(sequence)) for sequence in sequences]
        paths = list(np.arange(len(sequences) * width).reshape(-1, width))
    positions: list[int] = []
    for path, row in zip(paths, rows, strict=True):
        for sample in row.samples:
            start = len(sample.step.context) - 1
            positions += path[start : start + len(sample.step.ids)].tolist()
    samples = [sample for row in rows for sample in row.samples]
    steps = [sample.step for sample in samples]
    targets = [token for step in steps for token in step.ids]
    return Batch(
        samples=samples,
        indices=[index for row in rows for index in row.indices],
        sequences=sequences,
        tokens=1 + max(int(path[-1]) for path in paths),
        positions=torch.tensor(positions, dtype=torch.long, device=device),
        targets=torch.tensor(targets, dtype=torch.long, device=device),
        allowed=[tokens for step in steps for tokens in step.allowed or [None] * len(step.ids)],
    )
