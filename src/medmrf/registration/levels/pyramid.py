"""Each image's resolution pyramid, and the pair at one level of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.sampling import Field, inside, sample
from medmrf.imaging.separable import Band, apply_bands, band_of
from medmrf.registration.fields.spline import Spline, cell_centres
from medmrf.runtime.arrays import Bools, Floats

HALVING_TAPS = np.array([1, 3, 3, 1]) / 8


class Pyramid:
    """Channels (C, *shape) and their halvings. `pyramid[4]` has voxels four times as wide."""

    def __init__(self, channels: Floats) -> None:
        self._levels = {1: channels}

    def __getitem__(self, factor: int) -> Floats:
        if factor not in self._levels:
            finer = self[factor // 2]
            self._levels[factor] = apply_bands(finer, [_halving(size) for size in finer.shape[1:]], 1)
        return self._levels[factor]


def _halving(size: int) -> Band:
    rows = np.arange(max(2, -(-size // 2)))[:, None]
    matrix = np.zeros((len(rows), size))
    np.add.at(matrix, (rows, np.clip(2 * rows + np.arange(-1, 3), 0, size - 1)), HALVING_TAPS)
    return band_of(matrix)


class Outline(NamedTuple):
    """An image's constant ground, which seems to be air, and the body that the other image shows."""

    air: Bools
    other_body: Bools  # at every other voxel along each axis


@dataclass(frozen=True, eq=False)
class Side:
    """One image of the pair on its working grid, with its mask as weights from 0 to 1."""

    grid: Grid
    voxels: Pyramid
    mask: Pyramid | None = None
    coarsest: int = 1  # the factor of the coarsest level
    outline: Outline | None = None

    @property
    def side(self) -> float:
        """The number of voxels along an average axis."""
        return float(math.prod(self.grid.shape) ** (1 / self.grid.ndim))

    @cached_property
    def size(self) -> float:
        """The number of voxels that count."""
        return float(math.prod(self.grid.shape) if self.mask is None else self.mask[1].sum(dtype=float))

    def factors(self) -> list[int]:
        """Return the factors of all levels, from the coarsest down to 1."""
        return [self.coarsest >> count for count in range(self.coarsest.bit_length())]


@dataclass(frozen=True, eq=False)
class Pair:
    """Both images, in an order that does not depend on which one the user called fixed."""

    fixed: Side  # the smaller, whose working grid is also that of the halfway space
    moving: Side
    is_swapped: bool = False  # whether the user called that one moving
    is_ultrasound: bool = False  # whether just one is: a second channel sets it against the other's gradient
    label_channels: int = 0  # the last channels hold guiding labels
    points: Floats | None = None  # guiding points (2, n, D), as indices of the working grids
    label_centres: Floats | None = None  # likewise
    slice_voxels: tuple[float, ...] = (1.0,)  # the longer of the images' steps along each working axis
    is_one_scale: bool = False  # whether both images' values are signed, as Hounsfield units are
    lone_cone: int | None = None  # which of the user's images is shaped like ultrasound, but has no speckle

    @property
    def image_channels(self) -> int:
        return len(self.fixed.voxels[1]) - self.label_channels

    @property
    def guides(self) -> tuple[str, ...]:
        return ("points",) * (self.points is not None) + ("labels",) * bool(self.label_channels)

    def is_identical(self) -> bool:
        """Tell whether the images are equal, so that any step could only stir them."""
        if self.guides or not self.fixed.grid.matches(self.moving.grid):
            return False
        return np.array_equal(self.fixed.voxels[1], self.moving.voxels[1])

    def in_world(self, affine: Floats) -> Floats:
        """Turn a map between the working grids into one between their worlds."""
        return self.moving.grid.affine @ affine @ np.linalg.inv(self.fixed.grid.affine)

    def in_voxels(self, affine: Floats) -> Floats:
        return np.linalg.inv(self.moving.grid.affine) @ affine @ self.fixed.grid.affine


class View:
    """One side as a level's voxels see it: moved by `share` of their displacement, and then by `affine`."""

    def __init__(self, side: Side, affine: Floats, share: float, factor: int) -> None:
        linear = affine[:-1, :-1]
        own = 2 ** max(0, round(math.log2(factor * abs(np.linalg.det(linear)) ** (1 / len(linear)))))
        origin = linear.sum(axis=1) * (factor - 1) / 2 + affine[:-1, -1] - (own - 1) / 2
        self.matrix = np.column_stack([linear * factor, linear * share, origin]) / own
        self.voxels, self.mask = side.voxels[own], None if side.mask is None else side.mask[own]
        self.extent = np.array(side.grid.shape) / own

    def warp(self, field: Field, offsets: ArrayLike = 0, **buffers: Any) -> Floats:
        """Sample each channel through a field whose first voxel lies at `offsets`."""
        matrix = self.matrix.copy()
        matrix[:, -1] += (matrix[:, : len(matrix)] * np.asarray(offsets)).sum(axis=1)
        return sample(self.voxels, matrix, field, **buffers)

    def weights(self, field: Field) -> Floats:
        """Return how much each voxel counts: nothing beyond the image, and little if partly masked out."""
        weights = inside(self.matrix, field, self.extent)
        if self.mask is not None:
            weights *= sample(self.mask, self.matrix, field)[0] ** 3
        return weights


class Level:
    """The pair at one resolution, seen from halfway between the two images."""

    def __init__(self, pair: Pair, factor: int, affine: Floats) -> None:
        self.pair, self.factor, self.shape = pair, factor, pair.fixed.voxels[factor].shape[1:]
        self.places = [cell_centres(size, factor) for size in self.shape]
        self.views = (
            View(pair.fixed, np.eye(len(affine)), -0.5, factor),
            View(pair.moving, affine, 0.5, factor),
        )
        # Where each pair of guiding points meets, and the displacement that it asks for there.
        self.guides: tuple[Floats, Floats] | None = None
        if pair.points is not None:
            here, there = pair.points[0], apply_affine(np.linalg.inv(affine), pair.points[1])
            self.guides = (here + there) / 2, there - here

    def warp(self, spline: Spline, margin: int = 0) -> tuple[Floats, Floats]:
        """Bring both images' channels halfway, with a margin of more voxels all round."""
        field = self._field(spline, margin)
        return self.views[0].warp(field, -margin), self.views[1].warp(field, -margin)

    def weights(self, spline: Spline) -> Floats:
        field = self._field(spline, 0)
        return self.views[0].weights(field) * self.views[1].weights(field)

    def _field(self, spline: Spline, margin: int) -> Field:
        places = [cell_centres(size + 2 * margin, self.factor) - margin * self.factor for size in self.shape]
        if not spline.displacements.any():
            return Field.at_rest(tuple(map(len, places)))
        return Field.of_spline(spline.displacements, [band_of(each) for each in spline.bases(places)])
