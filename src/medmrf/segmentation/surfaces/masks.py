"""From fitted surfaces to masks on the image's own grid.

The surfaces decide everything but a band along them. In that band they are a prior for the log-odds,
which hold detail that is finer than a triangle.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import GAUSSIAN_REACH_SIGMAS, smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Bools, Floats, bounding_box
from medmrf.segmentation.costs import probability
from medmrf.segmentation.surfaces.fitting.data_terms import LogOdds
from medmrf.segmentation.surfaces.fitting.pins import Pins
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.shapes.boxes import Box, subgrid, thick_axes
from medmrf.shapes.pieces import box_on, ends_of, largest_pieces, tight_box
from medmrf.shapes.raster import fill


@dataclass(frozen=True, eq=False)
class Voxels:
    """The part of an image around the surfaces: what each encloses, and the log-odds there."""

    template: Template
    vertices: Floats
    box: Box
    grid: Grid
    enclosed: Bools
    log_odds: Floats


@dataclass(frozen=True)
class Band:
    """Lengths are in edges of the surface."""

    sigma: float = 1.5  # the band reaches 2.5 of these deviations to each side,
    edge: float = 0.005  # where the blurred surface is within this much of 0 or 1
    surface_log_odds: float = 1.5  # what being inside the surface is worth in the band,
    fade_sigma: float = 0.3  # faded over this length
    sure_log_odds: float = 6.0  # and where the log-odds are not heeded: as sure as they could have been
    gap_share: float = 0.25  # in a thick slice that confirms less of the surface, the surface decides

    def voxels_around(
        self, template: Template, vertices: Floats, log_odds: LogOdds, grid: Grid, least_weight: float
    ) -> Voxels:
        indices = grid.to_index(vertices)
        margin = 3 * self._sigma(least_weight) * template.edge_lengths.max() / grid.spacing + 1
        first = np.clip(np.ceil(indices.min(axis=0) - margin), 0, np.subtract(grid.shape, 1)).astype(int)
        last = np.clip(np.ceil(indices.max(axis=0) + margin), first + 1, grid.shape).astype(int)
        part = subgrid(grid, first, last)
        enclosed = np.array([fill(mesh, part.shape) for mesh in template.meshes(indices - first).values()])
        values = Image(log_odds.values, log_odds.grid, tuple(template.structures))
        seen = resample(values, part, antialias=False).stacked
        return Voxels(template, vertices, tuple(map(slice, first, last)), part, enclosed, seen)

    def posterior(self, voxels: Voxels, pins: Pins, weights: Sequence[float], heeds_log_odds: bool) -> Floats:
        """Return the probability of each structure at each voxel."""
        shares = np.zeros(voxels.enclosed.shape, np.float32)
        lengths = voxels.template.edge_lengths[voxels.template.starts[:-1]]
        for number, own in enumerate(weights):
            edge = lengths[number] / voxels.grid.spacing
            reach = np.ceil(GAUSSIAN_REACH_SIGMAS * max(self._sigma(own), self.fade_sigma) * edge).astype(int)
            # Beyond its own band a structure has no share.
            if not (box := bounding_box(voxels.enclosed[number], reach + 1)):
                continue
            enclosed, log_odds = voxels.enclosed[number][box], voxels.log_odds[number][box]
            band = smooth(enclosed, self._sigma(own) * edge)
            shares[number][box] = is_core = band > 1 - self.edge
            is_open = (band > self.edge) & ~is_core
            is_heeded = np.broadcast_to(~self._gaps(enclosed, log_odds, voxels.grid), band.shape)[is_open]
            trust: Floats = np.float32(heeds_log_odds) * is_heeded
            if len(pins.points):
                trust = trust * pins.trust(voxels.grid.to_world(np.argwhere(is_open) + ends_of(box)[0]))
            weight = self.sure_log_odds + trust * (own * self.surface_log_odds - self.sure_log_odds)
            side = 2 * smooth(enclosed, self.fade_sigma * edge)[is_open] - 1
            shares[number][box][is_open] = probability(trust * log_odds[is_open] + weight * side)
        return shares

    def _sigma(self, weight: float) -> float:
        """A lighter prior leaves a wider band to the log-odds."""
        return self.sigma / min(weight, 1) ** 0.5

    def _gaps(self, enclosed: Bools, log_odds: Floats, grid: Grid) -> Bools:
        """Mark the thick slices where the evidence fails, between others where it holds."""
        gaps = np.zeros((1, 1, 1), bool)
        for axis in np.flatnonzero(thick_axes(grid) & (self.gap_share > 0)):
            others = tuple({0, 1, 2} - {axis})
            confirmed = (enclosed & (log_odds > 0)).sum(axis=others, keepdims=True)
            holds = confirmed > self.gap_share * enclosed.sum(axis=others, keepdims=True)
            so_far = holds.cumsum(axis=axis)
            gaps = gaps | (~holds & (so_far > 0) & (so_far < holds.sum()))
        return gaps


def decided(shares: Floats, are_exclusive: bool) -> Bools:
    """Return masks. Exclusive structures pool their shares against the background, which leaves no cracks."""
    if not are_exclusive:
        return shares > 0.5
    masks, claimed = np.zeros(shares.shape, bool), np.nonzero(shares.sum(axis=0) > 0.5)
    masks[np.argmax([own[claimed] for own in shares], axis=0), *claimed] = True
    return masks


def on_finer_grid(
    masks: Bools, shares: Floats, coarse: Grid, grid: Grid, piece_counts: Sequence[int], are_exclusive: bool
) -> tuple[Box, Bools]:
    """Carry masks to a box of a much finer grid. Their `shares` place the boundary between the voxels."""
    box = tight_box(masks.max(axis=0), 2)
    box = box if box[0].stop else (slice(0, 1),) * 3
    masks, shares = masks[:, *box], np.clip(shares[:, *box], 0.002, 0.998)
    shares = np.where(masks, np.maximum(shares, 0.6), np.where(shares > 0.5, 0.1, shares))
    part = subgrid(coarse, *ends_of(box))
    fine = subgrid(grid, *ends_of(box := box_on(grid, part)))
    found = np.array(
        [resample(Image(np.log(own / (1 - own)), part), fine, antialias=False).voxels for own in shares]
    )
    masks = found > 0 if len(found) == 1 else decided(probability(found), are_exclusive)
    return box, np.array(list(map(largest_pieces, masks, piece_counts)))
