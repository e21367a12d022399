"""Free structures, plain points and another program's probabilities, through `segment` and `evaluate`."""

import json

import numpy as np
import pytest

from medmrf.batch.results.recipes import read_recipe
from medmrf.batch.scoring import evaluate_files
from medmrf.batch.segmenting import segment_files
from medmrf.files.images.image_files import write_image
from medmrf.files.stored.models import save_model
from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.outline import Outline, Stage
from medmrf.segmentation.training import train
from tests.batch.fakes import summary
from tests.cli.running import run


def spots(seed):
    """Three squares of 16, 9 and 4 pixels, and a program's opinion of them."""
    mask, top = np.zeros((32, 32), bool), 2 + seed
    for side, left in (4, 3), (3, 13), (2, 23):
        mask[top + left // 2 : top + left // 2 + side, left : left + side] = True
    image = Image.from_array((mask * 100 + np.arange(32)).astype(np.uint8), 0.5)
    return Case(
        image, masks={"spot": mask}, label_values={"spot": 1}, probabilities={"spot": 0.05 + 0.9 * mask}
    )


@pytest.fixture(scope="module")
def refiner(tmp_path_factory):
    path = tmp_path_factory.mktemp("given") / "given.medmrf"
    save_model(train(list(map(spots, range(4))), TrainingOptions("given", kinds={"spot": "free"})), path)
    return path


@pytest.fixture
def study(tmp_path):
    case = spots(5)
    write_image(tmp_path / "scan.nii.gz", case.image)
    write_image(tmp_path / "truth.nii.gz", Image(case.masks["spot"], case.image.grid))
    np.savez(tmp_path / "p.npz", probabilities=[1 - case.probabilities["spot"], case.probabilities["spot"]])
    (tmp_path / "cases.csv").write_text("id,image,labels,probabilities\na,scan.nii.gz,truth.nii.gz,p.npz\n")
    return tmp_path / "cases.csv"


def test_pieces_are_counted_measured_and_scored(refiner, study, out):
    assert run("segment", study, "-m", refiner, "-o", out, "--export", "slicer").status == 0
    result = json.loads((out / "a/result.json").read_text())
    assert result["pieces"] == {"spot": {"count": 3, "sizes": [4, 2.25, 1]}}
    assert summary(out)["a"]["spot_pieces"] == "3" and not list(out.glob("a/landmarks*"))
    corrected = spots(5).masks["spot"] & (np.arange(32) < 20)
    write_image(out / "a/masks/spot.nii.gz", Image(corrected, spots(5).image.grid))
    assert evaluate_files(out, study).mean("piece_f1") == pytest.approx(0.8)
    assert [summary(out)["a"][name] for name in ("spot_pieces", "spot_mm2")] == ["2", "6.25"]


def test_new_probabilities_or_no_prior_redo_a_case(refiner, study, out):
    def status(**options):
        return segment_files([study], refiner, out, **options)[0].status

    assert [status(), status(), status(no_prior=True)] == ["done", "reused", "done"]
    np.savez(study.with_name("p.npz"), probabilities=[np.ones((32, 32)), np.zeros((32, 32))])
    assert run("segment", study, "-m", refiner, "-o", out, "--no-prior").status == 0
    assert [summary(out)["a"][name] for name in ("spot_pieces", "no_prior")] == ["0", "true"]
    study.with_name("p.npz").rename(study.with_name("q.npz"))
    study.write_text(study.read_text().replace("p.npz", "q.npz"))
    assert status() == "done" and read_recipe(out / "a")["case"]["probabilities"].name == "q.npz"
    assert "takes no --pin" in run("segment", study, "-m", refiner, "-o", out, "--no-prior", "--exact").err


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((5, 32, 32), "5 classes"), ((2, 32, 30), "its shape is"), (None, "probabilities column")],
)
def test_wrong_probabilities_are_refused_before_any_work(refiner, study, out, shape, cause):
    np.savez(study.with_name("q.npz"), probabilities=np.zeros(shape or 1))
    study.write_text(f"{study.read_text()}b,scan.nii.gz,,{'q.npz' if shape else ''}\n")
    finished = run("segment", study, "-m", refiner, "-o", out)
    assert finished.status == 2 and "case b" in finished.err and cause in finished.err and not out.exists()


def test_plain_points_need_no_masks(model, table, out):
    def segment(image, **_):
        points, search = {"organ": np.array([[5.5, 8.25]])}, Stage("search", 0, 0, "")
        confidence = {"organ": np.ones(1)}
        return Outline(image.grid, points, confidence, {}, {}, search, (), 1, kinds={"organ": "points"})

    model.segment = segment
    table.with_name("p.csv").write_text("structure,x,y\norgan,8.25,8.5\n")
    table.write_text("id,image,landmarks\na,0.png,p.csv\n")
    segment_files([table], model.path, out)
    assert evaluate_files(out, table).mean("landmark_error") == 3 and run("report", out).status == 0
