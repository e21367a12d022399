"""Registering two images: the stages in their order."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Image
from medmrf.imaging.similarities.metrics import Metric, metric_of
from medmrf.registration.deformable import DISCRETE_CELL_VOXELS, Deformer
from medmrf.registration.fields.conversion import field_of, spline_of
from medmrf.registration.fields.spline import Spline
from medmrf.registration.inputs import check_grids, working_side
from medmrf.registration.linear.alignment import find_pose, match_blocks, polish_pose
from medmrf.registration.linear.initial_alignment import edge_agreement
from medmrf.registration.memory import check_memory
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.pyramid import Level, Side, field_grid, working_grids
from medmrf.registration.transform import Findings, Transform, checked_affine
from medmrf.registration.uncertainty import uncertainty_of
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

DEFAULTS = RegistrationOptions()
# After alignment, unrelated images reached an agreement of 0.17, and related ones at least 0.36.
LEAST_AGREEMENT = 0.25
# The edges of a few voxels agree by chance: about this many voxels are one independent sample.
VOXELS_A_SAMPLE = 10
# A start that strays less than this from its affine is an affine, stored as a field.
LINEAR_START_VOXELS = 0.01
# No body is this many times as stretched along one axis as along another.
MOST_DISTORTION = 2.0


def register(
    fixed: Image,
    moving: Image,
    options: RegistrationOptions = DEFAULTS,
    *,
    fixed_mask: Image | ArrayLike | None = None,
    moving_mask: Image | ArrayLike | None = None,
    start: Transform | ArrayLike | None = None,
    progress: Progress = unwatched,
) -> Transform:
    """Find the map from the fixed image's world to the moving image's.

    Only voxels inside the masks are matched. `start` is a homogeneous matrix between the two worlds, which
    the rigid and affine stage refines, or an earlier transform, whose deformation is carried on.
    """
    for name, image in ("fixed", fixed), ("moving", moving):
        if not isinstance(image, Image):
            raise InputError(f"{name} must be an Image, not {type(image).__name__}; see Image.from_array")
    if not isinstance(options, RegistrationOptions):
        raise InputError(f"options must be RegistrationOptions, not {type(options).__name__}")
    check_grids(fixed.grid, moving.grid, options)
    check_memory(fixed.grid, moving.grid, options, fixed.voxels.nbytes + moving.voxels.nbytes)
    metric = metric_of(options.metric)
    fixed_grid, moving_grid = working_grids(fixed.grid, moving.grid, options.resolution_mm)
    progress("aligning", 0, 1)
    fixed_side, fixed_reasons = working_side(fixed, fixed_mask, fixed_grid, "fixed", metric.compares_values)
    moving_side, moving_reasons = working_side(
        moving, moving_mask, moving_grid, "moving", metric.compares_values
    )
    sides = fixed_side, moving_side

    first = spline = _first_spline(*sides, start, options)
    # Sub-voxel steps would stir even an image that lies on itself.
    is_matched = (
        start is None
        and fixed_grid.matches(moving_grid)
        and np.array_equal(fixed_side.voxels[1], moving_side.voxels[1])
    )
    if options.align and not is_matched and not spline.displacements.any():
        affine = _aligned(*sides, metric, spline.affine, options, trusts_start=start is not None)
        spline = Spline.of_affine(affine, fixed_grid.shape, spline.spacing)
    doubts = _doubts(*sides, spline, options)
    progress("aligning", 1, 1)

    deformer = Deformer(*sides, metric, options, spline)
    if options.kind == "deformable" and not is_matched:
        _deform(deformer, progress)
        spline = deformer.spline
    else:
        # What a deformation would change shows where the linear map is wrong.
        for factor in deformer.dense_factors():
            deformer.search(factor)

    before, after = (
        _agreement(*sides, each, max(1, fixed_side.coarsest // 2))[0] for each in (first, spline)
    )
    reasons = (*fixed_reasons, *moving_reasons, *doubts)
    uncertainty = uncertainty_of(spline, deformer)
    findings = Findings(
        options.kind, options.metric_name, before, after, tuple(deformer.records), reasons, uncertainty
    )
    grid = field_grid(fixed.grid, options.field_spacing_mm)
    affine = moving_grid.affine @ spline.affine @ np.linalg.inv(fixed_grid.affine)
    return Transform(
        fixed.grid, moving.grid, affine, grid, field_of(spline, fixed_grid, moving_grid, grid), findings
    )


def _first_spline(
    fixed: Side, moving: Side, start: Transform | ArrayLike | None, options: RegistrationOptions
) -> Spline:
    ndim, spacing = fixed.grid.ndim, DISCRETE_CELL_VOXELS * fixed.coarsest
    if isinstance(start, Transform):
        if start.fixed_grid.ndim != ndim:
            raise InputError(f"the start is a {start.fixed_grid.ndim}D transform, but the images are {ndim}D")
        spline = spline_of(start, fixed.grid, moving.grid, spacing)
        if options.kind == "deformable" and np.abs(spline.displacements).max() > LINEAR_START_VOXELS:
            return spline
        start = start.affine
    world = np.eye(ndim + 1) if start is None else checked_affine(start, ndim, "the start")
    return Spline.of_affine(
        np.linalg.inv(moving.grid.affine) @ world @ fixed.grid.affine, fixed.grid.shape, spacing
    )


def _aligned(
    fixed: Side,
    moving: Side,
    metric: Metric,
    affine: Floats,
    options: RegistrationOptions,
    trusts_start: bool,
) -> Floats:
    is_rigid, factor = options.kind == "rigid", fixed.coarsest
    if trusts_start:
        affine = match_blocks(fixed, moving, metric, affine, is_rigid, factor)
    else:
        affine = find_pose(fixed, moving, metric, affine, is_rigid)
    # The deformable stage needs only a rough alignment.
    while factor >= (fixed.coarsest if options.kind == "deformable" else 1):
        if options.polish and metric.polish:
            affine = polish_pose(fixed, moving, metric.polish, affine, is_rigid, factor)
        elif factor < fixed.coarsest:
            affine = match_blocks(fixed, moving, metric, affine, is_rigid, factor)
        factor //= 2
    return affine


def _deform(deformer: Deformer, progress: Progress) -> None:
    measure = deformer.metric.polish if deformer.options.polish else None
    dense, fine = deformer.dense_factors(), deformer.fine_factors()
    for done, factor in enumerate(dense):
        progress("deforming", done, len(dense + fine))
        deformer.search(factor)
    refine: Callable[[int], None] = deformer.refine
    if measure:
        refine = partial(deformer.polish, measure=measure, inverted_share=deformer.inverted_share())
    for done, factor in enumerate(fine, len(dense)):
        progress("deforming", done, len(dense + fine))
        refine(factor)
    progress("deforming", len(dense + fine), len(dense + fine))


def _agreement(fixed: Side, moving: Side, spline: Spline, factor: int) -> tuple[float, float]:
    return edge_agreement(Level(fixed, moving, factor, spline.affine), spline)


def _doubts(fixed: Side, moving: Side, spline: Spline, options: RegistrationOptions) -> list[str]:
    """Judge the linear alignment: a deformation can make even unrelated images look alike."""
    agreement, overlap = _agreement(fixed, moving, spline, fixed.coarsest)
    if overlap == 0:
        remedy = "check their spacings and masks" if options.align else "align them first, or give a start"
        raise InputError(f"the images do not overlap; {remedy}")
    doubts = []
    if agreement < max(LEAST_AGREEMENT, (VOXELS_A_SAMPLE / overlap) ** 0.5):
        doubts.append(
            f"the images may share no anatomy: once aligned, their edges correlate by {agreement:.2f}"
        )
    linear = moving.grid.affine @ spline.affine @ np.linalg.inv(fixed.grid.affine)
    if (distortion := np.linalg.cond(linear[:-1, :-1])) > MOST_DISTORTION:
        doubts.append(f"the alignment stretches one direction {distortion:.1f} times as much as another")
    return doubts
