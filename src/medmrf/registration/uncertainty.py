"""How far each place of a result may be from the truth."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid, Image, cell_affine
from medmrf.imaging.resample import interpolate_affine, moved_points, resample
from medmrf.imaging.similarities.correlation import LEAST_MASS, LocalCorrelation
from medmrf.registration.discrete.lattice import Search
from medmrf.registration.fields.conversion import Halfway, field_through
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads

CELL_VOXELS = 2  # the side of `LocalCorrelation`'s cells
# The way to the halfway space is solved for at points this many working voxels apart.
STEP_VOXELS = 5


@dataclass(frozen=True)
class UncertaintySettings:
    # The shares of three deviations that the finer levels leave as error.
    spread: float = 0.08
    way: float = 0.08
    disagreement: float = 0.4
    slip: float = 3.0  # working voxels between a matched structure and the voxel that it moves
    heeds_edges: bool = True  # False saves a tenth of the time, and gives a smoother and poorer map
    # The windows that price a shift of one voxel are narrow, and heed only clear edges.
    overlaps: tuple[float, float] = (0.3, 0.01)  # in pictures, where few pixels match by chance, and volumes
    epsilon: float = 1.0
    temperature: float = 0.01  # a shift that costs this much more is e times less likely
    least_ambiguity: float = 0.02  # however clear a match is
    usual_ambiguity: float = 0.4  # which leaves the variance as it is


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

    Four variances add up: the spread of the min-marginals, the disagreement between the two directions, the
    way from the discrete answer to the final one, and the strain, since where the motion varies quickly a
    small slip in place is a large one in motion. A firm spline follows no single structure, and cannot slip.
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
        total *= (settings.least_ambiguity + ambiguity(pair, spline, settings)) / settings.usual_ambiguity
    coarse = field_grid(grid, (cell / 2 if heeds_edges else cell) * halfway.voxel_length)
    cells = Image(total, Grid(shape, halfway.to_world @ to_voxels))
    return _on_fixed(cells, halfway, coarse)


def _on_fixed(variances: Image, halfway: Halfway, grid: Grid) -> Image:
    """Carry variances from the halfway space to the fixed image, as deviations in world units."""

    def to_halfway(points: Floats) -> Floats:
        return moved_points(halfway.to_world, halfway.places(points))

    field = field_through(to_halfway, np.eye(grid.ndim + 1), grid, STEP_VOXELS * halfway.voxel_length)
    deviations = np.sqrt(resample(variances, grid, antialias=False, through=field).voxels)
    return Image(
        deviations * np.float32(halfway.voxel_length), Grid(grid.shape, grid.affine, grid.has_spacing)
    )


def ambiguity(pair: Pair, spline: Spline, settings: UncertaintySettings) -> Floats:
    """Return each cell's chance, by the images alone, that its true match lies a voxel away."""
    level = Level(pair, 1, spline.affine)
    (fixed, moving), weights = level.warp(spline, 1), level.weights(spline)
    gains = sum(_gains(fixed[n], moving[n], weights, settings) for n in range(pair.image_channels))
    odds = np.exp(np.clip(gains / (pair.image_channels * settings.temperature), -20, 20)).sum(axis=0)
    return odds / (1 + odds)


def _gains(fixed: Floats, moving: Floats, weights: Floats, settings: UncertaintySettings) -> Floats:
    """Return what each shift saves each cell, as a mean over shifting either of the padded images."""

    def shifted(voxels: Floats, shift: Ints) -> Floats:
        return np.ascontiguousarray(voxels[*map(slice, 1 + shift, 1 + shift + weights.shape)])

    def cost_of(shift: Ints) -> Floats:
        forwards = measure.window_costs(one, shifted(moving, shift))[0]
        return (forwards + measure.window_costs(shifted(fixed, -shift), other)[0]) / 2

    steps = np.eye(weights.ndim, dtype=int)
    one, other = (shifted(each, 0 * steps[0]) for each in (fixed, moving))
    measure = LocalCorrelation(one, other, weights, 0, settings.overlaps[weights.ndim - 2], settings.epsilon)
    costs = np.stack(list(map_in_threads(cost_of, [*steps, *-steps])))
    return (measure.window_costs(one, other)[0] - costs) / np.maximum(measure.mass, LEAST_MASS)
