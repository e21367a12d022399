import numpy as np
import pytest

from medmrf import Image, InputError
from medmrf.segmentation.preprocessing import Normalisation

NOISE = np.random.default_rng(0).normal(100, 10, (40, 50))
TWO = Normalisation(((0.0, 200.0), None), ("CT", "PET"))


def with_channels(*names):
    return Image.from_channels({name: Image.from_array(NOISE * len(name)) for name in names})


def test_values_are_ranked_over_all_columns_when_the_stride_equals_the_width():
    image = Image.from_array(np.arange(64.0) + np.random.default_rng(0).random((64, 64)))
    assert abs(Normalisation(most_ranked_voxels=65)(image, image.grid).voxels.mean() - 0.5) < 0.05


def test_channels_are_matched_by_name_and_scaled_by_kind():
    image = with_channels("PET", "CT")
    ct, pet = TWO(image, image.grid).voxels
    np.testing.assert_allclose(ct, (NOISE / 100).clip(0, 1), atol=1e-6)
    assert (pet.min(), pet.max()) == (0, 1)


@pytest.mark.parametrize(
    ("normalisation", "names", "message"),
    [
        (TWO, ["CT"], "is missing"),
        (TWO, ["CT", "T1"], "PET is missing"),
        (TWO, ["CT", "PET", "T1"], "T1 is extra"),
        (Normalisation(), ["CT", "PET"], "is extra: the model takes a single one"),
        (
            Normalisation((None,) * 3, ("red", "green", "blue")),
            ["x"],
            "colour pictures, but this one is grey",
        ),
    ],
)
def test_other_channels_are_refused_by_name(normalisation, names, message):
    image = with_channels(*names)
    with pytest.raises(InputError, match=message):
        normalisation(image, image.grid)


def test_z_scores_ignore_the_scale_and_the_amount_of_background():
    tight, wide = (Image.from_array(np.pad(scale * NOISE, margin)) for scale, margin in ((1, 2), (7, 30)))
    first, second = (Normalisation(z_scores=True)(image, image.grid).voxels for image in (tight, wide))
    np.testing.assert_allclose(first[2:-2, 2:-2], second[30:-30, 30:-30], atol=0.01)


def test_scaling_by_the_median_ignores_the_amount_of_disease():
    healthy = np.pad(100 + np.random.default_rng(0).normal(0, 3, (40, 40)), 5).astype(np.float32)
    ill = healthy.copy()
    ill[10:22, 10:22] = 180
    first, second = (
        Normalisation(z_scores=True, by_median=True)(image, image.grid).voxels
        for image in map(Image.from_array, (healthy, 3 * ill))
    )
    np.testing.assert_allclose(first[25:], second[25:], atol=0.01)
    assert second[15, 15] == pytest.approx(0.9, abs=0.01)
