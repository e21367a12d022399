"""Each structure's kind, from what the training cases show of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.options import APPEARANCES, TrainingOptions


@dataclass(frozen=True)
class KindSettings:
    """What tells a stable shape from lesions and vessels."""

    speck_share: float = 0.05  # of the largest piece; a smaller one does not count as a piece
    most_pieces: int = 4
    least_agreement: float = 0.7  # the share of cases that have the usual number of pieces
    most_stray_share: float = 0.04  # of a structure's size, on average, that lies in further pieces
    most_branching: float = 5.0  # its surface over a ball's of its size: a ventricle's wall has 3
    most_size_spread: float = 1.2  # the deviation of its size's logarithm: a gallbladder has 0.7
    most_wandering: float = 1.5  # its deviation from its place beside a larger structure, in its own radii,
    most_wandering_share: float = 0.45  # and in that structure's
    most_overlap: float = 0.005  # of the smaller of two structures that still count as rivals
    least_border: float = 0.04  # of the larger surface, for two shapes to share a template
    least_jumping: float = 0.04  # the share of cases whose slices must jump, for slices to be moved back
    most_shape_cases: int = 100  # a template has learnt all that it can from so many,
    shape_detail: int = 64  # at so many voxels along the side of a cube as large as its box,
    shape_margin: float = 0.25  # with this share of that side around it

    def usual_piece_count(self, survey: Survey, name: str) -> int | None:
        """Return the number of pieces that a structure has in nearly all cases, if there is one."""
        shares = [extent.piece_shares for extent in survey.extents(name)]
        whole = [extent.piece_shares for extent in survey.extents(name) if not extent.is_cut]
        shares = whole if len(whole) >= len(shares) / 2 else shares
        if len(shares) < 2:
            return None
        if self._is_branched(survey, name):
            return None  # Thin branches come apart wherever the appearance misses a voxel.
        votes = Counter(int((own >= self.speck_share * own[0]).sum()) for own in shares)
        count = min(votes, key=lambda count: (-votes[count], count))
        is_usual = votes[count] >= self.least_agreement * len(shares) - 0.5 and count <= self.most_pieces
        return (
            count
            if is_usual and np.mean([own[count:].sum() for own in shares]) <= self.most_stray_share
            else None
        )

    def reason_to_be_free(self, survey: Survey, name: str) -> str:
        sizes = np.array([extent.size for extent in survey.extents(name)])
        if len(sizes) < 2:
            return "whole in fewer than two cases"
        if self._is_branched(survey, name):
            return "thin and branched"
        if self.usual_piece_count(survey, name) is None:
            return "no usual number of pieces"
        fields = [c.grid.voxel_size * np.prod(c.grid.shape) for c in survey.cases if c.extents.get(name)]
        if min(np.log(sizes).std(), np.log(sizes / fields).std()) > self.most_size_spread:
            return "no usual size"
        return "no usual place" if survey.ndim == 2 and self._wanders(survey, name) else ""

    def _is_branched(self, survey: Survey, name: str) -> bool:
        sizes, surfaces = np.array([(extent.size, extent.surface) for extent in survey.extents(name)]).T
        # The faces of a ball's voxels cover 8 r in a picture, and 6 π r² in a volume.
        balls = 8 * _radius(sizes, 2) if survey.ndim == 2 else 6 * np.pi * _radius(sizes, 3) ** 2
        return bool(np.median(surfaces / balls) > self.most_branching)

    def _wanders(self, survey: Survey, name: str) -> bool:
        """Tell whether a structure has no place beside the largest. A 2D model has one shape for all."""
        largest = max(
            survey.masked, key=lambda other: np.median([e.size for e in survey.extents(other)] or [0])
        )
        pairs = [(a, b) for c in survey.cases if (a := c.extents.get(name)) and (b := c.extents.get(largest))]
        if len(pairs) < 2:
            return False
        offsets = np.array([(own.centre - other.centre) / _radius(other.size, 2) for own, other in pairs])
        spread = np.sqrt(offsets.var(axis=0, ddof=1).sum())
        radius = np.median([np.sqrt(own.size / other.size) for own, other in pairs])
        return bool(spread > max(self.most_wandering * radius, self.most_wandering_share))

    def rivals(
        self, survey: Survey, names: list[str], share_a_label_map: bool
    ) -> tuple[tuple[str, str], ...]:
        """Return the pairs of structures that do not overlap."""
        contacts = {pair: survey.contact(*pair) for pair in combinations(names, 2)}
        return tuple(
            pair
            for pair, one in contacts.items()
            if (one.overlap <= self.most_overlap if one else share_a_label_map)
        )

    def groups(self, survey: Survey, names: list[str]) -> list[list[str]]:
        """Join the structures that lie against each other, as a heart's chambers do."""
        from scipy.sparse.csgraph import connected_components

        contacts = [[survey.contact(one, other) for other in names] for one in names]
        links = [[one is not None and one.border >= self.least_border for one in row] for row in contacts]
        count, numbers = connected_components(np.array(links), directed=False)
        return [[name for name, own in zip(names, numbers, strict=True) if own == n] for n in range(count)]


def choose_kinds(
    survey: Survey, options: TrainingOptions, settings: KindSettings
) -> dict[str, tuple[str, str]]:
    """Return each structure of the model, with its kind and the reason for it."""
    masked, marked = survey.masked, survey.marked
    asked = dict.fromkeys(options.open_structures, "points") | dict(options.kinds)
    for name, kind in asked.items():
        if name not in masked + marked:
            raise InputError(
                f"there is no structure {name}, only {', '.join(dict.fromkeys(marked + masked))}"
            )
        if kind == "points" and name not in marked:
            raise InputError(f"{name} has no landmarks, so it cannot be open or of the kind points")
        if name not in masked and (kind == "free" or (kind == "shape" and survey.ndim == 3)):
            raise InputError(f"{name} has no masks, so it cannot be of the kind {kind}")
    kinds, gives_regions = {}, APPEARANCES[options.appearance].gives_regions
    for name in filter(survey.has_contours, marked):
        forms = Counter(case.landmark_forms[name] for case in survey.cases if name in case.landmark_forms)
        # A tangle that has a mask is a contour in the wrong order, which is refused later.
        if forms["contour"] + forms["tangle"] * (name in masked) >= forms.total() / 2:
            kinds[name] = "shape", "landmarks along a contour"
        elif survey.ndim == 2 or name not in masked:
            kinds[name] = "points", "landmarks that enclose nothing"
    # Contours that were given as landmarks stand for all the shapes, so only lesions and the like join them.
    has_contours = any(kind == "shape" for kind, _ in kinds.values())
    for name in masked:
        if name in kinds or asked.get(name) == "points":
            continue
        if not any(name in case.structures for case in survey.cases):
            raise InputError(f"no case has a mask of {name} with anything in it")
        if gives_regions and (reason := settings.reason_to_be_free(survey, name)):
            kinds[name] = "free", reason
        elif not has_contours:
            kinds[name] = "shape", "stable in the masks"
    kinds |= {name: (kind, "as asked") for name, kind in asked.items()}
    for name, (kind, _) in kinds.items():
        if kind == "shape" and not survey.has_contours(name) and not survey.extents(name):
            raise InputError(f"no case has the whole of {name} labelled, so it cannot be of the kind shape")
        if (kind == "free" and not gives_regions) or (kind == "points" and options.appearance == "given"):
            raise InputError(
                f"{name} is of the kind {kind}, which the appearance {options.appearance} cannot find"
            )
    return kinds


def describe_kinds(
    chosen: Mapping[str, tuple[str, str]], weights: Mapping[str, float] | None = None
) -> dict[str, str]:
    """Return a line for each kind, which says why its structures have it, and their priors' weights."""
    lines: dict[str, dict[str, list[str]]] = {}
    for name, (kind, reason) in chosen.items():
        shown = f"{name} (weight {weights[name]:.2g})" if weights else name
        lines.setdefault(f"kind {kind}", {}).setdefault(reason, []).append(shown)
    return {
        kind: "; ".join(f"{', '.join(names)}: {why}" for why, names in own.items())
        for kind, own in lines.items()
    }


def _radius(size: np.ndarray | float, ndim: int) -> np.ndarray:
    return np.sqrt(np.divide(size, np.pi)) if ndim == 2 else np.cbrt(np.divide(size, 4 / 3 * np.pi))
