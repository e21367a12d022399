import numpy as np

from medmrf import Image, describe, read_image, write_image
from medmrf.files.images.formats import registry
from medmrf.files.images.image_files import stem_of
from tests.files.scans import ramp

MODULE = """
import numpy as np
from medmrf.files.images.placement import Placement
from medmrf.files.images.stored import Stored

def open_stored(path, request):
    voxels = np.load(path, mmap_mode="r")
    return Stored(Placement.in_pixels(voxels.shape), lambda numbers: iter([voxels]))

def write(path, image):
    np.save(path, image.voxels)
"""


def test_a_new_format_is_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "numpy_format.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    registry.FORMATS.append(registry.Format("NumPy", "numpy_format", (".npy",), (".npy",)))
    try:
        path = tmp_path / "a.npy"
        write_image(path, Image.from_array(ramp((3, 4, 5))))
        np.testing.assert_array_equal(read_image(path).voxels, ramp((3, 4, 5)))
        assert read_image(path, spacing_mm=2).grid.voxel_size > 7.9
        assert (describe(path)["format"], stem_of(path)) == ("NumPy", "a")
    finally:
        registry.FORMATS.pop()
