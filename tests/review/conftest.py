import shutil

import pytest

from medmrf.batch.segmenting import segment_files
from tests.batch.fakes import install_model, write_study
from tests.review.browser import Viewer, chromium


@pytest.fixture(scope="package")
def browser():
    if shutil.which("chromium") is None:
        pytest.skip("needs chromium on the PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def viewer(browser):
    """A window of 1280 × 720. Any error in its scripts, and any request to a network, fails the test."""
    opened = Viewer(browser)
    yield opened
    opened.page.context.close()
    assert opened.faults == []


@pytest.fixture
def model(monkeypatch, tmp_path):
    return install_model(monkeypatch, tmp_path)[1]


@pytest.fixture
def out(model, tmp_path):
    """The results of three boxes, which are 10, 11 and 12 rows high."""
    segment_files([write_study(tmp_path)], model, tmp_path / "out")
    return tmp_path / "out"
