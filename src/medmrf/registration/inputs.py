"""Checking a pair of images, and putting each on its working grid."""

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.pyramid import Pyramid, Side, on_grid, working_grids
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError

# A descriptor and a window span about this many voxels, so fewer along every axis show no structure.
FEWEST_VOXELS = 6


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


def working_side(
    image: Image, mask: Image | ArrayLike | None, grid: Grid, name: str, keeps_values: bool
) -> tuple[Side, list[str]]:
    """Return the image on its working grid, and what about it a person should review."""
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
    return Side(grid, Pyramid(voxels), weights), reasons


def _checked_mask(mask: Image | ArrayLike | None, grid: Grid, name: str) -> Bools | None:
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
