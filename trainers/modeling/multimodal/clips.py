"""Turning video and sound into a model's inputs, with the model's own processor."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.video_utils import VideoMetadata

from agentgym.errors import InputError
from agentgym.video.records import SAMPLE_RATE, Clip
from trainers.data.media import Shape, blank_clip, clip_key, shape_of, unchanging_clip
from trainers.data.records import Media, Tokens
from trainers.modeling.multimodal.prepared_media import Prepared

SHAPES_KEPT = 256
_LEAST_HOPS = 3  # a shorter sound would get no token from Qwen2.5-Omni
_TICKS = 1000  # per second, in the frame times that SmolVLM2 is given
_OMNI_TENSORS = ("pixel_values_videos", "video_grid_thw", "input_features", "feature_attention_mask")


class Expansion(NamedTuple):
    """The tokens that replace a chat template's marker for one image or clip."""

    ids: Tokens
    marker: str  # the token that `ids` replace
    before: str = ""  # text around them, which is tokenised with its neighbours
    after: str = ""


class Clips(ABC):
    hears = False
    joins_sound = False  # whether a video and its sound are one `Media`

    def __init__(self, processor: Any, config: Any, options: Mapping[str, Any]) -> None:
        self._processor, self._config, self._options = processor, config, options
        self._held: WeakValueDictionary[str, Media] = WeakValueDictionary()
        self.expansion = lru_cache(SHAPES_KEPT)(self._expansion_uncached)

    def hold(self, frames: Sequence[np.ndarray], times: Sequence[float], audio: np.ndarray | None) -> Media:
        """The `Media` record of a clip. Equal clips share one, so a group keeps one copy of the arrays."""
        for media in reversed(list(self._held.values())):  # cheaper than hashing the arrays at every step
            if media.clip and _has_the_arrays(media.clip, frames, times, audio):
                return media
        clip = unchanging_clip(frames, times, audio)
        shape, key = shape_of(clip), clip_key(clip)
        ids = self.expansion(shape).ids
        kind: Any = "video" if frames else "audio"
        return self._held.setdefault(key, Media(kind, key, shape.size, ids[0], len(ids), clip=clip))

    @abstractmethod
    def prepare(self, clip: Clip) -> Prepared:
        """A clip's pixel and audio tensors."""

    @abstractmethod
    def joined(self, prepared: Sequence[Prepared]) -> dict[str, Tensor]:
        """The tensors of several clips, as keyword arguments for the model."""

    @abstractmethod
    def _expansion_uncached(self, shape: Shape) -> Expansion: ...

    def _process(self, clip: Clip, text: str, **inputs: Any) -> dict[str, Any]:
        settings = {**self._options, **inputs, "add_special_tokens": False}
        try:
            return dict(self._processor(text=[text], **settings))
        except Exception as error:  # processors share no error type
            options = f" with vision.processor = {dict(self._options)}" if self._options else ""
            raise InputError(f"The model's processor fails on {shape_of(clip)}{options}: {error}") from error


class OmniClips(Clips):
    """Video and sound for Qwen2.5-Omni's thinker."""

    hears = True

    def __init__(self, processor: Any, config: Any, options: Mapping[str, Any], joins_sound: bool) -> None:
        super().__init__(processor, config, options)
        self.joins_sound = joins_sound
        self._extractor = processor.feature_extractor
        if self._extractor.sampling_rate != SAMPLE_RATE:
            raise InputError(
                f"The model hears at {self._extractor.sampling_rate} Hz, and sound comes at {SAMPLE_RATE} Hz."
            )

    def prepare(self, clip: Clip) -> Prepared:
        processed: dict[str, Any] = {}
        if clip.frames:
            processed |= self._process(clip, self._processor.video_token, videos=[clip.frames])
        if len(clip.audio):
            processed |= self._process(clip, self._processor.audio_token, **self._sound_inputs(clip))
        return {name: torch.as_tensor(processed[name]) for name in _OMNI_TENSORS if name in processed}

    def joined(self, prepared: Sequence[Prepared]) -> dict[str, Tensor]:
        parts = {name: [part[name] for part in prepared if name in part] for name in _OMNI_TENSORS}
        inputs = {}
        if pixels := parts["pixel_values_videos"]:
            # The tower encodes each time step apart and is slow over many grids, so equal ones are joined.
            alike = groupby(torch.cat(parts["video_grid_thw"]).tolist(), key=lambda grid: grid[1:])
            grids = [[sum(grid[0] for grid in same_size), *sides] for sides, same_size in alike]
            inputs["pixel_values_videos"] = torch.cat(pixels)  # [patches, patch_values]
            inputs["video_grid_thw"] = torch.tensor(grids)  # [grids, 3]
        for name in ("input_features", "feature_attention_mask"):  # [clips, mel_bins, hops] and [clips, hops]
            if sounds := parts[name]:
                longest = max(sound.shape[-1] for sound in sounds)
                inputs[name] = torch.cat([pad(sound, (0, longest - sound.shape[-1])) for sound in sounds])
        return inputs

    def rope_inputs(self, shape: Shape) -> tuple[Tokens, dict[str, Any]]:
        """A video's ids between its start and end tokens, and the other arguments of `get_rope_index`."""
        processed = self._trial(shape)
        heard = processed.get("feature_attention_mask")
        return self.framed(tuple(processed["input_ids"][0])), {
            "video_grid_thw": torch.as_tensor(processed["video_grid_thw"]),
            "second_per_grids": torch.tensor(processed["video_second_per_grid"]),
            "use_audio_in_video": heard is not None,
            "audio_seqlens": None if heard is None else torch.as_tensor(heard).sum(1),
        }

    def framed(self, ids: Tokens) -> Tokens:
        ends = [self._processor.vision_bos_token, self._processor.vision_eos_token]
        start, end = self._processor.tokenizer.convert_tokens_to_ids(ends)
        return (start, *ids, end)

    def _expansion_uncached(self, shape: Shape) -> Expansion:
        return Expansion(tuple(self._trial(shape)["input_ids"][0]), self._marker(shape))

    def _marker(self, shape: Shape) -> str:
        return str(self._processor.video_token if shape.times else self._processor.audio_token)

    def _trial(self, shape: Shape) -> dict[str, Any]:
        clip = blank_clip(shape)
        inputs = self._sound_inputs(clip) if shape.samples else {}
        if shape.times:
            # The model takes one frame rate for a video, not each frame's time.
            span = shape.times[-1] - shape.times[0]
            inputs |= {"videos": [clip.frames], "fps": (len(shape.times) - 1) / span if span else None}
        if shape.times and shape.samples:
            inputs |= {"load_audio_from_video": True, "audio_from_video_indices": [0]}
            # The processor has constants of its own for these, which only fit the published models.
            inputs["position_id_per_seconds"] = self._config.position_id_per_seconds
            inputs["seconds_per_chunk"] = float(self._config.seconds_per_chunk)
        return self._process(clip, self._marker(shape), **inputs)

    def _sound_inputs(self, clip: Clip) -> dict[str, Any]:
        """The processor's arguments for a clip's sound.

        By default it pads or cuts it to five minutes. One window of padding gives the same features.
        """
        hop, default_length = self._extractor.hop_length, self._extractor.n_samples
        missing = _LEAST_HOPS * hop - len(clip.audio)
        sound = np.pad(clip.audio, (0, missing)) if missing > 0 else clip.audio
        length = -(-(len(sound) + self._extractor.n_fft) // hop) * hop
        limit = {"max_length": min(length, default_length) if len(sound) <= default_length else length}
        return {"audio": [sound], "audio_kwargs": {**self._options.get("audio_kwargs", {}), **limit}}


class SmolClips(Clips):
    """Video for SmolVLM2, whose processor writes each frame's time before it."""

    def prepare(self, clip: Clip) -> Prepared:
        inputs = {"videos": [[clip.frames]], "video_metadata": [_metadata(clip.times)]}
        return self.joined([self._process(clip, self._processor.video_token, **inputs)])

    def joined(self, prepared: Sequence[Prepared]) -> dict[str, Tensor]:
        """Images and frames alike, as the model takes them: [1, pictures, 3, height, width]."""
        names = ("pixel_values", "pixel_attention_mask")
        return {name: torch.cat([part[name] for part in prepared], dim=1) for name in names}

    def _expansion_uncached(self, shape: Shape) -> Expansion:
        processor = self._processor
        frames = np.empty((1, len(shape.times), 0))  # older releases count the frames here
        text = processor.replace_video_token(
            {"video_metadata": [_metadata(shape.times)], "pixel_values": frames}, 0
        )
        start = text.index(processor.image_token)
        end = text.rindex(processor.image_token) + len(processor.image_token)
        ids = processor.tokenizer.encode(text[start:end], add_special_tokens=False, verbose=False)
        return Expansion(tuple(ids), processor.image_token, text[:start], text[end:])


def _metadata(times: Sequence[float]) -> VideoMetadata:
    """The frames' times. Without them the processor assumes consecutive frames at 24 a second."""
    seconds = round(times[0] + times[-1], 1)  # the last frame is as far from the end as the first is from 0
    ticks = [round(time * _TICKS) for time in times]
    return VideoMetadata(round(seconds * _TICKS), _TICKS, duration=seconds, frames_indices=ticks)


def _has_the_arrays(clip: Clip, frames: Sequence[np.ndarray], times: Sequence[float], audio: object) -> bool:
    same_sound = not len(clip.audio) if audio is None else clip.audio is audio
    same_times = len(frames) == len(clip.frames) and tuple(times) == clip.times
    return same_sound and same_times and all(map(operator.is_, frames, clip.frames))
