import json

from medmrf.batch.registering import register_table
from medmrf.registration.options import RegistrationOptions
from tests.batch.fakes import write_box, write_pairs
from tests.cli.running import run


def test_pairs_fail_alone_resume_and_are_scored(tmp_path, out):
    table = write_pairs(tmp_path, {"good": "moving.png", "bad": "absent.png"})
    finished = run("register", table, "-o", out)
    assert finished.status == 1 and "absent.png" in finished.err
    assert (out / "good/field.nrrd").exists() and not (out / "bad").exists()

    evaluated = run("evaluate", out, table, "--json")
    scores = json.loads(evaluated.out)
    assert (evaluated.status, scores["failed"], scores["unit"]) == (1, ["bad"], "px")
    assert scores["cases"][0]["landmark_error"] < scores["cases"][0]["landmark_error_before"] / 3
    assert scores["summary"]["landmark_error"]["mean"] is None

    def statuses(*options):
        return [record.status for record in register_table(table, out, *options)]

    assert statuses() == ["reused", "failed"]
    assert statuses(RegistrationOptions(kind="rigid")) == ["done", "failed"]
    write_box(tmp_path / "moving.png", 30, shape=(96, 96))
    assert statuses(RegistrationOptions(kind="rigid")) == ["done", "failed"]
