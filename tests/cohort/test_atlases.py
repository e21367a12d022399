from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import Atlases, Case, Image, InputError
from medmrf.cohort.votes import FusionSettings
from tests.cohort.scenes import scaled_cohort, texture


def dice(outline, case):
    return medmrf.evaluate([outline], [case]).mean("dice")


def test_overlapping_structures_and_landmarks_are_carried_better_by_several_atlases():
    *labelled, new = (medmrf.chest_phantom(seed, size=96) for seed in range(5))
    outline = Atlases(labelled).segment(new.image)
    singles = [dice(Atlases([one]).segment(new.image), new) for one in labelled]
    assert dice(outline, new) > max(0.8, np.mean(singles))
    assert (outline.mask("right_lung") & outline.mask("right_clavicle")).any()
    assert np.linalg.norm(outline.landmarks["heart"] - new.landmarks["heart"], axis=1).mean() < 3
    assert outline.search.lower_bound <= outline.search.energy + 1e-6 and outline.search.gap < 0.01
    assert not outline.needs_review


def test_the_most_similar_of_many_atlases_are_chosen():
    *good, new = scaled_cohort([0.95, 1.05, 1.0])
    strangers = [
        Case(Image.from_array(texture((56, 60), seed), 2.0), masks={"core": ~new.masks["core"]})
        for seed in (1, 2, 3)
    ]
    chosen = Atlases([*strangers, *good], settings=FusionSettings(most_atlases=2))
    assert dice(chosen.segment(new.image), new) > 0.95


def test_an_image_of_something_else_is_flagged():
    atlases = Atlases([medmrf.chest_phantom(seed, size=64) for seed in range(3)])
    noise = np.random.default_rng(0).normal(size=(64, 64))
    assert atlases.segment(Image(noise, medmrf.chest_phantom(0, size=64).image.grid)).needs_review


def test_the_same_bits_come_from_any_number_of_threads():
    *labelled, new = scaled_cohort([0.95, 1.1, 1.0], (20, 24, 28))
    outlines = []
    for threads in 1, 3:
        with medmrf.limit_threads(threads):
            outlines.append(Atlases(labelled).segment(new.image))
    assert np.array_equal(*(outline.mask("core") for outline in outlines))
    assert outlines[0].confidence == outlines[1].confidence


def test_atlases_that_disagree_are_refused_by_name():
    one, other = scaled_cohort([1, 1])
    mask = one.masks["core"]
    for changed, message in [
        (replace(other, masks={"Kern": mask}), "c1 and the atlas c0 disagree: .* Kern, core"),
        (replace(other, masks={}), "c1 has no masks"),
        (replace(other, masks={"core": np.zeros_like(mask)}), "disagree: only one of them has core"),
        (replace(scaled_cohort([1], (8, 9, 10))[0], id="c1"), "c1 is 3D"),
        (
            replace(other, image=Image.from_channels({"a": one.image, "b": one.image})),
            "c1 has the channels a, b",
        ),
        (replace(other, label_values={"core": 2}), "core has the value 2 in the atlas c1, but 1"),
    ]:
        with pytest.raises(InputError, match=message):
            Atlases([replace(one, label_values={"core": 1}), changed])
    with pytest.raises(InputError, match="the atlases are 2D"):
        Atlases([one]).segment(Image.from_array(texture((8, 9, 10))))
