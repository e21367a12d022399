from dataclasses import replace

import numpy as np
import pytest

from medmrf.files.stored.models import load_model, save_model
from medmrf.imaging.image import Image
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.progress import unwatched
from medmrf.runtime.threads import limit_threads
from medmrf.segmentation.appearance.descriptors.svm import validation
from medmrf.segmentation.appearance.descriptors.svm.learning import learn_jointly
from medmrf.segmentation.appearance.descriptors.svm.samples import svm_samples
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.appearance.descriptors.svm.weights import weight_space
from medmrf.segmentation.appearance.plan import Framing
from medmrf.segmentation.appearance.samples import VALUE_STEP, TrainingSample
from medmrf.segmentation.contours.parts import Curve, learn_parts
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train
from medmrf.shapes.phantoms import chest_phantom

SHAPE = (44, 52)
OPTIONS = TrainingOptions("sift4", learner="svm", svm_c=0.16)
SETTINGS = SvmSettings("sift4", c=0.16)


def box_example(seed, is_held_out=False):
    """A noisy bright box, with a landmark at each corner."""
    random = np.random.default_rng(seed)
    top, left, bottom, right = random.integers([8, 8, 28, 34], [16, 18, 36, 44])
    picture = random.normal(0.3, 0.1, SHAPE).astype(np.float32)
    picture[top:bottom, left:right] += 0.3
    image = Image.from_array(picture)
    corners = image.grid.to_world(np.array([[top, left], [top, right], [bottom, right], [bottom, left]]))
    voxels, grid = (picture[None].clip(0) / VALUE_STEP).astype(np.uint16), image.grid
    framing = Framing(grid, grid, corners, [corners])
    return TrainingSample(lambda: voxels, grid, None, grid, None, np.empty(0, bool), framing, is_held_out)


def without(example, landmarks):
    points = example.landmarks.copy()
    points[landmarks] = np.nan
    return replace(example, framing=example.framing._replace(landmarks=points))


def parts_of(examples):
    return learn_parts([Curve("box", 4)], np.array([e.frame.to_index(e.landmarks) for e in examples]))


EXAMPLES = [box_example(seed, is_held_out=seed == 2) for seed in range(9)]
PARTS = parts_of(EXAMPLES)


def learn(examples=EXAMPLES, **changes):
    """Return the final model, and the templates and springs of it and of the validation model."""
    models = learn_jointly(examples, PARTS, replace(SETTINGS, **changes), unwatched)[::-1]
    return models[0], *(np.append(appearance.weights, parts.stiffness) for appearance, parts in models)


def unseen_samples(**changes):
    return svm_samples(
        [box_example(seed) for seed in range(100, 110)], PARTS, replace(SETTINGS, **changes), unwatched
    )


def unseen_error_px(model):
    return np.mean([validation.landmark_error_px(*model, sample) for sample in unseen_samples()])


@pytest.mark.parametrize("missing", [[], [1], [0, 1, 2]])
def test_a_plane_prices_a_labelling_as_the_model_does(missing):
    samples = svm_samples(
        [without(EXAMPLES[0], missing), *EXAMPLES[1:]], PARTS, SvmSettings("daisy"), unwatched
    )
    space, sample, random = weight_space(samples, PARTS), samples[0], np.random.default_rng(0)
    weights = random.uniform(0.1, 1, len(space.prior))
    appearance, parts = space.model(weights)

    def energy(positions):
        placed = np.full((4, 2), np.nan)
        placed[sample.nodes] = positions
        stretches = placed[parts.edges[:, 1]] - placed[parts.edges[:, 0]] - parts.rest
        costs = sample.costs(appearance).landmark_costs(LabelGrids(positions, 1))
        return costs.sum() + np.nansum(parts.stiffness * stretches**2)

    positions = sample.truth + random.integers(-5, 6, sample.truth.shape)
    direction = space.direction(sample, sample.descriptors(), positions)
    assert direction @ weights == pytest.approx(energy(positions) - energy(sample.truth), abs=1e-3)


def test_learning_places_unseen_landmarks_better_than_its_prior():
    (appearance, parts), *_ = learn()
    space = weight_space(svm_samples(EXAMPLES, PARTS, SETTINGS, unwatched), PARTS)
    assert unseen_error_px((appearance, parts)) < min(unseen_error_px(space.model(space.prior)), 1.5)
    assert np.ptp(parts.stiffness / PARTS.stiffness) > 0.01


@pytest.mark.parametrize("loss", ["contour", "zero-one"])
@pytest.mark.parametrize("c", [1e-6, 1e6])
def test_any_c_gives_positive_springs_and_energies_on_one_scale(loss, c):
    (appearance, parts), *_ = learn(loss=loss, c=c)
    deviations = [sample.costs(appearance).coarse_costs()[1].std(axis=1) for sample in unseen_samples()]
    assert (parts.stiffness > 0).all()
    assert np.mean(deviations) == pytest.approx(SvmSettings().cost_deviation, rel=0.15)


def test_a_held_out_case_is_unseen_until_calibration_and_learnt_after():
    other = [box_example(50, is_held_out=True) if example.is_held_out else example for example in EXAMPLES]
    (_, final, calibrated), (_, other_final, other_calibrated) = learn(c=None), learn(other, c=None)
    np.testing.assert_array_equal(calibrated, other_calibrated)
    assert not np.array_equal(final, other_final)


def test_the_seed_alone_decides_the_result():
    with limit_threads(1):
        alone = learn()[1]
    with limit_threads(3):
        np.testing.assert_array_equal(learn()[1], alone)
    assert not np.array_equal(learn(seed=1)[1], alone)
    np.testing.assert_array_equal(learn(descriptor_bytes=0)[1], alone)


def test_descriptors_are_kept_only_within_the_budget():
    size = unseen_samples()[0].kept.histograms.nbytes
    assert sum(sample.kept is not None for sample in unseen_samples(descriptor_bytes=3.5 * size)) == 3


def test_learns_from_cases_with_some_or_no_landmarks():
    gaps = [[0], [1, 2], [], [0, 1, 2], [0, 1, 2, 3], [3], [], [0, 2], []]
    model, *_ = learn([without(example, missing) for example, missing in zip(EXAMPLES, gaps, strict=True)])
    assert unseen_error_px(model) < 1.5


def test_learns_when_one_case_alone_is_labelled():
    examples = [example if example.is_held_out else without(example, range(4)) for example in EXAMPLES]
    assert np.isfinite(learn(examples, c=None)[1]).all()


def test_cross_validation_scores_unseen_patients_and_prefers_a_c_that_learns(monkeypatch):
    examples = [replace(example, patient=str(number % 4)) for number, example in enumerate(EXAMPLES)]
    settings = replace(SETTINGS, choices_of_c=(1e-9, 0.16))
    samples, seen, scored = svm_samples(examples, PARTS, settings, unwatched), [], []
    error_px = validation.landmark_error_px

    def noting_space(own, parts):
        seen[:] = own
        return weight_space(own, parts)

    def noting_error(appearance, parts, sample):
        assert sample.prepared.patient not in {other.prepared.patient for other in seen}
        scored.append(sample)
        return error_px(appearance, parts, sample)

    monkeypatch.setattr(validation, "weight_space", noting_space)
    monkeypatch.setattr(validation, "landmark_error_px", noting_error)
    assert validation.choose_c(samples, PARTS, unwatched) == 0.16
    assert [scored.count(sample) for sample in samples] == [2] * len(samples)


@pytest.mark.parametrize(("graph", "loss"), [("loopy", "contour"), ("chains", "zero-one")])
def test_a_saved_model_outlines_an_unseen_phantom(graph, loss, tmp_path):
    *cases, unseen = (chest_phantom(seed, size=96) for seed in range(7))
    save_model(train(cases, replace(OPTIONS, appearance="daisy", graph=graph, loss=loss)), tmp_path / "model")
    outline = load_model(tmp_path / "model").segment(unseen.image)
    for name in ("right_lung", "left_lung", "heart"):
        found, true = outline.masks[name], unseen.masks[name]
        assert (found & true).sum() / (found | true).sum() > 0.8
