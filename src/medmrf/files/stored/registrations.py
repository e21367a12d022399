"""The folder of one registration: its transform, the warped image, the maps and the pictures."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.evaluation.pairs import JacobianTally
from medmrf.files.images.image_files import write_image
from medmrf.files.overlays.comparisons import write_registration_pictures
from medmrf.files.stored.maps import PICTURED_VOXELS, thinned, write_map
from medmrf.files.stored.transforms import TRANSFORM_FILES, save_inverse, saving_transform
from medmrf.files.writing.burnt_text import without_burnt_text
from medmrf.imaging.background import background
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import for_sampling, resample
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.threads import meanwhile, run_tasks

MAPS = ("warped.nii.gz", "warped.png", "jacobian.nii.gz", "uncertainty.nii.gz", "before_after.png")
REGISTRATION_FILES = (*TRANSFORM_FILES, *MAPS)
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
    grid, field, tally, doubts = transform.field_grid, transform.field, JacobianTally(), []
    assert transform.findings is not None
    source, error = for_sampling(moving), transform.findings.coarse_uncertainty
    fill = background(Image(moving.voxels, moving.grid, moving.channels, moving.modalities))

    def warped(rows: slice, part: Grid) -> Floats:
        return resample(source, part, fill=fill, antialias=False, through=field[rows]).voxels

    def write_warped() -> Image:
        # A PNG holds neither fractions nor negative values.
        is_whole = moving.voxels.dtype.kind in "bu" and moving.voxels.itemsize <= 2
        is_png = suffix == ".png" and is_whole and (moving.channel_count == 1 or moving.is_colour)
        if moving.channel_count == 1 and not is_png:
            return write_map(folder / "warped.nii.gz", grid, warped)
        voxels = warped(slice(None), grid)
        image = source.with_voxels(np.rint(voxels).astype(moving.voxels.dtype) if is_png else voxels, grid)
        write_image(folder / ("warped.png" if is_png else "warped.nii.gz"), image)
        return thinned(image)

    def jacobian(rows: slice, part: Grid) -> Floats:
        tally.add(volumes := jacobian_determinants(field, grid.affine[:-1, :-1], rows))
        return _shortened(volumes, JACOBIAN_BITS)

    def uncertainty(rows: slice, part: Grid) -> Floats:
        doubt = _shortened(resample(error, part, antialias=False).voxels, UNCERTAINTY_BITS)
        doubts.append((doubt.sum(dtype=float), doubt.max()))
        return doubt

    maps: list[Callable[[], Image]] = [
        write_warped,
        partial(write_map, folder / "jacobian.nii.gz", grid, jacobian),
        partial(write_map, folder / "uncertainty.nii.gz", grid, uncertainty),
    ]
    # A large map has work for all cores.
    after, growth, doubt = (
        [write() for write in maps] if math.prod(grid.shape) > PICTURED_VOXELS else run_tasks(maps)
    )
    shown = list(map(without_burnt_text, (fixed, moving), sources)) or [fixed, moving]
    if shown[1] is not moving:
        after = thinned(transform.to_fixed(shown[1], labels=False, grid=after.grid))
    still, before = (
        resample(image, after.grid, fill=background(image), antialias=False) for image in map(thinned, shown)
    )
    write_registration_pictures(folder, still, before, after, growth, doubt)
    sums, highs = zip(*doubts, strict=True)
    return {
        "jacobian": tally.scores(),
        "uncertainty": {"mean": sum(sums) / math.prod(grid.shape), "max": max(highs)},
    }


def _shortened(values: Floats, kept_bits: int) -> Floats:
    bits = values.view(np.uint32)
    bits += 1 << (22 - kept_bits)
    bits &= 2**32 - 2 ** (23 - kept_bits)
    return values
