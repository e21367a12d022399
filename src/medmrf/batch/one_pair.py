"""One pair of images, from files to a folder of results, and that folder's scores."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.evaluation.pairs import jacobian_scores, landmark_scores, overlap_scores
from medmrf.files.annotations.points import read_points
from medmrf.files.annotations.truth import read_labels_on, read_mask
from medmrf.files.images.image_files import output_suffix, read_grid, read_image, write_image
from medmrf.files.overlays.drawing import write_registration_pictures
from medmrf.files.stored.transforms import load_transform, save_transform
from medmrf.files.tables.pairs import PairFiles
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.registration.inputs import check_grids
from medmrf.registration.memory import check_memory, memory_bytes
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads

# Pictures are drawn from copies of at most about this many voxels.
PICTURED_VOXELS = 4_000_000
# Maps keep this many bits of each value: a relative error under 0.02%, in files half the size.
KEPT_BITS = 12


def register_pair(
    pair: PairFiles,
    folder: Path,
    options: RegistrationOptions,
    *,
    start: Transform | Floats | None = None,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """Register a pair, and write all results into an existing folder.

    Returns what `result.json` holds, and the seconds, which are kept out so that every run writes the same.
    """
    began, grids = time.perf_counter(), _grids(pair)
    try:
        check_grids(*grids, options)
        check_memory(*grids, options)
        fixed, moving = map_in_threads(
            lambda given: read_image(given[0], series=given[1]),
            [(pair.fixed, pair.fixed_series), (pair.moving, pair.moving_series)],
        )
        fixed_mask = read_mask(pair.fixed_mask, fixed.grid) if pair.fixed_mask else None
        moving_mask = read_mask(pair.moving_mask, moving.grid) if pair.moving_mask else None
        transform = register(
            fixed,
            moving,
            options,
            fixed_mask=fixed_mask,
            moving_mask=moving_mask,
            start=start,
            progress=progress,
        )
    except InputError as error:
        paths = pair.fixed, pair.moving, pair.fixed_mask, pair.moving_mask
        if any(str(path) in str(error) for path in paths if path):
            raise
        raise InputError(f"{pair.moving} to {pair.fixed}: {error}") from error
    progress("writing", 0, 1)
    more = _write_maps(transform, fixed, moving, folder, output_suffix(pair.fixed, fixed.ndim))
    result = save_transform(transform, folder, more)
    progress("writing", 1, 1)
    return result | {"seconds": time.perf_counter() - began}


def pair_memory_bytes(pair: PairFiles, options: RegistrationOptions) -> int:
    fixed, moving = _grids(pair)
    check_grids(fixed, moving, options)
    return memory_bytes(fixed, moving, options)


def score_pair(pair: PairFiles, folder: Path) -> dict[str, float]:
    """Score a stored transform against whatever truth the pair has."""
    transform = load_transform(folder)
    scores: dict[str, float] = {}
    fixed_grid, moving_grid = transform.fixed_grid, transform.moving_grid
    for kind in "points", "labels":
        if (getattr(pair, f"fixed_{kind}") is None) != (getattr(pair, f"moving_{kind}") is None):
            raise InputError(f"scoring needs both fixed_{kind} and moving_{kind}")
    if pair.fixed_points and pair.moving_points:
        fixed = fixed_grid.to_world(read_points(pair.fixed_points, fixed_grid))
        moving = moving_grid.to_world(read_points(pair.moving_points, moving_grid))
        scores |= landmark_scores(fixed, transform.to_moving(fixed), moving)
    if pair.fixed_labels and pair.moving_labels:
        truth = read_labels_on(pair.fixed_labels, fixed_grid).voxels
        labels = read_labels_on(pair.moving_labels, moving_grid)
        unmoved = Transform.identity(fixed_grid, moving_grid).to_fixed(labels, labels=True)
        scores["dice_before"] = overlap_scores(truth, unmoved.voxels)["dice"]
        scores |= overlap_scores(truth, transform.to_fixed(labels, labels=True).voxels)
    return scores | {"folded_share": jacobian_scores(transform.jacobian().voxels)["folded_share"]}


def _grids(pair: PairFiles) -> tuple[Grid, Grid]:
    return read_grid(pair.fixed, series=pair.fixed_series), read_grid(pair.moving, series=pair.moving_series)


def _write_maps(
    transform: Transform, fixed: Image, moving: Image, folder: Path, suffix: str
) -> dict[str, Any]:
    """Write the warped image, the maps and the pictures, and return the maps' figures."""
    warped = transform.to_fixed(moving, labels=False, grid=transform.field_grid)
    if suffix == ".png" and moving.voxels.dtype.kind in "bu" and moving.voxels.itemsize <= 2:
        warped = Image(np.rint(warped.voxels).astype(moving.voxels.dtype), warped.grid)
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
        after, growth, doubt = map(_thinned, (warped, jacobian, uncertainty))
        still, before = (
            resample(_thinned(image), after.grid, fill=0, antialias=False) for image in (fixed, moving)
        )
        write_registration_pictures(folder, still, before, after, growth, doubt)

    maps = {f"warped{suffix}": warped, "jacobian.nii.gz": jacobian, "uncertainty.nii.gz": uncertainty}
    tasks: list[Callable[[], None]] = [
        draw,
        *(partial(write_image, folder / name, image) for name, image in maps.items()),
    ]
    list(map_in_threads(lambda task: task(), tasks))
    return figures


def _thinned(image: Image) -> Image:
    step = math.ceil((image.voxels.size / PICTURED_VOXELS) ** (1 / image.ndim))
    voxels = image.voxels[(slice(None, None, step),) * image.ndim]
    affine = image.grid.affine @ np.diag([*[step] * image.ndim, 1])
    return Image(voxels, Grid(voxels.shape, affine, image.grid.has_spacing, image.grid.plane))
