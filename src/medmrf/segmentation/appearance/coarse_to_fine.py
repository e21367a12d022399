"""Cascade prediction: find the structures coarsely, then outline them finely in their own boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import ClassVar

import numpy as np

from medmrf.imaging.components import label_components
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import reduce_for, resample
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.frames import Frames
from medmrf.segmentation.costs import Appearance, View, costs_of, probability
from medmrf.segmentation.stages import Prediction, Predictor
from medmrf.shapes.boxes import subgrid


@dataclass(frozen=True, eq=False)
class CoarseToFine:
    """Overlapping tiles at the fine spacing, wherever some region's box lies.

    Each of the `boxed` regions has a usual extent in voxels, and its box is where `coarse` finds it. The
    regions `among_boxed` are sought in the box around all those, and the regions `anywhere` in the whole
    image. Others keep their coarse log-odds. A tile is seen under each of the `mirrors`, which are sets of
    axes: test-time augmentation.
    """

    stored_as: ClassVar[str] = "coarse to fine"

    frames: Frames
    patch_shape: tuple[int, ...]
    coarse: Predictor | None = None
    boxed: dict[str, tuple[float, ...]] = field(default_factory=dict)
    among_boxed: tuple[str, ...] = ()
    anywhere: tuple[str, ...] = ()
    mirrors: tuple[tuple[int, ...], ...] = ((),)
    tile_over_patch: float = 1.25  # larger tiles cost less, and are less like the training patches
    overlap: float = 0.4  # of tiles, as a share of a patch's side
    margin: float = 4.0  # around a box, in coarse voxels
    found_share: float = 0.3  # of its highest coarse probability marks where a region is
    least_piece_share: float = 0.15  # of the weightiest piece; lighter ones do not widen the box
    surest_log_odds: float = 12.0  # of one view, so that it cannot drown the others

    @property
    def ndim(self) -> int:
        return len(self.patch_shape)

    def finest_frame(self, grid: Grid) -> Grid:
        frames = [self.frames.frame_of(grid), *([self.coarse.finest_frame(grid)] if self.coarse else [])]
        return min(frames, key=lambda frame: frame.voxel_size)

    def predict(
        self, image: Image, normalised: Image, appearance: Appearance, regions: Sequence[str]
    ) -> Prediction:
        frame = self.frames.frame_of(image.grid)
        found = Prediction(image, {}, frame)
        if self.coarse:
            reduced = reduce_for(normalised, self.coarse.finest_frame(image.grid))
            found = self.coarse.predict(image, reduced, appearance, regions)
        boxes = {name: self._box(found.log_odds[name], usual, frame) for name, usual in self.boxed.items()}
        boxes |= {name: _hull(list(boxes.values())) for name in self.among_boxed}
        boxes |= {name: np.array([[0] * self.ndim, frame.shape]) for name in self.anywhere}
        totals = {name: np.zeros(box[1] - box[0], np.float32) for name, box in boxes.items()}

        def look(tile: tuple[tuple[int, Floats], ...]) -> list[tuple[Floats, Floats]]:
            """Return each part of `totals` that a tile covers, and what it adds there."""
            first, windows = np.array([start for start, _ in tile]), [window for _, window in tile]
            last = first + [len(window) for window in windows]
            shared = {
                name: (np.maximum(box[0], first), np.minimum(box[1], last)) for name, box in boxes.items()
            }
            if not (shared := {name: ends for name, ends in shared.items() if (ends[0] < ends[1]).all()}):
                return []
            seen = resample(normalised, subgrid(frame, first, last), antialias=False)
            log_odds = sum(self._mirrored(appearance, seen, axes, len(regions)) for axes in self.mirrors)
            weights, parts = reduce(np.multiply.outer, windows) / np.float32(len(self.mirrors)), []
            for name, ends in shared.items():
                own, part = tuple(map(slice, *(ends - first))), tuple(map(slice, *(ends - boxes[name][0])))
                parts.append((totals[name][part], log_odds[regions.index(name)][own] * weights[own]))  # type: ignore[index]
            return parts

        lines = map(self._tiles, *_hull(list(boxes.values())), self.patch_shape, frame.shape)
        for parts in map_in_threads(look, product(*lines)):
            for total, added in parts:
                total += added
        fine = {name: Image(totals[name], subgrid(frame, *box)) for name, box in boxes.items()}
        return replace(found, log_odds={name: fine.get(name) or found.log_odds[name] for name in regions})

    def _mirrored(self, appearance: Appearance, seen: Image, axes: tuple[int, ...], count: int) -> Floats:
        flip, stacked_axes = np.eye(self.ndim + 1), tuple(axis + 1 for axis in axes)
        for axis in axes:
            flip[axis, axis], flip[axis, -1] = -1, seen.grid.shape[axis] - 1
        voxels = np.ascontiguousarray(np.flip(seen.stacked, stacked_axes))
        mirrored = seen.with_voxels(voxels, replace(seen.grid, affine=seen.grid.affine @ flip))
        view = View(mirrored, (slice(None),) * self.ndim, is_fine=True)
        return np.flip(
            np.asarray(costs_of(appearance, view, count, self.surest_log_odds).regions), stacked_axes
        )

    def _box(self, log_odds: Image, usual: tuple[float, ...], frame: Grid) -> Ints:
        """Return the first and the past-the-last index. Even a faint trace gets a box of the usual size."""
        chances = probability(log_odds.voxels)
        pieces = label_components(chances >= self.found_share * chances.max())[0]
        weights = np.bincount(pieces.ravel(), chances.ravel())
        weights[0] = -1
        found = np.argwhere((weights >= self.least_piece_share * weights.max())[pieces])
        indices = frame.to_index(log_odds.grid.to_world(found))
        low, high = indices.min(axis=0), indices.max(axis=0)
        step = np.abs(np.linalg.inv(frame.affine) @ log_odds.grid.affine)[:-1, :-1].sum(axis=1)
        reach = np.maximum(high - low, usual) / 2 + self.margin * step
        first = np.clip(np.floor((low + high) / 2 - reach), 0, np.array(frame.shape) - 1)
        return np.array([first, np.clip(np.ceil((low + high) / 2 + reach) + 1, first + 1, frame.shape)], int)

    def _tiles(self, first: int, last: int, patch: int, size: int) -> list[tuple[int, Floats]]:
        """Along one axis, return where each tile starts, and windows for blending them that sum to 1."""
        length, overlap = min(max(last - first, patch), size), self.overlap * patch
        first = int(np.clip((first + last - length) // 2, 0, size - length))
        count = max(int(np.ceil((length - overlap) / (self.tile_over_patch * patch - overlap))), 1)
        side = min(int(np.ceil((length - overlap) / count + overlap)), length)
        starts = np.rint(np.linspace(0, length - side, count)).astype(int)
        window = np.minimum(np.minimum(np.arange(side), np.arange(side)[::-1]) + 1, overlap) ** 2
        total = np.zeros(length)
        for start in starts:
            total[start : start + side] += window
        return [
            (first + start, (window / total[start : start + side]).astype(np.float32)) for start in starts
        ]


def _hull(boxes: Sequence[Ints]) -> Ints:
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])
