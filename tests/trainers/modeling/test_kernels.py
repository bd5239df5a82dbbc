"""What spares a card's time or a CPU's memory changes no result."""

import pytest
import torch
from torch.nn.attention.bias import CausalBias
from trainer_kit import tiny_policy

from trainers.config.settings import HardwareSettings
from trainers.data.records import Step
from trainers.modeling import attention, in_place_gradients, recomputing
from trainers.modeling import policy as policy_module
from trainers.modeling.models import load_policy
from trainers.modeling.packing import Sample, pack
from trainers.modeling.policy import Policy

OPENING = tuple(range(10, 90))
STEPS = [Step("", (*OPENING, 100 + n), tuple(range(5, 9 + 3 * n))) for n in range(4)]


def logprobs(policy):
    (batch,) = policy.batches(pack([Sample(step, 1.0, 1.0) for step in STEPS]), 4096)
    return policy.logprobs(batch, 1.0)[0]


def gradients(policy):
    policy.model.zero_grad()
    for _ in range(2):
        with policy.running_batches():
            logprobs(policy).sum().backward()
    return {name: weight.grad for name, weight in policy.trainable().items()}


def test_a_shared_opening_needs_no_mask_where_there_is_flash_attention(monkeypatch):
    policy, masks = tiny_policy("qwen2"), []
    expected = logprobs(policy)

    def attend(query, key, value, attn_mask=None, real=attention.scaled_dot_product_attention, **options):
        masks.append(attn_mask)
        return real(query, key, value, attn_mask=attn_mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", attend)
    monkeypatch.setattr(attention, "has_flash_attention", lambda query: True)
    torch.testing.assert_close(logprobs(policy), expected)
    assert {type(mask) for mask in masks} == {type(None), CausalBias}


def test_cudnn_attention_is_turned_off_for_a_card_alone():
    torch.backends.cuda.enable_cudnn_sdp(True)
    attention.choose_attention_kernels(torch.device("cpu"))
    assert torch.backends.cuda.cudnn_sdp_enabled()
    attention.choose_attention_kernels(torch.device("cuda"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("architecture", "packs"), [("qwen2", True), ("gpt2", True), ("lfm2", False)])
def test_float32_overrules_a_probe_that_rounding_failed(architecture, packs, monkeypatch):
    def agree(self, found, expected, real=Policy.agree):
        return self.dtype == found.dtype == torch.float32 and real(self, found, expected)

    tiny = tiny_policy(architecture, **{} if packs else {"layer_types": ["conv", "full_attention"]})
    monkeypatch.setattr(Policy, "agree", agree)
    policy = Policy(tiny.model.bfloat16(), tiny.tokenizer, torch.bfloat16)
    assert policy.takes_layouts == packs and policy.dtype == policy.model.dtype == torch.bfloat16


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_gradients_added_in_place_are_autograds_and_the_head_is_cast_once(
    tied, dtype, tolerance, monkeypatch
):
    tiny = tiny_policy("qwen2", tie_word_embeddings=tied)
    policy, head = Policy(tiny.model, tiny.tokenizer, dtype), tiny.model.lm_head.weight
    monkeypatch.setattr(policy_module, "logits_per_chunk", lambda _: 8 * len(head))
    monkeypatch.setattr(in_place_gradients, "LARGE_WEIGHT", 1)
    expected = gradients(policy)
    with torch.profiler.profile(record_shapes=True) as profile, in_place_gradients.in_place_gradients(policy):
        policy.model.zero_grad = lambda: [weight.grad.zero_() for weight in policy.trainable().values()]
        expected = {name: gradient.clone() for name, gradient in expected.items()}
        found = gradients(policy)
    for name, gradient in expected.items():
        assert (found[name] - gradient).norm() <= tolerance * gradient.norm() + 1e-6, name
    casts = [e for e in profile.events() if e.name == "aten::_to_copy" and e.input_shapes[0] == [*head.shape]]
    added = 2 * 5  # a chunk's part of the gradient, on its way to float32
    assert len(casts) <= (1 + added) * (dtype == torch.bfloat16)
    assert "forward" not in vars(tiny.model.lm_head) and not tiny.model.get_input_embeddings().sparse


@pytest.mark.parametrize("frozen", ["nothing", "norm"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recomputing_keeps_less_and_gives_the_same_gradient(frozen, dtype, monkeypatch):
    tiny = tiny_policy("qwen3")
    for name, weight in tiny.model.named_parameters():
        weight.requires_grad_(frozen not in name)
    plain = Policy(tiny.model, tiny.tokenizer, dtype)
    monkeypatch.setattr(recomputing, "LARGE_MODEL", 1)
    lean = Policy(tiny.model, tiny.tokenizer, dtype)
    torch.testing.assert_close(gradients(lean), gradients(plain), rtol=0, atol=0)

    def kept_by(policy):
        with torch.profiler.profile(profile_memory=True) as profile:
            result = logprobs(policy)
        assert result.requires_grad
        return sum(event.self_cpu_memory_usage for event in profile.events())

    width = tiny.model.config.intermediate_size * tiny.model.config.num_hidden_layers
    assert kept_by(plain) - kept_by(lean) >= 2 * width * len(OPENING) * dtype.itemsize


def test_no_kernel_is_taken_from_the_hub():
    assert not load_policy("nano", HardwareSettings("cpu")).model.use_kernels
