"""The initial alignment, which does not trust the headers' origins.

Images are compared by the directions of their edges, which all modalities share. One Fourier transform
scores every translation, at a cost small enough to try several rotations and scales.
"""

import math
from itertools import combinations_with_replacement
from operator import itemgetter

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.imaging.sampling import Field
from medmrf.imaging.separable import block_sums
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pair, View
from medmrf.registration.linear.block_matching import LinearSettings
from medmrf.runtime.arrays import Array, Bools, Floats

# The larger image is searched with at most this many voxels along an average axis.
LARGEST_SIDE_VOXELS = 72
# Points whose second variance is under this share of their first lie on a line, and fix no rotation.
THINNEST_SPREAD = 0.02


def edge_directions(channels: Floats) -> Floats:
    """Return the traceless part of n nᵀ, summed over the channels' gradients n, which saturate at edges."""
    ndim, axes = channels.ndim - 1, tuple(range(1, channels.ndim))
    gradient = np.array(np.gradient(channels, axis=axes))
    squares = (gradient**2).sum(axis=0)
    damping = 1 / (squares + np.sqrt(squares).mean(axis=axes, keepdims=True) ** 2 + np.float32(1e-30))
    pairs = combinations_with_replacement(range(ndim), 2)
    parts = (
        gradient[i] ** 2 - squares / ndim if i == j else gradient[i] * gradient[j] * math.sqrt(2)
        for i, j in pairs
    )
    return np.stack([(part * damping).sum(axis=0) for part in parts])


def edge_agreement(
    pair: Pair, spline: Spline, factor: int, is_used: Bools | bool = True
) -> tuple[float, float]:
    """Return the correlation of the edge directions where the images overlap, and that overlap in voxels."""
    level = Level(pair, factor, spline.affine)
    weights = level.weights(spline) * is_used
    fixed, moving = (edge_directions(each[: pair.image_channels]) for each in level.warp(spline))
    both, *each = (
        (a * b * weights).sum(dtype=float) for a, b in [(fixed, moving), (fixed, fixed), (moving, moving)]
    )
    return float(both / max(math.sqrt(math.prod(each)), 1e-30)), float(weights.sum(dtype=float))


def through_points(pair: Pair, is_rigid: bool) -> Floats | None:
    """Return the rigid or similarity map that best joins the guides (Umeyama, 1991), if they fix one."""
    points = pair.label_centres if pair.points is None else pair.points
    if points is None:
        return None
    here, there = pair.fixed.grid.to_world(points[0]), pair.moving.grid.to_world(points[1])
    one, other, ndim = here - here.mean(axis=0), there - there.mean(axis=0), here.shape[1]
    left, spreads, right = np.linalg.svd(other.T @ one)
    if spreads[ndim - 2] <= THINNEST_SPREAD * spreads[0] or (pair.points is None and len(here) <= ndim):
        return None
    left[:, -1] *= np.linalg.det(left @ right)
    world = np.eye(ndim + 1)
    world[:-1, :-1] = left @ right * (1 if is_rigid else np.linalg.norm(other) / np.linalg.norm(one))
    world[:-1, -1] = there.mean(axis=0) - world[:-1, :-1] @ here.mean(axis=0)
    return pair.in_voxels(world)


def other_starts(
    pair: Pair, given: Floats, is_rigid: bool, settings: LinearSettings
) -> tuple[list[tuple[Floats, float]], float]:
    """Return the given alignment's rivals that are worth refining, each with the margin it must win by.

    Also returns the score of the best mirror image, as a multiple of the best start's.
    """
    fixed, moving = pair.fixed, pair.moving
    factor, linear, axes = min(fixed.coarsest, moving.coarsest), given[:-1, :-1], fixed.grid.affine[:-1, :-1]
    while max(fixed.side, moving.side) / factor > LARGEST_SIDE_VOXELS:
        factor *= 2
    search = TranslationSearch(pair, factor)
    score, placed = search.place(linear)
    if not is_rigid and score < settings.convincing_score:
        scales = list(settings.scales)
        if not (fixed.grid.has_spacing and moving.grid.has_spacing):
            # A pixel has no size, but two pictures are likely to frame the same anatomy.
            scales.append((moving.size / fixed.size / abs(np.linalg.det(linear))) ** (1 / len(linear)))
        score, placed = max(
            [(score, placed), *(search.place(linear * scale) for scale in scales)], key=itemgetter(0)
        )
    corners = fixed.grid.corners()
    is_apart = (
        np.abs(apply_affine(np.linalg.inv(placed) @ given, corners) - corners).max() > settings.reach * factor
    )
    starts = [(placed, settings.shifted_margin)] if is_apart else []
    mirrored = 0.0
    if score < settings.convincing_score:
        turned = [
            placed[:-1, :-1] @ np.linalg.inv(axes) @ turn @ axes
            for turn in rotations(len(linear), settings.turn_degrees[len(linear) - 2])
        ]
        rough = TranslationSearch(pair, factor * (len(linear) - 1))
        order = np.argsort([-found[0] for found in map(rough.place, turned)], kind="stable")
        finalists = sorted(
            (search.place(turned[index]) for index in order[: settings.finalists]),
            key=itemgetter(0),
            reverse=True,
        )
        starts += [
            (affine, settings.turned_margin)
            for own, affine in finalists[: settings.turned_starts]
            if own > score
        ]
        flips = (1 - 2 * unit for unit in np.eye(len(linear)))
        mirrored = max(search.place(placed[:-1, :-1] * flip)[0] for flip in flips) / max(
            score, finalists[0][0], 1e-9
        )
    return starts, mirrored


def rotations(ndim: int, degrees: float) -> Floats:
    """Return rotation matrices about `degrees` apart that cover all rotations.

    In 3D they lie on Alexa's super-Fibonacci spiral of quaternions (CVPR 2022).
    """
    if ndim == 2:
        angles = np.radians(np.arange(degrees, 360, degrees))
        return np.moveaxis(
            np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), -1, 0
        )
    steps = np.arange(round(8 * math.pi**2 / math.radians(degrees) ** 3)) + 0.5
    inner, outer = np.sqrt(steps / len(steps)), np.sqrt(1 - steps / len(steps))
    a, b = 2 * math.pi * steps / math.sqrt(2), 2 * math.pi * steps / 1.533751168755204
    vectors, scalars = (
        np.column_stack([inner * np.sin(a), inner * np.cos(a), outer * np.sin(b)]),
        outer * np.cos(b),
    )
    skews = np.cross(np.eye(3), vectors[:, None])
    return np.eye(3) + 2 * scalars[:, None, None] * skews + 2 * skews @ skews


class TranslationSearch:
    """Finds the best translation for any linear map from the fixed working grid to the moving one."""

    def __init__(self, pair: Pair, factor: int) -> None:
        self.fixed, self.moving, self.factor, self.count = (
            pair.fixed,
            pair.moving,
            factor,
            pair.image_channels,
        )
        self._spectra: dict[tuple[int, ...], Array] = {}
        weights = 1.0 if pair.fixed.mask is None else pair.fixed.mask[factor][0]
        self.edges = _pooled(edge_directions(pair.fixed.voxels[factor][: self.count]) * weights)

    def place(self, linear: Floats) -> tuple[float, Floats]:
        """Return a score for comparing linear maps, and the affine with the best translation."""
        ndim, cell = len(linear), 2 * self.factor
        fixed_centre, moving_centre = (
            (np.array(side.grid.shape) - 1) / 2 for side in (self.fixed, self.moving)
        )
        # The moving image is drawn on a canvas with the fixed axes, whole cells away from a centred start.
        reach = np.abs(np.linalg.inv(linear)) @ moving_centre
        margin = np.ceil((reach - fixed_centre) / cell - 0.25) * cell
        shape = tuple(int(size) for size in np.maximum(self.fixed.grid.shape + 2 * margin, 2 * cell))
        affine = np.eye(ndim + 1)
        affine[:-1, :-1], affine[:-1, -1] = linear, moving_centre - linear @ (fixed_centre + margin)
        view = View(self.moving, affine, 0, self.factor)
        field = Field.at_rest(tuple(-(-size // self.factor) for size in shape))
        edges = _pooled(edge_directions(view.warp(field)[: self.count]) * view.weights(field))

        sizes = tuple(
            -(-(a + b - 1) // 4) * 4 for a, b in zip(edges.shape[1:], self.edges.shape[1:], strict=True)
        )
        axes = range(-ndim, 0)
        if sizes not in self._spectra:
            self._spectra[sizes] = np.fft.rfftn(self.edges, sizes, axes).conj()
        spectra = np.fft.rfftn(edges, sizes, axes) * self._spectra[sizes]
        scores = np.fft.irfftn(spectra.sum(axis=0), sizes, axes)
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        affine[:-1, -1] = apply_affine(affine, cell * np.where(peak < edges.shape[1:], peak, peak - sizes))
        return float(scores.max() / max(math.sqrt((edges**2).sum() * (self.edges**2).sum()), 1e-30)), affine


def _pooled(channels: Floats) -> Floats:
    return block_sums(channels, 2, 1)
