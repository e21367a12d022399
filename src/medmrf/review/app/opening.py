"""Opening cases, each as what it is, and keeping the last few open."""

import threading
from collections import defaultdict
from concurrent.futures import Executor
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from medmrf.review.app.entries import Entries

if TYPE_CHECKING:
    from medmrf.review.app.cases.case import OpenCase

# The case on show, the next, and the last. A CT takes about 300 MB.
MOST_OPEN = 3


class Shelf:
    """A case stays open as long as anything holds it, since two copies would each write a history."""

    def __init__(self, entries: Entries, thinker: Executor, may_write: bool) -> None:
        self._entries, self._thinker, self._may_write = entries, thinker, may_write
        self._open: WeakValueDictionary[str, OpenCase] = WeakValueDictionary()
        self._recent: list[OpenCase] = []
        self._opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def case(self, key: str, *, checked: bool = False) -> "OpenCase":
        """Return a case. If it is `checked`, read it again where another program has changed its files."""
        case_id = self._entries.record(key).id
        with self._opening[key]:
            case = self._open.get(key)
            if case is None:
                case = self._open[key] = self._read(case_id)
            elif checked and case.has_changed_on_disk():
                with case.lock:
                    case = self._open[key] = self._read(case_id)
            self._recent = [case, *(other for other in self._recent if other.id != case_id)][:MOST_OPEN]
        return case

    def _read(self, case_id: str) -> "OpenCase":
        listing = self._entries.listing
        if listing.kind == "segment":
            from medmrf.review.app.cases.outlines import OpenOutline

            scored = _scored_rows(listing.out.absolute(), frozenset(listing.scores)).get(case_id)
            return OpenOutline(listing.out, case_id, scored, self._thinker, self._may_write)
        if not case_id and (listing.out / "motion.csv").is_file():
            from medmrf.review.app.cases.series import OpenSeries

            return OpenSeries(listing.out)
        from medmrf.review.app.cases.pairs import OpenPair

        return OpenPair(listing.out, case_id)


@lru_cache(maxsize=1)
def _scored_rows(out: Path, scored: frozenset[str]) -> dict[str, Any]:
    """Return the rows of the table that `evaluate` was given, by ID."""
    from medmrf.batch.rescoring import scored_table

    found = scored_table(out) if scored else None
    return {row.id: row for row in found[1]} if found else {}
