"""An image with its geometry.

Arrays and voxel indices are in NumPy's order, (row, column) or (slice, row, column), so that
`voxels[tuple(index)]` works. World points are (x, y[, z]) in LPS millimetres.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# Headers store geometry as float32 or as short decimals, so equal grids differ by about this much.
SAME_GRID_VOXELS = 0.02
COLOURS = ("red", "green", "blue")
# Rec. 601 luma, as Pillow and DICOM use.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def apply_affine(affine: Floats, points: ArrayLike) -> Floats:
    """Map points, whose coordinates run along the last axis, by a homogeneous matrix."""
    return np.asarray(points, float) @ affine[:-1, :-1].T + affine[:-1, -1]


def cell_affine(sides: ArrayLike) -> Floats:
    """Return the map from the indices of cells, of so many voxels along each axis, to those of the voxels."""
    affine = np.diag(np.append(sides, 1.0))
    affine[:-1, -1] = (affine.diagonal()[:-1] - 1) / 2
    return affine


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of a 2D or 3D array lie.

    Parameters
    ----------
    shape : tuple of int
        The array's shape, as ([slices,] rows, columns).
    affine : ndarray
        The homogeneous matrix that takes an array index to the world: (x, y[, z]) in LPS millimetres.
    has_spacing : bool, optional
        If false, as for a photograph, world units are pixels.
    plane : ndarray, optional
        For a 2D image cut from a patient, the 4 × 3 matrix that takes its two world coordinates to LPS.

    Examples
    --------
    >>> grid = medmrf.Grid.upright((3, 4), spacing_mm=(2, 0.5))
    >>> grid.to_world([1, 3]).tolist()
    [1.5, 2.0]
    """

    shape: tuple[int, ...]
    affine: Floats
    has_spacing: bool = True
    plane: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, float))
        if self.ndim not in (2, 3) or min(self.shape) < 1:
            raise InputError(f"an image must have 2 or 3 axes, none of them empty, not shape {self.shape}")
        if self.affine.shape != (self.ndim + 1, self.ndim + 1):
            raise InputError(f"an affine of shape {self.affine.shape} does not fit shape {self.shape}")
        if not np.isfinite(self.affine).all() or np.linalg.det(self.affine[:-1, :-1]) == 0:
            raise InputError("the image's affine is singular or not finite")

    @classmethod
    def upright(
        cls, shape: tuple[int, ...], spacing_mm: ArrayLike | None = None, origin_mm: ArrayLike = 0.0
    ) -> Self:
        """Make a grid whose last axis runs along x.

        Parameters
        ----------
        shape : tuple of int
            The array's shape.
        spacing_mm : array_like, optional
            The step along each array axis. Without it, distances are in pixels.
        origin_mm : array_like, optional
            The first voxel's centre, as (x, y[, z]).

        Returns
        -------
        Grid
        """
        ndim = len(shape)
        affine = np.eye(ndim + 1)
        affine[:-1, :-1] = np.eye(ndim)[::-1] * np.asarray(1.0 if spacing_mm is None else spacing_mm)
        affine[:-1, -1] = origin_mm
        return cls(shape, affine, has_spacing=spacing_mm is not None)

    @property
    def ndim(self) -> int:
        """The number of axes: 2 or 3."""
        return len(self.shape)

    @property
    def spacing(self) -> Floats:
        """The step along each array axis, in world units."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def voxel_size(self) -> float:
        """The area or volume of one voxel, in world units."""
        return abs(float(np.linalg.det(self.affine[:-1, :-1])))

    def to_world(self, indices: ArrayLike) -> Floats:
        """Find where array indices lie in the world.

        Parameters
        ----------
        indices : array_like
            Whole or fractional, with ([slice,] row, column) along the last axis.

        Returns
        -------
        ndarray
            Points, with (x, y[, z]) along the last axis.
        """
        return apply_affine(self.affine, indices)

    def to_index(self, points: ArrayLike) -> Floats:
        """Find the array indices of world points.

        Parameters
        ----------
        points : array_like
            With (x, y[, z]) along the last axis.

        Returns
        -------
        ndarray
            Fractional indices, with ([slice,] row, column) along the last axis.
        """
        return apply_affine(np.linalg.inv(self.affine), points)

    def corners(self) -> Floats:
        """List the corner voxels.

        Returns
        -------
        ndarray
            A row of indices for each.
        """
        return np.indices((2,) * self.ndim).reshape(self.ndim, -1).T * (np.array(self.shape) - 1.0)

    def matches(self, other: "Grid") -> bool:
        """Tell whether both grids put the same voxels in the same places, to a fiftieth of a voxel.

        Parameters
        ----------
        other : Grid
            The grid to compare with.

        Returns
        -------
        bool
        """
        if self.shape != other.shape:
            return False
        corners = self.corners()
        return bool(np.abs(self.to_index(other.to_world(corners)) - corners).max() < SAME_GRID_VOXELS)


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D or 3D array with its geometry, and perhaps several channels.

    Parameters
    ----------
    voxels : ndarray
        Real numbers, in the grid's shape. Two channels or more lie along a further, first axis.
    grid : Grid
        Where the voxels lie.
    channels : tuple of str, optional
        Each channel's name. A single channel needs none. Colour is ``("red", "green", "blue")``.
    modalities : tuple of str, optional
        Each channel's DICOM modality, such as ``"CT"``. It is ``""`` where the file does not say.

    Examples
    --------
    >>> t1, t2 = (medmrf.Image.from_array(np.full((4, 5), value)) for value in (1, 2))
    >>> both = medmrf.Image.from_channels({"T1": t1, "T2": t2})
    >>> both.voxels.shape, both.channel("T2").voxels.shape
    ((2, 4, 5), (4, 5))
    """

    voxels: Array
    grid: Grid
    channels: tuple[str, ...] = ()
    modalities: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        count = max(len(self.channels), 1)
        object.__setattr__(self, "channels", tuple(self.channels))
        object.__setattr__(self, "modalities", tuple(self.modalities) or ("",) * count)
        if len(self.channels) == 1 and self.voxels.shape == (1, *self.grid.shape):
            object.__setattr__(self, "voxels", self.voxels[0])
        if self.voxels.shape != (self.grid.shape if count == 1 else (count, *self.grid.shape)):
            wanted = f"{count} channels on a grid" if count > 1 else "a grid"
            raise InputError(f"voxels of shape {self.voxels.shape} do not fit {wanted} of {self.grid.shape}")
        if self.voxels.dtype.kind not in "biuf":
            raise InputError(f"voxels must be real numbers, not {self.voxels.dtype}")
        if len(set(self.channels)) < len(self.channels) or len(self.modalities) != count:
            raise InputError(f"each channel needs a name of its own and one modality, not {self.channels}")

    @classmethod
    def from_array(cls, voxels: ArrayLike, spacing_mm: ArrayLike | None = None) -> Self:
        """Wrap an array of one channel.

        Parameters
        ----------
        voxels : array_like
            Values as ([slice,] row, column).
        spacing_mm : array_like, optional
            The step along each array axis. Without it, distances are in pixels.

        Returns
        -------
        Image
        """
        voxels = np.asarray(voxels)
        return cls(voxels, Grid.upright(voxels.shape, spacing_mm))

    @classmethod
    def from_channels(cls, images: Mapping[str, "Image"]) -> Self:
        """Join images that lie on one grid.

        Parameters
        ----------
        images : mapping of str to Image
            Each channel by its name. One that has channels itself adds them all, as ``"name:red"``.

        Returns
        -------
        Image
        """
        if not images:
            raise InputError("an image needs one channel or more")
        first_name, first = next(iter(images.items()))
        names: list[str] = []
        for name, image in images.items():
            if not first.grid.matches(image.grid):
                raise InputError(f"the channel {name} lies on another grid than the channel {first_name}")
            names += [f"{name}:{own}" for own in image.channels] if image.channel_count > 1 else [name]
        modalities = tuple(modality for image in images.values() for modality in image.modalities)
        voxels = np.concatenate([image.stacked for image in images.values()])
        return cls(voxels, first.grid, tuple(names), modalities)

    @property
    def ndim(self) -> int:
        """The number of axes of space: 2 or 3."""
        return self.grid.ndim

    @property
    def channel_count(self) -> int:
        """The number of channels: 1 or more."""
        return len(self.modalities)

    @property
    def stacked(self) -> Array:
        """The voxels with a first axis of channels, even for a single one."""
        return self.voxels if self.channel_count > 1 else self.voxels[None]

    @property
    def is_colour(self) -> bool:
        """Whether the channels are red, green and blue."""
        return self.channels == COLOURS

    def channel(self, which: str | int) -> Self:
        """Take one channel.

        Parameters
        ----------
        which : str or int
            Its name, or its index from 0.

        Returns
        -------
        Image
        """
        index = self.channels.index(which) if which in self.channels else which
        if isinstance(index, str) or not 0 <= index < self.channel_count:
            raise InputError(f"the image has no channel {which}, only {', '.join(self.channels) or 'one'}")
        own = slice(index, index + 1)
        return type(self)(self.stacked[index], self.grid, self.channels[own], self.modalities[own])

    def grey(self) -> Self:
        """Turn colour into brightness: 0.299 R + 0.587 G + 0.114 B.

        Returns
        -------
        Image
            One channel. An image that is not in colour comes back as it is.
        """
        if not self.is_colour:
            return self
        red, green, blue = self.voxels
        is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
        voxels = red if is_grey else np.moveaxis(self.voxels, 0, -1) @ LUMA
        return type(self)(np.ascontiguousarray(voxels), self.grid, (), self.modalities[:1])

    def with_voxels(self, voxels: Array, grid: Grid | None = None) -> Self:
        """Make an image of the same type, channels and modalities from other values.

        Parameters
        ----------
        voxels : ndarray
            Shaped as ``voxels`` or as ``stacked``.
        grid : Grid, optional
            Where they lie; by default on this image's grid.

        Returns
        -------
        Image
        """
        grid = grid or self.grid
        return replace(self, voxels=voxels[0] if voxels.shape == (1, *grid.shape) else voxels, grid=grid)


class LabelMap(Image):
    """An `Image` whose values name structures, so that they are never blended.

    Parameters
    ----------
    voxels : ndarray
        Each voxel's label, with 0 for the background; or a boolean mask.
    grid : Grid
        Where the voxels lie.
    channels : tuple of str, optional
        The names of layers, where structures overlap.
    modalities : tuple of str, optional
        As for `Image`.
    """
