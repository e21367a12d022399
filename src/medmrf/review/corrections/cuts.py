"""Clicks, strokes and drags as the unary costs of a binary MRF, solved by a graph cut in a window.

Each voxel of a losing label either stays (y = 0) or joins the gaining label (y = 1):

    E(y) = -Σ gain(x) y(x) + smoothness · Σ contrast(x, x') [y(x) ≠ y(x')]

The user's voxels must join, and only what is connected to them does. So an edit adds no stray island, and
never takes from the side that it adds to. Boykov and Jolly, ICCV 2001.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Image
from medmrf.imaging.resample import resample
from medmrf.mrf.grids import Lattice
from medmrf.review.corrections.windows import Window, thick_axis, voxels_along
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.solvers.graphcut.maxflow import max_flow

# No step between thick slices is shorter than a path within one, once it is this many times as long.
SLICES_APART = 1e4


@dataclass(frozen=True)
class CutSettings:
    """A voxel as far from the boundary as the click has a gain of -1. Tuned on simulated clicks."""

    # The boundary may move this many times as far as the click, which marks the middle of an error.
    overshoot: float = 2.35
    # A drag says just where the boundary belongs, so its shape counts this many times a click's.
    firmness: float = 3.0
    # To each side the move fades over `spread` times the click's distance, plus `least_spread` radii of the
    # structure. The distance counts up to `most_spread` radii, so that a far click adds a spur and no lobe.
    spread: float = 1.0
    least_spread: float = 0.33
    most_spread: float = 0.3
    # The gain for each unit of the model's log-odds beyond those at the click, which count up to a bound.
    evidence: float = 0.16
    surest_log_odds: float = 13.0
    # The loss for each deviation of the window's values by which a voxel differs from the click.
    likeness: float = 0.22
    # The cost of a boundary between two like neighbours.
    smoothness: float = 0.16
    # The loss where the boundary faces away from the click, as on the other side of a thin structure.
    far_side: float = 1.4
    # A click is in the middle of a piece at this share of its depth, and near the structure's end within
    # this share of its thick slices.
    middle: float = 0.8
    end_share: float = 0.33
    # A slice that is copied from its neighbour loses this, as organs taper, and leans more on the image.
    shrinkage: float = 0.1
    copy_likeness: float = 0.5
    # The radii in voxels at which a stroke's surroundings are sought, each with the least contrast there, in
    # the ring's median deviations. A wide ring asks for more, since a mistake there takes in much.
    rings: tuple[tuple[float, float], ...] = ((5, 1.5), (10, 3.0), (20, 5.0), (40, 8.0))
    # What fills more of its ring than this has leaked.
    most_ring_share: float = 0.15
    # What stands out this many times as much as the seeds is something else.
    most_likeness: float = 3.0
    # Beyond this many radii from the structure, a click starts a piece of its own.
    farthest: float = 3.0
    # A wall lines a cavity if it holds this share of its rim.
    lined_share: float = 0.6
    # A larger window is solved on every second voxel, or third, so that a cut stays quick.
    most_cells: int = 40_000


class Scene(NamedTuple):
    """What a cut sees. `log_odds` are the model's, by label. `held` are voxels that earlier clicks decided.

    `radius` is that of a ball as large as the structure, in world units.
    """

    image: Image
    labels: Array
    log_odds: Mapping[int, Image]
    held: Ints
    radius: float
    settings: CutSettings


class Cut(NamedTuple):
    """The cells of a window that join the gaining label, and those that had it."""

    window: Window
    joining: Bools
    gained: Bools


def shift_boundary(scene: Scene, seeds: Ints, anchor: Ints, beyond: Ints | None = None) -> Cut:
    """Move the boundary of the label at `anchor` past the seeds, by less and less to each side.

    A drag gives the voxels `beyond` its end, at which the boundary must stop.
    """
    grid, settings = scene.image.grid, scene.settings
    gaining, to_anchor = scene.labels[tuple(anchor)], np.linalg.norm((seeds - anchor) * grid.spacing, axis=1)
    depth = (to_anchor.min() if beyond is None else to_anchor.max()) - grid.spacing.min() / 2
    spread = (
        settings.spread * min(depth, settings.most_spread * scene.radius)
        + settings.least_spread * scene.radius
    )
    window = Window.around(np.vstack([seeds, anchor]), 2.2 * spread, grid, settings.most_cells)
    problem = _Problem(scene, window, seeds, gaining)
    problem.is_gained |= window.marked(anchor[None])
    problem.must |= window.marked(voxels_along(np.array([seeds[to_anchor.argmin()], anchor]), grid.shape))
    if beyond is not None:
        problem.is_free &= ~window.marked(beyond)

    spacing, is_thick = window.grid.spacing, np.arange(grid.ndim) == thick_axis(grid)
    within_slices = np.where(is_thick, SLICES_APART, 1) * spacing
    distances, feet = ndimage.distance_transform_edt(~problem.is_gained, within_slices, return_indices=True)
    normals = (
        np.moveaxis(np.indices(distances.shape) - feet, 0, -1) * within_slices / (distances[..., None] + 1e-9)
    )
    distances = np.maximum(distances - spacing.min() / 2, spacing.min() / 2)
    leading = window.marked(seeds if beyond is None else seeds[[to_anchor.argmax()]])
    away, nearest = ndimage.distance_transform_edt(~leading, spacing, return_indices=True)
    at_seed, nearness = tuple(nearest), np.exp(-0.5 * (away / spread) ** 2)
    moves = distances / distances[at_seed]
    gains = (
        settings.overshoot * nearness - moves
        if beyond is None
        else settings.firmness * (1.05 * nearness - moves)
    )
    # The other side of a thin structure is near too, but faces away.
    gains += (
        settings.far_side
        * (1 if beyond is None else settings.firmness)
        * np.minimum((normals * normals[at_seed]).sum(axis=-1), 0)
    )
    evidence = problem.evidence()
    gains += settings.evidence * nearness * (evidence - evidence[at_seed])
    gains -= settings.likeness * _norms(problem.values - problem.values[at_seed])
    return problem.solved(gains)


def copy_slice(scene: Scene, seeds: Ints, anchor: Ints, axis: int) -> Cut:
    """Carry a structure from the thick slice of `anchor` to that of the seeds, and fit it to the image."""
    grid, settings = scene.image.grid, scene.settings
    window = Window.around(np.vstack([seeds, anchor]), 2 * scene.radius, grid, settings.most_cells)
    problem = _Problem(scene, window, seeds, scene.labels[tuple(anchor)])
    own, other = window.cells_of(np.array([seeds[0], anchor]))[:, axis]
    template, spacing = problem.is_gained.take(other, axis), np.delete(window.grid.spacing, axis)
    depths = ndimage.distance_transform_edt(template, spacing) - ndimage.distance_transform_edt(
        ~template, spacing
    )
    evidence = problem.evidence()
    away = ndimage.distance_transform_edt(~problem.must.take(own, axis), spacing)
    depths = np.maximum(depths, settings.least_spread * scene.radius - away)
    gains = np.expand_dims(depths / max(depths.max(), spacing.min()), axis) - settings.shrinkage
    gains = (
        gains + settings.evidence * (evidence - evidence[problem.must].mean()) + settings.copy_likeness / 2
    )
    gains -= settings.copy_likeness * _norms(problem.values - problem.values[problem.must].mean(axis=0))
    problem.is_free &= np.indices(window.grid.shape, sparse=True)[axis] == own
    return problem.solved(gains)


def grow_region(scene: Scene, seeds: Ints, gaining: int) -> Cut:
    """Take in what looks more like the seeds than like their surroundings. No shape is assumed.

    The surroundings are the nearest ring that the seeds stand out from. If there is none, little is taken in.
    """
    grid, settings, dabs = scene.image.grid, scene.settings, []
    for ring_voxels, least_contrast in settings.rings:
        radius = ring_voxels * grid.spacing.min()
        problem = _Problem(scene, Window.around(seeds, 2 * radius, grid, settings.most_cells), seeds, gaining)
        away = ndimage.distance_transform_edt(~problem.must, problem.window.grid.spacing) / radius
        is_ring = (away >= min(1, away.max())) & (away <= 2)
        background = np.median(problem.values[is_ring], axis=0)
        contrast = problem.values[problem.must].mean(axis=0) - background
        # This is 0 for the surroundings, and 1 for the seeds.
        likeness = (problem.values - background) @ contrast / (contrast @ contrast + 1e-12)
        gains = np.clip(np.minimum(2 * likeness - 1, settings.most_likeness - likeness), -1, 1)
        cut = problem.solved(gains - (away / 2) ** 4)
        dabs.append(cut._replace(joining=cut.joining & (away <= 0.5)))
        stands_out = _norms(contrast) > least_contrast * np.median(
            _norms(problem.values[is_ring] - background)
        )
        if stands_out and cut.joining[is_ring].mean() < settings.most_ring_share:
            return cut
    return dabs[0]


class _Problem:
    """A window's labels and image, and which of its cells must, may and may not join."""

    def __init__(self, scene: Scene, window: Window, seeds: Ints, gaining: int) -> None:
        self.scene, self.window, self.gaining = scene, window, gaining
        self.losing = np.setdiff1d(scene.labels[tuple(seeds.T)], gaining)
        labels, spacing = window.cut(scene.labels), window.grid.spacing
        self.is_gained, self.must = labels == gaining, window.marked(seeds)
        self.is_free = np.isin(labels, self.losing) & ~window.marked(scene.held)
        channels = [
            smooth(np.nan_to_num(one), spacing.min() / spacing) for one in window.cut(scene.image.stacked)
        ]
        self.values = np.stack([channel / (channel.std() or 1) for channel in channels], axis=-1)

    def evidence(self) -> Floats:
        """Return the model's log-odds of the gaining label against the losing ones."""
        surest, known = self.scene.settings.surest_log_odds, self.scene.log_odds
        signs = {
            label: 1 if label == self.gaining else -1
            for label in (self.gaining, *self.losing)
            if label in known
        }
        total = np.zeros(self.window.grid.shape, np.float32)
        for label, sign in signs.items():
            seen = resample(known[label], self.window.grid, fill=-surest, antialias=False).voxels
            total += sign * np.clip(seen, -surest, surest) / len(signs)
        return total

    def solved(self, gains: Floats) -> Cut:
        grid, smoothness = self.window.grid, self.scene.settings.smoothness
        # A cell that loses more than its edges could save it never joins, so it needs no node.
        is_free, is_fixed = self.is_free & (gains > -4 * smoothness), self.must | self.is_gained
        nodes = ndimage.maximum_filter(is_free | self.must, 3)
        lattice = Lattice(grid.shape, nodes, connectivity=2, spacing=grid.spacing)
        gains = lattice.to_nodes(np.where(is_fixed, np.inf, np.where(is_free, gains, -np.inf)))
        # A voxel has twice the neighbours of a pixel, unless slices are thick.
        weights = (
            smoothness
            / (2 if grid.ndim == 3 and thick_axis(grid) is None else 1)
            * lattice.contrast_weights(self.values)
        )
        joining = max_flow(lattice.edges, weights, np.maximum(gains, 0), np.maximum(-gains, 0)).source_side
        pieces = ndimage.label(lattice.to_array(joining, False) & ~self.is_gained, np.ones((3,) * grid.ndim))[
            0
        ]
        return Cut(self.window, np.isin(pieces, pieces[self.must & ~self.is_gained]), self.is_gained)


def _norms(values: Floats) -> Floats:
    return np.sqrt(np.square(values).mean(axis=-1))
