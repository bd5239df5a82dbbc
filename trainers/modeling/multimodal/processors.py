"""Loading and copying the processor of a vision-language model."""

import shutil
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoProcessor
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING
from transformers.models.smolvlm.processing_smolvlm import DEFAULT_CHAT_TEMPLATE
from transformers.utils import cached_file
from transformers.video_processing_utils import BaseVideoProcessor

from agentgym.errors import InputError
from trainers.modeling.multimodal.video_processors import QwenVideoProcessor, SmolVideoProcessor

_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


def sees(config: Any) -> bool:
    """Whether this is a decoder that takes images as tokens of its context."""
    known = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return known and hasattr(config, "image_token_id") and not config.is_encoder_decoder


def open_processor(location: str, config: Any) -> Any:
    """The model's processor, with or without torchvision installed."""
    kind: Any = PROCESSOR_MAPPING.get(type(config), None)
    if config.model_type == "qwen2_5_omni_thinker":
        processor = _with_video(_omni_processor(), location, QwenVideoProcessor)
    elif config.model_type == "smolvlm":
        processor = _with_video(kind, location, SmolVideoProcessor)
        if "video" not in (processor.chat_template or ""):  # as the processor itself does, given a video
            processor.chat_template = DEFAULT_CHAT_TEMPLATE
    elif kind and "video_processor" in kind.get_attributes() and not transformers.is_torchvision_available():
        processor = _without_video(kind, location)
    else:
        processor = AutoProcessor.from_pretrained(location, trust_remote_code=False)
    # Where the two differ, only the processor's template can place images.
    processor.tokenizer.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not processor.tokenizer.chat_template:
        raise InputError(f"{location} has no chat template, which is needed to place images in a prompt.")
    return processor


def copy_processor(location: str, folder: Path) -> None:
    """Copy the processor's files to `folder`. Saving it would drop a video part that was not loaded."""
    for name in _FILES:
        try:
            source = cached_file(location, name)
        except OSError:  # a model has only some of them
            continue
        if source:
            shutil.copyfile(source, folder / name)


def _with_video(kind: Any, location: str, video_class: Any) -> Any:
    """Load a processor of class `kind`, with one of our video processors in place of its own."""
    video = video_class(BaseVideoProcessor.get_video_processor_dict(location)[0])

    def check(processor: Any, name: str, part: Any) -> Any:
        return None if part is video else kind.check_argument_for_proper_class(processor, name, part)

    lenient: Any = type(kind.__name__, (kind,), {"check_argument_for_proper_class": check})

    if hasattr(kind, "_resolve_subprocessors"):  # only then can from_pretrained be given a part
        processor = lenient.from_pretrained(location, video_processor=video, trust_remote_code=False)
        # transformers passes it to the tokenizer too, which then could not be saved.
        processor.tokenizer.init_kwargs.pop("video_processor", None)
        return processor

    def assemble(parts: list[Any], settings: dict[str, Any], **options: Any) -> Any:
        parts.insert(kind.get_attributes().index("video_processor"), video)
        return lenient.from_args_and_dict(parts, settings, **options)

    return _without_video(kind, location, from_args_and_dict=staticmethod(assemble))


def _without_video(kind: Any, location: str, **methods: Any) -> Any:
    """A processor's video part needs torchvision, and still images do not need that part."""
    parts = [name for name in kind.get_attributes() if name != "video_processor"]
    stills: Any = type(kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts), **methods})
    return stills.from_pretrained(location, trust_remote_code=False)


def _omni_processor() -> Any:
    """Qwen2.5-Omni's processor class, taking a video with its sound as it does from transformers 5.23."""
    kind: Any = transformers.Qwen2_5OmniProcessor
    if not hasattr(kind, "replace_multimodal_special_tokens"):
        return kind

    class Qwen2_5OmniProcessor(kind):
        def __call__(self, *inputs: Any, load_audio_from_video: bool = False, **options: Any) -> Any:
            options.pop("audio_from_video_indices", None)  # it pairs videos and sounds in their order
            return super().__call__(*inputs, use_audio_in_video=load_audio_from_video, **options)

        def replace_multimodal_special_tokens(self, text: list[str], *sizes: Any, **options: Any) -> Any:
            if not options["use_audio_in_video"]:
                return super().replace_multimodal_special_tokens(text, *sizes, **options)
            # It finds such a video only between these two tokens, so they are added and taken off again.
            start, end = self.vision_bos_token, self.vision_eos_token
            framed = [each.replace(self.video_token, start + self.video_token + end) for each in text]
            first, last = self.audio_bos_token, self.audio_eos_token
            expanded = super().replace_multimodal_special_tokens(framed, *sizes, **options)
            return [each.replace(start + first, first).replace(last + end, last) for each in expanded]

    return Qwen2_5OmniProcessor
