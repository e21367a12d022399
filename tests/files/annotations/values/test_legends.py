import numpy as np
import pytest

from medmrf.batch.scoring import evaluate_files
from medmrf.files.tables.training_sets import load_for_training, open_for_training
from medmrf.runtime.errors import InputError
from tests.files.drawings import DISC, SOFT, SPOT, TWO, coverage, differs, painted, rows_of, save

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
ONES, WHITES, ON_WHITE = painted(DISC, 0, 1), painted(DISC, 0, 255), painted(DISC, 255, 0)


def loaded(*arguments, **options):
    return load_for_training(rows_of(*arguments, **options))


@pytest.mark.parametrize("column", ["labels", "mask:organ"])
@pytest.mark.parametrize(
    "truths",
    [
        [ONES, WHITES, ONES, WHITES],
        [DISC, WHITES, 257 * WHITES.astype(np.uint16), painted(DISC, BLACK, RED)],
        [np.rint(255 * SOFT).astype(np.uint8), WHITES, (ONES, [BLACK, RED])],
        [ON_WHITE] * 3,
        [~DISC] * 3,
        [WHITES, ON_WHITE, WHITES],
        [(ONES, [WHITE, BLACK]), (1 - ONES, [BLACK, WHITE])],
    ],
)
def test_one_organ_is_one_structure_however_each_case_marks_it(tmp_path, column, truths):
    for case in loaded(tmp_path, truths, column):
        (mask,) = case.masks.values()
        assert differs(mask) == 0


def test_a_sole_name_takes_the_masks_and_a_note_says_what_was_judged(tmp_path):
    cases, findings = open_for_training(rows_of(tmp_path, [ONES, WHITES, ON_WHITE], names="1=organ"), True)
    assert [case.label_values for case in cases] == [{"organ": 1}] * 3
    assert findings.notes == [
        "255 surrounds the rest in 1 label maps, so it is the background",
        "1 and 255 never meet in a case, so they are one structure",
    ]


def test_jpeg_levels_that_differ_a_little_are_one_value(tmp_path):
    cases = loaded(tmp_path, [painted(DISC, 0, level) for level in (199, 200, 203)], ending=".jpg")
    assert [list(case.masks) for case in cases] == [["label_199"]] * 3


def test_white_paper_holds_for_an_organ_at_the_edge_and_for_an_empty_case(tmp_path):
    cut = coverage(25, (0, 0)) >= 0.5
    cases = loaded(tmp_path, [ON_WHITE, ON_WHITE, painted(cut, 255, 0), painted(DISC, 255, 255)], "mask:a")
    np.testing.assert_equal([case.masks["a"] for case in cases], [DISC, DISC, cut, DISC & False])


@pytest.mark.parametrize(
    ("truths", "names", "values"),
    [
        ([painted(TWO, 255, 128, 0)] * 3, "0=cup,128=disc", {"disc": 128, "cup": 255}),
        ([TWO + 1] * 3, None, {"label_2": 2, "label_3": 3}),
        ([painted(TWO, WHITE, RED, GREEN)] * 3, None, {"colour_ff0000": 1, "colour_00ff00": 2}),
        ([painted(TWO, BLACK, RED, GREEN)] * 3, "#00FF00=b,#ff0000=a", {"a": 1, "b": 2}),
        (
            [(TWO, [BLACK, RED, GREEN]), (painted(TWO, 1, 2, 0), [GREEN, BLACK, RED])],
            "#ff0000=a",
            {"a": 1, "colour_00ff00": 2},
        ),
        ([(TWO, [BLACK, GREEN, RED])] * 2, "0=background,1=a,2=b", {"a": 1, "b": 2}),
    ],
)
def test_several_structures_keep_their_meaning_from_case_to_case(tmp_path, truths, names, values):
    for case in loaded(tmp_path, truths, names=names):
        assert case.label_values == values
        np.testing.assert_equal(list(case.masks.values()), [DISC, SPOT])


def test_a_colour_that_one_case_lacks_keeps_its_number(tmp_path):
    _, second = loaded(tmp_path, [painted(TWO, BLACK, RED, GREEN), painted(SPOT, BLACK, GREEN)])
    np.testing.assert_equal(dict(second.masks), {"colour_ff0000": DISC & False, "colour_00ff00": SPOT})


@pytest.mark.parametrize(
    ("truths", "options"),
    [
        ([1 - ONES] * 3, {}),
        ([1 - ONES] * 3, {"column": "mask:air", "ending": ".nii"}),
        ([ON_WHITE] * 3, {"names": "255=air"}),
        ([ON_WHITE, painted(SPOT, 0, 255), painted(np.tri(len(DISC)), 0, 255)], {}),
    ],
)
def test_a_structure_may_really_surround_the_rest(tmp_path, truths, options):
    (mask,) = loaded(tmp_path, truths, **options)[0].masks.values()
    assert differs(mask, ~DISC) == 0


def test_classes_that_never_meet_stay_apart(tmp_path):
    assert loaded(tmp_path, [ONES, 2 * ONES])[0].label_values == {"label_1": 1, "label_2": 2}
    assert loaded(tmp_path, [ONES, WHITES], names="1=a,255=b")[0].label_values == {"a": 1, "b": 255}


def with_speck(labels):
    labels = labels.copy()
    labels[1, 1] = 7
    return labels


@pytest.mark.parametrize(
    ("truths", "names", "cause"),
    [
        ([TWO, 127 * TWO], None, "case c0 is labelled with 1, 2 and case c1 with 127, 254"),
        ([TWO, painted(TWO, BLACK, RED, GREEN)], None, "case c1 with #ff0000, #00ff00"),
        ([painted(TWO, BLACK, RED, GREEN)], "1=a,2=b", "name the colours, as in --names '#ff0000=heart'"),
        ([TWO, with_speck(TWO), TWO], None, "case c1: 1 of its voxels hold the value 7"),
        ([0 * TWO] * 2, None, "empty, and so are all the others"),
    ],
)
def test_a_set_that_contradicts_itself_is_refused(tmp_path, truths, names, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, truths, names=names)


def test_a_case_may_show_none_of_the_structures(tmp_path):
    _, empty = loaded(tmp_path, [TWO, 0 * TWO])
    assert list(empty.masks) == ["label_1", "label_2"] and not np.any(list(empty.masks.values()))


def test_evaluate_scores_damaged_and_inverted_truth_as_the_clean_one(tmp_path):
    clean = [WHITES, painted(SPOT, 0, 255), WHITES]
    for number, truth in enumerate(clean):
        (tmp_path / "out" / f"c{number}" / "masks").mkdir(parents=True)
        save(tmp_path / "out" / f"c{number}" / "masks" / "organ.png", truth)
        (tmp_path / "out" / f"c{number}" / "result.json").write_text('{"label_values": {"organ": 1}}')
    for truths, ending in (clean, ".jpg"), ([ONES, clean[1], ON_WHITE], ".png"):
        rows_of(tmp_path, truths, ending=ending)
        assert evaluate_files(tmp_path / "out", tmp_path / "cases.csv").mean("dice", "organ") == 1
