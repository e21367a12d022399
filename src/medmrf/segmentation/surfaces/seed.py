"""The first template: the surfaces of an ordinary case with the usual topology."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.correspondence.tracing import SPECK_SHARE
from medmrf.segmentation.surfaces.fitting.data_terms import LogOdds, signed_depths
from medmrf.segmentation.surfaces.fitting.pose import InitialAlignment
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.shapes.boxes import subgrid
from medmrf.shapes.geometry import cell_normals
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.pieces import largest_pieces, piece_sizes
from medmrf.shapes.remeshing import euler_number, level_surface, relaxed, simplified


@dataclass(frozen=True)
class Meshing:
    candidates: int = 8  # the most ordinary cases, which are meshed
    usual_share: float = 0.25  # the simplest topology that so many have is used: slices only add handles
    detail: int = 44  # voxels along the side of a cube as large as a structure's box
    swelling: float = 0.8  # of those voxels, which closes pinholes; fitting takes it back
    vertices_a_structure: int = 1600  # are within a voxel of most organs
    most_vertices: int = 12_000  # which many structures share
    fewest_vertices: int = 200
    relaxing_rounds: int = 10

    def seed_template(self, cases: Sequence[Case], piece_counts: Mapping[str, int]) -> Template:
        """Mesh each structure. Those that the chosen case lacks come from other cases, posed to fit."""
        meshes: dict[str, Mesh] = {}
        while missing := [name for name in piece_counts if name not in meshes]:
            case, surfaces = self._best_source(cases, missing, list(meshes), piece_counts)
            pose: Floats = np.eye(4)
            pose[:3, 3] = case.image.grid.to_world(case.image.grid.corners().mean(axis=0))
            if set(meshes) & set(labelled(case)):
                known = LogOdds.of_masks(case, list(meshes))
                pose = InitialAlignment().find_pose(Template.of(meshes), known, np.eye(3)[None])
            budget = min(self.vertices_a_structure, self.most_vertices // len(piece_counts))
            for name, surface in surfaces.items():
                area = np.linalg.norm(cell_normals(surface), axis=1).sum()
                count = max(min(budget, int(area / case.image.grid.spacing.min() ** 2)), self.fewest_vertices)
                mesh = relaxed(simplified(surface, count), self.relaxing_rounds)
                meshes[name] = mesh.moved_to(apply_affine(np.linalg.inv(pose), mesh.vertices))
        return Template.of({name: meshes[name] for name in piece_counts})

    def _best_source(
        self, cases: Sequence[Case], missing: list[str], done: list[str], piece_counts: Mapping[str, int]
    ) -> tuple[Case, dict[str, Mesh]]:
        """Choose a case that shows many of the missing structures, and if possible some that are done."""

        def usefulness(case: Case) -> tuple[bool, bool, int]:
            shown = set(labelled(case))
            return not shown.isdisjoint(missing), not shown.isdisjoint(done), len(shown.intersection(missing))

        names = [name for name in labelled(max(cases, key=usefulness)) if name in missing]
        best = max(map(usefulness, cases))
        fullest = [case for case in cases if usefulness(case) == best and set(names) <= set(labelled(case))]
        sizes = np.log([[one.masks[n].sum() * one.image.grid.voxel_size for n in names] for one in fullest])
        order = np.argsort(np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1), kind="stable")
        ordinary = [fullest[number] for number in order[: self.candidates]]
        sources = [(one, {n: self._surface(one, n, piece_counts[n]) for n in names}) for one in ordinary]
        eulers = np.array([[euler_number(mesh) for mesh in surfaces.values()] for _, surfaces in sources])
        usual = np.quantile(eulers, 1 - self.usual_share, axis=0, method="higher")
        return sources[np.abs(eulers - usual).sum(axis=1).argmin()]

    def _surface(self, case: Case, structure: str, piece_count: int) -> Mesh:
        """Return the smooth surface of a mask's largest pieces, without the smallest hollows."""
        from scipy import ndimage

        depth = signed_depths(case, [structure])[0]
        extent = np.array(depth.grid.shape) * depth.grid.spacing
        step = np.prod(extent) ** (1 / 3) / self.detail
        scaling = np.diag([*(step / depth.grid.spacing), 1])
        grid = Grid(tuple(np.ceil(extent / step).astype(int)), depth.grid.affine @ scaling)
        share = resample(Image(depth.voxels > 0, depth.grid), grid).voxels
        # Closing by half a slice joins the rings into which thick slices cut a thin wall.
        closing = np.ptp(depth.grid.spacing) / 2 / step
        rim = int(closing) + 2
        outside = np.pad(share < share.max() / 3, rim, constant_values=True)
        swollen = ndimage.distance_transform_edt(outside) <= closing
        field = smooth(ndimage.distance_transform_edt(swollen) - ndimage.distance_transform_edt(~swollen), 1)
        field += max(self.swelling - closing, self.swelling - field.max())
        grid = subgrid(grid, np.full(3, -rim), np.add(grid.shape, rim))
        inside = largest_pieces(field > 0, piece_count)
        hollows = ndimage.label(~inside)[0]
        inside |= (np.bincount(hollows.ravel()) < SPECK_SHARE * inside.sum())[hollows]
        return level_surface(Image(np.where(inside, np.abs(field), -np.abs(field)), grid))


def labelled(case: Case) -> list[str]:
    """Return the structures that a case shows."""
    return [name for name, mask in case.masks.items() if mask.any()]


def usual_piece_counts(cases: Sequence[Case]) -> dict[str, int]:
    """Return the number of pieces that each structure has most often."""
    votes: dict[str, Counter[int]] = {name: Counter() for case in cases for name in case.masks}
    for case in cases:
        for name in labelled(case):
            sizes = piece_sizes(case.masks[name])
            votes[name][int((sizes >= SPECK_SHARE * sizes.max()).sum())] += 1
    return {name: min(own, key=lambda count: (-own[count], count)) for name, own in votes.items() if own}
