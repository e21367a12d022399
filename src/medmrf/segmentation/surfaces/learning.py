"""Learning the 3D shape model from masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.model import outline_of
from medmrf.segmentation.outline import Outline
from medmrf.segmentation.quality.assessment import Quality
from medmrf.segmentation.stages import Prediction, Query
from medmrf.segmentation.surfaces.correspondence import Surfaces, corresponding_surfaces
from medmrf.segmentation.surfaces.prior import SurfacePrior
from medmrf.segmentation.surfaces.regions import RegionStatistics
from medmrf.segmentation.surfaces.seed import labelled, usual_piece_counts
from medmrf.segmentation.surfaces.slices import straightened_case


@dataclass(frozen=True, eq=False)
class SurfaceModel:
    """The 3D prior by itself, for log-odds from any classifier."""

    prior: SurfacePrior
    quality: Quality
    label_values: dict[str, int]

    @property
    def structures(self) -> tuple[str, ...]:
        return self.prior.template.structures

    def fit(
        self,
        image: Image,
        log_odds: Floats,
        log_odds_grid: Grid,
        *,
        data_term: str = "network",
        pins: Mapping[tuple[str, int], Floats] | None = None,
    ) -> Outline:
        """Outline the structures, given each one's log-odds (structures, *log_odds_grid.shape)."""
        regions = dict(zip(self.structures, (Image(one, log_odds_grid) for one in log_odds), strict=True))
        prediction = Prediction(image, regions, log_odds_grid)
        fit = replace(self.prior, data_term=data_term).infer(prediction, Query(pins or {}))
        return outline_of(image, fit, self.quality, self.label_values, dict.fromkeys(regions, "shape"))


def learn_surface_model(cases: Sequence[Case], progress: Progress = unwatched) -> SurfaceModel:
    """Learn the shapes of all structures that the cases' masks name, in the order in which they first do."""
    for case in cases:
        if case.image.ndim != 3:
            raise InputError(f"case {case.id}: surfaces are learnt from volumes, but the image is 2D")
    piece_counts = usual_piece_counts(cases)
    never_seen = [name for case in cases for name in case.masks if name not in piece_counts]
    if never_seen or not piece_counts:
        raise InputError(
            f"no case has a mask of {never_seen[0] if never_seen else 'anything'} with a voxel in it"
        )
    cases = [straightened_case(case) for case in cases if labelled(case)]
    return model_of(cases, corresponding_surfaces(cases, piece_counts, progress))


def model_of(cases: Sequence[Case], surfaces: Surfaces) -> SurfaceModel:
    template, ranges = surfaces.template, {}
    for name in template.structures:
        volumes = [
            one.masks[name].sum() * one.image.grid.voxel_size for one in cases if name in labelled(one)
        ]
        ranges[name] = float(min(volumes)), float(max(volumes))
    prior = SurfacePrior(
        template,
        surfaces.distances(),
        RegionStatistics.learnt(template, cases, surfaces.shapes),
        surfaces.rotations,
        np.array([least for least, _ in ranges.values()]),
        surfaces.piece_counts,
        are_exclusive=not any(map(_masks_overlap, cases)),
    )
    label_values = {name: int(value) for case in cases for name, value in case.label_values.items()}
    return SurfaceModel(prior, Quality(volume_ranges_mm3=ranges, least_overlap=0.7), label_values)


def _masks_overlap(case: Case) -> bool:
    masks = list(case.masks.values())
    return bool(np.count_nonzero(np.any(masks, axis=0)) < sum(map(np.count_nonzero, masks)))
