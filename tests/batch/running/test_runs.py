import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from unittest import mock

import distributed
import psutil
import pytest

from medmrf.batch.results.records import read_run
from medmrf.batch.running import cluster, local
from medmrf.batch.running.jobs import Run
from medmrf.batch.running.runs import run_jobs
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import limit_threads
from tests.batch.notes import NoteJob, starts_in
from tests.batch.processes import loopback_cluster, python, wait_until

IDS = [f"case{number}" for number in range(8)]
HELD = "case3"


def run_notes(folder, **options):
    """Run eight jobs, of which one stops halfway until `folder/gate` exists."""
    jobs = [
        NoteJob(id=name, diary=folder / "diary", gate=folder / "gate" if name == HELD else None)
        for name in IDS
    ]
    with limit_threads(2), locked(folder / "out"):
        return run_jobs(Run(folder / "out", "segment", Gate()), jobs, **options)


def notes_in_a_process(folder):
    script = "import pathlib, sys, tests.batch.running.test_runs as t; t.run_notes(pathlib.Path(sys.argv[1]))"
    return python("-c", script, folder)


def assert_whole_and_only_the_held_case_repeated(folder):
    out = folder / "out"
    assert sorted(name for name, _ in starts_in(folder / "diary")) == sorted([*IDS, HELD])
    assert sorted(path.name for path in out.iterdir() if path.is_dir() and path.name != ".medmrf") == IDS
    assert [(out / name / "second.txt").read_text() for name in IDS] == IDS
    rows = [line.split(",")[:2] for line in (out / "summary.csv").read_text().splitlines()[1:]]
    assert rows == [[name, "done"] for name in IDS]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes(tmp_path, stop):
    with notes_in_a_process(tmp_path) as process:
        wait_until(
            lambda: len(list(tmp_path.glob("out/case*"))) == 7 and len(starts_in(tmp_path / "diary")) == 8
        )
        process.send_signal(stop)
        process.wait(60)
    assert not (tmp_path / "out" / HELD).exists()
    assert len(read_run(tmp_path / "out")[1]) == 7
    (tmp_path / "gate").touch()
    assert [record.id for record in run_notes(tmp_path) if record.status == "done"] == [HELD]
    assert_whole_and_only_the_held_case_repeated(tmp_path)


def test_a_second_run_waits_for_the_first(tmp_path, caplog):
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(run_notes, tmp_path)
            wait_until(lambda: starts_in(tmp_path / "diary"))
            second = pool.submit(run_notes, tmp_path)
            wait_until(lambda: "Waiting for another run" in caplog.text)
        finally:
            (tmp_path / "gate").touch()
    assert {record.status for record in first.result()} == {"done"}
    assert {record.status for record in second.result()} == {"reused"}


@pytest.mark.parametrize(("need", "side_by_side"), [(300, 2), (400, 1), (5000, 1)])
def test_jobs_run_side_by_side_only_where_memory_allows(tmp_path, monkeypatch, need, side_by_side):
    monkeypatch.setattr(local, "free_bytes", lambda: 1000)
    meeting, met = threading.Barrier(2), []

    class Meeting(NoteJob):
        def perform(self, folder, progress):
            try:
                meeting.wait(30 if side_by_side == 2 else 0.2)
                met.append(self.id)
            except threading.BrokenBarrierError:
                pass
            return {}

    with limit_threads(2):
        records = run_jobs(
            Run(tmp_path, "segment", Gate()), [Meeting(id=n, diary=tmp_path, need=need) for n in "ab"]
        )
    assert [record.status for record in records] == ["done", "done"]
    assert len(met) == (2 if side_by_side == 2 else 0)


def test_two_kinds_of_run_do_not_share_a_folder(tmp_path):
    run_jobs(Run(tmp_path, "segment", Gate()), [NoteJob(id="a", diary=tmp_path / "diary")])
    with pytest.raises(InputError, match="results of `medmrf segment`"):
        run_jobs(Run(tmp_path, "register", Gate()), [NoteJob(id="a", diary=tmp_path / "diary")])


def test_a_cluster_outlives_a_killed_worker(tmp_path):
    with ThreadPoolExecutor() as pool, loopback_cluster(tmp_path) as (address, workers):
        running = pool.submit(run_notes, tmp_path, scheduler=address)
        holder = wait_until(lambda: dict(starts_in(tmp_path / "diary")).get(HELD))
        (victim,) = [worker for worker in workers if worker.pid == int(holder)]
        victim.kill()
        victim.wait()
        (tmp_path / "gate").touch()
        assert [record.status for record in running.result(90)] == ["done"] * 8
    assert_whole_and_only_the_held_case_repeated(tmp_path)


def test_a_case_that_kills_workers_fails_alone(tmp_path, monkeypatch):
    """The scheduler is a stand-in that, like Dask, blames all the jobs that a dying worker held."""
    held = []

    def submit(function, run, job):
        held.append((job, future := Future(), run))
        return future

    def finish(submit, jobs, at_once):
        for first in range(0, len(jobs), at_once):
            held.clear()
            for job in jobs[first : first + at_once]:
                submit(job)
            for job, future, run in held:
                if any(other.id == "killer" for other, _, _ in held):
                    future.set_exception(distributed.KilledWorker(job.id, None, 3))
                else:
                    future.set_result(run.attempt(job))
                yield job, future

    client = mock.MagicMock(**{"get_executor.return_value.submit": submit, "__exit__.return_value": False})
    monkeypatch.setattr(distributed, "Client", lambda *_, **__: client)
    monkeypatch.setattr(cluster, "as_finished", finish)
    jobs = [NoteJob(id=name, diary=tmp_path / "diary") for name in ("a", "killer", "b")]
    records = run_jobs(Run(tmp_path, "segment", Gate()), jobs, scheduler="stand-in")
    assert [record.status for record in records] == ["done", "failed", "done"]


def many_notes(folder, **fields):
    jobs = [NoteJob(id=f"case{number}", diary=folder / "diary", **fields) for number in range(32)]
    with limit_threads(2), locked(folder / "out"):
        return run_jobs(Run(folder / "out", "segment", Gate()), jobs)


def test_a_large_batch_runs_in_processes_that_end_with_it(tmp_path):
    assert {record.status for record in many_notes(tmp_path)} == {"done"}
    processes = {int(process) for _, process in starts_in(tmp_path / "diary")}
    assert len(processes - {os.getpid()}) == 2
    assert len(starts_in(tmp_path / "diary")) == 32
    assert not any(map(psutil.pid_exists, processes))
    assert {record.status for record in many_notes(tmp_path)} == {"reused"}


def test_a_job_that_cannot_be_sent_to_a_process_is_done_here(tmp_path, monkeypatch):
    monkeypatch.setattr(NoteJob, "__getstate__", lambda job: lambda: None, raising=False)
    assert {record.status for record in many_notes(tmp_path)} == {"done"}
    assert {int(process) for _, process in starts_in(tmp_path / "diary")} == {os.getpid()}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_worker_processes_stop_with_their_batch(tmp_path, stop):
    script = (
        "import pathlib, sys, tests.batch.running.test_runs as t; folder = pathlib.Path(sys.argv[1]); "
        "t.many_notes(folder, gate=folder / 'gate')"
    )
    with python("-c", script, tmp_path) as process:
        wait_until(lambda: len(starts_in(tmp_path / "diary")) == 2)
        workers = [psutil.Process(int(number)) for _, number in starts_in(tmp_path / "diary")]
        assert {worker.ppid() for worker in workers} == {process.pid}
        process.send_signal(stop)
        process.wait(60)
    wait_until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in workers))
    assert len(starts_in(tmp_path / "diary")) == 2
    assert bool(list(tmp_path.glob("out/.partial*"))) == (stop == signal.SIGKILL)
    (tmp_path / "gate").touch()
    assert {record.status for record in many_notes(tmp_path)} == {"done"}
