"""SmolVLM2 on video, and our video processors against transformers' own."""

import numpy as np
import pytest
import torch
import transformers
from omni_kit import REELS, SMOLVLM2, TIMES, opening, own_logprobs, play, save_tiny_smolvlm2
from trainer_kit import steps_of
from transformers.video_utils import VideoMetadata

from agentgym import InputError
from trainers import resolve, train
from trainers.config.settings import HardwareSettings, VisionSettings
from trainers.data.media import marked
from trainers.modeling.models import describe, load_policy
from trainers.modeling.multimodal.video_processors import QwenVideoProcessor
from trainers.modeling.scorer import Scorer
from trainers.samplers.vllm_backend.model import VllmModel


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return load_policy(save_tiny_smolvlm2(tmp_path_factory.mktemp("smol")), HardwareSettings(device="cpu"))


def own_inputs(policy, messages):
    processor, parts = policy.vision.processor, messages[-1]["content"]
    text = processor.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    media = {"images": [[parts[0].get("image")]]}
    if parts[0]["type"] == "video":
        metadata = VideoMetadata(10, fps=4, duration=2.5, frames_indices=[int(4 * time) for time in TIMES])
        media = {"videos": [[parts[0]["video"]]], "video_metadata": [metadata]}
    return dict(processor(text=[text], **media, add_special_tokens=False, return_tensors="pt"))


@torch.no_grad()
def test_videos_and_stills_in_one_batch_agree_with_the_model_on_its_processors_inputs(policy):
    groups = play(policy, ["loud", "still"], sound="drop")
    scores = iter(Scorer(policy).logprobs(steps_of(groups)))
    for group in groups:
        inputs = own_inputs(policy, opening(group.task.task_id, "drop"))
        for step in steps_of([group]):
            assert list(step.context) == inputs["input_ids"][0].tolist()
            expected = own_logprobs(policy, inputs, step.ids).tolist()
            assert step.logprobs == pytest.approx(expected, abs=1e-4)
            assert next(scores).tolist() == pytest.approx(expected, abs=1e-4)


def test_smolvlm2_is_told_each_frames_time(policy):
    messages = opening("no track")
    messages[-1]["content"][0]["times"] = (7.0, 21.0, 59.9, 61.0, 133.0)
    prompt = policy.encoder().decode(policy.encoder().prompt(messages).ids)
    assert "five frames from a 0:02:20" in prompt
    assert [text[:5] for text in prompt.split("Frame from ")[1:]] == [
        "00:07",
        "00:21",
        "00:59",
        "01:01",
        "02:13",
    ]


def test_smolvlm2_is_refused_sound_and_vllm_is_refused_video(policy):
    with pytest.raises(InputError, match="cannot hear"):
        policy.encoder().prompt(opening("loud"))
    model = VllmModel("", policy.model.config, policy.tokenizer, policy.vision)
    with pytest.raises(InputError, match="Video cannot be sampled with vLLM"):
        model.collapsed(marked(*policy.encoder().prompt(opening("no track"))))


def test_a_trained_smolvlm2_is_saved_and_opens_with_the_same_prompts(policy, tmp_path):
    settings = {"rollout": {"tasks": 1}, "eval": {"episodes": 0}, "save": {"tensorboard": False}}
    config = resolve(
        "sft", env=REELS, model=policy.tokenizer.name_or_path, updates=1, chat={"sound": "drop"}, **settings
    )
    trained = load_policy(str(train(config, tmp_path, quiet=True).model), HardwareSettings(device="cpu"))
    assert trained.encoder().prompt(opening("no track")) == policy.encoder().prompt(opening("no track"))


def test_smaller_frames_can_be_asked_for(policy):
    smaller = VisionSettings(processor={"max_image_size": {"longest_edge": 16}, "image_seq_len": 1})
    small = load_policy(policy.tokenizer.name_or_path, HardwareSettings(device="cpu"), vision=smaller)
    (step,) = steps_of(play(small, ["no track"], size=1))
    assert step.context.count(step.media[0].token) == len(TIMES)


def test_a_video_of_one_frame_has_the_patches_of_that_image():
    frame = np.random.default_rng(0).integers(256, size=(50, 90, 3), dtype=np.uint8)
    settings = {"min_pixels": 56 * 56, "max_pixels": 56 * 84}
    image = transformers.Qwen2VLImageProcessorPil(**settings)(frame, return_tensors="pt")
    video = QwenVideoProcessor(settings)([[frame]])
    assert video["video_grid_thw"].tolist() == image["image_grid_thw"].tolist()
    torch.testing.assert_close(video["pixel_values_videos"], image["pixel_values"])


@pytest.mark.parametrize("size", [(5, 90, 160), (2, 131, 77), (1, 280, 364)])
def test_our_video_processors_give_the_pixels_of_transformers_own(size):
    pytest.importorskip("torchvision")
    video = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    smol = describe(SMOLVLM2, VisionSettings())[3].processor.video_processor
    pairs = [
        (QwenVideoProcessor({})([video]), transformers.Qwen2VLVideoProcessor(), 1 / 255 / 0.26),
        (smol([video], None), transformers.AutoVideoProcessor.from_pretrained(SMOLVLM2), 1 / 255 / 0.5),
    ]
    for ours, theirs, level in pairs:
        for name, expected in theirs([video], return_tensors="pt").items():
            assert ours[name].shape == expected.shape
            levels = (
                torch.as_tensor(ours[name]) - expected
            ).abs() / level  # Pillow and torch round apart as they resize
            assert levels.max() < 2.5
