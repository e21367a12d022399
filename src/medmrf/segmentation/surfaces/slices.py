"""The faults of thick slices: jumps between breaths, and slices in which the evidence fails.

The shape is fitted in a straightened and patched stack, and its vertices then go back with their slices.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, interpolate_affine
from medmrf.runtime.arrays import Array, Floats
from medmrf.segmentation.surfaces.fitting.data_terms import LogOdds
from medmrf.shapes.boxes import thick_axes
from medmrf.shapes.mesh import Mesh


@dataclass(frozen=True)
class SliceSettings:
    """Lengths are in radii of the largest section."""

    block: float = 0.08  # in which sections are compared, blurred by one block
    longest_jump: float = 1.0  # 0 where the training masks showed none
    least_likeness: float = 0.6  # a jump is believed if it makes two sections this alike, as a cosine,
    least_gain: float = 0.08  # and this much more so than they were
    shortest_jump: float = 0.7  # of the step between slices; less is the drift of a slanted organ
    gap_share: float = 0.25  # a slice is a gap when it shows less of what is expected of it


@dataclass(frozen=True, eq=False)
class SliceShifts:
    """How far each slice of `grid` along `axis` has strayed, as world vectors."""

    grid: Grid
    axis: int
    shifts: Floats

    @classmethod
    def found_in(cls, shares: Array, grid: Grid, settings: SliceSettings = SliceSettings()) -> Self:
        """Find the jumps, given the share (structures, *grid.shape) of each voxel that each structure has."""
        axis = int(grid.spacing.argmax())
        steps = np.zeros((grid.shape[axis], 3))
        if not settings.longest_jump:
            return cls(grid, axis, steps)
        largest = np.moveaxis(shares > 0.5, axis + 1, 0).any(axis=1).sum(axis=(1, 2)).max()
        if thick_axes(grid).sum() == 1 and largest > 0:
            radius = np.sqrt(largest * grid.voxel_size / grid.spacing[axis] / np.pi)
            steps[1:] = _jumps(shares, grid, axis, radius, settings)
        shifts = steps.cumsum(axis=0)
        return cls(grid, axis, shifts - np.median(shifts, axis=0))

    def at(self, points: Floats) -> Floats:
        """Return the shift of world points: that of the nearest slice, with a slope midway between two."""
        slices = np.arange(len(self.shifts))
        knots = np.add.outer(slices, [-0.25, 0.25]).ravel()
        places = self.grid.to_index(points)[..., self.axis]
        return np.stack([np.interp(places, knots, np.repeat(along, 2)) for along in self.shifts.T], axis=-1)

    def straightened(self, voxels: Array, grid: Grid, fill: float | None = None) -> Array:
        """Move back the slices of an array, whose grid must have the same slices in any order."""
        if not self.shifts.any():
            return voxels
        to_index = np.linalg.inv(grid.affine[:3, :3])
        axis = int(np.abs(np.linalg.inv(self.grid.affine)[self.axis, :3] @ grid.affine[:3, :3]).argmax())
        result, fills = voxels.astype(np.float32), None if fill is None else [fill]
        for number, section in enumerate(np.moveaxis(result, axis, 0)):
            to_source = np.eye(3)
            to_source[:2, 2] = np.delete(to_index @ self.at(grid.to_world(number * np.eye(3)[axis])), axis)
            section[:] = interpolate_affine(section[None], to_source, section.shape, fills)[0]
        return result


def straightened_case(case: Case) -> Case:
    grid = case.image.grid
    shifts = SliceShifts.found_in(np.array(list(case.masks.values())), grid)
    if not shifts.shifts.any():
        return case
    masks = {name: shifts.straightened(mask, grid, 0) > 0.5 for name, mask in case.masks.items()}
    return replace(case, image=Image(shifts.straightened(case.image.voxels, grid), grid), masks=masks)


def patched(log_odds: LogOdds, meshes: Iterable[Mesh], gap_share: float) -> LogOdds:
    """Interpolate each structure across slices that show far less of it than two on either side do.

    Only the evidence in the box of the structure's roughly placed mesh is counted.
    """
    grid, values = log_odds.grid, log_odds.values.copy()
    for own, mesh in zip(values, meshes, strict=True):
        indices = np.clip(np.rint(grid.to_index(mesh.vertices)), 0, grid.shape).astype(int)
        box = tuple(map(slice, indices.min(axis=0), indices.max(axis=0) + 1))
        for axis in np.flatnonzero(thick_axes(grid)):
            areas = (np.moveaxis(own[box], axis, 0) > 0).sum(axis=(1, 2))
            sections = np.moveaxis(own, axis, 0)[box[axis]]
            for gap in range(2, len(areas) - 2):
                expected = min(np.sort(areas[:gap])[-2], np.sort(areas[gap + 1 :])[-2])
                sound = np.flatnonzero(areas >= gap_share * expected)
                if gap not in sound:
                    before, after = sound[sound < gap][-1], sound[sound > gap][0]
                    share = (gap - before) / (after - before)
                    sections[gap] = (1 - share) * sections[before] + share * sections[after]
    return replace(log_odds, values=values)


def _jumps(shares: Array, grid: Grid, axis: int, radius: float, settings: SliceSettings) -> Floats:
    """Return the world vector by which each slice has jumped from the one before it, mostly zero."""
    factors = np.clip(np.rint(settings.block * radius / grid.spacing), 1, grid.shape).astype(int)
    factors[axis] = 1
    blocks = [block_means(Image(one, grid), tuple(factors)) for one in shares]
    sections = np.stack([np.moveaxis(block.voxels, axis, 0) for block in blocks], axis=1)
    sections = smooth(sections, (0, 0, 1, 1))
    sections /= np.sqrt((sections**2).sum(axis=(1, 2, 3), keepdims=True) + 1)
    in_plane = np.delete(blocks[0].grid.affine[:3, :3], axis, axis=1)
    reach = np.ceil(settings.longest_jump * radius / np.linalg.norm(in_plane, axis=0)).astype(int)
    padded = tuple(sections.shape[2:] + reach + 1)
    spectra = np.fft.rfft2(sections, padded)
    likeness = np.fft.irfft2((spectra[1:] * spectra[:-1].conj()).sum(axis=1), padded)
    offsets = np.indices(2 * reach + 1).reshape(2, -1).T - reach
    tried, vectors = likeness[:, *offsets.T], offsets @ in_plane.T
    is_drift = np.linalg.norm(vectors, axis=1) < settings.shortest_jump * grid.spacing[axis]
    needed = np.maximum(tried[:, is_drift].max(axis=1) + settings.least_gain, settings.least_likeness)
    return vectors[tried.argmax(axis=1)] * (tried.max(axis=1) > needed)[:, None]
