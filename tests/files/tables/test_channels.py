import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from medmrf.batch.inputs import list_cases
from medmrf.files.images.image_files import write_image
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.model_inputs import with_channels
from medmrf.files.tables.pairs import is_pair_table, read_pair_table
from medmrf.files.tables.training_sets import load_for_training, open_for_training
from medmrf.imaging.image import COLOURS, Image
from medmrf.runtime.errors import InputError
from tests.files.drawings import save
from tests.files.scans import ramp

VOLUME = ramp((2, 5, 6), np.uint8)
BOTH = ("CT", "SUV")


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, voxels in {
        "ct": VOLUME,
        "pet": VOLUME + 1,
        "labels": VOLUME % 2,
        "small": VOLUME[:, :4],
    }.items():
        write_image(f"{name}.nii", Image.from_array(voxels, 1.0))
    nibabel.save(nibabel.Nifti1Image(np.array([VOLUME, VOLUME + 1]).T, np.diag([-1, -1, 1, 1])), "both.nii")


def listed(text, **options):
    Path("cases.csv").write_text(text)
    return read_case_table("cases.csv", **options)


def copy(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).write_bytes(Path(source).read_bytes())


def assert_is_pet_ct(image):
    assert image.channels == BOTH and image.modalities == ("CT", "PT")
    np.testing.assert_array_equal(image.voxels, [VOLUME, VOLUME + 1])


def test_columns_are_matched_to_a_model_by_name_in_any_order_and_letter_case():
    (case,) = listed("id,Image: suv,image:ct\na,pet.nii,ct.nii\n")
    assert_is_pet_ct(with_channels(case, BOTH).read_image())
    (case,) = listed("id,image:SUV,image:CT\na,pet.nii,ct.nii\n", channel="ct")
    np.testing.assert_array_equal(with_channels(case, ()).read_image().voxels, VOLUME)


@pytest.mark.parametrize("files", [{"a_0000": "ct", "a_0001": "pet"}, {"a": "both"}])
def test_a_data_set_names_the_channels_of_its_training_and_test_images(files):
    for name, source in files.items():
        for folder in "imagesTr", "imagesTs":
            copy(f"{source}.nii", f"set/{folder}/{name}.nii")
    copy("labels.nii", "set/labelsTr/a.nii")
    description = {"channel_names": {"1": "SUV", "0": "CT"}, "labels": {"background": 0, "x": 1}}
    Path("set/dataset.json").write_text(json.dumps(description))
    assert_is_pet_ct(load_for_training(read_case_table("set"))[0].image)
    (case,), _ = list_cases([Path("set/imagesTs")], Path("out"), wanted=BOTH[::-1])
    assert case.id == "a"
    np.testing.assert_array_equal(with_channels(case, BOTH[::-1]).read_image().channel("CT").voxels, VOLUME)
    (case,), _ = list_cases([Path("set/imagesTs")], Path("out"), channel="suv")
    np.testing.assert_array_equal(with_channels(case, ()).read_image(channels=False).voxels, VOLUME + 1)


def test_numbered_files_alone_count_the_models_channels():
    copy("ct.nii", "new/a_0000.nii")
    with pytest.raises(InputError, match="case a lacks the channel SUV"):
        list_cases([Path("new")], Path("out"), wanted=BOTH)
    copy("pet.nii", "new/a_0001.nii")
    assert_is_pet_ct(list_cases([Path("new")], Path("out"), wanted=BOTH)[0][0].read_image())
    assert [case.id for case in list_cases([Path("new")], Path("out"))[0]] == ["a_0000", "a_0001"]
    copy("pet.nii", "new/a_0002.nii")
    with pytest.raises(InputError, match=r"case a has an extra channel, a_0002\.nii"):
        list_cases([Path("new")], Path("out"), wanted=BOTH)


def test_a_4d_file_has_numbered_channels_until_the_user_names_them():
    assert with_channels(listed("image\nboth.nii\n")[0], ("1", "2")).read_image().channels == ("1", "2")
    assert_is_pet_ct(with_channels(listed("image\nboth.nii\n", channel="CT, SUV")[0], BOTH).read_image())


@pytest.mark.parametrize(
    ("text", "wanted", "cause"),
    [
        ("id,image:CT,image:SUV\na,ct.nii,\n", BOTH, "line 2: case a lacks the channel SUV"),
        ("id,image:CT,image:SUV\na,ct.nii,no.nii\n", BOTH, "case a: the channel SUV is missing: there is no"),
        ("id,image:CT,image:SUV\na,ct.nii,small.nii\n", BOTH, "case a: the channel SUV lies on another grid"),
        ("id,image:CT,image:T1\na,ct.nii,pet.nii\n", BOTH, "case a: the channel SUV is missing"),
        ("id,image\na,ct.nii\n", BOTH, "case a: the channel CT is missing"),
        (
            "id,image:CT,image:SUV,image:T1\na,ct.nii,pet.nii,pet.nii\n",
            BOTH,
            "case a: the channel T1 is extra",
        ),
        ("id,image:CT,image:SUV\na,ct.nii,pet.nii\n", (), "case a: the channel SUV is extra; .* --channel"),
        ("id,image\na,both.nii\n", BOTH, "case a: both.nii: its volumes have no names"),
        ("id,image,image:CT\na,ct.nii,ct.nii\n", BOTH, "not both"),
    ],
)
def test_channels_that_do_not_fit_are_named_with_their_case(text, wanted, cause):
    with pytest.raises(InputError, match=cause):
        with_channels(listed(text)[0], wanted)


def test_a_training_set_shares_its_channels_and_is_grey_if_any_picture_is():
    with pytest.raises(InputError, match="case b: it has the channel 1, unlike case a"):
        load_for_training(listed("id,image,labels\na,ct.nii,labels.nii\nb,both.nii,labels.nii\n"))
    save(Path("colour.png"), ramp((5, 6, 3), np.uint8))
    save(Path("grey.png"), VOLUME[0] % 2)
    for second, channels in ("colour", COLOURS), ("grey", ()):
        rows = listed(
            f"id,image,labels\na,colour.png,grey.png\nb,{second}.png,grey.png\nc,colour.png,grey.png"
        )
        assert open_for_training(rows, is_kept=False)[1].channels == channels


def test_cases_that_are_not_kept_are_read_again_and_those_without_truth_come_along():
    labelled, unlabelled = listed("id,image,labels\na,ct.nii,labels.nii\nb,pet.nii,\n")
    cases, findings = open_for_training([labelled], is_kept=False, unlabelled=[unlabelled])
    copy("pet.nii", "ct.nii")
    np.testing.assert_equal([cases[0].image.voxels, cases.unlabelled[0].image.voxels], [VOLUME + 1] * 2)
    assert (findings.unlabelled, cases.unlabelled[0].has_truth) == (1, False)


def test_pairs_have_channels_by_name():
    Path("pairs.csv").write_text("fixed:CT,fixed:SUV,moving:suv,moving:ct\nct.nii,pet.nii,pet.nii,ct.nii\n")
    (pair,) = read_pair_table("pairs.csv")
    assert is_pair_table("pairs.csv") and pair.read_moving().channels == BOTH[::-1]
    assert_is_pet_ct(pair.read_fixed())
    Path("pairs.csv").write_text("fixed:CT,fixed:SUV,moving:CT\nct.nii,pet.nii,ct.nii\n")
    with pytest.raises(InputError, match="line 2: the moving image lacks the channel SUV"):
        read_pair_table("pairs.csv")
