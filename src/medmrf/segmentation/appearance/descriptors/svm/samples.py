"""Training cases as the SVM sees them: descriptors, and the pixels of the landmarks that are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.descriptors import DenseDescriptors
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_with_progress
from medmrf.segmentation.appearance.descriptors.appearance import (
    DESCRIPTORS,
    TemplateAppearance,
    TemplateCosts,
    descriptors_of,
)
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.contours.parts import Parts


@dataclass(frozen=True, eq=False)
class SvmSample:
    """An unlabelled landmark is left out of its case's energy, and so are its springs."""

    prepared: TrainingSample
    settings: SvmSettings
    nodes: Ints  # the labelled landmarks
    edges: Ints  # the springs between them
    truth: Floats  # (nodes, 2), in whole pixels of the frame
    kept: DenseDescriptors | None = None

    def descriptors(self) -> DenseDescriptors:
        return self.kept or descriptors_of(self.prepared, self.settings.descriptor)

    def costs(self, appearance: TemplateAppearance) -> TemplateCosts:
        return TemplateCosts(self.descriptors(), appearance.weights[self.nodes], appearance.coarse_step_px)

    def own_parts(self, parts: Parts) -> Parts:
        ends = np.searchsorted(self.nodes, parts.edges[self.edges])
        return Parts((), ends, parts.rest[self.edges], parts.stiffness[self.edges])


def svm_samples(
    cases: Sequence[TrainingSample], parts: Parts, settings: SvmSettings, progress: Progress
) -> list[SvmSample]:
    """Return a sample for each case that has a labelled landmark."""
    samples = [one for case in cases if len((one := _svm_sample(case, parts, settings)).nodes)]
    pixel_bytes = DESCRIPTORS[settings.descriptor](np.zeros((1, 1), np.float32)).histograms.nbytes
    sizes = [pixel_bytes * np.prod(sample.prepared.frame.shape) for sample in samples]
    fitting = samples[: np.searchsorted(np.cumsum(sizes), settings.descriptor_bytes, "right")]
    kept = map_with_progress(
        lambda one: replace(one, kept=one.descriptors()), fitting, "Describing", progress
    )
    return [*kept, *samples[len(fitting) :]]


def _svm_sample(prepared: TrainingSample, parts: Parts, settings: SvmSettings) -> SvmSample:
    pixels = np.rint(prepared.frame.to_index(prepared.landmarks))
    # No labelling reaches a landmark outside the frame. NaN fails both comparisons.
    is_labelled = np.all((pixels >= 0) & (pixels < prepared.frame.shape), axis=1)
    edges = np.flatnonzero(is_labelled[parts.edges].all(axis=1))
    return SvmSample(prepared, settings, np.flatnonzero(is_labelled), edges, pixels[is_labelled])
