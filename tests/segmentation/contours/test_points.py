import numpy as np
import pytest

import medmrf
from medmrf import Case, Image, LabelGrids
from medmrf.segmentation.contours.points import learn_points
from medmrf.segmentation.stages import Prediction, Query

SHAPE, SPACING = (20, 24, 28), (2.0, 1.5, 1.0)
USUAL = np.array([[6.0, 7, 8], [12, 9, 20], [9, 17, 12]])


def marked(seed):
    random = np.random.default_rng(seed)
    points = USUAL + random.uniform(-2, 2, 3) + random.normal(0, 0.5, (3, 3))
    distances = np.linalg.norm(np.moveaxis(np.indices(SHAPE), 0, -1)[..., None, :] - points, axis=-1)
    voxels = np.exp(-(distances**2) / 8) @ [1, -1, 0.5] + random.normal(0, 0.02, SHAPE)
    return Case(Image.from_array(voxels, SPACING), dict(zip("abc", points[:, None], strict=True)))


class Bowls:
    """Each landmark's costs are the least of some bowls, given as (centre, cost there)."""

    def __init__(self, bowls):
        self.bowls = bowls

    def coarse_costs(self):
        grids = LabelGrids(np.zeros((len(self.bowls), 3)), np.array(SHAPE) // 2, 2)
        return grids, self.landmark_costs(grids).reshape(len(self.bowls), -1)

    def landmark_costs(self, windows):
        costs = []
        for bowls, origin, shape, step in zip(
            self.bowls, windows.origin, windows.shape, windows.step, strict=True
        ):
            places = origin + step * np.indices(shape).reshape(3, -1).T
            costs.append(
                np.min([least + ((places - centre) ** 2).sum(axis=1) for centre, least in bowls], axis=0)
            )
        return np.concatenate(costs)


@pytest.fixture(scope="module")
def cases():
    return [marked(seed) for seed in range(8)]


def test_springs_remove_an_outlier_and_leave_confident_points_alone(cases):
    prior, image = learn_points(cases, "abc")[0], cases[0].image
    truth = USUAL + np.array([[0.3, -0.2, 0.4], [1.8, 0.1, -1.3], [-0.4, 0.2, 0.1]])
    bowls = Bowls([[(truth[0], 2), ((17, 20, 25), 0)], [(truth[1], 0)], [(truth[2], 0)]])
    prediction, weights = Prediction(image, {}, image.grid, bowls), dict.fromkeys("abc", 0.02)
    found = prior.infer(prediction, Query(weights=weights)).structures
    np.testing.assert_allclose([found[name].landmarks[0] for name in "abc"], truth, atol=0.1)
    pinned = prior.infer(prediction, Query({("b", 0): np.array([11.5, 9, 19])}, weights=weights))
    np.testing.assert_allclose(pinned.structures["b"].landmarks[0], [11.5, 9, 19])


def test_points_in_volumes_are_learnt_with_no_options(cases, tmp_path):
    medmrf.save_model(medmrf.train(cases, medmrf.TrainingOptions(steps=60)), tmp_path / "model")
    model, case = medmrf.load_model(tmp_path / "model"), marked(20)
    outline = model.segment(case.image)
    assert model.kinds == dict.fromkeys("abc", "points") and not outline.masks
    assert max(np.linalg.norm(outline.landmarks[name] - case.landmarks[name]) for name in "abc") < 2


def test_one_point_needs_no_springs(cases):
    prior, image = learn_points(cases, "a")[0], cases[0].image
    found = prior.infer(Prediction(image, {}, image.grid, Bowls([[((5.2, 6, 7), 0)]])), Query())
    np.testing.assert_allclose(found.structures["a"].landmarks, [[5.2, 6, 7]], atol=0.01)
