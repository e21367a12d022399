"""Learning all templates and springs together, by the structured SVM of Boussaid and Kokkinos (CVPR 2014).

The energy of each case's truth should lie below that of any other labelling by that labelling's loss.
Unlike the paper's, the weights are pulled towards a closed-form model, not towards zero: a truth is hardly
ever the best labelling to the last pixel, so under the 0-1 loss they would shrink to almost nothing.
"""

from collections.abc import Callable, Sequence
from itertools import count

from threadpoolctl import threadpool_limits

from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.descriptors.svm.learner import Learner
from medmrf.segmentation.appearance.descriptors.svm.lessons import lessons_of
from medmrf.segmentation.appearance.descriptors.svm.validation import choose_c
from medmrf.segmentation.appearance.descriptors.svm.weights import weight_space
from medmrf.segmentation.appearance.descriptors.templates import TemplateAppearance
from medmrf.segmentation.appearance.protocol import Appearance, Example, Limits
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.options import TrainingOptions

PASSES_BEFORE_CALIBRATION, PASSES_AFTER = 8, 8  # each searches every whole view twice


def learn_jointly(
    examples: Sequence[Example],
    parts: Parts,
    options: TrainingOptions,
    calibrate: Callable[[Appearance, Parts], Limits],
    progress: Progress,
) -> tuple[TemplateAppearance, Parts, Limits]:
    """Learn without the held-out examples, calibrate on them, and then go on with all."""
    # The threads go to the cases. Those of BLAS would make the order of its sums depend on their number.
    with threadpool_limits(1):
        lessons = lessons_of(examples, parts, options.appearance, progress)
        everyone = range(len(lessons))
        cases = [case for case in everyone if not lessons[case].example.is_held_out] or everyone
        seen = [lessons[case] for case in cases]
        c = options.svm_c or choose_c(seen, parts, options.loss, options.seed, progress)
        done = count(1)

        def count_pass() -> None:
            progress(f"Learning with C = {c:g}", next(done), PASSES_BEFORE_CALIBRATION + PASSES_AFTER)

        learner = Learner(lessons, weight_space(seen, parts), options.loss, c, options.seed)
        limits = calibrate(*learner.learn(cases, PASSES_BEFORE_CALIBRATION, count_pass))
        return *learner.learn(everyone, PASSES_AFTER, count_pass), limits
