import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from medmrf.files.annotations.truth import read_labels_on, read_mask, read_structures
from medmrf.files.images.image_files import read_grid, write_image
from medmrf.files.images.placement import Placement
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from tests.files.scans import oblique_grid, ramp, write_radiograph, write_series

SHAPE = (4, 5, 6)
LABELS = ramp(SHAPE, np.uint8)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [SHAPE, (1, 5, 6)])
def test_labels_may_be_stored_in_any_axis_order(tmp_path, order, shape):
    write_image(tmp_path / "a.nrrd", Image(ramp(shape), oblique_grid(shape)))
    turned = sitk.PermuteAxes(sitk.Flip(sitk.ReadImage(tmp_path / "a.nrrd"), [True, False, True]), order)
    sitk.WriteImage(turned, tmp_path / "b.nii")
    labels = read_labels_on(tmp_path / "b.nii", read_grid(tmp_path / "a.nrrd"))
    np.testing.assert_array_equal(labels.voxels, ramp(shape).squeeze())


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        (Grid.upright((4, 5, 7), 1.0), "size 6 × 5 × 4 against 7 × 5 × 4"),
        (Grid.upright((3, 5, 6), 1.0), "size"),
        (Grid.upright(SHAPE, (2, 1, 1)), "spacing 1 × 1 × 1 against 1 × 1 × 2"),
        (Grid.upright(SHAPE, 1.0, (1, 0, 0)), r"origin \(0, 0, 0\) against \(1, 0, 0\)"),
        (Grid.upright(SHAPE, 1.0, (0.3, 0, 0)), "origin"),
        (Grid.upright((5, 6), 1.0), "size"),
    ],
)
def test_another_grid_is_refused_with_the_difference(tmp_path, grid, cause):
    write_image(tmp_path / "a.nii", Image.from_array(LABELS, 1.0))
    with pytest.raises(InputError, match=f"a.nii: it is on another grid than its image: {cause}"):
        read_structures(tmp_path / "a.nii", grid)


@pytest.mark.parametrize("tilted", [True, False])
def test_labels_drawn_in_itk_on_dicom_fit(tmp_path, tilted):
    if tilted:
        path = write_series(tmp_path / "ct", ramp(SHAPE), cosines=(1, 0, 0, 0, 0.96, -0.28))
        drawn = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    else:
        path = write_radiograph(tmp_path / "dx", ramp((5, 6)), ImagerPixelSpacing=[0.2, 0.2])
        drawn = sitk.ReadImage(path)
    sitk.WriteImage(drawn, tmp_path / "a.nii")
    grid = read_grid(path)
    np.testing.assert_array_equal(read_labels_on(tmp_path / "a.nii", grid).voxels, ramp(grid.shape))


def test_values_take_their_names_and_a_named_value_may_be_absent(tmp_path):
    write_image(tmp_path / "a.png", Image.from_array(LABELS[0] % 3))
    masks, values = read_structures(tmp_path / "a.png", Grid.upright((5, 6)), {1: "rv", 7: "lv"})
    assert values == {"rv": 1, "label_2": 2, "lv": 7}
    assert [mask.sum() for mask in masks.values()] == [10, 10, 0]


def test_an_image_is_no_label_map(tmp_path):
    write_image(tmp_path / "a.png", Image.from_array(ramp((20, 20))))
    with pytest.raises(InputError, match="399 values"):
        read_structures(tmp_path / "a.png", Grid.upright((20, 20)))


def test_slicer_segments_may_overlap_and_be_cropped(tmp_path):
    grid = oblique_grid(SHAPE)
    layers = np.stack([LABELS % 3, LABELS % 2, 0 * LABELS], axis=-1)[1:3, 2:, :4]
    directions = " ".join("({},{},{})".format(*step) for step in (Placement.of(grid).steps.T * (-1, -1, 1)))
    origin = "({},{},{})".format(*grid.to_world([1, 2, 0]) * (-1, -1, 1))
    header = [
        *("NRRD0004", "type: uchar", "dimension: 4", "space: right-anterior-superior", "sizes: 3 4 3 2"),
        *(f"space directions: none {directions}", "kinds: list domain domain domain", "encoding: raw"),
        f"space origin: {origin}",
    ]
    for number, (name, layer, value) in enumerate([("liver", 0, 2), ("Tumour: 1", 1, 1), ("LIVER", 0, 1)]):
        header += [
            f"Segment{number}_{key}" for key in (f"Name:={name}", f"Layer:={layer}", f"LabelValue:={value}")
        ]
    (tmp_path / "a.seg.nrrd").write_bytes("\n".join([*header, "\n"]).encode() + layers.tobytes())
    box = np.zeros(SHAPE, bool)
    box[1:3, 2:, :4] = True
    expected = {"liver": LABELS % 3 == 2, "Tumour_ 1": LABELS % 2 == 1, "LIVER_2": LABELS % 3 == 1}
    masks = read_structures(tmp_path / "a.seg.nrrd", grid).masks
    np.testing.assert_equal(masks, {name: mask & box for name, mask in expected.items()})
    np.testing.assert_array_equal(read_mask(tmp_path / "a.seg.nrrd", grid, "liver"), masks["liver"])


@pytest.mark.parametrize("shear", [0.002, 0.05])
def test_labels_fit_the_rotation_that_a_program_made_of_a_sheared_image(tmp_path, shear):
    affine = np.diag([-1.0, -1, 3, 1])
    affine[1, 0] = shear
    labels = ramp((256, 200, 2), np.uint8) % 2
    image = nibabel.Nifti1Image(labels, affine)
    image.set_qform(affine)
    nibabel.save(image, tmp_path / "image.nii")
    nibabel.save(nibabel.Nifti1Image(labels, image.get_qform()), tmp_path / "labels.nii")
    np.testing.assert_array_equal(
        read_mask(tmp_path / "labels.nii", read_grid(tmp_path / "image.nii")), labels.T
    )
