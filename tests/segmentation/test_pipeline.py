"""What 2D and 3D share. This file is also the whole of a new appearance, `Brightness`."""

import sys
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from scipy import ndimage

import medmrf
from medmrf import Case, Image, InputError, TrainingOptions
from medmrf.segmentation.appearance.learning import Learnt
from medmrf.segmentation.costs import Costs
from medmrf.segmentation.options import APPEARANCES, Plugin


@dataclass(frozen=True)
class Brightness:
    stored_as: ClassVar[str] = "brightness"

    threshold: float

    def __call__(self, view):
        return Costs(regions=20 * (view.image.voxels[None] - self.threshold))


def learn(task):
    inside = [sample.image.voxels[sample.mask(0)].mean() for sample in task.samples[0]]
    return (Learnt(Brightness(0.55 * float(np.mean(inside)))),) * 2


def egg(seed, ndim):
    """A bright egg, and a speck as bright that is none."""
    random, shape = np.random.default_rng(seed), (48, 56) if ndim == 2 else (20, 24, 28)
    offsets = np.moveaxis(np.indices(shape), 0, -1) / shape - random.uniform(0.5, 0.56, ndim)
    mask = np.linalg.norm(offsets, axis=-1) < random.uniform(0.24, 0.3)
    voxels = mask + random.normal(0, 0.04, shape)
    voxels[(slice(3, 5),) * ndim] = 1
    return Case(Image.from_array(voxels, np.ones(ndim)), masks={"egg": mask})


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


@pytest.fixture(scope="module", params=[2, 3])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "egg.medmrf"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "brightness", sys.modules[__name__])
        patch.setitem(APPEARANCES, "brightness", Plugin("brightness", "Brightness"))
        cases = [egg(seed, request.param) for seed in range(4)]
        medmrf.save_model(medmrf.train(cases, TrainingOptions("brightness")), path)
        return medmrf.load_model(path)


def test_a_new_appearance_is_one_file_and_one_line(model):
    case = egg(9, model.ndim)
    outline = model.segment(case.image)
    assert isinstance(model.appearance, Brightness)
    assert dice(outline.mask("egg"), case.masks["egg"]) > 0.93
    assert ndimage.label(outline.mask("egg"))[1] == 1
    assert len(outline.landmarks["egg"]) == model.landmark_counts["egg"]


def test_any_callable_can_be_the_appearance(model, tmp_path):
    case = egg(9, model.ndim)
    dark = replace(model, appearance=lambda view: Costs(20 * (0.5 - view.image.voxels[None])))
    outline = dark.segment(Image(-case.image.voxels, case.image.grid))
    assert dice(outline.mask("egg"), case.masks["egg"]) > 0.93
    with pytest.raises(InputError, match="registered appearances"):
        medmrf.save_model(dark, tmp_path / "dark.medmrf")
    with pytest.raises(InputError, match="log-odds of shape"):
        replace(model, appearance=lambda view: Costs(view.image.voxels)).segment(case.image)


def test_without_the_prior_the_speck_stays(model):
    case = egg(9, model.ndim)
    outline = model.segment(case.image, no_prior=True)
    assert ndimage.label(outline.mask("egg"))[1] == 2
    assert dice(outline.mask("egg"), case.masks["egg"]) > 0.9
    assert [stage.name for stage in outline.stages] == ["appearance"]
    with pytest.raises(InputError, match="without the prior"):
        model.segment(case.image, no_prior=True, pins={("egg", 0): (5,) * model.ndim})


def test_without_the_prior_each_landmark_takes_its_own_peak(network_model, chests):
    outline = network_model.segment(chests[9].image, no_prior=True)
    errors = np.linalg.norm(outline.landmarks["heart"] - chests[9].landmarks["heart"], axis=1)
    assert np.median(errors) < 3
