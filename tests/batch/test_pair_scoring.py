import csv
import json

import numpy as np
import pytest

from medmrf.batch.scoring import evaluate_files
from medmrf.files.images.image_files import write_image
from medmrf.files.stored.transforms import save_transform
from medmrf.imaging.image import Image
from medmrf.registration.transform import Transform
from tests.cli.running import run


@pytest.fixture
def pairs(tmp_path):
    """Two label maps, of which the second label differs by half, and a transform that moves nothing."""
    for side, rows in ("fixed", 4), ("moving", 2):
        labels = np.zeros((12, 12), np.uint8)
        labels[:3, :3], labels[6 : 6 + rows, 6:9] = 1, 2
        write_image(tmp_path / f"{side}.png", Image.from_array(labels))
    (tmp_path / "p.csv").write_text("x,y\n2,3\n8,8\n")
    (tmp_path / "pairs.csv").write_text(
        "id,fixed,moving,fixed_labels,moving_labels,fixed_points,moving_points\n"
        "a,fixed.png,moving.png,fixed.png,moving.png,p.csv,p.csv\n"
    )
    return tmp_path / "pairs.csv"


def store(out, **more):
    grid = Image.from_array(np.zeros((12, 12))).grid
    save_transform(Transform.identity(grid, grid), out / "a", more)


def test_each_label_is_scored_beside_the_fields_spread(pairs, out):
    store(out)
    scores = evaluate_files(out, pairs)
    assert [scores.mean("dice", name) for name in ("label_1", "label_2", None)] == pytest.approx(
        [1, 2 / 3, 5 / 6]
    )
    with (out / "scores.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["label_2_dice"], row["dice"], row["log_jacobian_sd"]) == ("0.66667", "0.83333", "0.0")
    assert "s.d. of log Jacobian  " in run("evaluate", out, pairs).out


@pytest.mark.parametrize(
    ("more", "measures"),
    [
        ({"guides": ["labels"]}, ["dice", "jaccard"]),
        ({"guides": ["points"], "guide_points": [[2, 3.5]]}, ["landmark_error", "landmark_error_max"]),
        ({"guides": ["points"], "guide_points": [[5, 5]]}, None),
    ],
)
def test_a_score_of_the_guides_says_so(pairs, out, more, measures):
    store(out, **more)
    finished = run("evaluate", out, pairs, "--json")
    assert json.loads(finished.out)["not_independent"].get("a") == measures
    assert ("Not independent" in finished.err) == bool(measures)
