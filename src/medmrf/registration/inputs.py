"""Checking a pair of images, and putting each on its working grid."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.imaging.similarities.metrics import metric_of
from medmrf.registration.fields.spline import Spline, by_node
from medmrf.registration.levels.grids import GridSettings, on_grid, working_grids
from medmrf.registration.levels.pyramid import Pyramid, Side
from medmrf.registration.memory import check_memory
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform, checked_affine
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError

Mask: TypeAlias = Image | ArrayLike | None
# A descriptor and a window span about this many voxels, so fewer along every axis show no structure.
FEWEST_VOXELS = 6
# A start that strays less than this from its affine is an affine, stored as a field.
LINEAR_START_VOXELS = 0.01


def check_grids(fixed: Grid, moving: Grid, options: RegistrationOptions) -> None:
    if fixed.ndim != moving.ndim:
        raise InputError(f"the fixed image is {fixed.ndim}D and the moving image is {moving.ndim}D")
    if options.kind == "rigid" and fixed.has_spacing != moving.has_spacing:
        raise InputError(
            "only one of the images has a pixel spacing, so a rigid map cannot match their sizes"
        )
    for name, grid in zip(
        ("fixed", "moving"), working_grids(fixed, moving, options.resolution_mm), strict=True
    ):
        if max(grid.shape) < FEWEST_VOXELS:
            raise InputError(
                f"the {name} image is too small: at a resolution of {grid.spacing[0]:.3g} it is under "
                f"{FEWEST_VOXELS} voxels across; check its spacing"
            )


def working_sides(
    fixed: Image,
    moving: Image,
    masks: tuple[Mask, Mask],
    options: RegistrationOptions,
    settings: GridSettings,
) -> tuple[Side, Side, list[str]]:
    """Return both images on their working grids, and what about them a person should review."""
    for name, image in ("fixed", fixed), ("moving", moving):
        if not isinstance(image, Image):
            raise InputError(f"{name} must be an Image, not {type(image).__name__}; see Image.from_array")
    if not isinstance(options, RegistrationOptions):
        raise InputError(f"options must be RegistrationOptions, not {type(options).__name__}")
    check_grids(fixed.grid, moving.grid, options)
    check_memory(fixed.grid, moving.grid, options, fixed.voxels.nbytes + moving.voxels.nbytes)
    grids = working_grids(fixed.grid, moving.grid, options.resolution_mm, settings)
    shared = metric_of(options.metric).compares_values, settings.coarsest_side
    one, reasons = _side(fixed.grey(), masks[0], grids[0], "fixed", *shared)
    other, more = _side(moving.grey(), masks[1], grids[1], "moving", *shared)
    return one, other, reasons + more


def first_spline(
    fixed: Side, moving: Side, start: Transform | ArrayLike | None, kind: str, spacing: int
) -> Spline:
    """Approximate the start, or else the headers' alignment, by a spline between the working grids."""
    ndim, given = fixed.grid.ndim, start.affine if isinstance(start, Transform) else start
    world = np.eye(ndim + 1) if given is None else checked_affine(given, ndim, "the start")
    spline = Spline.of_affine(
        np.linalg.inv(moving.grid.affine) @ world @ fixed.grid.affine, fixed.grid.shape, spacing
    )
    if isinstance(start, Transform) and kind == "deformable":
        nodes = by_node(spline.nodes())
        arrivals = start.to_moving(fixed.grid.to_world(nodes))
        steps = apply_affine(np.linalg.inv(world @ fixed.grid.affine), arrivals) - nodes
        if np.abs(steps).max() > LINEAR_START_VOXELS:
            return spline.moved(steps.T.reshape(spline.displacements.shape))
    return spline


def _side(
    image: Image,
    mask: Image | ArrayLike | None,
    grid: Grid,
    name: str,
    keeps_values: bool,
    coarsest_side: int,
) -> tuple[Side, list[str]]:
    is_used, reasons = _checked_mask(mask, image.grid, name), []
    if image.voxels.dtype.kind == "f" and not (is_finite := np.isfinite(image.voxels)).all():
        if not is_finite.any():
            raise InputError(f"the {name} image holds only NaN or infinite voxels")
        missing = is_finite.size - np.count_nonzero(is_finite)
        reasons.append(f"the {name} image has {missing:,} NaN or infinite voxels, which were left out")
        least = image.voxels.min(where=is_finite, initial=np.inf)
        image = Image(np.where(is_finite, image.voxels, least), image.grid)
        is_used = is_finite if is_used is None else is_used & is_finite
    used = image.voxels if is_used is None else image.voxels[is_used]
    if used.size == 0 or used.min() == used.max():
        place = "" if mask is None else " inside its mask"
        raise InputError(f"the {name} image is constant{place}, so there is nothing to match")
    voxels = on_grid(image, grid)
    if not np.isfinite(voxels).all():
        raise InputError(f"the {name} image has values past the range of 32-bit floats")
    if not keeps_values:
        voxels -= np.float32(voxels.mean(dtype=float))
        voxels /= np.abs(voxels).max() or 1
    weights = None if is_used is None else Pyramid(on_grid(Image(is_used, image.grid), grid))
    coarsest = 2 ** max(0, round(math.log2(voxels.size ** (1 / grid.ndim) / coarsest_side)))
    return Side(grid, Pyramid(voxels), weights, coarsest), reasons


def _checked_mask(mask: Mask, grid: Grid, name: str) -> Bools | None:
    if mask is None:
        return None
    values = mask.voxels if isinstance(mask, Image) else np.asarray(mask)
    if values.dtype.kind not in "biuf" or values.ndim != grid.ndim:
        raise InputError(f"the {name} mask must be an Image or an array of numbers with {grid.ndim} axes")
    is_used = (values != 0) & (values == values)
    if isinstance(mask, Image) and not mask.grid.matches(grid):
        is_used = resample(Image(is_used, mask.grid), grid, fill=0).voxels > 0.5
    if is_used.shape != grid.shape:
        raise InputError(f"the {name} mask has shape {is_used.shape}, but its image has {grid.shape}")
    if not is_used.any():
        raise InputError(f"the {name} mask is empty, or lies outside its image")
    return is_used
