"""A pair of images with a known deformation, for demonstrations and tests."""

from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import Image
from medmrf.imaging.resample import interpolate
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Spline
from medmrf.runtime.arrays import Floats

CONTROL_POINTS_A_SIDE = 6
POINT_COUNT = 200


class DeformedPair(NamedTuple):
    """Two images, and world points that show the same places in both."""

    fixed: Image
    moving: Image
    fixed_points: Floats
    moving_points: Floats


def deformed_pair(image: Image, seed: int = 0, motion: float = 0.03) -> DeformedPair:
    """Make a pair to register, by bending an image smoothly.

    Parameters
    ----------
    image : Image
        The moving image.
    seed : int
        Chooses the deformation.
    motion : float
        The mean displacement, as a share of the image's size.

    Returns
    -------
    DeformedPair
        ``fixed``, ``moving``, and the world points ``fixed_points`` and ``moving_points`` that show the
        same places. They lie where the image has edges, away from its border.
    """
    random, grid = np.random.default_rng(seed), image.grid
    shape, extent_mm = np.array(grid.shape), float((grid.shape * grid.spacing).max())
    spline = Spline.of_affine(np.eye(grid.ndim + 1), grid.shape, -(-max(grid.shape) // CONTROL_POINTS_A_SIDE))
    places = [np.arange(float(size)) for size in grid.shape]
    steps_mm = random.normal(size=spline.displacements.shape)
    steps_mm *= motion * extent_mm / np.linalg.norm(spline.evaluate(steps_mm, places), axis=0).mean()
    # A spline stays one-to-one on the way to half its displacements.
    spline = unfolded(spline.moved(2 * (steps_mm.T / grid.spacing).T), places)
    arrivals = np.moveaxis(np.indices(grid.shape) + spline.evaluate(spline.displacements, places) / 2, 0, -1)
    voxels = interpolate(image.voxels, arrivals)

    edges = np.linalg.norm(np.gradient(voxels), axis=0).astype(float)
    for indices in np.moveaxis(np.indices(grid.shape), 0, -1), arrivals:
        edges *= (np.abs(indices - (shape - 1) / 2) < 0.4 * shape).all(axis=-1)
    chosen = np.unravel_index(
        random.choice(edges.size, POINT_COUNT, p=edges.ravel() / edges.sum()), grid.shape
    )
    if image.voxels.dtype.kind != "f":
        voxels = np.rint(voxels).astype(image.voxels.dtype)
    return DeformedPair(
        Image(voxels, grid), image, grid.to_world(np.stack(chosen, 1)), grid.to_world(arrivals[chosen])
    )
