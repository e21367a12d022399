"""The 3D model: the network finds the regions, and the surface model fits the template to them."""

from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.protocol import Limits
from medmrf.segmentation.model import Model, Pins
from medmrf.segmentation.outline import Outline
from medmrf.segmentation.review import BLANK, reasons_past_limits
from medmrf.segmentation.surfaces.model import DataTerm, SurfaceModel
from medmrf.segmentation.volume_frames import VolumeFrames
from medmrf.segmentation.volume_regions import find_regions
from medmrf.solvers.run import Method


@dataclass(frozen=True, eq=False)
class VolumeModel(Model):
    appearance: NetworkAppearance
    frames: VolumeFrames
    surfaces: SurfaceModel
    data_term: DataTerm
    limits: Limits
    label_values: dict[str, int]

    def __post_init__(self) -> None:
        if not self.appearance.fits(0, len(self.surfaces.structures)):
            raise InputError("the model's appearance and its shape do not fit each other")

    @property
    def ndim(self) -> int:
        return 3

    @property
    def landmark_counts(self) -> dict[str, int]:
        template = self.surfaces.template
        counts = np.bincount(template.owners[template.controls], minlength=len(template.structures))
        return dict(zip(template.structures, counts.tolist(), strict=True))

    def measures(self, image: Image) -> dict[str, float]:
        return _measures(self.segment(image))

    def _look(self, image: Image) -> "VolumeSighting":
        return VolumeSighting(self, image, *find_regions(self.appearance, self.frames, image))


def _measures(outline: Outline) -> dict[str, float]:
    return {"doubt": 1 - outline.confidence}


@dataclass(frozen=True, eq=False)
class VolumeSighting:
    model: VolumeModel
    image: Image
    log_odds: Floats
    log_odds_grid: Grid

    def outline(
        self, pins: Pins | None = None, *, exact: bool = False, method: Method | str | None = None
    ) -> Outline:
        if exact:
            raise InputError(
                "an exact search is for 2D models; in a volume the bound covers each step's moves"
            )
        outline = self.model.surfaces.fit(
            self.image,
            self.log_odds,
            self.log_odds_grid,
            data_term=self.model.data_term,
            pins=self.model.checked_pins(pins, self.image.grid),
            method=method,
        )
        is_blank = self.image.voxels.min() == self.image.voxels.max()
        reasons = [BLANK] if is_blank else reasons_past_limits(_measures(outline), self.model.limits)
        return replace(outline, review_reasons=(*reasons, *outline.review_reasons))
