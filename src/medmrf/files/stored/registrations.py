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
from medmrf.runtime.threads import run_tasks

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
    warped = transform.to_fixed(moving, labels=False, grid=transform.field_grid)
    is_drawable = moving.channel_count == 1 or moving.is_colour
    if suffix == ".png" and is_drawable and moving.voxels.dtype.kind in "bu" and moving.voxels.itemsize <= 2:
        warped = warped.with_voxels(np.rint(warped.voxels).astype(moving.voxels.dtype))
    elif suffix == ".png":
        suffix = ".nii.gz"  # A PNG holds neither fractions nor negative values.
    jacobian, uncertainty = transform.jacobian(), transform.uncertainty()
    scores = jacobian_scores(jacobian.voxels)
    run_tasks([partial(_shorten, uncertainty, UNCERTAINTY_BITS), partial(_shorten, jacobian, JACOBIAN_BITS)])
    doubts = run_tasks([partial(uncertainty.voxels.mean, dtype=float), uncertainty.voxels.max])
    figures = {"jacobian": scores, "uncertainty": dict(zip(("mean", "max"), doubts, strict=True))}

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
    tasks: list[Callable[[], Any]] = [
        partial(save_transform, transform, folder, figures | dict(more or {})),
        partial(save_inverse, transform, folder),
        draw,
        *(partial(write_image, folder / name, image) for name, image in maps.items()),
    ]
    return run_tasks(tasks)[0]


def _shorten(image: Image, kept_bits: int) -> None:
    for bits in np.array_split(image.voxels.view(np.uint32), 1 + image.voxels.size // 2**18):
        bits += 1 << (22 - kept_bits)
        bits &= 2**32 - 2 ** (23 - kept_bits)


def _thinned(image: Image) -> Image:
    """Return a small copy with one channel."""
    image = image.grey().channel(0)
    step = math.ceil((image.voxels.size / PICTURED_VOXELS) ** (1 / image.ndim))
    voxels = image.voxels[(slice(None, None, step),) * image.ndim]
    affine = image.grid.affine @ np.diag([*[step] * image.ndim, 1])
    return Image(
        voxels, Grid(voxels.shape, affine, image.grid.has_spacing, image.grid.plane), (), image.modalities
    )
