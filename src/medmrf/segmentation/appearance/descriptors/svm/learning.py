"""Learning all templates and springs together, by the structured SVM of Boussaid and Kokkinos (CVPR 2014).

The energy of each case's truth should lie below that of any other labelling by that labelling's loss.
Unlike the paper's, the weights are pulled towards a closed-form model, not towards zero: a truth is hardly
ever the best labelling to the last pixel, so under the 0-1 loss they would shrink to almost nothing.
"""

from collections.abc import Sequence
from itertools import count

from threadpoolctl import threadpool_limits

from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.descriptors.svm.learner import Learner
from medmrf.segmentation.appearance.descriptors.svm.samples import svm_samples
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.appearance.descriptors.svm.validation import choose_c
from medmrf.segmentation.appearance.descriptors.svm.weights import weight_space
from medmrf.segmentation.appearance.learning import Learnt
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.contours.parts import Parts


def learn_jointly(
    prepared: Sequence[TrainingSample], parts: Parts, settings: SvmSettings, progress: Progress
) -> tuple[Learnt, Learnt]:
    """Learn without the held-out cases, and then go on with all."""
    # The threads go to the cases. Those of BLAS would make the order of its sums depend on their number.
    with threadpool_limits(1):
        samples = svm_samples(prepared, parts, settings, progress)
        everyone = range(len(samples))
        cases = [case for case in everyone if not samples[case].prepared.is_held_out] or everyone
        seen = [samples[case] for case in cases]
        c = settings.c or choose_c(seen, parts, progress)
        done = count(1)

        def count_pass() -> None:
            progress(f"Learning with C = {c:g}", next(done), 2 * settings.passes)

        learner = Learner(samples, weight_space(seen, parts), c)
        validation = Learnt(*learner.learn(cases, settings.passes, count_pass))
        return validation, Learnt(*learner.learn(everyone, settings.passes, count_pass))
