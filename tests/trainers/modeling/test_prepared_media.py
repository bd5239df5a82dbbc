"""Pixels and spectra are prepared once, within a bound, and ahead of the thread that runs the model."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from omni_kit import EVERY_KIND, play, save_tiny_omni
from trainer_kit import steps_of
from vision_kit import FAMILIES, save_tiny_vlm

from trainers.config.settings import HardwareSettings, VisionSettings
from trainers.data.media import marked, open_image
from trainers.data.records import Step
from trainers.modeling.models import load_policy
from trainers.modeling.multimodal import prepared_media
from trainers.modeling.multimodal.vision import Vision
from trainers.modeling.scorer import Scorer

CPU = HardwareSettings(device="cpu")


@pytest.fixture
def prepared(monkeypatch):
    """The key of each image or clip that is prepared, and whether that was in the main thread."""

    def prepare(self, media, real=Vision._prepare):
        calls.append((media.key, threading.current_thread() is threading.main_thread()))
        return real(self, media)

    calls = []
    monkeypatch.setattr(Vision, "_prepare", prepare)
    return calls


def frames(vision, sizes):
    rng = np.random.default_rng(0)
    return [vision.hold(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)) for size in sizes]


def steps_with(vision, media):
    return [Step("", (5, *vision.image_tokens(image.size), 6), (7,), media=(image,)) for image in media]


def inputs_of(vision, media):
    return vision.inputs(torch.tensor([sum((vision.image_tokens(image.size) for image in media), ())]), media)


def assert_as_processed(vision, media):
    images, text = [list(map(open_image, media))], [vision.processor.image_token * len(media)]
    expected = vision.processor(text=text, images=images, return_tensors="pt", **vision.options)
    found = inputs_of(vision, media)
    names = [name for name in found if "token_type" not in name]
    assert "pixel_values" in names and all(torch.equal(found[name], expected[name]) for name in names)


@pytest.mark.parametrize("family", [*FAMILIES, "idefics3"])
def test_a_frame_is_prepared_once_for_all_passes_and_copies_of_the_model(family, tmp_path, prepared):
    first, second = (load_policy(save_tiny_vlm(family, tmp_path), CPU).vision for _ in range(2))
    media = frames(first, [(48, 32), (32, 64), (48, 32)])
    prepared.clear()
    for vision, chosen in ((first, media), (first, media[::-1]), (second, media[1:])):
        assert_as_processed(vision, chosen)
    assert prepared == [(image.key, True) for image in media]


def test_other_settings_get_other_pixels_and_padding_is_left_to_the_processor(tmp_path):
    folder, plain = save_tiny_vlm("idefics3", tmp_path), None
    for options in ({}, {"do_normalize": False}):
        vision = load_policy(folder, CPU, vision=VisionSettings(processor=options)).vision
        plain = plain or vision
        assert_as_processed(vision, frames(vision, [(32, 32)] * 2))
    unsized = Vision(plain.processor, load_policy(folder, CPU).model.config, {"do_resize": False})
    unsized.processor.image_processor.resize = lambda image, *_, **__: image
    media = frames(unsized, [(16, 24), (24, 16)])
    assert_as_processed(unsized, media)
    assert not inputs_of(unsized, media)["pixel_attention_mask"].all()


def test_the_least_recently_used_frame_makes_room(tmp_path, prepared, monkeypatch):
    vision = load_policy(save_tiny_vlm("llava", tmp_path), CPU).vision
    monkeypatch.setattr(prepared_media, "CACHE_BYTES", 2.5 * 3 * 32 * 32 * 4)
    a, b, c = frames(vision, [(32, 32)] * 3)
    prepared.clear()
    for image in (a, b, a, c, a, b):
        inputs_of(vision, [image])
    assert [key for key, _ in prepared] == [a.key, b.key, c.key, b.key]


@pytest.mark.parametrize("family", ["qwen2_vl", "gemma3"])
def test_a_pass_starts_other_threads_on_the_next_one_s_frames(family, tmp_path, prepared):
    policy = load_policy(save_tiny_vlm(family, tmp_path), CPU)
    policy.vision.threads, media = 2, frames(policy.vision, [(48, 32)] * 4)
    passes = [[marked(step.context, step.media)] for step in steps_with(policy.vision, media)]
    prepared.clear()
    policy.inputs.expect(passes)
    (policy.inputs.as_tree if policy.takes_layouts else policy.inputs.as_rows)(passes[0])
    policy.vision.threads = 0  # whatever has not been started would now be prepared here
    assert_as_processed(policy.vision, media)
    assert dict(prepared) == {image.key: at >= 2 for at, image in enumerate(media)} and len(prepared) == 4
    last = weakref.ref(media[-1])
    del media, passes
    gc.collect()
    assert last() is None


def test_clips_that_threads_prepared_score_as_they_were_sampled(tmp_path, prepared):
    policy = load_policy(save_tiny_omni(tmp_path / "one"), CPU)
    steps = steps_of(play(policy, EVERY_KIND, size=1))
    other = load_policy(save_tiny_omni(tmp_path / "other"), CPU)
    other.vision.threads = 2
    prepared.clear()
    for _ in range(2):
        for step, found in zip(steps, Scorer(other).logprobs(steps), strict=True):
            assert found.tolist() == pytest.approx(step.logprobs, abs=1e-4)
    assert sorted(prepared) == sorted({(media.key, False) for step in steps for media in step.media})
