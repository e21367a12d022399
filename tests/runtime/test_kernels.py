import importlib
import sys

import numba
import pytest
from numba.core import caching

from medmrf.runtime import kernels

CALLEE = """
from typing import NamedTuple
from medmrf.runtime.kernels import kernel
OFFSET = {offset}
Pair = NamedTuple("Pair", [(name, int) for name in {fields!r}])
@kernel
def scaled(x):
    return {factor} * x
{more}
"""
CALLER = """
from callee import OFFSET, scaled
from medmrf.runtime.kernels import kernel
@kernel
def combined(pair):
    return scaled(pair.a) + OFFSET
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Install a release of two modules, import it afresh, and return its answer and whether it was cached."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "caller.py").write_text(CALLER)

    def run(factor=2, offset=0, fields="ab", more=""):
        (tmp_path / "callee.py").write_text(CALLEE.format(**locals()))
        importlib.invalidate_caches()
        try:
            combined = importlib.import_module("caller").combined
            return combined(sys.modules["callee"].Pair(a=10, b=1)), bool(combined.stats.cache_hits)
        finally:
            del sys.modules["caller"], sys.modules["callee"]

    return run


def test_code_is_compiled_again_only_when_something_in_it_changes(release):
    assert release() == (20, False)
    assert release(more="UNRELATED = 1") == (20, True)
    assert release(factor=3) == (30, False)
    assert release(offset=1) == (21, False)
    assert release(fields="ba") == (20, False)


def test_a_damaged_cache_is_replaced(release, tmp_path):
    release()
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert [release(), release()] == [(20, False), (20, True)]


def test_kernels_run_where_no_folder_is_writable(release, monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert [release(), release()] == [(20, False), (20, False)]


def test_only_real_compilation_is_announced(release, caplog):
    for _ in range(2):
        kernels._announce_compilation.cache_clear()
        release()
    assert caplog.text.count("Compiling") == 1
