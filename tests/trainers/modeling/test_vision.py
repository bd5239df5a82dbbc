"""Images from the chat to the gradient, on models of several families."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from trainer_kit import relative_error, steps_of, tiny_policy
from vision_kit import FAMILIES, LAMPS, Lamps, naive_logprobs, save_tiny_vlm

from agentgym import InputError
from trainers.config.settings import (
    ChatSettings,
    HardwareSettings,
    LearnerSettings,
    LoraSettings,
    SamplingSettings,
    VisionSettings,
)
from trainers.data.media import open_image
from trainers.data.records import Task
from trainers.data.trajectory_files import read_groups, write_groups
from trainers.learner.learner import Learner
from trainers.modeling.models import load_policy
from trainers.modeling.packing import Sample, pack
from trainers.modeling.scorer import Scorer
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, make_chat
from trainers.samplers.torch_backend.sampler import TorchSampler
from wrappers import Chat

CPU = HardwareSettings(device="cpu")
TWO_SIZES = {"sizes": ((48, 32), (32, 64))}


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    folder = cache(lambda family: save_tiny_vlm(family, tmp_path_factory.mktemp(family)))
    return lambda family, rank=0, **vision: load_policy(
        folder(family), CPU, LoraSettings(rank=rank), vision=VisionSettings(**vision)
    )


def play(policy, history="none", env_args=None, burst=0, template="default", **sampling):
    chat, settings = ChatSettings(template, history), SamplingSettings(**{"max_new_tokens": 4, **sampling})
    agent = ModelAgent(TorchSampler(policy, burst=burst), policy.encoder(), settings)
    with closing(Collector(lambda: make_chat(LAMPS, env_args or {}, chat), 8)) as collector:
        return collector.collect(agent, [Task("left", 0), Task("right", 0)], 3)


@pytest.mark.parametrize("history", ["none", 1, "full"])
@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_sampler_and_scorer_agree_with_a_plain_pass(vlm, family, history):
    policy = vlm(family)
    assert policy.takes_layouts == (family != "gemma3")  # its image tokens attend both ways
    steps = steps_of(play(policy, history, TWO_SIZES, template="compact"))
    assert {len(step.media) for step in steps} == {"none": {2}, 1: {2, 4}, "full": {2, 4, 6}}[history]
    for step, scored in zip(steps, Scorer(policy).logprobs(steps), strict=True):
        expected = naive_logprobs(policy, step).tolist()
        assert step.logprobs == pytest.approx(expected, abs=1e-4)
        assert scored.tolist() == pytest.approx(expected, abs=1e-4)


@torch.no_grad()
def test_bursts_and_batches_with_and_without_images_keep_grid_positions(vlm):
    policy = vlm("qwen2_vl")
    steps = steps_of(play(policy, "full", {"images_at": ["left"]}, burst=4, template="compact"))
    assert {bool(step.media) for step in steps} == {True, False}
    for step, scored in zip(steps, Scorer(policy).logprobs(steps), strict=True):
        assert step.logprobs == pytest.approx(naive_logprobs(policy, step).tolist(), abs=1e-4)
        assert step.logprobs == pytest.approx(scored.tolist(), abs=1e-4)


@pytest.mark.parametrize("family", ["qwen2_vl", "llava"])
def test_a_prompt_is_what_the_processor_makes_of_the_messages(vlm, family):
    policy = vlm(family)
    messages, _ = Chat(Lamps(**TWO_SIZES)).reset(seed=0)
    context = policy.encoder().prompt(messages)
    messages[0]["content"] = [{"type": "text", "text": messages[0]["content"]}]
    expected = policy.vision.processor.apply_chat_template(
        messages, tokenize=True, add_generation_prompt=True
    )
    assert list(context.ids) == list(expected[0])
    assert np.array_equal(open_image(context.media[1]), messages[1]["content"][1]["image"])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_is_that_of_plain_passes_and_reaches_the_tower(vlm, family):
    policy = vlm(family)
    steps = steps_of(play(policy, template="compact"))
    samples = [Sample(step, (-1.0) ** index, 0.1) for index, step in enumerate(steps)]
    sum(-0.1 * sample.advantage * naive_logprobs(policy, sample.step).sum() for sample in samples).backward()
    weights = {name: weight for name, weight in policy.trainable().items() if weight.grad is not None}
    expected = torch.cat([weight.grad.flatten() for weight in weights.values()])
    assert any(weight.grad.any() for name, weight in weights.items() if "patch_embed" in name)

    learner, found = Learner(policy, LearnerSettings(micro_batch_tokens=100)), []
    learner.optimizer.step = lambda lr: (
        found.extend(weight.grad.flatten() for weight in weights.values()) or 1.0
    )
    learner.update(samples, 0.0)
    assert relative_error(torch.cat(found), expected) < 1e-4


def test_work_is_shared_between_equal_images_only(vlm):
    policy = vlm("llava")
    steps = steps_of(play(policy, template="compact"))
    first, later = steps[0], steps[1]
    assert first.context == later.context and first.media != later.media
    same, other = replace(first, ids=(50,)), replace(later, ids=(50,))
    (shared,) = policy.batches(pack([Sample(step, 1, 1) for step in (first, same)]), 4096)
    (apart,) = policy.batches(pack([Sample(step, 1, 1) for step in (first, other)]), 4096)
    assert shared.tokens == len(first.context) + len(first.ids) - 1
    assert apart.tokens > shared.tokens + first.media[0].length - 1
    assert len(pack([Sample(step, 1, 1) for step in (same, other)])) == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_a_placeholder_is_never_sampled_and_stays_text_in_an_observation(vlm, family):
    policy = vlm(family)
    banned = list(policy.vision.banned)
    assert policy.model.config.image_token_id in banned
    favour = torch.zeros(len(policy.tokenizer)).index_fill(0, torch.tensor(banned), 50)
    policy.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + favour)
    spelt = "".join(policy.tokenizer.convert_ids_to_tokens(banned))
    steps = steps_of(play(policy, env_args={"text": spelt, "max_steps": 1}))
    for step, scored in zip(steps, Scorer(policy).logprobs(steps), strict=True):
        assert not set(step.ids) & set(banned)
        assert spelt in policy.encoder().decode(step.context)
        assert step.logprobs == pytest.approx(scored.tolist(), abs=1e-4)


def test_a_prompt_limit_drops_the_oldest_frames_whole(vlm):
    policy = vlm("llava")
    roomy = play(policy, 3, {"max_steps": 4}, max_new_tokens=1)[0].trajectories[0].steps
    limit = len(roomy[-1].context) - 20
    tight = play(policy, 3, {"max_steps": 4}, max_new_tokens=1, max_context=limit)[0].trajectories[0].steps
    assert (len(roomy[-1].media), roomy[-1].media[0].length) == (4, 16)
    assert tight[-1].media == roomy[-1].media[2:]
    assert tight[-1].context.count(policy.model.config.image_token_id) == 2 * 16

    (cut, *_) = play(policy, 3, max_new_tokens=1, max_context=len(roomy[0].context) - 5)[0].trajectories
    assert (cut.ending, cut.steps) == ("context_full", [])


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_frozen_tower_has_nothing_to_train(vlm, rank, frozen):
    names = list(vlm("qwen2_vl", rank, frozen=frozen).trainable())
    assert any("visual" in name for name in names) != frozen
    assert any("language_model" in name for name in names)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_frozen_tower_gets_no_backward_pass_under_checkpointing(vlm, rank):
    def gradient(checkpointing):
        policy, found = vlm("qwen2_vl", rank, frozen=True), []
        samples = [Sample(step, 1.0, 0.1) for step in steps_of(play(policy, env_args={"max_steps": 1}))]
        learner = Learner(policy, LearnerSettings(gradient_checkpointing=checkpointing))
        tower = policy.model.get_encoder(modality="image")
        tower.blocks[0].register_forward_hook(lambda _, inputs, output: found.append(output.requires_grad))
        norm = learner.update(samples, 0.0)["grad_norm"]
        assert found and not any(found)
        return norm

    assert gradient(True) == pytest.approx(gradient(False), rel=1e-5) != 0


def test_an_update_holds_the_pixels_of_one_batch_at_a_time(vlm, monkeypatch):
    policy, held = vlm("llava"), []
    inputs = policy.vision.inputs

    def noting(ids, media):
        made = inputs(ids, media)
        alive.add(made["pixel_values"])
        held.append(sum(map(len, alive)))
        return made

    def most_held(length):
        samples = [Sample(step, 1.0, 0.01) for step in steps_of(play(policy, env_args={"max_steps": length}))]
        with monkeypatch.context() as patch:
            held.clear()
            patch.setattr(policy.vision, "inputs", noting)
            Learner(policy, LearnerSettings(micro_batch_tokens=200)).update(samples, 0.0)
        return max(held)

    alive = torch.utils.weak.WeakIdKeyDictionary()
    alive.add = lambda tensor: alive.setdefault(tensor, None)
    assert most_held(12) <= most_held(3) + 1 <= 8


def test_stored_trajectories_keep_each_frame_once(vlm, tmp_path):
    groups = play(vlm("llava"), "full", {"max_steps": 4})
    write_groups(tmp_path / "groups.jsonl.gz", groups)
    read = read_groups(tmp_path / "groups.jsonl.gz")
    assert read == groups
    frames = [media.data for step in steps_of(groups) for media in step.media]
    assert [media.data for step in steps_of(read) for media in step.media] == frames
    assert (tmp_path / "groups.jsonl.gz").stat().st_size < 1.3 * 4 * 6 * len(frames[0])


def test_blanked_frames_are_black(vlm):
    chat = make_chat(LAMPS, {}, ChatSettings(blank_images=True))
    (media,) = vlm("llava").encoder().prompt(chat.reset(seed=0)[0]).media
    assert media.size == (48, 32) and not np.asarray(open_image(media)).any()
    with pytest.raises(InputError, match="shows no images"):
        make_chat("agentgym/Household-v0", {}, ChatSettings(blank_images=True))


def test_wrong_models_images_and_processor_settings_are_named(vlm):
    with pytest.raises(InputError, match="the model takes text only"):
        play(tiny_policy())
    with pytest.raises(InputError, match="uint8, height x width x 3, not float64"):
        vlm("llava").vision.hold(np.zeros((8, 8, 3)))
    with pytest.raises(InputError, match=r"vision\.processor = \{'size': 'large'\}"):
        vlm("llava", processor={"size": "large"})
    with pytest.raises(InputError, match="The model fails with vision"):
        vlm("llava", processor={"patch_size": 16})
