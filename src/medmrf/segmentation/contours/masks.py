"""From 2D boundaries to masks with the same topology."""

from collections.abc import Mapping

import numpy as np

from medmrf.imaging.filters import dilated
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import interpolate, resample
from medmrf.runtime.arrays import Bools, Floats
from medmrf.segmentation.costs import probability
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.pieces import largest_pieces, tight_box
from medmrf.shapes.raster import fill


def masks_of(
    meshes: Mapping[str, Mesh], grid: Grid, are_exclusive: bool, regions: Image | None, crack_px: float = 4.0
) -> dict[str, Bools]:
    """Fill each mesh. `regions` has their log-odds as its channels.

    Exclusive structures leave no cracks up to `crack_px` of those wide, and where they overlap the
    smaller keeps the pixels.
    """
    masks = {name: fill(mesh, grid.shape) for name, mesh in meshes.items()}
    pieces, rims = dict.fromkeys(meshes, 1), {}
    for name, mesh in meshes.items():
        if len(contours := _contours_of(mesh)) > 1:
            pieces[name], rims[name] = _pieces_and_rim(contours, masks[name])
    if are_exclusive and regions is not None and len(masks) > 1:
        _close_cracks(masks, meshes, grid, regions, crack_px)
    taken = np.zeros(grid.shape, bool)
    for rim in rims.values() if are_exclusive else ():
        rim &= ~taken
        taken |= rim
    for name, mask in sorted(masks.items(), key=lambda item: np.count_nonzero(item[1])):
        if are_exclusive:
            mask &= ~taken
        if name in rims:
            mask |= rims[name]
        # A tip narrower than a pixel covers some pixel centres and misses those between.
        if (own := mask[tight_box(mask)]).size:
            own &= largest_pieces(own, pieces[name])
        if are_exclusive:
            taken |= mask
    return masks


def _contours_of(mesh: Mesh) -> list[Floats]:
    return np.split(mesh.vertices, np.flatnonzero(mesh.cells[:-1, 1] <= mesh.cells[:-1, 0]) + 1)


def _pieces_and_rim(contours: list[Floats], mask: Bools) -> tuple[int, Bools]:
    """Count the pieces, and return the pixels that keep the wall around any hole unbroken."""
    solid, pieces = np.zeros_like(mask), 0
    filled = [fill(Mesh.polygon(points), mask.shape) for points in contours]
    for inside in sorted(filled, key=np.count_nonzero, reverse=True):
        pieces += int(2 * np.count_nonzero(inside & solid & ~mask) <= np.count_nonzero(inside))
        solid |= inside
    if pieces == len(contours):
        return pieces, np.zeros_like(mask)
    return pieces, solid & dilated(~solid, 1)


def _close_cracks(
    masks: Mapping[str, Bools], meshes: Mapping[str, Mesh], grid: Grid, regions: Image, crack_px: float
) -> None:
    """Give each pixel that lies between structures, and is probably in one, to the likeliest of them."""
    from scipy.spatial import KDTree

    frame = regions.grid
    chance = resample(Image(probability(regions.stacked).sum(axis=0), frame), grid, antialias=False).voxels
    unclaimed = np.argwhere((chance > 0.5) & ~np.logical_or.reduce(list(masks.values())))
    places = frame.to_index(grid.to_world(unclaimed))
    trees = [KDTree(frame.to_index(grid.to_world(mesh.vertices))) for mesh in meshes.values()]
    is_near = np.array([tree.query(places)[0] <= crack_px for tree in trees])
    owners = np.where(is_near, [interpolate(own, places) for own in regions.stacked], -np.inf).argmax(axis=0)
    for number, mask in enumerate(masks.values()):
        mask[*unclaimed[(is_near.sum(axis=0) >= 2) & (owners == number)].T] = True
