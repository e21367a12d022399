"""How far a result may be from the truth, and when a person should look at it."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import interpolate, lattice_points
from medmrf.registration.discrete.lattice import Search
from medmrf.registration.fields.conversion import Halfway
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.pyramid import Pair
from medmrf.registration.linear.alignment import Alignment
from medmrf.registration.linear.initial_alignment import edge_agreement


@dataclass(frozen=True)
class QualitySettings:
    least_agreement: float = 0.25  # of the edges after the coarsest discrete level
    voxels_a_sample: int = 10  # the edges of fewer voxels agree by chance
    most_disagreement: float = 1.85  # between the two directions, in voxels of the last discrete level
    closest_rival: float = 0.95  # the share of the best start's score at which another is as good
    mirror_margin: float = 1.15  # the factor by which a mirror image must fit better to be named
    most_loss: float = 0.02  # of the edges' agreement, against the start
    # The shares of three deviations that the finer levels leave as error.
    spread: float = 0.12
    way: float = 0.08
    disagreement: float = 0.6
    slip: float = 2.0  # working voxels between a matched structure and the voxel that it moves


def evidence_of(
    pair: Pair, first: Spline, spline: Spline, search: Search, alignment: Alignment
) -> dict[str, float]:
    """Return the figures on which the flags rest."""
    fine = max(1, pair.fixed.coarsest // 2)
    agreement, overlap = edge_agreement(pair, search.first, pair.fixed.coarsest)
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


def expected_error(
    halfway: Halfway, grid: Grid, search: Search, firmness: float, is_linear: bool, settings: QualitySettings
) -> Image:
    """Return a deviation in world units, on a coarse version of the fixed image's `grid`.

    Four variances add up: the spread of the min-marginals, the disagreement between the two directions, the
    way from the discrete answer to the final one, and the strain, since where the motion varies quickly a
    small slip in place is a large one in motion. A firm spline follows no single structure, and cannot slip.
    """
    spline, discrete = halfway.spline, search.spline
    spread = np.trace(search.covariance, axis1=1, axis2=2)
    doubts = settings.spread**2 * spread + (settings.disagreement * search.disagreement) ** 2
    way = (
        (spline.displacements - discrete.respaced(halfway.grid.shape, spline.spacing).displacements) ** 2
    ).sum(0)
    strains = (((derivatives := spline.derivatives()) + derivatives.swapaxes(0, 1)) ** 2).sum(axis=(0, 1)) / 4
    # A rigid or affine result has left the discrete answer aside, and is wrong by all the way to it.
    variances = (1 if is_linear else settings.way**2) * way + (
        max(1 - firmness, 0) * settings.slip
    ) ** 2 * smooth(strains, 0.5)
    coarse = field_grid(grid, spline.spacing * halfway.voxel_length)
    places = halfway.places(lattice_points(coarse))
    parts = (variances, spline.spacing), (doubts.reshape(discrete.counts), discrete.spacing)
    deviations = np.sqrt(
        sum(interpolate(np.maximum(each, 0), (places + 0.5) / spacing - 0.5) for each, spacing in parts)
    )
    return Image(
        deviations.reshape(coarse.shape) * np.float32(halfway.voxel_length),
        Grid(coarse.shape, coarse.affine, grid.has_spacing),
    )
