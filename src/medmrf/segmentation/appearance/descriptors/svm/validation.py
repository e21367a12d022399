"""Choosing the SVM's C by cross-validation."""

from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np

from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.appearance import TemplateAppearance
from medmrf.segmentation.appearance.descriptors.svm.learner import Learner
from medmrf.segmentation.appearance.descriptors.svm.samples import SvmSample
from medmrf.segmentation.appearance.descriptors.svm.weights import weight_space
from medmrf.segmentation.appearance.learning import patient_groups
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.contours.search import LandmarkSearch, PixelSearch


def choose_c(samples: Sequence[SvmSample], parts: Parts, progress: Progress) -> float:
    """Return the C under which the landmarks of unseen patients lie nearest to the truth.

    Each choice gets few passes, because it starts from the planes of the smaller ones. One case gives no
    fold, and gets the most cautious C.
    """
    settings = samples[0].settings
    choices, passes = settings.choices_of_c, settings.visits_a_whole_view
    if len(samples) < 2:
        return choices[0]
    groups = patient_groups([sample.prepared.patient for sample in samples])
    runs = np.array_split(list(dict.fromkeys(groups)), min(settings.folds, len(set(groups))))
    folds = [np.flatnonzero(np.isin(groups, run)).tolist() for run in runs]
    done, total = count(1), len(folds) * len(choices) * passes
    errors = np.zeros(len(choices))
    for fold in folds:
        seen = [sample for number, sample in enumerate(samples) if number not in fold]
        unseen = [samples[number] for number in fold]
        learner = Learner(seen, weight_space(seen, parts), choices[0])
        for choice, c in enumerate(choices):
            learner.planes.raise_c(c)
            model = learner.learn(range(len(seen)), passes, lambda: progress("Choosing C", next(done), total))
            errors[choice] += sum(map_in_threads(partial(landmark_error_px, *model), unseen))
    return choices[errors.argmin()]


def landmark_error_px(appearance: TemplateAppearance, parts: Parts, sample: SvmSample) -> float:
    costs, own = sample.costs(appearance), sample.own_parts(parts)
    search = LandmarkSearch(sample.settings.validation_iterations, closed_gap=1e-3)
    centres = search.coarsely(own, costs, {}).positions
    found = PixelSearch(search, costs, sample.prepared.frame.shape).in_windows(own, centres).positions
    return float(np.linalg.norm(found - sample.truth, axis=1).mean())
