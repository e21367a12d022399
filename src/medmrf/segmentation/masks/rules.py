"""What the training masks showed of all structures together, applied to what each prior found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from medmrf.imaging.filters import dilated
from medmrf.imaging.image import Grid
from medmrf.imaging.resample import interpolate
from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.costs import probability
from medmrf.segmentation.masks.unaided import PieceRule, thresholded
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit
from medmrf.shapes.boxes import Box, thick_axes
from medmrf.shapes.pieces import NOTHING, ends_of, largest_pieces, ranked_pieces, tight_box, widened


@dataclass(frozen=True)
class MaskRules:
    """The appearance decides a shape's mask where its weight is zero, where the shape has missed it, and
    where the image's edge cuts it in two. Then rivals settle their borders.
    """

    pieces: dict[str, PieceRule] = field(default_factory=dict)  # of the shapes that can be overruled
    rivals: tuple[tuple[str, str], ...] = ()  # pairs that did not overlap in training
    widest_crack: float = 2.0  # between rivals, in voxels of the log-odds

    def applied(self, prediction: Prediction, fits: Sequence[Fit], query: Query) -> dict[str, StructureFit]:
        """Return each structure's final answer. Of two priors that have one structure, the later decides."""
        found = {name: one for fit in fits for name, one in fit.structures.items()}
        pinned = {name for name, _ in query.pins}
        names = [name for name in self.pieces if name in prediction.log_odds and name not in pinned]
        checked = map_in_threads(lambda name: self._checked(prediction, name, found[name], query), names)
        found |= dict(zip(names, list(checked), strict=True))
        settled: set[frozenset[str]] = set()
        for fit in fits:
            own = [name for name, one in fit.structures.items() if fit.are_exclusive and found[name] is one]
            settled.update(map(frozenset, combinations(own, 2)))
        pairs = [pair for pair in self.rivals if frozenset(pair) not in settled]
        before, found = found, self.without_overlaps(prediction, found, pairs, self.widest_crack, pinned)
        for name in self.pieces:
            if (one := found[name]) is not before[name]:
                # Voxels that changed hands may have left crumbs.
                count = len(ranked_pieces(np.asarray(before[name].mask))[1])
                found[name] = replace(one, mask=largest_pieces(np.asarray(one.mask), count))
        return found

    def _checked(self, prediction: Prediction, name: str, fitted: StructureFit, query: Query) -> StructureFit:
        grid, is_heeded = prediction.image.grid, fitted.mask is not None and query.weight(name) > 0
        if is_heeded and not fitted.is_absent and not _touches_edge(fitted, grid):
            return fitted
        seen, cut_off = thresholded(prediction.log_odds[name], grid, self.pieces[name])
        assert seen.mask is not None
        if np.count_nonzero(seen.mask) <= fitted.least_voxels:
            nothing = replace(
                fitted.absent(), mask=np.zeros_like(seen.mask), box=seen.box, expected_overlap=0.0
            )
            return fitted if is_heeded else nothing
        # Thick slices part a structure by themselves, so there the shape keeps its say.
        if is_heeded and np.any(fitted.mask) and (cut_off is None or thick_axes(grid).any()):
            return fitted if cut_off is None else _with_cut_off(fitted, replace(seen, mask=cut_off), grid)
        return replace(
            fitted, mask=seen.mask, box=seen.box, expected_overlap=seen.expected_overlap, is_absent=False
        )

    @staticmethod
    def without_overlaps(
        prediction: Prediction,
        found: Mapping[str, StructureFit],
        pairs: Sequence[tuple[str, str]],
        widest_crack: float = 0,
        favoured: set[str] | frozenset[str] = frozenset(),
    ) -> dict[str, StructureFit]:
        """Give to the likelier of a pair what both claim, and cracks that are probably in one of them."""
        grid, found = prediction.image.grid, dict(found)
        pairs = [
            pair
            for pair in pairs
            if all(name in prediction.log_odds and np.any(found[name].mask) for name in pair)
        ]
        if not pairs:
            return found
        names = {name for pair in pairs for name in pair}
        coarsest = max(prediction.log_odds[name].grid.spacing.min() for name in names)
        reach = np.rint(widest_crack * coarsest / grid.spacing).astype(int)
        masks = whole_masks({name: found[name] for name in names}, grid)
        boxes = {name: _widened(found[name], reach, grid) for name in names}
        changed = set[str]()
        for pair in pairs:
            (first, last), (other_first, other_last) = (ends_of(boxes[name]) for name in pair)
            first, last = np.maximum(first, other_first), np.minimum(last, other_last)
            if (first >= last).any():
                continue
            box = tuple(map(slice, first, last))
            one, other = (masks[name][box] for name in pair)
            near = tight_box(one, reach)
            near = _within(near, tight_box(other[near], reach)) if near[0].stop else near
            one, other = one[near], other[near]
            is_open = dilated(one, reach) & dilated(other, reach) & (one == other)
            indices = np.argwhere(is_open) + first + ends_of(near)[0]
            world = grid.to_world(indices)
            mine, theirs = (
                interpolate(own.voxels, own.grid.to_index(world), NOTHING)
                for own in map(prediction.log_odds.__getitem__, pair)
            )
            is_claimed = one[is_open]
            is_crack = ~is_claimed & (probability(mine) + probability(theirs) > 0.5)
            for third in {name for rivals in pairs if set(rivals) & set(pair) for name in rivals}:
                is_crack &= ~masks[third][*indices.T]
            lead = (pair[0] in favoured) - (pair[1] in favoured)
            wins = np.where(is_claimed & bool(lead), lead > 0, mine >= theirs)
            changed.update(pair if (is_claimed | is_crack).any() else ())
            one[is_open], other[is_open] = (is_claimed | is_crack) & wins, (is_claimed | is_crack) & ~wins
        return found | {
            name: replace(found[name], mask=masks[name][box], box=box)
            for name, box in boxes.items()
            if name in changed
        }


def whole_masks(found: Mapping[str, StructureFit], grid: Grid) -> dict[str, Bools]:
    masks = {name: np.zeros(grid.shape, bool) for name, one in found.items() if one.mask is not None}
    for name, mask in masks.items():
        mask[found[name].box] = found[name].mask
    return masks


def _with_cut_off(fitted: StructureFit, pieces: StructureFit, grid: Grid) -> StructureFit:
    mask, cut_off = whole_masks({"shape": fitted, "pieces": pieces}, grid).values()
    if 2 * np.count_nonzero(mask[pieces.box] & cut_off[pieces.box]) > np.count_nonzero(cut_off[pieces.box]):
        return fitted
    mask[pieces.box] |= cut_off[pieces.box]
    return replace(fitted, mask=mask[box := tight_box(mask)], box=box)


def _within(outer: Box, inner: Box) -> Box:
    return tuple(slice(o.start + i.start, o.start + i.stop) for o, i in zip(outer, inner, strict=True))


def _widened(found: StructureFit, margin: Ints | int, grid: Grid) -> Box:
    """Return the box of the image that just holds a mask, with a margin."""
    assert found.mask is not None
    return widened(
        _within(found.box or (slice(0, 0),) * grid.ndim, tight_box(found.mask)), margin, grid.shape
    )


def _touches_edge(found: StructureFit, grid: Grid) -> bool:
    first, last = ends_of(_widened(found, 1, grid))
    return bool((first == 0).any() or (last == grid.shape).any())
