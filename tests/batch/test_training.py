import json

import numpy as np
import pytest

from medmrf.batch import folds, training
from medmrf.demonstration import write_cases
from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError
from medmrf.shapes.phantoms import chest_phantom
from tests.batch.fakes import BrightestBox
from tests.cli.running import run
from tests.files.drawings import DISC, SPOT, TWO, rows_of, save
from tests.segmentation.scenes import organ_with_lesions


@pytest.fixture(scope="module")
def chests(tmp_path_factory):
    table = tmp_path_factory.mktemp("chests") / "cases.csv"
    write_cases(table, {f"chest_{seed}": chest_phantom(seed, 96) for seed in range(6)})
    return table


def test_no_patient_is_in_two_folds_and_each_case_is_scored_once(monkeypatch):
    image = Image.from_array(200 * np.eye(6))
    patients = ["p", "q", "p", "", "r", "q", "", "p"]
    cases = [Case(image, masks={"organ": np.eye(6)}, id=f"c{n}", patient=p) for n, p in enumerate(patients)]
    left_out = []

    def train(learnt, *_, **__):
        left_out.append([case for case in cases if case not in learnt])
        assert not {case.patient for case in left_out[-1]} & {case.patient for case in learnt} - {""}
        return BrightestBox()

    monkeypatch.setattr(folds, "train", train)
    scores = folds.cross_validate(cases, 3)
    assert sorted(map(len, left_out)) == [2, 3, 3]
    assert [case.id for case in scores.cases] == [case.id for case in cases] and scores.mean("dice") == 1
    with pytest.raises(InputError, match="number of patients, 5, not 6"):
        folds.cross_validate(cases, 6)


def test_from_a_table_to_scores_with_a_real_model(chests, tmp_path):
    model, out = tmp_path / "chest.medmrf", tmp_path / "out"
    trained = run("train", chests, "-o", model, "--appearance", "daisy", "--folds", 3, "--json")
    assert trained.status == 0 and list(tmp_path.glob("[!.]*")) == [model]
    assert json.loads(trained.out)["summary"]["structures"]["right_lung"]["dice"]["mean"] > 0.8
    assert run("segment", chests, "--model", model, "-o", out).status == 0
    scores = json.loads(run("evaluate", out, chests, "--json").out)["summary"]["structures"]
    assert scores["left_lung"]["dice"]["worst"] > 0.85 and scores["left_lung"]["landmark_error"]["mean"] < 3


def test_another_programs_output_is_learnt_from_and_cross_validated(tmp_path):
    rows = ["image,labels,probabilities"]
    for seed in range(6):
        case = organ_with_lesions(seed, 2)
        save(tmp_path / f"{seed}.nii", case.image.voxels)
        save(
            tmp_path / f"labels{seed}.nii",
            sum(value * case.masks[name] for name, value in case.label_values.items()).astype("u1"),
        )
        np.savez(tmp_path / f"{seed}.npz", probabilities=list(case.probabilities.values()))
        rows.append(f"{seed}.nii,labels{seed}.nii,{seed}.npz")
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    options = "--appearance", "given", "--kind", "label_2=free", "--folds", 2, "--json"
    trained = json.loads(run("train", tmp_path / "cases.csv", "-o", tmp_path / "m.medmrf", *options).out)
    assert trained["means"]["dice"] > 0.9 and "piece_f1" in trained["summary"]["structures"]["label_2"]


def test_an_interrupted_run_keeps_its_checkpoint_and_the_earlier_model(chests, tmp_path, monkeypatch):
    def train(*_, checkpoints, **__):
        checkpoints[0].path.write_text("state")
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "train_with_unlabelled", train)
    (tmp_path / "chest.medmrf").write_text("earlier")
    assert run("train", chests, "-o", tmp_path / "chest.medmrf", "--overwrite").status == 130
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "chest.medmrf": "earlier",
        "chest.medmrf.checkpoint": "state",
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "cases.csv"], "name of a table"),
        (["-o", "images"], "it is not a file"),
        (["-o", "cases.csv/model.medmrf"], "cannot be written"),
        (["--effort", "huge"], "quick, normal, thorough"),
        (["--names", "rv"], "VALUE=NAME"),
        (["--kind", "heart=free", "--kind", "heart=shape"], "one kind"),
        (["--kind", "heart=round"], "shape, free"),
        (["--folds", 7], "number of patients"),
    ],
)
def test_bad_input_is_refused_before_training(chests, monkeypatch, arguments, cause):
    monkeypatch.chdir(chests.parent)
    monkeypatch.setattr(training, "train_with_unlabelled", None)
    finished = run("train", chests, *arguments, *([] if "-o" in arguments else ["-o", "model.medmrf"]))
    assert (finished.status, finished.err.count("\n")) == (2, 1) and cause in finished.err


def test_the_demo_stays_out_of_a_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "hearts" / "mine").mkdir(parents=True)
    finished = run("demo", "-o", tmp_path)
    assert finished.status == 2 and [path.name for path in tmp_path.rglob("*")] == ["hearts", "mine"]


def test_train_says_what_it_found_before_it_learns(tmp_path, monkeypatch):
    def train(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "train_with_unlabelled", train)
    rows_of(tmp_path, [TWO, TWO * DISC, TWO])
    lines = run(
        "train", tmp_path / "cases.csv", "-o", tmp_path / "m.medmrf", "--names", "1=organ"
    ).out.splitlines()
    assert [line.split() for line in lines[2:4]] == [
        ["organ", "3", "of", "3", f"{DISC.sum()}.0", "px"],
        ["label_2", "2", "of", "3", f"{SPOT.sum()}.0", "px"],
    ]
    assert "3 labelled cases in 2D" in lines[0] and "GB of memory" in lines[-1]


def test_too_little_memory_is_refused_from_the_headers(chests, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "free_bytes", lambda: 10**8)
    monkeypatch.setattr(training, "open_for_training", None)
    finished = run("train", chests, "-o", tmp_path / "m.medmrf")
    assert finished.status == 2 and "GB of memory, but 0.1 GB are free" in finished.err


def test_a_model_shows_its_plan_and_starts_another_that_never_replaces_it(chests, tmp_path):
    first, second = tmp_path / "first.medmrf", tmp_path / "second.medmrf"
    plan = json.loads(run("train", chests, "-o", first, "--steps", 2, "--json").out)["plan"]
    assert "2 steps" in plan["network"]
    assert json.loads(run("info", first, "--json").out).items() >= plan.items()
    run("train", chests, "-o", second, "--steps", 1, "--from", first)
    old, new = (training.load_model(path).appearance.weights["down1"] for path in (first, second))
    assert np.linalg.norm(new - old) < 0.1 * np.linalg.norm(old)
    with pytest.raises(InputError, match=r"first\.medmrf"):
        training.earlier_model(first, first)
