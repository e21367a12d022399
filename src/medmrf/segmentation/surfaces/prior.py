"""The 3D prior: a template of closed surfaces, fitted to one volume."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.segmentation.costs import probability
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit
from medmrf.segmentation.surfaces.fitting.controls import ControlSearch
from medmrf.segmentation.surfaces.fitting.data_terms import DataTerm, LogOdds, LogOddsSettings
from medmrf.segmentation.surfaces.fitting.distances import DistancePrior
from medmrf.segmentation.surfaces.fitting.pins import Pins
from medmrf.segmentation.surfaces.fitting.pose import InitialAlignment
from medmrf.segmentation.surfaces.fitting.refinement import Refinement
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.segmentation.surfaces.masks import Band, decided, on_finer_grid
from medmrf.segmentation.surfaces.regions import RegionStatistics
from medmrf.segmentation.surfaces.slices import SliceSettings, SliceShifts, patched
from medmrf.segmentation.surfaces.topology import Topology
from medmrf.shapes.pieces import expected_dice, on_one_grid
from medmrf.solvers.run import Method


@dataclass(frozen=True, eq=False)
class SurfacePrior:
    """What is known of the structures' shapes.

    `rotations` are the template's in the training cases. Structures `are_exclusive` when no training masks
    overlapped. With the `data_term` "regions", the log-odds give only the starting pose and the confidence.
    """

    stored_as: ClassVar[str] = "surfaces"
    landmark_unaries: ClassVar[int] = 0

    template: Template
    distances: DistancePrior
    region_statistics: RegionStatistics
    rotations: Floats
    least_volumes_mm3: Floats
    piece_counts: tuple[int, ...]
    are_exclusive: bool
    data_term: str = "network"
    log_odds: LogOddsSettings = LogOddsSettings()
    slices: SliceSettings = SliceSettings()
    alignment: InitialAlignment = InitialAlignment()
    controls: ControlSearch = ControlSearch()
    refinement: Refinement = Refinement()
    band: Band = Band()
    topology: Topology = Topology()
    pin_reach: float = 0.4  # in radii of the organ: a little more than a control point's cell
    absent_share: float = 0.1  # of its least volume: a surface that encloses less has missed its structure,
    found_share: float = 0.02  # which is absent if the appearance shows less than this anywhere
    most_oversampling: float | None = (
        3.0  # an image with more voxels for each of the log-odds' is masked on those
    )
    faint_log_odds: float = -4.0  # count as none, or a wide background would outweigh a small structure

    @property
    def landmark_counts(self) -> dict[str, int]:
        counts = np.bincount(self.template.owners[self.template.controls])
        return dict(zip(self.template.structures, counts.tolist(), strict=True))

    def infer(self, prediction: Prediction, query: Query) -> Fit:
        template, image, names = self.template, prediction.image, self.template.structures
        owners, key = template.owners[template.controls], f"surfaces of {names[0]}"
        log_odds, seen_on = on_one_grid(prediction.log_odds[name] for name in names)
        held = {(name, index): place for (name, index), place in query.pins.items() if name in names}
        pins = Pins(
            np.array([np.flatnonzero(owners == names.index(name))[index] for name, index in held], int),
            image.grid.to_world(np.reshape(list(held.values()), (-1, 3))),
            self.pin_reach * template.radius,
        )
        memo = {} if held or query.method else prediction.memo
        if key not in memo:
            memo[key] = self._surfaces(image, log_odds, seen_on, pins, query.method)
        vertices, confidences, strains, stages = memo[key]

        indices, found = image.grid.to_index(vertices), {}
        least_voxels = self.found_share * self.least_volumes_mm3 / image.grid.voxel_size
        for own, (name, mesh) in enumerate(template.meshes(indices).items()):
            is_own = owners == own
            found[name] = StructureFit(
                indices[template.controls[is_own]],
                confidences[is_own],
                mesh,
                strain=strains[is_own].mean(),
                least_voxels=least_voxels[own],
            )
        if held or any(map(query.weight, names)):
            weights = [query.weight(name) or 1.0 for name in names]
            rimmed = LogOdds.rimmed(log_odds, seen_on, self.log_odds)
            found = self._with_masks(found, vertices, rimmed, image.grid, pins, weights)
        return Fit(found, stages[len(self.controls.steps) - 1], stages, are_exclusive=self.are_exclusive)

    def _with_masks(
        self,
        found: dict[str, StructureFit],
        vertices: Floats,
        log_odds: LogOdds,
        grid: Grid,
        pins: Pins,
        weights: list[float],
    ) -> dict[str, StructureFit]:
        template, most = self.template, self.most_oversampling
        working = log_odds.grid if most and log_odds.grid.voxel_size > most * grid.voxel_size else grid
        voxels = self.band.voxels_around(template, vertices, log_odds, working, min(weights))
        seen = (voxels.enclosed & (voxels.log_odds > 0)).sum(axis=(1, 2, 3)) * working.voxel_size
        is_absent = seen < self.absent_share * self.least_volumes_mm3
        is_absent[template.owners[template.controls[pins.controls]]] = False
        shares = self.band.posterior(voxels, pins, weights, self.data_term == "network")
        shares[is_absent] = 0
        box, masks = voxels.box, decided(shares, self.are_exclusive)
        masks = self.topology.mended(masks, voxels, self.piece_counts, self.are_exclusive)
        overlaps = list(map(self._expected_dice, masks, voxels.log_odds))
        if working is not grid:
            box, masks = on_finer_grid(
                masks, shares, voxels.grid, grid, self.piece_counts, self.are_exclusive
            )
        for own, (name, one) in enumerate(found.items()):
            one = replace(one, mask=masks[own], box=box, expected_overlap=overlaps[own])
            found[name] = one.absent() if is_absent[own] else one
        return found

    def _expected_dice(self, mask: Bools, log_odds: Floats) -> float:
        counts = mask | (is_shown := log_odds > self.faint_log_odds)
        return expected_dice(mask[counts], probability(log_odds[counts]) * is_shown[counts])

    def _surfaces(
        self, image: Image, log_odds: Floats, grid: Grid, pins: Pins, method: Method | str | None
    ) -> tuple[Floats, Floats, Floats, list[Stage]]:
        """Find the pose, move the control points and refine, all in the straightened stack of slices.

        Return the vertices in the world, the control points' confidences and strains, and the energies.
        """
        template, surest = self.template, self.log_odds.surest
        shifts = SliceShifts.found_in(probability(log_odds), grid, self.slices)
        straight = [shifts.straightened(one, grid, -surest) for one in np.clip(log_odds, -surest, surest)]
        network = LogOdds.rimmed(np.array(straight), grid, self.log_odds)
        pins = Pins(pins.controls, pins.points - shifts.at(pins.points), pins.reach_mm)

        def data_near(vertices: Floats) -> DataTerm:
            if self.data_term == "network":
                return network
            straight = Image(shifts.straightened(image.grey().voxels, image.grid), image.grid)
            return self.region_statistics.read(straight, template, vertices)

        pose = self.alignment.find_pose(template, network, self.rotations, pins)
        vertices = apply_affine(pose, template.vertices)
        network = patched(network, template.meshes(vertices).values(), self.slices.gap_share)
        data = data_near(vertices)
        vertices, rounds = self.controls.move(template, self.distances, data, pose, pins, method)
        data = data_near(vertices)
        vertices, passes = self.refinement.refine(template, data, vertices, pins)
        confidences = self.refinement.boundary_strengths(template, data, vertices)[template.controls]
        confidences[pins.controls] = 1
        strains = self.distances.strains(vertices[template.controls])
        return vertices + shifts.at(vertices), confidences, strains, rounds + passes
