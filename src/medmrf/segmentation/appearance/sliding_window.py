"""Sliding-window prediction: find the organ in a volume of any size, then look at it closely."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, resample
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.frames import Frames
from medmrf.segmentation.costs import Appearance, Costs, View, costs_of
from medmrf.segmentation.stages import Prediction
from medmrf.shapes.boxes import box_around, subgrid


@dataclass(frozen=True, eq=False)
class SlidingWindow:
    """Tiles overlap by half a patch.

    A network's answer depends on how voxels fall into its cells, so the last tile is seen under several
    `shifts`, in voxels: test-time augmentation.
    """

    stored_as: ClassVar[str] = "sliding window"
    ndim: ClassVar[int] = 3

    frames: Frames
    patch_shape: tuple[int, ...]
    tile_over_patch: float = 1.5  # larger tiles cost less, and are less like the training patches
    focus_share: float = 0.8  # of a patch's side sets the brightness, as on average in training
    shifts: tuple[tuple[int, ...], ...] = ((0, 0, 0), (1, 1, 3), (0, 6, 1), (1, 3, 6))
    surest_log_odds: float = 12.0  # of one view, so that it cannot drown the others
    cells_a_patch: int = 8  # along an axis, in the map of where the organ is

    def finest_frame(self, grid: Grid) -> Grid:
        return self.frames.frame_of(grid)

    def predict(
        self, image: Image, normalised: Image, appearance: Appearance, regions: Sequence[str]
    ) -> Prediction:
        frame = self.finest_frame(image.grid)
        whole = resample(normalised, frame, antialias=False).stacked
        size, patch = np.array(frame.shape), np.array(self.patch_shape)
        tile = np.minimum(np.rint(self.tile_over_patch * patch).astype(int), size)

        def look(corner: Ints, centre: Floats, shift: tuple[int, ...] = (0, 0, 0)) -> Costs:
            voxels = np.pad(
                whole[:, *map(slice, corner, corner + tile)], [(n, 0) for n in (0, *shift)], "edge"
            )
            reach = np.outer([-1, 1], self.focus_share / 2 * patch)
            seen = normalised.with_voxels(voxels, subgrid(frame, corner - shift, corner + tile))
            view = View(seen, box_around(centre - corner + shift + reach, seen.grid.shape))
            log_odds, landmarks = costs_of(appearance, view, len(regions), self.surest_log_odds)
            return Costs(
                None if log_odds is None else log_odds[:, *(slice(n, None) for n in shift)], landmarks
            )

        def presence(corner: Ints) -> Floats:
            """Say how surely each voxel of a tile is in the organ, or else is some landmark."""
            log_odds, landmarks = look(corner, corner + tile / 2)
            if log_odds is not None:
                return np.minimum(log_odds.max(axis=0), 4)
            assert landmarks is not None
            (cells, costs), peaks = landmarks.coarse_costs(), np.zeros(tile, np.float32)
            found = np.minimum(cells.positions_of(costs.argmin(axis=1)).astype(int), tile - 1)
            np.add.at(peaks, tuple(found.T), np.exp(-costs.min(axis=1)))
            return peaks

        counts = 1 + np.ceil((size - tile) / np.maximum(tile - patch / 2, 1)).astype(int)
        corners = np.rint(list(product(*map(np.linspace, (0, 0, 0), size - tile, counts)))).astype(int)
        organ = np.zeros(frame.shape, np.float32)
        for corner, found in zip(corners, map_in_threads(presence, corners), strict=True):
            part = organ[*map(slice, corner, corner + tile)]
            np.maximum(part, found, out=part)
        centre = self._densest(Image(organ, frame), patch)
        corner = np.clip(np.rint(centre - tile / 2), 0, size - tile).astype(int)
        grid = subgrid(frame, corner, corner + tile)
        looks = list(
            map_in_threads(partial(look, corner, centre), self.shifts if regions else self.shifts[:1])
        )
        means = np.mean([one.regions for one in looks], axis=0) if regions else ()  # type: ignore[arg-type]
        log_odds = {name: Image(mean, grid) for name, mean in zip(regions, means, strict=True)}
        return Prediction(image, log_odds, grid, looks[0].landmarks)

    def _densest(self, organ: Image, patch: Ints) -> Floats:
        """Return the index around which a patch would hold the most of the organ."""
        cell = np.clip(patch // self.cells_a_patch, 1, organ.grid.shape)
        coarse = block_means(organ, tuple(cell))
        # Zeros around it, so that a blob on the edge is not counted again beyond it.
        density = smooth(np.pad(coarse.voxels, 1), patch / cell / 5)[1:-1, 1:-1, 1:-1]
        peak = np.unravel_index(density.argmax(), density.shape)
        return organ.grid.to_index(
            coarse.grid.to_world(peak if density.any() else np.array(density.shape) // 2)
        )
