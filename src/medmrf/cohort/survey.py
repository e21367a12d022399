"""One pass over a cohort: what must be known of each image before any two are registered."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.background import AIR_HU, background
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError, blaming

THUMBNAIL_SIDE = {2: 32, 3: 12}


@dataclass(frozen=True, eq=False)
class Summary:
    """One image in about 10 kB. `levels` has each channel's background and its mean foreground."""

    grid: Grid
    channels: tuple[str, ...]
    dtype: np.dtype
    levels: Floats
    is_calibrated: bool
    thumbnail: Floats
    digest: bytes


def summarise(image: Image) -> Summary:
    values = image.stacked.reshape(image.channel_count, -1)
    if not np.isfinite(values.sum(dtype=float)):
        raise InputError("the image holds NaN or infinite values")
    if (values.min(axis=1) == values.max(axis=1)).all():
        raise InputError("the image is blank")
    lows = background(image)
    levels = []
    for own, low in zip(values, lows, strict=True):
        contrast = np.abs(own - np.float32(low))
        levels.append([low, own[contrast >= contrast.mean()].mean(dtype=float)])
    thumbnail = resample(image.channel(0), _box_around(image.grid, THUMBNAIL_SIDE[image.ndim])).voxels.ravel()
    thumbnail = (thumbnail - thumbnail.mean()) / (thumbnail.std() or 1)
    digest = hashlib.sha256(thumbnail.tobytes() + image.grid.affine.tobytes()).digest()
    return Summary(
        image.grid, image.channels, values.dtype, np.array(levels), AIR_HU in lows, thumbnail, digest
    )


def check_alike(summaries: Sequence[Summary], names: Sequence[str]) -> None:
    """Refuse images that no one mean can stand for."""
    for summary, name in zip(summaries, names, strict=True):
        first = summaries[0]
        if summary.grid.ndim != first.grid.ndim:
            raise InputError(f"{name} is {summary.grid.ndim}D, but {names[0]} is {first.grid.ndim}D")
        if summary.grid.has_spacing != first.grid.has_spacing:
            raise InputError(f"only one of {names[0]} and {name} has a spacing; give the other spacing_mm")
        check_channels(summary.channels, name, first.channels, names[0])


def check_channels(own: tuple[str, ...], name: str, wanted: tuple[str, ...], other: str) -> None:
    """Refuse other channels, or another order of them. A lone channel may have any name."""
    if own != wanted and max(len(own), len(wanted)) > 1:
        has, needs = (
            f"the channels {', '.join(each)}" if each[1:] else "one channel" for each in (own, wanted)
        )
        raise InputError(f"{name} has {has}, but {other} has {needs}")


def surveyed(images: Sequence[Image], names: Sequence[str]) -> dict[int, Summary]:
    summaries = {}
    for number, image in enumerate(images):
        with blaming(names[number]):
            summaries[number] = summarise(image)
    check_alike(list(summaries.values()), names)
    return summaries


def most_typical(summaries: Sequence[Summary]) -> int:
    """Return the image that looks most like the cohort's mean: a safe start, which is no outlier."""
    mean = sum(summary.thumbnail.astype(float) for summary in summaries)
    return int(np.argmax([(summary.thumbnail * mean).sum() for summary in summaries]))


def common_grid(summaries: Sequence[Summary]) -> Grid:
    """Return the images' own grid if they share one, or else a typical one at their mean position."""
    first = summaries[0].grid
    if all(first.matches(summary.grid) for summary in summaries):
        return first
    grids = [summary.grid for summary in summaries]
    spacing = np.median([_along_world_axes(grid, grid.spacing) for grid in grids], axis=0)
    extent = np.quantile([_along_world_axes(grid, grid.spacing * grid.shape) for grid in grids], 0.75, axis=0)
    shape = np.maximum(np.rint(extent / spacing), 1)
    if not first.has_spacing:  # A picture's file can state no origin.
        return Grid.upright(tuple(shape))
    centre = np.mean([centre_of(grid) for grid in grids], axis=0)
    return Grid.upright(tuple(shape), spacing, centre - ((shape - 1) / 2 * spacing)[::-1])


def centre_of(grid: Grid) -> Floats:
    return grid.to_world(grid.corners().mean(axis=0))


def _along_world_axes(grid: Grid, lengths: Floats) -> Floats:
    """Reorder lengths from the array's axes to z, y and x, and blend them where the grid is oblique."""
    return np.square(grid.affine[-2::-1, :-1] / grid.spacing) @ lengths


def _box_around(grid: Grid, side: int) -> Grid:
    step = _along_world_axes(grid, grid.spacing * grid.shape) / side
    return Grid.upright((side,) * grid.ndim, step, centre_of(grid) - ((side - 1) / 2 * step)[::-1])


def on_common_scale(image: Image, summary: Summary, levels: Floats) -> Image:
    """Map an image's values so that its own levels become `levels`. Hounsfield units stay as they are."""
    if summary.is_calibrated:
        return image
    spans = np.diff(summary.levels)
    gains = np.diff(levels) / np.where(spans == 0, np.inf, spans)
    offsets = levels[:, :1] - gains * summary.levels[:, :1]
    gains, offsets = np.array([gains, offsets], np.float32).reshape(2, -1, *(1,) * image.ndim)
    return image.with_voxels(image.stacked * gains + offsets)
