"""The paper's data term: the statistics of brightness in each control point's Voronoi cell.

A cell is divided by structure and by what lies against it, so the wall of a ventricle has one pair of
histograms towards the blood and another towards the lung. A pair says how likely a brightness is to lie
inside. Scanners differ, so the learnt pairs are blended with the image's own, pooled over whole borders.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Image
from medmrf.imaging.resample import interpolate
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.segmentation.surfaces.fitting.data_terms import indices_of
from medmrf.segmentation.surfaces.fitting.template import Template


@dataclass(frozen=True)
class RegionSettings:
    """Depths are in radii of the organ, and negative inside."""

    depths: tuple[float, ...] = (-0.09, -0.055, -0.025, 0.025, 0.055, 0.09)  # at which the image is read
    dark_and_bright: tuple[float, float] = (25, 80)  # percentiles that become 0 and 1, whatever the scanner,
    scaling_depth: float = 0.03  # of the readings down to here, since the surroundings vary by patient
    brightness_range: tuple[float, float] = (-0.6, 1.8)  # that the histograms cover
    bins: int = 48
    blur_bins: float = 1.5
    unseen_share: float = 0.1  # is spread evenly, so that a brightness seldom seen says little
    learnt_weight: float = 0.5
    own_weight: float = 1.0  # of the image's own histograms, which a rough fit has made less distinct
    pressure: float = 0.0  # other organs are as bright, so only a change may move a surface,
    stiffness: float = 0.05  # and that stiffly

    def surroundings(self, template: Template, vertices: Floats, image: Image) -> tuple[Floats, Floats]:
        """Return indices on both sides of each vertex, and the brightness there: NaN where unknown."""
        offsets = template.radius * np.array(self.depths)[:, None] * template.normals(vertices)[:, None]
        indices = np.nan_to_num(indices_of(vertices[:, None] + offsets, image.grid), nan=-1)
        return indices, interpolate(image.voxels, indices, np.nan)

    def histograms(self, groups: Ints, is_inside: Bools, brightness: Floats) -> Floats:
        """Count the readings by their vertex's group, their side and their brightness."""
        shape, bins = (groups.max() + 1, 2, self.bins), self.binned(brightness, self.window(brightness))
        slots = (2 * groups[:, None] + is_inside) * self.bins + bins
        return np.bincount(slots[np.isfinite(brightness)], minlength=np.prod(shape)).reshape(shape) * 1.0

    def contrasts(self, counts: Floats) -> Floats:
        """Return the chance of being inside less that of being outside."""
        densities = smooth(counts, (0, 0, self.blur_bins))
        densities /= np.maximum(densities.sum(axis=2, keepdims=True), 1)
        densities += self.unseen_share / self.bins
        return ((densities[:, 1] - densities[:, 0]) / densities.sum(axis=1)).astype(np.float32)

    def window(self, brightness: Floats) -> tuple[float, float]:
        seen = brightness[np.isfinite(brightness) & np.less(self.depths, self.scaling_depth)]
        dark, bright = np.percentile(seen, self.dark_and_bright).tolist() if len(seen) else (0.0, 0.0)
        return dark, bright if bright > dark else dark + max(abs(dark), 1)

    def binned(self, brightness: Floats, dark_and_bright: tuple[float, float]) -> Ints:
        (dark, bright), (low, high) = dark_and_bright, self.brightness_range
        shares = (np.nan_to_num((brightness - dark) / (bright - dark)) - low) / (high - low)
        return np.clip(shares * self.bins, 0, self.bins - 1).astype(int)


@dataclass(frozen=True, eq=False)
class RegionDataTerm:
    """An image, and for each vertex and bin of brightness the evidence of being inside."""

    image: Image
    dark_and_bright: tuple[float, float]
    table: Floats
    settings: RegionSettings
    pressure: float
    stiffness: float

    def inside(self, template: Template, vertices: Ints, points: Floats) -> Floats:
        brightness = interpolate(self.image.voxels, indices_of(points, self.image.grid))
        return self.table[vertices[:, None], self.settings.binned(brightness, self.dark_and_bright)]


@dataclass(frozen=True, eq=False)
class RegionStatistics:
    """For each vertex its part of a cell, and for each part and brightness the evidence of being inside."""

    parts: Ints
    table: Floats
    settings: RegionSettings = RegionSettings()

    @classmethod
    def learnt(cls, template: Template, cases: Sequence[Case], shapes: Floats) -> Self:
        settings, parts = cls.settings, _numbered(template.voronoi_cells, template.owners, template.facing)
        counts = np.zeros((parts.max() + 1, 2, settings.bins))
        for case, vertices in zip(cases, shapes, strict=True):
            indices, brightness = settings.surroundings(template, vertices, case.image)
            is_inside = np.zeros(brightness.shape, bool)
            for number, name in enumerate(template.structures):
                if name in case.masks:
                    own = template.owners == number
                    is_inside[own] = interpolate(case.masks[name], indices[own]) > 0.5
            counts += settings.histograms(parts, is_inside, brightness)
        return cls(parts, settings.contrasts(counts), settings)

    def read(self, image: Image, template: Template, vertices: Floats) -> RegionDataTerm:
        """Return an image's evidence, given surfaces that are roughly in place."""
        settings, image = self.settings, Image(np.ascontiguousarray(image.voxels, np.float32), image.grid)
        brightness = settings.surroundings(template, vertices, image)[1]
        borders = _numbered(template.owners, template.facing)
        is_inside = np.broadcast_to(np.less(settings.depths, 0), brightness.shape)
        own = settings.contrasts(settings.histograms(borders, is_inside, brightness))
        table = settings.learnt_weight * self.table[self.parts] + settings.own_weight * own[borders]
        return RegionDataTerm(
            image, settings.window(brightness), table, settings, settings.pressure, settings.stiffness
        )


def _numbered(*keys: Ints) -> Ints:
    """Number the distinct combinations of keys."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
