"""A prompt that several micro-batches share is run once, and the gradient is that of plain passes."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from trainer_kit import naive_logprobs, relative_error, tiny_policy

from trainers.config.settings import LearnerSettings
from trainers.data.records import Step
from trainers.learner.learner import Learner
from trainers.modeling.packing import Sample
from trainers.modeling.policy import Policy

PROMPTS = [tuple(range(start, start + 60)) for start in (10, 100)]
STEPS = [Step("", prompt, tuple(range(200 + n, 220 + n))) for prompt in PROMPTS for n in range(4)]


def gradient_of(policy):
    return torch.cat([weight.grad.flatten() for weight in policy.trainable().values()])


def learnt(policy, steps, **settings):
    """The gradient, the metrics, and how many tokens the model ran with a gradient."""
    learner, found, ran = Learner(policy, LearnerSettings(micro_batch_tokens=100, **settings)), [], []
    learner.optimizer.step = lambda lr: found.append(gradient_of(policy)) or 1.0
    embeddings = policy.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(
        lambda _, ids: ran.append(ids[0].numel() * torch.is_grad_enabled())
    ):
        metrics = learner.update([Sample(step, 1.0 + at, 1.0) for at, step in enumerate(steps)], 0.0)
    policy.model.zero_grad()
    return found[0], metrics, sum(ran)


def plain(policy, steps):
    sum(-(1.0 + at) * naive_logprobs(policy.model, step).sum() for at, step in enumerate(steps)).backward()
    return gradient_of(policy)


@pytest.mark.parametrize(
    ("architecture", "shape"), [("qwen3", {}), ("mistral", {"sliding_window": 30}), ("gpt2", {})]
)
def test_each_prompt_is_run_once(architecture, shape):
    policy = tiny_policy(architecture, **shape)
    gradient, metrics, ran = learnt(policy, STEPS)
    assert relative_error(gradient, plain(policy, STEPS)) < 1e-4
    assert ran == metrics["trained_tokens"] == 2 * 59 + 4 + 8 * 19  # 4 passes begin at a prompt's last token


def test_a_scored_token_is_never_part_of_the_prefix():
    first = Step("", PROMPTS[0], PROMPTS[1][:10])
    steps = [first, *(Step("", first.context + first.ids + (5,), step.ids) for step in STEPS[:4])]
    policy = tiny_policy("qwen2")
    assert relative_error(learnt(policy, steps)[0], plain(policy, steps)) < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 5e-2)])
def test_an_adapters_reference_does_not_read_the_adapters_prefix(dtype, tolerance):
    tiny = tiny_policy("qwen2", initializer_range=0.05)
    adapter = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    policy = Policy(get_peft_model(tiny.model, adapter), tiny.tokenizer, dtype)
    shared, metrics, ran = learnt(policy, STEPS, kl=1.0)
    apart, expected, ran_apart = learnt(policy, STEPS, kl=1.0, gradient_checkpointing=True)
    assert relative_error(shared, apart) < tolerance and ran < ran_apart
    assert metrics["kl"] == pytest.approx(expected["kl"], rel=tolerance) and metrics["kl"] > 1e-3
