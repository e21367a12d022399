import json

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from medmrf.files.images.image_files import write_image
from medmrf.files.names import distinct_names
from medmrf.files.tables.cases import parse_names, read_case_table
from medmrf.files.tables.pairs import is_pair_table, read_pair_table
from medmrf.files.tables.training_sets import load_for_training
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from tests.files.scans import ORIGIN, ramp, write_series, write_structure_set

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
    for channel in ["adc", 1] if count > 1 else [None]:
        (case,) = load_for_training(read_case_table(tmp_path, channel=channel))
        assert case.id == "p_0001" and (case.masks["TZ"] == (VOLUME % 3 == 2)).all()
        assert case.label_values == ({} if layout == "nnunet2" else {"PZ": 1, "TZ": 2})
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


def dataset(folder, label_maps, labels, ending=".nii.gz"):
    for number, values in enumerate(label_maps):
        for name, voxels in (f"imagesTr/c{number}_0000", VOLUME), (f"labelsTr/c{number}", values):
            if ending == ".tif":
                (folder / name).parent.mkdir(exist_ok=True)
                tifffile.imwrite(folder / f"{name}.tif", voxels, photometric="minisblack")
                (folder / name).with_name(f"c{number}.json").write_text('{"spacing": [3, 2, 1]}')
            else:
                write_image(folder / f"{name}{ending}", Image.from_array(voxels, 1.0))
    (folder / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT"}, "labels": labels}))
    return read_case_table(folder)


def test_a_value_that_the_data_set_does_not_declare_is_named(tmp_path):
    rows = dataset(tmp_path, [VOLUME % 2, np.where(VOLUME == 9, 7, VOLUME % 2)], {"background": 0, "a": 1})
    with pytest.raises(InputError, match=r"case c1: .* the value 7"):
        load_for_training(rows)


def test_an_nnunet_tiff_has_the_spacing_in_its_json(tmp_path):
    (case,) = load_for_training(dataset(tmp_path, [VOLUME % 2], {"background": 0, "a": 1}, ".tif"))
    assert case.image.grid.spacing.tolist() == [3, 2, 1] and case.image.modalities == ("CT",)


def test_regions_overlap_and_ignored_voxels_belong_to_none(tmp_path):
    values = VOLUME % 4
    labels = {"background": 0, "organ": [1, 2], "tumour": 2, "ignore": 3}
    partial, whole = load_for_training(dataset(tmp_path, [values, VOLUME % 3], labels))
    np.testing.assert_equal(dict(partial.masks), {"organ": np.isin(values, [1, 2]), "tumour": values == 2})
    assert (partial.ignored == (values == 3)).all() and whole.ignored is None


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_volume_that_states_no_spacing_takes_the_tables(study, ending):
    header = {
        ".nrrd": "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 6 5 2\nencoding: raw\n\n",
        ".mha": "NDims = 3\nDimSize = 6 5 2\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n",
    }
    (study / f"a{ending}").write_bytes(header[ending].encode() + (VOLUME % 2).tobytes())
    (files,) = listed(study, f"image,labels,spacing_mm\na{ending},a{ending},0.5 x 0.5 x 3\n")
    assert files.load().image.grid.spacing.tolist() == [3, 0.5, 0.5]


def test_labels_whose_header_is_lost_need_the_users_word(study):
    write_image(study / "lost.nii", Image(VOLUME % 2, Grid.upright(VOLUME.shape, 1.0, (30, 0, 0))))
    write_image(study / "scan.nii", Image.from_array(VOLUME, 2.0))
    with pytest.raises(InputError, match=r"another grid .* --use-image-geometry"):
        listed(study, "image,labels\nscan.nii,lost.nii\n")[0].load()
    (files,) = read_case_table(study / "table.csv", use_image_geometry=True)
    np.testing.assert_array_equal(files.load().masks["label_1"], VOLUME % 2)


@pytest.mark.parametrize(
    ("image", "expected"), [("film.nii", {"label_1": 30}), ("volume.nii", {"label_1": 15, "label_2": 30})]
)
def test_4d_truth_follows_a_4d_images_series_and_is_otherwise_a_layer_a_structure(study, image, expected):
    for name, volumes in ("film", [VOLUME, VOLUME]), ("truth", [VOLUME % 4 == 0, VOLUME % 2 == 0]):
        sitk.WriteImage(
            sitk.GetImageFromArray(np.array(volumes, np.uint8), isVector=False), study / f"{name}.nii"
        )
    case = listed(study, f"image,labels,series\n{image},truth.nii,{2 if image == 'film.nii' else 1}\n")[
        0
    ].load()
    assert {name: mask.sum() for name, mask in case.masks.items()} == expected


def test_structures_keep_one_spelling_and_those_never_drawn_are_left_out(tmp_path):
    write_series(tmp_path / "ct", VOLUME.astype(np.uint16))
    loop = ORIGIN + np.array([(1, 0.2, 0), (3, 0.2, 0), (3, 2, 0)])
    for number, name in enumerate(["Lung L", "lung_l"]):
        write_structure_set(tmp_path / f"{number}.dcm", {name: [loop], "brain": []})
    cases = load_for_training(listed(tmp_path, "id,image,labels\na,ct,0.dcm\nb,ct,1.dcm\n"))
    assert [list(case.masks) for case in cases] == [["Lung L"]] * 2
