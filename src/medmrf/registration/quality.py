"""How far a result may be from the truth, and when a person should look at it."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.registration.discrete.lattice import Search
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Side
from medmrf.registration.linear.initial_alignment import edge_agreement
from medmrf.runtime.errors import InputError


@dataclass(frozen=True)
class QualitySettings:
    least_agreement: float = 0.25  # once aligned, unrelated images reached 0.17, and related ones 0.36
    voxels_a_sample: int = 10  # the edges of fewer voxels agree by chance
    most_distortion: float = 2.0  # no body is this many times as stretched along one axis as along another
    remaining: tuple[float, float] = (
        0.08,
        0.15,
    )  # share of the discrete spread left, in one modality and two
    slip: float = 2.0  # working voxels between a matched structure and the voxel that it moves


def review_reasons(
    fixed: Side, moving: Side, spline: Spline, is_aligned: bool, settings: QualitySettings
) -> list[str]:
    """Judge the linear alignment: a deformation can make even unrelated images look alike."""
    agreement, overlap = edge_agreement(Level(fixed, moving, fixed.coarsest, spline.affine), spline)
    if overlap == 0:
        remedy = "check their spacings and masks" if is_aligned else "align them first, or give a start"
        raise InputError(f"the images do not overlap; {remedy}")
    reasons = []
    if agreement < max(settings.least_agreement, (settings.voxels_a_sample / overlap) ** 0.5):
        reasons.append(
            f"the images may share no anatomy: once aligned, their edges correlate by {agreement:.2f}"
        )
    linear = moving.grid.affine @ spline.affine @ np.linalg.inv(fixed.grid.affine)
    if (distortion := np.linalg.cond(linear[:-1, :-1])) > settings.most_distortion:
        reasons.append(f"the alignment stretches one direction {distortion:.1f} times as much as another")
    return reasons


def expected_error(
    grid: Grid, spline: Spline, search: Search, mixed: float, is_linear: bool, settings: QualitySettings
) -> Image:
    """Return a deviation in world units, on the control points.

    Three variances add up: the spread of the min-marginals, the way from the discrete answer to the final
    one, and the strain, since where the motion varies quickly a small slip in place is a large one in motion.
    """
    spread = np.trace(search.covariance_at(spline), axis1=1, axis2=2).reshape(spline.counts)
    way = (
        (spline.displacements - search.spline.respaced(grid.shape, spline.spacing).displacements) ** 2
    ).sum(0)
    gradient = np.array(
        np.gradient(spline.displacements, spline.spacing, axis=tuple(range(1, grid.ndim + 1)))
    )
    strains = (gradient + gradient.swapaxes(0, 1)) / 2
    remaining = np.interp(mixed, (0, 1), settings.remaining)
    # A rigid or affine result has left the discrete answer aside, and is wrong by all the way to it.
    variances = remaining**2 * spread + (1 if is_linear else remaining**2) * way
    variances += ((1 - mixed) * settings.slip) ** 2 * smooth((strains**2).sum(axis=(0, 1)), 0.5)
    to_working = np.diag([*[spline.spacing] * grid.ndim, 1.0])
    to_working[:-1, -1] = (spline.spacing - 1) / 2
    deviations = np.sqrt(np.maximum(variances, 0)) * np.float32(grid.spacing[0])
    return Image(deviations, Grid(spline.counts, grid.affine @ to_working, grid.has_spacing))
