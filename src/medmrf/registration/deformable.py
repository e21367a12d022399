"""The deformable stage, from coarse to fine: dense labels, then the polish or else sparse labels."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from medmrf.imaging.similarities.correlation import LocalCorrelation
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.imaging.similarities.metrics import Metric
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.registration.continuous.refinement import polish
from medmrf.registration.continuous.regularisation import Stiffness
from medmrf.registration.discrete.dense import solve_dense
from medmrf.registration.discrete.lattice import LevelRecord, carried, stepped
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Spline
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.pyramid import Level, Side
from medmrf.runtime.arrays import Floats, Ints

# A third dense level, at full resolution in a volume, would double the time and change no result.
DENSE_LEVELS = 2
# A window of a picture holds fewer voxels than one of a volume, and so matches by chance more often.
STIFFENING = {2: 3.0, 3: 1.0}
# Control points of the discrete levels are this many voxels of their level apart.
DISCRETE_CELL_VOXELS = 4
# Dense labels reach this many voxels at the first level. Later they reach this many deviations of the
# level before, within limits.
FIRST_REACH = 3
REACH_DEVIATIONS = 2.0
REACH_RANGE = (1, 3)
# Twice as many steps of the polish lower no error by more than 0.02 mm.
COARSE_EVALUATIONS, FINE_EVALUATIONS = 20, 15
# Images of different modality show different edges, so a match of one small window means less. The polish
# goes from supple to firm as this share of their correlation comes to have the minority's sign.
MIXED_CONTRAST_SHARES = (0.1, 0.2)
# The costs of stretching and of bending.
SUPPLE, FIRM = (0.1, 0.03), (0.02, 0.8)
# From supple to firm, for each dimension.
POLISH_SPACINGS_VOXELS = {2: (5, 10), 3: (3, 10)}
# Even a firm spline keeps this many control points along an axis of a small image.
FEWEST_POINTS_A_SIDE = 10


@dataclass
class Deformer:
    """Holds the spline as it is refined, and what the discrete levels have found out."""

    fixed: Side
    moving: Side
    metric: Metric
    options: RegistrationOptions
    spline: Spline
    records: list[LevelRecord] = field(default_factory=list)
    searched: Spline | None = None  # the answer of the last dense level
    covariance: Floats | None = None  # of its control points, in square working voxels
    firmness: float = 0.0  # of the polish, from 0 to 1

    def dense_factors(self) -> list[int]:
        return _halvings(self.fixed.coarsest)[:DENSE_LEVELS]

    def fine_factors(self) -> list[int]:
        """Return the factors from the last dense level's down to 1."""
        return _halvings(self.dense_factors()[-1])

    def search(self, factor: int) -> None:
        level, spline = self._at(factor, DISCRETE_CELL_VOXELS * factor)
        belief, solution, energy = solve_dense(
            level, spline, self.metric, self._reaches(spline, factor), self._power, self._smoothness
        )
        self._record(spline, solution, energy)
        self.spline = self.searched = unfolded(stepped(spline, factor * belief.mean), level.places)
        self.covariance = factor**2 * belief.covariance

    def refine(self, factor: int) -> None:
        # Imported here, so that the usual run does not load FastPD.
        from medmrf.registration.discrete.sparse import refine_sparse

        level, spline = self._at(factor, DISCRETE_CELL_VOXELS * factor)
        covariance = self.covariance_at(spline)
        for cycle in refine_sparse(level, spline, self.metric, covariance, self._power, self._smoothness):
            self._record(*cycle)
            self.spline = cycle[0]

    def inverted_share(self) -> float:
        """Return 0 where the contrasts are alike, 1 where they are opposite, and about ⅓ between modalities.

        The level is a fine one, because at coarse ones the body's outline hides what is inside it.
        """
        level = Level(self.fixed, self.moving, max(1, self.fixed.coarsest // 4), self.spline.affine)
        warped = level.warp(self.spline)
        return LocalCorrelation(level.fixed, warped, level.weights(self.spline)).inverted_share(warped)

    def polish(self, factor: int, measure: MakeSmoothMeasure, inverted_share: float) -> None:
        self.firmness = firmness = float(
            np.interp(min(inverted_share, 1 - inverted_share), MIXED_CONTRAST_SHARES, (0, 1))
        )
        if measure is LocalCorrelation and firmness < 0.5:
            measure = partial(LocalCorrelation, sign=1 if inverted_share < 0.5 else -1)
        supple, firm = POLISH_SPACINGS_VOXELS[self.fixed.grid.ndim]
        firm = max(supple, min(firm, int(self.fixed.side / FEWEST_POINTS_A_SIDE)))
        spacing = round(supple + firmness * (firm - supple))
        costs = self._smoothness * np.array(SUPPLE) ** (1 - firmness) * np.array(FIRM) ** firmness
        stiffness = Stiffness(float(costs[0]), float(costs[1]), is_robust=self._power == 1)
        evaluations = COARSE_EVALUATIONS if factor > 1 else FINE_EVALUATIONS
        self.spline = polish(*self._at(factor, max(spacing, 2 * factor)), measure, stiffness, evaluations)

    @property
    def _smoothness(self) -> float:
        return self.options.smoothness * STIFFENING[self.fixed.grid.ndim]

    @property
    def _power(self) -> int:
        return 1 if self.options.penalty == "robust" else 2

    def _at(self, factor: int, spacing: int) -> tuple[Level, Spline]:
        level = Level(self.fixed, self.moving, factor, self.spline.affine)
        return level, self.spline.respaced(self.fixed.grid.shape, spacing)

    def covariance_at(self, spline: Spline) -> Floats:
        assert self.searched is not None and self.covariance is not None
        return carried(self.covariance, self.searched, spline)

    def _reaches(self, spline: Spline, factor: int) -> Ints:
        if self.covariance is None:
            return np.full((np.prod(spline.counts), len(spline.counts)), FIRST_REACH)
        deviations = np.sqrt(np.maximum(self.covariance_at(spline).diagonal(axis1=1, axis2=2), 0))
        return np.clip(np.rint(REACH_DEVIATIONS * deviations / factor), *REACH_RANGE).astype(int)

    def _record(self, spline: Spline, solution: Solution, energy: Energy) -> None:
        spacing_mm = float(spline.spacing * self.fixed.grid.spacing[0])
        self.records.append(LevelRecord.of(solution, spacing_mm, energy.label_counts))


def _halvings(factor: int) -> list[int]:
    return [factor >> count for count in range(factor.bit_length())]
