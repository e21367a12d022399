"""How far the result may be from the truth.

Three variances add up at each control point: the spread of its min-marginals, the way from the discrete
answer to the final one, and its strain, since where the motion varies quickly a small slip in place is a
large one in motion. The weights were set on lung CT and on head MR of two contrasts.
"""

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.registration.deformable import Deformer
from medmrf.registration.fields.spline import Spline

# The share of the discrete level's doubt that the finer levels leave, under a supple and a firm polish.
REMAINING_DOUBTS = (0.08, 0.15)
# How far the matched structure may lie from the voxel that it moves. A firm spline follows no
# single structure, so its strain says nothing about its error.
SLIP_VOXELS = 2.0
STRAIN_SIGMA_NODES = 0.5


def uncertainty_of(spline: Spline, deformer: Deformer) -> Image:
    """Return a deviation in world units, on a grid of control points."""
    grid, searched = deformer.fixed.grid, deformer.searched
    assert searched is not None
    # A rigid or affine result has left the discrete answer aside, and is wrong by all the way to it.
    is_linear = spline is not deformer.spline
    spread = np.trace(deformer.covariance_at(spline), axis1=1, axis2=2).reshape(spline.counts)
    way = ((spline.displacements - searched.respaced(grid.shape, spline.spacing).displacements) ** 2).sum(
        axis=0
    )
    slopes = np.array(np.gradient(spline.displacements, spline.spacing, axis=tuple(range(1, grid.ndim + 1))))
    strains = (slopes + slopes.swapaxes(0, 1)) / 2
    remaining = np.interp(deformer.firmness, (0, 1), REMAINING_DOUBTS)
    variances = remaining**2 * spread + (1 if is_linear else remaining**2) * way
    variances += ((1 - deformer.firmness) * SLIP_VOXELS) ** 2 * smooth(
        (strains**2).sum(axis=(0, 1)), STRAIN_SIGMA_NODES
    )
    to_working = np.diag([*[spline.spacing] * grid.ndim, 1.0])
    to_working[:-1, -1] = (spline.spacing - 1) / 2
    deviations = np.sqrt(np.maximum(variances, 0)) * np.float32(grid.spacing[0])
    return Image(deviations, Grid(spline.counts, grid.affine @ to_working, grid.has_spacing))
