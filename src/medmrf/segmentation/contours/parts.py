"""The shape side of the 2D part model: landmarks on curves, and the springs that join them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from medmrf.mrf.pairwise import Springs
from medmrf.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class SpringSettings:
    least_variance_px2: float = 0.25  # no spring is stiffer than rounding its ends to pixels allows
    prior_cases: float = 3  # of the typical variance are blended in, since few cases understate one
    landmarks_a_link: int = 8  # each link closes a loop; more, with unlearnt weights, are too rigid
    landmarks_between_links: int = 3


@dataclass(frozen=True)
class Curve:
    """A run of landmarks. A structure with a hole, or in two pieces, has several."""

    structure: str
    size: int
    is_closed: bool = True


def spans_of(curves: Sequence[Curve]) -> list[slice]:
    """Return where each curve lies among all landmarks."""
    ends = accumulate(curve.size for curve in curves)
    return [slice(end - curve.size, end) for curve, end in zip(curves, ends, strict=True)]


def structure_spans(curves: Sequence[Curve]) -> dict[str, slice]:
    spans: dict[str, slice] = {}
    for curve, span in zip(curves, spans_of(curves), strict=True):
        spans[curve.structure] = slice(spans.get(curve.structure, span).start, span.stop)
    return spans


@dataclass(frozen=True, eq=False)
class Parts:
    """Edge (i, j) costs Σ_axis stiffness * (x_j - x_i - rest)², in the model's pixels."""

    curves: tuple[Curve, ...]
    edges: Ints
    rest: Floats
    stiffness: Floats

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(curve.structure for curve in self.curves if curve.is_closed))

    def weighted(self, weights: Mapping[str, float]) -> "Parts":
        """Scale the springs that hold the landmarks of open curves, by their structures' weights."""
        own = [1.0 if curve.is_closed else weights.get(curve.structure, 1.0) for curve in self.curves]
        shares = np.repeat(own, [curve.size for curve in self.curves])[self.edges].min(axis=1, keepdims=True)
        return self if (shares == 1).all() else replace(self, stiffness=self.stiffness * shares)

    def springs(self, slack: Floats | float = 0.0) -> Springs:
        """Return the springs, with `slack` added to the variance that each allows."""
        return Springs(self.edges, self.stiffness / (1 + 2 * slack * self.stiffness), self.rest)


def learn_parts(
    curves: Sequence[Curve], shapes: Floats, graph: str = "loopy", settings: SpringSettings = SpringSettings()
) -> Parts:
    """Fit Gaussian springs to aligned shapes (cases, landmarks, D), in which NaN marks a missing point.

    The graph "loopy" closes the contours and links the curves; "chains" does neither.
    """
    edges = []
    for curve, span in zip(curves, spans_of(curves), strict=True):
        edges += [(node, node + 1) for node in range(span.start, span.stop - 1)]
        if curve.is_closed and graph == "loopy":
            edges.append((span.start, span.stop - 1))
    if graph == "loopy":
        edges += _steadiest_links(curves, shapes, settings)
    ends = np.array(edges, int).reshape(-1, 2)
    offsets = shapes[:, ends[:, 1]] - shapes[:, ends[:, 0]]
    counts, rest = np.isfinite(offsets).sum(axis=0), np.nanmean(offsets, axis=0)
    squares = np.nansum((offsets - rest) ** 2, axis=0)
    typical = squares.sum() / max((counts - 1).sum(), 1)
    variance = (squares + settings.prior_cases * typical) / (counts - 1 + settings.prior_cases)
    return Parts(tuple(curves), ends, rest, 1 / (2 * (variance + settings.least_variance_px2)))


def _steadiest_links(
    curves: Sequence[Curve], shapes: Floats, settings: SpringSettings
) -> list[tuple[int, int]]:
    """Link landmarks of different curves whose offset varies least, spread out, until all are connected."""
    curve_of = np.repeat(np.arange(len(curves)), [curve.size for curve in curves])
    is_known, points = np.isfinite(shapes[..., 0]).astype(float), np.nan_to_num(shapes)
    together = is_known.T @ is_known
    counts = np.maximum(together, 1)
    squares, sums = (points**2).sum(axis=2).T @ is_known, np.einsum("nid,nj->ijd", points, is_known)
    mean_square = (squares + squares.T - 2 * np.einsum("nid,njd->ij", points, points)) / counts
    square_mean = (((sums - sums.transpose(1, 0, 2)) / counts[..., None]) ** 2).sum(axis=2)
    # Among few cases a distant pair may look steady by chance, so distance counts against it.
    unsteadiness = mean_square - square_mean + 0.01 * square_mean / counts
    first, second = np.nonzero((curve_of[:, None] < curve_of) & (together >= 2))
    order = np.argsort(unsteadiness[first, second], kind="stable")

    links: list[tuple[int, int]] = []
    apart = settings.landmarks_between_links
    group, is_taken = np.arange(len(curves)), np.zeros((len(curve_of), len(curves)), bool)
    for i, j in zip(first[order].tolist(), second[order].tolist(), strict=True):
        a, b = curve_of[i], curve_of[j]
        has_room = len(links) < len(curve_of) // settings.landmarks_a_link
        if group[a] != group[b] or (has_room and not is_taken[i, b] and not is_taken[j, a]):
            links.append((i, j))
            group[group == group[b]] = group[a]
            for node, other in ((i, b), (j, a)):
                is_taken[max(node - apart, 0) : node + apart + 1, other] = True
    return links
