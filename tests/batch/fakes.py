"""A stand-in for a trained model, and small studies, so that batches are tested in milliseconds."""

import csv

import numpy as np

from medmrf.batch import segmenting
from medmrf.files.annotations.points import write_points
from medmrf.files.images.image_files import write_image
from medmrf.files.spreadsheets import write_table
from medmrf.imaging.image import Image
from medmrf.registration.phantoms import deformed_pair
from medmrf.segmentation.outline import Outline, Stage
from medmrf.segmentation.preprocessing import Normalisation
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.phantoms import chest_phantom


class BrightestBox:
    """Takes the bright voxels for the organ, and the corners of their box for its landmarks."""

    structures = ("organ",)
    ndim = 2
    needs_probabilities = False
    normalisation = Normalisation()

    def __init__(self, label_values=None):
        self.label_values = label_values or {}
        self.calls = 0

    def segment(self, image, *, pins=None, exact=False, method=None, no_prior=False, probabilities=None):
        self.calls += 1
        mask = image.voxels > 100
        inside = np.argwhere(mask) if mask.any() else np.ones((1, image.ndim))
        low, high = inside.min(axis=0), inside.max(axis=0)
        corners = np.array([low, [*low[:-1], high[-1]], high, [*high[:-1], low[-1]]], float)
        for (_, index), position in (pins or {}).items():
            corners[index] = position
        cells = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 1], [1, 3, 2]])
        mesh = Mesh.polygon(corners) if image.ndim == 2 else Mesh(corners, cells)
        search = Stage("search", 4.0, 4.0, "all positions", (np.inf, 6.0, 4.0), (-np.inf, 3.0, 4.0))
        return Outline(
            image.grid,
            {"organ": corners},
            {"organ": np.array([0.9, 0.9, 0.9, 0.2])},
            {"organ": mesh},
            {"organ": mask},
            search,
            (search,),
            float(mask.mean()),
            () if mask.any() else ("no organ was seen",),
            self.label_values,
        )


def install_model(monkeypatch, folder, **options):
    """Make every model file load as one fake, and return that with a file."""
    model = BrightestBox(**options)
    monkeypatch.setattr(segmenting, "_model", lambda path, digest: model)
    (folder / "fake.medmrf").write_text("first")
    return model, folder / "fake.medmrf"


def summary(out):
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def write_box(path, height=10, shape=(40, 60), spacing=None, value=200):
    """Write an image with a bright box from row 5 and column 8, 20 columns wide."""
    voxels = np.zeros(shape, np.uint8)
    voxels[..., 5 : 5 + height, 8:28] = value
    write_image(path, Image.from_array(voxels, spacing))
    return path


def write_study(folder, ids=("a", "b", "c")):
    """Write a table of boxes that grow by a row from case to case. Each one's true box has ten rows."""
    write_box(folder / "truth.png", value=255)
    for number in range(len(ids)):
        write_box(folder / f"{number}.png", 10 + number)
    rows = [
        {"id": name, "image": f"{number}.png", "mask:organ": "truth.png", "site": "north"}
        for number, name in enumerate(ids)
    ]
    write_table(folder / "cases.csv", rows)
    return folder / "cases.csv"


def write_pairs(folder, moving_images):
    """Write `fixed.png` and `moving.png` with points, and a table that gives each ID a moving image."""
    pair = deformed_pair(chest_phantom(0, 96).image)
    for side, image, points in ("fixed", *pair[::2]), ("moving", *pair[1::2]):
        write_image(folder / f"{side}.png", image)
        write_points(folder / f"{side}.csv", image.grid.to_index(points), image.grid)
    shared = {"fixed": "fixed.png", "fixed_points": "fixed.csv", "moving_points": "moving.csv"}
    write_table(
        folder / "pairs.csv", [{"id": name, "moving": path, **shared} for name, path in moving_images.items()]
    )
    return folder / "pairs.csv"
