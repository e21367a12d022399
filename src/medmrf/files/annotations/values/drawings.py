"""From the values in one file to a mask or to whole labels, however they were saved."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from medmrf.files.annotations.values.soft_edges import (
    Levels,
    drawn_levels,
    has_one_hue,
    has_soft_edges,
    scattered_values,
)
from medmrf.files.limits import MAX_STRUCTURES
from medmrf.runtime.arrays import Array, Bools
from medmrf.runtime.errors import InputError

# What stands for a structure in a file: a number, or red, green and blue. Grey is always a number.
Code = int | tuple[int, int, int]
# A name for each code. `Mapping[Code, str]` would not take a mapping of numbers alone.
Names = Mapping[Any, str]

WHITE = 255
# Below this, neighbouring numbers are labels: there is no room between them for a soft edge.
DIMMEST_SOFT_LEVEL = 16
# 200 labels that a NIfTI file scales into 8 bits lie up to 0.4 from whole numbers; a few lie far closer.
ROUNDING_A_LABEL = 1 / 500
# Share of the voxels. A signed distance is zero only along its outline.
SMALLEST_GROUND = 0.1
SOFT_LABELS = (
    "its labels are blended at their edges, and cannot be told apart again; "
    "resample labels by nearest neighbour, and save them as PNG or NIfTI, not as JPEG"
)


class Raster(NamedTuple):
    """A file's raw values. Colours run along a first axis, and a palette has a row of RGBA for each index."""

    values: Array
    is_colour: bool = False
    palette: Array | None = None
    is_picture: bool = False
    is_lossy: bool = False


@dataclass(frozen=True)
class Drawing:
    """Whole `values`, with the code of each one that is not its own.

    `palette` gives each value's colour where that is only how it is shown. A soft drawing's code is an
    estimate. A blended one has values that are hardly labels, though nothing tells what was drawn.
    """

    values: Array
    codes: dict[int, Code] = field(default_factory=dict)
    palette: dict[int, Code] = field(default_factory=dict)
    is_soft: bool = False
    is_blended: bool = False


def value_counts(values: Array) -> dict[int, int]:
    """Count each value. Most of a label map is zero, which need not be sorted."""
    drawn, counts = np.unique(values[values != 0], return_counts=True)
    zeros = values.size - int(counts.sum())
    return ({0: zeros} if zeros else {}) | dict(zip(map(int, drawn), counts.tolist(), strict=True))


def border_of(values: Array) -> Array:
    """Return the sides of a picture, or the twelve edges of a volume, whose end slices may cut an organ."""
    ends = [np.unique([0, side - 1]) for side in values.shape]
    lines = (
        np.ix_(*ends[:axis], np.arange(side), *ends[axis + 1 :]) for axis, side in enumerate(values.shape)
    )
    return np.concatenate([values[line].ravel() for line in lines])


def labels_of(raster: Raster) -> Drawing:
    """Read a label map. One structure with soft edges is cut at half its level; several are refused."""
    raster = _plain(raster)
    if raster.is_colour:
        return _coloured(raster, needs_one_colour=True)
    if raster.palette is not None:
        shown = {value: code_of(raster.palette[value]) for value in value_counts(raster.values)}
        ground = _palette_ground(raster.values, shown)
        return Drawing(raster.values, {0: ground, ground: 0}, shown)
    values, whole = raster.values, _whole(raster.values)
    if whole is not None and whole.min() < 0:
        raise InputError(f"a label map must not be negative, but this one has {whole.min():g}")
    if whole is not None and not _is_soft(whole, raster.is_lossy):
        if raster.is_lossy and whole.max() > 1 and len(scattered_values(whole)[0]):
            raise InputError(SOFT_LABELS)
        return Drawing(whole)
    levels = drawn_levels(values, raster.is_lossy)
    is_probability = whole is None and _are_probabilities(values)
    if levels.lower is None and (levels.is_plateau or raster.is_lossy or is_probability):
        level = 1 if is_probability else levels.top
        return Drawing((values >= level / 2).view(np.uint8), {1: max(1, round(level))}, is_soft=True)
    if whole is None:
        fraction = values.flat[np.abs(values - np.rint(values)).argmax()]
        raise InputError(
            f"a label map must hold whole numbers, but this one has {fraction:g}; "
            "resample labels by nearest neighbour"
        )
    if raster.is_lossy:
        raise InputError(SOFT_LABELS)
    return Drawing(whole, is_blended=True)


def mask_of(raster: Raster) -> Bools:
    """Read a mask: all that is not the ground, cut half-way up where the edges are soft."""
    raster = _plain(raster)
    if raster.is_colour or raster.palette is not None:
        drawing = _coloured(raster, needs_one_colour=False) if raster.is_colour else labels_of(raster)
        if raster.is_colour:
            return drawing.values != _colour_ground(drawing)
        return drawing.values != drawing.codes[0]
    values = raster.values
    lowest, highest = values.min(), values.max()
    if lowest == highest:
        return values > 0
    if np.count_nonzero(values == lowest) + np.count_nonzero(values == highest) == values.size:
        return values == highest
    whole = _whole(values)
    if whole is None and _are_probabilities(values):
        return values >= 0.5
    if lowest < 0 and whole is not None:
        raise InputError(f"a mask of several values must not be negative, but this one has {lowest:g}")
    # Resampling rings around a ground of zeros, and a scan that has been cut out has one too.
    if -4 * float(lowest) > highest and np.mean(values == 0) < SMALLEST_GROUND:
        raise InputError(
            f"it holds values from {lowest:g} to {highest:g}, as log-odds or distances do; "
            "cut it at a threshold to make a mask"
        )
    if whole is None or _is_soft(whole, raster.is_lossy):
        levels = drawn_levels(values, raster.is_lossy)
        # A scan that has been cut out, such as a brain without its skull, serves as a mask too.
        if raster.is_picture or (levels.is_plateau and levels.lower is None):
            return _above_half(values, levels)
    elif raster.is_picture and highest == WHITE:
        scattered = scattered_values(values)[0]
        return (values > lowest) & ~np.isin(values, scattered[scattered < WHITE / 2])
    return values > lowest if lowest > 0 else values != 0


def _plain(raster: Raster) -> Raster:
    """Drop what says nothing: an opaque alpha, three equal colours, a grey ramp as palette, and NaN."""
    values, palette = raster.values, raster.palette
    if palette is not None:
        steps = np.diff(palette[:, :3].astype(int), axis=0)
        if len(steps) == WHITE and abs(steps[0, 0]) == 1 and (steps == steps[0, 0]).all():
            return raster._replace(palette=None)
        # A GIF numbers the greys of a soft edge in any order.
        if not has_soft_edges(values):
            return raster
        raster = Raster(np.moveaxis(palette[values], -1, 0), True, None, raster.is_picture)
        values = raster.values
    if raster.is_colour:
        values = opaque(values[:3], values[3]) if len(values) == 4 else values
        if (values[0] != values[1]).any() or (values[0] != values[2]).any():
            return raster._replace(values=values)
        values = values[0]
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        # Some programs write NaN for the ground, and then no zero.
        if np.isinf(values).any() or not values.all():
            raise InputError(
                "a mask or label map must hold whole numbers or shares, but this one has NaN or infinity"
            )
        values = np.nan_to_num(values)
    return raster._replace(values=values.view(np.uint8) if values.dtype == bool else values, is_colour=False)


def opaque(colours: Array, opacity: Array) -> Array:
    """Lay what was painted on a transparent ground over black."""
    if opacity.min() > 0:
        return colours
    solid = _packed(colours)[opacity == opacity.max()]
    # Black paint would vanish, and in a photograph that has been cut out only the cut is the mask.
    if not solid.any() or len(np.unique(solid)) > MAX_STRUCTURES:
        colours = np.full_like(colours, WHITE)
    return np.rint(colours * (opacity / max(1, opacity.max()))).astype(colours.dtype)


def _whole(values: Array) -> Array | None:
    """Return labels in the narrowest type, also where they were scaled on the way. Fractions give None."""
    if values.dtype.kind == "f":
        top = float(values.max())
        # Tensor libraries divide an 8-bit picture by 255.
        scaled = values * WHITE if 0 < top * WHITE < 2 * DIMMEST_SOFT_LEVEL else values
        whole = np.rint(scaled)
        if np.abs(scaled - whole).max() > 1e-3:
            fits = np.abs(scaled - whole).max() <= ROUNDING_A_LABEL * top
            if not fits or len(np.unique(scaled)) > len(np.unique(whole)):
                return None
        values = whole
    return values if values.min() < 0 else values.astype(np.min_scalar_type(int(values.max())), copy=False)


def _is_soft(whole: Array, is_lossy: bool) -> bool:
    return bool(whole.max() >= DIMMEST_SOFT_LEVEL) and (is_lossy or has_soft_edges(whole))


def _are_probabilities(values: Array) -> bool:
    """Cubic resampling overshoots by a fifth. One constant is no probability, however small."""
    return bool(values.min() > -0.25 and values.max() < 1.25 and np.ptp(values[values != 0]) > 0)


def _above_half(brightness: Array, levels: Levels) -> Bools:
    top, _, lower = levels
    if lower is None:
        return brightness >= top / 2
    inside = brightness >= lower / 2
    # Where next to nothing is darker, the lower level is the ground.
    return brightness >= (lower + top) / 2 if inside.mean() > 0.95 else inside


def _packed(colours: Array) -> Array:
    red, green, blue = colours.astype(np.int64)
    return red << 32 | green << 16 | blue


def code_of(colour: Iterable[int] | Array) -> Code:
    red, green, blue, *opacity = map(int, colour)
    return 0 if opacity == [0] else red if red == green == blue else (red, green, blue)


def _coloured(raster: Raster, needs_one_colour: bool) -> Drawing:
    colours = raster.values
    packed = _packed(colours)
    if not raster.is_lossy and not has_soft_edges(packed):
        _, firsts, values = np.unique(packed, return_index=True, return_inverse=True)
        codes = dict(enumerate(map(code_of, colours.reshape(3, -1).T[firsts])))
        return Drawing(values.reshape(packed.shape).astype(np.min_scalar_type(len(codes))), codes)
    ground = np.median([border_of(plane) for plane in colours], axis=1).astype(np.int32)
    if ground.min() < WHITE - DIMMEST_SOFT_LEVEL and np.mean(colours.max(axis=0) < DIMMEST_SOFT_LEVEL) > 0.05:
        ground[:] = 0
    differences = (colours.T - ground).T
    brightness = np.abs(differences).max(axis=0)
    if brightness.max() < DIMMEST_SOFT_LEVEL:
        return Drawing(np.zeros(brightness.shape, np.uint8))
    levels = drawn_levels(brightness, raster.is_lossy)
    inside = _above_half(brightness, levels)
    if needs_one_colour and not (levels.lower is None and has_one_hue(differences, inside)):
        raise InputError(SOFT_LABELS)
    core = brightness >= np.median(brightness[inside])
    return Drawing(
        inside.view(np.uint8), {0: 0, 1: code_of(np.median(colours[:, core], axis=1))}, is_soft=True
    )


def _colour_ground(drawing: Drawing) -> int:
    """Black is the ground, but on white paper. Without black, it is the colour of the border."""
    usual = Counter(border_of(drawing.values).tolist()).most_common(1)[0][0]
    has_black = drawing.codes.get(0, 0) == 0
    return 0 if has_black and drawing.codes.get(usual) != WHITE else usual


def _palette_ground(indices: Array, shown: dict[int, Code]) -> int:
    """The first entry is the ground, unless another is black or transparent and has more of the border."""
    border = Counter(border_of(indices).tolist())
    dark = [] if shown.get(0) == 0 else [index for index, code in shown.items() if code == 0]
    return max([0, *dark], key=border.__getitem__)
