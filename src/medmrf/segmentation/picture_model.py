"""The 2D model: find the pose, place the landmarks, then fit dense contours."""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation import review
from medmrf.segmentation.appearance.protocol import Appearance, Evidence, Limits
from medmrf.segmentation.contours import search
from medmrf.segmentation.contours.contour_pass import Contour, Pin, fit_contours, nearest_on_contour
from medmrf.segmentation.contours.masks import masks_of
from medmrf.segmentation.contours.parts import Parts, spans_of, structure_spans
from medmrf.segmentation.contours.poses import SCALE_STEP, Poses, frame_of, pose_change, turned_and_scaled
from medmrf.segmentation.model import Model, Pins
from medmrf.segmentation.outline import Outline, Stage
from medmrf.segmentation.views import prepare, view_of
from medmrf.shapes.alignment import scale_of
from medmrf.shapes.geometry import without_loops
from medmrf.shapes.mesh import Mesh
from medmrf.solvers.run import Method
from medmrf.solvers.solve import as_method

SETTLED_POSE = 0.04  # a change of pose, as a share of a length, that no longer calls for another look
MOST_LOOKS = 3
RIVALS = 2  # of the other poses, those that are refined before the best is chosen
SECOND_OPINIONS = ((0.06, 1.07), (-0.06, 0.93))  # turn in radians, and scale
MOST_ASPECT = 16  # a longer picture would need a frame that is nearly all margin
# Around a pin the regions are doubted this far, plus twice as far as the pin moved its landmark.
LEAST_PIN_REACH_PX = 4.0


def check_aspect(grid: Grid) -> None:
    sides = grid.spacing * grid.shape
    if sides.max() > MOST_ASPECT * sides.min():
        raise InputError(f"the picture is over {MOST_ASPECT} times as long as it is wide")


@dataclass(frozen=True, eq=False)
class PictureModel(Model):
    appearance: Appearance
    parts: Parts
    poses: Poses
    limits: Limits
    label_values: dict[str, int]

    def __post_init__(self) -> None:
        count = sum(curve.size for curve in self.parts.curves)
        closed = {curve.structure for curve in self.parts.curves if curve.is_closed}
        if self.poses.mean.shape != (count, 2) or not self.appearance.fits(count, len(closed)):
            raise InputError("the model's appearance and its shape do not fit each other")

    @property
    def ndim(self) -> int:
        return 2

    @property
    def landmark_counts(self) -> dict[str, int]:
        return {name: span.stop - span.start for name, span in structure_spans(self.parts.curves).items()}

    def measures(self, image: Image) -> dict[str, float]:
        return self._look(image).measured_outline()[1]

    def _look(self, image: Image) -> "PictureSighting":
        """Try the likeliest pose, and all the others unless it fits as a normal training case does."""
        check_aspect(image.grid)
        likeliest, *others = self.poses.candidates(image.grid)
        finest = min([likeliest, *others], key=scale_of) @ turned_and_scaled(0, 1 / SCALE_STEP)
        prepared = prepare(image, frame_of(finest, image.grid))
        best = self._settled(prepared, self._glance(prepared, likeliest))
        if others and best.coarse.misfit > self.limits.get("coarse_misfit", -math.inf):
            rivals = heapq.nsmallest(RIVALS, (self._glance(prepared, pose) for pose in others), key=_misfit)
            best = min(best, *(self._settled(prepared, rival) for rival in rivals), key=_misfit)
        return PictureSighting(
            self, image.grid, best, self._regions(prepared, best), not prepared.voxels.any()
        )

    def _regions(self, prepared: Image, glance: "Glance") -> Floats | None:
        """Average the log-odds over slightly different poses. Where they disagree, they become unsure."""
        frame, evidence, coarse = glance
        if evidence.regions is None or not len(evidence.regions):
            return None
        focus, total = frame.to_world(coarse.positions), review.bounded(evidence.regions)
        for change in SECOND_OPINIONS:
            other = frame_of(frame.affine @ turned_and_scaled(*change), prepared.grid)
            opinion = self.appearance.look(view_of(prepared, other, focus)).regions
            assert opinion is not None
            for own_total, log_odds in zip(total, review.bounded(opinion), strict=True):
                own_total += resample(Image(log_odds, other), frame, antialias=False).voxels
        return total / (1 + len(SECOND_OPINIONS))

    def _glance(self, prepared: Image, pose: Floats, focus: Floats | None = None) -> "Glance":
        frame = frame_of(pose, prepared.grid)
        evidence = self.appearance.look(view_of(prepared, frame, focus))
        return Glance(frame, evidence, search.search_coarsely(self.parts, evidence, {}))

    def _settled(self, prepared: Image, glance: "Glance") -> "Glance":
        """Look again in the pose that the landmarks suggest, until they suggest the same."""
        for look in range(MOST_LOOKS):
            found = glance.frame.to_world(glance.coarse.positions)
            pose = self.poses.fitted_to(found)
            is_settled = look > 0 and pose_change(glance.frame.affine, pose) < SETTLED_POSE
            if is_settled or not self.poses.allowed(pose, prepared.grid):
                break
            glance = self._glance(prepared, pose, found)
        return glance


class Glance(NamedTuple):
    frame: Grid
    evidence: Evidence
    coarse: search.Placing


def _misfit(glance: Glance) -> float:
    return glance.coarse.misfit - glance.evidence.chance_cost


@dataclass(frozen=True, eq=False)
class PictureSighting:
    model: PictureModel
    grid: Grid
    glance: Glance
    regions: Floats | None
    is_blank: bool

    def outline(
        self, pins: Pins | None = None, *, exact: bool = False, method: Method | str | None = None
    ) -> Outline:
        return self.measured_outline(pins, exact, method)[0]

    def measured_outline(
        self, pins: Pins | None = None, exact: bool = False, method: Method | str | None = None
    ) -> tuple[Outline, dict[str, float]]:
        """Return the outline, and the measures of its fit that the review compares with the limits."""
        model, (frame, evidence, _) = self.model, self.glance
        spans = structure_spans(model.parts.curves)
        pinned = {
            spans[structure].start + index: frame.to_index(self.grid.to_world(position))
            for (structure, index), position in model.checked_pins(pins, self.grid).items()
        }
        placing, stages = self._search(
            pinned, exact, search.DEFAULT_METHOD if method is None else as_method(method)
        )
        landmarks = search.between_pixels(model.parts, evidence, placing.positions, pinned)
        sureness = review.landmark_confidence(evidence, landmarks, np.ptp(model.poses.mean, axis=0).mean())
        sureness[list(pinned)] = 1
        meshes, contour_stages = self._boundaries(landmarks, pinned)

        overlaps = {}
        if self.regions is not None:
            overlaps = {
                name: review.expected_overlap(log_odds, mesh)
                for log_odds, (name, mesh) in zip(self.regions, meshes.items(), strict=True)
            }
        measures = {"coarse_misfit": self.glance.coarse.misfit, "misfit": self._unpinned.misfit}
        if overlaps:
            measures["doubt"] = 1 - float(np.mean(list(overlaps.values())))
        reasons = [review.BLANK] if self.is_blank else review.reasons_past_limits(measures, model.limits)
        reasons += [
            f"{name} seems absent" for name, overlap in overlaps.items() if overlap < review.LEAST_OVERLAP
        ]

        to_input = np.linalg.inv(self.grid.affine) @ frame.affine
        meshes = {name: mesh.moved_to(apply_affine(to_input, mesh.vertices)) for name, mesh in meshes.items()}
        outline = Outline(
            grid=self.grid,
            landmarks={name: apply_affine(to_input, landmarks[span]) for name, span in spans.items()},
            landmark_confidence={name: sureness[span] for name, span in spans.items()},
            meshes=meshes,
            masks=masks_of(meshes, self.grid, bool(model.label_values), self.regions, frame),
            search=stages[-1],
            stages=(*stages, *contour_stages),
            confidence=review.case_confidence(overlaps, sureness),
            review_reasons=tuple(reasons),
            label_values=model.label_values,
        )
        return outline, measures

    @cached_property
    def _unpinned(self) -> search.Placing:
        frame, evidence, coarse = self.glance
        return search.search_windows(self.model.parts, evidence, frame.shape, coarse.positions, {})

    def _search(
        self, pinned: search.Pinned, exact: bool, method: Method
    ) -> tuple[search.Placing, list[Stage]]:
        parts, (frame, evidence, coarse) = self.model.parts, self.glance
        if pinned:
            coarse = search.search_coarsely(parts, evidence, pinned)
        if pinned or method != search.DEFAULT_METHOD:
            placing = search.search_windows(parts, evidence, frame.shape, coarse.positions, pinned, method)
        else:
            placing = self._unpinned
        pixels = f"pixels of {scale_of(frame.affine):.3g} {'mm' if self.grid.has_spacing else 'input pixels'}"
        stages = [
            Stage.of(
                "coarse landmarks",
                coarse.solution,
                f"the whole image in steps of {coarse.windows.step.max():g} {pixels}, with loosened springs",
            ),
            Stage.of(
                "landmarks",
                placing.solution,
                f"windows of {placing.windows.label_counts.mean():.0f} {pixels} around each landmark",
            ),
        ]
        if exact:
            placing = search.search_everywhere(
                parts, evidence, frame.shape, placing.positions, pinned, method
            )
            covers = f"the whole image: all {frame.shape[1]} × {frame.shape[0]} {pixels}"
            stages.append(Stage.of("exact landmarks", placing.solution, covers))
        return placing, stages

    def _boundaries(self, landmarks: Floats, pinned: search.Pinned) -> tuple[dict[str, Mesh], list[Stage]]:
        """Return a mesh for each closed structure, and move its landmarks onto it."""
        curves, regions = self.model.parts.curves, self.regions
        closed = [
            (curve.structure, span)
            for curve, span in zip(curves, spans_of(curves), strict=True)
            if curve.is_closed
        ]
        names = list(dict.fromkeys(name for name, _ in closed))
        stages: list[Stage] = []
        if regions is None:
            dense = [without_loops(landmarks[span]) for _, span in closed]
            for (_, span), points in zip(closed, dense, strict=True):
                landmarks[span] = points
        else:
            contours = [
                Contour(landmarks[span], names.index(name), self._pins_in(span, pinned))
                for name, span in closed
            ]
            dense, stages = fit_contours(contours, regions)
            for (_, span), points in zip(closed, dense, strict=True):
                landmarks[span] = without_loops(nearest_on_contour(landmarks[span], points))
        for node, position in pinned.items():
            landmarks[node] = position
        meshes = {}
        for name in names:
            own = [points for (structure, _), points in zip(closed, dense, strict=True) if structure == name]
            meshes[name] = Mesh.contours(np.concatenate(own), [len(points) for points in own])
        return meshes, stages

    def _pins_in(self, span: slice, pinned: search.Pinned) -> list[Pin]:
        return [
            Pin(position, LEAST_PIN_REACH_PX + 2 * math.dist(position, self._unpinned.positions[node]))
            for node, position in pinned.items()
            if span.start <= node < span.stop
        ]
