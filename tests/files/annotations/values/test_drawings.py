import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

from medmrf.files.annotations.truth import read_label_maps, read_labels, read_mask, read_structures
from medmrf.files.images.image_files import read_grid
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError
from tests.files.drawings import DISC, PICTURE, SOFT, SPOT, TWO, differs, painted, save
from tests.files.scans import ramp

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
INVERTING = np.repeat(np.arange(255, -1, -1), 3)
BLURRED = ndimage.gaussian_filter(DISC * 1.0, 2)


def only(path, grid=PICTURE):
    (mask,) = read_structures(path, grid).masks.values()
    return mask


def blended(colour, ground=BLACK):
    return np.rint(SOFT[..., None] * colour + (1 - SOFT[..., None]) * ground).astype(np.uint8)


@pytest.mark.parametrize("read", [only, lambda path: read_mask(path, PICTURE)])
@pytest.mark.parametrize(
    ("name", "values", "error"),
    [
        ("a.png", DISC, 0),
        ("a.png", painted(DISC, BLACK, RED), 0),
        ("a.png", painted(DISC, WHITE, RED), 0),
        ("a.png", painted(DISC, (68, 1, 84), (253, 231, 36)), 0),
        ("a.png", painted(DISC, (9, 9, 9, 0), (0, 0, 0, 255)), 0),
        ("a.png", np.rint(255 * SOFT).astype(np.uint8), 0),
        ("a.png", np.rint(65535 * SOFT).astype(np.uint16), 0),
        ("a.png", np.rint(100 * SOFT).astype(np.uint8), 0),
        ("a.png", np.rint(255 * BLURRED).astype(np.uint8), 0.03),
        ("a.png", blended((0, 120, 255)), 0.01),
        ("a.png", blended(RED, WHITE), 0.01),
        ("a.png", np.dstack([painted(DISC | True, RED, RED), np.rint(255 * SOFT).astype(np.uint8)]), 0.01),
        ("a.gif", np.rint(255 * SOFT).astype(np.uint8), 0),
        ("a.jpg", painted(DISC, 0, 255), 0),
        ("a.jpg", painted(DISC, 0, 200), 0),
        ("a.jpg", painted(DISC, BLACK, (128, 0, 0)), 0.03),
        ("a.nii", SOFT.astype(np.float32), 0),
        ("a.nii", 255 * BLURRED, 0.03),
        ("a.nii", np.where(DISC, 10.92, 0), 0),
        ("a.nii", np.where(DISC, 0.3, np.nan), 0),
        ("a.nii", DISC / 255, 0),
    ],
)
def test_one_structure_is_read_however_it_was_saved(tmp_path, read, name, values, error):
    assert differs(read(save(tmp_path / name, values))) <= error


@pytest.mark.parametrize("read", [only, lambda path: read_mask(path, PICTURE)])
def test_how_a_viewer_shades_the_values_is_no_matter(tmp_path, read):
    tifffile.imwrite(tmp_path / "boolean.tif", DISC)
    tifffile.imwrite(tmp_path / "imagej.tif", painted(DISC, 0, 255), photometric="miniswhite")
    save(tmp_path / "imagej.png", painted(DISC, 0, 255), INVERTING)
    save(tmp_path / "reordered.png", painted(DISC, 1, 0), [RED, BLACK])
    for path in tmp_path.iterdir():
        assert differs(read(path)) == 0, path.name


def test_a_mask_is_all_that_was_drawn(tmp_path):
    colours = np.zeros((3, 256), np.uint16)
    colours[:, 1:3] = 30000, 65535
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([TWO] * 5), photometric="palette", colormap=colours)
    assert read_mask(tmp_path / "stack.tif", Grid.upright((5, *TWO.shape))).sum() == 5 * np.count_nonzero(TWO)
    for name, values in [
        ("greys.png", painted(TWO, 0, 85, 255)),
        ("greys.jpg", painted(TWO, 0, 128, 255)),
        ("colours.png", painted(TWO, BLACK, RED, GREEN)),
        ("brain.nii", (TWO > 0) * np.random.default_rng(0).integers(20, 900, TWO.shape)),
    ]:
        assert differs(read_mask(save(tmp_path / name, values), PICTURE), TWO > 0) < 0.01, name


def test_blurred_thin_lines_do_not_grow(tmp_path):
    widths = np.linspace(0.3, 3, 7)
    rows, columns = np.indices(DISC.shape)
    lines = np.any([abs(rows - 5 - 8.5 * n - columns / 20) < width for n, width in enumerate(widths)], axis=0)
    blurred = np.rint(ndimage.gaussian_filter(255.0 * lines, 1)).astype(np.uint8)
    assert differs(read_mask(save(tmp_path / "a.png", blurred), PICTURE), blurred >= 128) < 0.1


def test_a_mask_that_leaves_out_a_lesion_is_not_turned_round(tmp_path):
    assert differs(read_mask(save(tmp_path / "a.png", painted(SPOT, 255, 0)), PICTURE), ~SPOT) == 0


def test_a_cut_out_photograph_is_its_cut(tmp_path):
    photograph = np.random.default_rng(0).integers(0, 256, (*DISC.shape, 3), np.uint8)
    assert (
        differs(read_mask(save(tmp_path / "a.png", np.dstack([photograph, painted(DISC, 0, 255)])), PICTURE))
        == 0
    )


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.jpg", painted(TWO, 0, 128, 255), "blended at their edges"),
        ("a.jpg", painted(TWO, 0, 255, 128), "blended at their edges"),
        ("a.jpg", painted(TWO, BLACK, RED, GREEN), "blended at their edges"),
        ("a.jpg", 3 * TWO, "blended at their edges"),
        ("a.png", np.rint(100 * SOFT + 200 * SPOT).astype(np.uint8), "blended at their edges"),
        ("a.nii", SOFT + 2 * SPOT, "whole numbers, but this one has"),
        ("a.nii", TWO / 2, "whole numbers, but this one has 0.5"),
        ("a.nii", TWO - 1.0, "must not be negative"),
    ],
)
def test_labels_that_cannot_be_told_apart_are_refused(tmp_path, name, values, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_structures(save(tmp_path / name, values), PICTURE)


def test_many_small_or_thin_structures_are_no_soft_edge(tmp_path):
    lesions = np.zeros(DISC.shape, np.uint8)
    lesions[2::8, 2::8] = 1 + ramp((8, 8))
    vessels = np.zeros(DISC.shape, np.uint8)
    vessels[::3] = 10 * (1 + ramp((22, 1)))
    for values in lesions, vessels, painted(DISC + ndimage.binary_erosion(DISC).astype(int), 0, 128, 255):
        structures = read_structures(save(tmp_path / "a.png", values), PICTURE)
        assert list(structures.label_values.values()) == np.unique(values)[1:].tolist()


def save_nifti(path, values, dtype=None):
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4), dtype=dtype or values.dtype), path)
    return path


VOLUME = np.dstack([TWO] * 3)


@pytest.mark.parametrize("top", [2, 13, 100])
def test_labels_that_nifti_scaled_into_a_byte_come_back(tmp_path, top):
    labels = ramp((6, 7, 5)) % (top + 1)
    assert (read_labels(save_nifti(tmp_path / "a.nii", labels * 1.0, np.uint8)).voxels == labels.T).all()


@pytest.mark.parametrize("classes", [(1, 2), (0, 1, 2), (1, 2, 0)])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint8(255), np.float32(0.9)])
def test_one_hot_layers_are_one_label_map(tmp_path, classes, scale):
    path = save_nifti(tmp_path / "a.nii", scale * np.equal.outer(VOLUME, classes))
    np.testing.assert_array_equal(read_labels(path).voxels, VOLUME.T)
    np.testing.assert_array_equal(read_mask(path, read_grid(path)), VOLUME.T > 0)


def test_layers_that_overlap_stay_whole(tmp_path):
    path = save_nifti(tmp_path / "a.nii", np.stack([VOLUME > 0, VOLUME > 1], axis=-1).astype(np.uint8))
    masks, values = read_structures(path, read_grid(path), {1: "organ"})
    np.testing.assert_equal((masks, values), ({"organ": VOLUME.T > 0, "label_2": VOLUME.T > 1}, {}))


def test_a_palette_gives_its_indices_and_colours_are_numbered(tmp_path):
    np.testing.assert_array_equal(read_labels(save(tmp_path / "a.png", TWO, [BLACK, GREEN, RED])).voxels, TWO)
    PIL.Image.open(tmp_path / "a.png").convert("RGB").save(tmp_path / "b.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "b.png").voxels, painted(TWO, 0, 2, 1))


def test_two_label_maps_are_numbered_alike(tmp_path):
    both, green = painted(TWO, BLACK, RED, GREEN), painted(SPOT, BLACK, GREEN)
    maps = read_label_maps(
        [(save(tmp_path / "a.png", both), PICTURE), (save(tmp_path / "b.png", green), PICTURE)]
    )
    np.testing.assert_equal([each.voxels for each in maps], [TWO, 2 * SPOT])


@pytest.mark.parametrize("name", ["a.nii", "a.tif"])
@pytest.mark.parametrize("values", [10 * BLURRED - 5, 0.3 - ndimage.distance_transform_edt(~DISC)])
def test_log_odds_and_distances_are_no_mask(tmp_path, name, values):
    with pytest.raises(InputError, match="cut it at a threshold"):
        read_mask(save(tmp_path / name, values.astype(np.float32)), PICTURE)
