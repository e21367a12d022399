"""How far each place of a result may be from the truth."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from medmrf.imaging.filters import filter_axis, smooth
from medmrf.imaging.image import Grid, Image, cell_affine
from medmrf.imaging.resample import interpolate_affine, moved_points, resample
from medmrf.imaging.similarities.precision import AlignedImages, remaining_share
from medmrf.registration.discrete.lattice import Search
from medmrf.registration.fields.conversion import Halfway, field_through
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Floats

CELL_VOXELS = 2  # the side of `LocalCorrelation`'s cells
# The way to the halfway space is solved for at points this many working voxels apart.
STEP_VOXELS = 5
LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class UncertaintySettings:
    """Pairs of values are for pictures, where few pixels match by chance, and for volumes."""

    # The shares of four deviations that the finer levels leave as error.
    spread: float = 0.08
    way: float = 0.08
    disagreement: float = 0.3
    bending: float = 0.12
    slip: float = 1.8  # working voxels between a matched structure and the voxel that it moves
    heeds_edges: bool = True  # False saves a tenth of the time, and gives a smoother and poorer map
    overlaps: tuple[float, float] = (0.3, 0.01)  # of the windows that judge the match
    misfit: float = 0.03  # the share of a window's variance that no match explains
    sigmas: tuple[float, float] = (1.2, 0.4)  # cells over which the spline passes information on
    prior_information: float = 0.15  # what plain ground has, in inverse square voxels
    epsilon: float = 1.0  # the price of a shift by one voxel heeds only clear edges
    temperature: float = 0.01  # a shift that costs this much more is e times less likely
    least_ambiguity: float = 0.02  # however clear a match is
    usual_looseness: float = 0.07  # which leaves the variance as it is


def expected_error(
    pair: Pair,
    halfway: Halfway,
    grid: Grid,
    search: Search,
    firmness: float,
    is_linear: bool,
    settings: UncertaintySettings,
) -> Image:
    """Return a deviation in world units, on the fixed image's `grid` or a coarser version of it.

    Five variances add up: the spread of the min-marginals, the disagreement between the two directions, the
    way from the discrete answer to the final one, the bending, since detail too fine for the spline goes with
    the finest that it holds, and the strain, since where the motion varies quickly a small slip in place is
    a large one in motion. A firm spline follows no single structure, and cannot slip.
    The sum then shrinks where the images pin the match down, and grows where they leave it open.
    """
    spline, discrete = halfway.spline, search.spline
    spread = np.trace(search.covariance, axis1=1, axis2=2)
    doubts = settings.spread**2 * spread + (settings.disagreement * search.disagreement) ** 2
    way = (
        (spline.displacements - discrete.respaced(halfway.grid.shape, spline.spacing).displacements) ** 2
    ).sum(0)
    strains = (((derivatives := spline.derivatives()) + derivatives.swapaxes(0, 1)) ** 2).sum(axis=(0, 1)) / 4
    # A rigid or affine result has left the discrete answer aside, and is wrong by all the way to it.
    variances = (1 if is_linear else settings.way**2) * way
    laplacian = sum(filter_axis(spline.displacements, (1, -2, 1), 1 + axis) for axis in range(grid.ndim))
    variances += settings.bending**2 * np.square(laplacian).sum(axis=0)
    variances += (max(1 - firmness, 0) * settings.slip) ** 2 * strains
    # In ultrasound, clear edges are mostly speckle.
    heeds_edges = settings.heeds_edges and not is_linear and not pair.is_ultrasound
    cell = CELL_VOXELS if heeds_edges else spline.spacing
    shape = tuple(-(-size // cell) for size in halfway.grid.shape)
    to_voxels = cell_affine([cell] * grid.ndim)

    def on_cells(values: Floats, spacing: int) -> Floats:
        to_nodes = np.linalg.inv(cell_affine([spacing] * grid.ndim)) @ to_voxels
        return interpolate_affine(np.maximum(values, 0)[None], to_nodes, shape)[0]

    total = on_cells(variances, spline.spacing) + on_cells(doubts.reshape(discrete.counts), discrete.spacing)
    if heeds_edges:
        total *= _looseness(pair, spline, settings) / settings.usual_looseness
    coarse = field_grid(grid, (cell / 2 if heeds_edges else cell) * halfway.voxel_length)
    cells = Image(total, Grid(shape, halfway.to_world @ to_voxels))
    return _on_fixed(cells, halfway, coarse)


def _on_fixed(variances: Image, halfway: Halfway, grid: Grid) -> Image:
    """Carry variances from the halfway space to the fixed image, as deviations in world units."""

    def to_halfway(points: Floats) -> Floats:
        return moved_points(halfway.to_world, halfway.places(points))

    field = field_through(to_halfway, np.eye(grid.ndim + 1), grid, STEP_VOXELS * halfway.voxel_length)
    # Variances span decades, and would smear their peaks if they were interpolated as they are.
    logarithms = variances.with_voxels(np.log(variances.voxels + np.float32(LEAST_VARIANCE)))
    deviations = np.exp(resample(logarithms, grid, antialias=False, through=field).voxels / 2)
    return Image(
        deviations * np.float32(halfway.voxel_length), Grid(grid.shape, grid.affine, grid.has_spacing)
    )


def _looseness(pair: Pair, spline: Spline, settings: UncertaintySettings) -> Floats:
    """Return how much room the images alone leave each cell's match: within a voxel, and a voxel away."""
    level, ndim = Level(pair, 1, spline.affine), len(spline.counts)
    (fixed, moving), weights, count = level.warp(spline, 1), level.weights(spline), pair.image_channels
    overlap, sigma = settings.overlaps[ndim - 2], settings.sigmas[ndim - 2]
    matches = [AlignedImages(fixed[n], moving[n], weights, overlap, settings.epsilon) for n in range(count)]
    information = reduce(np.add, (match.information(settings.misfit) for match in matches)) / count
    gains = reduce(np.add, (match.gains() for match in matches)) / count
    odds = np.exp(np.clip(gains / settings.temperature, -20, 20)).sum(axis=0)
    ambiguity = settings.least_ambiguity + odds / (1 + odds)
    pooled = smooth(information, [0] + [sigma] * ndim)
    return remaining_share(pooled, settings.prior_information) * np.sqrt(ambiguity)
