from dataclasses import replace

import numpy as np
import pytest

from medmrf.files.stored.models import load_model, save_model
from medmrf.imaging.image import Image
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.progress import unwatched
from medmrf.runtime.threads import limit_threads
from medmrf.segmentation.appearance.descriptors.svm import lessons as lessons_module
from medmrf.segmentation.appearance.descriptors.svm import validation
from medmrf.segmentation.appearance.descriptors.svm.learning import learn_jointly
from medmrf.segmentation.appearance.descriptors.svm.lessons import lessons_of
from medmrf.segmentation.appearance.descriptors.svm.weights import COST_DEVIATION, weight_space
from medmrf.segmentation.appearance.protocol import Example
from medmrf.segmentation.contours.parts import Curve, learn_parts
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train
from medmrf.shapes.phantoms import chest_phantom

SHAPE = (44, 52)
OPTIONS = TrainingOptions("sift4", learner="svm", svm_c=0.16)


def box_example(seed, is_held_out=False):
    """A noisy bright box, with a landmark at each corner."""
    random = np.random.default_rng(seed)
    top, left, bottom, right = random.integers([8, 8, 28, 34], [16, 18, 36, 44])
    picture = random.normal(0.3, 0.1, SHAPE).astype(np.float32)
    picture[top:bottom, left:right] += 0.3
    image = Image.from_array(picture)
    corners = image.grid.to_world(np.array([[top, left], [top, right], [bottom, right], [bottom, left]]))
    return Example(
        image, image.grid, np.empty((0, *SHAPE)), np.empty(0, bool), corners, corners[0], is_held_out
    )


def without(example, landmarks):
    points = example.landmarks.copy()
    points[landmarks] = np.nan
    return replace(example, landmarks=points)


def parts_of(examples):
    return learn_parts([Curve("box", 4)], np.array([e.frame.to_index(e.landmarks) for e in examples]))


EXAMPLES = [box_example(seed, is_held_out=seed == 2) for seed in range(9)]
PARTS = parts_of(EXAMPLES)


def learn(examples=EXAMPLES, **changes):
    """Return the final templates and springs, and those that were calibrated."""
    calibrated = []

    def calibrate(appearance, parts):
        calibrated.append(np.append(appearance.weights, parts.stiffness))
        return {"misfit": 1.0}

    appearance, parts, limits = learn_jointly(
        examples, PARTS, replace(OPTIONS, **changes), calibrate, unwatched
    )
    assert limits == {"misfit": 1.0}
    return (appearance, parts), np.append(appearance.weights, parts.stiffness), *calibrated


def unseen_lessons():
    return lessons_of([box_example(seed) for seed in range(100, 110)], PARTS, "sift4", unwatched)


def unseen_error_px(model):
    return np.mean([validation.landmark_error_px(*model, lesson) for lesson in unseen_lessons()])


@pytest.mark.parametrize("missing", [[], [1], [0, 1, 2]])
def test_a_plane_prices_a_labelling_as_the_model_does(missing):
    lessons = lessons_of([without(EXAMPLES[0], missing), *EXAMPLES[1:]], PARTS, "daisy", unwatched)
    space, lesson, random = weight_space(lessons, PARTS), lessons[0], np.random.default_rng(0)
    weights = random.uniform(0.1, 1, len(space.prior))
    appearance, parts = space.model(weights)

    def energy(positions):
        placed = np.full((4, 2), np.nan)
        placed[lesson.nodes] = positions
        stretches = placed[parts.edges[:, 1]] - placed[parts.edges[:, 0]] - parts.rest
        costs = lesson.evidence(appearance).landmark_costs(LabelGrids(positions, 1))
        return costs.sum() + np.nansum(parts.stiffness * stretches**2)

    positions = lesson.truth + random.integers(-5, 6, lesson.truth.shape)
    direction = space.direction(lesson, lesson.descriptors(), positions)
    assert direction @ weights == pytest.approx(energy(positions) - energy(lesson.truth), abs=1e-3)


def test_learning_places_unseen_landmarks_better_than_its_prior():
    (appearance, parts), *_ = learn()
    space = weight_space(lessons_of(EXAMPLES, PARTS, "sift4", unwatched), PARTS)
    assert unseen_error_px((appearance, parts)) < min(unseen_error_px(space.model(space.prior)), 1.5)
    assert np.ptp(parts.stiffness / PARTS.stiffness) > 0.01


@pytest.mark.parametrize("loss", ["contour", "zero-one"])
@pytest.mark.parametrize("c", [1e-6, 1e6])
def test_any_c_gives_positive_springs_and_energies_on_one_scale(loss, c):
    (appearance, parts), *_ = learn(loss=loss, svm_c=c)
    deviations = [lesson.evidence(appearance).coarse_costs()[1].std(axis=1) for lesson in unseen_lessons()]
    assert (parts.stiffness > 0).all()
    assert np.mean(deviations) == pytest.approx(COST_DEVIATION, rel=0.15)


def test_a_held_out_case_is_unseen_until_calibration_and_learnt_after():
    other = [box_example(50, is_held_out=True) if example.is_held_out else example for example in EXAMPLES]
    (_, final, calibrated), (_, other_final, other_calibrated) = learn(svm_c=None), learn(other, svm_c=None)
    np.testing.assert_array_equal(calibrated, other_calibrated)
    assert not np.array_equal(final, other_final)


def test_the_seed_alone_decides_the_result(monkeypatch):
    with limit_threads(1):
        alone = learn()[1]
    with limit_threads(3):
        np.testing.assert_array_equal(learn()[1], alone)
    assert not np.array_equal(learn(seed=1)[1], alone)
    monkeypatch.setattr(lessons_module, "DESCRIPTOR_BYTES", 0)
    np.testing.assert_array_equal(learn()[1], alone)


def test_descriptors_are_kept_only_within_the_budget(monkeypatch):
    size = unseen_lessons()[0].kept.histograms.nbytes
    monkeypatch.setattr(lessons_module, "DESCRIPTOR_BYTES", 3.5 * size)
    assert sum(lesson.kept is not None for lesson in unseen_lessons()) == 3


def test_learns_from_cases_with_some_or_no_landmarks():
    gaps = [[0], [1, 2], [], [0, 1, 2], [0, 1, 2, 3], [3], [], [0, 2], []]
    model, *_ = learn([without(example, missing) for example, missing in zip(EXAMPLES, gaps, strict=True)])
    assert unseen_error_px(model) < 1.5


def test_learns_when_one_case_alone_is_labelled():
    examples = [example if example.is_held_out else without(example, range(4)) for example in EXAMPLES]
    assert np.isfinite(learn(examples, svm_c=None)[1]).all()


def test_cross_validation_scores_unseen_cases_and_prefers_a_c_that_learns(monkeypatch):
    lessons, seen, scored = lessons_of(EXAMPLES, PARTS, "sift4", unwatched), [], []
    error_px = validation.landmark_error_px

    def noting_space(own, parts):
        seen[:] = own
        return weight_space(own, parts)

    def noting_error(appearance, parts, lesson):
        assert lesson not in seen
        scored.append(lesson)
        return error_px(appearance, parts, lesson)

    monkeypatch.setattr(validation, "weight_space", noting_space)
    monkeypatch.setattr(validation, "landmark_error_px", noting_error)
    monkeypatch.setattr(validation, "CHOICES_OF_C", (1e-9, 0.16))
    assert validation.choose_c(lessons, PARTS, "contour", 0, unwatched) == 0.16
    assert [scored.count(lesson) for lesson in lessons] == [2] * len(lessons)


@pytest.mark.parametrize(("graph", "loss"), [("loopy", "contour"), ("chains", "zero-one")])
def test_a_saved_model_outlines_an_unseen_phantom(graph, loss, tmp_path):
    *cases, unseen = (chest_phantom(seed, size=96) for seed in range(7))
    save_model(train(cases, replace(OPTIONS, appearance="daisy", graph=graph, loss=loss)), tmp_path / "model")
    outline = load_model(tmp_path / "model").segment(unseen.image)
    for name in ("right_lung", "left_lung", "heart"):
        found, true = outline.masks[name], unseen.masks[name]
        assert (found & true).sum() / (found | true).sum() > 0.8
