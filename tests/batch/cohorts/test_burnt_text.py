"""A name that an ultrasound machine wrote beside its picture stays out of the cohort commands' pictures."""

import numpy as np
import PIL.Image

from medmrf import RegistrationOptions, motion_files, template_files
from tests.cohort.scenes import scaled_cohort
from tests.files.scans import item, write_dataset

CORNERS = {"MinX0": 0, "MinY0": 20, "MaxX1": 43, "MaxY1": 59}
REGION = item(**{f"RegionLocation{name}": value for name, value in CORNERS.items()})
TAGS = {"Modality": "US", "SequenceOfUltrasoundRegions": [REGION]}


def screens():
    for case in scaled_cohort([0.95, 1.0, 1.05], (40, 44)):
        screen = np.pad(case.image.voxels.clip(0, 255).astype(np.uint16), ((20, 0), (0, 0)))
        screen[4:9, 4:40:3] = 255
        yield screen


def test_a_templates_pictures(tmp_path, out):
    names = [write_dataset(tmp_path / f"{n}.dcm", each, **TAGS).name for n, each in enumerate(screens())]
    (tmp_path / "cases.csv").write_text("\n".join(["image", *names]))
    template_files(tmp_path / "cases.csv", out, RegistrationOptions("rigid"))
    for name in "fixed", "before", "after":
        (path,) = out.glob(f"0/pictures/*{name}*")
        drawn = np.asarray(PIL.Image.open(path).convert("L"))
        assert drawn[: len(drawn) // 5].max() < 10 < drawn.max()


def test_a_films_picture_of_what_still_varies(tmp_path, out):
    screen = next(screens())
    frames = [np.vstack([screen[:20], np.roll(screen[20:], by, axis=1)]) for by in (-2, 0, 2)]
    motion_files(write_dataset(tmp_path / "film", np.array(frames), FrameTime=30, **TAGS), out)
    drawn = np.asarray(PIL.Image.open(out / "before_after.png").convert("L"))
    after = drawn[len(drawn) // 2 :]
    assert after[len(after) // 10 : len(after) // 4].max() == 0 < after.max()
