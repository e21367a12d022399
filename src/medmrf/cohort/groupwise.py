"""Registering many images to their own mean (Joshi et al., NeuroImage 23, 2004).

Each round registers every image to the template, moves the template to the images' mean shape and pose,
and averages them there. Images are read one at a time, and summed in an order that their content decides.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from medmrf.cohort.centring import composed, to_old_template
from medmrf.cohort.realignment import realign
from medmrf.cohort.survey import Summary, common_grid, most_typical, on_common_scale
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.registration.levels.grids import working_grids
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.transform import Transform, linear_transform
from medmrf.runtime.arrays import Floats, median_and_deviation
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

FEWEST_IMAGES = 2
KINDS = ("rigid", "affine", "deformable")


@dataclass(frozen=True)
class GroupwiseSettings:
    # Each round's freest kind of map, and how many times coarser than usual it works.
    rounds: tuple[tuple[str, int], ...] = (
        ("affine", 2),
        ("deformable", 2),
        ("deformable", 1),
        ("deformable", 1),
    )
    has_near_copies: bool = False  # then rigid rounds descend from the start, and seldom search
    least_side: int = 24  # working voxels along an average axis; a coarse round keeps this many
    outlier_deviations: float = 4.0  # robust ones, below the median similarity
    outlier_share: float = 0.25  # of that median: a cohort of near copies has next to no deviation
    most_degrees: float = 25.0  # a case turned further was scanned in another pose
    sharpening_sigma: float = 0.7  # voxels
    sharpening: float = 0.7  # a third undoes linear interpolation, and the rest some of the misalignment


class Round(NamedTuple):
    """One round's registrations. `starts` has the images to register, each with its matrix or None."""

    number: int
    name: str
    template: Image
    options: RegistrationOptions
    starts: dict[int, Floats | None]
    is_realignment: bool


class Judged(Protocol):
    @property
    def similarity(self) -> float: ...
    @property
    def review_reasons(self) -> tuple[str, ...]: ...


class Fit(NamedTuple):
    """One image's registration in a round. `load` gives its transform, which need not be in memory."""

    similarity: float
    review_reasons: tuple[str, ...]
    load: Callable[[], Transform]

    @classmethod
    def of(cls, transform: Transform) -> "Fit":
        assert transform.findings is not None
        return cls(transform.findings.similarity_after, transform.findings.review_reasons, lambda: transform)


RegisterAll: TypeAlias = Callable[[Round], dict[int, Fit]]
"""Does a round, and leaves out the images that fail."""


@dataclass(frozen=True, eq=False)
class Groupwise:
    """The mean, with the last round's fits. They start from the template that `centring` leads to."""

    template: Image
    centring: Transform
    fits: dict[int, Fit]
    left_out: dict[int, str]

    @property
    def members(self) -> list[int]:
        return [number for number in self.fits if number not in self.left_out]

    def transform(self, number: int) -> Transform:
        return centred(self.centring, self.fits[number].load(), self.left_out.get(number))


def centred(
    centring: Transform, fitted: Transform, reason: str | None, grid: Grid | None = None
) -> Transform:
    """Return the map from the final template to one image, flagged if it was left out for a `reason`."""
    transform = composed(centring, fitted, grid)
    if reason is None or transform.findings is None:
        return transform
    reasons = (reason, *transform.findings.review_reasons)
    return replace(transform, findings=replace(transform.findings, review_reasons=reasons))


def fit_image(
    template: Image,
    image: Image,
    options: RegistrationOptions,
    start: Floats | None,
    is_realignment: bool,
    progress: Progress = unwatched,
) -> Fit:
    if not is_realignment or start is None:
        return Fit.of(register(template, image, options, start=start, progress=progress))
    found = realign(template, image, start, options.resolution_mm)
    if not found.is_sure:  # It may have moved too far for a descent, so it is searched for.
        searched = register(template, image, options, progress=progress).affine
        found = max(
            found, realign(template, image, searched, options.resolution_mm), key=attrgetter("similarity")
        )
    return Fit(found.similarity, (), lambda: linear_transform(template.grid, image.grid, found.affine))


def in_memory(images: Sequence[Image], progress: Progress) -> RegisterAll:
    def register_all(now: Round) -> dict[int, Fit]:
        fits = {}
        for number, start in now.starts.items():
            fits[number] = fit_image(now.template, images[number], now.options, start, now.is_realignment)
            progress(now.name, len(fits), len(now.starts))
        return fits

    return register_all


def register_groupwise(
    read: Callable[[int], Image],
    summaries: dict[int, Summary],
    register_all: RegisterAll,
    options: RegistrationOptions,
    settings: GroupwiseSettings,
    start: Floats | None = None,
) -> Groupwise:
    """Find the mean of the images that `read` gives by number. Without a `start`, it searches for each."""
    numbers = _enough(sorted(summaries, key=lambda number: summaries[number].digest))
    template = read(numbers[most_typical([summaries[number] for number in numbers])])
    starts: dict[int, Floats | None] = dict.fromkeys(numbers, start)
    for round_number, (kind, coarsening) in enumerate(settings.rounds, 1):
        own = cheapened(options, kind, coarsening, template.grid, settings)
        is_realignment = settings.has_near_copies and own.kind == "rigid"
        fits = register_all(
            Round(
                round_number,
                f"Round {round_number} of {len(settings.rounds)}",
                template,
                own,
                starts,
                is_realignment,
            )
        )
        numbers = _enough([number for number in numbers if number in fits])
        left_out = outliers(fits, settings)
        members = {number: summaries[number] for number in numbers if number not in left_out}
        grid = common_grid(list(members.values()))
        centring = to_old_template((fits[n].load() for n in members), grid, own.kind, settings.most_degrees)
        mean, levels = _Mean(), np.median([summary.levels for summary in members.values()], axis=0)
        # An outlier is searched for anew: the better template may find it.
        starts = dict.fromkeys(numbers, start)
        for number, summary in members.items():
            transform = composed(centring, replace(fits[number].load(), findings=None))
            mean.add(_on_template(on_common_scale(read(number), summary, levels), transform, own.kind))
            starts[number] = transform.affine
        template = _sharpened(mean.image(levels[:, 0]), settings)
    return Groupwise(template, centring, fits, left_out)


def outliers(fits: Mapping[int, Judged], settings: GroupwiseSettings) -> dict[int, str]:
    """Say which images fit so much worse than the rest that they would harm the mean."""
    usual, deviation = median_and_deviation([fit.similarity for fit in fits.values()])
    least = usual - max(settings.outlier_deviations * deviation, settings.outlier_share * usual)
    # Registration's own doubts count for less where it has them about most images.
    doubted_below = usual if 2 * sum(bool(fit.review_reasons) for fit in fits.values()) < len(fits) else least
    return {
        number: f"left out of the mean: its similarity is {fit.similarity:.2f}, and the usual one {usual:.2f}"
        for number, fit in fits.items()
        if fit.similarity < (doubted_below if fit.review_reasons else least)
    }


def cheapened(
    options: RegistrationOptions, kind: str, coarsening: int, grid: Grid, settings: GroupwiseSettings
) -> RegistrationOptions:
    """Return the options of a rough registration onto `grid`, whose map is no freer than `kind`."""
    kind = min(kind, options.kind, key=KINDS.index)
    working = working_grids(grid, grid, options.resolution_mm)[0]
    # Only whole factors blur every voxel alike.
    is_coarser = (
        coarsening > 1 and math.prod(working.shape) >= (coarsening * settings.least_side) ** grid.ndim
    )
    resolution = coarsening * float(working.spacing[0]) if is_coarser else options.resolution_mm
    if kind != "deformable":  # A linear map needs no field but for its corners.
        field_spacing: float | None = float(max(grid.spacing * grid.shape))
    else:
        field_spacing = resolution if is_coarser else options.field_spacing_mm
    return replace(options, kind=kind, resolution_mm=resolution, field_spacing_mm=field_spacing)


def _on_template(image: Image, transform: Transform, kind: str) -> Image:
    """Warp an image, with NaN where it does not reach."""
    if kind == "deformable":
        return transform.to_fixed(image, labels=False, fill=np.nan)
    placed = Grid(image.grid.shape, np.linalg.inv(transform.affine) @ image.grid.affine)
    plain = Image(image.voxels, placed, image.channels, image.modalities)
    return resample(plain, transform.fixed_grid, fill=np.nan, antialias=False)


def _enough(numbers: list[int]) -> list[int]:
    if len(numbers) < FEWEST_IMAGES:
        raise InputError(f"a mean needs {FEWEST_IMAGES} images or more, but only {len(numbers)} can be used")
    return numbers


class _Mean:
    """The mean of images on one grid, each counting only where it is not NaN."""

    def __init__(self) -> None:
        self.sums, self.counts = np.zeros((), float), np.zeros((), np.float32)

    def add(self, image: Image) -> None:
        is_covered = ~np.isnan(image.stacked[0])
        self.last = image
        self.sums, self.counts = self.sums + np.where(is_covered, image.stacked, 0), self.counts + is_covered

    def image(self, background: Floats) -> Image:
        means = self.sums / np.maximum(self.counts, 1)
        means[:, self.counts == 0] = background[:, None]
        return self.last.with_voxels(means.astype(np.float32))


def _sharpened(image: Image, settings: GroupwiseSettings) -> Image:
    voxels, axes = image.stacked, tuple(range(1, image.ndim + 1))
    detail = voxels - smooth(voxels, [0, *[settings.sharpening_sigma] * image.ndim])
    low, high = voxels.min(axes, keepdims=True), voxels.max(axes, keepdims=True)
    return image.with_voxels(np.clip(voxels + np.float32(settings.sharpening) * detail, low, high))
