"""Bringing each channel's values to the range from 0 to 1, by its kind."""

import math
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.image import COLOURS, Grid, Image
from medmrf.imaging.resample import reduce_for
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# A stride that shares a large factor with the width would sample the same few columns in every row.
WIDEST_COLUMN_GAP = 16
BRIGHTEST = 2.0  # of z-scores, since lesions and hot spots lie far above the usual values


def ranked_sample(voxels: Array, most: int = 100_000) -> Array:
    """Return evenly spread voxels, enough for percentiles."""
    stride = voxels.size // most + 1
    while voxels.ndim > 1 and math.gcd(stride, voxels.shape[-1]) > WIDEST_COLUMN_GAP:
        stride += 1
    return voxels.ravel()[::stride]


@dataclass(frozen=True)
class Normalisation:
    """A channel is scaled by its window if it has one, as CT does, and else by its own values.

    Those are two percentiles. They move with the amount of disease, so a network that sees small patches
    needs `z_scores` of the foreground. Even its deviation moves, so values that start from a true zero are
    better scaled `by_median`.
    """

    windows: tuple[tuple[float, float] | None, ...] = (None,)  # the values that become 0 and 1
    channels: tuple[str, ...] = ()  # their names, if there are several
    z_scores: bool = False
    by_median: bool = False
    percentiles: tuple[float, float] = (0.2, 99.8)  # markers and dead pixels lie beyond
    most_ranked_voxels: int = 100_000  # enough for those percentiles
    deviations: float = 4.0  # from the mean to 0 and to 1
    background_share: float = 0.1  # of the way between the percentiles; darker is air, or masked

    def __call__(self, image: Image, finest: Grid) -> Image:
        """Drop the detail that even the `finest` grid could not hold, and scale the values."""
        image = self.matched(image)
        if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).all():
            raise InputError("the image holds NaN or infinite values")
        reduced = reduce_for(image, finest)
        scaled = np.empty(reduced.stacked.shape, np.float32)
        for voxels, window, own in zip(reduced.stacked, self.windows, scaled, strict=True):
            darkest, brightest = window or self._own_window(voxels)
            np.subtract(voxels, np.float32(darkest), out=own)
            own /= np.float32(brightest - darkest or 1)
            np.clip(own, 0, BRIGHTEST if self.z_scores and not window else 1, out=own)
        return reduced.with_voxels(scaled)

    def matched(self, image: Image) -> Image:
        """Return the image as plain values, with the model's channels in the model's order."""
        image = Image(image.voxels, image.grid, image.channels, image.modalities)
        if not self.channels:
            image = image.grey()
        elif self.channels == COLOURS and image.channel_count == 1:
            raise InputError("the model learnt from colour pictures, but this one is grey")
        own = image.channels if self.channels or image.channel_count > 1 else ()
        if own == self.channels and image.channel_count == len(self.windows):
            return image
        wanted = f"the model takes {', '.join(self.channels) or 'a single one'}"
        for name in self.channels:
            if name not in own:
                raise InputError(f"the channel {name} is missing: {wanted}")
        for name in own:
            if name not in self.channels:
                raise InputError(f"the channel {name} is extra: {wanted}")
        return Image.from_channels({name: image.channel(name) for name in self.channels})

    def ordered_as(self, other: "Normalisation") -> "Normalisation":
        """Take the order of another's channels, where they are the same ones."""
        if not self.channels or set(self.channels) != set(other.channels):
            return self
        windows = tuple(self.windows[self.channels.index(name)] for name in other.channels)
        return replace(self, windows=windows, channels=other.channels)

    def _own_window(self, voxels: Floats) -> tuple[float, float]:
        sample = ranked_sample(voxels, self.most_ranked_voxels)
        darkest, brightest = np.percentile(sample, self.percentiles)
        if darkest >= brightest:
            return voxels.min(), voxels.max()
        if not self.z_scores:
            return darkest, brightest
        foreground = np.minimum(
            sample[sample > darkest + self.background_share * (brightest - darkest)], brightest
        )
        if self.by_median:
            return darkest, 2 * np.median(foreground) - darkest
        # A foreground of one value, as in a drawing, has no deviation to go by.
        reach = max(self.deviations * foreground.std(), self.background_share * (brightest - darkest))
        return foreground.mean() - reach, foreground.mean() + reach

    def describe(self) -> str:
        own = "its median" if self.by_median else "z-scores" if self.z_scores else "its own percentiles"
        kinds = [f"CT from {window[0]:.4g} to {window[1]:.4g}" if window else own for window in self.windows]
        return "; ".join(map("{}: {}".format, self.channels, kinds)) or kinds[0]
