"""The numbers that decide a registration's result, a stage at a time. Lengths are in voxels of a level."""

from dataclasses import dataclass, field

from medmrf.registration.continuous.refinement import RefinementSettings
from medmrf.registration.continuous.terms import TermSettings
from medmrf.registration.discrete.lattice import DiscreteSettings
from medmrf.registration.levels.grids import GridSettings
from medmrf.registration.levels.masks import MaskSettings
from medmrf.registration.linear.block_matching import LinearSettings
from medmrf.registration.quality import QualitySettings
from medmrf.registration.uncertainty import UncertaintySettings


@dataclass(frozen=True)
class Settings:
    grids: GridSettings = field(default_factory=GridSettings)
    masks: MaskSettings = field(default_factory=MaskSettings)
    linear: LinearSettings = field(default_factory=LinearSettings)
    discrete: DiscreteSettings = field(default_factory=DiscreteSettings)
    terms: TermSettings = field(default_factory=TermSettings)
    refinement: RefinementSettings = field(default_factory=RefinementSettings)
    quality: QualitySettings = field(default_factory=QualitySettings)
    uncertainty: UncertaintySettings = field(default_factory=UncertaintySettings)
    picture_weight: float = 3.0  # of regularisation: a window of few pixels matches by chance more often
