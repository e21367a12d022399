from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import Image, TrainingOptions, train_with_unlabelled
from medmrf.cohort import unlabelled
from medmrf.segmentation import training
from tests.cli.running import run
from tests.cohort.scenes import scaled_cohort


@pytest.fixture
def trainings(monkeypatch):
    """Lists the cases of each training, and the IDs of those that checked it."""
    seen = []

    def hold_out(cases, is_fit, seed):
        is_held_out = real_hold_out(cases, is_fit, seed)
        seen.append((cases, [cases.ids[number] for number in np.flatnonzero(is_held_out & is_fit)]))
        return is_held_out

    real_hold_out = training.hold_out
    monkeypatch.setattr(training, "hold_out", hold_out)
    return seen


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


def test_fused_labels_and_then_the_surest_outlines_teach_but_only_real_labels_check(trainings, caplog):
    cases = scaled_cohort([0.9, 1.0, 1.1, 0.8, 1.2, 0.85, 1.15])
    blank = Image.from_array(np.zeros((56, 60)), 2.0)
    model = train_with_unlabelled(
        cases[:3], [*(replace(c, masks={}) for c in cases[3:]), blank], TrainingOptions(steps=40)
    )
    (first, first_checks), (second, second_checks) = trainings
    assert first.ids == [case.id for case in cases] and len(second) == 3 + 3
    assert min(overlap(a.masks["core"], b.masks["core"]) for a, b in zip(first, cases, strict=True)) > 0.85
    assert first_checks == second_checks and len(first_checks) == 1 and first_checks[0] in ("c0", "c1", "c2")
    assert model.plan["unlabelled scans"] == "4 of 5 through registration, then 3 by their outlines"
    assert "left out" in caplog.text


def test_a_labelled_case_is_bent_into_an_unlabelled_ones_shape_with_exact_truth():
    source, scan = (medmrf.chest_phantom(seed, size=96) for seed in (0, 1))
    entries = unlabelled.LazyCases.of([replace(source, patient="p"), scan]).entries
    bent = unlabelled._bent(*entries)
    case = bent.load()
    assert bent.is_derived and bent.patient != "p"
    assert overlap(case.masks["heart"], scan.masks["heart"]) > overlap(
        source.masks["heart"], scan.masks["heart"]
    )
    drawn = medmrf.evaluate([replace(case, landmarks={})], [replace(case, masks={})])
    assert drawn.mean("dice", "heart") > 0.95


def test_the_command_says_how_many_rows_without_truth_it_used(tmp_path):
    rows = ["image,mask:core", "missing.nii.gz,"]
    for number, case in enumerate(scaled_cohort([0.9, 1.0, 1.1, 0.95, 1.05], (40, 44))):
        medmrf.write_image(tmp_path / f"{number}.nii.gz", case.image)
        medmrf.write_image(tmp_path / f"m{number}.nii.gz", Image(case.masks["core"], case.image.grid))
        rows.append(f"{number}.nii.gz,{f'm{number}.nii.gz' if number < 3 else ''}")
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    finished = run("train", tmp_path / "cases.csv", "-o", tmp_path / "m.medmrf", "--steps", 40)
    assert finished.status == 0 and "2 of 3 through registration, then 1 by their outlines" in finished.out
    assert not list(tmp_path.glob("*.checkpoint"))
