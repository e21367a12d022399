"""Rigid realignment of near copies to a small part of a voxel (after Friston et al., Hum Brain Mapp 3, 1995).

Gauss-Newton steps minimise Σ ρ(frame(T p) − f(mean(p))) over the mean's strongest edges p. The contrast map
f is piecewise linear with a gain that slopes across the image, and is fitted along with the rigid map T.
Cauchy's ρ discounts what f cannot explain, such as an organ that enhances. Cubic interpolation matters here:
the blur of linear interpolation draws small turns towards whole voxels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.cohort.centring import rotation_of
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Image
from medmrf.imaging.interpolators import cubic, spline_coefficients
from medmrf.imaging.resample import moved_points
from medmrf.registration.linear.block_matching import rotation_generators
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import finite_kernel


@dataclass(frozen=True)
class RealignmentSettings:
    sigma: float = 0.7  # of the blur, in voxels: it removes aliasing and much of the noise
    edge_share: float = 0.25  # of the voxels, those with the steepest slopes
    most_points: int = 20_000  # more lower the error no further
    knots: int = 6  # of the contrast map
    cauchy_scale: float = 3.5  # median absolute residuals; 95% as efficient as least squares
    most_steps: int = 12
    settled: float = 0.002  # voxels, moved by the last step
    unsettled: float = 0.05  # voxels; a descent that ends with such a step was still on its way
    sure_similarity: float = 0.9  # below this, a descent may have found the wrong minimum
    damping: float = 1e-6  # holds still what the images leave open, such as the tilt of one slice


class Realigned(NamedTuple):
    affine: Floats  # from the mean's world to the frame's
    similarity: float  # the correlation of the frame with the mapped mean
    is_sure: bool


def realign(
    mean: Image,
    frame: Image,
    start: Floats,
    resolution: float | None = None,
    settings: RealignmentSettings = RealignmentSettings(),
) -> Realigned:
    """Refine `start`. A coarser `resolution` than the finest voxel's reaches further, and less exactly."""
    grid, ndim = mean.grid, mean.ndim
    resolution = resolution or float(grid.spacing.min())
    sigmas = settings.sigma * resolution / grid.spacing
    points, values, slopes = _edges(Image(smooth(mean.channel(0).voxels, sigmas), grid), settings)
    spline = spline_coefficients(Image(smooth(frame.channel(0).voxels, sigmas), frame.grid)).voxels
    centre = points.mean(axis=0)
    radius = math.sqrt(points.var(axis=0).sum())
    arms, turns = (points - centre) / radius, np.array(rotation_generators(ndim))
    # How each value changes with each turn and shift, in world units at the typical radius.
    motions = np.concatenate([np.einsum("tij,nj,ni->tn", turns, arms, slopes), slopes.T])
    knots = np.linspace(values.min(), values.max() + 1e-9, settings.knots)
    hats = np.array([np.interp(values, knots, unit) for unit in np.eye(settings.knots)])
    contrast = np.concatenate([hats, arms.T * values / np.abs(knots).max()])
    piece = np.searchsorted(knots[1:-1], values)

    affine, weights, mapped = start, np.ones(len(points)), None
    for _ in range(settings.most_steps):
        indices = moved_points(np.linalg.inv(frame.grid.affine) @ affine, points)
        found = cubic(spline, indices).astype(float)
        # What lies in the outer half of an edge voxel is partly made up, so it fades out.
        inside = np.minimum(indices, np.array(frame.grid.shape) - 1 - indices).min(axis=1)
        presence = np.clip(2 * inside + 1, 0, 1)
        if mapped is None:
            mapped = _least_squares(contrast, found, presence, settings.damping)
        residuals = found - np.einsum("c,cn->n", mapped, contrast)
        scale = settings.cauchy_scale * np.median(np.abs(residuals)) + 1e-30
        weights = presence / (1 + (residuals / scale) ** 2)
        gains = (np.diff(mapped[: settings.knots]) / np.diff(knots))[piece]
        solved = _least_squares(np.concatenate([gains * motions, contrast]), found, weights, settings.damping)
        step, mapped = solved[: len(motions)], solved[len(motions) :]
        moved = np.eye(ndim + 1)
        moved[:-1, :-1] += np.einsum("t,tij->ij", step[:-ndim], turns) / radius
        moved[:-1, -1] = centre + step[-ndim:] - moved[:-1, :-1] @ centre
        affine = affine @ np.linalg.inv(rotation_of(moved, centre))
        if (moved_by := np.abs(step).max() / resolution) < settings.settled:
            break
    spread = found - np.average(found, weights=presence + 1e-30)
    unexplained = (presence * residuals**2).sum() / max((presence * spread**2).sum(), 1e-30)
    similarity = math.sqrt(max(1 - unexplained, 0)) if presence.mean() > 0.5 else 0.0
    return Realigned(
        affine, similarity, similarity > settings.sure_similarity and moved_by < settings.unsettled
    )


def _edges(image: Image, settings: RealignmentSettings) -> tuple[Floats, Floats, Floats]:
    """Return world points on the strongest edges, with the values and the world gradients there."""
    voxels = image.voxels
    steps = np.array(
        [np.gradient(voxels, axis=a) if n > 1 else 0 * voxels for a, n in enumerate(voxels.shape)]
    )
    steps = steps.reshape(image.ndim, -1)
    strength = np.einsum("an,a->n", steps**2, np.float32(image.grid.spacing**-2.0))
    chosen = np.flatnonzero(strength >= np.quantile(strength[::7], 1 - settings.edge_share))
    chosen = chosen[:: math.ceil(len(chosen) / settings.most_points)]
    slopes = np.einsum("an,aw->nw", steps[:, chosen], np.linalg.inv(image.grid.affine[:-1, :-1]))
    points = image.grid.to_world(np.column_stack(np.unravel_index(chosen, voxels.shape)))
    return np.ascontiguousarray(points), voxels.ravel()[chosen].astype(float), slopes


def _least_squares(columns: Floats, wanted: Floats, weights: Floats, damping: float) -> Floats:
    normal = np.empty((len(columns) + 1,) * 2)
    _weighted_products(np.concatenate([columns, wanted[None]]), weights, normal)
    ridge = np.diag(damping * normal.diagonal()[:-1] + 1e-30)
    return np.linalg.solve(normal[:-1, :-1] + ridge, normal[:-1, -1])


@finite_kernel
def _weighted_products(rows: Floats, weights: Floats, products: Floats) -> None:
    """BLAS would round differently on another number of threads."""
    for a in range(len(rows)):
        weighted = rows[a] * weights
        for b in range(a + 1):
            total = 0.0
            for i in range(len(weighted)):
                total += weighted[i] * rows[b, i]
            products[a, b] = products[b, a] = total
