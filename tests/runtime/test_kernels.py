import importlib
import sys
import tempfile
import time

import numba
import numpy as np
import pytest

from medmrf.runtime import compiling
from medmrf.runtime.clock import working_time
from medmrf.runtime.kernels import borrowing_step, kernel

CALLEE = """
from typing import NamedTuple
from medmrf.runtime.kernels import kernel
{more}
OFFSET, SIGN = {offset}, {sign}
Pair = NamedTuple("Pair", [(name, int) for name in {fields!r}])
@kernel
def scaled(x):
    {doc!r}
    return {factor} * x
"""
CALLER = """
import callee
from callee import OFFSET, scaled
from medmrf.runtime.kernels import kernel
{more}
def around(inner):
    @kernel
    def combined(pair):
        return callee.SIGN * inner(pair.a) + OFFSET
    return combined
combined = around(scaled)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def release(tmp_path, monkeypatch, cache):
    """Install a release of two modules, import it afresh, and return its answer and whether it was cached."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(factor=2, offset=0, sign=1, fields="ab", more="", doc="Scale."):
        (tmp_path / "callee.py").write_text(CALLEE.format(**locals()))
        (tmp_path / "caller.py").write_text(CALLER.format(more=more))
        importlib.invalidate_caches()
        try:
            combined = importlib.import_module("caller").combined
            answer = combined(sys.modules["callee"].Pair(a=10, b=1))
            ((dispatcher, _),) = combined._by_signature.values()
            return answer, bool(dispatcher.stats.cache_hits)
        finally:
            del sys.modules["caller"], sys.modules["callee"]

    return run


def test_code_is_compiled_again_only_when_something_in_it_changes(release):
    assert release() == (20, False)
    assert release(doc="Multiply.") == (20, True)
    assert release(more="UNRELATED = 1\n\n") == (20, True)
    assert release(factor=3) == (30, False)
    assert release(offset=1) == (21, False)
    assert release(sign=-1) == (-20, False)
    assert release(fields="ba") == (20, False)
    assert release() == (20, True)


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_a_damaged_cache_is_replaced(release, cache, pattern):
    release()
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    assert [release(), release()] == [(20, False), (20, True)]


def test_kernels_run_where_no_folder_is_writable(release, monkeypatch):
    def refuse(**_):
        raise PermissionError

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert [release(), release()] == [(20, False), (20, False)]


def test_only_real_compilation_is_announced(release, caplog):
    for _ in range(2):
        compiling._announce_compilation.cache_clear()
        compiling._names_at_start.cache_clear()
        release()
    assert caplog.text.count("Compiling") == 1


def test_each_signature_has_its_own_files(cache):
    """Processes that added signatures to one index at once could each take the other's code."""
    total = kernel(lambda values, extra=0: values[0] + values[1] + extra)
    values = np.arange(4)
    answers = [total(values), total(values[:2], extra=1), total(values[::2]), total(values, 0.5)]
    assert answers == [1, 2, 2, 1.5]
    assert len(list(cache.rglob("*.nbi"))) == len(list(cache.rglob("*.1.nbc"))) == 3


def test_an_error_shows_the_line_of_the_kernel(cache):
    with pytest.raises(numba.TypingError, match=r"test_kernels\.py"):
        kernel(lambda x: x.missing)(1)


def test_python_cannot_call_a_step():
    with pytest.raises(TypeError, match="only kernels"):
        borrowing_step(lambda x: x)(1)


def test_compiling_takes_no_working_time(cache):
    wall, working = time.perf_counter(), working_time()
    kernel(lambda x: x + 1)(1)
    assert working_time() - working < (time.perf_counter() - wall) / 2
