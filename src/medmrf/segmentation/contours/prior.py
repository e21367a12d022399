"""The 2D prior: place the landmarks of a part model, then fit dense contours to the regions."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from medmrf.imaging.image import Image, apply_affine
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.contours.contour_pass import Contour, ContourPass, Pin, nearest_on_contour
from medmrf.segmentation.contours.masks import masks_of
from medmrf.segmentation.contours.parts import Parts, spans_of, structure_spans
from medmrf.segmentation.contours.poses import Poses
from medmrf.segmentation.contours.search import (
    LandmarkSearch,
    Pinned,
    PixelSearch,
    Placement,
    between_pixels,
    chance_near,
    pinned_in,
)
from medmrf.segmentation.costs import LandmarkCosts, probability
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit
from medmrf.shapes.alignment import scale_of
from medmrf.shapes.boxes import box_around
from medmrf.shapes.geometry import signed_volume, without_loops
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.pieces import expected_dice, log_odds_on
from medmrf.shapes.raster import fill


@dataclass(frozen=True, eq=False)
class ContourPrior:
    """Lengths are in the model's pixels. Structures `are_exclusive` when no training masks overlapped."""

    stored_as: ClassVar[str] = "contours"

    poses: Poses
    parts: Parts
    are_exclusive: bool
    search: LandmarkSearch = LandmarkSearch()
    contour_pass: ContourPass = ContourPass()
    least_pin_reach_px: float = 4.0  # regions are doubted this far from a pin, plus twice its move
    widest_crack_px: float = 4.0  # that touching contours leave, since they are fitted apart
    landmark_tolerance: float = 0.04  # within this share of the whole shape's size, a landmark is right
    near_px: float = 30  # regions further from an outline are something else, which the shape rules out
    absent_overlap: float = 0.3  # the expected Jaccard index below which a structure seems absent,
    empty_overlap: float = 0.1  # and below which its contour gives no mask
    absent_share: float = 0.02  # of its contour's area: an appearance that shows less has not found it

    def __post_init__(self) -> None:
        if self.poses.mean.shape != (sum(self.landmark_counts.values()), 2):
            raise InputError("the model's mean shape and its curves do not fit each other")

    @property
    def landmark_counts(self) -> dict[str, int]:
        return {name: span.stop - span.start for name, span in structure_spans(self.parts.curves).items()}

    @property
    def landmark_unaries(self) -> int:
        return len(self.poses.mean)

    def infer(self, prediction: Prediction, query: Query) -> Fit:
        grid, frame, costs = prediction.image.grid, prediction.frame, prediction.landmarks
        assert costs is not None
        pinned, parts = pinned_in(frame, grid, self.parts, query.pins), self.parts.weighted(query.weights)
        unpinned, placement, stages = self._place(prediction, costs, parts, pinned, query)
        landmarks = between_pixels(parts, costs, placement.positions, pinned)
        tolerance_px = self.landmark_tolerance * np.ptp(self.poses.mean, axis=0).mean()
        confidence = chance_near(costs, landmarks, tolerance_px)
        confidence[list(pinned)] = 1
        pins = {
            node: Pin(position, self.least_pin_reach_px + 2 * math.dist(position, unpinned.positions[node]))
            for node, position in pinned.items()
        }
        known = parts.regions if prediction.log_odds else ()
        log_odds = {name: log_odds_on(prediction.log_odds[name], frame) for name in known}
        meshes, rounds = self._boundaries(landmarks, log_odds, pins, query)
        overlaps = {name: self._expected_jaccard(own, meshes[name]) for name, own in log_odds.items()}

        to_input = np.linalg.inv(grid.affine) @ frame.affine
        meshes = {name: mesh.moved_to(apply_affine(to_input, mesh.vertices)) for name, mesh in meshes.items()}
        areas = {name: abs(signed_volume(mesh)) for name, mesh in meshes.items()}
        held = {name for name, _ in query.pins}
        shown = {
            n: mesh for n, mesh in meshes.items() if n in held or overlaps.get(n, 1) >= self.empty_overlap
        }
        regions = (
            Image(np.array([log_odds[n] for n in shown]), frame, tuple(shown)) if known and shown else None
        )
        masks, found = masks_of(shown, grid, self.are_exclusive, regions, self.widest_crack_px), {}
        for name, span in structure_spans(parts.curves).items():
            found[name] = StructureFit(
                apply_affine(to_input, landmarks[span]),
                confidence[span],
                meshes.get(name),
                masks.get(name),
                expected_overlap=overlaps.get(name),
                is_absent=overlaps.get(name, 1) < self.absent_overlap,
                least_voxels=self.absent_share * areas.get(name, 0),
            )
        measures = {"coarse_misfit": prediction.memo["coarse landmarks"].misfit, "misfit": unpinned.misfit}
        search = stages[-1 if parts is self.parts else -2]
        return Fit(found, search, [*stages, *rounds], measures, self.are_exclusive)

    def _place(
        self, prediction: Prediction, costs: LandmarkCosts, weighted: Parts, pinned: Pinned, query: Query
    ) -> tuple[Placement, Placement, list[Stage]]:
        """Return the landmarks without the pins and with them, and the energies on the way."""
        parts, frame, memo = self.parts, prediction.frame, prediction.memo
        coarse, search = memo["coarse landmarks"], PixelSearch(self.search, costs, frame.shape)
        if "landmarks" not in memo:
            memo["landmarks"] = search.in_windows(parts, coarse.positions)
        placement, search = memo["landmarks"], replace(search, pinned=pinned, method=query.method)
        if pinned:
            coarse = self.search.coarsely(parts, costs, pinned)
        if pinned or query.method:
            placement = search.in_windows(parts, coarse.positions)
        unit = "mm" if prediction.image.grid.has_spacing else "input pixels"
        pixels = f"pixels of {scale_of(frame.affine):.3g} {unit}"
        steps = f"the whole image in steps of {coarse.windows.step.max():g} {pixels}, with loosened springs"
        windows = f"windows of {placement.windows.label_counts.mean():.0f} {pixels} around each landmark"
        stages = [Stage.of("coarse landmarks", coarse.solution, steps)]
        stages.append(Stage.of("landmarks", placement.solution, windows))
        if query.exact:
            placement = search.everywhere(parts, placement.positions)
            covers = f"the whole image: all {frame.shape[1]} × {frame.shape[0]} {pixels}"
            stages.append(Stage.of("exact landmarks", placement.solution, covers))
        if weighted is not parts:
            placement = search.in_windows(weighted, placement.positions)
            stages.append(Stage.of("points", placement.solution, f"{windows}, with weighted springs"))
        return memo["landmarks"], placement, stages

    def _boundaries(
        self, landmarks: Floats, log_odds: dict[str, Floats], pins: dict[int, Pin], query: Query
    ) -> tuple[dict[str, Mesh], list[Stage]]:
        """Return a mesh for each closed structure, and move its landmarks onto it."""
        spans = zip(self.parts.curves, spans_of(self.parts.curves), strict=True)
        closed, contours = [(curve.structure, span) for curve, span in spans if curve.is_closed], []
        for name, span in closed:
            own = [pin for node, pin in pins.items() if span.start <= node < span.stop]
            contours.append(Contour(without_loops(landmarks[span]), name, own, query.weight(name) or 1.0))
        contours, stages = self.contour_pass.fit(contours, log_odds) if log_odds else (contours, [])
        for (_, span), (points, *_) in zip(closed, contours, strict=True):
            landmarks[span] = (
                without_loops(nearest_on_contour(landmarks[span], points)) if log_odds else points
            )
        for node, pin in pins.items():
            landmarks[node] = pin.position
        meshes = {}
        for name in self.parts.regions:
            dense = [contour.points for contour in contours if contour.region == name]
            meshes[name] = Mesh.contours(np.concatenate(dense), list(map(len, dense)))
        return meshes, stages

    def _expected_jaccard(self, log_odds: Floats, mesh: Mesh) -> float:
        corners = np.vstack([mesh.vertices - self.near_px, mesh.vertices + self.near_px])
        box = box_around(corners, log_odds.shape)
        mask = fill(mesh.moved_to(mesh.vertices - [side.start for side in box]), log_odds[box].shape)
        dice = expected_dice(mask, probability(log_odds[box]))
        return dice / (2 - dice)
