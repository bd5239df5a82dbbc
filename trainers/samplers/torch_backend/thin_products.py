"""Computing large linear layers as `W x'`, when a CPU decodes a small batch.

With few rows, BLAS spends most of the usual `x W'` repacking the weight, which `W x'` reads in place.
"""

from functools import partial

import torch
from torch import Tensor, nn

from trainers.modeling.policy import Policy

_THIN_ROWS = range(4, 65)
_LARGE_WEIGHT = 2**16
_PADDED_WEIGHT = 2**18  # a smaller model's time goes to Python, so it is spared the extra call
# BLAS is fastest on 4 rows or a multiple of 8: 15 rows take longer than 16.
_PADDED_ROWS = {rows: -(-rows // 8) * 8 for rows in range(6, 64) if rows % 8} | {2: 4, 3: 4}


class ThinProducts:
    """A context in which the policy's layers do so. It can be entered again and again."""

    def __init__(self, policy: Policy) -> None:
        helps = policy.device.type == "cpu" and policy.dtype == torch.float32
        self._forwards = {
            layer: partial(_weight_first, layer)
            for layer in policy.model.modules()
            if helps and type(layer) is nn.Linear and layer.weight.numel() >= _LARGE_WEIGHT
        }

    def __enter__(self) -> None:
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward

    def __exit__(self, *_: object) -> None:
        for layer in self._forwards:
            del vars(layer)["forward"]


def _weight_first(layer: nn.Linear, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, layer.in_features)  # [rows, in_features]
    count = len(rows)
    if count in _PADDED_ROWS and layer.weight.numel() >= _PADDED_WEIGHT:
        rows = nn.functional.pad(rows, (0, 0, 0, _PADDED_ROWS[count] - count))
    if len(rows) not in _THIN_ROWS:
        return nn.Linear.forward(layer, inputs)
    outputs = (layer.weight @ rows.T).T[:count].contiguous().view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)
