"""Turning images into a model's inputs, with its own processor. `Clips` does so for video and sound."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.data.media import cannot_hear_error, image_key, open_image, shape_of, to_png
from trainers.data.records import Media, Tokens
from trainers.modeling.multimodal.clips import Clips, Expansion, OmniClips, SmolClips
from trainers.modeling.multimodal.prepared_media import Prepared, PreparedMedia
from wrappers.messages import Part

Size = tuple[int, int]  # width and height

TRIAL_SIZE = (64, 64)
_NO_RESIZING = {"do_resize": False, "do_convert_rgb": False}
_JOINING = ("use_audio_in_video", "load_audio_from_video")  # transformers' older name and its newer one
_PLACEHOLDER_SETTING = re.compile(r"(image|video|audio|vision|boi|eoi)\w*_token_(id|index)")
_PROCESSOR_PARTS = ("image_processor", "video_processor", "feature_extractor")
_FRAMING_TOKEN = re.compile(r"(audio|vision)_[be]os_token")


def noise(size: Size) -> np.ndarray:
    """A fixed random image, [height, width, 3], for trying out a processor or a model."""
    return np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)


def _cat(parts: list[Tensor], dim: int) -> Any:
    """`torch.cat`, or None if the shapes do not allow it."""
    others = {part.shape[:dim] + part.shape[dim + 1 :] for part in parts}
    return torch.cat(parts, dim) if len(others) == 1 else None


class Vision:
    """A model's processor, used in two steps: ids when a prompt is encoded, and pixels when it is run.

    `marker` is the id that the chat template writes for an image, and `image_tokens(size)` replace it.
    `banned` are the ids that stand for media, which a reply must never contain. With `threads`, pixels are
    prepared in that many other threads.
    """

    def __init__(self, processor: Any, config: Any, options: Mapping[str, Any] | None = None) -> None:
        """`options` are keyword arguments for every call of the processor."""
        self.processor = processor
        self.options = dict(options or {})
        self.threads = 0
        self._new = partial(Vision, config=config, options=options)
        joins_sound = False not in [self.options.pop(name, True) for name in _JOINING]
        self.clips: Clips | None = None
        if config.model_type == "qwen2_5_omni_thinker":
            self.clips = OmniClips(processor, config, self.options, joins_sound)
        elif config.model_type == "smolvlm":
            self.clips = SmolClips(processor, config, self.options)
        self.hears = bool(self.clips and self.clips.hears)
        for name in self.options.keys() & vars(processor).keys():  # some are read only as attributes
            setattr(processor, name, self.options[name])
        self.marker: int = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        self._placeholder: int = config.image_token_id
        self._vocabulary: int = config.get_text_config().vocab_size
        self._held: WeakValueDictionary[str, Media] = WeakValueDictionary()
        parts = [
            vars(getattr(processor, name)) for name in _PROCESSOR_PARTS if getattr(processor, name, None)
        ]
        self._prepared = PreparedMedia.shared(repr((processor.tokenizer.name_or_path, parts, self.options)))
        self._trial = lru_cache(64)(self._trial_uncached)
        self._needs_no_resizing = lru_cache(64)(self._needs_no_resizing_uncached)
        self._id_of = lru_cache(8)(processor.tokenizer.convert_tokens_to_ids)
        self.image_tokens = lru_cache(64)(lambda size: tuple(self._trial(size)["input_ids"][0].tolist()))

        named = {value for name, value in vars(config).items() if _PLACEHOLDER_SETTING.fullmatch(name)}
        added = processor.tokenizer.added_tokens_decoder
        framing = {
            token for token in self.image_tokens(TRIAL_SIZE) if token in added and added[token].special
        }
        framing_names = [value for name, value in vars(processor).items() if _FRAMING_TOKEN.fullmatch(name)]
        tokens = named | framing | {self.marker, self._placeholder, *map(self._id_of, framing_names)}
        self.banned: Tokens = tuple(sorted(token for token in tokens - {None} if token < self._vocabulary))

    def hold_parts(self, parts: Sequence[Part]) -> tuple[Media, ...]:
        """The `Media` records of a message's parts. A model without video input gets the frames as images."""
        clips, media = self.clips, []
        for part, following in zip(parts, [*parts[1:], {}], strict=True):
            if part["type"] == "image":
                media.append(self.hold(part["image"]))
            elif part["type"] == "video" and clips:
                joined = clips.joins_sound and following.get("in_video")
                media.append(clips.hold(part["video"], part["times"], following["audio"] if joined else None))
            elif part["type"] == "video":
                media += map(self.hold, part["video"])
            elif not (clips and clips.hears):
                raise cannot_hear_error()
            elif not (clips.joins_sound and part.get("in_video")):
                media.append(clips.hold((), (), part["audio"]))
        return tuple(media)

    def hold(self, image: np.ndarray) -> Media:
        """The `Media` record of an image, [height, width, 3]. Equal images share one."""
        key = image_key(image)
        media = self._held.get(key)
        if media is None:
            size = (image.shape[1], image.shape[0])
            ids = self.image_tokens(size)
            length = len(ids) - ids[::-1].index(self._placeholder) - ids.index(self._placeholder)
            media = self._held[key] = Media("image", key, size, self._placeholder, length, to_png(image))
        return media

    def expand(self, tokens: Tokens, media: Sequence[Media]) -> Tokens:
        """`tokens` with each of the chat template's markers replaced by the tokens of its image or clip."""
        expansions = list(map(self._expansion_of, media))
        markers = [self._id_of(expansion.marker) for expansion in expansions]
        expected = {self.marker, *markers}
        if [token for token in tokens if token in expected] != markers:
            raise InputError("The model's chat template does not show each image, video and sound once.")
        result: Tokens = ()
        for expansion, marker in zip(expansions, markers, strict=True):
            at = tokens.index(marker)
            result, tokens = result + tokens[:at] + expansion.ids, tokens[at + 1 :]
        return result + tokens

    def with_video_text(self, opener: str, media: Sequence[Media]) -> str:
        """The chat template's text before a message, with the words that the processor puts around videos."""
        videos = [self._expansion_of(medium) for medium in media if medium.kind == "video"]
        if not videos:
            return opener
        first, *rest = opener.split(self.processor.video_token)
        if len(rest) != len(videos):
            raise InputError("The model's chat template does not show each video of a message once.")
        pairs = zip(videos, rest, strict=True)
        return first + "".join(video.before + video.marker + video.after + text for video, text in pairs)

    def inputs(self, ids: Tensor, media: Sequence[Media]) -> dict[str, Tensor]:
        """The model's other keyword arguments for `ids`, [1, tokens], which hold these media in order."""
        self.prepare_ahead(media)
        images = [medium for medium in media if not medium.clip]
        clips = [medium for medium in media if medium.clip]
        if not clips:
            return self._image_inputs(ids, images)
        if images and isinstance(self.clips, SmolClips):
            by_kind = groupby(media, key=lambda medium: medium.kind)
            return self.clips.joined([self.inputs(ids, list(same_kind)) for _, same_kind in by_kind])
        prepared = [self._prepared.get(clip, self._prepare) for clip in clips]
        assert self.clips
        inputs = {name: value.to(ids.device) for name, value in self.clips.joined(prepared).items()}
        return inputs | (self._image_inputs(ids, images) if images else {})

    def prepare_ahead(self, media: Iterable[Media]) -> None:
        """With `threads`, start on media that `inputs` will soon be asked for."""
        if self.threads and self._join_dims:
            self._prepared.start(
                media, self.threads, lambda: self._new(copy.deepcopy(self.processor))._prepare
            )

    def sample(self, size: Size) -> tuple[Tensor, dict[str, Tensor]]:
        """The ids and the other inputs of a trial image, with a token of text after it."""
        ids = torch.tensor([[*self.image_tokens(size), 0]])
        return ids, self._model_inputs(ids, self._trial(size))

    def _expansion_of(self, media: Media) -> Expansion:
        if self.clips and media.clip:
            return self.clips.expansion(shape_of(media.clip))
        return Expansion(self.image_tokens(media.size), self.processor.image_token)

    def _prepare(self, media: Media) -> Prepared:
        if not media.clip:
            return self._process_held([media])
        if not self.clips or (len(media.clip.audio) and not self.hears):
            raise InputError("These steps hold video or sound that this model does not take.")
        return self.clips.prepare(media.clip)

    def _image_inputs(self, ids: Tensor, media: Sequence[Media]) -> dict[str, Tensor]:
        if dims := self._join_dims:
            parts = [self._prepared.get(image, self._prepare) for image in media]
            joined = {name: _cat([part[name] for part in parts], dim) for name, dim in dims.items()}
            if all(value is not None for value in joined.values()):  # or else the processor must pad them
                return self._model_inputs(ids, joined)
        return self._model_inputs(ids, self._process_held(media))

    @cached_property
    def _join_dims(self) -> dict[str, int]:
        """Along which dimension the processor joins each tensor of several images. Empty if it does not."""
        images = [noise(TRIAL_SIZE), ~noise(TRIAL_SIZE)]
        together, *apart = map(self._process, (images, images[:1], images[1:]))
        dims = {}
        for name, value in together.items():
            if name in ("input_ids", "attention_mask") or name.endswith("token_type_ids"):
                dims[name] = 1
            elif isinstance(value, Tensor):
                for dim in range(value.ndim):
                    joined = _cat([part[name] for part in apart], dim)
                    if joined is not None and joined.equal(value):
                        dims[name] = dim
        return dims if len(dims) == len(together) else {}

    def _process_held(self, media: Sequence[Media]) -> dict[str, Tensor]:
        shortcut = _NO_RESIZING if all(self._needs_no_resizing(image.size) for image in media) else {}
        return self._process([open_image(image) for image in media], **shortcut)

    def _model_inputs(self, ids: Tensor, processed: dict[str, Tensor]) -> dict[str, Tensor]:
        processed_ids, inputs = processed["input_ids"], {}
        for name, value in processed.items():
            if name.endswith("token_type_ids"):  # a token's type follows from its id
                types = value.new_zeros(self._vocabulary).index_put_((processed_ids,), value)
                inputs[name] = types.to(ids.device)[ids]
            elif name not in ("input_ids", "attention_mask"):
                inputs[name] = value.to(ids.device) if isinstance(value, Tensor) else value
        return inputs

    def _needs_no_resizing_uncached(self, size: Size) -> bool:
        """Whether resizing changes nothing. For small frames it would be half of the processor's time."""
        try:
            quick = self._process([noise(size)], **_NO_RESIZING)
        except Exception:  # some processors cannot cut such an image into patches
            return False
        return all(np.array_equal(value, quick.get(name, ())) for name, value in self._trial(size).items())

    def _trial_uncached(self, size: Size) -> dict[str, Tensor]:
        try:
            return self._process([noise(size)])
        except Exception as error:  # processors share no error type
            options = f" with vision.processor = {self.options}" if self.options else ""
            raise InputError(
                f"The model's processor fails on an image of {size[0]}x{size[1]}{options}: {error}"
            ) from error

    def _process(self, images: list[Any], **options: Any) -> dict[str, Tensor]:
        text = self.processor.image_token * len(images)
        settings = {**self.options, **options, "add_special_tokens": False, "return_tensors": "pt"}
        return dict(self.processor(text=[text], images=[images], **settings))
