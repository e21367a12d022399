"""Giving masks the template's topology: its pieces, its unbroken walls, and no pinholes.

Closed surfaces do not ensure this. Thick slices cut a thin wall into rings that need not touch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Bools, Ints
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.segmentation.surfaces.masks import Voxels
from medmrf.shapes.boxes import thick_axes
from medmrf.shapes.pieces import largest_pieces, ranked_pieces


@dataclass(frozen=True)
class Topology:
    wall_share: float = 0.6  # of a structure's surface, against which its wall lies
    ring_share: float = 0.9  # of the sides, for the wall to be a ring in every thick slice
    side_cosine: float = 0.5  # the sides are where the normal's cosine with the slices' axis is less
    voxels_a_bridge_voxel: int = 3  # that a stray piece needs, to be joined to the rest
    detour_voxels: int = 4  # that a bridge goes out of its way to avoid one of another structure
    rounds: int = 4  # mending one structure can break another, but seldom twice,
    longest_mend: int = 20  # and by a gap of at most so many voxels

    def mended(self, masks: Bools, voxels: Voxels, piece_counts: Sequence[int], are_exclusive: bool) -> Bools:
        """Return masks (structures, *shape) whose pieces are whole even if only faces count as touching."""
        masks = masks.copy()
        groups = [np.arange(len(masks))] if are_exclusive else np.arange(len(masks))[:, None]
        for group in groups:
            _fill_pinholes(masks, group, voxels)
        for done in range(self.rounds):
            if are_exclusive:
                self._close_walls(masks, voxels)
            # A piece that is stray after the first round was made so by mending, and must be joined.
            before, reach = masks.copy(), self.longest_mend if done else 0
            for group in groups:
                for number in group.tolist():
                    self._join_pieces(masks, number, group, piece_counts[number], reach)
            if np.array_equal(before, masks):
                return masks
        for mask, count in zip(masks, piece_counts, strict=True):
            mask &= largest_pieces(mask, count)
        return masks

    def walls(self, template: Template) -> dict[int, int]:
        """Return, for each structure that another encloses, the number of that wall."""
        walls = {}
        for inner in range(len(template.structures)):
            facing = template.facing[template.owners == inner]
            wall = int(np.bincount(facing + 1).argmax()) - 1
            if wall >= 0 and (facing == wall).mean() >= self.wall_share:
                walls[inner] = wall
        return walls

    def _close_walls(self, masks: Bools, voxels: Voxels) -> None:
        """Put a wall's voxel wherever what it encloses lies bare, unless the template is open there."""
        from scipy import ndimage
        from scipy.spatial import KDTree

        # Within a thick slice a wall is closed at corners too, so that it is one ring.
        reach, template, vertices = _touching(voxels), voxels.template, voxels.vertices
        if thick_axes(voxels.grid).any():
            reach = ~(np.indices((3, 3, 3)) != 1)[thick_axes(voxels.grid)].any(axis=0)
        normals = template.normals(vertices)
        across_slices = (voxels.grid.affine[:3, :3] / voxels.grid.spacing)[:, thick_axes(voxels.grid)]
        for inner, wall in self.walls(template).items():
            own = template.owners == inner
            facing = template.facing[own]
            if not masks[wall].any():
                continue
            bare = np.argwhere(ndimage.binary_dilation(masks[inner], reach) & ~masks[inner] & ~masks[wall])
            sides = (np.abs(normals[own] @ across_slices) < self.side_cosine).all(axis=1)
            if not (across_slices.size and (facing[sides] == wall).sum() >= self.ring_share * sides.sum()):
                bare = bare[facing[KDTree(vertices[own]).query(voxels.grid.to_world(bare))[1]] == wall]
            masks[:, *bare.T] = False
            masks[wall, *bare.T] = True

    def _join_pieces(self, masks: Bools, number: int, rivals: Ints, count: int, least_reach: int) -> None:
        """Join each piece beyond the largest `count` to those, or give it up."""
        from scipy import ndimage
        from scipy.spatial import KDTree

        mask = masks[number]
        pieces, by_size = ranked_pieces(mask)
        extents = ndimage.find_objects(pieces) if len(by_size) > count else []
        for piece in by_size[count:]:
            extent = extents[piece - 1]
            stray = np.argwhere(pieces[extent] == piece) + [span.start for span in extent]
            if len(stray) == 0:  # An earlier bridge took it in.
                continue
            reach = max(len(stray) // self.voxels_a_bridge_voxel + 1, least_reach)
            first = np.maximum(stray.min(axis=0) - reach, 0)
            box = tuple(map(slice, first, stray.max(axis=0) + reach + 1))
            whole = np.argwhere(np.isin(pieces[box], by_size[:count])) + first
            gaps, nearest = KDTree(whole).query(stray, p=1)
            if gaps.min() <= reach:
                start, end = stray[gaps.argmin()], whole[nearest[gaps.argmin()]]
                bridge = self._bridge(masks[rivals], mask, start, end)
                masks[rivals[:, None], *bridge.T] = False
                mask[*bridge.T] = True
                pieces[*bridge.T] = pieces[*stray.T] = by_size[0]
                continue
            mask[*stray.T] = False
            # An island within another structure becomes part of it.
            shore = ndimage.binary_dilation(pieces[box] == piece) & (pieces[box] != piece)
            shares = masks[(slice(None), *box)][rivals][:, shore].mean(axis=1)
            if shares.max() > 0.5:
                masks[rivals[shares.argmax()], *stray.T] = True

    def _bridge(self, rivals: Bools, mask: Bools, start: Ints, end: Ints) -> Ints:
        """Return the voxels of a short path, face to face, that keeps out of other structures."""
        from skimage.graph import route_through_array

        first = np.maximum(np.minimum(start, end) - self.detour_voxels, 0)
        box = tuple(map(slice, first, np.maximum(start, end) + self.detour_voxels + 1))
        costs = np.where(mask[box], 0.1, 1.0 + self.detour_voxels * rivals[(slice(None), *box)].any(axis=0))
        return first + route_through_array(costs, start - first, end - first, fully_connected=False)[0]


def _touching(voxels: Voxels) -> Bools:
    """Return a voxel's neighbours by a face, except in other thick slices."""
    offsets = np.abs(np.indices((3, 3, 3)) - 1)
    return (offsets.sum(axis=0) <= 1) & ~offsets[thick_axes(voxels.grid)].any(axis=0)


def _fill_pinholes(masks: Bools, group: Ints, voxels: Voxels) -> None:
    """Fill the hollows that are thin or mostly within the surfaces, each voxel from its nearest structure."""
    from scipy import ndimage

    touching = _touching(voxels)
    empty = ~masks[group].any(axis=0)
    hollows, count = ndimage.label(empty, touching)
    is_open = np.zeros(count + 1, bool)
    for axis in np.flatnonzero(~thick_axes(voxels.grid)):
        is_open[hollows.take([0, -1], axis)] = True
    shut = empty & ~is_open[hollows]
    if not shut.any():
        return
    sizes = np.bincount(hollows[shut], minlength=count + 1)
    covered = np.bincount(hollows[shut & voxels.enclosed[group].any(axis=0)], minlength=count + 1)
    cores = np.bincount(hollows[ndimage.binary_erosion(shut, touching)], minlength=count + 1)
    unfilled = shut & ((cores == 0) | (2 * covered > sizes))[hollows]
    while unfilled.any():
        for number in group:
            grown = ndimage.binary_dilation(masks[number], touching, mask=unfilled) & unfilled
            masks[number] |= grown
            unfilled &= ~grown
