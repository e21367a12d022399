import threading

import pytest

from medmrf.runtime.threads import even_spans, limit_threads, meanwhile, queued, thread_count


def test_a_task_meanwhile_runs_beside_the_block_within_its_limit():
    has_begun, counts = threading.Event(), []
    with limit_threads(3), meanwhile(lambda: counts.append(has_begun.wait(60) and thread_count())):
        has_begun.set()
    assert counts == [3]


@pytest.mark.parametrize("threads", [1, 2])
def test_its_failure_is_not_lost(threads):
    with limit_threads(threads), pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0):
        pass


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_queued_tasks_may_wait_for_earlier_ones(threads):
    with limit_threads(threads):
        last = queued(lambda: 0)
        for _ in range(50):
            last = queued(lambda before=last: before.result() + 1)
    assert last.result(60) == 50


@pytest.mark.parametrize(("count", "most"), [(0, 2), (1, 4), (7, 3), (64, 64)])
def test_spans_cover_their_range_evenly(count, most):
    spans = [range(*span) for span in even_spans(count, most)]
    assert [index for span in spans for index in span] == list(range(count))
    assert len(spans) <= most and max(map(len, spans)) - min(map(len, spans)) <= 1
