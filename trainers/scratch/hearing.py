"""A small model that sees and hears: the architecture of Qwen2.5-Omni's thinker."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    Qwen2_5OmniThinkerConfig,
    Qwen2_5OmniThinkerForConditionalGeneration,
    Qwen2VLImageProcessorPil,
    WhisperFeatureExtractor,
)

from agentgym.video.records import SAMPLE_RATE, Clip
from trainers.config.settings import ScratchSettings
from trainers.modeling.multimodal.video_processors import QwenVideoProcessor
from trainers.scratch.vision import keep_scale, whitening
from trainers.scratch.weights import HEAD, decoder_shape, start_decoder

TOKENS = {
    "image_token": "<|IMAGE|>",
    "video_token": "<|VIDEO|>",
    "audio_token": "<|AUDIO|>",
    "vision_bos_token": "<|vision_bos|>",
    "vision_eos_token": "<|vision_eos|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
}
MARKS = {
    "image": "<|vision_bos|><|IMAGE|><|vision_eos|>",
    "video": "<|vision_bos|><|VIDEO|><|vision_eos|>",
    "audio": "<|audio_bos|><|AUDIO|><|audio_eos|>",
}

_MEL_BINS = 32
_HOP = 400  # four hops make a token, so there are ten tokens a second
# Pixels are made this much smaller, and the first weights as much larger. That layer has no bias, and at the
# usual scale one step of Adam would add more to every patch than tells any two apart.
_PIXEL_DIVISOR = 16
_ROTARY_PAIRS = [2, 2, 12]  # of time, row and column, fastest first


@torch.no_grad()
def save_model(tokenizer: Any, settings: ScratchSettings, clips: Sequence[Clip], folder: Path) -> None:
    """Write a new model and its processor to `folder`. `clips` are sample inputs, to scale its towers."""
    sizes: dict[str, Any] = {"patch_size": settings.patch, "merge_size": settings.merge}
    sizes |= {"image_mean": [0.25] * 3, "image_std": [0.25 * _PIXEL_DIVISOR] * 3}
    video = {"video_processor_type": "Qwen2VLVideoProcessor", "do_resize": False, **sizes}
    area = {"shortest_edge": 1, "longest_edge": settings.image_size**2}  # they are in pixels, not edges
    images = Qwen2VLImageProcessorPil(**sizes, size=area)
    sound = WhisperFeatureExtractor(feature_size=_MEL_BINS, hop_length=_HOP, n_fft=_HOP)
    model: Any = Qwen2_5OmniThinkerForConditionalGeneration(_config(tokenizer, settings))
    start_decoder(model.model.language_model, model.lm_head)
    keep_scale(model.model.visual, model.model.audio_tower)
    if seen := [clip.frames for clip in clips if clip.frames]:
        pixels = QwenVideoProcessor(video)(seen, do_resize=True, size=area)
        _whiten_vision_tower(model.model.visual, pixels["pixel_values_videos"])
    if heard := [clip.audio for clip in clips if len(clip.audio) >= _HOP]:
        spectra = sound(heard, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        # A std of 2 keeps the sound larger than the position embeddings that are added next.
        hidden = _centred(model.model.audio_tower.conv1, spectra["input_features"], 2)
        _centred(model.model.audio_tower.conv2, nn.functional.gelu(hidden), 2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # The processor's class cannot be built without torchvision, so its file is written here.
    processor = {
        "processor_class": "Qwen2_5OmniProcessor",
        "feature_extractor": sound.to_dict(),
        "image_processor": json.loads(images.to_json_string()),
        "video_processor": video,
    }
    (folder / "processor_config.json").write_text(json.dumps(processor, indent=2), encoding="utf-8")


def _config(tokenizer: Any, settings: ScratchSettings) -> Qwen2_5OmniThinkerConfig:
    layers, width = settings.vision_layers, settings.vision_width
    text = decoder_shape(tokenizer, settings.layers, settings.width)
    text["rope_parameters"]["mrope_section"] = _ROTARY_PAIRS
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in TOKENS.items()}
    parts: dict[str, Any] = {
        "text_config": text,
        "vision_config": {
            "depth": layers,
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_heads": width // HEAD,
            "patch_size": settings.patch,
            "spatial_merge_size": settings.merge,
            "window_size": settings.image_size,
            "fullatt_block_indexes": list(range(layers)),
            "out_hidden_size": settings.width,
        },
        "audio_config": {
            "num_mel_bins": _MEL_BINS,
            "encoder_layers": layers,
            "encoder_attention_heads": width // HEAD,
            "encoder_ffn_dim": 2 * width,
            "d_model": width,
            "output_dim": settings.width,
        },
        "image_token_index": ids["image_token"],
        "video_token_index": ids["video_token"],
        "audio_token_index": ids["audio_token"],
        "vision_start_token_id": ids["vision_bos_token"],
        "vision_end_token_id": ids["vision_eos_token"],
        "audio_start_token_id": ids["audio_bos_token"],
        "audio_end_token_id": ids["audio_eos_token"],
        "position_id_per_seconds": SAMPLE_RATE // (4 * _HOP),
        "tie_word_embeddings": False,
    }
    return Qwen2_5OmniThinkerConfig(**parts)


def _whiten_vision_tower(tower: Any, patches: Tensor) -> None:  # [patches, patch_values]
    embedding, merger = tower.patch_embed.proj.weight, tower.merger
    weight = _PIXEL_DIVISOR * whitening(_PIXEL_DIVISOR * patches, len(embedding))
    embedding.copy_(weight.view_as(embedding))
    features = merger.ln_q(patches @ weight.T).view(-1, merger.hidden_size)
    hidden = nn.functional.gelu(_centred(merger.mlp[0], features, 1))
    _centred(merger.mlp[2], hidden, 1)


def _centred(layer: Any, inputs: Tensor, std: float) -> Tensor:
    """Set `layer` to give mean 0 and this `std` on `inputs`, [batch, channels, ...]. Returns its output."""
    channels = layer(inputs).transpose(0, 1).flatten(1)
    mean = channels.mean(1)
    scale = std / (channels - mean[:, None]).std().clamp(min=0.05)
    layer.weight *= scale
    layer.bias.copy_((layer.bias - mean) * scale)
    return layer(inputs)
