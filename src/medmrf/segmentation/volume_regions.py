"""Finding the organ in a volume of any size, and the log-odds of its structures."""

from functools import partial
from itertools import product

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, resample
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.review import bounded
from medmrf.segmentation.views import View, box_around, prepare
from medmrf.segmentation.volume_frames import VolumeFrames

# The network sees tiles this much larger than its training patches, and they overlap by half a patch.
TILE_OVER_PATCH = 1.5
FOCUS_SHARE = 0.8  # of a patch's side sets the brightness and contrast, as on average in training
# The network's answer depends on how voxels fall into its cells, so the last look is a mean over shifts.
SHIFTS = ((0, 0, 0), (1, 1, 3), (0, 6, 1), (1, 3, 6))
CELLS_A_PATCH = 8  # along an axis, in the map of where the organ is


def find_regions(appearance: NetworkAppearance, frames: VolumeFrames, image: Image) -> tuple[Floats, Grid]:
    """Return log-odds (structures, *shape) around the organ, and their grid."""
    frame = frames.frame_of(image.grid)
    whole = resample(prepare(image, frame, frames.window_hu), frame, antialias=False)
    size, patch = np.array(frame.shape), np.array(appearance.architecture.fitting_shape(frames.patch_shape))
    tile = np.minimum(np.rint(TILE_OVER_PATCH * patch).astype(int), size)

    def look(corner: Ints, centre: Floats, shift: tuple[int, ...] = (0, 0, 0)) -> Floats:
        voxels = np.pad(whole.voxels[*map(slice, corner, corner + tile)], [(n, 0) for n in shift], "edge")
        focus = box_around(centre - corner + shift + np.outer([-1, 1], FOCUS_SHARE / 2 * patch), voxels.shape)
        regions = appearance.look(View(Image.from_array(voxels), focus)).regions
        return bounded(regions[:, *(slice(n, None) for n in shift)])

    counts = 1 + np.ceil((size - tile) / np.maximum(tile - patch / 2, 1)).astype(int)
    corners = np.rint(list(product(*map(np.linspace, (0, 0, 0), size - tile, counts)))).astype(int)
    organ = np.zeros(frame.shape, np.float32)
    looks = map_in_threads(lambda corner: look(corner, corner + tile / 2).max(axis=0), corners)
    for corner, log_odds in zip(corners, looks, strict=True):
        part = organ[*map(slice, corner, corner + tile)]
        np.maximum(part, np.minimum(log_odds, 4), out=part)
    centre = _densest(Image(organ, frame), patch)
    corner = np.clip(np.rint(centre - tile / 2), 0, size - tile).astype(int)
    affine = frame.affine.copy()
    affine[:3, 3] = frame.to_world(corner)
    return np.mean(list(map_in_threads(partial(look, corner, centre), SHIFTS)), axis=0), Grid(
        tuple(tile), affine
    )


def _densest(organ: Image, patch: Ints) -> Floats:
    """Return the index around which a patch would hold the most of the organ."""
    cell = np.clip(patch // CELLS_A_PATCH, 1, organ.grid.shape)
    coarse = block_means(organ, tuple(cell))
    # Zeros around it, so that a blob on the edge is not counted again beyond it.
    density = smooth(np.pad(coarse.voxels, 1), patch / cell / 5)[1:-1, 1:-1, 1:-1]
    peak = (
        np.unravel_index(density.argmax(), density.shape) if density.any() else np.array(density.shape) // 2
    )
    return organ.grid.to_index(coarse.grid.to_world(peak))
