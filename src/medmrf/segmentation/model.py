"""The one pipeline: preprocess → appearance → a prior for each structure → masks → quality."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.costs import Appearance
from medmrf.segmentation.masks.rules import MaskRules, whole_masks
from medmrf.segmentation.masks.unaided import fit_without_prior
from medmrf.segmentation.outline import Outline
from medmrf.segmentation.preprocessing import Normalisation
from medmrf.segmentation.quality.assessment import Quality
from medmrf.segmentation.stages import Fit, Prediction, Predictor, Prior, Query
from medmrf.solvers.run import Method

Pins: TypeAlias = Mapping[tuple[str, int], ArrayLike]
"""Array positions that landmarks must take, by structure and index."""


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, from `train` or `load_model`. Several threads may use one at once.

    It also has `ndim`, `structures`, `landmark_counts` by structure, and `needs_probabilities`, which tells
    whether its appearance is "given".

    Parameters
    ----------
    kinds
        Each structure's: "shape", "free" or "points".
    regions
        The structures of which the appearance gives log-odds, in its order.
    label_values
        Each structure's value in the training label maps; empty if it learnt from none.
    normalisation
        Brings an image's values to the range from 0 to 1.
    predictor
        Chooses the views of an image that the appearance is shown.
    appearance
        Any callable from a view to the costs of regions and landmarks.
    priors
        The Markov random fields that decide the structures.
    quality
        What a normal fit is, from held-out training cases.
    mask_rules
        When the appearance overrules a shape, and which structures must not overlap.
    prior_weights
        How much each structure's prior counts against the appearance.
    plan
        What training chose for its data set, in words, as `medmrf info` shows it.
    """

    kinds: dict[str, str]
    regions: tuple[str, ...]
    label_values: dict[str, int]
    normalisation: Normalisation
    predictor: Predictor
    appearance: Appearance
    priors: tuple[Prior, ...]
    quality: Quality
    mask_rules: MaskRules = MaskRules()
    prior_weights: dict[str, float] = field(default_factory=dict)
    plan: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fits = getattr(self.appearance, "fits", None)
        if fits and not fits(sum(prior.landmark_unaries for prior in self.priors), len(self.regions)):
            raise InputError("the model's appearance and its shape do not fit each other")

    @property
    def ndim(self) -> int:
        return self.predictor.ndim

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(self.kinds)

    @property
    def landmark_counts(self) -> dict[str, int]:
        counts = {name: count for prior in self.priors for name, count in prior.landmark_counts.items()}
        return {name: counts[name] for name, kind in self.kinds.items() if kind != "free"}

    @property
    def needs_probabilities(self) -> bool:
        return hasattr(self.predictor, "predict_from")

    def segment(
        self,
        image: Image,
        *,
        pins: Pins | None = None,
        exact: bool = False,
        method: Method | str | None = None,
        no_prior: bool = False,
        probabilities: Mapping[str, Array] | None = None,
    ) -> Outline:
        """Outline the structures in an image.

        Parameters
        ----------
        image
            An image of the model's dimension.
        pins
            Maps (structure, index) to the array position that the landmark must take.
        exact
            In 2D, makes the landmark search and its lower bound cover every position at the chosen scale.
        method
            The solver of the landmark search.
        no_prior
            Gives what the appearance says alone: each voxel and each landmark is decided by itself.
        probabilities
            For the appearance "given": maps each of `regions` to another program's probabilities, or to its
            mask, on the image's grid.

        Returns
        -------
        Outline
            The masks, meshes and landmarks, and how far to trust them.

        Examples
        --------
        >>> cases = [medmrf.chest_phantom(seed, size=64) for seed in range(4)]
        >>> model = medmrf.train(cases[:3], medmrf.TrainingOptions("daisy"))
        >>> model.segment(cases[3].image).mask("heart").shape
        (64, 64)
        """
        return self.look(image, probabilities).outline(pins, exact=exact, method=method, no_prior=no_prior)

    def look(self, image: Image, probabilities: Mapping[str, Array] | None = None) -> "CachedCosts":
        """Run the appearance once, and keep its costs.

        Parameters
        ----------
        image
            An image of the model's dimension.
        probabilities
            For the appearance "given": maps each of `regions` to another program's probabilities, or to its
            mask, on the image's grid.

        Returns
        -------
        CachedCosts
            Its `outline(pins=None, *, exact=False, method=None, no_prior=False)` repeats only the search.
        """
        if image.ndim != self.ndim:
            raise InputError(f"the model is for {self.ndim}D images, but this image is {image.ndim}D")
        if predict_from := getattr(self.predictor, "predict_from", None):
            return CachedCosts(self, predict_from(image, probabilities or {}, self.appearance, self.regions))
        if probabilities:
            raise InputError("this model has an appearance of its own, and takes no probabilities")
        normalised = self.normalisation(image, self.predictor.finest_frame(image.grid))
        return CachedCosts(self, self.predictor.predict(image, normalised, self.appearance, self.regions))


@dataclass(frozen=True, eq=False)
class CachedCosts:
    """A model's prediction for one image. Outlining it again with other pins repeats only the search."""

    model: Model
    prediction: Prediction

    def outline(
        self,
        pins: Pins | None = None,
        *,
        exact: bool = False,
        method: Method | str | None = None,
        no_prior: bool = False,
    ) -> Outline:
        model, quality = self.model, self.model.quality
        if exact and model.ndim == 3:
            raise InputError(
                "an exact search is for 2D models; in a volume the bound covers each step's moves"
            )
        if not no_prior:
            fit = self.fit(Query(self._checked(pins or {}), exact, method, model.prior_weights))
        elif pins or exact or method:
            raise InputError("without the prior there is no search, so no pins, no method and no exact bound")
        else:
            # What held-out cases showed of each structure holds for the prior's masks.
            fit, quality = self._fit_without_prior(), replace(quality, error_scales={}, most_doubts={})
        return outline_of(self.prediction.image, fit, quality, model.label_values, model.kinds)

    def fit(self, query: Query) -> Fit:
        """Let each prior decide its structures, and join their answers."""
        # A lone prior keeps the threads for its own work.
        each: Callable[..., Iterator[Fit]] = map_in_threads if len(self.model.priors) > 1 else map
        fits = list(each(lambda prior: prior.infer(self.prediction, query), self.model.priors))
        found, stages = self.model.mask_rules.applied(self.prediction, fits, query), list(fits[0].stages)
        for fit in fits[1:]:
            names = {stage.name for stage in stages}
            of = f" of {', '.join(fit.structures)}"
            stages += [replace(stage, name=stage.name + of * (stage.name in names)) for stage in fit.stages]
        measures = {name: value for fit in fits for name, value in fit.measures.items()}
        return Fit({name: found[name] for name in self.model.kinds}, fits[0].search, stages, measures)

    def _fit_without_prior(self) -> Fit:
        model = self.model
        counts = {
            n: count
            for prior in model.priors
            if prior.landmark_unaries
            for n, count in prior.landmark_counts.items()
        }
        fit, rivals = fit_without_prior(self.prediction, counts), list(combinations(model.label_values, 2))
        found = MaskRules.without_overlaps(self.prediction, fit.structures, rivals)
        return fit._replace(structures={name: found[name] for name in model.kinds if name in found})

    def _checked(self, pins: Pins) -> dict[tuple[str, int], Floats]:
        """Refuse a pin that names no landmark of this model, or lies outside the image."""
        checked, counts, grid = {}, self.model.landmark_counts, self.prediction.image.grid
        for (structure, index), place in pins.items():
            pin, position = f"the pin {structure} {index}", np.asarray(place, float)
            if structure not in counts:
                raise InputError(f"{pin} names no structure of the model, which has {', '.join(counts)}")
            if index not in range(counts[structure]):
                raise InputError(f"{pin} names no landmark: {structure} has 0 to {counts[structure] - 1}")
            if position.shape != (grid.ndim,):
                raise InputError(f"{pin} needs {grid.ndim} coordinates")
            if not ((position >= -0.5) & (position <= np.array(grid.shape) - 0.5)).all():
                raise InputError(f"{pin} lies outside the image")
            checked[structure, int(index)] = position
        return checked


def outline_of(
    image: Image, fit: Fit, quality: Quality, label_values: Mapping[str, int], kinds: Mapping[str, str]
) -> Outline:
    """Put the masks on the image's grid, and judge them."""
    found = fit.structures
    masks = whole_masks(found, image.grid)
    return Outline(
        image.grid,
        {name: one.landmarks for name, one in found.items() if one.landmarks is not None},
        {name: one.landmark_confidence for name, one in found.items() if one.landmark_confidence is not None},
        {name: one.mesh for name, one in found.items() if one.mesh is not None},
        masks,
        fit.search,
        tuple(fit.stages),
        quality.confidence(found),
        quality.review_reasons(image, fit),
        {name: value for name, value in label_values.items() if name in masks},
        kinds,
        quality.expected_dice(found),
    )
