"""`hardware.compile`: torch.compile on norms and MLPs, whose elementwise kernels it fuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from agentgym.errors import InputError

# All layers share their class's graphs: one for each input's rank, precision and need of a gradient.
_MOST_GRAPHS = 64


@contextmanager
def compiled_layers(*models: Any, backend: Any = "inductor") -> Iterator[None]:
    """Run the text models' norms and MLPs compiled. Outside this they are as before, for the sampler.

    The backward pass must be inside too, as it reruns checkpointed layers.
    """
    from torch._dynamo import config, exc  # slow to import

    layers = [layer for model in models for layer in model.get_decoder().modules() if _is_compiled(layer)]
    for layer in layers:
        layer.forward = torch.compile(layer.forward, dynamic=True, backend=backend)
    try:
        with config.patch(recompile_limit=_MOST_GRAPHS):
            yield
    except exc.BackendCompilerFailed as error:
        cause = str(error.inner_exception).strip().partition("\n")[0]
        raise InputError(f"torch.compile failed: {cause} Train without hardware.compile.") from error
    finally:
        for layer in layers:
            del layer.forward


def _is_compiled(layer: nn.Module) -> bool:
    """torch's own norms are one kernel already. A layer whose `forward` was replaced is left alone."""
    kind = type(layer)
    named = kind.__name__.endswith(("Norm", "MLP"))
    return named and not kind.__module__.startswith("torch.") and "forward" not in vars(layer)
