"""Video processors that work without torchvision, which all of transformers' own need.

Each replaces one of those in a model's processor, and reads the same settings. Defaults and target sizes
come from transformers' Pillow image processors. Those cannot stack frames in time, so that is done here.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import Qwen2VLImageProcessorPil, SmolVLMImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize
from transformers.models.smolvlm.image_processing_pil_smolvlm import get_resize_output_image_size
from transformers.processing_utils import VideosKwargs
from transformers.utils import PushToHubMixin

Frames = Sequence[np.ndarray]  # each [height, width, 3], uint8
Settings = dict[str, Any]


def _given(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if value is not None}


def _defaults_of(processor: Any) -> Settings:
    return _given({name: getattr(processor, name, None) for name in processor.valid_kwargs.__annotations__})


class _VideoProcessor(PushToHubMixin):  # a processor prints and saves only parts of that type
    defaults: ClassVar[Settings]

    def __init__(self, saved: Settings) -> None:
        self._saved, self._settings = saved, self.defaults | _given(saved)

    def to_dict(self) -> Settings:
        return self._saved


class _QwenOptions(VideosKwargs, total=False):
    min_pixels: int
    max_pixels: int


class QwenVideoProcessor(_VideoProcessor):
    """Replaces `Qwen2VLVideoProcessor`."""

    valid_kwargs = _QwenOptions
    defaults: ClassVar[Settings] = _defaults_of(Qwen2VLImageProcessorPil) | {
        "size": {"shortest_edge": 128 * 28 * 28, "longest_edge": 768 * 28 * 28}
    }

    def __init__(self, saved: Settings) -> None:
        super().__init__(saved)
        self._settings = _with_pixel_limits(self._settings)
        self.merge_size: int = self._settings["merge_size"]
        self.temporal_patch_size: int = self._settings["temporal_patch_size"]

    def __call__(self, videos: Sequence[Frames], **options: Any) -> dict[str, Any]:
        settings = _with_pixel_limits(self._settings | _given(options))
        patches, grids = zip(*(self._patches(frames, settings) for frames in videos), strict=True)
        pixels = _normalised(torch.cat(patches), settings).flatten(1)
        return {"pixel_values_videos": pixels, "video_grid_thw": np.array(grids)}

    def _patches(self, frames: Frames, settings: Settings) -> tuple[Tensor, tuple[int, int, int]]:
        """The patches, [patches, 3, pixels], with those of one token adjacent, and their grid's shape."""
        patch, merge, depth = settings["patch_size"], self.merge_size, self.temporal_patch_size
        (height, width), side = frames[0].shape[:2], patch * merge
        if settings["do_resize"]:
            limits = settings["size"]["shortest_edge"], settings["size"]["longest_edge"]
            height, width = smart_resize(height, width, side, *limits)
        elif height % side or width % side:
            raise ValueError(f"without resizing, each side of a frame must be a multiple of {side}")
        frames = [_resized(frame, (width, height), settings) for frame in frames]
        pixels = torch.from_numpy(np.stack(frames + frames[-1:] * (-len(frames) % depth)))
        cut = pixels.view(-1, depth, height // side, merge, patch, width // side, merge, patch, 3)
        patches = cut.permute(0, 2, 5, 3, 6, 8, 1, 4, 7).reshape(-1, 3, depth * patch * patch)
        return patches, (len(cut), height // patch, width // patch)


class _SmolOptions(VideosKwargs, total=False):
    max_image_size: dict[str, int]


class SmolVideoProcessor(_VideoProcessor):
    """Replaces `SmolVLMVideoProcessor`, for one video at a time."""

    valid_kwargs = _SmolOptions
    defaults: ClassVar[Settings] = _defaults_of(SmolVLMImageProcessorPil)

    def __call__(self, videos: Sequence[Any], video_metadata: Any, **options: Any) -> dict[str, Any]:
        settings = self._settings | _given(options)
        (frames,) = videos
        if not isinstance(frames[0], np.ndarray):  # older processors want a list of videos for each text
            (frames,) = frames
        if settings["do_resize"]:
            longest = settings["size"]["longest_edge"]
            fitted = get_resize_output_image_size(frames[0].transpose(2, 0, 1), longest)[::-1]
            square = (settings["max_image_size"]["longest_edge"],) * 2
            frames = [_resized(_resized(frame, fitted, settings), square, settings) for frame in frames]
        pixels = _normalised(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2).contiguous(), settings)
        return {
            "pixel_values": pixels[None],  # [1, frames, 3, height, width]
            "pixel_attention_mask": torch.ones_like(pixels[None, :, 0], dtype=torch.long),
            "video_metadata": video_metadata,
        }


def _with_pixel_limits(settings: Settings) -> Settings:
    """`min_pixels` and `max_pixels` are older names for the two parts of `size`."""
    settings, size = dict(settings), dict(settings["size"])
    for old, new in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        size[new] = settings.pop(old, size.get(new))
    return {**settings, "size": size}


def _resized(frame: np.ndarray, size: tuple[int, int], settings: Settings) -> np.ndarray:
    if frame.shape[1::-1] == size:
        return frame
    return np.asarray(Image.fromarray(frame).resize(size, settings["resample"]))


def _normalised(pixels: Tensor, settings: Settings) -> Tensor:
    """Rescale and normalise uint8 `pixels`, [frames or patches, 3, ...]."""
    scale = settings["rescale_factor"] if settings["do_rescale"] else 1.0
    if not settings["do_normalize"]:
        return pixels.float().mul_(scale)
    shape = (-1, *[1] * (pixels.ndim - 2))
    mean, std = (torch.tensor(settings[name]).view(shape) / scale for name in ("image_mean", "image_std"))
    return pixels.float().sub_(mean).div_(std)
