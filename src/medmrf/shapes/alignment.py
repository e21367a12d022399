"""Least-squares alignment of corresponding points, in any dimension and never by a reflection.

A pose is a homogeneous matrix, which `imaging.image.apply_affine` applies.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError

# Procrustes analysis ends when the mean moves by this share of its size; a few rounds suffice.
SETTLED = 1e-8
MOST_ROUNDS = 50


def fit_rigid(source: Floats, target: Floats, weights: ArrayLike = 1.0) -> Floats:
    """Return the shift and rotation that take `source` nearest to `target`."""
    return fit_similarity(source, target, weights, scaling=False)


def scale_of(pose: Floats) -> float:
    """Return the factor by which a pose stretches lengths."""
    return abs(float(np.linalg.det(pose[:-1, :-1]))) ** (1 / (len(pose) - 1))


def fit_similarity(source: Floats, target: Floats, weights: ArrayLike = 1.0, scaling: bool = True) -> Floats:
    """Return the shift, rotation and scaling that take `source` nearest to `target` (Umeyama, 1991)."""
    if source.ndim != 2 or source.shape != target.shape:
        raise InputError(f"points of shape {source.shape} cannot be aligned to those of shape {target.shape}")
    shares = np.broadcast_to(np.asarray(weights, float), len(source))
    if (shares < 0).any() or not shares.sum() > 0:
        raise InputError("the weights of an alignment must not be negative, nor all zero")
    counted = shares > 0
    source, target, shares = source[counted], target[counted], shares[counted] / shares.sum()
    source_centre, target_centre = shares @ source, shares @ target
    source, target = source - source_centre, target - target_centre
    left, strengths, right = np.linalg.svd((target.T * shares) @ source)
    signs = np.ones(len(strengths))
    signs[-1] = np.sign(np.linalg.det(left @ right))
    spread = shares @ (source**2).sum(axis=1)
    scale = strengths @ signs / spread if scaling and spread > 0 else 1.0
    pose = np.eye(len(signs) + 1)
    pose[:-1, :-1] = scale * (left * signs) @ right
    pose[:-1, -1] = target_centre - pose[:-1, :-1] @ source_centre
    return pose


@dataclass(frozen=True, eq=False)
class Alignment:
    """Shapes in one frame: `poses[i]` takes shape i to `aligned[i]`, which lies near `mean`."""

    mean: Floats
    aligned: Floats
    poses: Floats


def procrustes(shapes: ArrayLike) -> Alignment:
    """Align shapes (cases, points, D) to their mean by similarities. NaN marks a missing point.

    The mean is centred on the origin, and has the shapes' typical size and orientation.
    """
    shapes = np.asarray(shapes, float)
    known = np.isfinite(shapes).all(axis=-1)
    if shapes.ndim != 3 or not known.any(axis=0).all() or not known.any(axis=1).all():
        raise InputError("to align shapes, each needs a point, and each point must be in some shape")
    centred = shapes - np.nanmean(shapes, axis=1, keepdims=True)
    fullest = known.sum(axis=1).argmax()
    mean = np.where(known[fullest, :, None], centred[fullest], np.nanmean(centred, axis=0))
    for _ in range(MOST_ROUNDS):
        alignment = _aligned_to(mean, shapes, known)
        # Fitted shapes are a little smaller than their target, so the mean is put back in its place.
        average = np.nanmean(alignment.aligned, axis=0)
        previous, mean = mean, apply_affine(fit_similarity(average, mean), average)
        if np.linalg.norm(mean - previous) <= SETTLED * np.linalg.norm(mean):
            break
    # The rotation nearest to the sum of the cases' rotations is the one that takes unit vectors there.
    to_cases = np.linalg.pinv(alignment.poses)
    scales = np.array([scale_of(pose) for pose in to_cases])
    axes = np.vstack([np.eye(shapes.shape[2]), -np.eye(shapes.shape[2])])
    typical = fit_rigid(axes, axes @ to_cases[:, :-1, :-1].sum(axis=0).T)
    return _aligned_to(np.median(scales) * apply_affine(typical, mean - mean.mean(axis=0)), shapes, known)


def _aligned_to(mean: Floats, shapes: Floats, known: Bools) -> Alignment:
    poses = np.array([fit_similarity(shape, mean, has) for shape, has in zip(shapes, known, strict=True)])
    aligned = np.array([apply_affine(pose, shape) for pose, shape in zip(poses, shapes, strict=True)])
    return Alignment(mean, aligned, poses)
