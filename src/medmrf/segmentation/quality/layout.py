"""How the organs lie in a scan, against how they lay in the training scans.

A scan that is cut off, reversed or sliced in another plane may be outlined with confidence. But its organs
then reach the edge, taper the wrong way or change places, which the training masks never did.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Array, Bools, Box, Floats
from medmrf.segmentation.stages import StructureFit

# A measure's kind, the world axis along which it is taken, and its structure or side.
Key = tuple[str, int, str]

# A margin of this share of the organs' length is clear of the edge. Wider ones would only widen the spread.
CLEAR_MARGIN = 0.1
# The sides of a scan between which each world axis runs.
SIDES = {
    2: (("left", "right"), ("top", "bottom")),
    3: (("right", "left"), ("front", "back"), ("feet", "head")),
}


@dataclass(frozen=True)
class LayoutSettings:
    """A measure is odd beyond both the training range, with some slack, and its prediction interval."""

    # By kind: the chance that an ordinary scan leaves the interval, and the slack in the measure's unit.
    step: tuple[float, float] = (0.01, 0.6)  # slices nearly twice as thick as any in training
    field: tuple[float, float] = (0.02, 0.08)
    margin: tuple[float, float] = (0.002, 0.1)
    taper: tuple[float, float] = (0.0001, 0.3)
    offset: tuple[float, float] = (0.0001, 0.15)
    least_deviation: float = 0.03  # a few cases may agree by chance
    few_cases: int = 4  # with so many, the slack and the doubt about a deviation are doubled
    least_lean: float = 3.0  # standard errors by which a mean must differ from zero to tell a direction
    reversal: tuple[float, float] = (0.002, 4.0)  # the chance again, and the least logarithmic odds
    most_cases: int = 100  # enough for a range and a deviation


@dataclass(frozen=True)
class Spread:
    """One measure's usual range. A value's logarithmic odds against its negative are `lean` times it."""

    kind: str
    axis: int
    of: str
    low: float
    high: float
    lean: float

    @classmethod
    def learnt(cls, key: Key, values: Sequence[float], settings: LayoutSettings) -> "Spread":
        tail, slack = getattr(settings, key[0])
        slack *= 1 + settings.few_cases / len(values)
        count, mean = len(values), float(np.mean(values))
        deviation = max(float(np.std(values, ddof=1)), settings.least_deviation)
        reach = prediction_reach(count, count - 1, tail) * deviation
        has_lean = key[0] in ("taper", "offset") and abs(mean) > settings.least_lean * deviation / count**0.5
        return cls(
            *key,
            float(min(mean - reach, min(values) - slack)),
            float(max(mean + reach, max(values) + slack)),
            2 * mean / (deviation * (1 + settings.few_cases / count)) ** 2 * has_lean,
        )


@dataclass(frozen=True)
class Layout:
    """How the `structures` lay in the training scans."""

    structures: tuple[str, ...] = ()
    spreads: tuple[Spread, ...] = ()
    least_leans: tuple[float, ...] = ()  # by world axis; a scan that leans less is taken for reversed

    @classmethod
    def learnt(
        cls, structures: Sequence[str], cases: Sequence[Mapping[Key, float]], settings: LayoutSettings
    ) -> "Layout":
        keys = dict.fromkeys(key for case in cases for key in case)
        columns = {key: [case[key] for case in cases if key in case] for key in keys}
        spreads = (Spread.learnt(key, own, settings) for key, own in columns.items() if len(own) > 2)
        layout, (tail, odds) = cls(tuple(structures), tuple(spreads)), settings.reversal
        # The measures depend on each other, so their sum has a spread of its own.
        leans = np.array([layout._leans(case) for case in cases if any(key[0] == "taper" for key in case)])
        if len(leans) <= 2:
            return layout
        low = leans.mean(axis=0) - prediction_reach(len(leans), len(leans) - 1, tail) * leans.std(
            axis=0, ddof=1
        )
        return replace(
            layout, least_leans=tuple(np.min([low, leans.min(axis=0) - 1], axis=0).clip(max=-odds).tolist())
        )

    def _leans(self, measures: Mapping[Key, float]) -> Array:
        """Return the logarithmic odds that a scan lies as in training along each axis, and not reversed."""
        odds = [one.lean * measures.get((one.kind, one.axis, one.of), 0) for one in self.spreads]
        return np.bincount([one.axis for one in self.spreads], odds)

    def reason(self, found: Mapping[str, StructureFit], grid: Grid) -> str:
        """Name the first thing that is odd. Those after it mostly follow from it."""
        if not self.spreads:
            return ""
        masks = {name: (found[name].box, found[name].mask) for name in self.structures if name in found}
        return next(self._reasons(layout_of(masks, grid), SIDES[grid.ndim]), "")

    def _reasons(self, measures: Mapping[Key, float], sides: Sequence[tuple[str, str]]) -> Iterator[str]:
        known = [
            (one, measures[key]) for one in self.spreads if (key := (one.kind, one.axis, one.of)) in measures
        ]
        ways = ["from {} to {}".format(*ends) for ends in sides]
        for one, value in known:
            if one.kind == "step" and value > one.high:
                yield f"the scan is far coarser {ways[one.axis]} than in training: is it in another plane?"
        for way, lean, least in zip(ways, self._leans(measures), self.least_leans, strict=False):
            if lean < least:
                yield f"the organs lie the other way round {way} than in training: is the scan reversed?"
        cut_axes = {one.axis for one, value in known if one.kind == "margin" and value < 0}
        for one, value in known:
            if one.kind == "margin" and value < min(one.low, 0):
                yield f"the organs run off the scan's {one.of} edge further than in training: is it cut off?"
            if one.kind == "field" and value < one.low and one.axis in cut_axes:
                yield f"the scan is shorter {ways[one.axis]} than any in training: is it cut off?"
        for one, value in known:
            if one.kind in ("taper", "offset") and not one.low <= value <= one.high:
                what = (
                    f"{one.of} lies elsewhere" if one.of else f"the organs taper otherwise {ways[one.axis]}"
                )
                yield f"{what} than in any training scan"


def prediction_reach(count: int, freedom: int, tail: float) -> float:
    """Return the deviations above the mean of `count` values that one more passes with the chance `tail`."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - tail) * np.sqrt(1 + 1 / count))


def layout_of(masks: Mapping[str, tuple[Box, Bools | None]], grid: Grid) -> dict[Key, float]:
    """Measure masks, each in its box. Lengths are logarithms, and offsets shares of the whole's radius."""
    directions = grid.affine[:-1, :-1] / grid.spacing
    axes = range(grid.ndim)
    nearest = max(permutations(axes), key=lambda order: np.abs(directions[order, axes]).sum())
    measures: dict[Key, float] = {}
    if grid.has_spacing:
        steps = np.linalg.norm(grid.affine[:-1, :-1], axis=1)
        measures |= {("step", axis, ""): np.log(steps[axis]) for axis in axes}
    profiles = {
        name: _profiles(box, mask, grid.shape)
        for name, (box, mask) in masks.items()
        if mask is not None and mask.any()
    }
    if not profiles:
        return measures
    whole = [np.sum([own[axis] for own in profiles.values()], axis=0) for axis in axes]
    centre, deviations, skews = np.transpose([_moments(profile) for profile in whole])
    radius = np.linalg.norm(deviations * grid.spacing)
    measures |= {("taper", axis, ""): skew for axis, skew in enumerate(directions @ skews)}
    for name, own in profiles.items() if len(profiles) > 1 else ():
        offset = grid.affine[:-1, :-1] @ ([_moments(profile)[0] for profile in own] - centre) / radius
        measures |= {("offset", axis, name): offset[axis] for axis in axes}
    for stored, (axis, profile) in enumerate(zip(nearest, whole, strict=True)):
        filled = np.flatnonzero(profile)
        length = filled[-1] - filled[0] + 1
        sides = SIDES[grid.ndim][axis][:: 1 if directions[axis, stored] > 0 else -1]
        for side, gap, end in zip(
            sides, (filled[0], len(profile) - 1 - filled[-1]), profile[[0, -1]], strict=True
        ):
            # Past the edge the margin goes on below zero, by the share of the widest section that is cut.
            measures["margin", axis, side] = min(gap / length, CLEAR_MARGIN) - end / profile.max()
        if grid.has_spacing:
            measures["field", axis, ""] = np.log(len(profile) * grid.spacing[stored])
    return measures


def _profiles(box: Box, mask: Bools, shape: tuple[int, ...]) -> list[Floats]:
    """Count a mask's voxels in each slice, row and column of the image."""
    profiles: list[Floats] = [np.zeros(side) for side in shape]
    for axis, profile in enumerate(profiles):
        profile[box[axis : axis + 1]] = np.count_nonzero(mask, axis=tuple(set(range(mask.ndim)) - {axis}))
    return profiles


def _moments(profile: Floats) -> tuple[float, float, float]:
    """Return the mean, the deviation and the skewness. A voxel's own width keeps the deviation above zero."""
    shares = profile / profile.sum()
    offsets = np.arange(len(profile)) - (mean := shares @ np.arange(len(profile)))
    deviation = np.sqrt(shares @ offsets**2 + 1 / 12)
    return mean, deviation, shares @ offsets**3 / deviation**3
