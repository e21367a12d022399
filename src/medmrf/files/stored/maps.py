"""Writing a map on a registration's grid a slab at a time, so that a large one is never in memory."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from medmrf.files.images.placement import Placement
from medmrf.imaging.image import Grid, Image
from medmrf.registration.fields.jacobian import slabs_of
from medmrf.runtime.arrays import Array, Floats
from medmrf.shapes.boxes import subgrid

# Pictures are drawn from copies of at most about this many voxels.
PICTURED_VOXELS = 4_000_000


def write_map(path: Path, grid: Grid, values_in: Callable[[slice, Grid], Floats]) -> Image:
    """Write the values of each slab, given its rows and its grid, as NIfTI. Return a `thinned` copy."""
    from medmrf.files.images.formats.nifti import write_volumes

    step, kept = _thinning(grid), []

    def slabs() -> Iterator[Floats]:
        for rows in slabs_of(grid.shape):
            first, last = np.zeros(grid.ndim, int), np.array(grid.shape)
            first[0], last[0] = rows.start, rows.stop
            yield (values := values_in(rows, subgrid(grid, first, last)))
            kept.append(_every(values[-rows.start % step :], step))

    write_volumes(path, slabs(), Placement.of(grid), (), np.dtype(np.float32))
    return _on_thinned(np.concatenate(kept), grid)


def thinned(image: Image) -> Image:
    """Return a small copy with one channel."""
    image = image.grey().channel(0)
    return _on_thinned(_every(image.voxels, _thinning(image.grid)), image.grid, image.modalities)


def _thinning(grid: Grid) -> int:
    return math.ceil((math.prod(grid.shape) / PICTURED_VOXELS) ** (1 / grid.ndim))


def _every(voxels: Array, step: int) -> Array:
    return np.ascontiguousarray(voxels[(slice(None, None, step),) * voxels.ndim])


def _on_thinned(voxels: Array, grid: Grid, modalities: tuple[str, ...] = ()) -> Image:
    affine = grid.affine @ np.diag([*[_thinning(grid)] * grid.ndim, 1])
    return Image(voxels, Grid(voxels.shape, affine, grid.has_spacing, grid.plane), (), modalities)
