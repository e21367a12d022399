"""Registering two images: the stages in their order."""

from dataclasses import replace

from numpy.typing import ArrayLike

from medmrf.imaging.image import Image
from medmrf.imaging.similarities.metrics import metric_of
from medmrf.registration.continuous.refinement import firmness_of, refine
from medmrf.registration.continuous.terms import are_sections, terms_for
from medmrf.registration.discrete.dense import search_dense, search_wide
from medmrf.registration.discrete.sparse import refine_sparse
from medmrf.registration.fields.conversion import field_of
from medmrf.registration.fields.spline import Penalty
from medmrf.registration.inputs import NAMES, Given, check_overlap, first_spline, working_pair
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.pyramid import Pair
from medmrf.registration.linear.alignment import Alignment, align
from medmrf.registration.linear.truncation import align_what_is_seen
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.quality import coarse_agreement, evidence_of, review_reasons
from medmrf.registration.settings import Settings
from medmrf.registration.transform import Findings, Transform
from medmrf.registration.uncertainty import expected_error
from medmrf.runtime.progress import Progress, unwatched

DEFAULTS, SETTINGS = RegistrationOptions(), Settings()


def register(
    fixed: Image,
    moving: Image,
    options: RegistrationOptions = DEFAULTS,
    *,
    fixed_mask: Image | ArrayLike | None = None,
    moving_mask: Image | ArrayLike | None = None,
    fixed_points: ArrayLike | None = None,
    moving_points: ArrayLike | None = None,
    fixed_labels: Image | None = None,
    moving_labels: Image | None = None,
    start: Transform | ArrayLike | None = None,
    settings: Settings = SETTINGS,
    progress: Progress = unwatched,
) -> Transform:
    """Find the map from the fixed image's world to the moving image's.

    Parameters
    ----------
    fixed, moving : Image
        Two pictures or two volumes, of any modalities. Channels are matched by name.
    options : RegistrationOptions, optional
        The kind of map, the similarity and the smoothness.
    fixed_mask, moving_mask : Image or array_like, optional
        Only voxels inside the masks are matched, and the rest follows smoothly.
    fixed_points, moving_points : array_like, optional
        World points (n, D) that show the same places, row by row. They guide the registration.
    fixed_labels, moving_labels : LabelMap, optional
        Label maps that guide it: the labels that both show are drawn onto each other.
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
        A map that does not fold, and whose inverse is what swapping the images gives. Its ``findings``
        say whether a person should review it.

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
    one = Given(fixed, fixed_mask, fixed_points, fixed_labels)
    other = Given(moving, moving_mask, moving_points, moving_labels)
    return _registered([one, other], options, start, settings, progress)


def _registered(
    given: list[Given],
    options: RegistrationOptions,
    start: Transform | ArrayLike | None,
    settings: Settings,
    progress: Progress,
    *earlier_reasons: str,
) -> Transform:
    fixed, moving = given[0].image, given[1].image
    pair, reasons = working_pair(given[0], given[1], options, settings.grids, settings.masks)
    metric = metric_of(options.metric, options.polish)
    metric = metric.swapped() if pair.is_swapped else metric
    weight = options.smoothness * (settings.picture_weight if fixed.ndim == 2 else 1)
    penalty = Penalty(weight, options.penalty == "robust")
    first = first_spline(pair, start, options.kind, settings.discrete.cell * pair.fixed.coarsest)
    is_matched = start is None and pair.is_identical()
    is_linear, firmness = options.kind != "deformable" or is_matched, 0.0
    is_placed = is_matched or not options.align or first.displacements.any()

    def aligned(pair: Pair) -> Alignment:
        if is_placed:
            return Alignment(first.affine)
        return align(
            pair, first.affine, metric, options.kind, start is not None, settings.linear, settings.terms
        )

    progress("aligning", 0, 1)
    pair, alignment = align_what_is_seen(pair, aligned, settings.linear)
    spline = replace(first, affine=alignment.affine)
    check_overlap(pair, spline, options.align)
    progress("aligning", 1, 1)

    # Even for a linear map: what a deformation would change shows where it is wrong.
    progress("deforming", 0, 2)
    search = usual = search_dense(pair, spline, metric, penalty, settings.discrete)
    if (
        pair.lone_cone is not None
        and coarse_agreement(pair, search)[0] < settings.quality.least_cone_agreement
    ):
        # Resampling smooths speckle away. If it is no ultrasound, a stiff map at least does little harm.
        cone = given[pair.lone_cone]
        given[pair.lone_cone] = cone._replace(image=replace(cone.image.grey(), modalities=("US",)))
        reason = (
            f"the {NAMES[pair.lone_cone]} image matches poorly, and was taken for ultrasound by its shape"
        )
        return _registered(given, options, start, settings, progress, reason)
    if metric.of_sections and are_sections(pair, search.spline, settings.terms):
        metric = metric._replace(search=metric.of_sections)
        search = usual = search_dense(pair, spline, metric, penalty, settings.discrete)
    if not is_linear:
        search = search_wide(pair, spline, usual, metric, penalty, settings.discrete)
    records = search.records
    progress("deforming", 1, 2)
    if not is_linear and metric.refinement:
        # In ultrasound the discrete levels follow speckle, and serve only as evidence.
        spline = spline if pair.is_ultrasound else search.spline
        terms = terms_for(pair, spline, metric.refinement, settings.terms, usual.typical_disagreement)
        spline = refine(pair, spline, terms, penalty, settings.refinement, settings.terms)
        firmness = firmness_of(pair, terms)
    elif not is_linear:
        spline, records = refine_sparse(pair, search, metric, penalty, settings.discrete)
    progress("deforming", 2, 2)

    grid = field_grid(fixed.grid, options.field_spacing_mm)
    field, halfway = field_of(spline, pair.fixed.grid, pair.moving.grid, pair.is_swapped, grid)
    evidence = evidence_of(pair, first, halfway.spline, search, alignment)
    reasons += review_reasons(evidence, settings.quality)
    error = expected_error(pair, halfway, fixed.grid, search, firmness, is_linear, settings.uncertainty)
    before, after = evidence["similarity_before"], evidence["similarity_after"]
    findings = Findings(
        options.kind,
        options.metric_name,
        before,
        after,
        records,
        (*earlier_reasons, *reasons),
        error,
        evidence,
        pair.guides,
    )
    return Transform(fixed.grid, moving.grid, halfway.affine, grid, field, findings)
