import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.evaluation.boundaries import outline_distances
from medmrf.evaluation.outlines import evaluate
from medmrf.evaluation.scores import CaseScores, Scores
from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError

SHAPE = (30, 40)


def box(top, left, height=10, width=10):
    mask = np.zeros(SHAPE, bool)
    mask[top : top + height, left : left + width] = True
    return mask


def case(masks=None, spacing=None, **more):
    return Case(Image.from_array(np.zeros(SHAPE), spacing), masks=masks or {}, **more)


def slow_faces(mask, spacing):
    for index, axis, step in itertools.product(np.argwhere(mask), range(mask.ndim), (-1, 1)):
        move = step * np.eye(mask.ndim, dtype=int)[axis]
        if not np.pad(mask, 1)[tuple(index + move + 1)]:
            yield (index + move / 2) * spacing, np.prod(spacing) / spacing[axis]


@given(st.integers(0, 999), st.sampled_from([(5, 7), (1, 6), (3, 4, 2), (1, 3, 4)]))
def test_distances_agree_with_a_search_of_all_faces(seed, shape):
    random = np.random.default_rng(seed)
    spacing = random.uniform(0.5, 8, len(shape))
    masks = random.random((2, *shape)) < 0.4
    masks[0].flat[0] = masks[1].flat[-1] = True
    faces = [list(slow_faces(mask, spacing)) for mask in masks]
    means, percentiles = [], []
    for own, other in (faces, faces[::-1]):
        found = sorted((min(math.dist(point, there) for there, _ in other), size) for point, size in own)
        distances, sizes = np.transpose(found)
        means.append(distances @ sizes / sizes.sum())
        # Where exactly 95% lie below a face, rounding may fall to either side of it.
        shares = sizes.cumsum() / sizes.sum()
        percentiles.append(distances[np.searchsorted(shares, [0.95 - 1e-9, 0.95 + 1e-9])])
    measured = outline_distances(*masks, Grid.upright(shape, spacing))
    assert measured["contour_distance"] == pytest.approx(np.mean(means))
    assert np.isclose(measured["hd95"], np.max(percentiles, axis=0)).any()


def test_concentric_discs_lie_their_difference_in_radius_apart():
    radius = np.hypot(*((np.indices((100, 200)).T - (50, 100)) * (1.0, 0.5)).T)
    distances = outline_distances(radius < 40, radius < 34, Grid.upright(radius.shape, (1.0, 0.5)))
    assert list(distances.values()) == pytest.approx((6, 6), abs=0.35)


def test_overlaps_and_pixel_error():
    truth = case({"a": box(5, 5), "b": box(5, 10)})
    scores = evaluate([case({"a": box(5, 7), "b": box(5, 10, width=7)})], [truth])
    assert scores.mean("dice", "a") == pytest.approx(0.8)
    assert scores.mean("jaccard", "a") == pytest.approx(8 / 12)
    assert scores.mean("jaccard") == pytest.approx((8 / 12 + 0.7) / 2)
    assert scores.mean("hd95", "a") == 2
    assert scores.mean("pixel_error") == pytest.approx(70 / 1200)
    assert scores.unit == "px"


def test_landmarks_are_scored_in_millimetres_and_stand_in_for_masks():
    square = np.array([[4.5, 4.5], [4.5, 14.5], [14.5, 14.5], [14.5, 4.5]])
    found = case({"a": box(5, 5)}, landmarks={"a": square + np.array([1, 1])})
    scores = evaluate([found], [case(spacing=(3, 4), landmarks={"a": square})])
    assert (scores.mean("landmark_error"), scores.mean("dice"), scores.unit) == (5, 1, "mm")


def test_an_open_curve_has_only_a_landmark_error():
    curve = case(landmarks={"spine": [[1, 1], [5, 9], [20, 3]]})
    assert evaluate([curve], [curve]).cases[0].values == {("spine", "landmark_error"): 0}


def test_a_failed_case_stays_in_the_means():
    truths = [case({"a": box(5, 5)}, id=name) for name in ("good", "bad")]
    scores = evaluate([truths[0], None], truths)
    assert scores.summary()["a", "dice"] == (0.5, pytest.approx(0.5**0.5), 0, "bad", 2)
    assert scores.summary()["a", "hd95"].worst == 50
    assert [failed.id for failed in scores.failed] == ["bad"]
    assert evaluate([None, None], truths).mean("dice") == 0


def test_a_case_without_readable_truth_gets_the_worst_of_each_measure():
    good = CaseScores("good", {("a", "dice"): 1.0, ("a", "hd95"): 1.0})
    scores = Scores.of([good, CaseScores("bad", failure="unreadable")])
    assert (scores.mean("dice"), scores.mean("hd95")) == (0.5, math.inf)


def test_only_what_both_sides_know_is_scored():
    found = case({"lung": box(5, 5), "heart": box(15, 15)})
    scores = evaluate([found], [case({"LUNG": box(5, 5), "liver": box(0, 0)})])
    assert {name for name, _ in scores.summary()} == {"lung", ""}
    assert (scores.mean("pixel_error"), scores.unscored) == (0, ("liver",))
    with pytest.raises(InputError, match="hold lung, heart, and the truth holds liver"):
        evaluate([found], [case({"liver": box(0, 0)})])


def test_a_mask_missing_from_one_result_scores_nothing():
    both = case({"a": box(5, 5), "b": box(15, 15)})
    assert evaluate([both, case({"a": box(5, 5)})], [both, both]).mean("dice", "b") == 0.5


def test_label_maps_are_matched_by_value_and_a_missing_value_is_absent():
    masks = {"rv": box(0, 0), "lv": box(15, 15), "aorta": box(0, 25)}
    found = case(masks, label_values={"rv": 1, "lv": 3, "aorta": 4})
    whole = case({"label_1": box(0, 0), "label_3": box(15, 15)}, label_values={"label_1": 1, "label_3": 3})
    without_rv = case({"label_3": box(15, 15)}, label_values={"label_3": 3})
    scores = evaluate([found, found], [whole, without_rv])
    assert (scores.mean("dice", "lv"), scores.mean("dice", "rv")) == (1, 0.5)
    assert ("aorta", "dice") not in scores.summary()


def test_rightly_finding_nothing_is_perfect():
    empty = case({"a": np.zeros(SHAPE, bool)})
    assert evaluate([empty], [empty]).cases[0].values["a", "dice"] == 1


def test_plain_masks_match_whether_they_hold_1_or_255_but_colours_never_match_by_value():
    found = case({"organ": box(0, 0)}, label_values={"organ": 1})
    white = case({"label_255": box(0, 0)}, label_values={"label_255": 255})
    assert evaluate([found], [white]).mean("dice", "organ") == 1
    two = case({"rv": box(0, 0), "lv": box(15, 15)}, label_values={"rv": 1, "lv": 2})
    names = ["colour_ff0000", "colour_00ff00"]
    painted = case(dict.fromkeys(names, box(0, 0)), label_values=dict(zip(names, (1, 2), strict=True)))
    with pytest.raises(InputError, match="nothing can be scored"):
        evaluate([two], [painted])


def test_ignored_voxels_count_for_nothing():
    truth = case({"a": box(5, 5)}, ignored=box(0, 20, 30, 20))
    scores = evaluate([case({"a": box(5, 5, width=5) | box(5, 25)})], [truth])
    assert (scores.mean("jaccard"), scores.mean("pixel_error")) == (0.5, 50 / 600)


def test_landmarks_in_3d_are_scored_with_the_share_within_2_mm():
    image = Image.from_array(np.zeros((4, 5, 6)), (3, 1, 1))
    truth = Case(image, {"tips": np.ones((4, 3))})
    found = Case(image, {"tips": 1 + np.array([[0, 0, 0], [0, 2, 0], [1, 0, 0], [0, 0, 1]])})
    assert evaluate([found], [truth]).as_dict()["means"] == {"landmark_error": 1.5, "within_2mm": 0.75}


def free_scores(found, truth):
    outline = SimpleNamespace(masks={"a": found}, landmarks={}, label_values={}, kinds={"a": "free"})
    return evaluate([outline], [case({"a": truth})]).as_dict()["means"]


def test_each_lesion_counts_once_whatever_its_size():
    large, halved, missed = box(0, 0, 20, 20), box(25, 0, 2, 4), box(25, 10, 2, 2)
    scores = free_scores(
        large | box(25, 0, 2, 2) | box(0, 30, 1, 1) | box(5, 30, 1, 1), large | halved | missed
    )
    assert scores["dice"] > 0.98
    assert scores["piece_dice"] == pytest.approx((1 + 2 / 3) / 5)
    assert scores["piece_f1"] == pytest.approx(2 / (3 / 2 + 4 / 2))
    assert free_scores(large & missed, large)["piece_f1"] == 0 == free_scores(missed, large)["piece_dice"]
    assert free_scores(large & missed, large & missed)["centreline_dice"] == 1


def test_centreline_dice_misses_a_branch_but_not_a_width():
    trunk, branch = box(10, 0, 5, 40), box(15, 20, 15, 1)
    too_thin = free_scores(box(11, 0, 3, 40) | box(14, 20, 16, 1), trunk | branch)
    pruned = free_scores(trunk, trunk | branch)
    assert too_thin["dice"] < 0.8 and too_thin["centreline_dice"] == 1
    assert pruned["dice"] > 0.95 and pruned["centreline_dice"] < 0.85
