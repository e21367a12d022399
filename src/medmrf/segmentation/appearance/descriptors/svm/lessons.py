"""Training cases as the SVM sees them: descriptors, and the pixels of the landmarks that are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.descriptors import DenseDescriptors
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.templates import (
    DESCRIPTORS,
    TemplateAppearance,
    TemplateEvidence,
)
from medmrf.segmentation.appearance.protocol import Example
from medmrf.segmentation.contours.parts import Parts

DESCRIPTOR_BYTES = (
    1_200_000_000  # about 140 chests with DAISY; further cases are described anew at each visit
)


@dataclass(frozen=True, eq=False)
class Lesson:
    """An unlabelled landmark is left out of its case's energy, and so are its springs."""

    example: Example
    descriptor: str
    nodes: Ints  # the labelled landmarks
    edges: Ints  # the springs between them
    truth: Floats  # (nodes, 2), in whole pixels of the frame
    kept: DenseDescriptors | None = None

    def descriptors(self) -> DenseDescriptors:
        return self.kept or DESCRIPTORS[self.descriptor](
            resample(self.example.image, self.example.frame).voxels
        )

    def evidence(self, appearance: TemplateAppearance) -> TemplateEvidence:
        return TemplateEvidence(self.descriptors(), appearance.weights[self.nodes])

    def own_parts(self, parts: Parts) -> Parts:
        ends = np.searchsorted(self.nodes, parts.edges[self.edges])
        return Parts((), ends, parts.rest[self.edges], parts.stiffness[self.edges])


def lessons_of(
    examples: Sequence[Example], parts: Parts, descriptor: str, progress: Progress
) -> list[Lesson]:
    """Return a lesson for each example that has a labelled landmark."""
    lessons = [lesson for example in examples if len((lesson := _lesson(example, parts, descriptor)).nodes)]
    pixel_bytes = DESCRIPTORS[descriptor](np.zeros((1, 1), np.float32)).histograms.nbytes
    sizes = [pixel_bytes * np.prod(lesson.example.frame.shape) for lesson in lessons]
    fitting = lessons[: np.searchsorted(np.cumsum(sizes), DESCRIPTOR_BYTES, "right")]
    for number, descriptors in enumerate(map_in_threads(Lesson.descriptors, fitting)):
        lessons[number] = replace(lessons[number], kept=descriptors)
        progress("Describing", number + 1, len(fitting))
    return lessons


def _lesson(example: Example, parts: Parts, descriptor: str) -> Lesson:
    pixels = np.rint(example.frame.to_index(example.landmarks))
    # No labelling reaches a landmark outside the frame. NaN fails both comparisons.
    is_labelled = np.all((pixels >= 0) & (pixels < example.frame.shape), axis=1)
    edges = np.flatnonzero(is_labelled[parts.edges].all(axis=1))
    return Lesson(example, descriptor, np.flatnonzero(is_labelled), edges, pixels[is_labelled])
