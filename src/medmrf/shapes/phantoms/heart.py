"""A synthetic short-axis stack of cardiac MR, with thick slices that shift between breaths."""

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Bools, Floats

SHAPE = (10, 64, 64)
SPACING_MM = (8.0, 2.0, 2.0)
BREATH_SHIFT_MM = 0.8
LABEL_VALUES = {"right_ventricle": 1, "myocardium": 2, "left_ventricle": 3}
BRIGHTNESS = {"right_ventricle": 185.0, "myocardium": 55.0, "left_ventricle": 205.0}


def heart_phantom(seed: int) -> Case:
    """Draw a volume with the masks of both ventricles and the left one's wall, at a random bearing.

    Parameters
    ----------
    seed : int
        Each gives another patient.

    Returns
    -------
    Case
    """
    from scipy import ndimage

    random = np.random.default_rng(seed)
    depth, along, across = _heart_coordinates(random)

    def inside(centre: float, length: float, radius: float, width: float) -> Bools:
        """Return half an ellipsoid that hangs from the base, shifted towards the right ventricle."""
        reach = (depth / length) ** 2 + ((along - centre) / radius) ** 2 + (across / width) ** 2
        return (reach < 1) & (depth >= 0)

    length, radius, wall = random.uniform(46, 54), random.uniform(15, 21), random.uniform(6.5, 9)
    outer = radius + wall
    cavity = inside(0, length, radius, radius * random.uniform(0.92, 1.05))
    left = inside(0, length + SPACING_MM[0] + 1, outer, outer)
    right = inside(0.6 * outer, 0.95 * length, outer * random.uniform(0.95, 1.2), 1.12 * outer)
    masks = {
        "right_ventricle": _largest_piece(right & ~left & (along > 0.25 * outer)),
        "myocardium": left & ~cavity,
        "left_ventricle": cavity,
    }
    tissue = ndimage.gaussian_filter(random.normal(size=SHAPE), (0.7, 3.5, 3.5))
    voxels = 100 + 22 * tissue / tissue.std()
    voxels[(along + 1.9 * outer) ** 2 + (0.6 * across) ** 2 < outer**2] = 15  # lung
    voxels[(along + 0.7 * outer) ** 2 + (across - 1.6 * outer) ** 2 < 7**2] = 195  # aorta
    for name, mask in masks.items():
        voxels[mask] = BRIGHTNESS[name]
    voxels = ndimage.gaussian_filter(voxels, (0, 0.6, 0.6)) * random.uniform(0.8, 1.2)
    voxels = np.abs(voxels + random.normal(0, 9, SHAPE)).astype(np.int16)
    image = Image.from_array(voxels, SPACING_MM)
    return Case(image, masks=masks, label_values=LABEL_VALUES, id=f"heart_{seed:03}")


def _heart_coordinates(random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Return each voxel's millimetres below the base, towards the right ventricle, and across."""
    slices, rows, columns = np.indices(SHAPE)
    depth = (slices - random.integers(1, 3)) * SPACING_MM[0]
    centres = random.uniform(-7, 7, (2, 1, 1, 1)) + random.normal(0, BREATH_SHIFT_MM, (2, SHAPE[0], 1, 1))
    centres = centres + random.normal(0, 0.04, (2, 1, 1, 1)) * depth
    y = (rows - SHAPE[1] / 2) * SPACING_MM[1] - centres[0]
    x = (columns - SHAPE[2] / 2) * SPACING_MM[2] - centres[1]
    bearing = np.pi + random.uniform(-0.9, 0.9)
    along, across = x * np.cos(bearing) + y * np.sin(bearing), y * np.cos(bearing) - x * np.sin(bearing)
    return depth, along + 6, across


def _largest_piece(mask: Bools) -> Bools:
    from scipy import ndimage

    pieces = ndimage.label(mask)[0]
    return pieces == np.bincount(pieces[mask]).argmax()
