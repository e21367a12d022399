"""The paper's data term: the statistics of brightness in each control point's Voronoi cell.

A cell is divided by structure and by what lies against it, so the wall of a ventricle has one pair of
histograms towards the blood and another towards the lung. A pair says how likely a brightness is to lie
inside. Scanners differ, so the learnt pairs are blended with the image's own, pooled over whole borders.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Image
from medmrf.imaging.resample import interpolate
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.segmentation.surfaces.evidence import indices_of
from medmrf.segmentation.surfaces.template import Template

# The surfaces' surroundings are read at these depths, in radii of the organ; negative is inside.
DEPTHS = np.array([-0.09, -0.055, -0.025, 0.025, 0.055, 0.09])
# Brightness is 0 and 1 at these percentiles of the readings down to this depth. That undoes the
# scanner's scale, and leaves out most of what varies between patients around the organ.
DARK_AND_BRIGHT, SCALING_DEPTH = (25, 80), 0.03
# The histograms cover this range of it, and are blurred by so many bins.
BRIGHTNESS_RANGE, BINS, BLUR_BINS = (-0.6, 1.8), 48, 1.5
# A brightness that a cell has seldom shown says little: each histogram has this share spread evenly.
UNSEEN_SHARE = 0.1
# The weights of the learnt histograms and of the image's own, which a rough fit has made less distinct.
LEARNT_WEIGHT, OWN_WEIGHT = 0.5, 1.0


@dataclass(frozen=True, eq=False)
class RegionEvidence:
    """An image, and for each vertex and bin of brightness the evidence of being inside."""

    image: Image
    dark_and_bright: tuple[float, float]
    table: Floats

    # Other organs are as bright, so only a change of brightness may move a surface, and that stiffly.
    pressure: ClassVar[float] = 0.0
    stiffness: ClassVar[float] = 0.05

    def inside(self, template: Template, vertices: Ints, points: Floats) -> Floats:
        brightness = interpolate(self.image.voxels, indices_of(points, self.image.grid))
        return self.table[vertices[:, None], _bins(brightness, self.dark_and_bright)]


@dataclass(frozen=True, eq=False)
class RegionStatistics:
    """For each vertex its part of a cell, and for each part and brightness the evidence of being inside."""

    parts: Ints
    table: Floats

    @classmethod
    def learnt(cls, template: Template, cases: Sequence[Case], shapes: Floats) -> Self:
        parts = _numbered(template.voronoi_cells, template.owners, template.facing)
        counts = np.zeros((parts.max() + 1, 2, BINS))
        for case, vertices in zip(cases, shapes, strict=True):
            indices, brightness = _surroundings(template, vertices, case.image)
            is_inside = np.zeros(brightness.shape, bool)
            for number, name in enumerate(template.structures):
                if name in case.masks:
                    own = template.owners == number
                    is_inside[own] = interpolate(case.masks[name], indices[own]) > 0.5
            counts += _histograms(parts, is_inside, brightness)
        return cls(parts, _contrasts(counts))

    def read(self, image: Image, template: Template, vertices: Floats) -> RegionEvidence:
        """Return an image's evidence, given surfaces that are roughly in place."""
        image = Image(np.ascontiguousarray(image.voxels, np.float32), image.grid)
        brightness = _surroundings(template, vertices, image)[1]
        borders = _numbered(template.owners, template.facing)
        own = _contrasts(_histograms(borders, np.broadcast_to(DEPTHS < 0, brightness.shape), brightness))
        table = LEARNT_WEIGHT * self.table[self.parts] + OWN_WEIGHT * own[borders]
        return RegionEvidence(image, _dark_and_bright(brightness), table)


def _numbered(*keys: Ints) -> Ints:
    """Number the distinct combinations of keys."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()


def _surroundings(template: Template, vertices: Floats, image: Image) -> tuple[Floats, Floats]:
    """Return the indices of points on both sides of each vertex, and their brightness: NaN where unknown."""
    points = vertices[:, None] + template.radius * DEPTHS[:, None] * template.normals(vertices)[:, None]
    indices = np.nan_to_num(indices_of(points, image.grid), nan=-1)
    return indices, interpolate(image.voxels, indices, np.nan)


def _histograms(groups: Ints, is_inside: Bools, brightness: Floats) -> Floats:
    """Count the readings by their vertex's group, their side and their brightness."""
    seen, count = np.isfinite(brightness), groups.max() + 1
    slots = (2 * groups[:, None] + is_inside) * BINS + _bins(brightness, _dark_and_bright(brightness))
    return np.bincount(slots[seen], minlength=count * 2 * BINS).reshape(count, 2, BINS).astype(float)


def _contrasts(counts: Floats) -> Floats:
    """Return the chance of being inside less that of being outside."""
    densities = smooth(counts, (0, 0, BLUR_BINS))
    densities = densities / np.maximum(densities.sum(axis=2, keepdims=True), 1) + UNSEEN_SHARE / BINS
    return ((densities[:, 1] - densities[:, 0]) / densities.sum(axis=1)).astype(np.float32)


def _dark_and_bright(brightness: Floats) -> tuple[float, float]:
    seen = brightness[np.isfinite(brightness) & (DEPTHS < SCALING_DEPTH)]
    dark, bright = np.percentile(seen, DARK_AND_BRIGHT).tolist() if len(seen) else (0.0, 0.0)
    return dark, bright if bright > dark else dark + max(abs(dark), 1)


def _bins(brightness: Floats, dark_and_bright: tuple[float, float]) -> Ints:
    (dark, bright), (low, high) = dark_and_bright, BRIGHTNESS_RANGE
    shares = (np.nan_to_num((brightness - dark) / (bright - dark)) - low) / (high - low)
    return np.clip(shares * BINS, 0, BINS - 1).astype(int)
