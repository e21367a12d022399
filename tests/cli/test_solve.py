import json

import numpy as np
import pytest

from medmrf.solvers.solve import METHODS
from tests.cli.running import run


@pytest.fixture
def model(tmp_path):
    (tmp_path / "a.uai").write_text("MARKOV 2 2 2 2 1 0 2 0 1 2 0.2 0.8 4 0.9 0.1 0.5 0.25")
    return tmp_path / "a.uai"


def test_the_answer_is_printed_as_text_or_json(model):
    assert "labels       1 0\n" in run("solve", model).out
    done = run("solve", model, "--json", "--threads", 1, "--seconds", 5)
    answer = json.loads(done.out)
    assert (done.status, answer["labels"]) == (0, [1, 0])
    assert answer["energy"] == answer["lower_bound"] == pytest.approx(-np.log(0.4))
    assert 0 < answer["seconds"] < 5


def test_a_missing_bound_is_null(model):
    assert json.loads(run("solve", model, "--json", "--method", "local").out)["lower_bound"] is None


def test_an_infeasible_model_says_so_and_exits_1(model):
    model.write_text("MARKOV 2 2 2 2 1 0 2 0 1 2 0 1 4 1 1 0 0")
    done = run("solve", model, "--json")
    assert (done.status, json.loads(done.out)["energy"]) == (1, None)
    assert "infeasible" in done.err


@pytest.mark.parametrize("option", [("--method", "admm"), ("--method", "best"), ("--seconds", "nan")])
def test_bad_usage_exits_2_with_one_line(model, option):
    done = run("solve", model, *option)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert option[1] in done.err


def test_the_help_names_every_method():
    assert ", ".join(METHODS) in " ".join(run("solve", "--help").out.split())
