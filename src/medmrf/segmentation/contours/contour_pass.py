"""The contour pass: dense contours move along their normals to fit the regions.

Moving a point outwards takes in a strip of pixels, and costs minus the sum of their log-odds.
Neighbouring points should move alike, and all should stay near the landmarks. That is an MRF on cycles.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.imaging.resample import interpolate
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TruncatedQuadratic
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.outline import Stage
from medmrf.shapes.geometry import encloses, signed_area, signed_volume, without_loops
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve


@dataclass(frozen=True)
class Round:
    reach_px: float
    step_px: float
    anchoring: float  # cost of moving one pixel
    smoothness: float = 4.0  # cost of neighbours moving one pixel differently


class Pin(NamedTuple):
    """A point that a contour must pass through. Within `reach_px` of it the regions are not believed."""

    position: Floats
    reach_px: float


class Contour(NamedTuple):
    points: Floats
    region: str
    pins: Sequence[Pin] = ()
    weight: float = 1.0  # of its smoothness and anchoring against the regions


@dataclass(frozen=True)
class ContourPass:
    rounds: tuple[Round, ...] = (Round(12, 1.0, 0.05), Round(4, 0.5, 0.1), Round(1.5, 0.125, 0.1))
    point_spacing_px: float = 1.5
    fewest_points: int = 12
    surest_log_odds: float = 3.0  # so that a confident mistake cannot outweigh the shape
    least_area_share: float = 0.3  # regions that would leave less of the landmarks' area have missed it
    iterations: int = 10  # of TRW-S, which is nearly exact on cycles
    gap: float = 1e-4

    def fit(
        self, contours: Sequence[Contour], log_odds: Mapping[str, Floats]
    ) -> tuple[list[Contour], list[Stage]]:
        """Return the contours with dense points, and each round's energy. None may cross itself, or will."""
        outwards = [_outward_sign(contour, contours) for contour in contours]
        areas = [signed_area(contour.points) for contour in contours]
        stages = []
        for number, settings in enumerate(self.rounds, 1):
            reach, step = settings.reach_px, settings.step_px
            contours = [contour._replace(points=self._evenly_spaced(contour)) for contour in contours]
            offsets, normals, rows = np.arange(-reach, reach + step / 2, step), [], []
            for contour, sign in zip(contours, outwards, strict=True):
                normals.append(sign * _normals(contour.points))
                siblings = _siblings(contour, contours)
                rows.append(self._costs(contour, siblings, normals[-1], offsets, log_odds[contour.region]))
            costs, sizes = np.concatenate(rows) + settings.anchoring * offsets**2, list(map(len, rows))
            edges = Mesh.contours(np.empty((len(costs), 2)), sizes).cells
            costs -= costs.min(axis=1, keepdims=True)
            energy = Energy(costs, TruncatedQuadratic(edges, settings.smoothness * step**2))
            solution = solve(energy, TRWS(self.iterations, self.gap))
            moves = np.split(offsets[solution.labels, None], np.cumsum(sizes)[:-1])
            contours = list(map(self._moved, contours, map(np.multiply, moves, normals), areas))
            covers = f"moves of up to {reach:g} px along each normal, in steps of {step:g}"
            stages.append(Stage.of(f"contours {number}", solution, covers))
        return list(contours), stages

    def _moved(self, contour: Contour, moves: Floats, first_area: float) -> Contour:
        points = without_loops(contour.points + moves)
        is_sound = signed_area(points) * first_area > self.least_area_share * first_area**2
        return contour._replace(points=points) if is_sound else contour

    def _evenly_spaced(self, contour: Contour) -> Floats:
        closed = np.vstack([contour.points, contour.points[:1]])
        along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1))])
        count = max(round(along[-1] / self.point_spacing_px), self.fewest_points)
        stops = np.linspace(0, along[-1], count, endpoint=False)
        points = np.column_stack([np.interp(stops, along, values) for values in closed.T])
        # Neighbours move alike, so a kink would outlive every round unless it is eased here.
        points = (_ahead(points, -1) + 2 * points + _ahead(points, 1)) / 4
        for pin in contour.pins:
            points[np.linalg.norm(points - pin.position, axis=1).argmin()] = pin.position
        return points

    def _costs(
        self, contour: Contour, siblings: Sequence[Mesh], normals: Floats, offsets: Floats, log_odds: Floats
    ) -> Floats:
        between = (offsets[1:] + offsets[:-1]) / 2
        places = contour.points[:, None] + between[:, None] * normals[:, None]
        surest = self.surest_log_odds
        strips = np.clip(interpolate(log_odds, places, -surest), -surest, surest)
        # Past the middle of a thin structure there is nothing left to give up: its sides would only cross.
        own = fill(Mesh.polygon(contour.points), log_odds.shape).astype(np.float32)
        twice_as_far = 2 * places - contour.points[:, None]
        inwards = strips[:, : np.count_nonzero(between < 0)]
        is_past_middle = interpolate(own, twice_as_far[:, : inwards.shape[1]], 0) == 0
        has_inside = interpolate(own, contour.points - normals, 0) > 0
        np.maximum(inwards, 0, out=inwards, where=is_past_middle & has_inside[:, None])
        # Nor is anything gained past halfway to another of its contours, or a thin wall would be leapt.
        for sibling in siblings:
            inside = fill(sibling, log_odds.shape)
            is_within = interpolate(inside, contour.points, 0).mean() > 0.5
            is_past = (interpolate(inside, twice_as_far, 0) > 0.5) != is_within
            strips[is_past & (strips * between > 0)] = 0
        costs = np.zeros((len(normals), len(offsets)))
        np.cumsum(strips * -np.diff(offsets) / contour.weight, axis=1, out=costs[:, 1:])
        for pin in contour.pins:
            distances = np.linalg.norm(contour.points - pin.position, axis=1)
            costs *= np.minimum(distances / pin.reach_px, 1)[:, None] ** 4
        for pin in contour.pins:
            costs[np.linalg.norm(contour.points - pin.position, axis=1).argmin(), offsets != 0] = np.inf
        return costs


def nearest_on_contour(points: Floats, contour: Floats) -> Floats:
    """Return the place on a closed contour that is nearest to each point."""
    sides = _ahead(contour, 1) - contour
    towards = points[:, None] - contour
    shares = np.clip(np.einsum("pcd,cd->pc", towards, sides) / ((sides**2).sum(axis=1) + 1e-12), 0, 1)
    misses = towards - shares[..., None] * sides
    return points - misses[np.arange(len(points)), np.einsum("pcd,pcd->pc", misses, misses).argmin(axis=1)]


def _siblings(contour: Contour, contours: Sequence[Contour]) -> list[Mesh]:
    """Return the other pieces and holes of a contour's structure."""
    others = [other for other in contours if other is not contour]
    return [Mesh.polygon(other.points) for other in others if other.region == contour.region]


def _outward_sign(contour: Contour, contours: Sequence[Contour]) -> float:
    area = signed_area(contour.points)
    larger = [mesh for mesh in _siblings(contour, contours) if abs(signed_volume(mesh)) > abs(area)]
    # The points vote, because the centre of a curved contour may lie outside it.
    depth = sum(np.mean([encloses(mesh, point) for point in contour.points]) > 0.5 for mesh in larger)
    return 1.0 if (area > 0) == (depth % 2 == 0) else -1.0


def _normals(points: Floats) -> Floats:
    """Take normals over two neighbours each way, so that they fan out round a corner."""
    tangents = sum(_ahead(points, reach) - _ahead(points, -reach) for reach in (1, 2))
    normals = np.asarray(tangents)[:, ::-1] * [1, -1]
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)


def _ahead(contour: Floats, steps: int) -> Floats:
    """Return the point that many steps on from each. `np.roll` takes five times as long on so few."""
    return np.concatenate([contour[steps:], contour[:steps]])
