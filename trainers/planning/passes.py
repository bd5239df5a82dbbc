"""The bytes that a pass through a model holds besides its weights. `width` is 2 in bfloat16, or else 4."""

from dataclasses import dataclass

from trainers.modeling.logits import logits_per_chunk
from trainers.modeling.recomputing import recomputes
from trainers.planning.shapes import Shape, Stack


@dataclass(frozen=True)
class Load:
    """The most that one pass is given."""

    tokens: int
    keys: int  # attention gathers each sequence's keys, so a shared prefix counts once for each
    replies: int  # tokens that need logits
    media: int  # tokens that stand for images or sound


def saved_by_layer(stack: Stack, tokens: int, keys: int, width: int, adapter: bool, recomputes: bool) -> int:
    """What one layer keeps for the backward pass. `recomputes` is as in `modeling.recomputing`."""
    # A norm keeps its input in float32, and its result too if its own weight is trained.
    normalised = 2 * stack.hidden + (stack.queries + stack.keys) * stack.normalises_heads
    norms = normalised * (4 if adapter or recomputes else 8)
    # In float32 the projections of one input share it. In bfloat16 each keeps a cast of its own.
    inputs = (5 if width == 2 else 0 if recomputes and not adapter else 2) * stack.hidden
    mlp = (2 if recomputes else 4) * stack.mlp
    return tokens * (norms + width * (inputs + 3 * stack.queries + mlp)) + keys * width * 2 * stack.keys


def working(stack: Stack, tokens: int, keys: int, width: int) -> int:
    """What the layer that is running holds, with or without a gradient."""
    mlp, attention = 3 * stack.mlp * tokens, 4 * stack.queries * tokens + 2 * stack.keys * (tokens + keys)
    return 4 * 4 * stack.hidden * tokens + width * max(mlp, attention)


def forward(shape: Shape, load: Load, width: int) -> int:
    """The activations of a pass with no gradient."""
    return max(working(stack, tokens, keys, width) for stack, tokens, keys in _stacks(shape, load))


def backward(
    shape: Shape, load: Load, width: int, adapter: bool, checkpointing: bool, towers: bool, device_type: str
) -> int:
    """The activations of a pass with a gradient, which reaches the towers only with `towers`."""
    kept = rerun = 0
    lean = recomputes(device_type, shape.parameters) and not checkpointing
    for stack, tokens, keys in _stacks(shape, load)[: None if towers else 1]:
        layer = saved_by_layer(stack, tokens, keys, width, adapter, lean)
        kept += stack.layers * (4 * stack.hidden * tokens if checkpointing else layer)
        rerun = max(rerun, layer * checkpointing)
    return kept + rerun + forward(shape, load, width)


def logits(shape: Shape, rows: int, device_type: str, copies: int) -> int:
    """One chunk of logits, which are float32, and the tensors of its size that are made from it."""
    return 4 * copies * min(rows * shape.vocabulary, logits_per_chunk(device_type))


def kv_cache(shape: Shape, slots: int, length: int, width: int) -> int:
    return slots * -(-length // 64) * 64 * shape.text.layers * 2 * shape.text.keys * width


def _stacks(shape: Shape, load: Load) -> list[tuple[Stack, int, int]]:
    """The decoder and the costliest tower, each with its positions and keys. A token comes from one tower."""
    stacks = [(shape.text, load.tokens, load.keys)]
    if shape.towers:
        tower = max(shape.towers, key=lambda stack: stack.positions * stack.layers * stack.hidden)
        stacks.append((tower, load.media * tower.positions, load.media * tower.positions))
    return stacks
