"""Joint label fusion (Wang et al., PAMI 2013): the votes of atlases that lie on the target's grid.

At each patch, every atlas offers its most similar patch nearby. With e_i its absolute differences from the
target's patch, the weights w ∝ (M + αI)⁻¹ 1, where M_ij = mean(e_i e_j)^β, minimise the expected error of
the vote: atlases that err in the same voxels share one weight. A patch then votes for all its voxels.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import map_in_threads, split_range

PATCHES_A_TASK = 2048


@dataclass(frozen=True)
class FusionSettings:
    least_patch_voxels: int = 25  # 5 × 5 or 3 × 3 × 3; a wider patch blurs thin structures
    search_radius: int = 2  # voxels, about what registration leaves
    error_power: float = 2.0  # β
    ridge: float = 0.5  # α, in units of a normalised patch's variance to the power β
    noise_share: float = 0.1  # of the image's deviation; a flatter patch is not stretched to full contrast
    candidates: int = 3  # labels that a voxel chooses from; a fourth almost never wins
    smoothness: float = 0.2  # what two labels side by side cost, in nats
    least_confidence: float = 0.55  # flagged below this expected Dice; a well-fused cortex expects 0.65
    dense_levels: tuple[int, int] = (2, 1)  # of registration, in 2D and 3D, where a second gains nothing
    most_atlases: int = 15  # more take time and memory, and the least similar add little


class Votes(NamedTuple):
    """The leading labels of each disputed voxel, in C order, with their shares of the vote."""

    is_disputed: Bools
    labels: Ints  # (voxels, candidates)
    shares: Floats


class _Offsets(NamedTuple):
    """Steps through flattened arrays, with which one kernel serves any dimension and number of channels."""

    patch: Ints  # from a voxel to those of its patch, in every channel
    window: Ints  # to all voxels that a shifted patch can cover
    shifts: Ints  # to the centres of the shifted patches, nearest first
    patch_in_window: Ints  # the first shifted patch, as indices of `window`
    shifts_in_window: Ints  # from there to each of the others


def joint_votes(
    target: Floats, atlases: Sequence[Floats], labels: Ints, spacing: Floats, settings: FusionSettings
) -> Votes:
    """Let `atlases` and their `labels` (atlases, *shape) vote on `target`. Images are (channels, *shape)."""
    is_disputed = (labels != labels[0]).any(axis=0) | _is_at_boundary(labels[0])
    # Patches are about as deep as they are wide, so that a thick slice's lie in its own plane.
    shortening = spacing.min() / spacing
    boxes = (np.rint(radius * shortening).astype(int) for radius in itertools.count(1))
    patch = next(radii for radii in boxes if np.prod(2 * radii + 1) >= settings.least_patch_voxels)
    search = np.rint(settings.search_radius * shortening).astype(int)
    margins = [(reach, reach) for reach in 2 * patch + search]
    target = np.pad(_standardised(target, is_disputed), [(0, 0), *margins], "edge")
    padded = np.stack(
        [np.pad(_standardised(one, is_disputed), [(0, 0), *margins], "edge") for one in atlases]
    )
    labels = np.pad(labels, [(0, 0), *margins], "edge").reshape(len(labels), -1)
    is_wanted = np.pad(is_disputed, margins)

    centres = np.flatnonzero(_box_means(is_wanted, patch))
    offsets = _offsets(target.shape, patch, search)
    gains = np.stack([_contrast_gains(one, patch, settings).ravel() for one in (target, *padded)])
    images = target.ravel(), padded.reshape(len(atlases), -1), gains

    def weigh(first: int) -> tuple[Ints, Floats]:
        some = centres[first : first + PATCHES_A_TASK]
        shifts = np.empty((len(some), len(atlases)), np.int32)
        errors = np.empty((len(some), len(atlases), len(atlases)), np.float32)
        _match_patches(some, *images, offsets, shifts, errors)
        return shifts, joint_weights(errors, settings)

    matches = list(map_in_threads(weigh, range(0, len(centres) + 1, PATCHES_A_TASK)))
    shifts, weights = (np.concatenate(part) for part in zip(*matches, strict=True))
    centre_at = np.full(is_wanted.size, -1, np.int32)
    centre_at[centres] = np.arange(len(centres))
    voxels = np.flatnonzero(is_wanted)
    leaders = np.zeros((len(voxels), settings.candidates), labels.dtype)
    shares = np.zeros(leaders.shape, np.float32)
    around = offsets.patch[: len(offsets.patch) // len(target)]
    ballots = around, centre_at, shifts, weights, labels, int(labels.max()) + 1
    split_range(_count_votes, len(voxels), voxels, *ballots, leaders, shares)
    return Votes(is_disputed, leaders, shares)


def joint_weights(errors: Floats, settings: FusionSettings) -> Floats:
    """Turn the mean products of errors, (patches, atlases, atlases), into weights that sum to one."""
    dependency = errors**settings.error_power + np.float32(settings.ridge) * np.eye(
        errors.shape[1], dtype="f"
    )
    weights = np.maximum(np.linalg.solve(dependency, np.ones(errors.shape[1], "f")), np.float32(1e-9))
    return weights / weights.sum(axis=1, keepdims=True)


def _is_at_boundary(labels: Ints) -> Bools:
    is_marked = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        along, marks = np.moveaxis(labels, axis, 0), np.moveaxis(is_marked, axis, 0)
        differs = along[1:] != along[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return is_marked


def _standardised(channels: Floats, where: Bools) -> Floats:
    """Scale each channel by its values where the vote is open, so that neither units nor far tissue count."""
    values = channels[:, where] if where.any() else channels.reshape(len(channels), -1)
    shape = (-1,) + (1,) * where.ndim
    means, deviations = values.mean(axis=1, dtype=float), values.std(axis=1, dtype=float)
    gains = 1 / np.where(deviations > 0, deviations, 1)
    return (channels - means.astype("f").reshape(shape)) * gains.astype("f").reshape(shape)


def _box_means(values: Floats | Bools, radii: Ints) -> Floats:
    means = np.asarray(values, np.float32)
    for axis, radius in enumerate(radii):
        means = filter_axis(means, np.full(2 * radius + 1, 1 / (2 * radius + 1)), axis)
    return means


def _contrast_gains(channels: Floats, patch: Ints, settings: FusionSettings) -> Floats:
    """Return the factor that gives the patch around each voxel a variance of about one."""
    variances = (
        _box_means(np.square(channels).mean(axis=0), patch) - _box_means(channels.mean(axis=0), patch) ** 2
    )
    return 1 / np.sqrt(np.maximum(variances, 0) + np.float32(settings.noise_share**2))


def _offsets(shape: tuple[int, ...], patch: Ints, search: Ints) -> _Offsets:
    def box(radii: Ints, channels: int) -> Ints:
        return np.indices((channels, *(2 * radii + 1))).reshape(len(shape), -1).T - [0, *radii]

    def flat(steps: Ints, sizes: tuple[int, ...]) -> Ints:
        return steps @ np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])

    window_shape = (shape[0], *(2 * (patch + search) + 1))
    patches, shifts = box(patch, shape[0]), box(search, 1)
    shifts = shifts[np.argsort(np.square(shifts).sum(axis=1), kind="stable")]
    return _Offsets(
        flat(patches, shape),
        flat(box(patch + search, shape[0]), shape),
        flat(shifts, shape),
        flat(patches + np.r_[0, patch], window_shape),
        flat(shifts + np.r_[0, search], window_shape),
    )


@finite_kernel
def _normalise(image: Floats, centre: int, patch: Ints, gain: float, values: Floats) -> None:
    mean = np.float32(0)
    for i in range(len(patch)):
        values[i] = image[np.uint64(centre + patch[i])]
        mean += values[i]
    mean /= np.float32(len(patch))
    for i in range(len(patch)):
        values[i] = (values[i] - mean) * gain


@finite_kernel
def _match_patches(
    centres: Ints,
    target: Floats,
    atlases: Floats,
    gains: Floats,
    offsets: _Offsets,
    shifts: Ints,
    errors: Floats,
) -> None:
    """Find each atlas's best shift at each centre, and the mean products of the errors that are left."""
    size, span = len(offsets.patch), offsets.shifts_in_window.max() + 1
    wanted, misses = np.empty(size, np.float32), np.empty((len(atlases), size), np.float32)
    window, products = np.empty(len(offsets.window), np.float32), np.empty(span, np.float32)
    for number, centre in enumerate(centres):
        _normalise(target, centre, offsets.patch, gains[0, centre], wanted)
        for a, atlas in enumerate(atlases):
            for i in range(len(window)):
                window[i] = atlas[np.uint64(centre + offsets.window[i])]
            # One long row holds all shifts, and some that wrap around, so that the loop fills vectors.
            products[:] = 0
            for i in range(size):
                value, shifted = wanted[i], window[offsets.patch_in_window[i] :]
                for j in range(span):
                    products[j] += value * shifted[j]
            best, greatest = 0, np.float32(0)
            for shift, place in zip(offsets.shifts, offsets.shifts_in_window):  # noqa: B905
                correlation = products[place] * gains[a + 1, centre + shift]
                if correlation > greatest:
                    best, greatest = shift, correlation
            shifts[number, a] = best
            miss = misses[a]
            _normalise(atlas, centre + best, offsets.patch, gains[a + 1, centre + best], miss)
            for i in range(size):
                miss[i] = abs(miss[i] - wanted[i])
            for b in range(a + 1):
                total = np.float32(0)
                for i in range(size):
                    total += miss[i] * misses[b, i]
                errors[number, a, b] = errors[number, b, a] = total / size


@finite_kernel
def _count_votes(
    first: int,
    last: int,
    voxels: Ints,
    around: Ints,
    centre_at: Ints,
    shifts: Ints,
    weights: Floats,
    labels: Ints,
    label_count: int,
    leaders: Ints,
    shares: Floats,
) -> None:
    tally = np.zeros(label_count, np.float32)
    for number in range(first, last):
        voxel, patches = voxels[number], 0
        tally[:] = 0
        for step in around:
            centre = centre_at[voxel + step]
            if centre >= 0:
                patches += 1
                for a in range(len(labels)):
                    tally[labels[a, voxel + shifts[centre, a]]] += weights[centre, a]
        for rank in range(leaders.shape[1]):
            leader = tally.argmax()
            leaders[number, rank], shares[number, rank] = leader, tally[leader] / patches
            tally[leader] = 0
