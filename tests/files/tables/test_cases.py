import json

import numpy as np
import pytest
import SimpleITK as sitk

from medmrf.files.images.image_files import write_image
from medmrf.files.names import distinct_names
from medmrf.files.tables.cases import load_for_training, parse_names, read_case_table
from medmrf.files.tables.pairs import is_pair_table, read_pair_table
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError
from tests.files.scans import ramp

VOLUME = ramp((2, 5, 6), np.uint8)


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    pictures = {"images/a": VOLUME[0], "masks/a": VOLUME[0] > 9, "one": VOLUME[0] % 2, "two": VOLUME[0] % 3}
    for name, voxels in {**pictures, "empty": 0 * VOLUME[0]}.items():
        write_image(folder / f"{name}.png", Image.from_array(voxels))
    write_image(folder / "volume.nii", Image.from_array(VOLUME))
    (folder / "a.csv").write_text("x,y\n1,2\n3,4\n")
    (folder / "far.csv").write_text("x,y\n100,200\n300,400\n")
    return folder


def listed(study, text, reader=read_case_table):
    (study / "table.csv").write_text(text)
    return reader(study / "table.csv")


def test_a_row_loads_with_its_truth(study):
    header = "Image;Mask: Heart;mask:lung;Landmarks:rib;Spacing (mm);Site\n"
    (files,) = listed(study, header + "images/a.png;masks/a.png;;a.csv;0,5 x 2;Lyon\n")
    case = files.load()
    assert (case.id, files.columns, case.image.grid.spacing.tolist()) == ("a", {"Site": "Lyon"}, [2, 0.5])
    np.testing.assert_equal(case.masks, {"Heart": VOLUME[0] > 9})
    np.testing.assert_equal(case.landmarks, {"rib": [[2, 1], [4, 3]]})


@pytest.mark.parametrize(
    "cell", [r"images\a.png", r".\Images\A.PNG", r"C:\Users\me\Study\images\a.png", '"""images/a.png"""']
)
def test_windows_paths_are_followed(study, cell):
    assert listed(study, f"image\n{cell}\n")[0].image.samefile(study / "images" / "a.png")


def test_one_patient_has_one_spelling(study):
    assert [case.patient for case in listed(study, "image,Patient ID\na.png,P1\nb.png,p1\n")] == ["P1", "P1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image\nx/a.png\ny/a.png\n", "line 3: the ID 'a' repeats"),
        ("id,image\na,1.png\nA,2.png\n", "only in letter case"),
        ("id,image\n../a,1.png\n", "path separator"),
        ("id,image\na\\b,1.png\n", "path separator"),
        ("id,image\na,\n", "image is not given"),
        ("image,mask:a,mask:A\n1.png,,\n", "own name"),
        ("image\n", "no cases"),
        ("image\nD:\\other\\images\\a.png\n", r"case a: D:/other/images/a.png: there is no such file"),
        ("image,labels\nimages/a.png,empty.png\n", "case a: .*label map is empty"),
        ("image,labels\nvolume.nii,one.png\n", "case volume: .*another grid"),
        ("image\nimages/a.png\nvolume.nii\n", "case volume: .* is 3D, but case a is 2D"),
        ("image,landmarks\nimages/a.png,far.csv\n", "2 of its 2 landmarks lie outside"),
    ],
)
def test_bad_cases_are_named(study, text, cause):
    with pytest.raises(InputError, match=cause):
        load_for_training(listed(study, text))


def test_a_value_that_one_map_lacks_is_absent_there(study):
    first, second = load_for_training(
        listed(study, "id,image,labels\n1,one.png,one.png\n2,one.png,two.png\n")
    )
    assert first.label_values == second.label_values == {"label_1": 1, "label_2": 2}
    assert not first.masks["label_2"].any()


def test_names_are_parsed_and_made_safe():
    assert parse_names("1=rv, 2 = my o") == {1: "rv", 2: "my o"}
    for text in "rv", "1=a,1=b", "1=a,2=A":
        with pytest.raises(InputError, match="names"):
            parse_names(text)
    assert distinct_names(["../a", "Aux", "b/c", "B:c", ""]) == ["_a", "_Aux", "b_c", "B_c_2", "_"]


@pytest.mark.parametrize("layout", ["decathlon", "nnunet1", "nnunet2"])
@pytest.mark.parametrize("count", [1, 2])
def test_dataset_folders_are_taken_as_they_are(tmp_path, layout, count):
    channels = dict(list({"0": "T2", "1": "ADC"}.items())[:count])
    write_image(tmp_path / "labelsTr" / "p_0001.nii.gz", Image.from_array(VOLUME % 3))
    (tmp_path / "imagesTr").mkdir()
    (tmp_path / "labelsTr" / "._p_0001.nii.gz").touch()
    if layout == "decathlon":
        stack = sitk.GetImageFromArray(np.squeeze([VOLUME, VOLUME + 1][:count]), isVector=False)
        sitk.WriteImage(stack, tmp_path / "imagesTr" / "p_0001.nii.gz")
    else:
        for channel in range(count):
            write_image(
                tmp_path / "imagesTr" / f"p_0001_000{channel}.nii.gz", Image.from_array(VOLUME + channel)
            )
    training = [{"image": "./imagesTr/p_0001.nii.gz", "label": "./labelsTr/p_0001.nii.gz"}]
    description = {
        "modality": channels,
        "labels": {"0": "background", "1": "PZ", "2": "TZ"},
        "training": training,
    }
    if layout == "nnunet2":
        description = {
            "channel_names": channels,
            "labels": {"background": 0, "all": [1, 2], "PZ": 1, "TZ": [2]},
        }
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    if count > 1:
        with pytest.raises(InputError, match=r"--channel: 0 \(T2\), 1 \(ADC\)"):
            read_case_table(tmp_path)
    for channel in ["adc", 1] if count > 1 else [None]:
        (case,) = load_for_training(read_case_table(tmp_path, channel=channel))
        assert (case.id, case.label_values) == ("p_0001", {"PZ": 1, "TZ": 2})
        np.testing.assert_array_equal(case.image.voxels, VOLUME + count - 1)


def test_pairs_are_listed(study):
    (pair,) = listed(
        study, "Fixed;Moving;Fixed Mask;note\nimages\\a.png;two.png;one.png;x\n", read_pair_table
    )
    assert (pair.id, pair.fixed_mask, pair.moving_mask) == ("a_two", study / "one.png", None)
    assert pair.columns == {"note": "x"} and is_pair_table(study / "table.csv")
    assert not listed(study, "image\na.png\n", is_pair_table)
    with pytest.raises(InputError, match="line 2: the moving image is not given"):
        listed(study, "fixed,moving\na.png,\n", read_pair_table)
