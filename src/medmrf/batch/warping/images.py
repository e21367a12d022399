"""Images, label maps and time series through a chain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from medmrf.files.annotations.values.drawings import opaque
from medmrf.files.images.image_files import (
    format_of,
    is_picture,
    open_image,
    read_image,
    read_stored,
    write_image,
)
from medmrf.files.images.stored import Request, numbered
from medmrf.files.images.time_series import Frames, read_frames, write_frames
from medmrf.files.stored.chains import Chain
from medmrf.imaging.background import background
from medmrf.imaging.image import COLOURS, Grid, Image, LabelMap
from medmrf.imaging.interpolators import cubic, label_vote, spline_coefficients
from medmrf.imaging.recognising import looks_like_labels
from medmrf.imaging.resample import interpolate, nearest, resample
from medmrf.registration.chains import overlap, shown
from medmrf.runtime.errors import InputError, blaming
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.progress import Progress

INTERPOLATORS = {"nearest": nearest, "linear": interpolate, "cubic": cubic, "label": label_vote}
BLENDING = ("linear", "cubic")
# Frames are warped in groups of about this many voxels, which share the work of following the chain.
GROUP_VOXELS = 2**25


@dataclass(frozen=True)
class Sampling:
    """How values are taken from the source. None leaves each choice to the kind of image."""

    interpolation: str | None = None
    labels: bool | None = None
    fill: float | None = None

    def __post_init__(self) -> None:
        if self.interpolation is not None:
            object.__setattr__(self, "interpolation", self.interpolation.strip().lower())
        if self.interpolation not in (None, *INTERPOLATORS):
            raise InputError(
                f"--interpolation must be {', '.join(INTERPOLATORS)}, not {self.interpolation!r}"
            )
        if self.labels and self.interpolation in BLENDING:
            raise InputError(f"{self.interpolation} interpolation would blend labels; use label or nearest")


def warp_image(
    source: Path, series: str | None, chain: Chain, sampling: Sampling, target: Path, progress: Progress
) -> None:
    if chain.target_grid is None:
        raise InputError(
            f"{chain.steps[-1].name} names no grid for the result; give an image with --reference"
        )
    if (frames := _frames(source, series, chain)) is not None:
        # A dynamic PET begins before the tracer arrives, and a blank frame shows nothing of its kind.
        telling = next((frame.voxels for frame in frames if frame.voxels.any()), frames[0].voxels)
        is_labels = looks_like_labels(telling) if sampling.labels is None else sampling.labels
        warped = _warped_frames(frames, is_labels, chain, sampling, source, progress)
        is_exact = _interpolation(sampling, is_labels) not in BLENDING
        write_frames(target, warped, len(frames), frames.times_s, telling.dtype if is_exact else "f4")
        return
    image = _read(source, series, sampling.labels)
    result = _warped(image, chain, sampling, source)
    if is_picture(target) and image.voxels.dtype in (np.uint8, np.uint16) and result.voxels.dtype.kind == "f":
        top = np.iinfo(image.voxels.dtype).max
        result = result.with_voxels(np.rint(result.voxels).clip(0, top).astype(image.voxels.dtype))
    write_image(target, result)
    is_indexed = isinstance(result, LabelMap) and result.voxels.dtype == np.uint8 and not result.is_colour
    if is_indexed and series is None and is_picture(source) and is_picture(target):
        _keep_palette(source, target)


def _keep_palette(source: Path, target: Path) -> None:
    if (palette := open_image(source, Request()).palette) is not None:
        import PIL.Image

        with PIL.Image.open(target) as written:
            indices = written.copy()
        indices.putpalette(palette[:, :3].tobytes())
        indices.save(target)


def _frames(source: Path, series: str | None, chain: Chain) -> Frames | None:
    """Return a time series, unless the source is none, or `series` picks one of its volumes."""
    if series is not None and format_of(source) != "DICOM":
        return None
    stored = open_image(source, Request("frames", series))
    is_series = stored.frames > 1 and not stored.channels and stored.placement.grid().ndim == chain.ndim
    return read_frames(source, series=series) if is_series else None


def _read(source: Path, series: str | None, labels: bool | None) -> Image:
    image = read_image(source, series=series, channels=True)
    if is_picture(source) and series is None and (labels or isinstance(image, LabelMap)):
        raw = read_stored(source, as_labels=True)
        # A palette's indices are the labels, and a mask of one bit stays one.
        if len(raw.voxels) == 1 and (raw.palette is not None or raw.voxels.dtype == bool):
            values = raw.voxels.reshape(image.grid.shape) if raw.palette is not None else image.voxels > 0
            image = LabelMap(values, image.grid)
        elif raw.is_colour and len(raw.voxels) == 4:
            # A drawing may lie in the opacity alone.
            image = LabelMap(opaque(raw.voxels[:3], raw.voxels[3]), image.grid, COLOURS)
    if labels is None:
        return image
    return (LabelMap if labels else Image)(image.voxels, image.grid, image.channels, image.modalities)


def _warped_frames(
    frames: Frames, is_labels: bool, chain: Chain, sampling: Sampling, source: Path, progress: Progress
) -> Iterator[Image]:
    largest = max(math.prod(grid.shape) for grid in (frames.grid, chain.target_grid) if grid)
    waiting, done = iter(frames), 0
    while group := list(islice(waiting, max(1, GROUP_VOXELS // largest))):
        voxels, names = np.stack([frame.voxels for frame in group]), numbered(len(group)) or ("1",)
        stack = (LabelMap if is_labels else Image)(
            voxels, frames.grid, names, group[0].modalities * len(group)
        )
        yield from map(_warped(stack, chain, sampling, source).channel, range(len(group)))
        progress("Warping", done := done + len(group), len(frames))


def _warped(image: Image, chain: Chain, sampling: Sampling, source: Path) -> Image:
    grid, name = chain.target_grid, _interpolation(sampling, isinstance(image, LabelMap))
    assert grid is not None
    with blaming(source):
        image = image.with_voxels(image.voxels, _placed(image.grid, chain))
        through = chain.between(image.grid, grid).backwards_on(grid)
        if (needed := 4 * image.channel_count * math.prod(grid.shape)) > free_bytes():
            raise InputError(f"its result needs {needed / 1e9:.3g} GB of memory, which is not free")
        fill = background(image) if sampling.fill is None else sampling.fill
        if name in BLENDING:
            image = Image(image.voxels, image.grid, image.channels, image.modalities)
        image = spline_coefficients(image) if name == "cubic" else image
        return resample(
            image, grid, fill=fill, antialias=False, through=through, interpolator=INTERPOLATORS[name]
        )


def _interpolation(sampling: Sampling, is_labels: bool) -> str:
    return sampling.interpolation or ("nearest" if is_labels else "linear")


def _placed(own: Grid, chain: Chain) -> Grid:
    """A file without a spacing, such as a PNG mask of a DICOM image, lies on the registered image's grid."""
    if (start := chain.source_grid) is None:
        return own
    if own.ndim != start.ndim:
        raise InputError(f"the transform is {start.ndim}D, but the image is {own.ndim}D")
    if own.has_spacing and start.has_spacing:
        if not overlap(own, start):
            raise InputError(
                f"it lies in {shown(own)}, but the transform starts in {shown(start)}; check --to"
            )
        return own
    if own.shape != start.shape:
        sizes = [" × ".join(map(str, each.shape[::-1])) for each in (own, start)]
        raise InputError(
            f"its size is {sizes[0]}, but the image that was registered has {sizes[1]}; check --to"
        )
    return start
