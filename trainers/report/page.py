"""The page itself: one file with its style, script, data and media, which may load nothing else."""

import base64
import hashlib
import io
import math
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

from agentgym.errors import require
from trainers.common.terminal import visible
from trainers.config.presets import assets_folder
from trainers.data.inline_media import data_url, to_wav
from trainers.data.media import open_image
from trainers.data.records import Media

LONGEST_SIDE = 384

_LOSSLESS_PIXELS = 128 * 128  # a small model's frames are enlarged on the page, where blur would mislead
_SCRIPTS = (
    *("dom", "layout", "tip", "chart", "curves"),
    *("overview", "differences", "diagnostics", "settings", "audit"),
    *("credit", "credit_maps", "media", "steps", "browser", "evaluations", "failures", "main"),
)
_PAGES = {
    "methods": ("overview", "trajectories", "diagnostics", "settings"),
    "evaluations": ("evaluations", "failures"),
    "audits": ("audit",),
}


def as_json(value: Any) -> str:
    """JSON that no text in it can break out of a script element."""
    return htmlsafe_json_dumps(_printable(value), separators=(",", ":"), allow_nan=False)


def render(title: str, overview: dict[str, Any], groups: list[str]) -> str:
    """`groups` come from `as_json`. Each has an element of its own, and is parsed when it is opened."""
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    template = jinja2.Template(_asset("page.jinja"), autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        title=visible(title),
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        overview=as_json(overview),
        groups=groups,
        pages=[page for key, pages in _PAGES.items() if overview[key] for page in pages],
    )


def embedded(media: Media) -> dict[str, Any]:
    """An image or a clip as the page holds it, in data URLs."""
    clip = media.clip
    if not clip:
        return {"size": media.size, "frames": [_picture(open_image(media))], "times": None, "audio": None}
    frames = [_picture(require("PIL.Image", "train").fromarray(frame)) for frame in clip.frames]
    audio = data_url("audio/wav", to_wav(clip.audio)) if len(clip.audio) else None
    return {"size": media.size, "frames": frames, "times": clip.times, "audio": audio}


def _picture(image: Any) -> str:
    lossless = image.width * image.height <= _LOSSLESS_PIXELS
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    file = io.BytesIO()
    image.save(file, "WEBP", lossless=lossless, quality=20 if lossless else 80, method=1)
    return data_url("image/webp", file.getvalue())


def _asset(name: str) -> str:
    return (assets_folder() / "report" / name).read_text(encoding="utf-8")


def _printable(value: Any) -> Any:
    if isinstance(value, float):
        rounded = int(value) if value.is_integer() else float(f"{value:.6g}")
        return rounded if math.isfinite(value) else None
    if isinstance(value, dict):
        return {visible(str(key)): _printable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return value if value is None or isinstance(value, int) else visible(str(value))
