from types import SimpleNamespace

import pytest
import torch

from trainers.samplers.torch_backend.thin_products import ThinProducts


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("width", [256, 1024], ids=["as they are", "padded"])
@torch.no_grad()
def test_every_count_of_rows_gives_the_layers_own_result(width, bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, width, bias)
    thin = ThinProducts(SimpleNamespace(model=layer, device=torch.device("cpu"), dtype=torch.float32))
    for rows in range(1, 70):
        inputs = torch.randn(1, rows, 256)
        with thin:
            assert "forward" in vars(layer)
            found = layer(inputs)
        assert "forward" not in vars(layer) and found.is_contiguous()
        torch.testing.assert_close(found, layer(inputs))
