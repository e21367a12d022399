"""Learning the 3D shape model from masks."""

from collections.abc import Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.correspondence.meshes import Surfaces, corresponding_surfaces
from medmrf.segmentation.correspondence.seed import labelled, usual_piece_counts
from medmrf.segmentation.surfaces.model import SurfaceModel
from medmrf.segmentation.surfaces.prior import DistancePrior
from medmrf.segmentation.surfaces.regions import RegionStatistics
from medmrf.segmentation.surfaces.slices import straightened_case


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
    return model_of(
        cases, corresponding_surfaces(cases, piece_counts, progress), tuple(piece_counts.values())
    )


def model_of(cases: Sequence[Case], surfaces: Surfaces, piece_counts: tuple[int, ...]) -> SurfaceModel:
    template = surfaces.template
    volumes = [
        [case.masks[name].sum() * case.image.grid.voxel_size for case in cases if name in labelled(case)]
        for name in template.structures
    ]
    return SurfaceModel(
        template,
        DistancePrior.learnt(template.vertices[template.controls], surfaces.shapes[:, template.controls]),
        RegionStatistics.learnt(template, cases, surfaces.shapes),
        surfaces.rotations,
        volume_ranges=np.array([(min(own), max(own)) for own in volumes]),
        piece_counts=piece_counts,
        are_exclusive=not any(map(_masks_overlap, cases)),
        label_values={name: int(value) for case in cases for name, value in case.label_values.items()},
    )


def _masks_overlap(case: Case) -> bool:
    masks = list(case.masks.values())
    return bool(np.count_nonzero(np.any(masks, axis=0)) < sum(map(np.count_nonzero, masks)))
