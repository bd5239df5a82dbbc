"""A model in the form that vLLM takes: weights by their names on disk, and images as single markers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from agentgym.errors import InputError
from trainers.data.media import marks, unmarked
from trainers.data.records import Tokens
from trainers.modeling import models
from trainers.modeling.multimodal.processors import copy_processor
from trainers.modeling.multimodal.vision import Vision
from trainers.modeling.weight_stream import TensorSpec, WeightStream


@dataclass
class VllmModel:
    location: str
    architecture: Any
    tokenizer: Any
    vision: Vision | None

    def __post_init__(self) -> None:
        if self.vision and self.vision.hears:
            raise InputError("A model that hears cannot be sampled with vLLM. Use --sampler torch.")
        # vLLM's Idefics3 always has a Llama decoder, and its transformers backend counts no patches in
        # an image that is not split.
        text = self.architecture.get_text_config().model_type
        if self.architecture.model_type in ("idefics3", "smolvlm") and text != "llama":
            raise InputError(
                f"vLLM cannot run an Idefics3 whose text model is a {text}, as is that of --model scratch "
                "with images. Use --sampler torch."
            )

    @property
    def is_tied(self) -> bool:
        return self._skeleton.get_output_embeddings().weight is self._skeleton.get_input_embeddings().weight

    def collapsed(self, marked: Tokens) -> list[int]:
        """The ids of marked tokens, with one marker for each image. vLLM expands those itself."""
        ids = unmarked(marked)
        for at, media in reversed(marks(marked)):
            assert self.vision
            if media.clip:
                raise InputError("Video cannot be sampled with vLLM. Use --sampler torch.")
            image_ids = self.vision.image_tokens(media.size)
            start = at - image_ids.index(media.token)
            ids[start : start + len(image_ids)] = [self.vision.marker]
        return ids

    def as_checkpoint(self, weights: WeightStream, untied: Mapping[str, str]) -> WeightStream:
        """`weights` as the model's files have them, before transformers renamed, split and fused them.

        `untied` names weights to add, each with the weight that it is a copy of.
        """
        for copy, original in untied.items():
            weights = _with_copy(weights, copy, original)
        specs, sizes = self._conversions(weights.specs)

        def converted() -> Iterator[Tensor]:
            for size in sizes:
                group = dict(islice(weights.items(), size))
                yield from revert_weight_conversion(self._skeleton, group).values()

        return WeightStream(specs, converted())

    def save_untied(self, folder: Path) -> dict[str, str]:
        """Save the model with its output layer untied. Returns {that weight's name: the embedding's}."""
        model = self._open()
        head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
        head.weight = torch.nn.Parameter(embedding.weight.detach().clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        copy_processor(self.location, folder)
        names = {module: f"{name}.weight" for name, module in model.named_modules()}
        return {names[head]: names[embedding]}

    def _conversions(self, specs: dict[str, TensorSpec]) -> tuple[dict[str, TensorSpec], list[int]]:
        """The checkpoint's tensors, and the sizes of the shortest runs of `specs` that convert by themselves.

        Nearly every run is one tensor. A longer one is of weights that the checkpoint has joined.
        """
        whole = self._converted_specs(specs)
        found: dict[str, TensorSpec] = {}
        group: dict[str, TensorSpec] = {}
        sizes = []
        for name, spec in specs.items():
            group[name] = spec
            try:
                part = self._converted_specs(group)
            except (RuntimeError, ValueError, LookupError):  # a weight to join with is yet to come
                continue
            if part.items() <= whole.items():
                found |= part
                sizes.append(len(group))
                group = {}
        return (found, sizes) if found == whole and not group else (whole, [len(specs)])

    def _converted_specs(self, specs: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
        blank = {name: torch.empty(size, dtype=dtype, device="meta") for name, (size, dtype) in specs.items()}
        return WeightStream.of(revert_weight_conversion(self._skeleton, blank)).specs

    @cached_property
    def _skeleton(self) -> Any:
        return self._open(device_map="meta")

    def _open(self, **options: Any) -> Any:
        kind = models.model_class(self.architecture)
        return kind.from_pretrained(self.location, **models.LOADING, **options)


def _with_copy(weights: WeightStream, copy: str, original: str) -> WeightStream:
    def names(name: str) -> tuple[str, ...]:
        return (name, copy) if name == original else (name,)

    specs = {each: spec for name, spec in weights.specs.items() for each in names(name)}
    return WeightStream(specs, (weight for name, weight in weights.items() for _ in names(name)))
