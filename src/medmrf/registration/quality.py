"""When a person should look at a result."""

from dataclasses import dataclass

from medmrf.registration.discrete.lattice import Search
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Pair
from medmrf.registration.linear.alignment import Alignment
from medmrf.registration.linear.initial_alignment import edge_agreement


@dataclass(frozen=True)
class QualitySettings:
    least_agreement: float = 0.25  # of the edges after the coarsest discrete level
    least_cone_agreement: float = 0.3  # under this, a scan that is shaped like ultrasound is taken for one
    voxels_a_sample: int = 10  # the edges of fewer voxels agree by chance
    most_disagreement: float = 1.95  # between the two directions, in voxels of the last discrete level
    closest_rival: float = 0.95  # the share of the best start's score at which another is as good
    mirror_margin: float = 1.15  # the factor by which a mirror image must fit better to be named
    most_loss: float = 0.02  # of the edges' agreement, against the start


def coarse_agreement(pair: Pair, search: Search) -> tuple[float, float]:
    """Return the edges' correlation after the coarsest discrete level, and the overlap in its voxels."""
    return edge_agreement(pair, search.first, pair.fixed.coarsest)


def evidence_of(
    pair: Pair, first: Spline, spline: Spline, search: Search, alignment: Alignment
) -> dict[str, float]:
    """Return the figures on which the flags rest."""
    fine = max(1, pair.fixed.coarsest // 2)
    agreement, overlap = coarse_agreement(pair, search)
    return {
        "similarity_before": edge_agreement(pair, first, fine)[0],
        "similarity_after": edge_agreement(pair, spline, fine)[0],
        "coarse_similarity": agreement,
        "coarse_overlap_voxels": overlap,
        "forward_against_backward": search.typical_disagreement,
        "second_start": alignment.rival,
        "mirror_image": alignment.mirrored,
    }


def review_reasons(evidence: dict[str, float], settings: QualitySettings) -> list[str]:
    reasons, coarse = [], evidence["coarse_similarity"]
    before, after = evidence["similarity_before"], evidence["similarity_after"]
    # Judged early, since a fine deformation can make even unrelated images look alike.
    if coarse < max(
        settings.least_agreement,
        (settings.voxels_a_sample / max(evidence["coarse_overlap_voxels"], 1)) ** 0.5,
    ):
        reasons.append(
            f"the images may share no anatomy: once aligned, their edges correlate by {coarse:.2f}"
        )
    if (apart := evidence["forward_against_backward"]) > settings.most_disagreement:
        reasons.append(f"matching forwards and backwards disagrees by {apart:.1f} steps of the search")
    if (rival := evidence["second_start"]) > settings.closest_rival:
        reasons.append(f"a quite different alignment scores {rival:.0%} as well as the chosen one")
    if evidence["mirror_image"] > settings.mirror_margin:
        reasons.append("one image fits better when mirrored; check the orientation in its header")
    if after < before - settings.most_loss:
        reasons.append(f"the edges correlate by {after:.2f}, but did by {before:.2f} before registration")
    return reasons
