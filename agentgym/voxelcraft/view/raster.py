"""Paints faces, given in the camera's space, with a depth buffer.

A pixel's ray meets a face's plane at `corner + a * across + b * down`. With w for one over the depth there,
w, a * w and b * w are all linear in the pixel's column and row. So a row's span follows from four
inequalities, and a face that reaches behind the eye needs no clipping.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from agentgym.voxelcraft.view.jit import compiled, inlined
from agentgym.voxelcraft.view.lanes import (
    FLOAT32,
    FLOAT64,
    INT32,
    LANES,
    Builder,
    Lanes,
    Memory,
    Value,
    vectorised,
)
from agentgym.voxelcraft.view.library import LEVELS, SIDE, TEXELS

Linear = tuple[float, float, float]  # its gain per column and per row, and its value at the first pixel
# The column of an edge, as its gain per row and two offsets: as a span's left end, and as its right end.
# One of them is infinite, which spares each row a branch.
Edge = tuple[float, float, float]
Colour = tuple[int, int, int]
# Each pixel's packed colour and its w, and the focal length in pixels.
# Rows have `LANES` spare columns, so that the last lanes of a span stay inside.
Film = tuple[np.ndarray, np.ndarray, float]

_NEAR = 1e-3
_OVERLAP = 1e-6  # closes the seams that rounding would leave between faces
_INSET = 1e-3  # keeps a face's rim from sampling beyond its window
_HURT = 255, 30, 20
_OUTLINE_LIGHT = 80


class Sky(NamedTuple):
    horizon: Colour  # also the fog's colour
    zenith: Colour
    daylight: float


def blank_film(width: int, height: int, focal: float) -> Film:
    return np.empty((height, width + LANES), np.uint32), np.empty((height, width + LANES), np.float32), focal


@compiled
def paint(
    film: Film,
    faces: np.ndarray,
    quads: np.ndarray,
    textures: np.ndarray,
    cracks: np.ndarray,
    sky: Sky,
    pitch: float,
) -> None:
    """Fill the film, for a camera that looks `pitch` radians down."""
    colours, nearness, focal = film
    height, width = colours.shape[0], colours.shape[1] - LANES
    for y in range(height):
        backdrop = _sky_colour(sky, math.atan((height / 2 - y - 0.5) / focal) - pitch)
        for x in range(width + LANES):
            colours[y, x], nearness[y, x] = backdrop, 0
    for face in faces:
        if quads[face.quad].texture >= 0:
            _fill(film, face, quads[face.quad], textures, cracks, sky)
    for face in faces:
        if face.aimed and quads[face.quad].outlined:
            _outline(colours, nearness, focal, face)


@compiled
def develop(film: Film) -> np.ndarray:
    """A new RGB picture of what was last painted."""
    colours = film[0]
    height, width = colours.shape[0], colours.shape[1] - LANES
    picture = np.empty((height, width, 3), np.uint8)
    for y in range(height):
        channels = picture[y].reshape(-1)
        for x in range(width):
            colour = colours[y, x]
            channels[3 * x], channels[3 * x + 1], channels[3 * x + 2] = colour, colour >> 8, colour >> 16
    return picture


@inlined
def _fill(
    film: Film, face: np.record, quad: np.record, textures: np.ndarray, cracks: np.ndarray, sky: Sky
) -> None:
    colours, nearness, focal = film
    height, width = colours.shape[0], colours.shape[1] - LANES
    top, bottom = _rows(face, focal, height)
    if top >= bottom:
        return
    own = 0.55 if face.hurt else 1.0
    light = np.uint32(256 * sky.daylight * quad.light * own * (1 - face.fog))
    haze = _packed(_mix(sky.horizon, face.fog, _HURT, (1 - own) * (1 - face.fog)))
    w, a, b = _planes(face, focal, width, height)
    level = _level(face, quad, w, a, b)
    side = SIDE >> level
    start = TEXELS - (4 * side * side - 1) // 3
    shift, last = np.uint32(LEVELS - 1 - level), np.uint32(side - 1)
    surface = quad.texture * TEXELS + start, start, shift, last, light, haze, face.aimed
    left, upper, wide, tall = quad.window[0], quad.window[1], quad.window[2], quad.window[3]
    u = _mix(w, side * (left + wide * _INSET), a, side * wide * (1 - 2 * _INSET))
    v = _mix(w, side * (upper + tall * _INSET), b, side * tall * (1 - 2 * _INSET))
    edges = (
        _edge(_mix(w, _OVERLAP, a, 1.0)),
        _edge(_mix(w, _OVERLAP, b, 1.0)),
        _edge(_mix(w, 1 + _OVERLAP, a, -1.0)),
        _edge(_mix(w, 1 + _OVERLAP, b, -1.0)),
    )
    for y in range(np.uint32(top), np.uint32(bottom)):
        low, high = _cut(edges[1], y, _cut(edges[0], y, (-0.5, width - 0.5)))
        low, high = _cut(edges[3], y, _cut(edges[2], y, (low, high)))
        if low > high:
            continue
        w_row, u_row, v_row = (w[0], w[1] * y + w[2]), (u[0], u[1] * y + u[2]), (v[0], v[1] * y + v[2])
        x, end = int(low + 1), int(high + 1)
        while x < end:
            span = y * colours.shape[1] + x, float(x), float(end)
            _shade(colours, nearness, textures, cracks, span, (w_row, u_row, v_row), surface)
            x += LANES


@vectorised
def _shade(
    builder: Builder,
    colours: Memory,
    nearness: Memory,
    textures: Memory,
    cracks: Memory,
    span: list[Value],
    lines: list[list[Value]],
    surface: list[Value],
) -> None:
    """A span's first `LANES` pixels. Those that are hidden, or beyond its end, keep their values."""
    pixel, first, end = span
    texture, start, shift, last, light, haze, aimed = surface
    x = Lanes.counting(builder, first)
    near, u, v = (x * gain + offset for gain, offset in lines)
    old_colour, old_near = colours[pixel], nearness[pixel]
    shown = (x < end) & (near > old_near.to(FLOAT64))
    with builder.if_then(shown.any()):
        depth = (near.filled(1.0) / near).where(shown, 0.0)  # an infinite one would give no valid index
        index = (((v * depth).to(INT32) & last) << shift) + ((u * depth).to(INT32) & last)
        texel = textures.take(texture, index)
        shown &= texel > 0
        nearness[pixel] = near.to(FLOAT32).where(shown, old_near)
        colours[pixel] = (_lit(texel, light) + haze).where(shown, old_colour)
        with builder.if_then(aimed):
            cracked = _lit(texel, cracks.take(start, index))
            colours[pixel] = (_lit(cracked, light) + haze).where(shown, old_colour)


@inlined
def _rows(face: np.record, focal: float, height: int) -> tuple[int, int]:
    """The rows that the part of a face in front of the eye can touch."""
    low, high = math.inf, -math.inf
    last_y, last_z = face.corner[1], face.corner[2]
    for a, b in ((1.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.0, 0.0)):
        y = face.corner[1] + a * face.across[1] + b * face.down[1]
        z = face.corner[2] + a * face.across[2] + b * face.down[2]
        if z > _NEAR:
            low, high = min(low, y / z), max(high, y / z)
        if (z > _NEAR) != (last_z > _NEAR):
            slope = (y + (last_y - y) * (_NEAR - z) / (last_z - z)) / _NEAR
            low, high = min(low, slope), max(high, slope)
        last_y, last_z = y, z
    if not low <= high:
        return 0, 0
    top, bottom = low * focal + height / 2 + 0.49, high * focal + height / 2 + 0.51
    return int(min(max(top, 0), height)), int(min(max(bottom, 0), height))


@inlined
def _planes(face: np.record, focal: float, width: int, height: int) -> tuple[Linear, Linear, Linear]:
    """w, a * w and b * w."""
    corner = face.corner[0], face.corner[1], face.corner[2]
    across = face.across[0], face.across[1], face.across[2]
    down = face.down[0], face.down[1], face.down[2]
    normal = _cross(across, down)
    gain = 1 / (focal * (corner[0] * normal[0] + corner[1] * normal[1] + corner[2] * normal[2]))
    first_ray = 0.5 - width / 2, 0.5 - height / 2, focal
    return (
        _over_pixels(normal, first_ray, gain),
        _over_pixels(_cross(down, corner), first_ray, gain),
        _over_pixels(_cross(corner, across), first_ray, gain),
    )


@inlined
def _level(face: np.record, quad: np.record, w: Linear, a: Linear, b: Linear) -> int:
    """The level of detail at which a texel at the face's middle is about a pixel, so none shimmers."""
    depth = face.corner[2] + (face.across[2] + face.down[2]) / 2
    across = max(abs(a[0] - w[0] / 2), abs(a[1] - w[1] / 2)) * abs(quad.window[2])
    down = max(abs(b[0] - w[0] / 2), abs(b[1] - w[1] / 2)) * abs(quad.window[3])
    texels = SIDE * depth * max(across, down)
    level = 0
    for finer in range(LEVELS - 1):
        level += texels > 1.4 * (1 << finer)
    return level


@inlined
def _outline(colours: np.ndarray, nearness: np.ndarray, focal: float, face: np.record) -> None:
    height, width = colours.shape[0], colours.shape[1] - LANES
    for a, b, along_a, along_b in ((0, 0, 1, 0), (0, 1, 1, 0), (0, 0, 0, 1), (1, 0, 0, 1)):
        share = 0.0
        while share <= 1:
            across, down = a + share * along_a, b + share * along_b
            x = face.corner[0] + across * face.across[0] + down * face.down[0]
            y = face.corner[1] + across * face.across[1] + down * face.down[1]
            z = face.corner[2] + across * face.across[2] + down * face.down[2]
            column, row = x / z * focal + width / 2, y / z * focal + height / 2
            share += 0.5 * (z if z > 0.2 else 0.2) / focal
            if z > _NEAR and 0 <= column < width and 0 <= row < height:
                pixel = int(row), int(column)
                # The slack is for the slope of the surface within a pixel.
                if nearness[pixel] * z * (0.98 - 2 / focal) < 1:
                    colours[pixel] = _lit(colours[pixel], np.uint32(_OUTLINE_LIGHT))
                    nearness[pixel] = math.inf


@inlined
def _edge(inside: Linear) -> Edge:
    gain = -1 / math.copysign(abs(inside[0]) + 1e-18, inside[0])
    slope, offset, beyond = inside[1] * gain, inside[2] * gain, math.copysign(math.inf, gain)
    return slope, min(offset, -beyond), max(offset, -beyond)


@inlined
def _cut(edge: Edge, y: int, span: tuple[float, float]) -> tuple[float, float]:
    return max(span[0], edge[0] * y + edge[1]), min(span[1], edge[0] * y + edge[2])


@inlined
def _sky_colour(sky: Sky, elevation: float) -> np.uint32:
    share = min(max((elevation - 0.08) / 0.45, 0.0), 1.0)
    return _packed(_mix(sky.horizon, 1.0, _mix(sky.zenith, 1.0, sky.horizon, -1.0), share))


@inlined
def _packed(colour: Linear) -> np.uint32:
    return np.uint32(int(colour[0]) | int(colour[1]) << 8 | int(colour[2]) << 16)


@inlined
def _lit(texel: Any, light: Any) -> Any:
    """Red and blue share one multiplication. It takes numbers or `Lanes`."""
    return ((texel & 0xFF00FF) * light >> 8) & 0xFF00FF | ((texel & 0xFF00) * light >> 8) & 0xFF00


@inlined
def _over_pixels(normal: Linear, first_ray: Linear, gain: float) -> Linear:
    first = normal[0] * first_ray[0] + normal[1] * first_ray[1] + normal[2] * first_ray[2]
    return normal[0] * gain, normal[1] * gain, first * gain


@inlined
def _mix(p: Linear, p_share: float, q: Linear, q_share: float) -> Linear:
    return p[0] * p_share + q[0] * q_share, p[1] * p_share + q[1] * q_share, p[2] * p_share + q[2] * q_share


@inlined
def _cross(p: Linear, q: Linear) -> Linear:
    return p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]
