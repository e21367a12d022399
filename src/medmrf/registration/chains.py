"""Several transforms in a row, as one map, so that an image is resampled once."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.resample import moved_points
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

PointMap = Callable[[Floats], Floats]
# Two grids may show one space if this share of the smaller lies within the other.
LEAST_OVERLAP = 0.5
OVERLAP_SAMPLES = 12


@dataclass(frozen=True)
class Space:
    """One end of a step. Its `grid`, and the `digest` of the image that had it, are known only for some."""

    grid: Grid | None = None
    digest: str = ""


@dataclass(frozen=True)
class Step:
    """One transform, in the direction that the input travels. Its maps take world points (n, D)."""

    name: str
    ndim: int
    forwards: PointMap
    backwards: PointMap
    source: Space = Space()
    target: Space = Space()
    is_foreign: bool = False
    transform: Transform | None = None  # whose field is `backwards`, if any

    @classmethod
    def to_fixed(cls, name: str, transform: Transform | Floats) -> Self:
        """Make the step from a transform's moving world to its fixed one. A matrix maps the other way."""
        if isinstance(transform, Transform):
            ends = Space(transform.moving_grid), Space(transform.fixed_grid)
            return cls(
                name,
                transform.fixed_grid.ndim,
                transform.to_fixed,
                transform.to_moving,
                *ends,
                transform=transform,
            )
        return cls(name, len(transform) - 1, linear_map(np.linalg.inv(transform)), linear_map(transform))

    def reversed(self) -> Self:
        return replace(
            self,
            forwards=self.backwards,
            backwards=self.forwards,
            source=self.target,
            target=self.source,
            transform=None,
        )

    def backwards_on(self, grid: Grid) -> PointMap | Floats:
        """Return the way back for `resample`: a field on that very grid needs no interpolating."""
        own = self.transform
        return own.field if own and own.field_grid.matches(grid) else self.backwards


def linear_map(matrix: Floats) -> PointMap:
    return partial(moved_points if len(set(matrix.shape)) == 1 else apply_affine, matrix)


def joined(steps: Sequence[Step]) -> Step:
    def through(maps: Sequence[PointMap], points: Floats) -> Floats:
        for each in maps:
            points = each(np.ascontiguousarray(points, float))
        return points

    forwards = partial(through, [step.forwards for step in steps])
    backwards = partial(through, [step.backwards for step in reversed(steps)])
    transform = steps[0].transform if len(steps) == 1 else None
    return replace(
        steps[0], forwards=forwards, backwards=backwards, target=steps[-1].target, transform=transform
    )


def exact_joins(steps: Sequence[Step]) -> int:
    """Count the evidence for an order: neighbours that share a grid, and those that share an image."""
    return sum(_agreement(first.target, second.source) for first, second in pairwise(steps))


def check_joins(steps: Sequence[Step]) -> None:
    """Refuse steps of which one does not start where the last one ends."""
    for first, second in pairwise(steps):
        names = f"{first.name} and {second.name} do not meet"
        if first.ndim != second.ndim and first.is_foreign == second.is_foreign:
            raise InputError(f"{names}: one is {first.ndim}D and the other {second.ndim}D")
        ends, starts = first.target.grid, second.source.grid
        if ends is None or starts is None:
            continue
        as_given = _agreement(first.target, second.source)
        others = {
            "list them in the other order": _agreement(second.target, first.source),
            f"turn {second.name} round, with or without inverse:": _agreement(first.target, second.target),
            f"turn {first.name} round, with or without inverse:": _agreement(first.source, second.source),
        }
        advice = max(others, key=others.__getitem__)
        # A second registration of a warped image shares its fixed image with the first, and is in order.
        if others[advice] > as_given and (not as_given or advice.startswith("list")):
            raise InputError(
                f"{names}: the first must end in the image that the second starts from; {advice}"
            )
        if as_given or first.is_foreign or second.is_foreign:
            continue
        if not (ends.has_spacing and starts.has_spacing) or overlap(ends, starts) < LEAST_OVERLAP:
            raise InputError(
                f"{names}: the first ends in {shown(ends)}, and the second starts in {shown(starts)}"
            )
        logging.getLogger("medmrf").warning(
            "%s ends on another grid than %s starts from; their headers are taken to agree.",
            first.name,
            second.name,
        )


def overlap(first: Grid, second: Grid) -> float:
    """Return the share of the smaller grid's box that lies in the other's."""
    if first.ndim != second.ndim:
        return 0
    small, large = sorted((first, second), key=lambda grid: grid.voxel_size * np.prod(grid.shape))
    shares = (np.indices((OVERLAP_SAMPLES,) * small.ndim).reshape(small.ndim, -1).T + 0.5) / OVERLAP_SAMPLES
    indices = large.to_index(small.to_world(shares * small.shape - 0.5)) + 0.5
    return float(((indices >= 0) & (indices <= large.shape)).all(axis=1).mean())


def shown(grid: Grid) -> str:
    size = " × ".join(map(str, grid.shape[::-1]))
    centre = ", ".join(f"{value + 0:.0f}" for value in grid.to_world((np.array(grid.shape) - 1) / 2).round())
    return f"{size} voxels around ({centre}) mm" if grid.has_spacing else f"{size} pixels"


def _agreement(first: Space, second: Space) -> int:
    if first.grid is None or second.grid is None or not first.grid.matches(second.grid):
        return 0
    return 2 if first.digest and first.digest == second.digest else 1
