"""Landmarks and label maps that guide a registration: checked, and put on the working grids."""

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.imaging.resample import resample
from medmrf.registration.levels.grids import on_grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# Up to this many labels get a channel each. More share them, as random codes that differ in direction.
MOST_LABEL_CHANNELS = 6


def checked_points(fixed: ArrayLike | None, moving: ArrayLike | None, ndim: int) -> Floats | None:
    """Return both images' world points, (2, n, D), less those that either image lacks (NaN)."""
    if fixed is None and moving is None:
        return None
    if fixed is None or moving is None:
        raise InputError("guiding by points needs both fixed_points and moving_points")
    one, other = np.asarray(fixed, float), np.asarray(moving, float)
    if one.shape[1:] != (ndim,) or other.shape[1:] != (ndim,):
        raise InputError(f"guiding points must have shape (n, {ndim}), not {one.shape} and {other.shape}")
    if len(one) != len(other):
        raise InputError(
            f"there are {len(one)} fixed points but {len(other)} moving points; they must match row by row"
        )
    points = np.stack([one, other])
    if not (is_known := np.isfinite(points).all(axis=(0, 2))).any():
        raise InputError("no guiding point is known in both images")
    return points[:, is_known]


def label_channels(
    maps: tuple[Image | None, Image | None], images: list[Grid], grids: tuple[Grid, Grid]
) -> tuple[list[Floats], Floats | None]:
    """Return both label maps as channels on their working grids, and the labels' world centres (2, n, D).

    Only labels that both maps show count.
    """
    if maps[0] is None and maps[1] is None:
        return [np.empty((0, *grid.shape), np.float32) for grid in grids], None
    placed = []
    for labels, own in zip(maps, images, strict=True):
        if not isinstance(labels, Image) or labels.ndim != own.ndim or labels.channel_count > 1:
            raise InputError(
                f"guiding by labels needs both fixed_labels and moving_labels, as {own.ndim}D label maps"
            )
        placed.append(
            labels.voxels
            if labels.grid.matches(own)
            else resample(LabelMap(labels.voxels, labels.grid), own, fill=0).voxels
        )
    shared = np.setdiff1d(np.intersect1d(placed[0], placed[1]), [0])
    if not len(shared):
        raise InputError("the guiding label maps share no label inside their images")
    codes = np.eye(len(shared))
    if len(shared) > MOST_LABEL_CHANNELS:
        codes = np.random.default_rng(0).normal(size=(len(shared), MOST_LABEL_CHANNELS))
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
    channels, centres = [], []
    for voxels, own, grid in zip(placed, images, grids, strict=True):
        where = np.nonzero(np.isin(voxels, shared))
        numbers, coded = np.searchsorted(shared, voxels[where]), np.zeros(own.shape, np.float32)
        centres.append(
            own.to_world(
                np.transpose([np.bincount(numbers, along) / np.bincount(numbers) for along in where])
            )
        )
        channels.append(np.empty((codes.shape[1], *grid.shape), np.float32))
        for channel, code in zip(channels[-1], codes.T, strict=True):
            coded[where] = code[numbers]
            channel[:] = on_grid(Image(coded, own), grid)[0]
    return channels, np.stack(centres)
