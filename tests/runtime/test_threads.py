import threading

import pytest

from medmrf.runtime.threads import Task, even_spans, limit_threads, meanwhile, run_in_order, thread_count


def test_a_task_meanwhile_runs_beside_the_block_within_its_limit():
    has_begun, counts = threading.Event(), []
    with limit_threads(3), meanwhile(lambda: counts.append(has_begun.wait(60) and thread_count())):
        has_begun.set()
    assert counts == [3]


@pytest.mark.parametrize("threads", [1, 2])
def test_its_failure_is_not_lost(threads):
    with limit_threads(threads), pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0):
        pass


def chain(step, count):
    last = Task(lambda: 0)
    for _ in range(count):
        yield last
        last = Task(lambda before: step(before.result(60)), last)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_tasks_may_wait_for_earlier_ones(threads):
    tasks, watchers = list(chain(lambda number: number + 1, 50)), set()
    with limit_threads(threads):
        run_in_order(tasks, lambda: watchers.add(threading.current_thread()))
    assert tasks[-1].result(0) == 49 and watchers == {threading.current_thread()}


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_failure_in_a_task_or_in_the_watcher_ends_endless_tasks(threads):
    with limit_threads(threads):
        with pytest.raises(ZeroDivisionError):
            run_in_order(chain(lambda number: number + 1 + 0 / (20 - number), 10**12), lambda: None)
        with pytest.raises(ZeroDivisionError):
            run_in_order(chain(abs, 10**12), lambda: 1 / 0)


@pytest.mark.parametrize(("count", "most"), [(0, 2), (1, 4), (7, 3), (64, 64)])
def test_spans_cover_their_range_evenly(count, most):
    spans = [range(*span) for span in even_spans(count, most)]
    assert [index for span in spans for index in span] == list(range(count))
    assert len(spans) <= most and max(map(len, spans)) - min(map(len, spans)) <= 1
