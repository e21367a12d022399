"""Finding where the template lies in a volume, with no starting pose.

The places that hold most of every structure are tried under all rotations. The best few trials are
then shifted, turned and stretched until they overlap the log-odds most. No pose is a reflection.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, interpolate
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.costs import probability
from medmrf.segmentation.surfaces.fitting.data_terms import LogOdds, indices_of
from medmrf.segmentation.surfaces.fitting.pins import NO_PINS, Pins
from medmrf.segmentation.surfaces.fitting.template import Template


@dataclass(frozen=True)
class InitialAlignment:
    """Lengths are in radii of the template, and costs in mean Dice."""

    block: float = 0.1  # over which the log-odds are averaged
    reach: float = 2.0  # an organ lies within this of its centre
    most_places: int = 3  # the fullest is tried,
    rival_share: float = 0.6  # and those with this share of its fullness
    rotation_count: int = 600  # every rotation is within about 25° of one
    ranking_stride: int = 4  # a quarter of the points can rank them
    trials: int = 5  # rotations that are refined at each place
    trial_separation_radians: float = 0.9
    steps: tuple[float, ...] = (0.2, 0.2, 0.14, 0.14, 0.1, 0.07, 0.05, 0.03)  # also radians and log-stretch
    turn_cost: float = 0.035  # of being half a turn from all known rotations
    stretch_cost: float = 0.3  # of its squared logarithm
    size_cost: float = 0.1  # the same
    pin_cost: float = 0.5  # of each radius by which the pins are missed
    size_range: float = 2.0  # no organ is smaller or larger than the template by a greater factor

    def find_pose(
        self, template: Template, log_odds: LogOdds, rotations: Floats, pins: Pins = NO_PINS
    ) -> Floats:
        """Return the affine that lays the template on the log-odds. Near ties go to the known `rotations`."""
        fine = log_odds.grid
        factors = np.clip(np.rint(self.block * template.radius / fine.spacing), 1, fine.shape).astype(int)
        blocks = [block_means(Image(probability(one), fine), tuple(factors)) for one in log_odds.values]
        shares, grid = np.array([block.voxels for block in blocks]), blocks[0].grid
        trials = [
            _Place(template, shares, grid, volumes, centre, rotations, pins, self).best_pose()
            for volumes, centre in self._likely_places(template, shares, grid)
        ]
        return max(trials, key=lambda trial: trial[0])[1]

    def _likely_places(self, template: Template, shares: Floats, grid: Grid) -> list[tuple[Floats, Floats]]:
        """Return each structure's volume and their joint centre, in a few windows as large as the organ."""
        from scipy.ndimage import uniform_filter

        found = np.where(shares > 0.1, shares, 0) * np.float32(grid.voxel_size)
        occupied = np.argwhere(found.any(axis=0))
        if len(occupied) == 0:
            return [(np.zeros(len(shares)), grid.to_world(grid.corners().mean(axis=0)))]
        points, amounts = grid.to_world(occupied), found[:, *occupied.T]
        widths = 2 * np.rint(template.radius / grid.spacing).astype(int) + 1
        nearby = uniform_filter(found, (1, *widths), mode="constant")[:, *occupied.T] * widths.prod()
        # The root makes a little of every structure count for more than much of one.
        fullness = np.sqrt(np.clip(nearby / template.volumes[:, None], 0, 1)).sum(axis=0)
        farthest = np.linalg.norm(template.vertices - template.vertices.mean(axis=0), axis=1).max()
        reach = max(self.reach * template.radius, farthest)
        places: list[tuple[Floats, Floats]] = []
        enough = self.rival_share * fullness.max()
        for _ in range(self.most_places):
            if fullness.max() < enough:
                break
            centre = peak = points[fullness.argmax()]
            for _ in range(3):
                near = amounts * (np.linalg.norm(points - centre, axis=1) < reach)
                centre = near.sum(axis=0) @ points / near.sum()
            if all(np.linalg.norm(centre - other) > template.radius / 2 for _, other in places):
                places.append((near.sum(axis=1), centre))
            for taken in centre, peak:
                fullness[np.linalg.norm(points - taken, axis=1) < 0.75 * reach] = -1
        return places


@dataclass(frozen=True, eq=False)
class _Place:
    """Trial poses at one place. Each is a rotation and nine numbers: shift, further turn and stretch."""

    template: Template
    shares: Floats
    grid: Grid
    volumes: Floats
    centre: Floats
    known_rotations: Floats
    pins: Pins
    settings: InitialAlignment

    def best_pose(self) -> tuple[float, Floats]:
        rotations = self._promising_rotations()
        moves = np.zeros((len(rotations), 9))
        probes = np.vstack([np.eye(9), -np.eye(9)])
        trials = np.arange(len(rotations))
        for step in self.settings.steps:
            scores = self._scores(rotations[:, None], moves[:, None] + step * probes)
            slope = scores[:, :9] - scores[:, 9:]
            uphill = slope / np.maximum(np.abs(slope).max(axis=1, keepdims=True), np.finfo(float).tiny)
            options = moves[:, None] + step * np.array([0, 0.25, 0.5, 1])[:, None] * uphill[:, None]
            scores = self._scores(rotations[:, None], options)
            moves = options[trials, scores.argmax(axis=1)]
        best = scores.max(axis=1).argmax()
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = self._poses(rotations[best], moves[best])[1:3]
        return float(scores.max()), pose

    def _promising_rotations(self) -> Floats:
        rotations = np.concatenate([self.known_rotations, _all_rotations(self.settings.rotation_count)])
        scores = self._scores(rotations, np.zeros((len(rotations), 9)), self.settings.ranking_stride)
        chosen = [rotations[scores[: len(self.known_rotations)].argmax()]]
        while len(chosen) < self.settings.trials:
            cosines = _cosines(rotations, chosen[-1][None])[:, 0]
            scores[cosines > np.cos(self.settings.trial_separation_radians)] = -np.inf
            chosen.append(rotations[scores.argmax()])
        return np.array(chosen)

    def _poses(self, rotations: Floats, moves: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the rotations, linear maps, offsets and logarithms of size of trial poses."""
        from scipy.spatial.transform import Rotation

        template, is_found = self.template, self.volumes > 0
        weights = self.volumes if is_found.any() else template.volumes
        pivot = weights @ template.interior.mean(axis=1) / weights.sum()
        size = np.log(weights.sum() / template.volumes[weights > 0].sum()) / 3
        stretches = moves[..., 6:] + np.clip(size, *np.log(self.settings.size_range) * np.array([-1, 1]))
        turns = Rotation.from_rotvec(moves[..., 3:6].reshape(-1, 3)).as_matrix()
        turned = rotations @ turns.reshape(*moves.shape[:-1], 3, 3)
        linear = turned * np.exp(stretches)[..., None, :]
        offsets = self.centre + (linear @ (template.radius * moves[..., :3] / 2 - pivot)[..., None])[..., 0]
        return turned, linear, offsets, stretches.mean(axis=-1)

    def _scores(self, rotations: Floats, moves: Floats, stride: int = 1) -> Floats:
        """Return the mean Dice of trial poses with the log-odds, less what their oddness costs."""
        template, settings = self.template, self.settings
        turned, linear, offsets, sizes = self._poses(rotations, moves)

        def placed(points: Floats) -> Floats:
            return points @ linear.swapaxes(-1, -2) + offsets[..., None, :]

        scores = -settings.turn_cost * (1 - _cosines(turned, self.known_rotations).max(axis=-1)) / 2
        scores -= settings.stretch_cost * 3 * moves[..., 6:].var(axis=-1) + settings.size_cost * sizes**2
        for shares, points, own, found in zip(
            self.shares, template.interior, template.volumes, self.volumes, strict=True
        ):
            covered = interpolate(shares, indices_of(placed(points[::stride]), self.grid), 0.0).mean(axis=-1)
            volume = own * np.exp(3 * sizes)
            scores += 2 * np.minimum(covered * volume, found) / (volume + found) / len(self.shares)
        if len(self.pins.controls):
            misses = placed(template.vertices[template.controls[self.pins.controls]]) - self.pins.points
            radii = np.linalg.norm(misses, axis=-1).sum(axis=-1) / template.radius
            scores -= settings.pin_cost * radii / (len(self.pins.controls) + 4)
        return scores


def _cosines(rotations: Floats, others: Floats) -> Floats:
    """Return the cosine of the angle between each rotation and each of the others."""
    return (rotations.reshape(*rotations.shape[:-2], 9) @ others.reshape(-1, 9).T - 1) / 2


@cache
def _all_rotations(count: int) -> Floats:
    """Spread rotations evenly, along a super-Fibonacci spiral (Alexa, CVPR 2022)."""
    from scipy.spatial.transform import Rotation

    steps = np.arange(count) + 0.5
    inner, outer = np.sqrt(steps / count), np.sqrt(1 - steps / count)
    first, second = 2 * np.pi * steps / np.sqrt(2), 2 * np.pi * steps / 1.533751168755204
    parts = inner * np.sin(first), inner * np.cos(first), outer * np.sin(second), outer * np.cos(second)
    return Rotation.from_quat(np.column_stack(parts)).as_matrix()
