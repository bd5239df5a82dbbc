"""From marked token sequences to the ids, positions, pixels and spectra that a model takes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
import torch

from agentgym.errors import InputError
from trainers.data.media import Shape, marks, shape_of, unmarked
from trainers.data.records import Media, Tokens
from trainers.modeling.multimodal.clips import SHAPES_KEPT, OmniClips
from trainers.modeling.multimodal.vision import Vision
from trainers.modeling.prefix_tree import Piece, PrefixTree

_PIXEL_THREADS = 4


class ModelInputs:
    def __init__(self, model: Any, vision: Vision | None, device: torch.device) -> None:
        owner = next((module for module in model.modules() if hasattr(type(module), "get_rope_index")), None)
        self.grid = GridPositions(owner, vision) if vision and owner else None
        self._vision, self._device = vision, device
        self._hears = bool(vision and vision.hears)
        if vision and device.type != "cpu":  # on a CPU they would only take cores from the model
            vision.threads = _PIXEL_THREADS
        # By the last image or clip of a pass, those of the next. It keeps none of them alive.
        self._next_media: WeakKeyDictionary[Media, list[ref[Media]]] = WeakKeyDictionary()

    def expect(self, passes: Sequence[Sequence[Tokens]]) -> None:
        """Note the passes that will run in turn, so that each starts on the next one's pixels."""
        if self._vision and self._vision.threads:
            for present, following in pairwise(filter(None, map(_media_in, passes))):
                self._next_media[present[-1]] = list(map(ref, following))

    def of(self, pieces: Sequence[Piece], with_positions: bool = True) -> dict[str, Any]:
        """The model's keyword arguments for `pieces` packed into one row, so `input_ids` is [1, tokens].

        `position_ids` is [1, tokens], or [3, 1, tokens] for M-RoPE. Without `with_positions` it is left
        to the model where that is safe.
        """
        tokens = list(chain.from_iterable(sequence[start:] for sequence, start in pieces))
        media = [medium for _, medium in marks(tokens)]
        inputs = {"input_ids": torch.tensor([unmarked(tokens)], device=self._device)}
        if media:
            if not self._vision:
                raise InputError("These steps hold images or sound, and the model takes text only.")
            inputs |= self._vision.inputs(inputs["input_ids"], media)
        # Left to itself, an M-RoPE model applies the previous sequence's offset to text, and Omni
        # misplaces a mix of videos with and without sound.
        if self.grid and (with_positions or not media or self._hears):
            grids = [self.grid.positions(sequence)[:, None, start:] for sequence, start in pieces]
            inputs["position_ids"] = torch.tensor(np.concatenate(grids, axis=-1), device=self._device)
        elif with_positions:
            ranges = [np.arange(start, len(sequence)) for sequence, start in pieces]
            inputs["position_ids"] = torch.tensor(np.concatenate(ranges)[None], device=self._device)
        return inputs

    def as_tree(self, sequences: Sequence[Tokens]) -> dict[str, Any]:
        """The inputs for sorted sequences, packed as a `PrefixTree`."""
        self._look_ahead(sequences)
        tree = PrefixTree(sequences, self._device)
        return {**self.of(tree.pieces), "token_layout": tree}

    def as_rows(self, sequences: Sequence[Tokens]) -> dict[str, Any]:
        """The inputs for sequences of one length, [sequences, length]. One with media must be alone."""
        if len(sequences) == 1:
            self._look_ahead(sequences)
            return self.of([(sequences[0], 0)], with_positions=False)
        return {"input_ids": torch.tensor(sequences, device=self._device)}

    def _look_ahead(self, sequences: Sequence[Tokens]) -> None:
        if self._vision and self._next_media and (present := _media_in(sequences)):
            following = (held() for held in self._next_media.get(present[-1], ()))
            self._vision.prepare_ahead([*present, *filter(None, following)])


def _media_in(sequences: Sequence[Tokens]) -> list[Media]:
    return list(dict.fromkeys(media for sequence in sequences for _, media in marks(sequence)))


class GridPositions:
    """Token positions for models that place images and videos on a grid (M-RoPE), not along the sequence.

    It asks `owner.get_rope_index` once for each shape of image or video, and shifts that into place.
    """

    def __init__(self, owner: Any, vision: Vision) -> None:
        self._owner, self._vision = owner, vision
        self._grid = lru_cache(SHAPES_KEPT)(self._grid_uncached)

    def positions(self, tokens: Tokens) -> np.ndarray:
        """The time, row and column positions of marked tokens, as [3, tokens]."""
        positions = np.tile(np.arange(len(tokens)), (3, 1))
        for at, media in marks(tokens):
            if media.kind == "audio":  # a sound alone lies along the sequence, as text does
                continue
            end = at + media.length
            positions[:, at:end] = positions[0, at] + self._grid_of(media)[:, : media.length]
            positions[:, end:] += self._shift(media)
        return positions

    def shift(self, tokens: Tokens) -> int:
        """Position minus index, for text that follows these marked tokens."""
        return sum(self._shift(media) for _, media in marks(tokens) if media.kind != "audio")

    def _shift(self, media: Media) -> int:
        return int(self._grid_of(media)[0, media.length]) - media.length

    def _grid_of(self, media: Media) -> np.ndarray:
        return self._grid(shape_of(media.clip) if media.clip else Shape(media.size), media.token)

    def _grid_uncached(self, shape: Shape, placeholder: int) -> np.ndarray:
        clips = self._vision.clips
        if not isinstance(clips, OmniClips):
            ids, inputs = self._vision.sample(shape.size)
        elif shape.times:
            tokens, inputs = clips.rope_inputs(shape)
            ids = torch.tensor([tokens])
        else:
            ids = torch.tensor([clips.framed(self._vision.image_tokens(shape.size))])
            inputs = {"image_grid_thw": self._vision.sample(shape.size)[1]["image_grid_thw"]}
        first = ids[0].tolist().index(placeholder)
        return self._owner.get_rope_index(ids, **inputs)[0][:, 0, first:].numpy() - first  # [3, tokens]
