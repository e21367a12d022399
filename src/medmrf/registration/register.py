"""Registering two images: the stages in their order."""

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Image
from medmrf.imaging.similarities.metrics import metric_of
from medmrf.registration.continuous.refinement import refine
from medmrf.registration.discrete.dense import search_dense
from medmrf.registration.discrete.sparse import refine_sparse
from medmrf.registration.fields.conversion import field_of
from medmrf.registration.fields.spline import Penalty, Spline
from medmrf.registration.inputs import first_spline, working_sides
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.pyramid import Level
from medmrf.registration.linear.alignment import align
from medmrf.registration.linear.initial_alignment import edge_agreement
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.quality import expected_error, review_reasons
from medmrf.registration.settings import Settings
from medmrf.registration.transform import Findings, Transform
from medmrf.runtime.progress import Progress, unwatched

DEFAULTS, SETTINGS = RegistrationOptions(), Settings()


def register(
    fixed: Image,
    moving: Image,
    options: RegistrationOptions = DEFAULTS,
    *,
    fixed_mask: Image | ArrayLike | None = None,
    moving_mask: Image | ArrayLike | None = None,
    start: Transform | ArrayLike | None = None,
    settings: Settings = SETTINGS,
    progress: Progress = unwatched,
) -> Transform:
    """Find the map from the fixed image's world to the moving image's.

    Parameters
    ----------
    fixed, moving : Image
        Two pictures or two volumes, of any modalities.
    options : RegistrationOptions, optional
        The kind of map, the similarity and the smoothness.
    fixed_mask, moving_mask : Image or array_like, optional
        Only voxels inside the masks are matched, and the rest follows smoothly.
    start : Transform or array_like, optional
        A homogeneous matrix from the fixed world to the moving one, which the rigid and affine stage
        refines, or an earlier transform, whose deformation is carried on.
    settings : medmrf.registration.settings.Settings, optional
        Each stage's numbers, for experiments. They may change between releases.
    progress : callable, optional
        Called with the name of a task, the steps done and the steps in all.

    Returns
    -------
    Transform
        A map that does not fold. Its ``findings`` say whether a person should review it.

    References
    ----------
    Glocker, Komodakis, Tziritas, Navab and Paragios, "Dense image registration through MRFs and efficient
    linear programming", Medical Image Analysis 12, 2008.

    Examples
    --------
    >>> fixed, moving, here, there = medmrf.deformed_pair(medmrf.chest_phantom(0).image)
    >>> transform = medmrf.register(fixed, moving)
    >>> bool(np.abs(transform.to_moving(here) - there).mean() < np.abs(here - there).mean() / 3)
    True
    """
    one, other, reasons = working_sides(fixed, moving, (fixed_mask, moving_mask), options, settings.grids)
    metric = metric_of(options.metric, options.polish)
    penalty = Penalty(
        options.smoothness * (settings.picture_weight if fixed.ndim == 2 else 1), options.penalty == "robust"
    )
    first = spline = first_spline(one, other, start, options.kind, settings.discrete.cell * one.coarsest)
    # Sub-voxel steps would stir even an image that lies on itself.
    is_matched = (
        start is None and one.grid.matches(other.grid) and np.array_equal(one.voxels[1], other.voxels[1])
    )
    is_linear = options.kind != "deformable" or is_matched

    progress("aligning", 0, 1)
    if options.align and not is_matched and not spline.displacements.any():
        affine = align(one, other, spline.affine, metric, options.kind, start is not None, settings.linear)
        spline = Spline.of_affine(affine, one.grid.shape, spline.spacing)
    reasons += review_reasons(one, other, spline, options.align, settings.quality)
    progress("aligning", 1, 1)

    # Even for a linear map: what a deformation would change shows where it is wrong.
    progress("deforming", 0, 2)
    search = search_dense(one, other, spline, metric, penalty, settings.discrete)
    records, mixed = search.records, 0.0
    progress("deforming", 1, 2)
    if not is_linear and metric.refinement:
        spline, mixed = refine(one, other, search.spline, metric.refinement, penalty, settings.refinement)
    elif not is_linear:
        spline, records = refine_sparse(one, other, search, metric, penalty, settings.discrete)
    progress("deforming", 2, 2)

    factor = max(1, one.coarsest // 2)
    before, after = (
        edge_agreement(Level(one, other, factor, each.affine), each)[0] for each in (first, spline)
    )
    error = expected_error(one.grid, spline, search, mixed, is_linear, settings.quality)
    findings = Findings(options.kind, options.metric_name, before, after, records, tuple(reasons), error)
    grid = field_grid(fixed.grid, options.field_spacing_mm)
    affine = other.grid.affine @ spline.affine @ np.linalg.inv(one.grid.affine)
    return Transform(
        fixed.grid, moving.grid, affine, grid, field_of(spline, one.grid, other.grid, grid), findings
    )
