"""Model folders for `benchmarks.gpu`: a real model's dimensions, with random weights and made-up words."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from trainers.modeling.models import model_class
from trainers.planning.shapes import shipped_shapes

_SPECIAL = {
    "unk_token": "<|unknown|>",
    "bos_token": "<|im_start|>",
    "eos_token": "<|im_end|>",
}
_MEDIA = {
    "image_token": "<|image|>",
    "video_token": "<|video|>",
    "audio_token": "<|audio|>",
    "vision_bos_token": "<|vision_bos|>",
    "vision_eos_token": "<|vision_eos|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
}
_MARKS = [*_SPECIAL.values(), *_MEDIA.values()]  # the first ids
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}"
    "{% elif part.type == 'audio' %}<|audio_bos|><|audio|><|audio_eos|>"
    "{% else %}<|vision_bos|><|{{ part.type }}|><|vision_eos|>{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# For each table of a configuration, the values that make it small, where it has them.
_SMALL = {
    "text_config": {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "vocab_size": 512,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]},
    },
    "vision_config": {
        "depth": 1,
        "embed_dim": 64,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 64,
    },
    "audio_config": {
        "encoder_layers": 1,
        "d_model": 32,
        "encoder_ffn_dim": 32,
        "encoder_attention_heads": 2,
        "output_dim": 64,
    },
}


def shaped_config(name: str, small: bool, layers: int = 0) -> Any:
    """The configuration of one of the presets' models. `layers` cuts its text model short."""
    values = json.loads(shipped_shapes()[name].read_text(encoding="utf-8"))
    for section, changes in _SMALL.items() if small else ():
        table = values.get(section, values if section == "text_config" else {})
        table |= {key: changes[key] for key in changes.keys() & table.keys()}
    text = values.get("text_config", values)
    text["num_hidden_layers"] = layers or text["num_hidden_layers"]
    text |= {"bos_token_id": None, "eos_token_id": _MARKS.index(_SPECIAL["eos_token"])}
    if "vision_config" in values:
        suffix = "index" if "audio_config" in values else "id"
        for key, mark in _MEDIA.items():
            key = key.replace("_bos_", "_start_").replace("_eos_", "_end_")
            values[f"{key}_{suffix if key.count('_') == 1 else 'id'}"] = _MARKS.index(mark)
    return transformers.AutoConfig.for_model(**values)


def random_model(config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    with device:
        return model_class(config).from_config(config, dtype=dtype)


def write_model(config: Any, reply: int, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
    """Write a model whose replies have geometric lengths, with a mean near `reply`.

    Random weights choose almost evenly among the tokens, so one in every `reply` is made a stop token.
    """
    vocabulary = config.get_text_config().vocab_size
    model = random_model(config, device, dtype)
    model.generation_config.eos_token_id = list(range(len(_MARKS), vocabulary, reply))
    model.save_pretrained(folder)
    words = [*_MARKS, *(f"w{number}" for number in range(vocabulary - len(_MARKS)))]
    backend = Tokenizer(WordLevel({word: at for at, word in enumerate(words)}, _SPECIAL["unk_token"]))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE, extra_special_tokens=_MEDIA, **_SPECIAL
    ).save_pretrained(folder)
    if hasattr(config, "vision_config"):
        (folder / "processor_config.json").write_text(json.dumps(_processor(config)), encoding="utf-8")


def _processor(config: Any) -> dict[str, Any]:
    parts = {
        "processor_class": "Qwen2VLProcessor",
        "image_processor": json.loads(transformers.Qwen2VLImageProcessorPil().to_json_string()),
        "video_processor": {"video_processor_type": "Qwen2VLVideoProcessor", "do_resize": False},
    }
    if not hasattr(config, "audio_config"):
        return parts
    sound = transformers.WhisperFeatureExtractor(feature_size=config.audio_config.num_mel_bins)
    return parts | {"processor_class": "Qwen2_5OmniProcessor", "feature_extractor": sound.to_dict()}
