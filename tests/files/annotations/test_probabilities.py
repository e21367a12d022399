import nibabel
import numpy as np
import pytest

from medmrf.files.annotations.probabilities import read_probabilities
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.training_sets import load_for_training
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError
from tests.files.drawings import save
from tests.files.scans import ramp

LABELS = ramp((4, 5, 6), np.uint8) % 3
GRID = Grid.upright(LABELS.shape, 1.0)
SOFTMAX = np.array([0.1 + 0.7 * (value == LABELS) for value in range(3)], np.float32)
VALUES = {"b": 2, "a": 1}


def saved(path, values):
    if path.suffix == ".npz":
        np.savez_compressed(path, probabilities=values)
    else:
        nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1])), path)
    return path


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a.npz", SOFTMAX.astype(np.float16), SOFTMAX),
        ("a.nii", SOFTMAX, SOFTMAX),
        ("a.nii", SOFTMAX[1:], SOFTMAX),
        ("a.nii", np.rint(255 * SOFTMAX).astype(np.uint8), SOFTMAX),
        ("a.nii", LABELS, SOFTMAX > 0.5),
    ],
)
def test_classes_follow_the_label_values(tmp_path, name, values, expected):
    found = read_probabilities(saved(tmp_path / name, values), GRID, ["b", "a"], VALUES)
    assert found["a"].dtype == np.float32
    np.testing.assert_allclose([found["a"], found["b"]], expected[1:], atol=0.003)


def test_regions_follow_their_own_order_and_a_picture_has_a_slice_axis(tmp_path):
    regions = np.array([LABELS > 0, LABELS > 1], np.float32)[:, :1]
    found = read_probabilities(
        saved(tmp_path / "a.npz", regions), Grid.upright((5, 6)), ["organ", "core"], {}
    )
    np.testing.assert_equal(dict(found), {"organ": LABELS[0] > 0, "core": LABELS[0] > 1})


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.npz", SOFTMAX.transpose(0, 3, 2, 1), r"its shape is \(3, 6, 5, 4\), but must be .* \(4, 5, 6\)"),
        ("a.nii", SOFTMAX[:, :3], "another grid"),
        (
            "a.npz",
            np.array([SOFTMAX[0], 1 - SOFTMAX[0]]),
            "2 classes, with a background, but the structures are a, b",
        ),
        ("a.npz", np.concatenate([SOFTMAX, 0 * SOFTMAX]), "6 classes"),
        ("a.nii", SOFTMAX[1], "1 classes"),
        ("a.npz", np.log(SOFTMAX), "probabilities run from 0 to 1"),
        ("a.npz", SOFTMAX * np.nan, "probabilities run from 0 to 1"),
        ("a.nii", LABELS + 1, "the value 3"),
    ],
)
def test_what_does_not_fit_the_structures_is_refused(tmp_path, name, values, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_probabilities(saved(tmp_path / name, values), GRID, ["b", "a"], VALUES)


def test_training_cases_carry_their_probabilities_and_name_a_bad_one(tmp_path):
    save(tmp_path / "labels.nii", LABELS)
    saved(tmp_path / "a.npz", SOFTMAX)
    (tmp_path / "cases.csv").write_text("id,image,labels,probabilities\nc,labels.nii,labels.nii,a.npz\n")
    (case,) = load_for_training(read_case_table(tmp_path / "cases.csv"))
    np.testing.assert_array_equal(case.probabilities["label_2"], SOFTMAX[2])
    saved(tmp_path / "a.npz", SOFTMAX[:1])
    with pytest.raises(InputError, match=r"case c: .*a\.npz"):
        load_for_training(read_case_table(tmp_path / "cases.csv"))
