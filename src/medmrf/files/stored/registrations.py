"""The folder of one registration: its transform, the warped image, the maps and the pictures."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.evaluation.pairs import jacobian_scores
from medmrf.files.images.image_files import write_image
from medmrf.files.overlays.comparisons import write_registration_pictures
from medmrf.files.stored.transforms import TRANSFORM_FILES, save_inverse, saving_transform
from medmrf.files.writing.burnt_text import without_burnt_text
from medmrf.imaging.background import background
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.registration.transform import Transform
from medmrf.runtime.threads import meanwhile, run_tasks

MAPS = ("warped.nii.gz", "warped.png", "jacobian.nii.gz", "uncertainty.nii.gz", "before_after.png")
REGISTRATION_FILES = (*TRANSFORM_FILES, *MAPS)
# Pictures are drawn from copies of at most about this many voxels.
PICTURED_VOXELS = 4_000_000
# Maps keep this many bits of each value: relative errors under 0.02% and 0.4%, in far smaller files.
JACOBIAN_BITS, UNCERTAINTY_BITS = 12, 7


def write_registration(
    folder: Path,
    transform: Transform,
    fixed: Image,
    moving: Image,
    suffix: str,
    sources: Sequence[Path] = (),
    more: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write all results, and return what `result.json` holds. The warped image gets `suffix` if it fits.

    `sources` are the two images' files, whose headers may warn of text in the pixels.
    `more` is added to `result.json`.
    """
    with saving_transform(transform, folder) as result, meanwhile(partial(save_inverse, transform, folder)):
        result |= _write_maps(folder, transform, fixed, moving, suffix, sources) | dict(more or {})
    return result


def _write_maps(
    folder: Path, transform: Transform, fixed: Image, moving: Image, suffix: str, sources: Sequence[Path]
) -> dict[str, Any]:
    figures: dict[str, Any] = {"jacobian": None, "uncertainty": None}

    def written(name: str, image: Image) -> Image:
        write_image(folder / name, image)
        return _thinned(image)

    def write_warped() -> Image:
        warped = transform.to_fixed(moving, labels=False, grid=transform.field_grid)
        # A PNG holds neither fractions nor negative values.
        is_whole = moving.voxels.dtype.kind in "bu" and moving.voxels.itemsize <= 2
        if suffix == ".png" and is_whole and (moving.channel_count == 1 or moving.is_colour):
            return written(
                "warped.png", warped.with_voxels(np.rint(warped.voxels).astype(moving.voxels.dtype))
            )
        return written("warped.nii.gz", warped)

    def write_jacobian() -> Image:
        jacobian = transform.jacobian()
        figures["jacobian"] = jacobian_scores(jacobian.voxels)
        return written("jacobian.nii.gz", _shortened(jacobian, JACOBIAN_BITS))

    def write_uncertainty() -> Image:
        doubt = _shortened(transform.uncertainty(), UNCERTAINTY_BITS)
        figures["uncertainty"] = {"mean": doubt.voxels.mean(dtype=float), "max": doubt.voxels.max()}
        return written("uncertainty.nii.gz", doubt)

    # Large maps are made one by one, each on all cores, so that only one is in memory.
    maps: list[Callable[[], Any]] = [write_warped, write_jacobian, write_uncertainty]
    is_large = math.prod(transform.field_grid.shape) > PICTURED_VOXELS
    after, growth, doubt = [write() for write in maps] if is_large else run_tasks(maps)
    shown = list(map(without_burnt_text, (fixed, moving), sources)) or [fixed, moving]
    if shown[1] is not moving:
        after = _thinned(transform.to_fixed(shown[1], labels=False, grid=after.grid))
    still, before = (
        resample(image, after.grid, fill=background(image), antialias=False) for image in map(_thinned, shown)
    )
    write_registration_pictures(folder, still, before, after, growth, doubt)
    return figures


def _shortened(image: Image, kept_bits: int) -> Image:
    for bits in np.array_split(image.voxels.view(np.uint32), 1 + image.voxels.size // 2**18):
        bits += 1 << (22 - kept_bits)
        bits &= 2**32 - 2 ** (23 - kept_bits)
    return image


def _thinned(image: Image) -> Image:
    """Return a small copy with one channel."""
    image = image.grey().channel(0)
    step = math.ceil((image.voxels.size / PICTURED_VOXELS) ** (1 / image.ndim))
    voxels = np.ascontiguousarray(image.voxels[(slice(None, None, step),) * image.ndim])
    affine = image.grid.affine @ np.diag([*[step] * image.ndim, 1])
    return Image(
        voxels, Grid(voxels.shape, affine, image.grid.has_spacing, image.grid.plane), (), image.modalities
    )
