"""Checking a pair of images, and putting each on its working grid."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import COLOURS, Grid, Image
from medmrf.imaging.resample import resample
from medmrf.imaging.similarities.metrics import metric_of
from medmrf.registration.fields.conversion import spline_through
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.grids import GridSettings, on_grid, working_grids
from medmrf.registration.levels.guides import checked_points, label_channels
from medmrf.registration.levels.masks import MaskSettings, fields_of_view, inpainted, usual_range, within
from medmrf.registration.levels.pyramid import Level, Pair, Pyramid, Side
from medmrf.registration.memory import check_memory
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform, checked_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import run_tasks

Mask: TypeAlias = Image | ArrayLike | None
# A descriptor and a window span about this many voxels, so fewer along every axis show no structure.
FEWEST_VOXELS = 6
# A value counts as no further than this many usual ranges beyond the usual range.
OUTLIER_RANGES = 10
NAMES = "fixed", "moving"
# A start that strays less than this from its affine is an affine, stored as a field.
LINEAR_START_VOXELS = 0.01


def check_grids(fixed: Grid, moving: Grid, options: RegistrationOptions) -> None:
    if fixed.ndim != moving.ndim:
        raise InputError(f"the fixed image is {fixed.ndim}D and the moving image is {moving.ndim}D")
    if options.kind == "rigid" and fixed.has_spacing != moving.has_spacing:
        raise InputError(
            "only one of the images has a pixel spacing, so a rigid map cannot match their sizes"
        )
    for name, grid in zip(
        ("fixed", "moving"), working_grids(fixed, moving, options.resolution_mm), strict=True
    ):
        if max(grid.shape) < FEWEST_VOXELS:
            raise InputError(
                f"the {name} image is too small: at a resolution of {grid.spacing[0]:.3g} it is under "
                f"{FEWEST_VOXELS} voxels across; check its spacing"
            )


def check_channels(fixed: Sequence[str], moving: Sequence[str]) -> None:
    """Refuse channels that cannot be matched by name. A colour picture also matches one channel, as grey."""
    if set(fixed) != set(moving) and not all(
        len(names) < 2 or tuple(names) == COLOURS for names in (fixed, moving)
    ):
        one, other = (", ".join(names) if len(names) > 1 else "a single channel" for names in (fixed, moving))
        raise InputError(
            f"the channels do not match: the fixed image has {one}, and the moving image has {other}"
        )


class Given(NamedTuple):
    """What the user gave for one image."""

    image: Image
    mask: Mask
    points: ArrayLike | None
    labels: Image | None


def working_pair(
    one: Given, other: Given, options: RegistrationOptions, sizes: GridSettings, masking: MaskSettings
) -> tuple[Pair, list[str]]:
    """Check the input. Return both images on their working grids, and what a person should review."""
    fixed, moving = one.image, other.image
    for name, image in zip(NAMES, (fixed, moving), strict=True):
        if not isinstance(image, Image):
            raise InputError(f"{name} must be an Image, not {type(image).__name__}; see Image.from_array")
    if not isinstance(options, RegistrationOptions):
        raise InputError(f"options must be RegistrationOptions, not {type(options).__name__}")
    check_grids(fixed.grid, moving.grid, options)
    check_channels(fixed.channels, moving.channels)
    points = checked_points(one.points, other.points, fixed.ndim)
    held, count = fixed.voxels.nbytes + moving.voxels.nbytes, max(fixed.channel_count, moving.channel_count)
    check_memory(fixed.grid, moving.grid, options, held, count)
    grids = working_grids(fixed.grid, moving.grid, options.resolution_mm, sizes)
    labels, centres = label_channels((one.labels, other.labels), [fixed.grid, moving.grid], grids)
    images = [_in_order(image, fixed.channel_count != moving.channel_count) for image in (fixed, moving)]
    given = zip(images, (one.mask, other.mask), grids, NAMES, strict=True)
    channels, masks, wholes, reasons = zip(
        *run_tasks([partial(_resampled, *own) for own in given]), strict=True
    )
    keeps_values = metric_of(options.metric).compares_values
    for each in [] if keeps_values else [*channels[0], *channels[1], *wholes]:
        _clip_outliers(each)
    modalities = [image.modalities[0] for image in images]
    views, echoes, cones, outlines = zip(*fields_of_view(wholes, modalities, masking), strict=True)
    may_echo = len(channels[0]) == 1 and not keeps_values
    is_ultrasound = may_echo and echoes[0] != echoes[1]
    lone_cone = cones.index(True) if may_echo and cones[0] != cones[1] and not any(echoes) else None
    sides, is_one_scale = [], all(voxels.min() < 0 for voxels in channels)
    for grid, voxels, mask, view, codes, is_echo, outline in zip(
        grids, channels, masks, views, labels, echoes, outlines, strict=True
    ):
        voxels, mask = within(view, voxels, mask)
        for each in [] if keeps_values else voxels:
            each -= np.float32(each.mean(dtype=float))
            each /= np.abs(each).max() or 1
        if is_ultrasound:
            # Echoes come from tissue and from its boundaries, as in LC² (Wein et al., MICCAI 2013).
            second = voxels[0] if is_echo else np.linalg.norm(np.gradient(voxels[0]), axis=0)
            voxels = np.stack([voxels[0], second])
        side = voxels[0].size ** (1 / grid.ndim)
        is_halved = grid.ndim == 3 and side >= sizes.least_halved_side
        coarsest = 2 ** max(int(is_halved), round(math.log2(side / sizes.coarsest_side)))
        weights = None if mask is None else Pyramid(mask[None])
        sides.append(Side(grid, Pyramid(np.concatenate([voxels, codes])), weights, coarsest, outline))
    # The order depends only on the images, so swapping them repeats the same work and gives the inverse.
    keys = [(math.prod(side.grid.shape), np.square(side.voxels[1]).sum(dtype=float)) for side in sides]
    order = slice(None, None, -1 if keys[1] < keys[0] else 1)
    points, centres = (
        None if at is None else np.stack([grids[0].to_index(at[0]), grids[1].to_index(at[1])])[order]
        for at in (points, centres)
    )
    first, last = sides[order]
    steps = [
        np.abs(np.linalg.inv(a.affine) @ b.grid.affine)[:-1, :-1] for a, b in zip(grids, images, strict=True)
    ]
    thickest = tuple(np.max(steps, axis=(0, 2)).tolist())
    pair = Pair(
        first,
        last,
        first is not sides[0],
        is_ultrasound,
        len(labels[0]),
        points,
        centres,
        thickest,
        is_one_scale,
        lone_cone,
    )
    return pair, [*reasons[0], *reasons[1]]


def first_spline(pair: Pair, start: Transform | ArrayLike | None, kind: str, spacing: int) -> Spline:
    """Approximate the start, or else the headers' alignment, by a halfway spline."""
    grid, given = pair.fixed.grid, start.affine if isinstance(start, Transform) else start
    world = np.eye(grid.ndim + 1) if given is None else checked_affine(given, grid.ndim, "the start")
    spline = Spline.of_affine(
        pair.in_voxels(np.linalg.inv(world) if pair.is_swapped else world), grid.shape, spacing
    )
    if isinstance(start, Transform) and kind == "deformable":
        through = start.to_fixed if pair.is_swapped else start.to_moving
        deformed = spline_through(through, spline, grid, pair.moving.grid)
        if np.abs(deformed.displacements).max() > LINEAR_START_VOXELS:
            return deformed
    return spline


def check_overlap(pair: Pair, spline: Spline, is_aligned: bool) -> None:
    if not Level(pair, pair.fixed.coarsest, spline.affine).weights(spline).any():
        remedy = "check their spacings and masks" if is_aligned else "align them first, or give a start"
        raise InputError(f"the images do not overlap; {remedy}")


def _in_order(image: Image, is_grey: bool) -> Image:
    """Sort the channels by name, so that both images' match."""
    if is_grey or image.channel_count == 1:
        return image.grey()
    return Image(image.voxels[np.argsort(image.channels)], image.grid, tuple(sorted(image.channels)))


def _resampled(
    image: Image, mask: Mask, grid: Grid, name: str
) -> tuple[Floats, Floats | None, Floats, list[str]]:
    """Return the channels and the mask on a working grid, with no trace of what is masked out.

    The sum of the channels follows, without the mask, to judge what kind of image it is.
    """
    is_used, reasons, voxels = _checked_mask(mask, image.grid, name), [], image.stacked
    if voxels.dtype.kind == "f" and not (is_finite := np.isfinite(voxels).all(axis=0)).all():
        if not is_finite.any():
            raise InputError(f"the {name} image holds only NaN or infinite voxels")
        missing = is_finite.size - np.count_nonzero(is_finite)
        reasons.append(f"the {name} image has {missing:,} NaN or infinite voxels, which were left out")
        is_used = np.asarray(is_finite if is_used is None else is_used & is_finite)
    used = (each if is_used is None else each[is_used] for each in voxels)
    if all(each.size == 0 or each.min() == each.max() for each in used):
        place = "" if mask is None else " inside its mask"
        raise InputError(f"the {name} image is constant{place}, so there is nothing to match")
    channels = on_grid(image if is_used is None else image.with_voxels(np.where(is_used, voxels, 0)), grid)
    if not np.isfinite(channels).all():
        raise InputError(f"the {name} image has values past the range of 32-bit floats")
    if is_used is None:
        return channels, None, channels.sum(axis=0) if len(channels) > 1 else channels[0], reasons
    weights = on_grid(Image(is_used, image.grid), grid)[0]
    whole = on_grid(Image(np.nan_to_num(voxels.sum(axis=0), posinf=0, neginf=0), image.grid), grid)[0]
    return inpainted(channels, weights), weights, whole, reasons


def _clip_outliers(voxels: Floats) -> None:
    """Keep a few huge values, as in a PET's bladder or a map of ratios, from drowning the rest."""
    low, high = usual_range(voxels, voxels.ndim + 1)
    # A few points on a constant ground are all that there is to match.
    if not np.isclose(low, high, atol=0):
        margin = OUTLIER_RANGES * (high - low)
        voxels.clip(low - margin, high + margin, out=voxels)


def _checked_mask(mask: Mask, grid: Grid, name: str) -> Bools | None:
    if mask is None:
        return None
    values = mask.voxels if isinstance(mask, Image) else np.asarray(mask)
    if values.dtype.kind not in "biuf" or values.ndim != grid.ndim:
        raise InputError(f"the {name} mask must be an Image or an array of numbers with {grid.ndim} axes")
    is_used = (values != 0) & (values == values)
    if isinstance(mask, Image) and not mask.grid.matches(grid):
        is_used = resample(Image(is_used, mask.grid), grid, fill=0).voxels > 0.5
    if is_used.shape != grid.shape:
        raise InputError(f"the {name} mask has shape {is_used.shape}, but its image has {grid.shape}")
    if not is_used.any():
        raise InputError(f"the {name} mask is empty, or lies outside its image")
    return is_used
