"""The training plan of each network: its layers, its augmentation and its effort."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.network.architecture import (
    Architecture,
    is_small_picture,
    plan_architecture,
)
from medmrf.segmentation.appearance.network.inputs import PredictionSettings
from medmrf.segmentation.appearance.network.training.intensity_augmentation import (
    OF_ABSOLUTE_VALUES,
    IntensityAugmentation,
)
from medmrf.segmentation.appearance.network.training.losses import LossSettings
from medmrf.segmentation.appearance.network.training.optimiser import OptimiserSettings
from medmrf.segmentation.appearance.network.training.spatial_augmentation import SpatialAugmentation
from medmrf.segmentation.appearance.plan import Configuration, SamplingPlan
from medmrf.segmentation.options import TrainingOptions

EFFORTS = {"quick": 1 / 8, "normal": 1.0, "thorough": 4.0}


@dataclass(frozen=True)
class EffortSettings:
    """Effort is counted in multiplications, so a slower computer takes longer and learns the same."""

    multiplications: float = 4.8e12  # of all forward passes, from which the steps follow
    most_steps: int = 3200  # worth taking with that effort
    ample_cases: int = 60  # fewer are learnt sooner: with none, half of those steps would do
    coarse_share: float = 0.4  # of the effort, for a network that has only to find boxes
    share_a_region: float = 0.22  # that each further region adds to a fine network's effort,
    most_shares: float = 4.0  # up to this many in all
    # A small picture's network gains nothing from so many steps. Two are then averaged, each with this share.
    twinning_steps: int = 2400
    twin_share: float = 0.7
    # From an earlier model: shares of the effort if it knows all the regions and if not, and of the rates.
    fine_tuning_shares: tuple[float, float] = (0.15, 0.5)
    fine_tuning_rates: tuple[float, float] = (0.25, 0.7)


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """What one network's training will do."""

    configuration: Configuration
    architecture: Architecture
    patch_shape: tuple[int, ...]
    steps: int
    seed: int
    prediction: PredictionSettings
    spatial: SpatialAugmentation
    intensity: tuple[IntensityAugmentation, ...]  # by channel
    loss: LossSettings = field(default_factory=LossSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    is_twin: bool = False  # of the first network
    patches_a_step: int = 4
    steps_between_saves: int = 250
    # The held-out cases join after the first share of the steps, or after the second where they are many.
    validation_shares: tuple[float, float] = (0.75, 0.4)
    many_held_out: float = 0.3  # as a share of the cases

    def validation_share(self, held_out_share: float) -> float:
        return self.validation_shares[held_out_share > self.many_held_out]

    def describe(self) -> str:
        """Sizes are in the order x, y, z."""
        configuration, spatial = self.configuration, self.spatial
        spacing = " × ".join(f"{step:.3g}" for step in configuration.spacing[::-1])
        parts = [
            f"{'voxels' if len(self.patch_shape) == 3 else 'pixels'} of {spacing} {configuration.unit}",
            f"patches of {' × '.join(map(str, self.patch_shape[::-1]))}",
            f"{self.steps} steps",
        ]
        if axes := sorted(
            "xyz"[len(self.patch_shape) - 1 - axis] for axis in configuration.symmetry.mirror_axes
        ):
            parts.append(f"mirrored along {' and '.join(axes)}")
        return ", ".join(parts + ["turned freely"] * spatial.turns_freely)


def plan_training(
    sampling: SamplingPlan, options: TrainingOptions, effort: EffortSettings | None = None
) -> list[TrainingPlan]:
    """Return a plan for each configuration, and last any twin's. `options.steps` are the finest one's."""
    effort = effort or EffortSettings()
    plans = [_plan(sampling, one, options, effort) for one in sampling.configurations]
    scale = options.steps / plans[-1].steps if options.steps else 1
    first, *others = (replace(plan, steps=max(round(scale * plan.steps), 1)) for plan in plans)
    configuration = first.configuration
    is_small = is_small_picture(configuration.least_patch_shape) and not configuration.is_fine
    if (
        options.steps
        or not (is_small and first.architecture.region_count)
        or first.steps < effort.twinning_steps
    ):
        return [first, *others]
    first = replace(first, steps=round(effort.twin_share * first.steps))
    return [first, *others, replace(first, seed=first.seed + 2**32, is_twin=True)]


def _plan(
    sampling: SamplingPlan, configuration: Configuration, options: TrainingOptions, effort: EffortSettings
) -> TrainingPlan:
    least, is_fine = configuration.least_patch_shape, configuration.is_fine
    is_absolute = tuple(is_fine or window is not None for window in sampling.normalisation.windows)
    prediction = PredictionSettings(is_absolute, has_contrast=len(least) == 2 or is_absolute == (False,))
    counts = len(sampling.regions), len(configuration.framings[0].landmarks), prediction.input_count
    architecture = plan_architecture(least, configuration.spacing, *counts, is_fine=is_fine)
    if isinstance(earlier := getattr(options.start_from, "appearance", None), NetworkAppearance):
        # Layers of other widths could take none of its weights.
        kept = earlier.network_for(is_fine).architecture.widths[: len(architecture.widths)]
        architecture = replace(architecture, widths=kept + architecture.widths[len(kept) :])
    patch_shape, share = architecture.fitting_shape(least), EFFORTS[options.effort]
    symmetry, spatial = configuration.symmetry, SpatialAugmentation()
    if is_fine:
        share *= min(1 + effort.share_a_region * (len(sampling.regions) - 1), effort.most_shares)
        spatial = spatial.of_small_patches(configuration.is_everywhere)
    elif getattr(sampling.predictor, "boxed", None) and not architecture.landmark_count:
        share *= effort.coarse_share
    optimiser = OptimiserSettings()
    if options.start_from is not None:
        has_news = not set(sampling.regions) <= set(options.start_from.regions)
        share, rate = share * effort.fine_tuning_shares[has_news], effort.fine_tuning_rates[has_news]
        optimiser = replace(
            optimiser, muon_rate=rate * optimiser.muon_rate, adam_rate=rate * optimiser.adam_rate
        )
    affordable = (
        effort.multiplications / TrainingPlan.patches_a_step / architecture.multiplications(patch_shape)
    )
    useful = effort.most_steps * (1 + min(len(configuration.framings) / effort.ample_cases, 1)) / 2
    return TrainingPlan(
        configuration,
        architecture,
        patch_shape,
        math.ceil(share * float(np.minimum(affordable, useful))),
        options.seed,
        prediction,
        spatial._replace(
            mirrors=tuple(axis in symmetry.mirror_axes for axis in range(3)),
            turns_freely=bool(symmetry.turns_freely),
        ),
        tuple(OF_ABSOLUTE_VALUES if absolute else IntensityAugmentation() for absolute in is_absolute),
        optimiser=optimiser,
    )
