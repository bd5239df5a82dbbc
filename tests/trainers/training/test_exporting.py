"""An adapter that was trained over a bfloat16 base, on its way out of the run and back in."""

import pytest
import torch
from safetensors.torch import load_file
from trainer_kit import COIN, NeverFlat, relative_error, save_policy, small_config, tiny_policy

from trainers import train
from trainers.config.settings import HardwareSettings, LoraSettings
from trainers.modeling.models import load_policy
from trainers.training.exporting import Exporter

HALF = HardwareSettings(device="cpu", dtype="bfloat16")
IDS = torch.arange(40, 60)[None]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder, and the logits of the policy that the run scored."""
    folder, policy, logits = tmp_path_factory.mktemp("half"), tiny_policy(), []
    policy.model.bfloat16()
    settings = {
        "env": COIN,
        "model": save_policy(policy, folder / "start"),
        "lora": {"rank": 4},
        "learner": {"lr": 1e-4},
        "rollout": {"tasks": 1, "group_size": 2},
        "sampling": {"max_new_tokens": 3},
        "hardware": {"dtype": "bfloat16"},
    }

    def export(self, policy, *others, real=Exporter.export):
        logits.append(policy.forward(input_ids=IDS).logits.detach())
        real(self, policy, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Exporter, "export", export)
        train(small_config(NeverFlat, settings), folder / "run", quiet=True)
    return folder, logits[0]


def changes(folder, merged):
    """What the merged weights gained, and what the adapter says that they should have."""
    start = load_file(folder / "start/model.safetensors")
    adapter, settings = load_file(folder / "run/adapter/adapter_model.safetensors"), LoraSettings(rank=4)
    found, expected = [], []
    for name in (name for name in adapter if "lora_A" in name):
        weight = name.removeprefix("base_model.model.").replace("lora_A.", "")
        found.append((merged[weight].float() - start[weight].float()).flatten())
        expected.append((adapter[name.replace("lora_A", "lora_B")] @ adapter[name]).flatten())
    return torch.cat(found), torch.cat(expected) * settings.alpha / settings.rank


def test_the_exported_model_has_all_of_the_adapter_s_change(trained):
    folder, _ = trained
    assert relative_error(*changes(folder, load_file(folder / "run/model/model.safetensors"))) < 1e-3


@pytest.mark.parametrize("name", ["adapter", "checkpoints/000003"])
def test_in_bfloat16_a_kept_adapter_is_the_policy_that_was_scored(name, trained):
    folder, scored = trained
    kept = load_policy(str(folder / "run" / name), HALF, keep_adapter=True)
    assert torch.equal(kept.forward(input_ids=IDS).logits, scored)
    merged = load_policy(str(folder / "run" / name), HALF).model.state_dict()
    exported = load_file(folder / "run/model/model.safetensors")
    assert all(torch.equal(merged[key], weight.bfloat16()) for key, weight in exported.items())
    assert relative_error(*changes(folder, merged)) > 0.3  # even though it is rounded only once
