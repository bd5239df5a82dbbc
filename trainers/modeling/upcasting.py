"""Running a bfloat16 model in float32, with one weight cast at a time."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TAKE_WEIGHTS = frozenset({"linear", "addmm", "matmul", "layer_norm", "conv1d", "conv2d", "conv3d"})


class InFloat32(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in _TAKE_WEIGHTS:
            args, kwargs = map(_upcast, args), {key: _upcast(value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        return _upcast(result) if name == "embedding" else result


def _upcast(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value
