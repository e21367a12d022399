"""Segmentation with no training: register labelled images, let them vote, and decide with an MRF."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medmrf.cohort.codes import Codebook
from medmrf.cohort.decision import decide
from medmrf.cohort.groupwise import Fit, GroupwiseSettings, cheapened, outliers
from medmrf.cohort.survey import check_channels
from medmrf.cohort.votes import FusionSettings, Votes, joint_votes
from medmrf.imaging.case import Case, LazyCases
from medmrf.imaging.image import Image, LabelMap
from medmrf.registration.discrete.lattice import DiscreteSettings
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.settings import Settings
from medmrf.registration.transform import Transform
from medmrf.registration.uncertainty import UncertaintySettings
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.outline import Outline, Stage
from medmrf.solvers.run import Method

COVERS = "each disputed voxel's leading labels"
MOST_NAMED = 5
NEAR_SHARE = 0.03  # of the image's longest side


class _Carried(NamedTuple):
    """An atlas on the target's grid."""

    similarity: float
    review_reasons: tuple[str, ...]
    voxels: Floats
    codes: Ints
    landmarks: dict[str, Floats]


class Atlases:
    """Labelled images that outline others with no training. Several threads may use them at once.

    They suit many small structures, such as the parts of the cortex.

    Parameters
    ----------
    cases : sequence of Case
        One or more, all with masks of the same structures. Any landmarks that all have are carried too.
    options : RegistrationOptions, optional
        How to register them.
    settings : medmrf.cohort.votes.FusionSettings, optional
        The vote's numbers, for experiments. They may change between releases.

    References
    ----------
    Wang, Suh, Das, Pluta, Craige and Yushkevich, "Multi-atlas segmentation with joint label fusion",
    IEEE PAMI 35, 2013.

    Examples
    --------
    >>> *labelled, new = (medmrf.chest_phantom(seed, size=96) for seed in range(4))
    >>> outline = medmrf.Atlases(labelled).segment(new.image)
    >>> medmrf.evaluate([outline], [new]).mean("dice", "heart") > 0.8
    True
    """

    def __init__(
        self,
        cases: Sequence[Case],
        options: RegistrationOptions = RegistrationOptions(),
        settings: FusionSettings = FusionSettings(),
    ) -> None:
        if not cases:
            raise InputError("there are no atlases")
        self._cases, self._options, self._settings = LazyCases.of(cases), options, settings
        first = cases[0]
        self.ndim, self.label_values = first.image.ndim, dict(first.label_values)
        self.structures, self.channels = (
            tuple(first.masks),
            first.image.channels if first.image.channel_count > 1 else (),
        )
        self.landmark_counts = {name: len(points) for name, points in first.landmarks.items()}
        self._shown = _shown(first)
        self._links: dict[int, Floats] = {0: np.eye(self.ndim + 1)}
        for number, case in enumerate(cases):
            self._check(case, *(f"the atlas {self._cases.ids[each] or each + 1}" for each in (number, 0)))
            counts = {name: len(points) for name, points in case.landmarks.items()}
            self.landmark_counts = {
                name: n for name, n in self.landmark_counts.items() if counts.get(name) == n
            }

    def segment(
        self, image: Image, *, method: Method | str | None = None, progress: Progress = unwatched
    ) -> Outline:
        """Outline the atlases' structures in an image.

        Parameters
        ----------
        image : Image
            A scan like theirs.
        method : str or solver options, optional
            The solver of the MRF; by default TRW-S.
        progress : callable, optional
            Gets a task's name, the steps done and the steps in all.

        Returns
        -------
        Outline
            Its confidence is the mean Dice that the masks would score if the votes were true.
        """
        if image.ndim != self.ndim:
            raise InputError(f"the atlases are {self.ndim}D, but this image is {image.ndim}D")
        image = image if self.channels else image.grey()
        check_channels(image.channels, "the image", self.channels, "each atlas")
        starts, codebook, carried = self._most_similar(image, progress), Codebook(), {}
        for number, start in starts.items():
            case = self._cases[number]
            carried[number] = self._carried(
                case, self._registered(image, case, self._options, start), codebook
            )
            progress("Registering atlases", len(carried), len(starts))
        left_out = outliers(carried, GroupwiseSettings())
        voters = [each for number, each in carried.items() if number not in left_out]
        target = np.where(np.isfinite(image.stacked), image.stacked, voters[0].voxels).astype(np.float32)
        voxels, codes = [each.voxels for each in voters], np.stack([each.codes for each in voters])
        votes = joint_votes(target, voxels, codes, image.grid.spacing, self._settings)
        choices, solution = decide(votes, target, image.grid.spacing, self._settings, method)
        fused = codes[0].copy()
        fused[votes.is_disputed] = np.take_along_axis(votes.labels, choices[:, None], axis=1)[:, 0]
        expected = _expected_dice(
            votes, choices, fused, {name: codebook.members(name) for name in self.structures}
        )
        confidence = float(np.mean(list(expected.values()) or [0]))
        landmarks, agreement = _fused_landmarks(voters, image)
        stage = Stage.of("label fusion", solution, COVERS)
        return Outline(
            grid=image.grid,
            landmarks=landmarks,
            landmark_confidence=agreement,
            meshes={},
            masks=codebook.decoded(fused, list(self.structures)),
            search=stage,
            stages=(stage,),
            confidence=confidence,
            review_reasons=self._review_reasons(voters, confidence),
            label_values=self.label_values,
        )

    def _check(self, case: Case, name: str, first: str) -> None:
        if case.image.ndim != self.ndim:
            raise InputError(f"{name} is {case.image.ndim}D, but {first} is {self.ndim}D")
        if not case.masks:
            raise InputError(f"{name} has no masks")
        # An atlas may lack a structure, but one that lacks most was labelled by another scheme.
        shown = _shown(case)
        is_other_scheme = 2 * len(shown & self._shown) < max(len(shown), len(self._shown))
        if others := sorted(shown ^ self._shown if is_other_scheme else {*case.masks} ^ {*self.structures}):
            named = ", ".join(others[:MOST_NAMED])
            raise InputError(f"the labels of {name} and {first} disagree: only one of them has {named}")
        for structure, value in case.label_values.items():
            if self.label_values.get(structure, value) != value:
                wanted = self.label_values[structure]
                raise InputError(f"{structure} has the value {value} in {name}, but {wanted} in {first}")
        check_channels(case.image.channels, name, self.channels, first)

    def _most_similar(self, image: Image, progress: Progress) -> Mapping[int, Floats | None]:
        """Return the atlases to use, each with a start. Among many, a quick affine registration chooses."""
        options = cheapened(self._options, "affine", 2, image.grid, GroupwiseSettings())
        # The search over all poses is made once, since the atlases' poses are known relative to the first.
        first = register(image, self._cases[0].image, options)
        is_lost = bool(Fit.of(first).review_reasons)
        starts = {n: None if is_lost else self._link(n) @ first.affine for n in range(len(self._cases))}
        if len(starts) <= self._settings.most_atlases:
            return starts
        found = []
        for number, case in enumerate(self._cases):
            transform = self._registered(image, case, options, starts[number])
            found.append((-Fit.of(transform).similarity, number, transform.affine))
            progress("Choosing atlases", len(found), len(self._cases))
        return {number: affine for _, number, affine in sorted(found)[: self._settings.most_atlases]}

    def _link(self, number: int) -> Floats:
        """Return the affine map from the first atlas to another."""
        if number not in self._links:
            first, other = self._cases[0].image, self._cases[number].image
            options = cheapened(self._options, "affine", 2, first.grid, GroupwiseSettings())
            self._links[number] = register(first, other, options).affine
        return self._links[number]

    def _registered(
        self, image: Image, case: Case, options: RegistrationOptions, start: Floats | None
    ) -> Transform:
        settings = Settings(
            discrete=DiscreteSettings(dense_levels=self._settings.dense_levels[image.ndim - 2]),
            uncertainty=UncertaintySettings(heeds_edges=False),
        )
        # A deformation mends what a start lacks.
        is_placed = start is not None and options.kind == "deformable"
        found = register(
            image,
            case.image,
            replace(options, align=False) if is_placed else options,
            start=start,
            settings=settings,
        )
        if start is None or not Fit.of(found).review_reasons:
            return found
        searched = register(image, case.image, options, settings=settings)
        return max(found, searched, key=lambda transform: Fit.of(transform).similarity)

    def _carried(self, case: Case, transform: Transform, codebook: Codebook) -> _Carried:
        grid = case.image.grid
        codes = transform.to_fixed(LabelMap(codebook.encoded(case.masks, grid.shape), grid)).voxels
        landmarks = {
            name: transform.to_fixed(grid.to_world(case.landmarks[name])) for name in self.landmark_counts
        }
        voxels = transform.to_fixed(case.image, labels=False).stacked
        return _Carried(*Fit.of(transform)[:2], voxels, codes, landmarks)

    def _review_reasons(self, voters: Sequence[_Carried], confidence: float) -> tuple[str, ...]:
        doubted = [each.review_reasons[0] for each in voters if each.review_reasons]
        reasons = []
        if 2 * len(doubted) > len(voters):
            reasons.append(f"{len(doubted)} of {len(voters)} atlases registered badly: {doubted[0]}")
        if confidence < self._settings.least_confidence:
            reasons.append(f"the atlases disagree: the expected Dice is {confidence:.0%}")
        return tuple(reasons)


def _shown(case: Case) -> set[str]:
    return {name for name, mask in case.masks.items() if mask.any()}


def _expected_dice(
    votes: Votes, choices: Ints, fused: Ints, members: Mapping[str, list[int]]
) -> dict[str, float]:
    """Return the Dice of each structure that has a vote, if each share were its label's chance."""
    size = 1 + max(max(codes) for codes in members.values())
    found, agreed = (
        np.bincount(codes.ravel(), minlength=size) for codes in (fused, fused[~votes.is_disputed])
    )
    likely = agreed + np.bincount(votes.labels.ravel(), votes.shares.ravel(), size)
    chosen = np.arange(len(choices)), choices
    right = agreed + np.bincount(votes.labels[chosen], votes.shares[chosen], size)
    totals = {name: (found + likely)[codes].sum() for name, codes in members.items()}
    return {name: float(2 * right[members[name]].sum() / total) for name, total in totals.items() if total}


def _fused_landmarks(voters: Sequence[_Carried], image: Image) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Return each landmark's median position, and the share of atlases that put it near there."""
    landmarks, agreement = {}, {}
    reach = NEAR_SHARE * max(image.grid.spacing * image.grid.shape)
    for name in voters[0].landmarks:
        places = np.stack([each.landmarks[name] for each in voters])
        median = np.median(places, axis=0)
        landmarks[name] = image.grid.to_index(median)
        agreement[name] = (np.linalg.norm(places - median, axis=2) <= reach).mean(axis=0)
    return landmarks, agreement
