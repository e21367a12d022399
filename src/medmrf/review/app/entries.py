"""A run's list as it changes, so that each tab can ask for what it has missed."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medmrf.batch.results.records import LEDGER_FILE, Record, read_run, record_of
from medmrf.batch.results.scores import saved_scores
from medmrf.files.writing.provenance import read_record
from medmrf.review.listing import Listing, key_of
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.review.app.cases.case import OpenCase


class Entries:
    """`clock` counts the changes. Hold `lock` to check an entry and change it as one step."""

    def __init__(self, out: Path) -> None:
        self.out, self.lock = out, threading.RLock()
        self._ledger, self.listing = self._ledger_stamp(), Listing.read(out)
        self.clock, self._changed_at = 0, dict[str, int]()

    def record(self, key: str) -> Record:
        if key not in self.listing.records:
            raise InputError("this run has no such case")
        return self.listing.records[key]

    def since(self, clock: int) -> dict[str, Any]:
        with self.lock:
            keys = (key for key, changed in self._changed_at.items() if changed > clock)
            return {
                "clock": self.clock,
                "entries": [self.listing.entry(k) for k in keys if k in self.listing.records],
            }

    def announce(self, key: str) -> None:
        with self.lock:
            self.clock += 1
            self._changed_at[key] = self.clock

    def follow_case(self, case: "OpenCase") -> None:
        """Make a case's entry tell what the case and its folder now hold."""
        with self.lock:
            record = self.record(key := key_of(case.id))
            if stored := read_record(case.folder):
                now = record_of(case.id, stored)
                values = {**record.values, **(now.values if now.run != record.run else {})}
                record = replace(
                    record, values=values, version=now.version, run=now.run, edited=tuple(case.edited)
                )
            self.listing.records[key], self.listing.histories[case.id] = record, case.history.state
            self.announce(key)

    def follow_runs(self) -> None:
        """Read the list again if another command has run into the folder."""
        with self.lock:
            if self._ledger is not None and self._ledger != (stamp := self._ledger_stamp()):
                former, self.listing, self._ledger = self.listing.records, Listing.read(self.out), stamp
                for key in [key for key, record in self.listing.records.items() if record != former.get(key)]:
                    self.announce(key)

    def write_tables(self) -> None:
        """Bring the summary and the scores up to date. Call it within `locked(out)`."""
        from medmrf.batch.rescoring import refresh_scores
        from medmrf.batch.results.summary import write_run

        with self.lock:
            self.follow_runs()
            self._ledger = None  # The ledger is about to change, and not by another command.
        try:
            if kind := read_run(self.out)[0]:
                write_run(self.out, kind)
        finally:
            self._ledger = self._ledger_stamp()
        refresh_scores(self.out)
        scores = saved_scores(self.out, list(self.listing.records.values()))
        with self.lock:
            for case_id in [name for name in scores if scores[name] != self.listing.scores.get(name)]:
                self.listing.scores[case_id] = scores[case_id]
                self.announce(key_of(case_id))

    def _ledger_stamp(self) -> int | None:
        path = self.out / LEDGER_FILE
        return path.stat().st_mtime_ns if path.exists() else None
