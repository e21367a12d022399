"""All templates and springs as one vector of weights, in which the energy is linear."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.descriptors import DenseDescriptors
from medmrf.runtime.arrays import Floats
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.appearance import TemplateAppearance, coarse_pixels, whitening
from medmrf.segmentation.appearance.descriptors.svm.samples import SvmSample
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.contours.parts import Parts


@dataclass(frozen=True, eq=False)
class WeightSpace:
    """Templates for whitened descriptors come first, then stiffnesses as multiples of the Gaussian ones."""

    gaussian: Parts
    covariance: Floats  # of descriptors over the pictures
    mixing: Floats
    prior_templates: Floats
    settings: SvmSettings

    @property
    def prior(self) -> Floats:
        return np.append(self.prior_templates, np.ones(self.gaussian.stiffness.size))

    @property
    def floor(self) -> Floats:
        springs = np.full(self.gaussian.stiffness.size, self.settings.weakest_spring)
        return np.append(np.full(self.prior_templates.size, -np.inf), springs)

    def model(self, weights: Floats) -> tuple[TemplateAppearance, Parts]:
        templates, springs = np.split(weights.astype(np.float32), [self.prior_templates.size])
        stiffness = self.gaussian.stiffness * springs.reshape(-1, 2)
        mixed = templates.reshape(self.prior_templates.shape) @ self.mixing
        return TemplateAppearance(self.settings.descriptor, mixed), replace(
            self.gaussian, stiffness=stiffness
        )

    def normalised_model(self, weights: Floats) -> tuple[TemplateAppearance, Parts]:
        """Return the model with its whole energy scaled to the usual deviation, which moves no optimum."""
        templates = self.model(weights)[0].weights
        deviation = np.sqrt(np.abs((templates @ self.covariance * templates).sum(axis=1))).mean()
        return self.model(weights * (self.settings.cost_deviation / deviation if deviation > 0 else 1))

    def direction(self, sample: SvmSample, descriptors: DenseDescriptors, positions: Floats) -> Floats:
        """Return the vector whose product with the weights is the energy of `positions` less the truth's."""
        templates = np.zeros_like(self.prior_templates)
        at_found, at_truth = descriptors.at(np.array([positions, sample.truth], int))
        templates[sample.nodes] = (at_found - at_truth) @ self.mixing
        parts, springs = sample.own_parts(self.gaussian), np.zeros(self.gaussian.stiffness.shape, np.float32)
        found, true = (np.diff(x[parts.edges], axis=1)[:, 0] - parts.rest for x in (positions, sample.truth))
        springs[sample.edges] = parts.stiffness * (found**2 - true**2)
        return np.append(templates, springs)


def weight_space(samples: Sequence[SvmSample], gaussian: Parts) -> WeightSpace:
    """Take as the prior the Gaussian springs, and each landmark's linear discriminant against all pixels."""
    settings = samples[0].settings
    most = settings.background_samples // len(samples) + 2

    def described(sample: SvmSample) -> tuple[Floats, Floats]:
        descriptors = sample.descriptors()
        pixels = coarse_pixels(descriptors).reshape(-1, 2)
        spread = np.linspace(0, len(pixels) - 1, min(most, len(pixels)))
        return descriptors.at(pixels[spread.astype(int)]), descriptors.at(sample.truth.astype(int))

    backgrounds, truths = zip(*map_in_threads(described, samples), strict=True)
    background = np.concatenate(backgrounds)
    mixing, mean = whitening(background), background.mean(axis=0)
    templates = np.zeros((len(samples[0].prepared.landmarks), len(mean)), np.float32)
    for sample, truth in zip(samples, truths, strict=True):
        templates[sample.nodes] += mean - truth
    templates @= mixing
    lengths = np.linalg.norm(templates, axis=1, keepdims=True)
    templates *= settings.cost_deviation / np.where(lengths > 0, lengths, 1)
    return WeightSpace(gaussian, np.cov(background.T), mixing, templates, settings)
