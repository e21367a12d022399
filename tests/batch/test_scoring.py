import json
import shutil

import pytest

from medmrf.batch.results.records import read_run
from medmrf.batch.results.scores import saved_scores
from medmrf.batch.scoring import evaluate_files
from medmrf.batch.segmenting import segment_files
from tests.batch.fakes import write_box
from tests.cli.running import run


def test_scores_are_printed_and_kept(model, table, out):
    segment_files([table], model.path, out)
    finished = run("evaluate", out, table, "--json")
    jaccard = json.loads(finished.out)["summary"]["structures"]["organ"]["jaccard"]
    assert finished.status == 0
    assert (jaccard["mean"], jaccard["worst_case"]) == (pytest.approx((1 + 10 / 11 + 10 / 12) / 3), "c")
    assert (out / "scores.csv").read_text().splitlines()[1].startswith("a,organ,px,,1.0,1.0,0.0,0.0")
    lines = [line.split() for line in run("evaluate", out, table, "--by-case").out.splitlines()]
    assert ["Jaccard", "%", "organ", "91.41", "8.34", "83.33", "c"] in lines
    assert ["b", "organ", "95.24", "90.91"] in [line[:4] for line in lines]


def test_missing_and_failed_cases_count(model, table, out):
    segment_files([table], model.path, out)
    shutil.rmtree(out / "b")
    (table.parent / "2.png").write_text("broken")
    finished = run("evaluate", out, table, "--json")
    scores = json.loads(finished.out)
    assert (finished.status, scores["failed"]) == (1, ["b", "c"])
    assert scores["summary"]["structures"]["organ"]["dice"]["mean"] == pytest.approx(1 / 3)


def test_an_old_result_does_not_stand_in_for_a_failed_rerun(model, table, out):
    segment_files([table], model.path, out)
    model.segment = None
    segment_files([table], model.path, out, exact=True)
    assert evaluate_files(out, table).mean("dice") == 0


def test_corrections_are_scored(model, table, out):
    model.label_values = {"organ": 2}
    segment_files([table], model.path, out)
    write_box(out / "b/masks/organ.png", value=255)
    write_box(out / "c/labels.png", value=2)
    assert evaluate_files(out, table).mean("dice") == 1


def test_label_maps_need_no_names(model, table, out):
    model.label_values = {"organ": 2}
    write_box(table.parent / "labels.png", value=2)
    table.write_text("image,labels\n0.png,labels.png\n")
    segment_files([table], model.path, out)
    assert evaluate_files(out, table).mean("dice", "organ") == 1


def test_masks_from_another_program_are_scored(table, out):
    for name in "abc":
        write_box(out / name / "masks/organ.png", 5, value=1)
    assert evaluate_files(out, table).mean("jaccard") == 0.5


def test_scores_lapse_when_a_case_is_redone(model, table, out):
    segment_files([table], model.path, out)
    evaluate_files(out, table)
    write_box(table.parent / "1.png", 20)
    segment_files([table], model.path, out)
    assert list(saved_scores(out, read_run(out)[1])) == ["a", "c"]


@pytest.mark.parametrize(
    ("text", "cause"), [("image\n0.png\n", "no case has"), ("fixed,moving\n0.png,1.png\n", "it lists pairs")]
)
def test_a_table_that_cannot_score_the_folder_is_refused(model, table, out, text, cause):
    segment_files([table], model.path, out)
    table.write_text(text)
    finished = run("evaluate", out, table)
    assert finished.status == 2 and cause in finished.err


def test_results_of_other_images_under_the_same_ids_are_named(model, table, out, caplog):
    segment_files([table], model.path, out)
    evaluate_files(out, table)
    assert not caplog.text
    table.write_text(table.read_text().replace(",0.png", ",1.png"))
    evaluate_files(out, table)
    assert "1 of the results, such as a, were made from other images" in caplog.text
