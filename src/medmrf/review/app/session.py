"""One run while it is being reviewed: its list, the few cases that are open, and each change to them."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medmrf.batch.results.records import LEDGER_FILE, Record, read_run, record_of
from medmrf.batch.results.reviews import REVIEW_FOLDER, VERDICTS, folders_of, write_verdict
from medmrf.batch.running.failures import explain
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import read_record
from medmrf.review.app.fields import Fields
from medmrf.review.app.saving import Saver
from medmrf.review.listing import Listing, key_of
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.review.app.cases import OpenCase

# The case on show, the next, and the last. A CT takes about 300 MB.
MOST_OPEN = 3
MOST_NOTE_LETTERS = 2000


class Conflict(InputError):
    """A tab asked for a change to a result that is no longer the one it shows."""


class Session:
    """`clock` counts the changes to entries, so that each tab can ask for those that it has missed."""

    def __init__(self, out: Path) -> None:
        self.out, self._held, self._lock = out, ExitStack(), threading.RLock()
        if out.is_dir():  # Taking the run's lock puts back a folder that a kill left halfway replaced.
            with suppress(TimeoutError, InputError, OSError), locked(out, wait=False):
                pass
        self.listing, self._ledger = Listing.read(out), self._ledger_stamp()
        self.read_only = self._claim()
        self.clock, self._changed_at = 0, dict[str, int]()
        self._open: dict[str, Future[OpenCase]] = {}
        self._shown = ""
        self._loader, self.thinker = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._saver = Saver(out, self._take_state, self._write_tables)
        self._starting = self._loader.submit(self._catch_up)

    def close(self) -> None:
        self._starting.exception()
        for workers in self._loader, self.thinker:
            workers.shutdown(cancel_futures=True)
        self._saver.close()
        self._held.close()

    def study(self) -> dict[str, Any]:
        self._follow_runs()
        notices = [self.read_only] if self.read_only else []
        return {
            "clock": self.clock,
            **self.listing.study(),
            "isLive": True,
            "readOnly": self.read_only,
            "notices": notices,
        }

    def changes(self, since: int) -> dict[str, Any]:
        self._follow_runs()
        saving = {"isWriting": self._saver.is_writing, "error": self._saver.error}
        with self._lock:
            keys = [
                key
                for key, clock in self._changed_at.items()
                if clock > since and key in self.listing.records
            ]
            return {"clock": self.clock, "entries": [self.listing.entry(key) for key in keys], **saving}

    def case(self, key: str) -> "OpenCase":
        record = self._record(key)
        with self._lock:
            is_new = key not in self._open
            opening = self._open[key] = Future() if is_new else self._open.pop(key)
            for old in [old for old in self._open if old != self._shown][
                : max(len(self._open) - MOST_OPEN, 0)
            ]:
                del self._open[old]
        if is_new:
            try:
                opening.set_result(self._read(record))
            except Exception as error:
                opening.set_exception(error)
                self._open.pop(key, None)
        return opening.result()

    def details(self, key: str, following: str) -> dict[str, Any]:
        from medmrf.review.details import figures_of, stored_pictures

        record, self._shown = self._record(key), key
        folder = folders_of(self.out, record.id)[0]
        try:
            if record.error:
                return figures_of(self.listing, record, folder)
            case = self._current(key)
            case.prepare(lambda: self._shown == key)
            return self._described(case)
        except InputError as error:
            details = figures_of(self.listing, record, folder) | stored_pictures(
                folder, record.id in self.listing.scores
            )
            details["notices"].append(
                ["failed", f"{explain(error)}. These are the pictures that were stored with the result."]
            )
            return details | {"entry": self.listing.entry(key)}
        finally:
            if following in self.listing.records and not self.listing.records[following].error:
                self._loader.submit(lambda: self._shown == key and self.case(following) and None)

    def thumbnail(self, key: str) -> bytes:
        from medmrf.review.details import thumbnail_of

        return thumbnail_of(folders_of(self.out, self._record(key).id)[0])

    def judge(self, key: str, given: Fields) -> dict[str, Any]:
        self._check_writable(record := self._record(key))
        fields = {name: given.text(name) for name in ("verdict", "note") if name in given}
        if (
            fields.get("verdict", "") not in ("", *VERDICTS)
            or len(fields.get("note", "")) > MOST_NOTE_LETTERS
        ):
            raise InputError(
                f"a verdict is {' or '.join(VERDICTS)}, and a note has at most {MOST_NOTE_LETTERS} letters"
            )
        self._follow_runs()
        with self._lock:
            if "verdict" in fields:
                fields["revision"] = self._checked_revision(key, given)
            write_verdict(self.out, record.id, fields)
            self.listing.histories.setdefault(record.id, {})
            self._saver.save()
            return {"entry": self._announce(key)}

    def correct(self, key: str, given: Fields) -> dict[str, Any]:
        self._check_writable(self._record(key))
        case = self._current(key)
        with case.lock:
            # An edit adds to whatever another tab has done. These would take that away unseen.
            if given.text("tool") in ("undo", "redo", "restore"):
                self._checked_revision(key, given)
            case.correct(given)
            self._saver.save(case)
            details = self._described(case)
            details["marks"] = [case.marks(view) for view in case.views_through(given.array("cursor"))]
        return {"entry": details["entry"], "details": details}

    def suggestions(self) -> list[dict[str, str]]:
        from medmrf.review.app.learning import suggestions

        return suggestions(self.listing)

    def write_training_table(self) -> dict[str, Any]:
        from medmrf.review.app.learning import write_training_table

        self._check_writable(None)
        self._saver.wait()
        if self._saver.error:
            raise InputError(self._saver.error)
        return write_training_table(self.listing)

    def _claim(self) -> str:
        """Be the one app that writes here, or else say why this one only shows."""
        try:
            self._held.enter_context(locked(self.out / REVIEW_FOLDER, wait=False))
            return ""
        except TimeoutError:
            cause = "is open in another `medmrf review`"
        except (InputError, OSError):
            cause = "cannot be written"
        line = f"{self.out} {cause}, so it is shown read-only."
        logging.getLogger("medmrf").warning("%s", line)
        return line

    def _catch_up(self) -> None:
        """Write what a killed server left unwritten."""
        histories = {} if self.read_only else dict(self.listing.histories)
        for case_id, history in histories.items():
            if not history.get("is_written", True):
                with suppress(InputError):  # Its image is gone, which the case says when it is opened.
                    self._saver.save(self.case(key_of(case_id)))
        if histories:
            self._saver.save()

    def _record(self, key: str) -> Record:
        if key not in self.listing.records:
            raise InputError("this run has no such case")
        return self.listing.records[key]

    def _check_writable(self, record: Record | None) -> None:
        if self.read_only or (record and record.error):
            raise InputError(self.read_only or "this case has failed, and has no result")

    def _checked_revision(self, key: str, given: Fields) -> str:
        if given.text("revision") != (revision := self.listing.entry(key)["revision"]):
            raise Conflict("this case was changed elsewhere. Here it is as it is now.")
        return str(revision)

    def _read(self, record: Record) -> "OpenCase":
        from medmrf.review.app.opening import open_case

        unwritten = self._saver.unwritten(record.id)
        if unwritten and not unwritten.has_changed_on_disk():
            return unwritten
        case = open_case(self.listing, record, self.thinker, not self.read_only)
        if unwritten:
            self._saver.save(case)
        return case

    def _current(self, key: str) -> "OpenCase":
        if self.case(key).has_changed_on_disk():
            self._open.pop(key, None)
        return self.case(key)

    def _described(self, case: "OpenCase") -> dict[str, Any]:
        with case.lock:
            self._take_state(case)
            record = self._record(key := key_of(case.id))
            return case.described(self.listing, record) | {"entry": self.listing.entry(key)}

    def _take_state(self, case: "OpenCase") -> None:
        """Make a case's entry tell what the case and its folder now hold."""
        with self._lock:
            record = self._record(key := key_of(case.id))
            if stored := read_record(case.folder):
                now = record_of(case.id, stored)
                values = {**record.values, **(now.values if now.run != record.run else {})}
                record = replace(
                    record, values=values, version=now.version, run=now.run, edited=tuple(case.edited)
                )
            self.listing.records[key], self.listing.histories[case.id] = record, case.history.state
            self._announce(key)

    def _announce(self, key: str) -> dict[str, Any]:
        self.clock += 1
        self._changed_at[key] = self.clock
        return self.listing.entry(key)

    def _write_tables(self) -> None:
        from medmrf.batch.rescoring import refresh_scores
        from medmrf.batch.results.scores import saved_scores
        from medmrf.batch.results.summary import write_run

        self._follow_runs()
        with self._lock:
            self._ledger = None
        try:
            if kind := read_run(self.out)[0]:
                write_run(self.out, kind)
        finally:
            self._ledger = self._ledger_stamp()
        refresh_scores(self.out)
        scores = saved_scores(self.out, list(self.listing.records.values()))
        with self._lock:
            for case_id in [name for name in scores if scores[name] != self.listing.scores.get(name)]:
                self.listing.scores[case_id] = scores[case_id]
                self._announce(key_of(case_id))

    def _ledger_stamp(self) -> int | None:
        path = self.out / LEDGER_FILE
        return path.stat().st_mtime_ns if path.exists() else None

    def _follow_runs(self) -> None:
        """Read the list again if another command has run into the folder."""
        with self._lock:
            if self._ledger is not None and self._ledger != (stamp := self._ledger_stamp()):
                former, self.listing, self._ledger = self.listing.records, Listing.read(self.out), stamp
                for key in [key for key, record in self.listing.records.items() if record != former.get(key)]:
                    self._announce(key)
