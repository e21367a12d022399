"""Another program's probabilities as the appearance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError
from medmrf.segmentation.contours.learning import LearntContours
from medmrf.segmentation.contours.pose_search import PoseSearch
from medmrf.segmentation.costs import Appearance, Costs, View
from medmrf.segmentation.stages import Prediction
from medmrf.shapes.pieces import cropped, tight_box


@dataclass(frozen=True)
class GivenAppearance:
    """Its views are of the probabilities, one channel a region, and not of the image."""

    stored_as: ClassVar[str] = "given"

    surest_log_odds: float = 8.0  # what a probability of 1, as in a plain label map, counts for

    def __call__(self, view: View) -> Costs:
        least = np.float32(1 / (1 + np.exp(self.surest_log_odds)))
        chances = np.clip(view.image.stacked, least, 1 - least, dtype=np.float32)
        return Costs(np.log(chances / (1 - chances)))


@dataclass(frozen=True)
class GivenPredictor:
    """Keeps each region's log-odds on the image's own voxels, in a box around it."""

    stored_as: ClassVar[str] = "given"

    ndim: int
    coarse: PoseSearch | None = None  # finds the pose, for the contours of a 2D model
    faintest: float = 0.02  # the probability that a box still holds,
    margin_voxels: int = 8  # with so much around it

    @classmethod
    def of(cls, ndim: int, contours: LearntContours | None) -> "GivenPredictor":
        if contours is None:
            return cls(ndim)
        # Probabilities show their own scale, so only turned pictures call for other poses.
        poses = contours.prior.poses
        rivals = PoseSearch.rivals * (poses.widest_turn_radians > poses.turn_step_radians / 2)
        return cls(ndim, PoseSearch(poses, contours.prior.parts, rivals=rivals, augmentations=()))

    def finest_frame(self, grid: Grid) -> Grid:
        return grid

    def predict(
        self, image: Image, normalised: Image, appearance: Appearance, regions: Sequence[str]
    ) -> Prediction:
        return self.predict_from(image, {}, appearance, regions)

    def predict_from(
        self, image: Image, probabilities: Mapping[str, Array], appearance: Appearance, regions: Sequence[str]
    ) -> Prediction:
        if set(probabilities) != set(regions):
            raise InputError(
                f"the model needs the probabilities of {', '.join(regions)}, "
                f"and was given {', '.join(probabilities) or 'none'}"
            )
        log_odds = {}
        for name in regions:
            own = _checked(name, np.asarray(probabilities[name]), image.grid)
            box = tight_box(own.voxels > self.faintest, self.margin_voxels)
            part = cropped(own, box if box[0].stop else (slice(0, 1),) * self.ndim)
            log_odds[name] = Image(np.asarray(appearance(View(part, ())).regions)[0], part.grid)
        if self.coarse is None:
            return Prediction(image, log_odds, image.grid)
        closed = self.coarse.parts.regions
        shown = Image.from_channels(
            {name: Image(np.asarray(probabilities[name]), image.grid) for name in closed}
        )
        self.coarse.finest_frame(image.grid)
        return replace(self.coarse.predict(image, shown, appearance, closed), log_odds=log_odds)


def _checked(name: str, chances: Array, grid: Grid) -> Image:
    if chances.shape != grid.shape:
        raise InputError(
            f"the probabilities of {name} have shape {chances.shape}, but the image has {grid.shape}"
        )
    if not (chances.min() >= -1e-3 and chances.max() <= 1 + 1e-3):
        raise InputError(f"the probabilities of {name} do not all lie from 0 to 1")
    return Image(chances, grid)
