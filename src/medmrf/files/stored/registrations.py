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
from medmrf.files.stored.transforms import TRANSFORM_FILES, save_inverse, save_transform
from medmrf.files.writing.burnt_text import without_burnt_text
from medmrf.imaging.background import background
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.registration.transform import Transform
from medmrf.runtime.threads import map_in_threads

MAPS = ("warped.nii.gz", "warped.png", "jacobian.nii.gz", "uncertainty.nii.gz", "before_after.png")
REGISTRATION_FILES = (*TRANSFORM_FILES, *MAPS)
# Pictures are drawn from copies of at most about this many voxels.
PICTURED_VOXELS = 4_000_000
# Maps keep this many bits of each value: a relative error under 0.02%, in files half the size.
KEPT_BITS = 12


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
    warped = transform.to_fixed(moving, labels=False, grid=transform.field_grid)
    is_drawable = moving.channel_count == 1 or moving.is_colour
    if suffix == ".png" and is_drawable and moving.voxels.dtype.kind in "bu" and moving.voxels.itemsize <= 2:
        warped = warped.with_voxels(np.rint(warped.voxels).astype(moving.voxels.dtype))
    elif suffix == ".png":
        suffix = ".nii.gz"  # A PNG holds neither fractions nor negative values.
    jacobian, uncertainty = transform.jacobian(), transform.uncertainty()
    figures = {
        "jacobian": jacobian_scores(jacobian.voxels),
        "uncertainty": {"mean": uncertainty.voxels.mean(dtype=float), "max": uncertainty.voxels.max()},
    }
    for values in jacobian.voxels, uncertainty.voxels:
        bits = values.view(np.uint32)
        bits += 1 << (22 - KEPT_BITS)
        bits &= 2**32 - 2 ** (23 - KEPT_BITS)

    def draw() -> None:
        shown = list(map(without_burnt_text, (fixed, moving), sources)) or [fixed, moving]
        moved = warped if shown[1] is moving else transform.to_fixed(shown[1], labels=False, grid=warped.grid)
        after, growth, doubt = map(_thinned, (moved, jacobian, uncertainty))
        still, before = (
            resample(image, after.grid, fill=background(image), antialias=False)
            for image in map(_thinned, shown)
        )
        write_registration_pictures(folder, still, before, after, growth, doubt)

    maps = {f"warped{suffix}": warped, "jacobian.nii.gz": jacobian, "uncertainty.nii.gz": uncertainty}
    tasks: list[Callable[[], None]] = [
        draw,
        partial(save_inverse, transform, folder),
        *(partial(write_image, folder / name, image) for name, image in maps.items()),
    ]
    list(map_in_threads(lambda task: task(), tasks))
    return save_transform(transform, folder, figures | dict(more or {}))


def _thinned(image: Image) -> Image:
    """Return a small copy with one channel."""
    image = image.grey().channel(0)
    step = math.ceil((image.voxels.size / PICTURED_VOXELS) ** (1 / image.ndim))
    voxels = image.voxels[(slice(None, None, step),) * image.ndim]
    affine = image.grid.affine @ np.diag([*[step] * image.ndim, 1])
    return Image(
        voxels, Grid(voxels.shape, affine, image.grid.has_spacing, image.grid.plane), (), image.modalities
    )
