"""Moving a template to the middle of its cohort, so that the cases' mean displacement is zero.

With T_i from the template to case i, and M = mean(T_i), the maps T_i ∘ M⁻¹ have the identity as their mean.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from medmrf.cohort.survey import centre_of
from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.resample import resample
from medmrf.registration.fields.conversion import field_at_voxels
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.transform import Transform, linear_transform
from medmrf.runtime.arrays import Floats


def rotation_of(affine: Floats, centre: Floats) -> Floats:
    """Return the rigid map nearest to an affine one that takes `centre` to the same place."""
    left, _, right = np.linalg.svd(affine[:-1, :-1])
    rigid = np.eye(len(affine))
    rigid[:-1, :-1] = left @ right
    rigid[:-1, -1] = apply_affine(affine, centre) - rigid[:-1, :-1] @ centre
    return rigid


def to_old_template(transforms: Iterable[Transform], grid: Grid, kind: str, most_degrees: float) -> Transform:
    """Return M⁻¹, from a new template on `grid` to the one that the transforms start from.

    A case that lies turned by over `most_degrees` is turned back first, or its pose would shrink the mean.
    """
    count, affines = 0, np.zeros((grid.ndim + 1,) * 2)
    fields: Floats = np.zeros((), np.float32)
    for transform in transforms:
        old, centre = transform.fixed_grid, centre_of(transform.fixed_grid)
        pose = rotation_of(transform.affine, centre)
        if np.trace(pose[:-1, :-1]) < grid.ndim - 2 + 2 * np.cos(np.radians(most_degrees)):
            back = np.linalg.inv(pose)
            back[:-1, -1] += apply_affine(pose, centre) - centre
            transform = composed(transform, linear_transform(transform.moving_grid, grid, back))
        count, affines = count + 1, affines + transform.affine
        if kind == "deformable":
            fields = fields + transform.field
    affine = rotation_of(affines / count, centre) if kind == "rigid" else affines / count
    if kind != "deformable":
        return linear_transform(grid, old, np.linalg.inv(affine))
    mean = Transform(old, grid, affine, transform.field_grid, fields / np.float32(count))
    own = grid if transform.field_grid.matches(old) else _as_coarse(grid, transform.field_grid)
    return Transform(grid, old, np.linalg.inv(affine), own, field_at_voxels(mean.to_fixed, own))


def composed(first: Transform, second: Transform, grid: Grid | None = None) -> Transform:
    """Return the map that does `first` and then `second`, with its field on `grid` or on that of `first`."""
    grid, findings = grid or first.field_grid, second.findings
    field = field_at_voxels(lambda points: second.to_moving(first.to_moving(points)), grid)
    if findings is not None:
        error = findings.coarse_uncertainty
        error = resample(error, _as_coarse(first.fixed_grid, error.grid), through=first.to_moving)
        findings = replace(findings, coarse_uncertainty=error)
    return Transform(
        first.fixed_grid, second.moving_grid, second.affine @ first.affine, grid, field, findings
    )


def _as_coarse(grid: Grid, other: Grid) -> Grid:
    return field_grid(grid, float(other.spacing.min()))
