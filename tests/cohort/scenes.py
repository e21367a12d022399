"""Small cohorts and series whose right answers are known."""

import numpy as np
from scipy import ndimage

from medmrf import Case, Image


def texture(shape, seed=0):
    """Smooth blobs on a plain ground, so that registration has edges everywhere inside."""
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    places = np.moveaxis(np.indices(shape), 0, -1) / (np.array(shape) - 1) - 0.5
    body = ndimage.gaussian_filter(1.0 * (np.linalg.norm(places, axis=-1) < 0.34), 1)
    return (body * (100 + 25 * blobs / blobs.std())).astype(np.float32)


def moved(voxels, scale=1.0, degrees=0.0, shift=0.0, order=3):
    """Enlarge about the centre, turn from the last axis (x) towards the one before it (y), then shift."""
    angle, linear = np.radians(degrees), np.eye(voxels.ndim)
    linear[-2:, -2:] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    back, centre = np.linalg.inv(scale * linear), (np.array(voxels.shape) - 1) / 2
    return ndimage.affine_transform(
        voxels, back, centre - back @ (centre + shift), order=order, mode="nearest"
    )


def scaled_cohort(scales, shape=(56, 60), spacing_mm=2.0):
    """One anatomy in several sizes, each with a mask of its middle."""
    voxels = texture(shape)
    places = np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2
    return [
        Case(
            Image.from_array(moved(voxels, scale), spacing_mm),
            masks={"core": np.linalg.norm(places, axis=-1) < 9 * scale},
            id=f"c{number}",
        )
        for number, scale in enumerate(scales)
    ]
