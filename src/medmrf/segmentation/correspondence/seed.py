"""The first template: the surfaces of an ordinary case with the usual topology."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.correspondence.tracing import SPECK_SHARE
from medmrf.segmentation.surfaces.evidence import LogOdds, signed_depths, window
from medmrf.segmentation.surfaces.pose import find_pose
from medmrf.segmentation.surfaces.template import Template
from medmrf.shapes.geometry import cell_normals
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.remeshing import euler_number, level_surface, relaxed, simplified

# So many of the most ordinary cases are meshed. The simplest topology that this share has is the one used,
# because thick slices add handles to a thin wall and never take one away.
CANDIDATES, USUAL_SHARE = 8, 0.25
# A structure is meshed on a grid with this many voxels along the side of a cube as large as its box.
MESHING_DETAIL = 44
# The surface is set out by this many of those voxels, which closes pinholes. Fitting takes it back.
SWELLING = 0.8
# A surface of so many vertices is within a voxel of most organs; many structures share the total.
VERTICES_A_STRUCTURE, MOST_VERTICES, FEWEST_VERTICES = 1600, 12_000, 200
RELAXING_ROUNDS = 10


def labelled(case: Case) -> list[str]:
    """Return the structures that a case shows."""
    return [name for name, mask in case.masks.items() if mask.any()]


def seed_template(cases: Sequence[Case], piece_counts: Mapping[str, int]) -> Template:
    """Mesh each structure. Those that the chosen case lacks come from other cases, posed to fit."""
    meshes: dict[str, Mesh] = {}
    while missing := [name for name in piece_counts if name not in meshes]:
        case, surfaces = _best_source(cases, missing, list(meshes), piece_counts)
        pose: Floats = np.eye(4)
        pose[:3, 3] = case.image.grid.to_world(case.image.grid.corners().mean(axis=0))
        if set(meshes) & set(labelled(case)):
            pose = find_pose(Template.of(meshes), LogOdds.of_masks(case, list(meshes)), np.eye(3)[None])
        budget = min(VERTICES_A_STRUCTURE, MOST_VERTICES // len(piece_counts))
        for name, surface in surfaces.items():
            faces = np.linalg.norm(cell_normals(surface), axis=1).sum() / case.image.grid.spacing.min() ** 2
            mesh = relaxed(
                simplified(surface, max(min(budget, int(faces)), FEWEST_VERTICES)), RELAXING_ROUNDS
            )
            meshes[name] = mesh.moved_to(apply_affine(np.linalg.inv(pose), mesh.vertices))
    return Template.of({name: meshes[name] for name in piece_counts})


def usual_piece_counts(cases: Sequence[Case]) -> dict[str, int]:
    """Return the number of pieces that each structure has most often."""
    from scipy import ndimage

    votes: dict[str, Counter[int]] = {name: Counter() for case in cases for name in case.masks}
    for case in cases:
        for name in labelled(case):
            box = case.masks[name][ndimage.find_objects(case.masks[name].view(np.uint8))[0]]
            sizes = np.bincount(ndimage.label(box, np.ones((3, 3, 3)))[0][box])
            votes[name][int((sizes >= SPECK_SHARE * sizes.max()).sum())] += 1
    return {name: min(own, key=lambda count: (-own[count], count)) for name, own in votes.items() if own}


def _best_source(
    cases: Sequence[Case], missing: list[str], done: list[str], piece_counts: Mapping[str, int]
) -> tuple[Case, dict[str, Mesh]]:
    """Choose a case that shows many of the missing structures, and if possible some that are done."""

    def usefulness(case: Case) -> tuple[bool, bool, int]:
        shown = set(labelled(case))
        return not shown.isdisjoint(missing), not shown.isdisjoint(done), len(shown.intersection(missing))

    names = [name for name in labelled(max(cases, key=usefulness)) if name in missing]
    best = max(map(usefulness, cases))
    fullest = [case for case in cases if usefulness(case) == best and set(names) <= set(labelled(case))]
    sizes = np.log(
        [[case.masks[name].sum() * case.image.grid.voxel_size for name in names] for case in fullest]
    )
    ordinary = np.argsort(np.abs(sizes - np.median(sizes, axis=0)).sum(axis=1), kind="stable")[:CANDIDATES]
    sources = [
        (fullest[number], {name: _surface(fullest[number], name, piece_counts[name]) for name in names})
        for number in ordinary
    ]
    eulers = np.array([[euler_number(mesh) for mesh in surfaces.values()] for _, surfaces in sources])
    usual = np.quantile(eulers, 1 - USUAL_SHARE, axis=0, method="higher")
    return sources[np.abs(eulers - usual).sum(axis=1).argmin()]


def _surface(case: Case, structure: str, piece_count: int) -> Mesh:
    """Return the smooth surface of a mask's largest pieces, without the smallest hollows."""
    from scipy import ndimage

    depth = signed_depths(case, [structure])[0]
    extent = np.array(depth.grid.shape) * depth.grid.spacing
    step = np.prod(extent) ** (1 / 3) / MESHING_DETAIL
    scaling = np.diag([*(step / depth.grid.spacing), 1])
    grid = Grid(tuple(np.ceil(extent / step).astype(int)), depth.grid.affine @ scaling)
    share = resample(Image(depth.voxels > 0, depth.grid), grid).voxels
    # Closing by half a slice joins the rings into which thick slices cut a thin wall.
    closing = np.ptp(depth.grid.spacing) / 2 / step
    rim = int(closing) + 2
    swollen = (
        ndimage.distance_transform_edt(np.pad(share < share.max() / 3, rim, constant_values=True)) <= closing
    )
    field = smooth(ndimage.distance_transform_edt(swollen) - ndimage.distance_transform_edt(~swollen), 1)
    field += max(SWELLING - closing, SWELLING - field.max())
    grid = window(grid, np.full(3, -rim), np.add(grid.shape, rim))
    pieces = ndimage.label(field > 0)[0]
    kept = np.argsort(np.bincount(pieces.ravel())[1:])[::-1][:piece_count] + 1
    inside = np.isin(pieces, kept)
    hollows = ndimage.label(~inside)[0]
    inside |= (np.bincount(hollows.ravel()) < SPECK_SHARE * inside.sum())[hollows]
    return level_surface(Image(np.where(inside, np.abs(field), -np.abs(field)), grid))
