"""Corresponding meshes from 3D masks.

One case's surfaces are carried to the others by the same search that segments a new volume, with the
masks as its evidence. Their mean is a better template, and is carried to every case in turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Floats
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.correspondence.seed import labelled, seed_template
from medmrf.segmentation.surfaces.controls import move_controls
from medmrf.segmentation.surfaces.evidence import LogOdds
from medmrf.segmentation.surfaces.pose import find_pose
from medmrf.segmentation.surfaces.prior import DistancePrior
from medmrf.segmentation.surfaces.refinement import refine
from medmrf.segmentation.surfaces.template import Template
from medmrf.shapes.alignment import procrustes, scale_of

# The mean of so many cases has lost the quirks of the first.
FIRST_ROUND_CASES = 16


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A mean template, its vertices (cases, V, 3) in each case's world, and its rotation into each.

    Vertices are NaN where a structure is unlabelled or absent.
    """

    template: Template
    shapes: Floats
    rotations: Floats


def corresponding_surfaces(
    cases: Sequence[Case], piece_counts: Mapping[str, int], progress: Progress = unwatched
) -> Surfaces:
    """Place the same vertices on the masks of each case. Every case must show some structure."""
    seed = seed_template(cases, piece_counts)
    surfaces = Surfaces(seed, seed.vertices[None], np.eye(3)[None])
    rounds = _some_of_each(cases, seed.structures), cases
    done = 0
    for chosen in rounds:
        template = surfaces.template
        prior = DistancePrior.learnt(
            template.vertices[template.controls], surfaces.shapes[:, template.controls]
        )
        shapes = []
        for shape in map_in_threads(partial(_carried, surfaces, prior), chosen):
            shapes.append(shape)
            done += 1
            progress("Matching surfaces", done, sum(map(len, rounds)))
        alignment = procrustes(shapes)
        rotations = np.array([pose[:3, :3].T / scale_of(pose) for pose in alignment.poses])
        surfaces = Surfaces(template.averaged(alignment.aligned), np.array(shapes), rotations)
    return surfaces


def _some_of_each(cases: Sequence[Case], structures: Sequence[str]) -> list[Case]:
    """Choose cases from all through the list, so that each structure is in enough of them."""
    chosen: list[Case] = []
    for name in structures:
        showing = [case for case in cases if name in labelled(case)]
        wanted = FIRST_ROUND_CASES - sum(case in showing for case in chosen)
        others = [case for case in showing if case not in chosen]
        chosen += [
            others[number] for number in np.random.default_rng(0).permutation(len(others))[: max(wanted, 0)]
        ]
    return chosen


def _carried(surfaces: Surfaces, prior: DistancePrior, case: Case) -> Floats:
    template = surfaces.template
    evidence = LogOdds.of_masks(case, template.structures)
    pose = find_pose(template, evidence, surfaces.rotations)
    vertices = refine(template, evidence, move_controls(template, prior, evidence, pose)[0])[0]
    is_shown = np.isin(template.structures, labelled(case))
    return np.where(is_shown[template.owners, None], vertices, np.nan)
