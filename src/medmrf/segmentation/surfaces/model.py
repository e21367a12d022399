"""The 3D shape model, and its fit to one volume."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.segmentation.outline import Outline, Stage
from medmrf.segmentation.surfaces.controls import move_controls
from medmrf.segmentation.surfaces.evidence import SUREST_LOG_ODDS, Evidence, LogOdds, probability
from medmrf.segmentation.surfaces.masks import Voxels, decided, posterior, voxels_around
from medmrf.segmentation.surfaces.pins import Pins
from medmrf.segmentation.surfaces.pose import find_pose
from medmrf.segmentation.surfaces.prior import DistancePrior
from medmrf.segmentation.surfaces.refinement import boundary_strengths, refine
from medmrf.segmentation.surfaces.regions import RegionStatistics
from medmrf.segmentation.surfaces.review import absent_structures, agreements, review_reasons
from medmrf.segmentation.surfaces.slices import SliceShifts, patched
from medmrf.segmentation.surfaces.template import Template
from medmrf.segmentation.surfaces.topology import mended
from medmrf.solvers.run import Method

DataTerm = Literal["network", "regions"]


@dataclass(frozen=True, eq=False)
class _Surfaces:
    """Fitted vertices in the world, what is known of the control points, and the energies on the way."""

    vertices: Floats
    confidences: Floats
    strains: Floats
    rounds: list[Stage]
    passes: list[Stage]


@dataclass(frozen=True, eq=False)
class SurfaceModel:
    """What is known of the structures' shapes.

    `rotations` are the template's in the training cases. `volume_ranges` gives each structure's least and
    greatest volume in mm³. Structures `are_exclusive` when no training masks overlapped.
    """

    template: Template
    prior: DistancePrior
    regions: RegionStatistics
    rotations: Floats
    volume_ranges: Floats
    piece_counts: tuple[int, ...]
    are_exclusive: bool
    label_values: dict[str, int]

    @property
    def structures(self) -> tuple[str, ...]:
        return self.template.structures

    def fit(
        self,
        image: Image,
        log_odds: Floats,
        log_odds_grid: Grid,
        *,
        data_term: DataTerm = "network",
        pins: Mapping[tuple[str, int], Floats] | None = None,
        method: Method | str | None = None,
    ) -> Outline:
        """Outline the structures, given each one's log-odds (structures, *log_odds_grid.shape).

        With the data term "regions", the log-odds give only the starting pose and the confidence.
        `pins`, already checked, holds landmarks at array indices. `method` solves for the control points.
        """
        template, held = self.template, self._pins(pins or {}, image.grid)
        surfaces = self._surfaces(image, log_odds, log_odds_grid, data_term, held, method)
        voxels = voxels_around(
            template, surfaces.vertices, LogOdds.rimmed(log_odds, log_odds_grid), image.grid
        )
        is_absent = absent_structures(voxels, self.volume_ranges)
        is_absent[template.owners[template.controls[held.controls]]] = False
        shares = posterior(template, voxels, held, heeds_log_odds=data_term == "network")
        shares[is_absent] = 0
        masks = decided(shares, self.are_exclusive)
        masks = mended(masks, template, surfaces.vertices, voxels, self.piece_counts, self.are_exclusive)
        return self._outline(image.grid, surfaces, voxels, masks, is_absent)

    def _surfaces(
        self,
        image: Image,
        log_odds: Floats,
        grid: Grid,
        data_term: DataTerm,
        pins: Pins,
        method: Method | str | None,
    ) -> _Surfaces:
        """Find the pose, move the control points and refine, all in the straightened stack of slices."""
        template = self.template
        shifts = SliceShifts.found_in(probability(log_odds), grid)
        bounded = np.clip(log_odds, -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
        network = LogOdds.rimmed(
            np.array([shifts.straightened(one, grid, -SUREST_LOG_ODDS) for one in bounded]), grid
        )
        pins = Pins(pins.controls, pins.points - shifts.at(pins.points))

        def evidence_near(vertices: Floats) -> Evidence:
            if data_term == "network":
                return network
            straight = Image(shifts.straightened(image.voxels, image.grid), image.grid)
            return self.regions.read(straight, template, vertices)

        pose = find_pose(template, network, self.rotations, pins)
        vertices = apply_affine(pose, template.vertices)
        network = patched(network, template.meshes(vertices).values())
        evidence = evidence_near(vertices)
        vertices, rounds = move_controls(template, self.prior, evidence, pose, pins, method)
        evidence = evidence_near(vertices)
        vertices, passes = refine(template, evidence, vertices, pins)
        confidences = boundary_strengths(template, evidence, vertices)[template.controls]
        confidences[pins.controls] = 1
        strains = self.prior.strains(vertices[template.controls])
        return _Surfaces(vertices + shifts.at(vertices), confidences, strains, rounds, passes)

    def _pins(self, pins: Mapping[tuple[str, int], Floats], grid: Grid) -> Pins:
        owners = self.template.owners[self.template.controls]
        controls = [np.flatnonzero(owners == self.structures.index(name))[index] for name, index in pins]
        return Pins(np.array(controls, int), grid.to_world(np.reshape(list(pins.values()), (-1, 3))))

    def _outline(
        self, grid: Grid, surfaces: _Surfaces, voxels: Voxels, masks: Bools, is_absent: Bools
    ) -> Outline:
        template = self.template
        whole = np.zeros((len(masks), *grid.shape), bool)
        whole[:, *voxels.box] = masks
        indices, owners = grid.to_index(surfaces.vertices), template.owners[template.controls]
        confidences = surfaces.confidences * ~is_absent[owners]
        agreement = agreements(masks, voxels)
        volumes = masks.sum(axis=(1, 2, 3)) * grid.voxel_size
        meshes = zip(template.meshes(indices).items(), is_absent, strict=True)
        return Outline(
            grid,
            landmarks={
                name: indices[template.controls[owners == own]] for own, name in enumerate(self.structures)
            },
            landmark_confidence={
                name: confidences[owners == own] for own, name in enumerate(self.structures)
            },
            meshes={name: mesh for (name, mesh), absent in meshes if not absent},
            masks=dict(zip(self.structures, whole, strict=True)),
            search=surfaces.rounds[-1],
            stages=(*surfaces.rounds, *surfaces.passes),
            confidence=float(agreement.mean()),
            review_reasons=review_reasons(
                template, is_absent, agreement, volumes, self.volume_ranges, surfaces.strains
            ),
            label_values=self.label_values,
        )
