import numpy as np
import pytest
from scipy import ndimage

import medmrf
from medmrf import TrainingOptions
from medmrf.segmentation.selection.weights import WeightSelection
from tests.segmentation.scenes import ball, chances_of, dice, outlined, scene, with_chances


def galaxy(seed):
    """A disc with spiral arms in other places in each case, which no template can follow."""
    rows, columns = np.indices((56, 64)) - 28
    arms = np.cos((2 + seed % 3) * np.arctan2(rows, columns) + seed + np.hypot(rows, columns) / 2.5) > 0.3
    return scene({"it": np.hypot(rows, columns) < np.where(arms, 27, 6)}, seed)


def bitten(seed):
    """A disc from which the probabilities miss a deep, narrow wedge."""
    case, (rows, columns) = scene({"it": ball(2, 0.5, 0.3 + seed / 200)}, seed), np.indices((56, 64)) - 28
    wedge = np.cos(np.arctan2(rows, columns - 4) + seed) > 0.97
    return with_chances(case, it=np.where(wedge & case.masks["it"], 0.3, chances_of(case.masks["it"])))


def test_a_prior_that_helps_keeps_its_weight():
    model, case = medmrf.train([bitten(seed) for seed in range(5)], TrainingOptions("given")), bitten(9)
    assert model.kinds == {"it": "shape"} and model.prior_weights["it"] > 0
    alone, helped = (
        dice(outlined(model, case, no_prior=no).mask("it"), case.masks["it"]) for no in (True, False)
    )
    assert helped > alone + 0.01


def test_a_prior_that_harms_gives_way_to_the_appearance():
    cases, case = [galaxy(seed) for seed in range(5)], galaxy(9)
    model = medmrf.train(cases, TrainingOptions("given"))
    assert model.kinds == {"it": "free"} and "held-out" in model.plan["kind free"]
    assert dice(outlined(model, case).mask("it"), case.masks["it"]) > 0.99

    asked = medmrf.train(cases, TrainingOptions("given", kinds={"it": "shape"}))
    outline = outlined(asked, case)
    assert asked.prior_weights == {"it": 0} and "it" in outline.landmarks
    assert dice(outline.mask("it"), case.masks["it"]) > 0.98 and ndimage.label(outline.mask("it"))[1] == 1


def test_a_network_that_has_learnt_no_regions_empties_no_contour(chests):
    outline = medmrf.train(chests[:3], TrainingOptions(steps=1)).segment(chests[9].image)
    assert all(mask.any() for mask in outline.masks.values())


@pytest.mark.parametrize(("names", "weight"), [(("myocardium", "left_ventricle"), 1), (("myocardium",), 0)])
def test_a_closed_wall_is_worth_a_little_dice(names, weight):
    hearts = [medmrf.heart_phantom(seed) for seed in range(3)]
    masks = [{name: heart.masks[name] for name in names} for heart in hearts]
    cases = [
        medmrf.Case(heart.image, masks=own, probabilities=own)
        for heart, own in zip(hearts, masks, strict=True)
    ]
    model = medmrf.train(cases, TrainingOptions("given", kinds=dict.fromkeys(names, "shape")))
    scores = dict.fromkeys(names, np.tile([0.9] * 4 + [0.903] * 3, (9, 1)))
    assert WeightSelection().chosen(model, scores, ()).prior_weights == dict.fromkeys(names, weight)
