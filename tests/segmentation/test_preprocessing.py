import numpy as np

from medmrf import Image
from medmrf.segmentation.preprocessing import Normalisation


def test_values_are_ranked_over_all_columns_when_the_stride_equals_the_width():
    image = Image.from_array(np.arange(64.0) + np.random.default_rng(0).random((64, 64)))
    assert abs(Normalisation(most_ranked_voxels=65)(image, image.grid).voxels.mean() - 0.5) < 0.05
