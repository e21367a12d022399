"""Corresponding meshes from 3D masks.

One case's surfaces are carried to the others by the same search that segments a new volume, with the
masks as its data term. Their mean is a better template, and is carried to every case in turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Floats
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.surfaces.fitting.controls import ControlSearch
from medmrf.segmentation.surfaces.fitting.data_terms import LogOdds
from medmrf.segmentation.surfaces.fitting.distances import DistancePrior
from medmrf.segmentation.surfaces.fitting.pose import InitialAlignment
from medmrf.segmentation.surfaces.fitting.refinement import Refinement
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.segmentation.surfaces.seed import Meshing, labelled
from medmrf.shapes.alignment import procrustes, scale_of


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A mean template, its vertices (cases, V, 3) in each case's world, and its rotation into each.

    Vertices are NaN where a structure is unlabelled or absent.
    """

    template: Template
    shapes: Floats
    rotations: Floats
    piece_counts: tuple[int, ...]

    def distances(self) -> DistancePrior:
        controls = self.template.controls
        return DistancePrior.learnt(self.template.vertices[controls], self.shapes[:, controls])


def corresponding_surfaces(
    cases: Sequence[Case], piece_counts: Mapping[str, int], progress: Progress = unwatched
) -> Surfaces:
    """Place the same vertices on the masks of each case. Every case must show some structure."""
    seed = Meshing().seed_template(cases, piece_counts)
    surfaces = Surfaces(seed, seed.vertices[None], np.eye(3)[None], tuple(piece_counts.values()))
    rounds = _some_of_each(cases, seed.structures), cases
    done = 0
    for chosen in rounds:
        shapes, prior = [], surfaces.distances()
        for shape in map_in_threads(partial(_carried, surfaces, prior), chosen):
            shapes.append(shape)
            done += 1
            progress("Matching surfaces", done, sum(map(len, rounds)))
        alignment = procrustes(shapes)
        rotations = np.array([pose[:3, :3].T / scale_of(pose) for pose in alignment.poses])
        template = surfaces.template.averaged(alignment.aligned)
        surfaces = Surfaces(template, np.array(shapes), rotations, surfaces.piece_counts)
    return surfaces


def _some_of_each(cases: Sequence[Case], structures: Sequence[str], enough: int = 16) -> list[Case]:
    """Choose cases at random, until each structure's mean would lose the quirks of the first."""
    chosen: list[Case] = []
    for name in structures:
        showing = [case for case in cases if name in labelled(case)]
        wanted = enough - sum(case in showing for case in chosen)
        others = [case for case in showing if case not in chosen]
        order = np.random.default_rng(0).permutation(len(others)).tolist()
        chosen += [others[number] for number in order[: max(wanted, 0)]]
    return chosen


def _carried(surfaces: Surfaces, prior: DistancePrior, case: Case) -> Floats:
    template = surfaces.template
    data = LogOdds.of_masks(case, template.structures)
    pose = InitialAlignment().find_pose(template, data, surfaces.rotations)
    vertices = Refinement().refine(template, data, ControlSearch().move(template, prior, data, pose)[0])[0]
    is_shown = np.isin(template.structures, labelled(case))
    return np.where(is_shown[template.owners, None], vertices, np.nan)
