from dataclasses import replace

import pytest

import medmrf
from medmrf.segmentation.selection.weights import WeightSelection
from tests.segmentation.scenes import organ_with_lesions


@pytest.fixture(scope="session")
def chests():
    return [medmrf.chest_phantom(seed, size=96) for seed in range(12)]


@pytest.fixture(scope="session")
def daisy_model(chests):
    return medmrf.train(chests[:9], medmrf.TrainingOptions("daisy"))


@pytest.fixture(scope="session")
def network_model(chests):
    return medmrf.train(chests[:9], medmrf.TrainingOptions(steps=300))


@pytest.fixture(params=["daisy_model", "network_model"])
def chest_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=[2, 3])
def given_model(request, tmp_path_factory):
    """A stored model of an organ, a gland and lesions, whose priors all have their default weights."""
    cases = [organ_with_lesions(seed, request.param) for seed in range(4)]
    model, path = medmrf.train(cases, medmrf.TrainingOptions("given")), tmp_path_factory.mktemp("given") / "m"
    medmrf.save_model(replace(model, prior_weights=WeightSelection().defaults(model.kinds)), path)
    return medmrf.load_model(path)
