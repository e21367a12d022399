"""Learning a prior for each structure, by its kind."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case, LazyCases
from medmrf.imaging.image import Image
from medmrf.imaging.resample import block_means
from medmrf.runtime.arrays import Floats
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.plan import each_case
from medmrf.segmentation.appearance.planning.survey import CaseSurvey, Survey
from medmrf.segmentation.contours.annotations import annotate
from medmrf.segmentation.contours.learning import LearntContours, learn_contours
from medmrf.segmentation.contours.points import learn_points
from medmrf.segmentation.contours.poses import check_aspect
from medmrf.segmentation.correspondence.contours import corresponding_contours
from medmrf.segmentation.masks.rules import MaskRules
from medmrf.segmentation.masks.unaided import PieceRule
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.selection.kinds import KindSettings
from medmrf.segmentation.stages import Prior
from medmrf.segmentation.surfaces.correspondence import corresponding_surfaces
from medmrf.segmentation.surfaces.learning import model_of
from medmrf.segmentation.surfaces.prior import SurfacePrior
from medmrf.segmentation.surfaces.slices import straightened_case
from medmrf.segmentation.voxels.prior import VoxelPrior
from medmrf.shapes.pieces import cropped, ends_of, widened


class LearntPriors(NamedTuple):
    """The priors, and what the appearance must learn for them: a picture's contours, or a volume's points."""

    priors: tuple[Prior, ...]
    rules: MaskRules
    contours: LearntContours | None
    points: Floats | None


@dataclass(frozen=True)
class PriorLearner:
    cases: LazyCases
    survey: Survey
    kinds: Mapping[str, str]
    options: TrainingOptions
    progress: Progress
    settings: KindSettings = KindSettings()

    def learn(self, share_a_label_map: bool) -> LearntPriors:
        shapes, free, points = map(self._of_kind, ("shape", "free", "points"))
        counts = {name: self.settings.usual_piece_count(self.survey, name) for name in shapes + free}
        rivals = self.settings.rivals(self.survey, shapes + free, share_a_label_map)
        priors: list[Prior] = []
        contours, world_points = None, None
        if self.survey.ndim == 2 and shapes + points:
            contours = self._contours(shapes, points, rivals)
            priors.append(contours.prior)
        elif shapes:
            priors += self._surfaces({name: counts[name] or 1 for name in shapes})
        if self.survey.ndim == 3 and points:
            prior, world_points = learn_points(self.cases, points)
            priors.append(prior)
        if free:
            priors.append(VoxelPrior({name: PieceRule(counts[name]) for name in free}))
        rules = MaskRules({name: PieceRule(counts[name] or 1, by_corners=False) for name in shapes}, rivals)
        return LearntPriors(tuple(priors), rules, contours, world_points)

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, own in self.kinds.items() if own == kind]

    def _contours(
        self, shapes: list[str], points: list[str], rivals: Sequence[tuple[str, str]]
    ) -> LearntContours:
        surveyed = self.survey.cases
        for case in surveyed:
            check_aspect(case.grid, f"case {case.id}: ")
        masked = [name for name in shapes if not self.survey.has_contours(name)]
        marked = [name for name in self.kinds if name in shapes + points and name not in masked]
        traced = None
        if masked:
            entries = [
                one._replace(load=partial(lambda one, own: self._solid(one.load(), own, masked), one, own))
                for one, own in zip(self.cases.entries, surveyed, strict=True)
            ]
            traced = corresponding_contours(LazyCases(entries), self.progress)
        curves, landmarks = annotate(self.cases, marked, points, traced)
        are_exclusive = masked == shapes and sum(set(pair) <= set(shapes) for pair in rivals) == math.comb(
            len(shapes), 2
        )
        grids = [case.grid for case in surveyed]
        learnt = learn_contours(curves, landmarks, grids, self.options.graph, are_exclusive)
        return learnt._replace(from_landmarks=[name for name in shapes if name in marked])

    def _solid(self, case: Case, surveyed: CaseSurvey, names: Sequence[str]) -> Case:
        """Keep the whole masks of `names`, with the holes of free structures, such as tumours, filled."""
        from scipy.ndimage import binary_fill_holes

        masks = {name: case.masks[name] for name in names if name in surveyed.extents}
        if free := [case.masks[name] for name in self._of_kind("free") if name in case.masks]:
            lesions = np.any(free, axis=0)
            masks = {name: mask | (lesions & binary_fill_holes(mask)) for name, mask in masks.items()}
        return Case(case.image, masks=masks, id=case.id)

    def _surfaces(self, counts: dict[str, int]) -> list[SurfacePrior]:
        groups, surveyed = self.settings.groups(self.survey, list(counts)), self.survey.cases
        order, chosen = np.random.default_rng(0).permutation(len(surveyed)).tolist(), set[int]()
        for name in counts:
            chosen.update(
                [n for n in order if surveyed[n].extents.get(name)][: self.settings.most_shape_cases]
            )
        numbers = sorted(chosen)

        def parts_of(place: int, case: Case) -> list[Case | None]:
            return [self._around(case, surveyed[numbers[place]], group) for group in groups]

        parts, priors = each_case(parts_of, self.cases.subset(numbers), "Cropping", self.progress), []
        for group, own in zip(groups, zip(*parts, strict=True), strict=True):
            cases = [case for case in own if case]
            straight = list(map(straightened_case, cases))
            jumps = (
                np.mean([a is not b for a, b in zip(cases, straight, strict=True)])
                >= self.settings.least_jumping
            )
            cases, own_counts = straight if jumps else cases, {name: counts[name] for name in group}
            prior = model_of(cases, corresponding_surfaces(cases, own_counts, self.progress)).prior
            # A slice without a structure of several pieces is no fault.
            gap_share = prior.slices.gap_share * all(counts[name] == 1 for name in group)
            slices = replace(
                prior.slices, longest_jump=prior.slices.longest_jump * jumps, gap_share=gap_share
            )
            data_term = "regions" if self.options.appearance == "regions" else "network"
            priors.append(
                replace(
                    prior, slices=slices, band=replace(prior.band, gap_share=gap_share), data_term=data_term
                )
            )
        return priors

    def _around(self, case: Case, surveyed: CaseSurvey, names: list[str]) -> Case | None:
        """Cut out some structures and their surroundings, in no more detail than a template can hold."""
        ends = [ends_of(extent.box) for name in names if (extent := surveyed.extents.get(name))]
        if not ends:
            return None
        grid, first, last = case.image.grid, np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
        side_mm = np.prod((last - first) * grid.spacing) ** (1 / 3)
        margin = np.ceil(self.settings.shape_margin * side_mm / grid.spacing).astype(int)
        box = widened(tuple(map(slice, first, last)), margin, grid.shape)
        factors = tuple(np.maximum(side_mm / self.settings.shape_detail // grid.spacing, 1).astype(int))
        image = cropped(case.image, box).grey()
        wanted = [name for name in (*names, *self._of_kind("free")) if name in case.masks]
        shares = {
            name: block_means(Image(case.masks[name][box], image.grid), factors).voxels for name in wanted
        }
        masks = {name: own > own.max() / 2 for name, own in shares.items()}
        reduced = block_means(image, factors)
        return self._solid(
            Case(reduced.with_voxels(reduced.voxels.copy()), masks=masks, id=case.id), surveyed, names
        )
