"""Learning templates: each by itself as a softmax over positions, or all together by the structured SVM."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.threads import map_with_progress
from medmrf.segmentation.appearance.descriptors.appearance import (
    TemplateAppearance,
    coarse_pixels,
    descriptors_of,
    whitening,
)
from medmrf.segmentation.appearance.descriptors.svm.learning import learn_jointly
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.appearance.learning import Learnt, TrainingTask
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.contours.prior import ContourPrior
from medmrf.solvers.adam import Adam


@dataclass(frozen=True)
class SoftmaxSettings:
    weight: float = 0.5  # the softmax counts what neighbouring landmarks share once for each
    epochs: int = 12
    validation_epochs: int = 10  # after which the held-out samples join
    rate: float = 0.016
    decay: float = 0.02
    most_rivals: int = 400_000  # descriptors kept as wrong positions, over all cases: about 320 MB


class _Described(NamedTuple):
    truths: Floats  # (landmarks, length)
    is_labelled: Bools
    rivals: Floats  # (positions, length)


def learn(task: TrainingTask, settings: SoftmaxSettings = SoftmaxSettings()) -> tuple[Learnt, Learnt]:
    samples, name = task.samples[0], task.options.appearance
    if task.options.learner == "svm":
        assert isinstance(task.prior, ContourPrior)
        svm = SvmSettings(name, task.options.loss, task.options.svm_c, task.options.seed)
        return learn_jointly(samples, task.prior.parts, svm, task.progress)
    describe = partial(_described, name, settings.most_rivals // len(samples))
    described = list(map_with_progress(describe, samples, "Describing", task.progress))
    mixing = whitening(np.concatenate([one.rivals[::16] for one in described]))
    weights, momentum, power = np.zeros((3, *described[0].truths.shape), np.float32)
    random, step, learnt = np.random.default_rng(task.options.seed), 0, []
    for epoch in range(settings.epochs):
        rate = settings.rate * (1 - epoch / settings.epochs)
        for case in random.permutation(len(samples)):
            if epoch >= settings.validation_epochs or not samples[case].is_held_out:
                gradient = _softmax_gradient(weights @ mixing, described[case]) @ mixing
                gradient += settings.decay * len(samples) ** -0.5 * weights
                Adam().step(weights, gradient, momentum, power, rate, step)
                step += 1
        learnt.append(Learnt(TemplateAppearance(name, -settings.weight * weights @ mixing)))
        task.progress("Learning appearance", epoch + 1, settings.epochs)
    return learnt[settings.validation_epochs - 1], learnt[-1]


def _described(descriptor: str, most_rivals: int, sample: TrainingSample) -> _Described:
    descriptors, truths = descriptors_of(sample, descriptor), sample.frame.to_index(sample.landmarks)
    rivals = coarse_pixels(descriptors).reshape(-1, 2)
    rivals = rivals[np.linspace(0, len(rivals) - 1, min(most_rivals, len(rivals))).astype(int)]
    is_labelled = ~np.isnan(truths[:, 0])
    return _Described(descriptors.at(np.rint(np.nan_to_num(truths))), is_labelled, descriptors.at(rivals))


def _softmax_gradient(weights: Floats, sample: _Described) -> Floats:
    odds = weights @ sample.rivals.T
    odds -= np.einsum("kd,kd->k", weights, sample.truths)[:, None]
    # Capped below so that no subnormal number slows the product, and above so that none overflows.
    np.exp(np.clip(odds, -30, 30, out=odds), out=odds)
    total = odds.sum(axis=1, keepdims=True)
    return (odds @ sample.rivals - total * sample.truths) / (1 + total) * sample.is_labelled[:, None]
