"""From the spline on the working grids to a displacement field in the world, and back."""

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.separable import apply_bands, band_of
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.fields.spline import Spline, by_node
from medmrf.runtime.arrays import Floats


def field_of(spline: Spline, fixed: Grid, moving: Grid, grid: Grid) -> Floats:
    """Return the displacement of each voxel of `grid`, whose axes are those of the working grid `fixed`.

    The spline is first smoothed wherever it would fold.
    """
    to_working = np.linalg.inv(fixed.affine) @ grid.affine
    order = np.abs(to_working[:-1, :-1]).argmax(axis=0)
    places = [
        to_working[axis, own] * np.arange(grid.shape[own]) + to_working[axis, -1]
        for own, axis in enumerate(order)
    ]

    def sampled(spline: Spline) -> Floats:
        nodes = by_node(spline.nodes()).astype(float)
        arrivals = apply_affine(moving.affine @ spline.affine, nodes + by_node(spline.displacements))
        coefficients = (arrivals - fixed.to_world(nodes)).reshape(*spline.counts, -1)
        bases = spline.bases([places[own] for own in np.argsort(order)])
        return apply_bands(coefficients.transpose(*order, -1), [band_of(bases[axis]) for axis in order])

    # The working grid is the smaller, and a spline that is safe there is nearly always safe everywhere.
    spline = unfolded(spline, [np.arange(float(size)) for size in fixed.shape])
    field = sampled(spline)
    if jacobian_determinants(field, grid.affine[:-1, :-1]).min() > 0:
        return field
    del field
    return sampled(unfolded(spline, [places[own] for own in np.argsort(order)]))
