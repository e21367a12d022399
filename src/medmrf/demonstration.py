"""A whole study in miniature, on phantoms: train, segment, register, score and report."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.cohorts.atlases import segment_by_atlases
from medmrf.batch.cohorts.motion import motion_files
from medmrf.batch.cohorts.templates import template_files
from medmrf.batch.registering import register_table
from medmrf.batch.scoring import evaluate_files
from medmrf.batch.segmenting import segment_files
from medmrf.evaluation.scores import Scores
from medmrf.files.annotations.points import write_landmarks, write_points
from medmrf.files.atomic import check_writable
from medmrf.files.images.image_files import write_image
from medmrf.files.images.time_series import write_frames
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.models import save_model
from medmrf.files.writing.gate import Gate, NotOurs
from medmrf.files.writing.provenance import read_record
from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.registration.phantoms import deformed_pair
from medmrf.review.page import write_report
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train
from medmrf.shapes.phantoms import chest_phantom, heart_phantom

MODEL_FILE = "model.medmrf"
# Few enough cases and steps to end within two minutes on two cores, compilation included.
TEST_CASES, TRAINING_CHESTS, TRAINING_HEARTS = 6, 32, 12
ATLASES, FRAMES = 4, 8
CHEST_SIDE, CHEST_STEPS, HEART_STEPS = 128, 300, 120


def demo(
    out: str | Path = "medmrf-demo", *, overwrite: bool = False, progress: Progress = unwatched
) -> dict[str, Scores]:
    """Run small studies on phantoms, as `medmrf demo` does.

    Parameters
    ----------
    out : path
        Gets the folders `chests`, `hearts` and `registration`, and `cohort` with a template, a fusion of
        atlases and a film brought to rest. Each holds its inputs and tables too, as examples of the formats.
    overwrite : bool
        Replace files there that the demo did not write, or that were edited.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    dict of str to Scores
        The first three studies' scores, by its folder's name.
    """
    out, gate = Path(out), Gate(overwrite=overwrite)
    check_writable(out, "folder")
    chest = partial(chest_phantom, size=CHEST_SIDE)
    studies: dict[str, Callable[[Path, Progress], str]] = {
        "chests": partial(_learn, "chest", chest, TRAINING_CHESTS, CHEST_STEPS),
        "hearts": partial(_learn, "heart", heart_phantom, TRAINING_HEARTS, HEART_STEPS),
        "registration": _registration,
    }
    for folder in map(out.joinpath, [*studies, "cohort"]):
        if not overwrite and not read_record(folder) and any(folder.glob("[!.]*")):
            raise NotOurs(f"{folder}: it is not known as the demo's own")
        gate.check_folder(folder)
    scores = {}
    for name, prepare in studies.items():
        folder, results = out / name, out / name / "out"
        with gate.folder(folder, is_shared=True) as fresh:
            table = folder / prepare(fresh, progress)
        if name == "registration":
            register_table(table, results, overwrite=overwrite, progress=progress)
        else:
            segment_files([table], folder / MODEL_FILE, results, overwrite=overwrite, progress=progress)
        scores[name] = evaluate_files(results, table)
        write_report(results, overwrite=overwrite)
    _cohort(out / "cohort", gate, progress)
    return scores


def write_cases(table: Path, cases: Mapping[str, Case]) -> None:
    """Write phantoms as a user would hold them, with their table."""
    rows = []
    for name, case in cases.items():
        grid = case.image.grid
        suffix = ".png" if grid.ndim == 2 else ".nii.gz"
        row = {"id": name, "image": f"images/{name}{suffix}"}
        write_image(table.parent / row["image"], case.image)
        if case.landmarks:
            row["landmarks"] = f"landmarks/{name}.csv"
            write_landmarks(table.parent / row["landmarks"], case.landmarks, grid)
        else:
            row["labels"] = f"labels/{name}{suffix}"
            labels = sum(case.masks[structure] * value for structure, value in case.label_values.items())
            write_image(table.parent / row["labels"], Image(np.asarray(labels, np.uint8), grid))
        rows.append(row)
    write_table(table, rows)


def _learn(
    name: str, phantom: Callable[[int], Case], count: int, steps: int, folder: Path, progress: Progress
) -> str:
    training = {f"{name}_{seed}": phantom(seed) for seed in range(TEST_CASES, TEST_CASES + count)}
    write_cases(folder / "train.csv", training)
    write_cases(folder / "test.csv", {f"{name}_{seed}": phantom(seed) for seed in range(TEST_CASES)})
    save_model(
        train(list(training.values()), TrainingOptions(steps=steps), progress=progress), folder / MODEL_FILE
    )
    return "test.csv"


def _registration(folder: Path, progress: Progress) -> str:
    pair = deformed_pair(chest_phantom(0).image)
    row = {"id": "chest"}
    for side, image, points in zip(("fixed", "moving"), pair[:2], pair[2:], strict=True):
        row |= {side: f"{side}.png", f"{side}_points": f"{side}_points.csv"}
        write_image(folder / row[side], image)
        write_points(folder / row[f"{side}_points"], image.grid.to_index(points), image.grid)
    write_table(folder / "pairs.csv", [row])
    return "pairs.csv"


def _cohort(folder: Path, gate: Gate, progress: Progress) -> None:
    values = {"right_lung": 1, "left_lung": 2}
    *labelled, new = (
        Case(chest.image, masks={name: chest.masks[name] for name in values}, label_values=values)
        for chest in (chest_phantom(seed, CHEST_SIDE) for seed in range(ATLASES + 1))
    )
    shifts = np.random.default_rng(0).integers(-3, 4, (FRAMES, 2))
    film = [new.image.with_voxels(np.roll(new.image.voxels, shift, (0, 1))) for shift in shifts]
    with gate.folder(folder, is_shared=True) as fresh:
        write_cases(fresh / "labelled.csv", {f"chest_{number}": case for number, case in enumerate(labelled)})
        write_cases(fresh / "new.csv", {"new": new})
        write_frames(fresh / "film.nii.gz", film, FRAMES)
    shared: dict[str, Any] = {"overwrite": gate.overwrite, "progress": progress}
    template_files(folder / "labelled.csv", folder / "template", **shared)
    segment_by_atlases([folder / "new.csv"], folder / "labelled.csv", folder / "atlases", **shared)
    evaluate_files(folder / "atlases", folder / "new.csv")
    motion_files(folder / "film.nii.gz", folder / "motion", **shared)
    for name in "template", "atlases", "motion":
        write_report(folder / name, overwrite=gate.overwrite)
